/* What the files of checkpoints are usually called. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define TM_ARCHIVE_SUFFIX ".safetensors"
#define TM_ADAPTER_STEM "adapter_model"
#define TM_INDEX_SUFFIX ".index.json"

/* A folder is searched for each family of names in turn, until one finds something. */
typedef enum { TM_FAMILY_SAFETENSORS, TM_FAMILY_BIN, TM_FAMILY_GGUF, TM_FAMILY_OTHER, TM_FAMILIES } TmFamily;

bool tm_family_has_file(TmFamily family, const char *name);
bool tm_family_has_index(TmFamily family, const char *name);

/* Whether a file name is that of an index of SafeTensors shards. */
bool tm_is_index_name(const char *name);

/* Whether it is that, or the name of a SafeTensors file. */
bool tm_is_checkpoint_name(const char *name);

/* Whether transformers or diffusers looks for a file or an index of this name beside a config.json. */
bool tm_is_loaders_name(const char *name);

/* Whether its extension is one that people give to torch.save, and no loader writes. */
bool tm_is_torchs_name(const char *name);

/* Whether its extension is that of a format that we read, but do not write. */
bool tm_promises_other_format(const char *name);

/* model.safetensors.index.fp16.json is the checkpoint model.fp16. */
char *tm_index_stem(const char *name);

/* Splits STEM-00002-of-00005.safetensors, .bin or .gguf. Returns the stem, or NULL for any other name. */
char *tm_shard_stem(const char *name, guint *total);

/* What a file or an index of another format is called as SafeTensors. pytorch_model.bin is model.safetensors.
 */
char *tm_converted_name(const char *name);
