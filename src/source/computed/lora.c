#include "source/computed/lora.h"

#include "format/text.h"
#include "source/computed/computing.h"
#include "source/computed/ends.h"
#include "source/computed/patch.h"
#include "source/names.h"
#include "source/quantized/dequantize.h"
#include "tensor/computed/adapted.h"

#include <string.h>

#define COMPONENTS "^(unet|transformer|text_encoder(_[0-9])?)\\."

typedef struct {
    TmCheckpoint *checkpoint;
    GPtrArray *hosts; /* by component */
    const TmAdapter *adapter;
    const char *title;
    double strength;
    bool ambiguous;
    const char *folder; /* for the patches that name none */
    size_t skip;        /* the length of the one component's name that they all begin with, or 0 */
} Job;

static bool names_folder(const TmPatch *patch, const char *folder)
{
    size_t length = strlen(folder);
    return length && strncmp(patch->module, folder, length - 1) == 0 && patch->module[length - 1] == '.';
}

/* The patch's module within this host, or NULL if it is meant for another. */
static const char *module_in(const Job *job, const TmPatch *patch, const TmHost *host)
{
    for (guint i = 0; i < job->hosts->len; i++) {
        const char *folder = tm_checkpoint_component(job->checkpoint, i)->folder;
        if (names_folder(patch, folder))
            return strcmp(folder, host->component->folder) == 0 ? patch->module + strlen(folder) : NULL;
    }
    return g_strcmp0(job->folder, host->component->folder) == 0 ? patch->module + job->skip : NULL;
}

/* An adapter that does not say which component it is for is for the one that has its last module. */
static void find_folder(Job *job)
{
    const GPtrArray *patches = job->adapter->patches;
    const TmPatch *last = patches->pdata[patches->len - 1];
    size_t skip =
        g_regex_match_simple(COMPONENTS, last->module, G_REGEX_RAW, 0) ? strcspn(last->module, ".") + 1 : 0;
    for (guint i = 0; skip && i < patches->len; i++)
        skip = strncmp(((const TmPatch *)patches->pdata[i])->module, last->module, skip) == 0 ? skip : 0;
    bool several = false;
    for (guint i = 0; i < job->hosts->len; i++) {
        TmHost *host = job->hosts->pdata[i];
        const char *folder = host->component->folder;
        bool as_it_is = !last->flat && tm_patch_target(last, host, last->module);
        if (!as_it_is && !(skip && !*folder && tm_patch_target(last, host, last->module + skip)))
            continue;
        several |= job->folder && strcmp(job->folder, folder) != 0;
        job->folder = folder;
        job->skip = as_it_is ? 0 : skip;
        if (!*folder)
            return;
    }
    job->ambiguous = several;
    /* So the refusal names a module that is missing. */
    if (!job->folder && job->hosts->len == 1)
        job->folder = tm_checkpoint_component(job->checkpoint, 0)->folder;
}

/* PEFT trains a copy of each module in modules_to_save, which then is tied to nothing. */
static bool untie(const Job *job, TmHost *host, GError **error)
{
    const TmLoraSettings *asking = NULL;
    g_autofree char *head = NULL;
    for (guint i = 0; host->head_is_tied && i < job->adapter->patches->len; i++) {
        const TmPatch *patch = job->adapter->patches->pdata[i];
        const char *module = module_in(job, patch, host);
        const TmParameter *target = module ? tm_patch_target(patch, host, module) : NULL;
        if (!target ||
            !(host->embedding ? target == host->embedding : tm_is_embedding_name(target->original->name)))
            continue;
        g_autofree char *name = g_strconcat(module, ".weight", NULL);
        head = !head && tm_ends_is_head(host, name) ? g_steal_pointer(&name) : head;
        if (patch->parts[TM_LORA_WHOLE] && tm_lora_saves_whole(patch->settings, patch->local) &&
            !tm_is_set(tm_lora_setting(patch->settings, "ensure_weight_tying")))
            asking = patch->settings;
    }
    return !asking || tm_ends_untie(host, head, tm_lora_is_causal(asking), error);
}

/* With ensure_weight_tying, the head's factors are the embedding's own, saved a second time. */
static bool is_second_name(const Job *job, const TmPatch *patch, TmHost *host)
{
    if (!tm_is_set(tm_lora_setting(patch->settings, "ensure_weight_tying")) || patch->embedding)
        return false;
    for (guint i = 0; i < job->adapter->patches->len; i++) {
        const TmPatch *other = job->adapter->patches->pdata[i];
        const char *module = other->embedding ? module_in(job, other, host) : NULL;
        if (module && tm_patch_target(other, host, module) == host->embedding)
            return true;
    }
    return false;
}

static const char *why_missing(const TmCheckpoint *checkpoint, const TmPatch *patch)
{
    g_autofree char *name = g_strconcat(patch->module, ".", patch->parameter, NULL);
    for (guint i = 0; i < checkpoint->tensors->len; i++)
        if (g_str_has_suffix(tm_checkpoint_tensor(checkpoint, i)->name, name) &&
            checkpoint->components->len == 1)
            return "it has a longer name that ends so; if that is a trainer's, add --unwrap auto";
    return tm_looks_quantized(checkpoint)
               ? "it is quantized, so add --dequantize"
               : "the adapter is for another model or head, or its library has other names in memory";
}

