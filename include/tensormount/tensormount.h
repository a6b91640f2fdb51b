/* libtensormount: read checkpoints, without FUSE and without loading them.
 *
 * Errors. A function that fails returns NULL or -1 and sets errno, and tensormount_error() then
 * describes the cause. The library never prints, and never exits on bad input.
 *
 * Lifetimes. Every pointer that a function returns stays valid until tensormount_close().
 *
 * Threads. Any number of threads may use one checkpoint at once, until it is closed.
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

/* Flags for tensormount_open(). */
#define TENSORMOUNT_RAW 0x1U        /* as --raw: the .npy form is not widened to float32 */
#define TENSORMOUNT_SALVAGE 0x2U    /* as --salvage: open the intact tensors of a truncated file */
#define TENSORMOUNT_DEQUANTIZE 0x4U /* as --dequantize: a weight and its scales are one F32 tensor */
#define TENSORMOUNT_STRINGS 0x8U    /* as --metadata '*': the strings of a pickle are metadata too */

/* The cause of this thread's last failure, safe to print; valid until its next failure. */
TENSORMOUNT_API const char *tensormount_error(void);

/* Opens a SafeTensors, PyTorch, GGUF or .npz file, an index, or a model folder. If a folder holds several
 * checkpoints, each name and key begins with its checkpoint's subfolder, as in "unet/conv_in.bias". */
TENSORMOUNT_API tensormount_checkpoint *tensormount_open(const char *source, unsigned flags);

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

#ifdef __cplusplus
}
#endif

#endif
