#include "stage/replay.h"

#include "format/metadata.h"
#include "stage/blob.h"
#include "stage/record.h"

#include <inttypes.h>
#include <string.h>

enum { BASE_NUMBERS = 6, ATTR_NUMBERS = 9, STATE_FIELDS = ATTR_NUMBERS + 5, NANOSECONDS = 1000000000 };

static bool is_record(GStrv fields, const char *verb, guint arguments)
{
    return strcmp(fields[0], verb) == 0 && g_strv_length(fields) == arguments + 1;
}

static bool read_numbers(char *const *fields, uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!g_ascii_string_to_unsigned(fields[i], 10, 0, G_MAXUINT64, &numbers[i], NULL))
            return false;
    return true;
}

static const char *optional(const char *field)
{
    return field[0] == ':' ? field + 1 : NULL;
}

typedef struct {
    TmSurvey *survey;
    uint64_t stamp;
    uint64_t lines;
} Surveyor;

static bool survey_line(GStrv fields, void *data, GError **error)
{
    Surveyor *surveyor = data;
    TmSurvey *survey = surveyor->survey;
    uint64_t numbers[BASE_NUMBERS];
    surveyor->lines++;
    survey->concluded = survey->unsynced = false;
    if (surveyor->lines == 1) {
        if (strcmp(fields[0], TM_WORK_MAGIC) != 0 || !fields[1] || !read_numbers(fields + 1, numbers, 1))
            return tm_fail(error, EINVAL, "its journal is not one of ours");
        return numbers[0] == TM_WORK_VERSION ||
               tm_fail(error, EINVAL,
                       "its work folder has version %" PRIu64 ", which needs a newer tensormount",
                       numbers[0]);
    }
    if (surveyor->lines == 2) {
        if (!is_record(fields, "base", BASE_NUMBERS) || !read_numbers(fields + 1, numbers, BASE_NUMBERS) ||
            numbers[0] > TM_BASE_OUTPUT)
            return tm_fail(error, EINVAL, "its journal has no base");
        survey->base =
            (TmBase){(TmBaseKind)numbers[0], numbers[1], numbers[2], numbers[3], numbers[4], numbers[5]};
    } else if (is_record(fields, "publish", 2) && read_numbers(fields + 1, numbers, 1)) {
        const char *then = optional(fields[2]);
        g_autofree char *now = then ? tm_boot_id() : NULL;
        survey->has_changes = true;
        survey->published |= numbers[0] == surveyor->stamp;
        survey->unsynced = then != NULL;
        survey->concluded = then && numbers[0] == surveyor->stamp && (!*then || strcmp(then, now) != 0);
    } else {
        survey->has_changes = true;
    }
    return true;
}

bool tm_replay_survey(TmJournal *journal, uint64_t stamp, TmSurvey *survey, GError **error)
{
    *survey = (TmSurvey){0};
    Surveyor surveyor = {survey, stamp, 0};
    return tm_journal_read(journal, survey_line, &surveyor, &survey->damaged, error) &&
           (surveyor.lines >= 2 || tm_fail(error, EINVAL, "its journal is damaged at the start"));
}

typedef struct {
    TmVfs *vfs;
    GHashTable *blobs;
} Player;

/* Where a path leads: a folder that exists, and a name in it. */
typedef struct {
    TmNode *parent;
    const char *name;
    TmNode *node; /* NULL if the name is free */
} Place;

/* Cuts `path` up. */
static bool resolve(const TmVfs *vfs, char *path, Place *place)
{
    *place = (Place){.parent = tm_node_get(vfs, TM_ROOT)};
    for (char *slash; (slash = strchr(path, '/')); path = slash + 1) {
        *slash = '\0';
        place->parent = tm_node_child(vfs, place->parent, path);
        if (!place->parent || !place->parent->folder)
            return false;
    }
    place->name = path;
    place->node = tm_node_child(vfs, place->parent, path);
    return *path && strcmp(path, ".") != 0 && strcmp(path, "..") != 0;
}

static bool find_blob(const Player *player, const char *file_name, TmBlob **blob)
{
    *blob = file_name ? g_hash_table_lookup(player->blobs, file_name) : NULL;
    if (file_name && !*blob && (*blob = tm_blob_adopt(player->vfs, file_name)))
        g_hash_table_insert(player->blobs, (char *)tm_blob_file_name(*blob), *blob);
    return !file_name || *blob;
}

