/* The Python literals that make up a .npy header. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum {
    TM_LITERAL_STRING,
    TM_LITERAL_INT, /* never negative */
    TM_LITERAL_BOOL,
    TM_LITERAL_TUPLE,
    TM_LITERAL_LIST,
    TM_LITERAL_DICT, /* items are key, value, key, value */
} TmLiteralKind;

typedef struct {
    TmLiteralKind kind;
    uint64_t number;
    char *text;
    GPtrArray *items;
} TmLiteral;

/* NULL unless the text is exactly one literal of these kinds. */
TmLiteral *tm_literal_parse(const char *text, size_t length);

void tm_literal_free(TmLiteral *literal);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TmLiteral, tm_literal_free)
