/* The program's commands as functions. */
#include "command/commands.h"

#include "api/call.h"

static int run(TmCall *call, TmCommand command, TmRun *runner, const char *const *arguments,
               const char *const *words, char **json)
{
    g_auto(TmOptions) options = {0};
    bool ok = tm_call_options(call, command, arguments, words, &options);
    return tm_call_result(call, ok ? runner(&options, &call->console, &call->error) : -1, json);
}

int tensormount_pack(const char *const *inputs, const char *const *options, char **json)
{
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    return run(&call, TM_PACK, tm_run_pack, inputs, options, json);
}

int tensormount_check(const char *const *sources, const char *const *options, char **json)
{
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    return run(&call, TM_CHECK, tm_run_check, sources, options, json);
}

int tensormount_diff(const char *a, const char *b, const char *const *globs, const char *const *options,
                     char **json)
{
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    g_autoptr(GPtrArray) arguments = g_ptr_array_new();
    g_ptr_array_add(arguments, (char *)a);
    g_ptr_array_add(arguments, (char *)b);
    for (; globs && *globs; globs++)
        g_ptr_array_add(arguments, (char *)*globs);
    g_ptr_array_add(arguments, NULL);
    return run(&call, TM_DIFF, tm_run_diff, (const char *const *)arguments->pdata, options, json);
}

int tensormount_unmount(const char *mountpoint, tensormount_ending ending, char **json)
{
    g_auto(TmCall) call = tm_call_begin(NULL, 0);
    g_auto(TmOptions) options = {0};
    bool ok = tm_call_check_ending(&call, ending) &&
              tm_call_options(&call, TM_UNMOUNT, (const char *[]){mountpoint, NULL}, NULL, &options);
    options.discard = ending == TENSORMOUNT_DISCARD;
    options.abandon = ending == TENSORMOUNT_ABANDON;
    options.lazy = true;
    return tm_call_result(&call, ok ? tm_unmount(&options, &call.console, &call.error) : -1, json);
}
