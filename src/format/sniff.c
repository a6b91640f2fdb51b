#include "format/sniff.h"

#include <string.h>

#define CONVERT "; convert it to SafeTensors first"
#define PICKLE "a pickle"
#define MAGIC(bytes) bytes, sizeof(bytes) - 1

static const struct {
    const char *magic;
    size_t length;
    const char *diagnosis;
} known[] = {
    {MAGIC("version https://git-lfs"), "a git-lfs pointer, not the weights; fetch them with 'git lfs pull'"},
    {MAGIC("PK\3\4"), "a zip archive"},
    {MAGIC("PK\5\6"), "an empty zip archive"},
    {MAGIC("\x80\2"), PICKLE},
    {MAGIC("\x80\3"), PICKLE},
    {MAGIC("\x80\4"), PICKLE},
    {MAGIC("\x80\5"), PICKLE},
    {MAGIC("GGUF"), "a GGUF file"},
    {MAGIC("\x89HDF"), "an HDF5 file" CONVERT},
    {MAGIC("\x93NUMPY"), "a .npy file; 'tensormount pack' makes a checkpoint of such files"},
    {MAGIC("\x1F\x8B"), "gzip data; decompress it first"},
    {MAGIC("\x28\xB5\x2F\xFD"), "Zstandard data; decompress it first"},
    {MAGIC("\0\0\0\0\0\0\0\0"),
     "zeros where the header should be, as an unfinished download leaves; download it again"},
};

/* The first byte that is no blank, NUL or part of a byte-order mark; or 0. */
static char first_mark(const char *head, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (!strchr(" \t\r\n\xEF\xBB\xBF\xFF\xFE", head[i]))
            return head[i];
    return '\0';
}

uint64_t tm_sniff_length(const char *head, uint64_t size)
{
    uint64_t length = UINT64_MAX;
    if (size >= sizeof(uint64_t))
        memcpy(&length, head, sizeof length);
    return length;
}

bool tm_sniff_index(const char *head, uint64_t file_size)
{
    size_t size = MIN(file_size, TM_SNIFF_SIZE);
    /* Text never has the run of zeros that tops a header's length, not even in UTF-16. */
    return tm_sniff_length(head, size) >> 40 != 0 && first_mark(head, size) == '{';
}

static const char *by_magic(const char *head, size_t size)
{
    for (size_t i = 0; i < G_N_ELEMENTS(known); i++)
        if (size >= known[i].length && memcmp(head, known[i].magic, known[i].length) == 0)
            return known[i].diagnosis;
    return NULL;
}

bool tm_sniff_magic(const char *head, uint64_t file_size)
{
    return by_magic(head, MIN(file_size, TM_SNIFF_SIZE)) != NULL;
}

const char *tm_sniff_describe(const char *head, uint64_t file_size)
{
    size_t size = MIN(file_size, TM_SNIFF_SIZE);
    if (size == 0)
        return "empty (0 bytes); download it again";
    if (by_magic(head, size))
        return by_magic(head, size);
    if (first_mark(head, size) == '<')
        return "an HTML page, probably an error or a login page; download the file itself";
    if (size < sizeof(uint64_t))
        return "too short to hold a header; download it again";
    return g_utf8_validate_len(head, size, NULL) ? "text" : "of an unknown kind, or damaged at its start";
}
