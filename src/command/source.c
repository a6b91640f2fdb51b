#include "command/source.h"

#include "control/channel.h"
#include "format/glob/match.h"
#include "format/text.h"
#include "io/workdir.h"

#include <stdlib.h>
#include <string.h>

enum { POLL_US = 20 * 1000, POLLS_BEFORE_NOTICE = 50 };

static bool wait_for(TmConsole *console, const char *output, GError **error)
{
    TmProgress progress = tm_meter(console, "waiting for another tensormount", 0);
    for (unsigned polls = 0;; polls++) {
        g_autofree char *address = tm_workdir_holder(output);
        if (!address || strcmp(address, TM_WRITER_IDLE) == 0)
            return true;
        if (*address) {
            /* A daemon out of our reach is on another machine, and may stay mounted for good. */
            g_auto(TmClient) client = {0};
            if (!tm_client_connect_to(&client, address))
                return true;
            g_autoptr(cJSON) reply = tm_client_ask(&client, TM_ASK_SETTLE, &progress);
            if (reply)
                return true;
        } else if (polls == POLLS_BEFORE_NOTICE) {
            tm_tell(console, "waiting for another tensormount to finish with %s", output);
        }
        if (!tm_progress_add(&progress, 0, error))
            return false;
        g_usleep(POLL_US);
    }
}

bool tm_wait_for_writer(TmConsole *console, const char *path, GError **error)
{
    /* Opening a source may wait for a server. */
    tm_meter(console, "opening", 0);
    g_autofree char *named = tm_absolute(path, NULL);
    g_autofree char *real = realpath(path, NULL);
    return !named || (wait_for(console, named, error) &&
                      (!real || strcmp(real, named) == 0 || wait_for(console, real, error)));
}

void tm_say_warnings(TmConsole *console, const TmCheckpoint *checkpoint)
{
    g_auto(GStrv) warnings = tm_checkpoint_warnings(checkpoint);
    for (char **warning = warnings; *warning; warning++)
        tm_tell(console, "warning: %s", *warning);
}

TmCheckpoint *tm_open_unchecked(const TmOptions *options, TmConsole *console, const char *const *paths,
                                GError **error)
{
    for (const char *const *path = paths; *path; path++)
        if (!tm_wait_for_writer(console, *path, error))
            return NULL;
    g_autoptr(TmCheckpoint) checkpoint =
        tm_checkpoint_open(paths, tm_config_opening(&options->config), error);
    if (checkpoint)
        tm_say_warnings(console, checkpoint);
    return checkpoint && tm_selection_apply(options->config.selection, checkpoint, error)
               ? g_steal_pointer(&checkpoint)
               : NULL;
}

TmCheckpoint *tm_open_sources(const TmOptions *options, TmConsole *console, const char *const *paths,
                              GError **error)
{
    g_autoptr(TmCheckpoint) checkpoint = tm_open_unchecked(options, console, paths, error);
    /* Of two that are compared, one may lack a key. */
    bool ok =
        checkpoint && tm_selection_check(options->config.selection, error) &&
        (options->command == TM_DIFF || tm_checkpoint_check_keys(checkpoint, options->config.opening, error));
    return ok ? g_steal_pointer(&checkpoint) : NULL;
}

TmCheckpoint *tm_open_source(const TmOptions *options, TmConsole *console, const char *path, GError **error)
{
    return tm_open_sources(options, console, (const char *[]){path, NULL}, error);
}

bool tm_matches(char *const *globs, const char *name, bool *used)
{
    bool any = !globs[0];
    for (size_t i = 0; globs[i]; i++) {
        if (!tm_glob_matches(globs[i], name))
            continue;
        any = true;
        if (used)
            used[i] = true;
    }
    return any;
}

GPtrArray *tm_matching(const TmCheckpoint *checkpoint, char *const *globs, bool *used)
{
    g_autoptr(GPtrArray) all = tm_checkpoint_sorted(checkpoint);
    GPtrArray *chosen = g_ptr_array_new();
    for (guint i = 0; i < all->len; i++)
        if (tm_matches(globs, ((const TmTensor *)all->pdata[i])->name, used))
            g_ptr_array_add(chosen, all->pdata[i]);
    return chosen;
}

bool tm_check_used(char *const *globs, const bool *used, GError **error)
{
    for (size_t i = 0; globs[i]; i++)
        if (!used[i])
            return tm_fail(error, ENOENT, "no tensor matches '%s'", globs[i]);
    return true;
}

GPtrArray *tm_select(const TmCheckpoint *checkpoint, char *const *globs, const char *also, GError **error)
{
    g_autofree bool *used = g_new0(bool, g_strv_length((char **)globs) + 1);
    g_autoptr(GPtrArray) chosen = tm_matching(checkpoint, globs, used);
    if (also)
        tm_matches(globs, also, used);
    return tm_check_used(globs, used, error) ? g_steal_pointer(&chosen) : NULL;
}

uint64_t tm_total_bytes(const GPtrArray *tensors)
{
    uint64_t total = 0;
    for (guint i = 0; i < tensors->len; i++)
        total += ((const TmTensor *)tensors->pdata[i])->size;
    return total;
}
