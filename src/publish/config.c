#include "publish/config.h"

TmOpening tm_config_opening(const TmConfig *config)
{
    TmOpening how = config->opening;
    how.selection = config->selection;
    return how;
}
