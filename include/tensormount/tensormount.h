/* libtensormount: read and edit checkpoints, without FUSE and without loading them.
 *
 * Errors. A function that fails returns NULL or -1 and sets errno, and tensormount_error() then
 * describes the cause. The library never prints, and never exits on bad input.
 *
 * Lifetimes. Every const pointer that a function returns stays valid until tensormount_close(). Any
 * other is the caller's; text is freed with tensormount_free().
 *
 * Threads. Any number of threads may use one checkpoint or editor at once, until it is closed. A
 * checkpoint also works in a forked child, and fork() waits until the calls under way allow that.
 *
 * Options. A list of the program's long options without their dashes, which ends in NULL and may be
 * NULL, such as {"dequantize", "cast=BF16", NULL}. Lists of paths end in NULL too.
 *
 * Text. Names, keys and values are UTF-8. SafeTensors allows U+0000 in them, which appears here as
 * the two bytes C0 80.
 */
#ifndef TENSORMOUNT_H
#define TENSORMOUNT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENSORMOUNT_API __attribute__((visibility("default")))

typedef struct tensormount_checkpoint tensormount_checkpoint;
typedef struct tensormount_tensor tensormount_tensor;
typedef struct tensormount_editor tensormount_editor;

/* Flags for tensormount_open(). */
#define TENSORMOUNT_RAW 0x1U        /* as --raw: the .npy form is not widened to float32 */
#define TENSORMOUNT_SALVAGE 0x2U    /* as --salvage: open the intact tensors of a truncated file */
#define TENSORMOUNT_DEQUANTIZE 0x4U /* as --dequantize: a weight and its scales are one F32 tensor */
#define TENSORMOUNT_STRINGS 0x8U    /* as --metadata '*': the strings of a pickle are metadata too */

/* The cause of this thread's last failure, safe to print; valid until its next failure. */
TENSORMOUNT_API const char *tensormount_error(void);

TENSORMOUNT_API void tensormount_free(void *text);

TENSORMOUNT_API const char *tensormount_version(void);

/* Listening ------------------------------------------------------------------------------------ */

typedef struct {
    void *data;           /* as given to tensormount_listen() */
    const char *message;  /* a warning or a note; NULL if this is progress */
    const char *meter;    /* the progress as one line of text, unless the call has been quick */
    uint64_t done, total; /* in bytes. The total is 0 while it is unknown */
} tensormount_event;

/* Returns 0 to go on. Anything else stops the work, which fails with ECANCELED. */
typedef int tensormount_listener(const tensormount_event *event);

/* Has this thread's later calls report to `listener`, or to nobody if it is NULL. It runs on this thread:
 * for each message, about every 50 ms of long work, and at the end of that. */
TENSORMOUNT_API void tensormount_listen(tensormount_listener *listener, void *data);

/* Checkpoints ---------------------------------------------------------------------------------- */

/* Opens a SafeTensors, PyTorch, GGUF or .npz file, an index, or a model folder. If a folder holds several
 * checkpoints, each name and key begins with its checkpoint's subfolder, as in "unet/conv_in.bias". */
TENSORMOUNT_API tensormount_checkpoint *tensormount_open(const char *source, unsigned flags);

/* Opens several sources as one, with the options that choose and show tensors: include, exclude, rename,
 * metadata, salvage, dequantize, raw, align and threads. Like the program, it waits for a publish. */
TENSORMOUNT_API tensormount_checkpoint *tensormount_open_with(const char *const *sources,
                                                              const char *const *options);

/* A hash of the sizes and the modification times or versions of its files, to tell whether two are the same.
 */
TENSORMOUNT_API uint64_t tensormount_stamp(const tensormount_checkpoint *checkpoint);

/* Its sources as another process would name them: absolute paths, and a revision of the Hub as its commit. A
 * URL keeps its password and its query only `with_secrets`. NULL after the last. */
TENSORMOUNT_API const char *tensormount_source(const tensormount_checkpoint *checkpoint, size_t index,
                                               int with_secrets);

/* NULL is allowed. */
TENSORMOUNT_API void tensormount_close(tensormount_checkpoint *checkpoint);

/* The number of tensors, and each of them, in the natural order of their names. */
TENSORMOUNT_API size_t tensormount_count(const tensormount_checkpoint *checkpoint);
TENSORMOUNT_API const tensormount_tensor *tensormount_at(const tensormount_checkpoint *checkpoint,
                                                         size_t index);

/* Fails with ENOENT if there is no tensor of that name. */
TENSORMOUNT_API const tensormount_tensor *tensormount_find(const tensormount_checkpoint *checkpoint,
                                                           const char *name);

/* The metadata's keys in the order of their bytes; NULL from the number of keys on. */
TENSORMOUNT_API const char *tensormount_metadata_key(const tensormount_checkpoint *checkpoint, size_t index);