static bool find_origin(const TmVfs *vfs, const char *name, const TmTensor **origin)
{
    if (name && strcmp(name, TM_METADATA_KEY) == 0 && vfs->metadata_origins->len > 0)
        *origin = &g_array_index(vfs->metadata_origins, TmMetadataOrigin, 0).tensor;
    else
        *origin = name ? tm_checkpoint_find(vfs->source, name) : NULL;
    return !name || *origin;
}

static bool read_state(const Player *player, char *const *fields, TmAttrs *attrs, TmContent *content)
{
    uint64_t n[ATTR_NUMBERS];
    if (!read_numbers(fields, n, ATTR_NUMBERS))
        return false;
    *attrs = (TmAttrs){(mode_t)n[0],
                       (uid_t)n[1],
                       (gid_t)n[2],
                       {(time_t)n[3], (long)(n[4] % NANOSECONDS)},
                       {(time_t)n[5], (long)(n[6] % NANOSECONDS)},
                       {(time_t)n[7], (long)(n[8] % NANOSECONDS)}};
    fields += ATTR_NUMBERS;
    *content =
        (TmContent){.replaces = optional(fields[3]) ? tm_dtype_resolve(optional(fields[3]), NULL) : NULL};
    if (!find_origin(player->vfs, optional(fields[0]), &content->origin) ||
        !find_blob(player, optional(fields[1]), &content->blob) ||
        !find_blob(player, optional(fields[2]), &content->spare))
        return false;
    if (content->blob)
        content->blob->damaged = strcmp(fields[4], "0") != 0;
    bool filled = content->origin || content->blob;
    return S_ISREG(attrs->mode) ? filled : S_ISDIR(attrs->mode) && !filled && !content->spare;
}

static bool removable(const TmNode *node)
{
    return !node->folder || !node->detail->first_child;
}

static bool play_state(const Player *player, char *from, char *path, char *const *state)
{
    TmVfs *vfs = player->vfs;
    TmAttrs attrs;
    TmContent content;
    Place to = {.node = tm_node_get(vfs, TM_ROOT)};
    if (!read_state(player, state, &attrs, &content) || ((from || *path) && !resolve(vfs, path, &to)))
        return false;
    if (from) {
        Place old;
        if (!resolve(vfs, from, &old) || !old.node || old.node == to.node ||
            tm_node_within(to.parent, old.node) || (to.node && !removable(to.node)))
            return false;
        if (to.node)
            tm_node_remove(vfs, to.node);
        tm_node_move(vfs, old.node, to.parent, to.name);
        to.node = old.node;
    } else if (!to.node) {
        to.node = tm_node_add(vfs, to.parent, to.name, S_ISDIR(attrs.mode));
    }
    if (to.node->folder != S_ISDIR(attrs.mode))
        return false;
    tm_node_set_content(vfs, to.node, content);
    to.node->detail->attrs = attrs;
    return true;
}

static void play_clear(TmVfs *vfs)
{
    TmNode *root = tm_node_get(vfs, TM_ROOT);
    for (TmNode *node = root; root->detail->first_child;) {
        while (!removable(node))
            node = node->detail->first_child;
        TmNode *parent = node->parent;
        tm_node_remove(vfs, node);
        node = parent;
    }
}

static bool play_line(GStrv fields, void *data, GError **error)
{
    static const char *const without_effect[] = {TM_WORK_MAGIC, "base", "publish", "synced", NULL};
    const Player *player = data;
    bool ok = true;
    Place place;
    if (is_record(fields, "put", 1 + STATE_FIELDS))
        ok = play_state(player, NULL, fields[1], fields + 2);
    else if (is_record(fields, "move", 2 + STATE_FIELDS))
        ok = play_state(player, fields[1], fields[2], fields + 3);
    else if (is_record(fields, "clear", 0))
        play_clear(player->vfs);
    else if (!is_record(fields, "remove", 1))
        ok = g_strv_contains(without_effect, fields[0]);
    else if (resolve(player->vfs, fields[1], &place) && place.node && removable(place.node))
        tm_node_remove(player->vfs, place.node);
    else
        ok = false;
    return ok || tm_fail(error, EINVAL, "a '%.20s' record of its journal does not fit the source", fields[0]);
}

bool tm_replay(TmVfs *vfs, TmJournal *journal, GHashTable *blobs, GError **error)
{
    Player player = {vfs, blobs};
    bool damaged = false;
    return tm_journal_read(journal, play_line, &player, &damaged, error);
}
