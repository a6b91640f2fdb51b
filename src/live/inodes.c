#include "live/inodes.h"

#include "io/io.h"
#include "io/lock.h"
#include "source/discover.h"

#include <unistd.h>

enum { SECTOR = 512 };

typedef struct {
    TmIno ino;
    char *path;
    bool folder;
    mode_t readers;
    uint64_t mark;
    uint64_t size;
    struct timespec time;
    uint64_t lookups;
    GSList *handles;
    bool refilled; /* it has had several contents */
} Inode;

struct TmInodes {
    pthread_mutex_t lock;
    GHashTable *all;     /* by number */
    GHashTable *present; /* by path */
    GHashTable *heirs;   /* a node -> a TmIno, the number that it goes by */
    TmIno next;
};

static void handle_free(gpointer data)
{
    TmLiveHandle *handle = data;
    g_clear_pointer(&handle->snapshot, tm_snapshot_unref);
    g_clear_pointer(&handle->listing, g_array_unref);
    g_free(handle);
}

static void inode_free(gpointer data)
{
    Inode *inode = data;
    g_slist_free_full(inode->handles, handle_free);
    g_free(inode->path);
    g_free(inode);
}

TmInodes *tm_inodes_new(mode_t readers)
{
    TmInodes *inodes = g_new0(TmInodes, 1);
    inodes->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    inodes->all = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, inode_free);
    inodes->present = g_hash_table_new(g_str_hash, g_str_equal);
    inodes->heirs = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    inodes->next = TM_LIVE_ROOT;
    tm_inodes_enter(inodes, "", NULL, readers, false, &(struct stat){0});
    return inodes;
}

void tm_inodes_free(TmInodes *inodes)
{
    g_hash_table_unref(inodes->heirs);
    g_hash_table_unref(inodes->present);
    g_hash_table_unref(inodes->all);
    g_free(inodes);
}

static void free_if_unused(TmInodes *inodes, Inode *inode)
{
    if (!inode->lookups && !inode->handles && g_hash_table_lookup(inodes->present, inode->path) != inode)
        g_hash_table_remove(inodes->all, &inode->ino);
}

static void fill(Inode *inode, const TmShown *shown)
{
    inode->folder = !shown;
    inode->mark = shown ? shown->mark : 0;
    inode->size = shown ? shown->image->size : 0;
    inode->time = shown && shown->file->original ? tm_file_mtime(shown->file->original) : tm_now();
}

/* A shard has the mode that its copy should have. One link tells find that we do not count subfolders. */
static void describe(const Inode *inode, struct stat *st)
{
    *st = (struct stat){
        .st_ino = inode->ino,
        .st_mode = inode->folder ? S_IFDIR | (0755 & inode->readers) : S_IFREG | (0644 & inode->readers),
        .st_nlink = 1,
        .st_uid = getuid(),
        .st_gid = getgid(),
        .st_size = (off_t)inode->size,
        .st_blocks = (blkcnt_t)((inode->size + SECTOR - 1) / SECTOR),
        .st_blksize = TM_BLOCK,
        .st_atim = inode->time,
        .st_mtim = inode->time,
        .st_ctim = inode->time,
    };
}

static bool holds(const Inode *inode, const TmShown *shown)
{
    return shown ? !inode->folder && inode->mark == shown->mark : inode->folder;
}

void tm_inodes_enter(TmInodes *inodes, const char *path, const TmShown *shown, mode_t readers, bool look_up,
                     struct stat *st)
{
    TM_HOLDING(&inodes->lock);
    Inode *inode = g_hash_table_lookup(inodes->present, path);
    if (!inode || !holds(inode, shown)) {
        Inode *old = inode;
        inode = g_memdup2(&(Inode){.ino = inodes->next++, .path = g_strdup(path)}, sizeof *inode);
        fill(inode, shown);
        g_hash_table_insert(inodes->all, &inode->ino, inode);
        g_hash_table_replace(inodes->present, inode->path, inode);
        if (old)
            free_if_unused(inodes, old);
    }
    inode->readers = readers;
    inode->lookups += look_up;
    describe(inode, st);
}

void tm_inodes_forget(TmInodes *inodes, TmIno ino, uint64_t count)
{
    TM_HOLDING(&inodes->lock);
    Inode *inode = g_hash_table_lookup(inodes->all, &ino);
    if (inode) {
        inode->lookups -= MIN(count, inode->lookups);
        free_if_unused(inodes, inode);
    }
}

void tm_inodes_hand_over(TmInodes *inodes, const char *path, TmIno node)
{
    TM_HOLDING(&inodes->lock);
    const Inode *inode = g_hash_table_lookup(inodes->present, path);
    if (inode)
        g_hash_table_insert(inodes->heirs, g_memdup2(&node, sizeof node),
                            g_memdup2(&inode->ino, sizeof node));
}

TmIno tm_inodes_number(TmInodes *inodes, TmIno ino)
{
    TM_HOLDING(&inodes->lock);
    const TmIno *number = g_hash_table_lookup(inodes->heirs, &ino);
    return number ? *number : ino;
}

char *tm_inodes_get(TmInodes *inodes, TmIno ino, struct stat *st)
{
    TM_HOLDING(&inodes->lock);
    const Inode *inode = g_hash_table_lookup(inodes->all, &ino);
    if (inode)
        describe(inode, st);
    return inode ? g_strdup(inode->path) : NULL;
}

/* An edit can come between a lookup and its open. Those who have the inode open share their snapshot. With
 * none, it takes the new content, since another lookup could be overtaken just the same. */
static TmSnapshot *snapshot_for(Inode *inode, TmSnapshot *now)
{
    const TmShown *shown = tm_snapshot_find(now, inode->path);
    if (shown && shown->file && holds(inode, shown))
        return now;
    if (inode->handles)
        return ((TmLiveHandle *)inode->handles->data)->snapshot;
    if (!shown || !shown->file)
        return NULL;
    fill(inode, shown);
    inode->refilled = true;
    return now;
}

TmLiveHandle *tm_inodes_open(TmInodes *inodes, TmIno ino, TmSnapshot *now, bool *cached)
{
    TM_HOLDING(&inodes->lock);
    Inode *inode = g_hash_table_lookup(inodes->all, &ino);
    TmSnapshot *snapshot = inode && now ? snapshot_for(inode, now) : NULL;
    if (!inode || (now && !snapshot))
        return NULL;
    TmLiveHandle *handle = g_new0(TmLiveHandle, 1);
    handle->ino = ino;
    if (snapshot) {
        handle->snapshot = tm_snapshot_ref(snapshot);
        handle->shown = tm_snapshot_find(snapshot, inode->path);
    }
    inode->handles = g_slist_prepend(inode->handles, handle);
    *cached = snapshot && !inode->refilled;
    return handle;
}

void tm_inodes_close(TmInodes *inodes, TmLiveHandle *handle)
{
    pthread_mutex_lock(&inodes->lock);
    Inode *inode = g_hash_table_lookup(inodes->all, &handle->ino);
    inode->handles = g_slist_remove(inode->handles, handle);
    free_if_unused(inodes, inode);
    pthread_mutex_unlock(&inodes->lock);
    handle_free(handle);
}
