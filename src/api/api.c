/* The public C API. A tensormount_tensor is a TmTensor. */
#include "format/metadata.h"
#include "format/text.h"
#include "source/open.h"
#include "tensor/payload.h"
#include "tensor/view.h"

#include <pthread.h>
#include <sys/mman.h>
#include <tensormount/tensormount.h>

struct tensormount_checkpoint {
    TmCheckpoint *inner;
    TmNpyStyle style;
    GPtrArray *sorted;
    GTree *metadata;
    GPtrArray *keys;
    pthread_mutex_t lock;
    GHashTable *mappings; /* TmFile -> all of it; under the lock */
};

static _Thread_local char last_error[1024];

/* Returns NULL, for the caller to return. */
static void *report(int code, const char *message)
{
    char *safe = tm_printable(message);
    g_strlcpy(last_error, safe, sizeof last_error);
    g_free(safe);
    errno = code;
    return NULL;
}

static const TmTensor *inner(const tensormount_tensor *tensor)
{
    return (const TmTensor *)tensor;
}

const char *tensormount_error(void)
{
    return last_error;
}

tensormount_checkpoint *tensormount_open(const char *source, unsigned flags)
{
    if (!source ||
        (flags & ~(TENSORMOUNT_RAW | TENSORMOUNT_SALVAGE | TENSORMOUNT_DEQUANTIZE | TENSORMOUNT_STRINGS)))
        return report(EINVAL, source ? "unknown flags" : "no source");
    g_autoptr(GError) error = NULL;
    g_autofree char *path = tm_absolute(source, &error);
    char *every_key[] = {"*", NULL};
    TmOpening how = {flags & TENSORMOUNT_SALVAGE, flags & TENSORMOUNT_DEQUANTIZE,
                     flags & TENSORMOUNT_STRINGS ? every_key : NULL};
    TmCheckpoint *opened = path ? tm_checkpoint_open((const char *[]){path, NULL}, how, &error) : NULL;
    if (!opened)
        return report(error->code, error->message);

    tensormount_checkpoint *checkpoint = g_new(tensormount_checkpoint, 1);
    *checkpoint = (tensormount_checkpoint){
        .inner = opened,
        .style.raw = flags & TENSORMOUNT_RAW,
        .sorted = tm_checkpoint_sorted(opened),
        .metadata = tm_checkpoint_all_metadata(opened),
        .keys = g_ptr_array_new(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .mappings = g_hash_table_new(NULL, NULL),
    };
    TM_METADATA_FOREACH (entry, checkpoint->metadata)
        g_ptr_array_add(checkpoint->keys, g_tree_node_key(entry));
    return checkpoint;
}

static void unmap(gpointer file, gpointer mapping, gpointer unused)
{
    (void)unused;
    munmap(mapping, tm_file_size(file));
}

void tensormount_close(tensormount_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    g_hash_table_foreach(checkpoint->mappings, unmap, NULL);
    g_hash_table_unref(checkpoint->mappings);
    g_ptr_array_unref(checkpoint->keys);
    g_tree_unref(checkpoint->metadata);
    g_ptr_array_unref(checkpoint->sorted);
    tm_checkpoint_free(checkpoint->inner);
    g_free(checkpoint);
}

size_t tensormount_count(const tensormount_checkpoint *checkpoint)
{
    return checkpoint->sorted->len;
}

const tensormount_tensor *tensormount_at(const tensormount_checkpoint *checkpoint, size_t index)
{
    return index < checkpoint->sorted->len ? checkpoint->sorted->pdata[index]
                                           : report(ERANGE, "no tensor at that index");
}

const tensormount_tensor *tensormount_find(const tensormount_checkpoint *checkpoint, const char *name)
{
    const void *tensor = name ? tm_checkpoint_find(checkpoint->inner, name) : NULL;
    return tensor ? tensor : report(ENOENT, "no tensor of that name");
}

const char *tensormount_metadata_key(const tensormount_checkpoint *checkpoint, size_t index)
{
    return index < checkpoint->keys->len ? checkpoint->keys->pdata[index]
                                         : report(ERANGE, "no key at that index");
}

const char *tensormount_metadata(const tensormount_checkpoint *checkpoint, const char *key)
{
    const char *value = key ? g_tree_lookup(checkpoint->metadata, key) : NULL;
    return value ? value : report(ENOENT, "no such key in the metadata");
}

const char *tensormount_name(const tensormount_tensor *tensor)
{
    return inner(tensor)->name;
}

const char *tensormount_dtype(const tensormount_tensor *tensor, unsigned *bits)
{
    if (bits)
        *bits = inner(tensor)->dtype->bits;
    return inner(tensor)->dtype->name;
}

size_t tensormount_rank(const tensormount_tensor *tensor)
{
    return inner(tensor)->rank;
}

const uint64_t *tensormount_shape(const tensormount_tensor *tensor)
{
    return inner(tensor)->shape;
}

uint64_t tensormount_stride(const tensormount_tensor *tensor, size_t axis)
{
    uint64_t stride = axis < inner(tensor)->rank ? tm_tensor_elements(inner(tensor)) : 0;
    for (size_t i = 0; stride && i <= axis; i++)
        stride /= inner(tensor)->shape[i];
    return stride;
}

static const char *map_file(tensormount_checkpoint *checkpoint, TmFile *file, GError **error)
{
    g_auto(TmLoan) loan = {0};
    if (!tm_file_borrow(file, &loan, error) || !tm_loan_check(&loan, error))
        return NULL;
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
    if (!tm_payload_range(inner(tensor), inner(tensor)->dtype, &range))
        return report(ENOTSUP, "the tensor is not stored as one plain range");
    g_autoptr(GError) error = NULL;
    pthread_mutex_lock(&checkpoint->lock);
    const char *mapping = map_file(checkpoint, range.file, &error);
    pthread_mutex_unlock(&checkpoint->lock);
    g_auto(TmLoan) loan = {0};
    if (!mapping || !tm_file_borrow(range.file, &loan, &error) ||
        !tm_loan_note_read(&loan, range.size, range.offset, &error))
        return report(error->code, error->message);
    *size = range.size;
    return *size ? mapping + range.offset : mapping;
}

uint64_t tensormount_npy_size(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor)
{
    return tm_view_size(inner(tensor), &checkpoint->style);
}

int64_t tensormount_npy_read(const tensormount_checkpoint *checkpoint, const tensormount_tensor *tensor,
                             void *buffer, size_t size, uint64_t offset)
{
    g_autoptr(GError) error = NULL;
    ssize_t count = tm_view_read(inner(tensor), &checkpoint->style, buffer, size, offset, &error);
    if (count < 0)
        report(error->code, error->message);
    return count;
}
