#include "source/computed/sgm.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

static const char *const renamed[][2] = {
    {"input_blocks_0_0_", "conv_in_"},
    {"out_2_", "conv_out_"},
    {"time_embed_0_", "time_embedding_linear_1_"},
    {"time_embed_2_", "time_embedding_linear_2_"},
    {"label_emb_0_0_", "add_embedding_linear_1_"},
    {"label_emb_0_2_", "add_embedding_linear_2_"},
    {"middle_block_0_", "mid_block_resnets_0_"},
    {"middle_block_1_", "mid_block_attentions_0_"},
    {"middle_block_2_", "mid_block_resnets_1_"},
};

static const char *const in_resnets[][2] = {
    {"_in_layers_2_", "_conv1_"},
    {"_out_layers_3_", "_conv2_"},
    {"_emb_layers_1_", "_time_emb_proj_"},
    {"_skip_connection_", "_conv_shortcut_"},
};

/* Blocks are numbered through, each level having so many layers and then its sampler. */
static char *numbered(const char *name, uint64_t layers)
{
    bool down = g_str_has_prefix(name, "input_blocks_");
    if (!down && !g_str_has_prefix(name, "output_blocks_"))
        return NULL;
    char *rest = NULL;
    uint64_t block = g_ascii_strtoull(strstr(name, "s_") + 2, &rest, 10) - (down ? 1 : 0);
    if (rest[0] != '_' || !g_ascii_isdigit(rest[1]) || rest[2] != '_')
        return NULL;
    g_autofree char *level =
        g_strdup_printf("%s_blocks_%" G_GUINT64_FORMAT, down ? "down" : "up", block / (layers + 1));
    if (g_str_has_prefix(rest + 3, down ? "op_" : "conv_"))
        return g_strdup_printf("%s_%ssamplers_0_conv%s", level, down ? "down" : "up", strchr(rest + 3, '_'));
    return g_strdup_printf("%s_%s_%" G_GUINT64_FORMAT "%s", level, rest[1] == '0' ? "resnets" : "attentions",
                           block % (layers + 1), rest + 2);
}

char *tm_sgm_to_diffusers(const char *name, uint64_t layers_per_block)
{
    g_autofree char *moved = NULL;
    for (size_t i = 0; !moved && i < G_N_ELEMENTS(renamed); i++)
        if (g_str_has_prefix(name, renamed[i][0]))
            moved = g_strconcat(renamed[i][1], name + strlen(renamed[i][0]), NULL);
    if (!moved && (layers_per_block == 0 || !(moved = numbered(name, layers_per_block))))
        return NULL;
    GString *result = g_string_new(moved);
    for (size_t i = 0; i < G_N_ELEMENTS(in_resnets); i++)
        g_string_replace(result, in_resnets[i][0], in_resnets[i][1], 1);
    return g_string_free(result, FALSE);
}