/* The value of a key. Fails with ENOENT if there is none. */
TENSORMOUNT_API const char *tensormount_metadata(const tensormount_checkpoint *checkpoint, const char *key);

TENSORMOUNT_API const char *tensormount_name(const tensormount_tensor *tensor);

/* The stored type as SafeTensors spells it, such as "BF16". Unless `bits` is NULL, it receives the
 * size of one element in bits, or 0 for an unknown type. GGUF's blocks count as the F32 that they give. */
TENSORMOUNT_API const char *tensormount_dtype(const tensormount_tensor *tensor, unsigned *bits);

TENSORMOUNT_API size_t tensormount_rank(const tensormount_tensor *tensor);

/* The dimensions: as many as the rank. */
TENSORMOUNT_API const uint64_t *tensormount_shape(const tensormount_tensor *tensor);

/* The distance in elements between neighbours along an axis. Tensors are in C order with no gaps.
 * It is 0 for an axis past the rank, and for a tensor with no elements. */
TENSORMOUNT_API uint64_t tensormount_stride(const tensormount_tensor *tensor, size_t axis);

/* The stored bytes, little-endian and read-only, without a copy; `size` receives their number.
 * They are as aligned as they are in the file. This is a mapping: if another program truncates the
 * file, touching it raises SIGBUS. tensormount_npy_read() has no such risk. Fails with ENOTSUP for a
 * tensor that is not one plain range: one with strides, or deflated, or quantized. If the tensor has a
 * checksum, as in a zip archive, the first call reads it all and fails with EIO on a mismatch. */
TENSORMOUNT_API const void *tensormount_data(tensormount_checkpoint *checkpoint,
                                             const tensormount_tensor *tensor, size_t *size);

/* The size of the tensor as a .npy file: the same file that a mount shows. */
TENSORMOUNT_API uint64_t tensormount_npy_size(const tensormount_checkpoint *checkpoint,
                                              const tensormount_tensor *tensor);

/* Reads a range of that file. Returns the number of bytes, which is less than `size` only at its
 * end. Fails with EIO if the source has been truncated or rewritten. */
TENSORMOUNT_API int64_t tensormount_npy_read(const tensormount_checkpoint *checkpoint,
                                             const tensormount_tensor *tensor, void *buffer, size_t size,
                                             uint64_t offset);

/* Arrays ---------------------------------------------------------------------------------------
 *
 * `type` is a name as from tensormount_dtype(), or NULL for what a mount shows. A float can be read as any
 * other float: it is rounded to nearest even, and one that overflows fails with ERANGE. */

typedef struct {
    const char *stored; /* the tensor's type as `ls` lists it, such as "BF16" or "Q4_K" */
    size_t item;        /* the bytes of an item: an element, or a group of packed ones */
    size_t rank;
    uint64_t shape[64]; /* in items */
    char descr[2048];   /* NumPy's type, as in <f4 or [('bfloat16', '|V2')] */
} tensormount_array;

/* `count` indexes along an axis, `step` apart. */
typedef struct {
    uint64_t start, count, step;
} tensormount_span;

TENSORMOUNT_API int tensormount_describe(const tensormount_checkpoint *checkpoint,
                                         const tensormount_tensor *tensor, const char *type,
                                         tensormount_array *array);

/* Reads `size` bytes of that array from `offset` on. The range must lie within it. */
TENSORMOUNT_API int tensormount_read(const tensormount_checkpoint *checkpoint,
                                     const tensormount_tensor *tensor, const char *type, void *buffer,
                                     size_t size, uint64_t offset);

typedef struct {
    void *data;
    size_t size;
} tensormount_values;

/* Flags for the next two. */
#define TENSORMOUNT_COPY 0x1U        /* never map */
#define TENSORMOUNT_UNVERSIONED 0x2U /* give a DLManagedTensor */

/* Gives a slice of it in C order: one span for each axis, or NULL for all. The values outlive the checkpoint,
 * and writing to them changes nothing else. One plain range of 64 KiB or more is mapped and not copied: its
 * alignment, its checksum and SIGBUS are then as for tensormount_data(). */
TENSORMOUNT_API tensormount_values *tensormount_load(const tensormount_checkpoint *checkpoint,
                                                     const tensormount_tensor *tensor, const char *type,
                                                     const tensormount_span *spans, unsigned flags);

/* Gives all of it likewise, in its own type, as DLPack's DLManagedTensorVersioned. Fails with ENOTSUP if
 * DLPack cannot describe it. */
TENSORMOUNT_API void *tensormount_dlpack(const tensormount_checkpoint *checkpoint,
                                         const tensormount_tensor *tensor, unsigned flags);

/* NULL is allowed. */
TENSORMOUNT_API void tensormount_release(tensormount_values *values);

