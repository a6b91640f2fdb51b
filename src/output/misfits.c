#include "output/misfits.h"

#include "format/config.h"
#include "source/names.h"

#include <string.h>

typedef struct {
    const TmLayout *layout;
    const TmPlan *plan;
    const char *folder;
    TmMessages messages;
} Job;

/* NULL if there is none, or it cannot be read. */
static cJSON *read_config(const Job *job, const TmComponent *component, const char *path)
{
    const TmModel *model = job->layout->model;
    const TmPlanFile *planned = tm_plan_file(job->plan, path);
    if (model && !planned)
        return NULL;
    const TmPlanFile *written = planned && planned->id ? planned : NULL;
    const TmCompanion *companion = model ? g_hash_table_lookup(model->by_path, path) : NULL;
    g_autofree char *whole = job->folder ? g_build_filename(job->folder, path, NULL) : NULL;
    g_autoptr(TmFile) file = NULL;
    if (!written && (whole || companion))
        file = whole ? tm_file_open(whole, NULL) : tm_file_as_now(companion->file, NULL);
    TmRange range = written ? written->range : (TmRange){file, 0, file ? tm_file_size(file) : 0};
    g_autoptr(GError) why = NULL;
    g_autoptr(GBytes) text = range.file && range.size <= TM_MAX_CONFIG
                                 ? tm_file_read_bytes(range.file, range.size, range.offset, &why)
                                 : NULL;
    if (why && tm_error_is_passing(why))
        g_ptr_array_add(
            job->messages.made,
            g_strdup_printf("%s: the weights could not be held against it: %s", path, why->message));
    return tm_fit_parse(text, written || whole ? (TmRevision){0} : tm_component_revision(component));
}

static GPtrArray *items_of(const Job *job, const TmComponent *component)
{
    GPtrArray *items = g_ptr_array_new();
    for (guint i = 0; i < job->plan->items->len; i++)
        if (g_str_has_prefix(g_array_index(job->plan->items, TmItem, i).name, component->prefix))
            g_ptr_array_add(items, &g_array_index(job->plan->items, TmItem, i));
    return items;
}

/* A config that the user has not written follows the name of the weights. */
static bool is_governed(const Job *job, size_t number, const cJSON *config, bool written,
                        const GPtrArray *items)
{
    const TmCheckpoint *source = job->layout->source;
    const TmComponent *component = tm_checkpoint_component(source, number);
    if (!job->layout->model)
        return component->lead && tm_fit_governs(config, component->lead);
    const char *stated = tm_setting_text(config, TM_WEIGHTS_KEY);
    bool follows = tm_layout_is_stated(job->layout, number);
    if (*stated && !written)
        return follows;
    g_autofree char *lead = tm_layout_lead(job->layout, number, items);
    if (*stated && strcmp(stated, lead) != 0 && (follows || source->components->len == 1))
        g_ptr_array_add(job->messages.made, g_strdup_printf("%sconfig.json: " TM_WEIGHTS_KEY
                                                            " is '%.200s', but the weights are in "
                                                            "'%s'; set it to that",
                                                            component->folder, stated, lead));
    return tm_fit_governs(config, lead);
}

static void judge_component(const Job *job, size_t number, const cJSON *config, bool written)
{
    const TmComponent *component = tm_checkpoint_component(job->layout->source, number);
    g_autoptr(GPtrArray) items = items_of(job, component);
    if (!is_governed(job, number, config, written, items))
        return;
    GArray *all = g_array_sized_new(FALSE, FALSE, sizeof(TmWeight), items->len);
    for (guint i = 0; i < items->len; i++) {
        const TmItem *item = items->pdata[i];
        g_array_append_vals(all, &(TmWeight){item->name + strlen(component->prefix), item->from, item->dtype},
                            1);
    }
    g_autoptr(TmWeights) weights =
        tm_weights_new(all, config, g_tree_lookup(job->plan->metadata->pdata[number], "format"));
    tm_fit_result(job->layout->fit, number, weights, written, job->messages);
}

void tm_misfits_find(const TmLayout *layout, const TmPlan *plan, const char *folder, TmMessages messages)
{
    const Job job = {layout, plan, folder, messages};
    const TmCheckpoint *source = layout->source;
    for (guint i = 0; i < source->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(source, i);
        g_autofree char *path = g_strconcat(component->folder, "config.json", NULL);
        g_autoptr(cJSON) config = read_config(&job, component, path);
        const TmPlanFile *file = tm_plan_file(plan, path);
        if (config)
            judge_component(&job, i, config, file && file->id);
    }
}
