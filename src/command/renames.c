#include "command/renames.h"

#include "format/sum.h"
#include "format/text.h"
#include "tensor/difference.h"
#include "tensor/payload.h"

static char *form_of(const TmTensor *tensor)
{
    g_autofree char *shape = tm_shape_text(tensor->shape, tensor->rank);
    return g_strconcat(tensor->dtype->name, shape, NULL);
}

static GHashTable *forms_of(const GPtrArray *tensors)
{
    GHashTable *forms = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < tensors->len; i++)
        g_hash_table_add(forms, form_of(tensors->pdata[i]));
    return forms;
}

typedef struct {
    uint64_t sum;
    TmProgress *progress;
} Summing;

static bool add_bytes(const void *bytes, size_t size, uint64_t offset, void *data, GError **error)
{
    Summing *summing = data;
    summing->sum += tm_sum(bytes, size, offset);
    return tm_progress_add(summing->progress, 0, error);
}

/* Sets *key to its form and a checksum. It reads nothing, and gives NULL, unless its form is among `forms`.
 */
static bool key_of(const TmTensor *tensor, GHashTable *forms, char **key, TmProgress *progress,
                   GError **error)
{
    g_autofree char *form = form_of(tensor);
    Summing summing = {0, progress};
    if (!g_hash_table_contains(forms, form))
        return true;
    *key = tm_payload_scan(tensor, tensor->dtype, &(TmScan){.take = add_bytes, .data = &summing}, error)
               ? g_strdup_printf("%s%" G_GUINT64_FORMAT, form, summing.sum)
               : NULL;
    return *key != NULL;
}

/* A checksum is no proof. */
static bool take_partner(const TmTensor *tensor, GQueue *candidates, GPtrArray *pairs, GError **error)
{
    bool same = false;
    for (GList *link = candidates ? candidates->head : NULL; link; link = link->next) {
        if (!tm_tensors_identical(tensor, link->data, &same, NULL, error))
            return false;
        if (same) {
            g_ptr_array_add(pairs, (gpointer)tensor);
            g_ptr_array_add(pairs, link->data);
            g_queue_delete_link(candidates, link);
            break;
        }
    }
    return true;
}

GPtrArray *tm_find_renames(const GPtrArray *removed, const GPtrArray *added, TmProgress *progress,
                           GError **error)
{
    g_autoptr(GHashTable) removed_forms = forms_of(removed);
    g_autoptr(GHashTable) added_forms = forms_of(added);
    g_autoptr(GHashTable) queues =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_queue_free);
    for (guint i = 0; i < added->len; i++) {
        g_autofree char *key = NULL;
        if (!key_of(added->pdata[i], removed_forms, &key, progress, error))
            return NULL;
        if (key && !g_hash_table_contains(queues, key))
            g_hash_table_insert(queues, g_strdup(key), g_queue_new());
        if (key)
            g_queue_push_tail(g_hash_table_lookup(queues, key), added->pdata[i]);
    }
    g_autoptr(GPtrArray) pairs = g_ptr_array_new();
    for (guint i = 0; i < removed->len; i++) {
        g_autofree char *key = NULL;
        if (!key_of(removed->pdata[i], added_forms, &key, progress, error) ||
            (key && !take_partner(removed->pdata[i], g_hash_table_lookup(queues, key), pairs, error)))
            return NULL;
    }
    return g_steal_pointer(&pairs);
}
