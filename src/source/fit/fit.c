#include "source/fit/fit.h"

#include "format/config.h"
#include "format/json.h"
#include "format/text.h"
#include "source/names.h"
#include "source/store.h"

#include <string.h>

enum { MAX_MESSAGES = 10 };

extern TmFitRule tm_fit_strangers, tm_fit_layers, tm_fit_widths, tm_fit_quantization, tm_fit_ties;

struct TmFit {
    const TmCheckpoint *source;
    GHashTable *configs; /* by folder; NULL where there is none */
    GHashTable *missing; /* each folder that lacks the file that its config states -> its first component */
};

cJSON *tm_fit_parse(GBytes *text, TmRevision revision)
{
    g_autoptr(GBytes) decoded = text ? tm_json_decode(text, NULL) : NULL;
    g_autoptr(GBytes) revised = decoded ? tm_config_revise(decoded, revision, NULL) : NULL;
    return revised ? tm_settings_parse(revised, NULL) : NULL;
}

bool tm_fit_read_config(const TmCheckpoint *checkpoint, const TmComponent *component, cJSON **config,
                        GError **error)
{
    g_autofree char *path =
        checkpoint->root ? g_build_filename(checkpoint->root, component->folder, "config.json", NULL) : NULL;
    g_autoptr(GBytes) text = NULL;
    if (path && !tm_store_read_config(path, &text, error))
        return false;
    *config = tm_fit_parse(text, (TmRevision){0});
    return true;
}

static const cJSON *config_of(const TmFit *fit, size_t component)
{
    return g_hash_table_lookup(fit->configs, tm_checkpoint_component(fit->source, component)->folder);
}

TmFit *tm_fit_new(const TmCheckpoint *source, GError **error)
{
    TmFit *fit = g_new(TmFit, 1);
    *fit = (TmFit){source, g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)cJSON_Delete),
                   g_hash_table_new(g_str_hash, g_str_equal)};
    for (guint i = 0; source->root && i < source->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(source, i);
        if (g_hash_table_contains(fit->configs, component->folder))
            continue;
        g_autofree char *path = g_build_filename(source->root, component->folder, "config.json", NULL);
        g_autoptr(GBytes) text = NULL;
        if (!tm_store_read_config(path, &text, error)) {
            tm_fit_free(fit);
            return NULL;
        }
        g_hash_table_insert(fit->configs, component->folder,
                            tm_fit_parse(text, tm_component_revision(component)));
        g_autofree char *stated =
            g_build_filename(source->root, component->folder, tm_fit_stated(fit, i), NULL);
        if (*tm_fit_stated(fit, i) && !tm_store_mode(stated))
            g_hash_table_insert(fit->missing, component->folder, (gpointer)component);
    }
    return fit;
}

void tm_fit_free(TmFit *fit)
{
    g_hash_table_unref(fit->configs);
    g_hash_table_unref(fit->missing);
    g_free(fit);
}

const char *tm_fit_stated(const TmFit *fit, size_t component)
{
    return tm_setting_text(config_of(fit, component), TM_WEIGHTS_KEY);
}

bool tm_fit_governs(const cJSON *config, const char *name)
{
    const char *stated = tm_setting_text(config, TM_WEIGHTS_KEY);
    return *stated ? strcmp(stated, name) == 0 : config && tm_is_loaders_name(name);
}

/* Whether a loader would take it as it is. Shards that have lost their index stand for it. */
static bool is_model(const TmFit *fit, size_t number)
{
    const TmComponent *component = tm_checkpoint_component(fit->source, number);
    guint total = 0;
    g_autofree char *stem = component->lead ? tm_shard_stem(component->lead, &total) : NULL;
    g_autofree char *name = stem ? g_strconcat(stem, TM_ARCHIVE_SUFFIX, NULL) : g_strdup(component->lead);
    return name && tm_fit_governs(config_of(fit, number), name) && component->shards >= total;
}

/* NULL if it has no config. */
static TmWeights *weights_of(const TmFit *fit, size_t number)
{
    const TmCheckpoint *source = fit->source;
    const TmComponent *component = tm_checkpoint_component(source, number);
    const cJSON *config = config_of(fit, number);
    if (!config)
        return NULL;
    GArray *all = g_array_new(FALSE, FALSE, sizeof(TmWeight));
    for (guint i = 0; i < source->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(source, i);
        if (g_str_has_prefix(tensor->name, component->prefix))
            g_array_append_vals(
                all, &(TmWeight){tensor->name + strlen(component->prefix), tensor, tensor->dtype}, 1);
    }
    TmWeights *weights = tm_weights_new(all, config, g_tree_lookup(component->metadata, "format"));
    weights->from_mlx = component->from_mlx;
    return weights;
}

