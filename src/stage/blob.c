#include "stage/blob.h"

#include "format/metadata.h"
#include "format/safetensors/header.h"
#include "tensor/npy_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    /* A quarter of the mappings that Linux allows a process. */
    MAX_WATCHED = 16384,
    BLOCK = 4096,
    /* Users' open files leave this many descriptors for commands and for publishing. */
    SPARE_DESCRIPTORS = 16,
};

typedef struct {
    TmSlot *slot; /* or NULL */
    char path[];
} Remains;

TmBlobs tm_blobs_at(char *folder)
{
    return (TmBlobs){folder, .watched = g_hash_table_new(NULL, NULL), .piles = tm_piles_at(folder)};
}

void tm_blobs_clear(TmBlobs *blobs)
{
    g_slist_free_full(blobs->doomed, g_free);
    g_slist_free_full(blobs->waiting, g_free);
    g_hash_table_unref(blobs->watched);
    tm_piles_clear(&blobs->piles);
    g_free(blobs->folder);
}

/* One that stays is swept with the work folder, or by the next resume. No two stubs may name one place. */
void tm_blobs_reap(TmBlobs *blobs, GSList *doomed)
{
    for (const GSList *link = doomed; link; link = link->next) {
        const Remains *remains = link->data;
        if ((unlink(remains->path) == 0 || errno == ENOENT) && remains->slot)
            tm_piles_release(&blobs->piles, remains->slot);
    }
    g_slist_free_full(doomed, g_free);
}

void tm_blobs_unwatch(TmBlobs *blobs)
{
    g_autoptr(GList) watched = g_hash_table_get_keys(blobs->watched);
    for (const GList *blob = watched; blob; blob = blob->next)
        tm_blob_unwatch(blob->data);
    tm_piles_unwatch(&blobs->piles);
}

TmBlob *tm_blob_adopt(TmBlobs *blobs, const char *file_name)
{
    char *end = NULL;
    uint64_t number = g_ascii_strtoull(file_name, &end, 10);
    if (!g_ascii_isdigit(*file_name) || *end != '-' || strchr(end, '/') || number == 0 ||
        number >= TM_MAX_BYTES)
        return NULL;
    g_autofree char *path = g_build_filename(blobs->folder, file_name, NULL);
    TmBlob *blob = g_new(TmBlob, 1);
    *blob = (TmBlob){.home = blobs,
                     .number = number,
                     .file = tm_file_new_unwatched(path),
                     .refs = 1,
                     .fd = -1,
                     .edition = ++blobs->last_edition,
                     .state = TM_BLOB_UNFINISHED};
    blobs->last_number = MAX(blobs->last_number, number);
    return blob;
}

TmBlob *tm_blob_create(TmBlobs *blobs, const char *name, GError **error)
{
    g_autofree char *file_name = g_strdup_printf("%" PRIu64 "-%.200s", blobs->last_number + 1, name);
    g_strcanon(file_name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_.", '_');
    TmBlob *blob = tm_blob_adopt(blobs, file_name);
    blob->state = TM_BLOB_FILLING;
    g_auto(TmFd) fd = tm_create(tm_file_path(blob->file), 0666, error);
    if (fd >= 0)
        return blob;
    tm_blob_unref(blob);
    return NULL;
}

const char *tm_blob_file_name(const TmBlob *blob)
{
    return strrchr(tm_file_path(blob->file), '/') + 1;
}

TmBlob *tm_blob_ref(TmBlob *blob)
{
    if (blob)
        blob->refs++;
    return blob;
}

static Remains *remains_of(const TmBlob *blob)
{
    size_t size = strlen(tm_file_path(blob->file)) + 1;
    Remains *remains = g_malloc(sizeof *remains + size);
    remains->slot = blob->stub ? blob->stub->slot : NULL;
    memcpy(remains->path, tm_file_path(blob->file), size);
    return remains;
}

void tm_blob_unref(TmBlob *blob)
{
    if (!blob || --blob->refs > 0)
        return;
    tm_blob_unwatch(blob);
    tm_blob_drop_twin(blob);
    tm_ranges_clear(&blob->written);
    TmBlobs *blobs = blob->home;
    GSList **list = tm_blob_is_promised(blob) ? &blobs->waiting : &blobs->doomed;
    *list = g_slist_prepend(*list, remains_of(blob));
    blobs->waiting_bytes += tm_blob_is_promised(blob) ? blob->size + BLOCK : 0;
    tm_blob_changed(blob, 0);
    g_clear_pointer(&blob->stub, tm_stub_free);
    tm_file_free(blob->file);
    g_free(blob);
}

TmBlob *tm_blob_hold(TmBlob *blob)
{
    if (blob)
        blob->holds++;
    return tm_blob_ref(blob);
}

void tm_blob_let_go(TmBlob *blob)
{
    if (blob)
        blob->holds--;
    tm_blob_unref(blob);
}

/* Only a watch from the first byte on misses no error. */
static void watch(TmBlob *blob)
{
    if (blob->watch || blob->size > 0 || g_hash_table_size(blob->home->watched) == MAX_WATCHED)
        return;
    void *mapping = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, blob->fd, 0);
    if (mapping != MAP_FAILED) {
        blob->watch = mapping;
        g_hash_table_add(blob->home->watched, blob);
    }
}

