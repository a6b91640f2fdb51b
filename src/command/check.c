/* tensormount check */
#include "command/commands.h"
#include "command/source.h"
#include "format/config.h"
#include "format/text.h"
#include "source/companions/walk.h"
#include "source/fit/fit.h"
#include "source/store.h"
#include "tensor/payload.h"
#include "tensor/stats.h"

#include "source/training/unwrap.h"
#include <inttypes.h>

typedef struct {
    TmConsole *console;
    bool json;
    cJSON *problems;
    cJSON *nonfinite;
    uint64_t found;
} Findings;

static void add_problem(Findings *findings, const char *problem)
{
    findings->found++;
    if (findings->json)
        cJSON_AddItemToArray(findings->problems, tm_json_text(problem));
    else
        tm_print(findings->console, "%s", problem);
}

static void add_nonfinite(Findings *findings, const TmTensor *tensor, const TmStats *stats)
{
    findings->found++;
    if (!findings->json) {
        tm_print(findings->console, "%s: %" PRIu64 " NaN and %" PRIu64 " Inf among %" PRIu64 " values",
                 tensor->name, stats->nan, stats->inf, tm_tensor_elements(tensor));
        return;
    }
    cJSON *entry = cJSON_CreateObject();
    cJSON_AddItemToObject(entry, "name", tm_json_text(tensor->name));
    cJSON_AddItemToObject(entry, "nan", tm_json_count(stats->nan));
    cJSON_AddItemToObject(entry, "inf", tm_json_count(stats->inf));
    cJSON_AddItemToArray(findings->nonfinite, entry);
}

static bool pass_over(G_GNUC_UNUSED const void *bytes, size_t size, G_GNUC_UNUSED uint64_t offset,
                      void *progress, GError **error)
{
    return tm_progress_add(progress, size, error);
}

/* Other than floats are read only for their checksums, which a plain range in a file without any lacks. */
static bool read_through(const TmTensor *tensor, TmStats *stats, TmProgress *progress, GError **error)
{
    if (tensor->dtype->kind == TM_KIND_FLOAT || tensor->dtype->kind == TM_KIND_COMPLEX)
        return tm_tensor_stats(tensor, true, stats, progress, error);
    if (tm_payload_range(tensor, tensor->dtype, &(TmRange){0}) && !tm_file_has_checksums(tensor->file))
        return tm_progress_add(progress, tensor->size, error);
    return tm_payload_scan(tensor, tensor->dtype, &(TmScan){.take = pass_over, .data = progress}, error);
}

/* Loaders start from these. */
static void examine_config(Findings *findings, const TmModel *model, const char *path)
{
    static const char *const names[] = {"config.json", "adapter_config.json", "modules.json",
                                        "model_index.json", NULL};
    g_autofree char *name = g_path_get_basename(path);
    if (!g_strv_contains(names, name))
        return;
    g_autofree char *whole = g_build_filename(model->root, path, NULL);
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) text = tm_store_read(whole, TM_MAX_CONFIG, "too large", &error);
    if (text && !tm_config_check(text, &error))
        g_prefix_error(&error, "%s: invalid JSON: ", whole);
    if (error && error->code != EFBIG)
        add_problem(findings, error->message);
}

static void examine_configs(Findings *findings, const TmCheckpoint *checkpoint)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(TmModel) model = tm_model_open(checkpoint, NULL, "", &error);
    if (!model) {
        add_problem(findings, error->message);
        return;
    }
    for (guint i = 0; i < model->companions->len; i++)
        examine_config(findings, model, ((const TmCompanion *)model->companions->pdata[i])->path);
    for (guint i = 0; i < model->missing->len; i++)
        examine_config(findings, model, g_array_index(model->missing, TmMissing, i).path);
}

/* A server that is out of reach tells nothing about the checkpoint. */
static bool is_no_finding(const GError *damage, GError **error)
{
    return damage && tm_error_is_passing(damage) && !tm_fail(error, damage->code, "%s", damage->message);
}

/* Fails only if it is stopped, or cannot reach the source. */
static bool examine(Findings *findings, const TmCheckpoint *checkpoint, const GPtrArray *misfits,
                    GError **error)
{
    examine_configs(findings, checkpoint);
    for (guint i = 0; i < misfits->len; i++)
        add_problem(findings, misfits->pdata[i]);
    for (guint i = 0; i < checkpoint->warnings->len; i++)
        add_problem(findings, checkpoint->warnings->pdata[i]);
    g_autoptr(GPtrArray) tensors = tm_checkpoint_sorted(checkpoint);
    TmProgress progress = tm_meter(findings->console, "checking", tm_total_bytes(tensors));
    for (guint i = 0; i < tensors->len; i++) {
        const TmTensor *tensor = tensors->pdata[i];
        g_autoptr(GError) damage = NULL;
        TmStats stats = {0};
        bool read = read_through(tensor, &stats, &progress, &damage);
        if (!tm_progress_add(&progress, 0, error) || is_no_finding(damage, error))
            return false;
        if (!read) {
            g_prefix_error(&damage, "tensor '%s': ", tensor->name);
            add_problem(findings, damage->message);
        } else if (stats.nan || stats.inf) {
            add_nonfinite(findings, tensor, &stats);
        }
    }
    return true;
}

int tm_run_check(TmOptions *options, TmConsole *console, GError **error)
{
    const char *path = options->arguments[0];
    if (!tm_wait_for_writer(console, path, error))
        return TM_EXIT_FAILED;
    g_autoptr(GError) damage = NULL;
    g_autoptr(TmCheckpoint) checkpoint =
        tm_checkpoint_open((const char *[]){path, NULL}, tm_config_opening(&options->config), &damage);
    /* The config is that of the whole model, whatever part of it is to be read. */
    g_autoptr(GPtrArray) misfits = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(TmFit) fit = checkpoint ? tm_fit_new(checkpoint, error) : NULL;
    if (checkpoint ? !fit : is_no_finding(damage, error))
        return TM_EXIT_FAILED;
    if (fit)
        tm_fit_source(fit, false, misfits);
    TmSelection *selection = options->config.selection;
    if (checkpoint &&
        !(tm_unwrap_check(checkpoint, options->config.opening, error) &&
          tm_selection_apply(selection, checkpoint, error) && tm_selection_check(selection, error)))
        return TM_EXIT_FAILED;

    g_autoptr(cJSON) result = cJSON_CreateObject();
    Findings findings = {console, options->json, cJSON_AddArrayToObject(result, "problems"),
                         cJSON_AddArrayToObject(result, "nonfinite"), 0};
    if (!checkpoint)
        add_problem(&findings, damage->message);
    else if (!examine(&findings, checkpoint, misfits, error))
        return TM_EXIT_FAILED;

    guint tensors = checkpoint ? checkpoint->tensors->len : 0;
    if (options->json) {
        cJSON_AddNumberToObject(result, "tensors", tensors);
        cJSON_AddBoolToObject(result, "ok", findings.found == 0);
        tm_print_json(console, g_steal_pointer(&result));
        tm_print_raw(console, "\n");
    } else if (findings.found == 0) {
        g_autofree char *shown = tm_source_shown(path);
        tm_print(console, "%s: %u tensor%s, no problems", shown, tensors, tm_plural(tensors));
    }
    return findings.found ? TM_EXIT_FAILED : TM_EXIT_OK;
}
