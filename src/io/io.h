/* System calls made whole: retried when short, checked, and named in their errors. */
#pragma once

#include "format/error.h"

#include <stdint.h>
#include <sys/stat.h>

/* A descriptor for g_auto. Files that were written are closed with tm_sync_and_close. */
typedef int TmFd;
void tm_close(int fd);
G_DEFINE_AUTO_CLEANUP_FREE_FUNC(TmFd, tm_close, -1)

/* Returns the bytes read, fewer only at the end of the file, or -1 and errno. */
ssize_t tm_pread(int fd, void *data, size_t size, uint64_t offset);

/* These set errno on failure. */
bool tm_pwrite(int fd, const void *data, size_t size, uint64_t offset);
bool tm_write(int fd, const void *data, size_t size);

/* tm_sum of a range of a file, as far as the file goes. Sets errno on failure. */
bool tm_sum_range(int fd, uint64_t offset, uint64_t size, uint64_t *sum);

/* Reserves space where the filesystem can. Fails, with errno, only if there is none, or no file can be so
 * large. */
bool tm_reserve(int fd, uint64_t offset, uint64_t size);

/* Makes an empty file for reading and writing, or returns -1. */
int tm_create(const char *path, mode_t mode, GError **error);

/* Closes *fd in any case. */
bool tm_sync_and_close(int *fd, const char *path, GError **error);

bool tm_write_file(const char *path, const void *data, size_t size, GError **error);
bool tm_sync_folder(const char *path, GError **error);
bool tm_sync_parent(const char *path, GError **error);
bool tm_rename(const char *from, const char *to, GError **error);

/* The *readers* of a file with this mode: a mask with all bits of the owner, and of each other class that may
 * read. What is made from the file gets no bits beyond them. */
mode_t tm_readers(mode_t mode);

/* The readers of a new folder, whose relative path ends in a slash. Gives 0 and errno if it cannot tell. */
typedef mode_t TmFolderReaders(const char *folder, const void *data);

/* Makes the folders on the way from `root` to `path`, which is relative. */
bool tm_make_parents(const char *root, const char *path, TmFolderReaders *readers, const void *data,
                     GError **error);

/* Syncs `root` and each folder on the way from it to one of these paths. */
bool tm_sync_parents(const char *root, const GPtrArray *paths, GError **error);

/* It does not tell whether the writeback of any one file has failed. */
bool tm_sync_filesystem(const char *folder, GError **error);

/* Removes a file or a whole folder, following no link. A missing one is no error. */
bool tm_remove_all(const char *path, GError **error);

/* The names in a folder, in natural order. */
GPtrArray *tm_list_folder(const char *path, GError **error);

/* An absolute path whose last component is left as it is, link or not. */
char *tm_absolute(const char *path, GError **error);

/* Whether two paths lead to one file, through any links. */
bool tm_same_file(const char *a, const char *b);

/* A hash of size and modification time. It survives a rename and a reboot, and sums of such
 * hashes stand for sets of files. */
uint64_t tm_stamp(const struct stat *st);

/* A hash of the stamp, the inode and the change time. While it stays, the file is untouched. */
uint64_t tm_identity(const struct stat *st);

/* Adds a value to a hash. */
uint64_t tm_mix(uint64_t hash, uint64_t value);
uint64_t tm_mix_bytes(uint64_t hash, GBytes *bytes);

struct timespec tm_now(void);
bool tm_is_later(struct timespec a, struct timespec b);
