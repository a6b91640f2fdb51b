#include "api/checkpoint.h"

#include "command/source.h"
#include "format/metadata.h"
#include "io/lock.h"
#include "tensor/payload.h"
#include "tensor/view.h"

#include <string.h>
#include <sys/mman.h>

void tm_public_init(tensormount_checkpoint *checkpoint, GPtrArray *sorted, GTree *metadata,
                    const TmOptions *options)
{
    *checkpoint = (tensormount_checkpoint){
        .style = options->config.style,
        .threads = options->threads,
        .sorted = sorted,
        .metadata = metadata,
        .keys = g_ptr_array_new(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .mappings = g_hash_table_new(NULL, NULL),
    };
    TM_METADATA_FOREACH (entry, metadata)
        g_ptr_array_add(checkpoint->keys, g_tree_node_key(entry));
}

TmCall tm_call_on(const tensormount_checkpoint *checkpoint)
{
    return checkpoint->lender ? checkpoint->lender->begin(checkpoint)
                              : tm_call_begin(NULL, checkpoint->threads);
}

/* It takes NULL. */
static tensormount_checkpoint *wrap(TmCheckpoint *opened, const TmOptions *options)
{
    if (!opened)
        return NULL;
    tensormount_checkpoint *checkpoint = g_new(tensormount_checkpoint, 1);
    tm_public_init(checkpoint, tm_checkpoint_sorted(opened), tm_checkpoint_all_metadata(opened), options);
    checkpoint->inner = opened;
    return checkpoint;
}

tensormount_checkpoint *tensormount_open(const char *source, unsigned flags)
{
    if (!source ||
        (flags & ~(TENSORMOUNT_RAW | TENSORMOUNT_SALVAGE | TENSORMOUNT_DEQUANTIZE | TENSORMOUNT_STRINGS)))
        return tm_call_refuse(EINVAL, source ? "unknown flags" : "no source");
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    g_autofree char *path = tm_source_anchor(source, &call.error);
    char *every_key[] = {"*", NULL};
    TmOpening how = {flags & TENSORMOUNT_SALVAGE, flags & TENSORMOUNT_DEQUANTIZE,
                     .metadata = flags & TENSORMOUNT_STRINGS ? every_key : NULL};
    return wrap(path ? tm_checkpoint_open((const char *[]){path, NULL}, how, &call.error) : NULL,
                &(TmOptions){.config.style.raw = flags & TENSORMOUNT_RAW});
}

tensormount_checkpoint *tensormount_open_with(const char *const *sources, const char *const *options)
{
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    g_auto(TmOptions) given = {0};
    if (!tm_call_options(&call, TM_OPEN, sources, options, &given) || !tm_call_anchor(&call, &given))
        return NULL;
    return wrap(tm_open_sources(&given, &call.console, (const char *const *)given.arguments, &call.error),
                &given);
}

uint64_t tensormount_stamp(const tensormount_checkpoint *checkpoint)
{
    return checkpoint->inner ? tm_checkpoint_stamp(checkpoint->inner) : 0;
}

const char *tensormount_source(const tensormount_checkpoint *checkpoint, size_t index, int with_secrets)
{
    const GPtrArray *leases = checkpoint->inner ? checkpoint->inner->named : NULL;
    const TmLease *lease = leases && index < leases->len ? leases->pdata[index] : NULL;
    return !lease ? NULL : with_secrets ? lease->pinned : lease->shown;
}

static void unmap(gpointer file, gpointer mapping, gpointer unused)
{
    (void)unused;
    munmap(mapping, tm_file_size(file));
}

void tm_public_clear(tensormount_checkpoint *checkpoint)
{
    g_hash_table_foreach(checkpoint->mappings, unmap, NULL);
    g_hash_table_unref(checkpoint->mappings);
    g_ptr_array_unref(checkpoint->keys);
    g_tree_unref(checkpoint->metadata);
    g_ptr_array_unref(checkpoint->sorted);
}

void tensormount_close(tensormount_checkpoint *checkpoint)
{
    if (checkpoint && checkpoint->lender) {
        checkpoint->lender->take_back(checkpoint);
    } else if (checkpoint) {
        g_auto(TmCall) call = tm_call_begin(NULL, 0);
        tm_public_clear(checkpoint);
        tm_checkpoint_free(checkpoint->inner);
        g_free(checkpoint);
    }
}

size_t tensormount_count(const tensormount_checkpoint *checkpoint)
{
    return checkpoint->sorted->len;
}

const tensormount_tensor *tensormount_at(const tensormount_checkpoint *checkpoint, size_t index)
{
    return index < checkpoint->sorted->len ? checkpoint->sorted->pdata[index]
                                           : tm_call_refuse(ERANGE, "no tensor at that index");
}

const tensormount_tensor *tensormount_find(const tensormount_checkpoint *checkpoint, const char *name)
{
    const void *tensor = NULL;
    if (name && checkpoint->inner)
        tensor = tm_checkpoint_find(checkpoint->inner, name);
    else if (name && strcmp(name, tm_inner(checkpoint->sorted->pdata[0])->name) == 0)
        tensor = checkpoint->sorted->pdata[0];
    return tensor ? tensor : tm_call_refuse(ENOENT, "no tensor of that name");
}

const char *tensormount_metadata_key(const tensormount_checkpoint *checkpoint, size_t index)
{
    return index < checkpoint->keys->len ? checkpoint->keys->pdata[index]
                                         : tm_call_refuse(ERANGE, "no key at that index");
}

const char *tensormount_metadata(const tensormount_checkpoint *checkpoint, const char *key)
{
    const char *value = key ? g_tree_lookup(checkpoint->metadata, key) : NULL;
    return value ? value : tm_call_refuse(ENOENT, "no such key in the metadata");
}

const char *tensormount_name(const tensormount_tensor *tensor)
{
    return tm_inner(tensor)->name;
}

const char *tensormount_dtype(const tensormount_tensor *tensor, unsigned *bits)
{
    if (bits)
        *bits = tm_inner(tensor)->dtype->bits;
    return tm_inner(tensor)->dtype->name;
}

size_t tensormount_rank(const tensormount_tensor *tensor)
{
    return tm_inner(tensor)->rank;
}

const uint64_t *tensormount_shape(const tensormount_tensor *tensor)
{
    return tm_inner(tensor)->shape;
}

uint64_t tensormount_stride(const tensormount_tensor *tensor, size_t axis)
{
    uint64_t stride = axis < tm_inner(tensor)->rank ? tm_tensor_elements(tm_inner(tensor)) : 0;
    for (size_t i = 0; stride && i <= axis; i++)
        stride /= tm_inner(tensor)->shape[i];
    return stride;
}

static const char *map_file(tensormount_checkpoint *checkpoint, TmFile *file, GError **error)
{
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(file, &loan, error) || !tm_loan_check(&loan, error))
        return NULL;
    TM_HOLDING(&checkpoint->lock);
    void *mapping = g_hash_table_lookup(checkpoint->mappings, file);
    if (!mapping)
        mapping = mmap(NULL, tm_file_size(file), PROT_READ, MAP_SHARED, loan.fd, 0);
    if (mapping == MAP_FAILED) {
        tm_set_errno(error, "cannot map %s", tm_file_path(file));
        return NULL;
    }
    g_hash_table_insert(checkpoint->mappings, file, mapping);
    return mapping;
}

const void *tensormount_data(tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor,
                             size_t *size)
{
    TmRange range;
    if (checkpoint->lender || !tm_payload_range(tm_inner(tensor), tm_inner(tensor)->dtype, &range) ||
        tm_file_is_diverted(range.file))
        return tm_call_refuse(ENOTSUP, "the tensor is not stored as one plain range of a local file");
    g_auto(TmCall) call = tm_call_on(checkpoint);
    const char *mapping = map_file(checkpoint, range.file, &call.error);
    g_auto(TmLoan) loan = {0};
    if (!mapping || !tm_file_borrow(range.file, &loan, &call.error) ||
        !tm_loan_note_read(&loan, range.size, range.offset, &call.error))
        return NULL;
    *size = range.size;
    return *size ? mapping + range.offset : mapping;
}

uint64_t tensormount_npy_size(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor)
{
    return tm_view_size(tm_inner(tensor), &checkpoint->style);
}

int64_t tensormount_npy_read(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor,
                             void *buffer, size_t size, uint64_t offset)
{
    g_auto(TmCall) call = tm_call_on(checkpoint);
    return call.error ? -1
                      : tm_view_read(tm_inner(tensor), &checkpoint->style, buffer, size, offset, &call.error);
}
