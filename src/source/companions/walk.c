#include "source/companions/walk.h"

#include "format/config.h"
#include "format/names.h"
#include "source/companions/kinds.h"
#include "source/companions/mentions.h"
#include "source/names.h"
#include "source/quantized/settings.h"
#include "source/store.h"

#include <fnmatch.h>
#include <string.h>

#define TEMPLATES "additional_chat_templates"

enum { MAX_DEPTH = 64 };

typedef struct {
    TmModel *model;
    const char *output;
    char *const *globs;
    GHashTable *matched; /* of the globs */
    TmMentions mentions;
    GHashTable *own;    /* the paths of the components' files */
    GHashTable *inside; /* the real paths of the folders on the way here */
} Walk;

/* How much of a folder goes along. */
typedef enum { TAKE_NOTHING, TAKE_LISTED, TAKE_TEXT, TAKE_ALL } Take;

typedef struct {
    const char *path; /* "" or "unet/" */
    Take take;
    bool in_model;    /* so a subfolder needs only a listed file to count */
    bool is_part;     /* the model names it, so its weights are needed if they are no component */
    bool has_parts;   /* it has the list of a pipeline's components or of modules */
    const char *home; /* the real path that links may not lead out of, or NULL outside any model */
} Folder;

/* A name in a folder. */
typedef struct {
    const char *name;
    char *path;
    char *whole;
    TmStanding st;
    bool asked; /* a glob matches it */
} Entry;

static void entry_clear(Entry *entry)
{
    g_free(entry->path);
    g_free(entry->whole);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Entry, entry_clear)

static bool has_name(const GPtrArray *names, const char *name)
{
    return g_ptr_array_find_with_equal_func((GPtrArray *)names, name, g_str_equal, NULL);
}

static bool has_kind(const GPtrArray *names, TmFileKind kind)
{
    for (guint i = 0; i < names->len; i++)
        if (tm_file_kind(names->pdata[i]) == kind)
            return true;
    return false;
}

/* Whether a component lies in this folder or, with `below`, anywhere under it. */
static bool has_component(const Walk *walk, const char *folder, bool below)
{
    const TmCheckpoint *checkpoint = walk->model->checkpoint;
    for (guint i = 0; i < checkpoint->components->len; i++) {
        const char *own = tm_checkpoint_component(checkpoint, i)->folder;
        if (below ? g_str_has_prefix(own, folder) : strcmp(own, folder) == 0)
            return true;
    }
    return false;
}

/* As in the shell, a wildcard matches neither a slash nor a leading dot. */
static bool path_matches(const char *glob, const char *path)
{
    return strcmp(glob, path) == 0 || fnmatch(glob, path, FNM_PATHNAME | FNM_PERIOD) == 0;
}

static bool is_asked_for(const Walk *walk, const char *path)
{
    bool any = false;
    for (char *const *glob = walk->globs; glob && *glob; glob++) {
        if (!path_matches(*glob, path))
            continue;
        g_hash_table_add(walk->matched, *glob);
        any = true;
    }
    return any;
}

static bool may_be_asked_below(const Walk *walk, const char *path)
{
    for (char *const *glob = walk->globs; glob && *glob; glob++) {
        for (const char *slash = *glob; (slash = strchr(slash, '/')); slash++) {
            g_autofree char *start = g_strndup(*glob, (gsize)(slash - *glob));
            if (path_matches(start, path))
                return true;
        }
    }
    return false;
}

/* In a Hugging Face cache, each file of a snapshot is a link to such a file. */
static bool is_cached_blob(const char *real)
{
    g_autofree char *folder = g_path_get_dirname(real);
    g_autofree char *snapshots = g_build_filename(folder, "..", "snapshots", NULL);
    return g_str_has_suffix(folder, "/blobs") && tm_store_is_folder(snapshots);
}

static bool is_at_home(const Folder *folder, const char *real)
{
    size_t length = folder->home ? strlen(folder->home) : 0;
    return length && strncmp(real, folder->home, length) == 0 && (real[length] == '/' || length == 1);
}

/* Why it may not go along unasked, or NULL. */
static const char *bar_of(const Walk *walk, const Folder *folder, const Entry *entry, const char *real)
{
    const TmCheckpoint *checkpoint = walk->model->checkpoint;
    bool is_folder = S_ISDIR(entry->st.mode);
    if (!is_at_home(folder, real) && (is_folder || !is_cached_blob(real)))
        return "it is a link that leads out of the model";
    if (is_folder && entry->st.mount_point)
        return "it is a mount point";
    mode_t readers = checkpoint->readers & (is_folder ? checkpoint->folder_readers : ACCESSPERMS);
    if (folder->take != TAKE_ALL && (readers & ~tm_readers(entry->st.mode)))
        return "fewer may read it than the weights";
    return entry->st.unreadable ? "it cannot be read" : NULL;
}