static bool apply_patch(const Job *job, const TmPatch *patch, GError **error)
{
    bool used = false;
    for (guint i = 0; i < job->hosts->len; i++) {
        TmHost *host = job->hosts->pdata[i];
        const char *module = module_in(job, patch, host);
        const TmParameter *target = module ? tm_patch_target(patch, host, module) : NULL;
        bool shared = target && target == host->embedding && host->head_is_tied && patch->parts[TM_LORA_DOWN];
        used |= target != NULL;
        if (!target || (shared && is_second_name(job, patch, host)))
            continue;
        if (!tm_patch_apply(patch, job->strength, host, module, error))
            return false;
        tm_component_note(host->component, "merged the adapter %s", job->title);
        if (shared && !tm_is_set(tm_lora_setting(patch->settings, "ensure_weight_tying")))
            tm_component_note(host->component, "the embedding and the head are tied, so what the adapter has "
                                               "for one changes both, as in PEFT");
    }
    return used || tm_fail(error, EINVAL, "the source has no '%.200s%s%.100s'; %s", patch->module,
                           *patch->module ? "." : "", patch->parameter, why_missing(job->checkpoint, patch));
}

static bool apply_adapter(Job job, const TmCheckpoint *opened, GError **error)
{
    g_auto(TmAdapter) adapter = {0};
    if (!tm_adapter_read(&adapter, opened, error))
        return false;
    if (adapter.patches->len == 0)
        return tm_fail(error, EINVAL, "it has no LoRA");
    job.checkpoint->computing = tm_mix(job.checkpoint->computing, adapter.stamp);
    job.adapter = &adapter;
    find_folder(&job);
    if (job.ambiguous)
        return tm_fail(error, EINVAL,
                       "it fits several components and names none; give the folder of one as the source");
    for (guint i = 0; i < job.hosts->len; i++)
        if (!untie(&job, job.hosts->pdata[i], error))
            return false;
    for (guint i = 0; i < adapter.patches->len; i++)
        if (!apply_patch(&job, adapter.patches->pdata[i], error))
            return tm_fail_prefix(error, "tensor '%.200s': ", tm_patch_title(adapter.patches->pdata[i]));
    return true;
}

static bool install(TmCheckpoint *checkpoint, const GArray *results, GError **error)
{
    g_autoptr(GArray) added = g_array_new(FALSE, FALSE, sizeof(TmTensor));
    for (guint i = 0; i < results->len; i++) {
        const TmTensor *result = &g_array_index(results, TmTensor, i);
        TmTensor *old = (TmTensor *)tm_checkpoint_find(checkpoint, result->name);
        if (old) {
            g_ptr_array_add(checkpoint->borrowed, old->encoding);
            *old = *result;
        } else {
            g_array_append_val(added, *result);
        }
    }
    g_hash_table_remove_all(checkpoint->by_name);
    g_array_append_vals(checkpoint->tensors, added->data, added->len);
    return tm_checkpoint_index_names(checkpoint, error);
}

static bool check_no_other_adapter(const TmCheckpoint *checkpoint, GError **error)
{
    for (guint i = 0; checkpoint->components->len > 1 && i < checkpoint->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(checkpoint, i);
        if (!*component->folder && component->lead && g_str_has_prefix(component->lead, TM_ADAPTER_STEM))
            return tm_fail(error, EINVAL,
                           "the source has an adapter of its own, %s, which loaders would apply on top; give "
                           "the source's folder as --lora too, or name the file of its weights",
                           component->lead);
    }
    return true;
}

bool tm_lora(TmCheckpoint *checkpoint, TmCheckpoint *const *adapters, const TmComputing *computing,
             GError **error)
{
    g_autoptr(GPtrArray) hosts = g_ptr_array_new_with_free_func((GDestroyNotify)tm_host_free);
    if (!check_no_other_adapter(checkpoint, error))
        return false;
    checkpoint->shelf = tm_shelf_new();
    for (guint i = 0; i < checkpoint->components->len; i++) {
        TmHost *host = tm_ends_open(checkpoint, checkpoint->components->pdata[i], error);
        if (!host)
            return false;
        g_ptr_array_add(hosts, host);
    }
    const char *title = NULL;
    bool ok = true;
    for (guint i = 0; ok && i < computing->adapters->len; i++) {
        title = ((const TmLease *)adapters[i]->leases->pdata[0])->shown;
        ok = apply_adapter((Job){checkpoint, hosts, .title = title,
                                 .strength = g_array_index(computing->adapters, TmAdapterChoice, i).strength},
                           adapters[i], error);
    }
    g_autoptr(GArray) results = g_array_new(FALSE, FALSE, sizeof(TmTensor));
    for (guint i = 0; ok && i < hosts->len; i++)
        if ((ok = tm_ends_follow_vocabulary(hosts->pdata[i], error)))
            tm_host_conclude(hosts->pdata[i], results);
    return install(checkpoint, results, ok ? error : NULL) &&
           (ok || tm_fail_prefix(error, "cannot merge the adapter %s: ", title));
}
