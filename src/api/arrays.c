/* Tensors as arrays: describing, reading and loading. */
#include "api/checkpoint.h"
#include "io/mapping.h"
#include "tensor/array.h"
#include "tensor/dlpack.h"
#include "tensor/payload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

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
    *array = (tensormount_array){tm_payload_undecoded(tm_inner(tensor)).dtype->name, found.item,
                                 .rank = found.rank};
    memcpy(array->shape, found.shape, sizeof array->shape);
    g_autofree char *descr = tm_array_descr(&found);
    g_strlcpy(array->descr, descr, sizeof array->descr);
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

/* Behind what the caller sees. */
typedef struct {
    tensormount_values values;
    TmMapping mapping;
} Loaded;

static bool allocate(tensormount_values *values, GError **error)
{
    enum { LINE = 64, HUGE_PAGE = 2 << 20 };
    bool large = values->size >= (size_t)2 * HUGE_PAGE;
    if (posix_memalign(&values->data, large ? HUGE_PAGE : LINE, MAX(values->size, 1)) != 0)
        return tm_fail(error, ENOMEM, "no memory for its %zu bytes; read it in slices", values->size);
    /* It saves most of the page faults, where it is allowed. */
    if (large)
        (void)madvise(values->data, values->size, MADV_HUGEPAGE);
    return true;
}

static tensormount_values *load(TmCall *call, const TmArray *array, const TmSpan *spans, bool may_map)
{
    TmPart part;
    if (!tm_array_part(array, spans, &part, &call->error))
        return NULL;
    Loaded *loaded = g_new(Loaded, 1);
    *loaded = (Loaded){.values.size = part.run * part.runs};
    TmRange range;
    TmProgress progress = tm_meter(&call->console, "checking", part.run);
    bool ok = !may_map || part.runs > 1 || !tm_payload_range(&array->tensor, array->type, &range) ||
              tm_range_map((TmRange){range.file, range.offset + part.start, part.run}, &loaded->mapping,
                           &progress, &call->error);
    loaded->values.data = loaded->mapping.data;
    if (ok && (loaded->values.data || (allocate(&loaded->values, &call->error) &&
                                       read_part(call, array, &part, loaded->values.data))))
        return &loaded->values;
    tensormount_release(&loaded->values);
    return NULL;
}

/* The files of a work folder are cut and used again, which a mapping would see. */
static bool may_map(const tensormount_checkpoint *checkpoint, unsigned flags)
{
    return !checkpoint->lender && !(flags & TENSORMOUNT_COPY);
}

tensormount_values *tensormount_load(const tensormount_checkpoint *checkpoint,
                                     const tensormount_tensor *tensor, const char *type,
                                     const tensormount_span *spans, unsigned flags)
{
    g_auto(TmCall) call = tm_call_on(checkpoint);
    TmArray array;
    TmSpan own[TM_NPY_MAX_RANK];
    bool ok = !call.error && find_array(checkpoint, tm_inner(tensor), type, &array, &call.error);
    for (size_t i = 0; ok && spans && i < array.rank; i++)
        own[i] = (TmSpan){spans[i].start, spans[i].count, spans[i].step};
    tensormount_values *values =
        ok ? load(&call, &array, spans ? own : NULL, may_map(checkpoint, flags)) : NULL;
    conclude(&call, tensor, values != NULL);
    return values;
}

void tensormount_release(tensormount_values *values)
{
    Loaded *loaded = (Loaded *)values;
    if (loaded && !loaded->mapping.data)
        free(values->data);
    if (loaded)
        tm_mapping_clear(&loaded->mapping);
    g_free(loaded);
}

static void release(void *values)
{
    tensormount_release(values);
}

void *tensormount_dlpack(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor,
                         unsigned flags)
{
    g_auto(TmCall) call = tm_call_on(checkpoint);
    const TmTensor *own = tm_inner(tensor);
    TmArray array;
    bool ok = !call.error && tm_array_of(own, &checkpoint->style, own->dtype, &array, &call.error) &&
              tm_dlpack_check(&array, &call.error);
    tensormount_values *values = ok ? load(&call, &array, NULL, may_map(checkpoint, flags)) : NULL;
    conclude(&call, tensor, values != NULL);
    return values ? tm_dlpack_wrap(&array, values->data, !(flags & TENSORMOUNT_UNVERSIONED), release, values)
                  : NULL;
}
