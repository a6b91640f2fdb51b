#include "source/table.h"

#include "format/safetensors/index.h"
#include "format/sniff.h"
#include "source/formats/format.h"

extern const TmSourceFormat tm_safetensors_format;

/* The first that recognises a file reads it. */
static const TmSourceFormat *const formats[] = {&tm_safetensors_format, NULL};

bool tm_is_source_name(const char *name)
{
    for (const TmSourceFormat *const *format = formats; *format; format++)
        for (const char *const *suffix = (*format)->suffixes; *suffix; suffix++)
            if (g_str_has_suffix(name, *suffix))
                return true;
    return false;
}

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

bool tm_source_list(TmFile *file, TmListing *listing, GError **error)
{
    char head[TM_SNIFF_SIZE];
    const TmSourceFormat *format = NULL;
    if (!recognise(file, head, &format, error))
        return false;
    return format ? format->list(file, head, listing, error)
                  : tm_fail(error, EINVAL, "%s: not a SafeTensors file: it is %s", tm_file_path(file),
                            tm_sniff_describe(head, tm_file_size(file)));
}

bool tm_source_sample(TmFile *file, TmSampling sampling, uint64_t *sample, GError **error)
{
    char head[TM_SNIFF_SIZE];
    const TmSourceFormat *format = NULL;
    uint64_t size = tm_file_size(file);
    if (!recognise(file, head, &format, error))
        return false;
    if (format)
        sampling.head = format->header_size(head, size);
    else if (tm_sniff_index(head, size))
        sampling.head = MIN(size, TM_MAX_INDEX);
    return tm_file_sample(file, sampling, sample, error);
}
