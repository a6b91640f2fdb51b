#include "format/error.h"

static GQuark domain(void)
{
    return g_quark_from_static_string("tensormount");
}

void tm_set_error(GError **error, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_set_error_literal(error, domain(), code, message);
}

void tm_set_errno(GError **error, const char *format, ...)
{
    int code = errno;
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_set_error(error, domain(), code, "%s: %s", message, g_strerror(code));
}
