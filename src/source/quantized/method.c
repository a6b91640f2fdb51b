#include "source/quantized/method.h"

#include "source/quantized/known.h"

#include <string.h>

enum { MAX_BLOCKS = 64 };

TmMethod *tm_method_new(const char *name)
{
    TmMethod *method = g_new(TmMethod, 1);
    *method = (TmMethod){g_strdup(name), cJSON_CreateObject(), g_hash_table_new(g_str_hash, g_str_equal),
                         g_array_new(FALSE, FALSE, sizeof(TmBlock)), 0};
    return method;
}

void tm_method_free(TmMethod *method)
{
    g_array_unref(method->blocks);
    g_hash_table_unref(method->members);
    cJSON_Delete(method->entry);
    g_free(method->name);
    g_free(method);
}

static void add_block(TmMethod *method, uint64_t rows, uint64_t columns)
{
    const TmBlock block = {rows, columns};
    for (guint i = 0; i < method->blocks->len; i++)
        if (memcmp(&g_array_index(method->blocks, TmBlock, i), &block, sizeof block) == 0)
            return;
    if (rows && columns && method->blocks->len <= MAX_BLOCKS)
        g_array_append_val(method->blocks, block);
}

static void collect_sizes(TmMethod *method, const cJSON *member)
{
    const char *key = member->string;
    uint64_t count = tm_count_of(member);
    if (strcmp(key, "bits") == 0 && count < 64)
        method->widths |= UINT64_C(1) << count;
    if (strcmp(key, "group_size") == 0 && cJSON_IsNumber(member))
        add_block(method, 1, count ? count : UINT64_MAX);
    /* Its blocks of FP8 are square. */
    if (strcmp(key, "group_size") == 0 && strcmp(method->name, "modelopt") == 0)
        add_block(method, count, count);
    if (strcmp(key, "weight_block_size") == 0 || strcmp(key, "block_structure") == 0)
        add_block(method, tm_count_of(cJSON_GetArrayItem(member, 0)),
                  tm_count_of(cJSON_GetArrayItem(member, 1)));
    if (cJSON_IsObject(member) && !g_str_has_suffix(key, "_activations"))
        for (const cJSON *inner = member->child; inner; inner = inner->next)
            collect_sizes(method, inner);
}

static const char *usual_key(const char *key)
{
    static const char *const synonyms[][2] = {{"checkpoint_format", "format"},
                                              {"version", "format"},
                                              {"w_bit", "bits"},
                                              {"q_group_size", "group_size"}};
    for (size_t i = 0; i < G_N_ELEMENTS(synonyms); i++)
        if (strcmp(key, synonyms[i][0]) == 0)
            return synonyms[i][1];
    return key;
}

static bool is_same(const cJSON *a, const cJSON *b)
{
    if (cJSON_IsString(a) && cJSON_IsString(b))
        return g_ascii_strcasecmp(a->valuestring, b->valuestring) == 0;
    if (a->type != b->type || (cJSON_IsNumber(a) && a->valuedouble != b->valuedouble))
        return false;
    /* Writers sort the keys in one place and not in another, and cJSON_Compare takes quadratic time. */
    g_autoptr(GHashTable) members = cJSON_IsObject(a) ? g_hash_table_new(g_str_hash, g_str_equal) : NULL;
    for (const cJSON *member = b->child; members && member; member = member->next)
        g_hash_table_insert(members, member->string, (gpointer)member);
    for (a = a->child, b = b->child; a && b; a = a->next, b = b->next) {
        const cJSON *other = members ? g_hash_table_lookup(members, a->string) : b;
        if (!other || !is_same(a, other))
            return false;
    }
    return !a && !b;
}

static bool differ(const char *key, GError **error)
{
    return tm_fail(error, EINVAL, "another place sets '%.200s' differently, and both cannot hold", key);
}

static bool add_member(TmMethod *method, const char *key, const cJSON *member, GError **error)
{
    cJSON *copy = cJSON_Duplicate(member, true);
    if (!cJSON_AddItemToObject(method->entry, key, copy)) {
        cJSON_Delete(copy);
        return tm_fail(error, ENOMEM, "there is no memory for its settings");
    }
    g_hash_table_insert(method->members, copy->string, copy);
    collect_sizes(method, copy);
    return method->blocks->len <= MAX_BLOCKS ||
           tm_fail(error, EFBIG, "it is over the limit of %d sizes of groups and blocks", MAX_BLOCKS);
}

bool tm_method_add(TmMethod *method, const cJSON *entry, bool complete, GError **error)
{
    if (!tm_known_check(method->name, entry, error))
        return false;
    g_autoptr(GHashTable) given = g_hash_table_new(g_str_hash, g_str_equal);
    for (const cJSON *member = entry->child; member; member = member->next) {
        if (cJSON_IsNull(member) || tm_known_harmless(method->name, member->string))
            continue;
        const char *key = usual_key(member->string);
        const cJSON *earlier = g_hash_table_lookup(method->members, key);
        g_hash_table_add(given, (gpointer)key);
        if (earlier ? !is_same(earlier, member) : complete)
            return differ(member->string, error);
        if (!earlier && !add_member(method, key, member, error))
            return false;
    }
    for (const cJSON *member = method->entry->child; complete && member; member = member->next)
        if (!g_hash_table_contains(given, member->string))
            return differ(member->string, error);
    add_block(method, tm_setting_count(entry, "block_size_out"), tm_setting_count(entry, "block_size_in"));
    return true;
}

const cJSON *tm_method_next_group(const TmMethod *method, const char *format, const cJSON *group)
{
    const cJSON *groups = tm_setting(method->entry, "config_groups");
    for (group = group ? group->next : groups ? groups->child : NULL; group; group = group->next)
        if (strcmp(tm_setting_text(tm_setting(group, "format") ? group : method->entry, "format"), format) ==
            0)
            break;
    return group;
}

bool tm_is_ordered(const cJSON *weights)
{
    return g_strv_contains(TM_NAMES("group", "dynamic"), tm_setting_text(weights, "actorder")) ||
           cJSON_IsTrue(tm_setting(weights, "actorder"));
}
