/* A file that tensors are read from. A read gives the bytes that were there at opening, or EIO. */
#pragma once

#include "format/tensor.h"
#include "io/checksums.h"
#include "io/io.h"
#include "io/sample.h"

typedef struct {
    TmFile *file;
    uint64_t offset;
    uint64_t size;
} TmRange;

/* Opens a regular file, through links. Anything else is refused without blocking. */
TmFile *tm_file_open(const char *path, GError **error);

/* A file of our own that is known not to change while it is read. It holds no descriptor. */
TmFile *tm_file_new_unwatched(const char *path);

/* For a file whose bytes lie elsewhere. All but `read` are NULL unless they lie far away. */
typedef struct {
    bool (*read)(void *data, void *out, size_t size, uint64_t offset, GError **error);

    /* These bytes will be read, after those that were expected before. */
    void (*expect)(void *data, uint64_t size, uint64_t offset, const void *owner);
    void (*forget)(const void *owner);

    /* Takes the offsets (uint64_t) at which its tensors begin. */
    void (*divide)(void *data, GArray *starts);

    void (*ref)(void *data);
    void (*unref)(void *data);
} TmFileOperations;

/* Has such a file read by these from now on, which take over a reference. It then lends no descriptor. */
void tm_file_divert(TmFile *file, const TmFileOperations *operations, void *data);

/* What is known of a file that never changes. */
typedef struct {
    const char *path;
    uint64_t size;
    uint64_t version; /* stands for its stamp and its samples */
    mode_t mode;
} TmPinned;

/* Such a file, yet to be diverted; or a `copy` of it on disk, which is watched like any other. */
TmFile *tm_file_new_pinned(TmPinned pinned);
void tm_file_pin(TmFile *copy, TmPinned pinned);

/* NULL unless each read takes a long way. */
const TmFileOperations *tm_file_far(const TmFile *file, void **data);
bool tm_file_is_diverted(const TmFile *file);

void tm_file_free(TmFile *file);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmFile, tm_file_free)

const char *tm_file_path(const TmFile *file);

/* These four are as of opening. */
uint64_t tm_file_size(const TmFile *file);
uint64_t tm_file_stamp(const TmFile *file);
struct timespec tm_file_mtime(const TmFile *file);
mode_t tm_file_readers(const TmFile *file);

/* Samples it, and remembers that. If its inode or change time then differs but its stamp does not, the
 * sample decides whether it has changed. Without one, it has. */
bool tm_file_sample(TmFile *file, TmSampling sampling, uint64_t *sample, GError **error);

/* As tm_checksums_add. Every way of reading the file then keeps to that. */
void tm_file_add_checksum(TmFile *file, TmSummed stretch, const char *tensor, uint64_t bytes);
bool tm_file_has_checksums(const TmFile *file);

/* Lets them be added while other threads read the file. */
void tm_file_expect_checksums(TmFile *file);

/* As tm_checksums_prepare. */
void tm_range_prepare(TmRange range);

/* The same file as it is now, edits included. `file` must outlive it. */
TmFile *tm_file_as_now(const TmFile *file, GError **error);

/* As tm_file_open. Like the above, it outlasts being renamed or deleted. */
TmFile *tm_file_open_as_now(const char *path, GError **error);

/* Whether its path still leads to the file that it holds open. */
bool tm_file_is_at_its_path(const TmFile *file);

/* The descriptor that it holds, or -1. */
int tm_file_descriptor(const TmFile *file);

/* Gives up the descriptor. From then on the file must also stay at its path. */
void tm_file_let_go(TmFile *file);

/* Does that if descriptors are getting scarce. */
void tm_file_hold_sparingly(TmFile *file);

/* A descriptor on loan, for g_auto. */
typedef struct {
    TmFile *file;
    int fd;
} TmLoan;

bool tm_file_borrow(TmFile *file, TmLoan *loan, GError **error);
void tm_loan_end(TmLoan *loan);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TmLoan, tm_loan_end)

/* Fails if the file was truncated or rewritten. A writer sets the time before the data, so a
 * check that passes after a read vouches for that read. */
bool tm_loan_check(const TmLoan *loan, GError **error);

/* Reads exactly `size` bytes, without the check. */
bool tm_loan_read(const TmLoan *loan, void *data, size_t size, uint64_t offset, GError **error);

/* For bytes that reach their reader in another way, as by a mapping: compares the checksum if that is due. */
bool tm_loan_note_read(const TmLoan *loan, uint64_t size, uint64_t offset, GError **error);

/* The same for bytes that are at hand. */
bool tm_loan_note_bytes(const TmLoan *loan, const void *data, uint64_t size, uint64_t offset, GError **error);

bool tm_file_check(TmFile *file, GError **error);

/* Reads exactly `size` bytes, and checks. */
bool tm_file_read(TmFile *file, void *data, size_t size, uint64_t offset, GError **error);

/* A NUL follows them. */
GBytes *tm_file_read_bytes(TmFile *file, size_t size, uint64_t offset, GError **error);

/* A whole file. One of over `limit` bytes fails with EFBIG, its path and `too_large`. */
GBytes *tm_read_whole(const char *path, size_t limit, const char *too_large, GError **error);

/* The same for one that is open. NULL gives NULL. */
GBytes *tm_file_read_whole(TmFile *file, size_t limit, const char *too_large, GError **error);

/* Has `fd` share whole blocks with the file, and checks. Where the filesystem will not, it succeeds and sets
 * *refusal to the errno. */
bool tm_file_clone(TmFile *file, uint64_t offset, uint64_t size, int fd, uint64_t to, int *refusal,
                   GError **error);

/* Copies a range into `fd`, inside the kernel where it can, and checks. */
bool tm_file_copy(TmFile *file, uint64_t offset, uint64_t size, int fd, uint64_t to, GError **error);
