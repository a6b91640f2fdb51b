#include "stage/replay.h"

#include <inttypes.h>
#include <string.h>

enum { BASE_NUMBERS = 8, ATTR_NUMBERS = 9, STATE_FIELDS = ATTR_NUMBERS + 5, NANOSECONDS = 1000000000 };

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
    uint64_t numbers[BASE_NUMBERS] = {0};
    surveyor->lines++;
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
        survey->base = (TmBase){(TmBaseKind)numbers[0],
                                numbers[1],
                                numbers[2],
                                numbers[3],
                                numbers[4],
                                numbers[5],
                                numbers[6],
                                numbers[7]};
    } else if (is_record(fields, "publish", 2) && read_numbers(fields + 1, numbers, 1)) {
        survey->has_changes = true;
        survey->published |= numbers[0] == surveyor->stamp;
        survey->unsynced = optional(fields[2]) != NULL;
        survey->concluded = survey->unsynced && numbers[0] == surveyor->stamp;
    } else if (strcmp(fields[0], "manifest") == 0) {
        g_strfreev(survey->manifest);
        survey->manifest = g_strdupv(fields + 1);
    } else if (is_record(fields, "installed", 0)) {
        survey->published = true;
    } else if (strcmp(fields[0], "blob") != 0) {
        survey->has_changes = true;
        survey->cleared |= strcmp(fields[0], "clear") == 0;
        survey->concluded = survey->unsynced = false;
    }
    return true;
}

void tm_survey_clear(TmSurvey *survey)
{
    g_strfreev(survey->manifest);
    *survey = (TmSurvey){0};
}

bool tm_replay_survey(TmJournal *journal, uint64_t stamp, TmSurvey *survey, GError **error)
{
    tm_survey_clear(survey);
    Surveyor surveyor = {survey, stamp, 0};
    return tm_journal_read(journal, survey_line, &surveyor, &survey->damaged, error) &&
           (surveyor.lines >= 2 || tm_fail(error, EINVAL, "its journal is damaged at the start"));
}

typedef struct {
    TmBlobs *blobs;
    GHashTable *named;
    const TmPlayer *player;
} Replay;

static bool find_blob(const Replay *replay, const char *file_name, TmBlob **blob)
{
    *blob = file_name ? g_hash_table_lookup(replay->named, file_name) : NULL;
    if (file_name && !*blob && (*blob = tm_blob_adopt(replay->blobs, file_name)))
        g_hash_table_insert(replay->named, (char *)tm_blob_file_name(*blob), *blob);
    return !file_name || *blob;
}

static bool find_spares(const Replay *replay, const char *list, TmBlob **spares)
{
    g_auto(GStrv) names = g_strsplit(list ? list : "", "/", TM_MAX_SPARES);
    for (char **name = names; *name; name++)
        if (!find_blob(replay, *name, spares++))
            return false;
    return true;
}

static bool play_blob(const Replay *replay, char *const *fields)
{
    TmBlob *blob = NULL;
    uint64_t numbers[2];
    if (!find_blob(replay, fields[0], &blob) || !blob || !read_numbers(fields + 1, numbers, 2))
        return false;
    blob->size = numbers[0];
    blob->sum = numbers[1];
    if (strcmp(fields[3], "damaged") == 0)
        blob->state = TM_BLOB_DAMAGED;
    else if (blob->state != TM_BLOB_DAMAGED)
        blob->state = strcmp(fields[3], "durable") == 0 ? TM_BLOB_DURABLE : TM_BLOB_WHOLE;
    return true;
}

static bool play_state(const Replay *replay, char *from, char *path, char *const *fields)
{
    uint64_t n[ATTR_NUMBERS];
    if (!read_numbers(fields, n, ATTR_NUMBERS))
        return false;
    fields += ATTR_NUMBERS;
    TmState state = {
        .attrs = {(mode_t)n[0],
                  (uid_t)n[1],
                  (gid_t)n[2],
                  {(time_t)n[3], (long)(n[4] % NANOSECONDS)},
                  {(time_t)n[5], (long)(n[6] % NANOSECONDS)},
                  {(time_t)n[7], (long)(n[8] % NANOSECONDS)}},
        .origin = optional(fields[0]),
        .replaces = optional(fields[3]) ? tm_dtype_resolve(optional(fields[3]), NULL) : NULL,
    };
    if (!find_blob(replay, optional(fields[1]), &state.blob) ||
        !find_spares(replay, optional(fields[2]), state.spares))
        return false;
    if (state.blob && strcmp(fields[4], "0") != 0)
        state.blob->state = TM_BLOB_DAMAGED;
    bool filled = state.origin || state.blob;
    return (S_ISREG(state.attrs.mode) ? filled : S_ISDIR(state.attrs.mode) && !filled && !state.spares[0]) &&
           replay->player->put(replay->player->data, from, path, &state);
}

static bool play_line(GStrv fields, void *data, GError **error)
{
    static const char *const without_effect[] = {TM_WORK_MAGIC, "base",   "manifest", "publish",
                                                 "installed",   "synced", NULL};
    const Replay *replay = data;
    const TmPlayer *player = replay->player;
    bool ok = true;
    if (is_record(fields, "put", 1 + STATE_FIELDS))
        ok = play_state(replay, NULL, fields[1], fields + 2);
    else if (is_record(fields, "move", 2 + STATE_FIELDS))
        ok = play_state(replay, fields[1], fields[2], fields + 3);
    else if (is_record(fields, "blob", 4))
        ok = play_blob(replay, fields + 1);
    else if (is_record(fields, "remove", 1))
        ok = player->remove(player->data, fields[1]);
    else if (is_record(fields, "clear", 0))
        player->clear(player->data);
    else
        ok = g_strv_contains(without_effect, fields[0]);
    return ok || tm_fail(error, EINVAL, "a '%.20s' record of its journal does not fit the source", fields[0]);
}

bool tm_replay(TmJournal *journal, TmBlobs *blobs, GHashTable *named, const TmPlayer *player, GError **error)
{
    bool damaged = false;
    return tm_journal_read(journal, play_line, &(Replay){blobs, named, player}, &damaged, error);
}
