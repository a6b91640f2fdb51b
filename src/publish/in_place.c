#include "publish/in_place.h"

bool tm_in_place_check_options(const TmConfig *config, GError **error)
{
    return config->force || !tm_selection_includes(config->selection) ||
           tm_fail(error, EPERM,
                   "--include would drop all other tensors of %s for good; choose another output, or %s",
                   config->output,
                   config->sources && !config->sources[0] ? "name it as the source too and add --force"
                                                          : "add --force");
}

bool tm_in_place_check_result(const TmConfig *config, const TmCheckpoint *source, const TmContents *result,
                              bool mounted, GError **error)
{
    return config->force || result->items->len > 0 || source->tensors->len == 0 ||
           tm_fail(error, EPERM, "no tensor would be left of the source; %s",
                   mounted ? "'unmount --discard' keeps it. To empty it, end the mount with 'fusermount3 -u' "
                             "and resume with --force"
                           : "add --force if that is meant");
}
