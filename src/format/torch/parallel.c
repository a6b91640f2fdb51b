#include "format/torch/parallel.h"

static uint64_t count_at(const TmValue *value, const char *name)
{
    uint64_t count = 0;
    return tm_value_count(tm_value_field(value, name), &count) ? count : 0;
}

const char *tm_parallel_by_content(const TmValue *root)
{
    const TmValue *optimizer = tm_value_field(root, "optimizer_state_dict");
    const TmValue *zero = tm_value_field(tm_value_field(root, "ds_config"), "zero_optimization");
    if (tm_value_field(optimizer, "fp32_flat_groups") ||
        tm_value_field(optimizer, "single_partition_of_fp32_groups") ||
        (count_at(zero, "stage") == 3 && tm_value_field(root, "param_shapes")))
        return TM_ZERO;
    const TmValue *arguments =
        tm_value_field(root, "model") || tm_value_field(root, "model0") ? tm_value_field(root, "args") : NULL;
    bool parallel = count_at(root, "mp_world_size") > 1 ||
                    count_at(arguments, "tensor_model_parallel_size") > 1 ||
                    count_at(arguments, "pipeline_model_parallel_size") > 1 ||
                    count_at(arguments, "expert_model_parallel_size") > 1;
    return parallel ? TM_MODEL_PARALLEL : NULL;
}
