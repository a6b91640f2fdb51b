#include "format/torch/bytes.h"

/* Protocol 2 spells bytes as a text to be encoded in Latin-1. Python 2 has them as a text. */
static const TmValue *latin_text(const TmValue *content)
{
    const TmValue *text =
        tm_value_is(content->callee, "_codecs.encode") ? tm_value_item(content->arguments, 0) : NULL;
    return text && text->kind == TM_VALUE_TEXT ? text : NULL;
}

bool tm_value_has_bytes(const TmValue *value)
{
    return value->kind == TM_VALUE_BYTES || latin_text(value);
}

GBytes *tm_value_bytes(const TmValue *content)
{
    const TmValue *text = latin_text(content);
    if (!text)
        return content->kind == TM_VALUE_BYTES || content->kind == TM_VALUE_TEXT
                   ? g_bytes_new(content->bytes, content->count)
                   : g_bytes_new("", 0);
    gsize size = 0;
    char *bytes = g_convert(text->bytes, text->count, "ISO-8859-1", "UTF-8", NULL, &size, NULL);
    return g_bytes_new_take(bytes, bytes ? size : 0);
}