/* Editing --------------------------------------------------------------------------------------
 *
 * An editor is a mount without FUSE and without autosave: it has the same work folder, rules and
 * durability. A change that fails leaves the tensors as they were. It does not work in a forked child.
 *
 * A function that takes `json` gives the exit status that the program would have, or -1 where that fails.
 * Unless it is NULL, *json then receives what --json prints. */

/* A program that was killed and runs again would make the same change twice. So once an editor that has
 * resumed has shown a tensor, a companion or metadata that the earlier work changed, it refuses to change any
 * of those again, with EALREADY. Once it has listed names that the earlier work changed, it refuses to remove
 * any tensor. This flag allows both. */
#define TENSORMOUNT_RESUME 0x1U

typedef enum {
    TENSORMOUNT_PUBLISH,
    TENSORMOUNT_DISCARD,
    TENSORMOUNT_ABANDON, /* discards, unless earlier work was resumed: then all stays in the work folder */
} tensormount_ending;

/* `sources` may be NULL. The options are those of a mount, and must include output. */
TENSORMOUNT_API tensormount_editor *tensormount_edit(const char *const *sources, const char *const *options,
                                                     unsigned flags);

/* Whether it has taken up the work that an earlier editor or mount left. */
TENSORMOUNT_API int tensormount_resumed(const tensormount_editor *editor);

/* The names in natural order, as a JSON list. */
TENSORMOUNT_API char *tensormount_names(tensormount_editor *editor);

/* The JSON of one value, or ENOENT; or of all the metadata, if `key` is NULL. */
TENSORMOUNT_API char *tensormount_get_metadata(tensormount_editor *editor, const char *key);

/* Sets the keys of a JSON object. With `only`, it removes all others. */
TENSORMOUNT_API int tensormount_put_metadata(tensormount_editor *editor, const char *object, int only);

/* Fails with ENOENT if there is no such key. */
TENSORMOUNT_API int tensormount_remove_metadata(tensormount_editor *editor, const char *key);

/* 1 or 0. */
TENSORMOUNT_API int tensormount_has(tensormount_editor *editor, const char *name);

/* A checkpoint of that one tensor as it is now, or ENOENT. Later changes do not touch it, but it can be read
 * only until the edit ends. It is never mapped. */
TENSORMOUNT_API tensormount_checkpoint *tensormount_get(tensormount_editor *editor, const char *name);

/* Stores values. `type` is a name as SafeTensors or NumPy spell it, or a descr; the shape counts its items.
 * `strides` are in bytes, or NULL for C order. */
TENSORMOUNT_API int tensormount_put(tensormount_editor *editor, const char *name, const char *type,
                                    size_t rank, const uint64_t *shape, const int64_t *strides,
                                    const void *data);

/* The same for DLPack's DLTensor. */
TENSORMOUNT_API int tensormount_put_dlpack(tensormount_editor *editor, const char *name,
                                           const void *dl_tensor);

/* Stores a tensor in its own type, in constant memory. One from tensormount_get() of this editor moves no
 * data, unless it was written here and still has its name. Another editor's goes through memory. */
TENSORMOUNT_API int tensormount_put_tensor(tensormount_editor *editor, const char *name,
                                           const tensormount_checkpoint *checkpoint,
                                           const tensormount_tensor *tensor);

/* Fails with ENOENT if there is none. */
TENSORMOUNT_API int tensormount_remove(tensormount_editor *editor, const char *name);

/* A companion of at most 256 MiB, by its path in the model. Only a folder output's can be written. */
TENSORMOUNT_API void *tensormount_get_file(tensormount_editor *editor, const char *path, size_t *size);
TENSORMOUNT_API int tensormount_put_file(tensormount_editor *editor, const char *path, const void *data,
                                         size_t size);

/* Publishes, and goes on. */
TENSORMOUNT_API int tensormount_commit(tensormount_editor *editor, char **json);

/* Ends the edit, also if it fails or is stopped: the changes then wait in the work folder. */
TENSORMOUNT_API int tensormount_finish(tensormount_editor *editor, tensormount_ending ending, char **json);

/* Frees it. Unless it was finished, the changes wait in the work folder. NULL is allowed. */
TENSORMOUNT_API void tensormount_close_editor(tensormount_editor *editor);

/* Commands ------------------------------------------------------------------------------------- */

TENSORMOUNT_API int tensormount_pack(const char *const *inputs, const char *const *options, char **json);
TENSORMOUNT_API int tensormount_check(const char *const *sources, const char *const *options, char **json);

/* `globs` may be NULL. */
TENSORMOUNT_API int tensormount_diff(const char *a, const char *b, const char *const *globs,
                                     const char *const *options, char **json);

/* Ends a mount that the program has made. One that is busy is published as by a commit, unless the ending
 * forbids that, and detached. Its daemon then serves those who still use it, and ends after the last. */
TENSORMOUNT_API int tensormount_unmount(const char *mountpoint, tensormount_ending ending, char **json);

#ifdef __cplusplus
}
#endif

#endif
