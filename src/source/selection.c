#include "source/selection.h"

#include "format/glob/match.h"
#include "format/metadata.h"
#include "format/text.h"
#include "source/aliases.h"

#include <string.h>

static const char *const option_names[] = {"--include", "--exclude", "--rename"};

typedef struct {
    TmRuleKind kind;
    char *text;
    GRegex *regex;
    const char *replacement;
    bool used;
} Rule;

struct TmSelection {
    GArray *rules;
    bool has[G_N_ELEMENTS(option_names)]; /* by kind */
};

static void rule_clear(gpointer data)
{
    Rule *rule = data;
    g_free(rule->text);
    g_clear_pointer(&rule->regex, g_regex_unref);
}

/* GRegex would put nothing in for a group that does not exist. */
static bool check_groups(const Rule *rule, GError **error)
{
    for (const char *at = rule->replacement; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (g_ascii_digit_value(at[1]) > g_regex_get_capture_count(rule->regex))
            return tm_fail(error, EINVAL, "the pattern has no group %c", at[1]);
    return true;
}

static bool compile(Rule *rule, GError **error)
{
    const char *equals = strrchr(rule->text, '=');
    if (!equals)
        return tm_fail(error, EINVAL, "--rename takes REGEX=TEXT, not '%s'", rule->text);
    g_autofree char *pattern = g_strndup(rule->text, (gsize)(equals - rule->text));
    g_autoptr(GError) problem = NULL;
    rule->replacement = equals + 1;
    if (!g_utf8_validate(rule->text, -1, NULL))
        return tm_fail(error, EINVAL, "--rename '%s' is not valid UTF-8", rule->text);
    rule->regex = g_regex_new(pattern, G_REGEX_DOTALL | G_REGEX_DOLLAR_ENDONLY, 0, &problem);
    return (rule->regex && g_regex_check_replacement(rule->replacement, NULL, &problem) &&
            check_groups(rule, &problem)) ||
           tm_fail(error, EINVAL, "--rename '%s': %s", rule->text, problem->message);
}

bool tm_selection_add(TmSelection **selection, TmRuleKind kind, const char *text, GError **error)
{
    if (!*selection) {
        *selection = g_new0(TmSelection, 1);
        (*selection)->rules = g_array_new(FALSE, FALSE, sizeof(Rule));
        g_array_set_clear_func((*selection)->rules, rule_clear);
    }
    Rule rule = {.kind = kind, .text = g_strdup(text)};
    bool ok = kind != TM_RENAME || compile(&rule, error);
    g_array_append_val((*selection)->rules, rule);
    (*selection)->has[kind] = true;
    return ok;
}

void tm_selection_free(TmSelection *selection)
{
    g_array_unref(selection->rules);
    g_free(selection);
}

bool tm_selection_has(const TmSelection *selection, TmRuleKind kind)
{
    return selection && selection->has[kind];
}

uint64_t tm_selection_hash(const TmSelection *selection)
{
    uint64_t hash = 0;
    for (guint i = 0; selection && i < selection->rules->len; i++) {
        const Rule *rule = &g_array_index(selection->rules, Rule, i);
        hash = tm_mix(tm_mix(hash, rule->kind), g_str_hash(rule->text));
    }
    return hash;
}

bool tm_selection_takes(TmSelection *selection, const char *name)
{
    if (!selection)
        return true;
    bool matched[] = {[TM_INCLUDE] = !selection->has[TM_INCLUDE], [TM_EXCLUDE] = false};
    for (guint i = 0; i < selection->rules->len; i++) {
        Rule *rule = &g_array_index(selection->rules, Rule, i);
        if (rule->kind != TM_RENAME && !(rule->used && matched[rule->kind]) &&
            tm_glob_matches(rule->text, name))
            rule->used = matched[rule->kind] = true;
    }
    return matched[TM_INCLUDE] && !matched[TM_EXCLUDE];
}

static bool matches_any(const Rule *rule, const char *prefix, const GPtrArray *names)
{
    for (guint i = 0; i < names->len; i++) {
        g_autofree char *name = g_strconcat(prefix, names->pdata[i], NULL);
        if (rule->regex ? !strstr(name, TM_NUL) && g_regex_match(rule->regex, name, 0, NULL)
                        : tm_glob_matches(rule->text, name))
            return true;
    }
    return false;
}

bool tm_selection_prefers(const TmSelection *selection, const char *prefix, const GPtrArray *first,
                          const GPtrArray *second)
{
    for (guint i = 0; selection && i < selection->rules->len; i++) {
        const Rule *rule = &g_array_index(selection->rules, Rule, i);
        if (matches_any(rule, prefix, first) &&
            (second ? !matches_any(rule, prefix, second) : rule->kind == TM_RENAME))
            return true;
    }
    return false;
}

static gboolean substitute(const GMatchInfo *match, GString *out, gpointer data)
{
    Rule *rule = data;
    rule->used = true;
    g_autofree char *text = strchr(rule->replacement, '\\')
                                ? g_match_info_expand_references(match, rule->replacement, NULL)
                                : NULL;
    g_string_append(out, text ? text : rule->replacement);
    return FALSE;
}

static bool rename_one(TmSelection *selection, const char *name, TmArena *arena, const char **result,
                       GError **error)
{
    *result = name;
    g_autofree char *renamed = NULL;
    for (guint i = 0; i < selection->rules->len; i++) {
        Rule *rule = &g_array_index(selection->rules, Rule, i);
        if (rule->kind != TM_RENAME)
            continue;
        if (strstr(name, TM_NUL))
            return tm_fail(error, EINVAL, "--rename cannot read the name '%.200s'; --exclude it", name);
        g_autoptr(GError) problem = NULL;
        g_autofree char *before = g_steal_pointer(&renamed);
        renamed =
            g_regex_replace_eval(rule->regex, before ? before : name, -1, 0, 0, substitute, rule, &problem);
        if (!renamed || !g_utf8_validate(renamed, -1, NULL))
            return tm_fail(error, EINVAL, "--rename '%s' fails on '%.200s': %s", rule->text, name,
                           problem ? problem->message : "the result is not UTF-8");
    }
    if (renamed && strcmp(renamed, name) != 0)
        *result = tm_arena_copy(arena, renamed, strlen(renamed) + 1);
    return true;
}

bool tm_selection_name(TmSelection *selection, const char *name, TmArena *arena, const char **result,
                       GError **error)
{
    *result = NULL;
    return !tm_selection_takes(selection, name) || rename_one(selection, name, arena, result, error);
}

static bool rename_aliases(TmSelection *selection, TmCheckpoint *checkpoint, GError **error)
{
    for (guint i = 0; i < checkpoint->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(checkpoint, i);
        TM_METADATA_FOREACH (pair, component->metadata) {
            const char *key = g_tree_node_key(pair);
            if (!tm_alias_target(checkpoint, component, key, g_tree_node_value(pair)))
                continue;
            g_autofree char *name = g_strconcat(component->prefix, key, NULL);
            const char *renamed = NULL;
            if (!rename_one(selection, name, &checkpoint->arena, &renamed, error))
                return false;
            g_tree_replace(component->aliases, g_strdup(key), g_strdup(renamed));
        }
    }
    return true;
}

static void follow(const TmCheckpoint *checkpoint, const TmComponent *component, GHashTable *names,
                   GTree **metadata)
{
    g_autoptr(GTree) old = *metadata;
    *metadata = tm_aliases_follow(checkpoint, component, old, names);
}

static void apply_to_aliases(TmCheckpoint *checkpoint, const char *const *names)
{
    g_autoptr(GHashTable) renamed = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < checkpoint->tensors->len; i++)
        if (names[i] && names[i] != tm_checkpoint_tensor(checkpoint, i)->name)
            g_hash_table_insert(renamed, (gpointer)tm_checkpoint_tensor(checkpoint, i), (gpointer)names[i]);
    for (guint i = 0; i < checkpoint->shards->len; i++) {
        TmShard *shard = checkpoint->shards->pdata[i];
        follow(checkpoint, shard->component, renamed, &shard->metadata);
    }
    for (guint i = 0; i < checkpoint->components->len; i++) {
        TmComponent *component = checkpoint->components->pdata[i];
        follow(checkpoint, component, renamed, &component->metadata);
        g_tree_remove_all(component->aliases);
    }
}