/* `bar` is NULL unless loaders will miss it. */
static void leave_behind(const Walk *walk, const char *path, const char *bar)
{
    g_ptr_array_add(walk->model->left_behind, g_strdup(path));
    if (bar)
        g_array_append_vals(walk->model->missing, &(TmMissing){g_strdup(path), bar}, 1);
}

static bool add_companion(TmModel *model, const Entry *entry, GError **error)
{
    TmFile *file = tm_store_open(entry->whole, error);
    if (!file)
        return false;
    tm_file_hold_sparingly(file);
    TmCompanion *companion = g_memdup2(&(TmCompanion){g_strdup(entry->path), file}, sizeof *companion);
    g_ptr_array_add(model->companions, companion);
    g_hash_table_insert(model->by_path, companion->path, companion);
    return true;
}

/* A model, its adapter and its adapter.LANGUAGE.bin may share a folder. Gives how much of a name tells which.
 */
static size_t role_length(const char *name)
{
    if (g_str_has_prefix(name, "adapter."))
        return (size_t)(strrchr(name, '.') - name);
    return g_str_has_prefix(name, TM_ADAPTER_STEM) ? strlen(TM_ADAPTER_STEM) : 0;
}

/* A loader would apply it a second time. */
static bool is_merged_adapter(const Walk *walk, const char *folder, const char *name)
{
    const GPtrArray *inputs = walk->model->checkpoint->inputs;
    if (!g_str_has_prefix(name, "adapter_"))
        return false;
    g_autofree char *here = g_build_filename(walk->model->root, folder, NULL);
    for (guint i = 0; i < inputs->len; i++) {
        const char *root = ((const TmCheckpoint *)inputs->pdata[i])->root;
        if (root && tm_store_is_same(here, root))
            return true;
    }
    return false;
}

/* Whether it tells of a component in this folder as that was, and so would go stale. */
static bool goes_stale(const Walk *walk, const char *folder, const char *name, TmFileKind kind)
{
    const TmCheckpoint *checkpoint = walk->model->checkpoint;
    for (guint i = 0; i < checkpoint->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(checkpoint, i);
        const char *lead = component->lead ? component->lead : "";
        bool same_role =
            role_length(lead) == role_length(name) && strncmp(lead, name, role_length(name)) == 0;
        if (strcmp(component->folder, folder) == 0 &&
            (kind == TM_FILE_WEIGHTS ? same_role || !checkpoint->whole
                                     : component->dequantized && tm_is_settings_name(name)))
            return true;
        /* It was made for the weights as they were. */
        if (strcmp(component->folder, folder) == 0 && checkpoint->inputs->len > 0 && !role_length(lead) &&
            g_str_has_prefix(name, "adapter_"))
            return true;
    }
    return is_merged_adapter(walk, folder, name);
}

static bool visit_file(const Walk *walk, const Folder *folder, const Entry *entry, GError **error)
{
    if (entry->asked)
        return add_companion(walk->model, entry, error);
    TmFileKind kind = folder->take ? tm_file_kind(entry->name) : TM_FILE_OTHER;
    bool part = folder->is_part || folder->has_parts || has_component(walk, folder->path, false);
    bool needed = kind == TM_FILE_NEEDED || (kind == TM_FILE_WEIGHTS && part) ||
                  g_hash_table_contains(walk->mentions.named, entry->path);
    bool wanted = needed || kind == TM_FILE_CARD || (kind == TM_FILE_TEXT && folder->take == TAKE_TEXT);
    if (!(wanted && !goes_stale(walk, folder->path, entry->name, kind)) &&
        !(folder->take == TAKE_ALL && entry->name[0] != '.')) {
        leave_behind(walk, entry->path, NULL);
        return true;
    }
    g_autofree char *real = tm_store_resolve(entry->whole, error);
    if (!real)
        return false;
    const char *bar = bar_of(walk, folder, entry, real);
    if (bar)
        leave_behind(walk, entry->path, needed ? bar : NULL);
    return bar || add_companion(walk->model, entry, error);
}

static bool walk_folder(const Walk *walk, Folder folder, const char *real, GError **error);

