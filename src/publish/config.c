#include "publish/config.h"
#include "output/output.h"

TmOpening tm_config_opening(const TmConfig *config)
{
    TmOpening how = config->opening;
    how.selection = config->selection;
    how.output = config->output;
    if (config->output)
        how.purpose = tm_output_means_folder(config->output, config->layout) ? TM_FOR_FOLDER : TM_FOR_FILE;
    return how;
}
