#include "format/torch/bytes.h"

/* Protocol 2 spells bytes as a text to be encoded in Latin-1. Python 2 has them as a text. */
static const TmValue *latin_text(const TmValue *content)
{
    const TmValue *text =
        tm_value_is(content->callee, "_codecs.encode") ? tm_value_item(content->arguments, 0) : NULL;
    return text && text->kind == TM_VALUE_TEXT ? text : NULL;
}

bool tm_value_is_far(const TmValue *value, uint64_t *offset, uint64_t *size)
{
    const TmValue *id = value->kind == TM_VALUE_PERSISTENT ? value->arguments : NULL;
    return tm_value_is(tm_value_item(id, 0), TM_FAR) && tm_value_count(tm_value_item(id, 1), offset) &&
           tm_value_count(tm_value_item(id, 2), size) && tm_value_item(id, 3);
}

bool tm_value_has_bytes(const TmValue *value)
{
    return value->kind == TM_VALUE_BYTES || latin_text(value) ||
           tm_value_is_far(value, &(uint64_t){0}, &(uint64_t){0});
}

static GBytes *spelled(const TmValue *content, uint32_t limit)
{
    if (tm_value_is_far(content, &(uint64_t){0}, &(uint64_t){0}))
        content = tm_value_item(content->arguments, 3);
    const TmValue *text = latin_text(content);
    if (!text)
        return content->kind == TM_VALUE_BYTES || content->kind == TM_VALUE_TEXT
                   ? g_bytes_new(content->bytes, MIN(content->count, limit))
                   : g_bytes_new("", 0);
    gsize size = 0;
    /* Being told how much was read, it bears a character that is cut in two. */
    char *bytes =
        g_convert(text->bytes, MIN(text->count, limit), "ISO-8859-1", "UTF-8", &(gsize){0}, &size, NULL);
    return g_bytes_new_take(bytes, bytes ? size : 0);
}

GBytes *tm_value_bytes(const TmValue *content)
{
    return spelled(content, UINT32_MAX);
}

GBytes *tm_value_start(const TmValue *content)
{
    return spelled(content, 2 * TM_FAR_START);
}
