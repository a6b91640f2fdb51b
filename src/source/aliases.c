#include "source/aliases.h"

#include "format/metadata.h"

#include <string.h>

const TmTensor *tm_alias_target(const TmCheckpoint *checkpoint, const TmComponent *component, const char *key,
                                const char *value)
{
    if (!strchr(key, '.') && !strchr(value, '.'))
        return NULL;
    g_autofree char *dropped = g_strconcat(component->prefix, key, NULL);
    g_autofree char *kept = g_strconcat(component->prefix, value, NULL);
    return tm_checkpoint_find(checkpoint, dropped) ? NULL : tm_checkpoint_find(checkpoint, kept);
}

/* The part of a name within the component, or NULL if it has left that. */
static const char *within(const TmComponent *component, const char *name)
{
    return name && g_str_has_prefix(name, component->prefix) ? name + strlen(component->prefix) : NULL;
}

GTree *tm_aliases_follow(const TmCheckpoint *checkpoint, const TmComponent *component, GTree *metadata,
                         GHashTable *names)
{
    GTree *followed = tm_metadata_new();
    TM_METADATA_FOREACH (pair, metadata) {
        const char *key = g_tree_node_key(pair);
        const char *value = g_tree_node_value(pair);
        /* What the user has changed is meant as it is. */
        const TmTensor *target = g_strcmp0(g_tree_lookup(component->metadata, key), value) == 0
                                     ? tm_alias_target(checkpoint, component, key, value)
                                     : NULL;
        const char *new_key = target ? within(component, g_tree_lookup(component->aliases, key)) : NULL;
        const char *new_value = target ? within(component, g_hash_table_lookup(names, target)) : NULL;
        /* It must not take the place of an ordinary key. */
        const char *rival = new_key ? g_tree_lookup(metadata, new_key) : NULL;
        if (rival && !g_tree_lookup(component->aliases, new_key))
            new_key = NULL;
        g_tree_replace(followed, g_strdup(new_key ? new_key : key), g_strdup(new_value ? new_value : value));
    }
    return followed;
}
