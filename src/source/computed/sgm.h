/* kohya names the modules of a UNet as Stability's own code does, and a pipeline as diffusers does. */
#pragma once

#include <stdint.h>

/* From one to the other, both with underscores. NULL for a name that is not of that kind. */
char *tm_sgm_to_diffusers(const char *name, uint64_t layers_per_block);