/* What the folder above allows. Its own names may allow more. */
static Folder enter(const Walk *walk, const Folder *above, const Entry *entry, const char *path,
                    const char *real, const char *bar)
{
    bool named = g_hash_table_contains(walk->mentions.named, path) ||
                 (above->take && strcmp(entry->name, TEMPLATES) == 0);
    if (entry->asked || (above->take == TAKE_ALL && !bar && entry->name[0] != '.'))
        return (Folder){path, TAKE_ALL, .home = is_at_home(above, real) ? above->home : real};
    /* A processor saves each further tokenizer in such a folder. */
    bool tokenizer = above->take && entry->name[0] != '.' && g_str_has_suffix(entry->name, "_tokenizer");
    if (bar || (!named && tm_is_foreign_folder(entry->name)))
        return (Folder){path, .is_part = named || tokenizer};
    Take take = tokenizer ? TAKE_LISTED : TAKE_NOTHING;
    return (Folder){path, named ? TAKE_TEXT : take, above->in_model || named,
                    named || (above->has_parts && above->in_model), .home = above->home};
}

static bool visit_folder(const Walk *walk, const Folder *above, const Entry *entry, GError **error)
{
    TmModel *model = walk->model;
    g_autofree char *path = g_strconcat(entry->path, "/", NULL);
    g_autofree char *real = tm_store_resolve(entry->whole, error);
    if (!real)
        return false;
    const char *bar = bar_of(walk, above, entry, real);
    Folder folder = enter(walk, above, entry, path, real, bar);
    bool holds = has_component(walk, path, true);
    /* Where the weights are, the model is, whatever the folder is called and wherever it leads. */
    if (has_component(walk, path, false))
        folder.in_model |= above->in_model;
    bool wanted = holds || folder.take || folder.in_model || may_be_asked_below(walk, entry->path) ||
                  (folder.home && g_hash_table_contains(walk->mentions.ways, path));
    if (!wanted || g_hash_table_contains(walk->inside, real) || g_hash_table_size(walk->inside) > MAX_DEPTH) {
        leave_behind(walk, path, folder.is_part ? bar : NULL);
        return true;
    }
    guint taken = model->companions->len;
    guint left = model->left_behind->len;
    g_hash_table_insert(model->folders, g_strdup(path), GUINT_TO_POINTER(tm_readers(entry->st.mode)));
    if (!walk_folder(walk, folder, real, error))
        return false;
    if (!holds && model->companions->len == taken && model->left_behind->len > left) {
        g_ptr_array_set_size(model->left_behind, (gint)left);
        leave_behind(walk, path, folder.is_part ? bar : NULL);
    }
    return true;
}

static bool visit(const Walk *walk, const Folder *folder, const char *name, GError **error)
{
    g_auto(Entry) entry = {name, .path = g_strconcat(folder->path, name, NULL)};
    entry.whole = g_build_filename(walk->mentions.root, entry.path, NULL);
    g_autofree char *key = g_canonicalize_filename(entry.whole, NULL);
    if (g_hash_table_contains(walk->own, key) || tm_names_is_litter(name) ||
        (name[0] == '.' && g_str_has_suffix(name, ".tensormount")) || tm_same_file(entry.whole, walk->output))
        return true;
    if (!tm_store_look(entry.whole, &entry.st) && errno != ENOENT && errno != ELOOP && errno != ENOTCONN &&
        errno != EACCES && errno != ENOTDIR)
        return tm_fail_errno(error, "%s", entry.whole);
    if (!S_ISDIR(entry.st.mode) && !S_ISREG(entry.st.mode)) {
        leave_behind(walk, entry.path, NULL);
        return true;
    }
    entry.asked = is_asked_for(walk, entry.path);
    return (S_ISDIR(entry.st.mode) ? visit_folder : visit_file)(walk, folder, &entry, error);
}

/* A composite model has its weights in subfolders. Any project may have a config.json. */
static bool has_model_config(const char *real, GError **error)
{
    g_autofree char *path = g_build_filename(real, "config.json", NULL);
    g_autoptr(GBytes) text = NULL;
    return tm_store_read_config(path, &text, error) && text && g_bytes_get_size(text) &&
           strstr(g_bytes_get_data(text, NULL), "\"model_type\"");
}

