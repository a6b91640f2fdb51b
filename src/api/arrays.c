/* Tensors as arrays: describing, reading and mapping. */
#include "api/checkpoint.h"
#include "io/mapping.h"
#include "tensor/array.h"
#include "tensor/dlpack.h"
#include "tensor/payload.h"

#include <inttypes.h>
#include <string.h>

G_STATIC_ASSERT(sizeof(((tensormount_array *)0)->shape) == sizeof(((TmArray *)0)->shape));
G_STATIC_ASSERT(sizeof(((tensormount_array *)0)->descr) == TM_NPY_MAX_DESCR + 1);

static bool find_array(const tensormount_checkpoint *checkpoint, const TmTensor *tensor, const char *name,
                       TmArray *array, GError **error)
{
    const TmDtype *type = !name                               ? NULL
                          : strcmp(name, tensor->dtype->name) ? tm_dtype_named(name)
                                                              : tensor->dtype;
    if (name && !type)
        return tm_fail(error, EINVAL, "unknown type '%.64s'", name);
    return tm_array_of(tensor, &checkpoint->style, type, array, error);
}

static bool find_part(const TmArray *array, const tensormount_span *given, size_t size, TmPart *part,
                      GError **error)
{
    TmSpan spans[TM_NPY_MAX_RANK];
    for (size_t i = 0; given && i < array->rank; i++)
        spans[i] = (TmSpan){given[i].start, given[i].count, given[i].step};
    return tm_array_part(array, given ? spans : NULL, part, error) &&
           (part->run * part->runs == size ||
            tm_fail(error, EINVAL, "the slice has %" PRIu64 " bytes, not %zu", part->run * part->runs, size));
}

static int conclude(TmCall *call, const tensormount_tensor *tensor, bool ok)
{
    if (!ok)
        g_prefix_error(&call->error, "tensor '%.200s': ", tm_inner(tensor)->name);
    return ok ? 0 : -1;
}

int tensormount_describe(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor,
                         const char *type, tensormount_array *array)
{
    g_auto(TmCall) call = tm_call_on(checkpoint);
    TmArray found;
    if (call.error || !find_array(checkpoint, tm_inner(tensor), type, &found, &call.error))
        return conclude(&call, tensor, false);
    *array = (tensormount_array){tm_payload_undecoded(tm_inner(tensor)).dtype->name, found.item, found.rank,
                                 .dlpack = tm_dlpack_of(found.type)};
    memcpy(array->shape, found.shape, sizeof array->shape);
    g_autofree char *descr = tm_array_descr(&found);
    g_strlcpy(array->descr, descr, sizeof array->descr);
    /* The flat form has lost its shape, which DLPack has no other place for. */
    if (strchr(descr + 1, '['))
        array->dlpack = 0;
    return 0;
}

static bool read_part(TmCall *call, const TmArray *array, const TmPart *part, void *buffer)
{
    TmProgress progress = tm_meter(&call->console, "reading", part->run * part->runs);
    return tm_array_read(array, part, buffer, &progress, &call->error);
}

int tensormount_read(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor,
                     const char *type, void *buffer, size_t size, uint64_t offset)
{
    g_auto(TmCall) call = tm_call_on(checkpoint);
    TmArray array;
    if (call.error || !find_array(checkpoint, tm_inner(tensor), type, &array, &call.error))
        return conclude(&call, tensor, false);
    uint64_t all = tm_payload_size(&array.tensor, array.type);
    bool within = (offset <= all && size <= all - offset) ||
                  tm_fail(&call.error, EINVAL, "the range leaves its %" PRIu64 " bytes", all);
    return conclude(&call, tensor,
                    within && read_part(&call, &array, &(TmPart){offset, size, .runs = 1}, buffer));
}

int tensormount_slice(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor,
                      const char *type, const tensormount_span *spans, void *buffer, size_t size)
{
    g_auto(TmCall) call = tm_call_on(checkpoint);
    TmArray array;
    TmPart part;
    return conclude(&call, tensor,
                    !call.error && find_array(checkpoint, tm_inner(tensor), type, &array, &call.error) &&
                        find_part(&array, spans, size, &part, &call.error) &&
                        read_part(&call, &array, &part, buffer));
}

/* The files of a work folder are cut and used again, which a mapping would see. */
void *tensormount_map(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor,
                      const char *type, const tensormount_span *spans, size_t size)
{
    g_auto(TmCall) call = tm_call_on(checkpoint);
    TmArray array;
    TmPart part;
    TmRange range;
    bool ok =
        !call.error && find_array(checkpoint, tm_inner(tensor), type, &array, &call.error) &&
        find_part(&array, spans, size, &part, &call.error) &&
        ((tm_payload_range(&array.tensor, array.type, &range) && !checkpoint->lender && part.runs == 1) ||
         tm_fail(&call.error, ENOTSUP, "it is not one plain range of a source"));
    TmProgress progress = tm_meter(&call.console, "checking", size);
    void *data =
        ok ? tm_range_map((TmRange){range.file, range.offset + part.start, size}, &progress, &call.error)
           : NULL;
    conclude(&call, tensor, data != NULL);
    return data;
}

void tensormount_unmap(void *data, size_t size)
{
    if (data)
        tm_range_unmap(data, size);
}

const char *tensormount_dlpack_type(uint32_t dlpack)
{
    const TmDtype *type = tm_dlpack_type(dlpack);
    return type ? type->name : tm_call_refuse(EINVAL, "SafeTensors cannot store that type of DLPack");
}
