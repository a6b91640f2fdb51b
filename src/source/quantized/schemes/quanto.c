/* optimum-quanto's FP8 and int8: X._data and X._scale. */
#include "source/quantized/grid.h"

#include <string.h>

static bool matches(const TmLayer *layer)
{
    const TmDtype *type = layer->codes->dtype;
    return (tm_is_fp8(type) || type->id == TM_I8) && g_str_has_suffix(layer->codes->name, "._data");
}

static bool build(TmLayer *layer, GError **error)
{
    layer->name = g_strndup(layer->codes->name, strlen(layer->codes->name) - strlen("._data"));
    return tm_grid_build(layer, (TmGrid){.scale = "_scale"}, error);
}

const TmScheme tm_quanto_scheme = {"quanto", TM_NAMES("", "quanto"), matches, .build = build};