/* Whether the user has named a folder that is a model, and not one in which checkpoints happen to lie. */
static bool is_model_folder(const Walk *walk, const Folder *root, const char *real, const GPtrArray *names,
                            GError **error)
{
    const TmCheckpoint *checkpoint = walk->model->checkpoint;
    if (!checkpoint->whole || checkpoint->found_below)
        return false;
    if (!has_component(walk, "", false))
        return root->has_parts || has_model_config(real, error);
    bool others_below = false;
    for (guint i = 0; i < checkpoint->components->len; i++)
        others_below |= *tm_checkpoint_component(checkpoint, i)->folder != '\0';
    return has_kind(names, TM_FILE_NEEDED) ||
           (!others_below && (has_kind(names, TM_FILE_WEIGHTS) || has_name(names, "config.yaml")));
}

/* Decides by its names how much of it goes along. */
static bool settle(const Walk *walk, Folder *folder, const char *real, const GPtrArray *names, GError **error)
{
    g_autoptr(GError) why = NULL;
    bool component = has_component(walk, folder->path, false);
    folder->has_parts = walk->model->checkpoint->whole && has_component(walk, folder->path, true) &&
                        (has_name(names, "model_index.json") || has_name(names, "modules.json"));
    if (!*folder->path)
        folder->in_model = is_model_folder(walk, folder, real, names, &why);
    if (folder->in_model &&
        (!*folder->path || component || has_kind(names, TM_FILE_NEEDED) || has_kind(names, TM_FILE_CARD) ||
         (folder->is_part && has_kind(names, TM_FILE_WEIGHTS))))
        folder->take = MAX(folder->take, TAKE_TEXT);
    else if (component || folder->has_parts)
        folder->take = MAX(folder->take, TAKE_LISTED);
    if (folder->take && (!folder->home || (folder->take == TAKE_LISTED && (component || folder->has_parts))))
        folder->home = real;
    return !why || tm_fail(error, why->code, "%s", why->message);
}

static bool walk_folder(const Walk *walk, Folder folder, const char *real, GError **error)
{
    g_autoptr(GError) why = NULL;
    g_autoptr(GPtrArray) names = tm_store_list(real, &why);
    /* A lone file may lie in a folder that we may only pass through. */
    if (!names)
        return (!*folder.path && !walk->model->checkpoint->root && why->code == EACCES) ||
               tm_fail(error, why->code, "%s", why->message);
    bool ok = settle(walk, &folder, real, names, error);
    for (guint i = 0; ok && folder.take && i < names->len; i++) {
        const char *name = names->pdata[i];
        /* A pipeline's list names weights that have nothing to do with a file beside it. */
        if (tm_file_kind(name) == TM_FILE_NEEDED &&
            (folder.has_parts || !g_str_has_suffix(name, "model_index.json")))
            ok = tm_mentions_read(&walk->mentions, folder.path, name, error);
    }
    g_hash_table_add(walk->inside, (char *)real);
    for (guint i = 0; ok && i < names->len; i++)
        ok = visit(walk, &folder, names->pdata[i], error);
    g_hash_table_remove(walk->inside, real);
    return ok;
}

static GHashTable *new_set(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

TmModel *tm_model_open(const TmCheckpoint *checkpoint, char *const *globs, const char *output, GError **error)
{
    if (!tm_checkpoint_require_listing(checkpoint, 1, error))
        return NULL;
    g_autoptr(TmModel) model = tm_model_new(checkpoint);
    g_autoptr(GHashTable) own = new_set();
    for (guint i = 0; i < checkpoint->shards->len; i++)
        g_hash_table_add(own, g_canonicalize_filename(tm_file_path(tm_checkpoint_file(checkpoint, i)), NULL));
    for (guint i = 0; checkpoint->root && i < checkpoint->components->len; i++) {
        const TmComponent *component = tm_checkpoint_component(checkpoint, i);
        g_autofree char *lead = g_build_filename(model->root, component->folder, component->lead, NULL);
        g_hash_table_add(own, g_canonicalize_filename(lead, NULL));
    }
    g_autoptr(GHashTable) named = new_set();
    g_autoptr(GHashTable) ways = new_set();
    g_autoptr(GHashTable) matched = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) inside = g_hash_table_new(g_str_hash, g_str_equal);
    const Walk walk = {model, output, globs, matched, {model->root, named, ways, model->modules},
                       own,   inside};
    g_autofree char *real = model->root ? tm_store_resolve(model->root, error) : NULL;
    if (model->root && !(real && walk_folder(&walk, (Folder){.path = ""}, real, error)))
        return NULL;
    for (guint i = 0; i < model->left_behind->len; i++)
        g_hash_table_add(model->behind, model->left_behind->pdata[i]);
    while (globs && *globs && g_hash_table_contains(matched, *globs))
        globs++;
    model->unmatched = globs ? *globs : NULL;
    return g_steal_pointer(&model);
}
