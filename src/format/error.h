/* Errors travel as GError. The code is an errno value and the message names the cause.
 * Messages may hold users' text as it is: whoever prints one passes it through tm_printable. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <stdbool.h>

void tm_set_error(GError **error, int code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* Takes the code from errno and appends its description to the message. */
void tm_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* The same as expressions that are false, for `return tm_fail(...)`. */
#define tm_fail(...) (tm_set_error(__VA_ARGS__), false)
#define tm_fail_errno(...) (tm_set_errno(__VA_ARGS__), false)
#define tm_fail_prefix(...) (g_prefix_error(__VA_ARGS__), false)

/* EREMOTEIO is for a server that has failed us, and ECANCELED for work that was stopped. Neither says
 * anything of the file, so no damage may be concluded and nothing may be done without it. */
static inline bool tm_error_is_passing(const GError *error)
{
    return error && (error->code == EREMOTEIO || error->code == ECANCELED);
}
