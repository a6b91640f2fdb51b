#include "source/table.h"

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

bool tm_source_list(TmFile *file, TmListing *listing, GError **error)
{
    char head[TM_SNIFF_SIZE];
    uint64_t size = tm_file_size(file);
    if (!tm_file_read(file, head, MIN(size, sizeof head), 0, error))
        return false;
    for (const TmSourceFormat *const *format = formats; *format; format++)
        if ((*format)->recognise(head, size))
            return (*format)->list(file, head, listing, error);
    return tm_fail(error, EINVAL, "%s: not a SafeTensors file: it is %s", tm_file_path(file),
                   tm_sniff_describe(head, size));
}
