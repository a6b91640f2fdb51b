#include "source/training/parallel.h"

#include "format/torch/parallel.h"
#include "source/store.h"

#define FLAGS (G_REGEX_RAW | G_REGEX_DOLLAR_ENDONLY)

/* A first rank may be the only one. Any other cannot, and has itself for a fellow. */
static const struct {
    const char *pattern;
    const char *fellow; /* which must exist */
    const char *what;
} table[] = {
    {"zero_pp_rank_[0-9]+_mp_rank_[0-9]+_(model|optim)_states\\.pt$", "\\0", TM_ZERO},
    {"(mp_rank_|-model_)00((_[0-9]{3})*/model_optim_rng\\.pt|[-_]model_states\\.pt)$", "\\g<1>01\\2",
     TM_MODEL_PARALLEL},
    {"(mp_rank_|-model_)(?!00)[0-9]{2}((_[0-9]{3})*/model_optim_rng\\.pt|[-_]model_states\\.pt)$", "\\0",
     TM_MODEL_PARALLEL},
    {"mp_rank_00(_[0-9]{3})+/model_optim_rng\\.pt$", "\\0", TM_MODEL_PARALLEL},
    {"consolidated\\.[0-9]{2}\\.pth$", "consolidated.01.pth", TM_MODEL_PARALLEL},
};

const char *tm_parallel_by_name(const char *path)
{
    for (size_t i = 0;
         (g_str_has_suffix(path, ".pt") || g_str_has_suffix(path, ".pth")) && i < G_N_ELEMENTS(table); i++) {
        g_autoptr(GRegex) regex = g_regex_new(table[i].pattern, FLAGS, 0, NULL);
        g_autofree char *fellow = g_regex_match(regex, path, 0, NULL)
                                      ? g_regex_replace(regex, path, -1, 0, table[i].fellow, 0, NULL)
                                      : NULL;
        if (fellow && tm_store_is_file(fellow))
            return table[i].what;
    }
    return NULL;
}
