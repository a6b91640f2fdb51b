#include "source/table.h"

#include "format/safetensors/index.h"
#include "format/sniff.h"
#include "source/formats/format.h"

extern const TmSourceFormat tm_safetensors_format, tm_zip_format, tm_torch_legacy_format, tm_dcp_format,
    tm_pickle_format, tm_gguf_format, tm_nemo_format;

/* The headers of many shards must fit in memory together. */
enum { MAX_EXPECTED_HEADER = 512 << 10 };

/* The first that recognises a file reads it. */
static const TmSourceFormat *const formats[] = {
    &tm_safetensors_format, &tm_zip_format,  &tm_torch_legacy_format, &tm_dcp_format,
    &tm_pickle_format,      &tm_gguf_format, &tm_nemo_format,         NULL};

/* Fills in `head`. *format is NULL for any other file. */
static bool recognise(TmFile *file, char *head, const TmSourceFormat **format, GError **error)
{
    if (!tm_file_read(file, head, MIN(tm_file_size(file), TM_SNIFF_SIZE), 0, error))
        return false;
    const TmSourceFormat *const *row = formats;
    while (*row && !(*row)->recognise(head, tm_file_size(file)))
        row++;
    *format = *row;
    return true;
}

bool tm_source_list(TmFile *file, TmListing *listing, bool *native, GError **error)
{
    char head[TM_SNIFF_SIZE];
    const TmSourceFormat *format = NULL;
    const char *path = tm_file_path(file);
    if (!recognise(file, head, &format, error))
        return false;
    if (!format)
        return tm_fail(error, EINVAL, "%s: not a checkpoint: it is %s", path,
                       tm_sniff_describe(head, tm_file_size(file)));
    *native = format->native;
    return format->list((TmRange){file, 0, tm_file_size(file)}, head, listing, error) ||
           tm_fail_prefix(error, "%s: ", path);
}

bool tm_source_expect_header(TmFile *file)
{
    char head[TM_SNIFF_SIZE];
    const TmSourceFormat *format = NULL;
    void *data = NULL;
    const TmFileOperations *far = tm_file_far(file, &data);
    if (far && !recognise(file, head, &format, NULL))
        return false;
    if (format && format->header_size)
        far->expect(data, MIN(format->header_size(head, tm_file_size(file)), MAX_EXPECTED_HEADER), 0, NULL);
    return true;
}

bool tm_source_sample(TmFile *file, TmSampling sampling, uint64_t *sample, GError **error)
{
    /* Its version stands for its bytes. */
    if (tm_file_is_diverted(file))
        return tm_file_sample(file, sampling, sample, error);
    char head[TM_SNIFF_SIZE];
    const TmSourceFormat *format = NULL;
    uint64_t size = tm_file_size(file);
    if (!recognise(file, head, &format, error))
        return false;
    if (format && format->header_size)
        sampling.head = format->header_size(head, size);
    else if (tm_sniff_index(head, size))
        sampling.head = MIN(size, TM_MAX_INDEX);
    return tm_file_sample(file, sampling, sample, error);
}