static int open_sparingly(const char *path)
{
    g_auto(TmFd) fd = open(path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    long limit = sysconf(_SC_OPEN_MAX);
    if (fd < limit - MIN(SPARE_DESCRIPTORS, limit / 4))
        return g_steal_fd(&fd);
    errno = EMFILE;
    return -1;
}

/* The stubs of a pile share one descriptor for writing. */
static bool join_pile(TmStub *stub)
{
    TmPile *pile = stub->slot->pile;
    if (stub->holds_fd || pile->sealed)
        return true;
    if (pile->users == 0 && (pile->fd = open_sparingly(pile->path)) < 0)
        return false;
    pile->users++;
    return stub->holds_fd = true;
}

static void close_blob(TmBlob *blob)
{
    tm_close(g_steal_fd(&blob->fd));
    if (!blob->stub || !blob->stub->holds_fd)
        return;
    blob->stub->holds_fd = false;
    TmPile *pile = blob->stub->slot->pile;
    if (--pile->users == 0)
        tm_close(g_steal_fd(&pile->fd));
}

bool tm_blob_use(TmBlob *blob, GError **error)
{
    if (blob->users == 0 && ((blob->fd = open_sparingly(tm_file_path(blob->file))) < 0 ||
                             (blob->stub && !join_pile(blob->stub)))) {
        tm_set_errno(error, "cannot open %s", tm_file_path(blob->file));
        close_blob(blob);
        return false;
    }
    watch(blob);
    blob->users++;
    blob->refs++;
    return true;
}

void tm_blob_done(TmBlob *blob)
{
    if (blob && --blob->users == 0)
        close_blob(blob);
    tm_blob_unref(blob);
}

/* In a sealed pile its size and sum no longer change, but others can write to the file. */
static bool read_stub(void *data, void *out, size_t size, uint64_t offset, GError **error)
{
    const TmBlob *blob = data;
    const TmPile *pile = blob->stub->slot->pile;
    g_auto(TmFd) fd = tm_pile_open(pile, error);
    if (fd < 0 || !tm_stub_read(blob->stub, fd, out, size, offset))
        return fd >= 0 && tm_fail_errno(error, "cannot read %s", pile->path);
    return !pile->sealed || tm_stub_confirm(blob->stub, blob->size, blob->sum, error);
}

bool tm_blob_attach(TmBlob *blob, TmStub *stub)
{
    if (blob->users > 0 && !join_pile(stub))
        return false;
    blob->stub = stub;
    static const TmFileOperations stubs = {.read = read_stub};
    tm_file_divert(blob->file, &stubs, blob);
    return true;
}

void tm_blob_changed(TmBlob *blob, uint64_t offset)
{
    blob->edition = ++blob->home->last_edition;
    blob->checked = false;
    g_clear_error(&blob->json_problem);
    blob->exactness.tried = blob->exactness.exact = 0;
    g_clear_pointer(&blob->metadata, g_tree_unref);
    g_clear_error(&blob->metadata_problem);
    if (blob->parsed && blob->header != TM_NPY_SHORT &&
        offset >= (blob->header == TM_NPY_OK ? blob->npy.tensor.offset : TM_NPY_MAX_HEADER))
        return;
    blob->parsed = false;
    tm_npy_file_clear(&blob->npy);
    g_clear_error(&blob->npy_problem);
}

bool tm_blob_parse(TmBlob *blob, GError **error)
{
    if (!blob->parsed)
        blob->parsed =
            tm_npy_file_parse(blob->file, blob->size, &blob->npy, &blob->header, &blob->npy_problem, error);
    return blob->parsed;
}

bool tm_blob_parse_metadata(TmBlob *blob, GError **error)
{
    if (blob->metadata || blob->metadata_problem)
        return true;
    if (blob->size > TM_MAX_HEADER) {
        tm_set_error(&blob->metadata_problem, EFBIG, "over the limit of 100,000,000 bytes");
        return true;
    }
    g_autoptr(GBytes) text = tm_file_read_bytes(blob->file, blob->size, 0, error);
    if (text)
        blob->metadata = tm_metadata_parse(text, &blob->metadata_problem);
    return text != NULL;
}

bool tm_blob_is_complete(TmBlob *blob)
{
    return tm_blob_parse(blob, NULL) && blob->header == TM_NPY_OK &&
           tm_npy_check_size(&blob->npy, blob->size, NULL);
}

void tm_blob_unwatch(TmBlob *blob)
{
    if (!blob->watch)
        return;
    munmap(g_steal_pointer(&blob->watch), 1);
    g_hash_table_remove(blob->home->watched, blob);
}

void tm_blob_drop_twin(TmBlob *blob)
{
    tm_blob_unref(g_steal_pointer(&blob->twin));
    tm_ranges_clear(&blob->delta);
}