/* Under strange names nothing else can be judged. */
static GArray *judge(const TmWeights *now, const TmWeights *before, bool reading)
{
    GArray *misfits = tm_misfits_new();
    tm_fit_strangers(now, before, misfits);
    if (misfits->len)
        return misfits;
    tm_fit_layers(now, before, misfits);
    tm_fit_widths(now, before, misfits);
    tm_fit_quantization(now, before, misfits);
    if (reading)
        tm_fit_ties(now, before, misfits);
    return misfits;
}

static void say(GPtrArray *messages, guint *said, const TmComponent *component, const TmMisfit *misfit)
{
    if (++*said <= MAX_MESSAGES)
        g_ptr_array_add(messages, g_strconcat(component->folder, "config.json: ", misfit->message, NULL));
}

static void find_missing_file(const TmFit *fit, size_t number, GPtrArray *messages)
{
    const TmComponent *component = tm_checkpoint_component(fit->source, number);
    if (g_hash_table_lookup(fit->missing, component->folder) == component)
        g_ptr_array_add(messages,
                        g_strdup_printf("%sconfig.json: " TM_WEIGHTS_KEY
                                        " is '%.200s', which does not exist; set it to '%.200s'",
                                        component->folder, tm_fit_stated(fit, number), component->lead));
}

void tm_fit_source(const TmFit *fit, bool hasty, GPtrArray *messages)
{
    for (guint i = 0; i < fit->source->components->len; i++) {
        find_missing_file(fit, i, messages);
        g_autoptr(TmWeights) weights = is_model(fit, i) ? weights_of(fit, i) : NULL;
        g_autoptr(GArray) misfits = weights ? judge(weights, NULL, !hasty) : NULL;
        for (guint j = 0, said = 0; misfits && j < misfits->len; j++)
            say(messages, &said, tm_checkpoint_component(fit->source, i),
                &g_array_index(misfits, TmMisfit, j));
    }
}

TmMessages tm_messages_new(void)
{
    return (TmMessages){g_ptr_array_new_with_free_func(g_free), g_ptr_array_new_with_free_func(g_free),
                        false};
}

void tm_messages_clear(TmMessages *messages)
{
    g_clear_pointer(&messages->made, g_ptr_array_unref);
    g_clear_pointer(&messages->inherited, g_ptr_array_unref);
}

void tm_messages_tell(TmMessages messages, GString *failings, GString *warnings)
{
    for (guint i = 0; i < messages.made->len; i++)
        tm_append_line(failings, "misfit: %s", (char *)messages.made->pdata[i]);
    for (guint i = 0; i < messages.inherited->len; i++)
        tm_append_line(warnings, "warning: as in the source, %s", (char *)messages.inherited->pdata[i]);
}

static void find_lone_shard(const TmComponent *component, GArray *misfits)
{
    guint total = 0;
    g_autofree char *stem = component->lead ? tm_shard_stem(component->lead, &total) : NULL;
    if (stem && component->shards < total)
        tm_misfit(
            misfits, NULL,
            "it is that of a model in %u shards, but the weights are only from %u, such as %.200s; give the "
            "whole folder as the source",
            total, component->shards, component->lead);
}

void tm_fit_result(const TmFit *fit, size_t number, const TmWeights *result, bool own_config,
                   TmMessages messages)
{
    const TmComponent *component = tm_checkpoint_component(fit->source, number);
    g_autoptr(TmWeights) before = weights_of(fit, number);
    g_autoptr(GArray) misfits = judge(result, before, !messages.hasty);
    if (!own_config)
        find_lone_shard(component, misfits);
    /* Loaders refuse a model with a piece missing, and would not refuse what is salvaged from it. */
    g_autoptr(GArray) old =
        misfits->len && is_model(fit, number) && !component->salvaged && !component->unwrapped
            ? judge(before, NULL, false)
            : NULL;
    g_autoptr(GHashTable) kinds = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; old && i < old->len; i++) {
        char *kind = g_array_index(old, TmMisfit, i).kind;
        /* Strange names are at home in the files that they come from. */
        if (kind && !(g_str_has_prefix(kind, "names ") && (component->foreign || component->dequantized)))
            g_hash_table_add(kinds, kind);
    }
    guint said[2] = {0};
    for (guint i = 0; i < misfits->len; i++) {
        const TmMisfit *misfit = &g_array_index(misfits, TmMisfit, i);
        bool inherited = misfit->kind && g_hash_table_contains(kinds, misfit->kind);
        say(inherited ? messages.inherited : messages.made, &said[inherited], component, misfit);
    }
}
