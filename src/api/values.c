#include "api/values.h"

#include "tensor/payload.h"

#include <string.h>

/* ml_dtypes has the names of the packed types, but does not pack them. */
static char *descr_of(const char *name)
{
    const TmDtype *type = tm_dtype_named(name);
    for (const TmDtype *each = tm_dtypes; each < tm_dtypes + TM_UNKNOWN; each++)
        if (each->group == 1 && strcmp(name, each->numpy_name) == 0)
            type = each;
    return type ? tm_npy_descr(&(TmTensor){.dtype = type, .shape = &(uint64_t){type->group}, .rank = 1})
                : g_strdup(name);
}

static void copy_runs(char *out, const char *in, int64_t stride, size_t run, uint64_t count)
{
    for (uint64_t i = 0; i < count; i++, in += stride, out += run) {
        /* With a fixed size it is one instruction. */
        if (run == sizeof(uint32_t))
            memcpy(out, in, sizeof(uint32_t));
        else if (run == sizeof(uint16_t))
            memcpy(out, in, sizeof(uint16_t));
        else
            memcpy(out, in, run);
    }
}

static const char *find_run(const TmMemory *memory, uint64_t run)
{
    const char *start = memory->data;
    for (size_t axis = 0; axis < memory->rank; run /= memory->counts[axis++])
        start += (int64_t)(run % memory->counts[axis]) * memory->strides[axis];
    return start;
}

static const void *give_memory(const void *data, void *room, size_t size, uint64_t offset,
                               G_GNUC_UNUSED GError **error)
{
    const TmMemory *memory = data;
    if (memory->rank == 0)
        return memory->data + offset;
    for (size_t done = 0; done < size;) {
        uint64_t run = (offset + done) / memory->run;
        uint64_t skip = (offset + done) % memory->run;
        size_t length = MIN(memory->run - skip, size - done);
        uint64_t in_row = memory->counts[0] - run % memory->counts[0];
        uint64_t count = length < memory->run ? 1 : MIN(in_row, (size - done) / length);
        copy_runs((char *)room + done, find_run(memory, run) + skip, memory->strides[0], length, count);
        done += length * count;
    }
    return room;
}

static TmMemory lay_out(size_t item, size_t rank, const uint64_t *shape, const int64_t *strides,
                        const void *data)
{
    TmMemory memory = {data, .run = item};
    for (size_t axis = rank; axis-- > 0;) {
        if (shape[axis] == 1 || !strides || (memory.rank == 0 && strides[axis] == (int64_t)memory.run)) {
            memory.run *= shape[axis];
        } else {
            memory.counts[memory.rank] = shape[axis];
            memory.strides[memory.rank++] = strides[axis];
        }
    }
    return memory;
}

bool tm_filling_of_memory(const char *type, size_t rank, const uint64_t *shape, const int64_t *strides,
                          const void *data, TmMemory *memory, TmFilling *filling, GError **error)
{
    if (rank > TM_NPY_MAX_RANK)
        return tm_fail(error, EINVAL, "rank %zu is over the limit of %d", rank, TM_NPY_MAX_RANK);
    if (!type || strlen(type) > TM_NPY_MAX_DESCR || (rank && !shape))
        return tm_fail(error, EINVAL, "it has no shape, or no type that SafeTensors can store");
    g_autofree char *descr = descr_of(type);
    g_autoptr(GString) header = tm_npy_header_of(descr, shape, rank);
    g_auto(TmNpy) npy = {0};
    if (tm_npy_parse(header->str, header->len, &npy, error) != TM_NPY_OK)
        return false;
    if (!data && npy.tensor.size)
        return tm_fail(error, EINVAL, "it has no values in this process's memory");
    *memory = lay_out(tm_dtype_group_bytes(npy.tensor.dtype), rank, shape, strides, data);
    *filling =
        (TmFilling){g_bytes_new(header->str, header->len), npy.tensor.size, give_memory, memory, ACCESSPERMS};
    return true;
}

static const void *give_tensor(const void *data, void *room, size_t size, uint64_t offset, GError **error)
{
    const TmTensor *tensor = data;
    return tm_payload_read(tensor, tensor->dtype, room, size, offset, error) ? room : NULL;
}

TmFilling tm_filling_of_tensor(const TmTensor *tensor, mode_t readers)
{
    return (TmFilling){g_string_free_to_bytes(tm_npy_header(tensor, &(TmNpyStyle){.raw = true})),
                       tensor->size, give_tensor, tensor, readers};
}

void tm_filling_from(TmFilling *filling, const void *data, TmMemory *memory)
{
    *memory = (TmMemory){data, .run = filling->size};
    filling->give = give_memory;
    filling->data = memory;
}