static bool check_new_names(const TmCheckpoint *checkpoint, const char *const *names, GError **error)
{
    g_autoptr(GHashTable) renamed = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < checkpoint->tensors->len; i++) {
        const TmTensor *tensor = tm_checkpoint_tensor(checkpoint, i);
        if (!names[i] || names[i] == tensor->name)
            continue;
        if (!tm_checkpoint_check_name(checkpoint, names[i], error))
            return tm_fail_prefix(error, "--rename turns '%.200s' into '%.200s': ", tensor->name, names[i]);
        const TmTensor *rival = tm_checkpoint_find(checkpoint, names[i]);
        if (!rival || names[tm_checkpoint_index(checkpoint, rival)] != rival->name)
            rival = g_hash_table_lookup(renamed, names[i]);
        if (rival)
            return tm_fail(error, EEXIST, "--rename gives both '%.200s' and '%.200s' the name '%.200s'",
                           rival->name, tensor->name, names[i]);
        g_hash_table_insert(renamed, (char *)names[i], (gpointer)tensor);
    }
    return true;
}

const char **tm_selection_names(TmSelection *selection, TmCheckpoint *checkpoint, GError **error)
{
    g_autofree const char **names = g_new(const char *, checkpoint->tensors->len + 1);
    for (guint i = 0; i < checkpoint->tensors->len; i++)
        if (!tm_selection_name(selection, tm_checkpoint_tensor(checkpoint, i)->name, &checkpoint->arena,
                               &names[i], error))
            return NULL;
    return check_new_names(checkpoint, names, error) && rename_aliases(selection, checkpoint, error)
               ? g_steal_pointer(&names)
               : NULL;
}

bool tm_selection_apply(TmSelection *selection, TmCheckpoint *checkpoint, GError **error)
{
    if (!selection)
        return true;
    g_autofree const char **names = tm_selection_names(selection, checkpoint, error);
    if (!names)
        return false;
    apply_to_aliases(checkpoint, names);
    g_hash_table_remove_all(checkpoint->by_name);
    tm_checkpoint_keep(checkpoint, 0, names);
    return tm_checkpoint_index_names(checkpoint, error);
}

bool tm_selection_check(const TmSelection *selection, GError **error)
{
    for (guint i = 0; selection && i < selection->rules->len; i++) {
        const Rule *rule = &g_array_index(selection->rules, Rule, i);
        if (!rule->used)
            return tm_fail(error, ENOENT, "no tensor matches %s '%s'", option_names[rule->kind], rule->text);
    }
    return true;
}
