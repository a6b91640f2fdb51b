#include "remote/hub.h"

#include "format/json.h"
#include "remote/request.h"

#include <string.h>

enum { MAX_PAGE = 32 << 20, MAX_ENTRIES = 200000, MAX_PATH = 1024, MAX_DEPTH = 32, MAX_REF = 200 };

static bool take_text(G_GNUC_UNUSED const TmAnswer *answer, const char *bytes, size_t size, void *text,
                      GError **error)
{
    return g_string_append_len(text, bytes, (gssize)size)->len <= MAX_PAGE ||
           tm_fail(error, EFBIG, "the Hub's answer is over the limit of 32 MiB");
}

static bool get(const TmWeb *web, const char *url, unsigned most, GString *text, TmAnswer *answer,
                GError **error)
{
    const TmQuestion question = {url, .stall_us = web->listing_us, .take = take_text, .data = text};
    for (TmRetries retries = {.most = most};;) {
        g_autoptr(GError) failure = NULL;
        g_string_truncate(text, 0);
        if (tm_request(web, question, TM_ASK_HUB, answer, &failure))
            return true;
        if (!tm_retry(&retries, answer, failure, error))
            return false;
    }
}

static bool finish(TmJson *json, GError **error)
{
    g_autoptr(GError) why = NULL;
    return tm_json_finish(json, &why) ||
           tm_fail(error, EPROTO, "the answer is not the Hub's; check HF_ENDPOINT and any proxy: %s",
                   why->message);
}

static bool ask_revision(TmSite *site, const char *api, const char *revision, unsigned most, GError **error)
{
    g_autofree char *escaped = g_uri_escape_string(revision, NULL, FALSE);
    g_autofree char *url = g_strconcat(api, "/revision/", escaped, NULL);
    g_autoptr(GString) text = g_string_new(NULL);
    g_auto(TmAnswer) answer = {0};
    if (!get(&site->web, url, most, text, &answer, error))
        return false;
    TmJson json = tm_json_begin(text->str, text->len);
    g_autoptr(GString) key = g_string_new(NULL);
    g_autoptr(GString) commit = g_string_new(NULL);
    for (tm_json_open(&json, '{'); tm_json_member(&json, key);) {
        if (strcmp(key->str, "private") == 0 && tm_json_peek(&json) == 't')
            site->readers = S_IRWXU;
        if (strcmp(key->str, "sha") == 0)
            tm_json_string(&json, commit);
        else
            tm_json_skip(&json);
    }
    if (!tm_is_commit(commit->str) || (tm_is_commit(revision) && strcmp(revision, commit->str) != 0))
        tm_json_refuse(&json, "it names no commit, or another");
    site->commit = g_strdup(commit->str);
    return finish(&json, error);
}

/* Anything but hexadecimal digits gives NULL. The Hub hides them for a gated repository. */
static char *read_hash(TmJson *json)
{
    g_autoptr(GString) text = g_string_new(NULL);
    bool read = tm_json_peek(json) == '"' ? tm_json_string(json, text) : tm_json_skip(json);
    return read && tm_is_commit(text->str) ? g_strdup(text->str) : NULL;
}

typedef struct {
    GString *type;
    GString *path;
    uint64_t size;
    char *oid;
    char *sha256;
} Entry;

static void entry_clear(Entry *entry)
{
    g_string_free(entry->type, TRUE);
    g_string_free(entry->path, TRUE);
    g_free(entry->oid);
    g_free(entry->sha256);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Entry, entry_clear)

/* Of the Hub's listing, or of the cache's copy of that. */
static void read_entry(TmJson *json, Entry *entry)
{
    g_autoptr(GString) key = g_string_new(NULL);
    for (tm_json_open(json, '{'); tm_json_member(json, key);) {
        if (strcmp(key->str, "type") == 0 || strcmp(key->str, "path") == 0) {
            tm_json_string(json, key->str[0] == 't' ? entry->type : entry->path);
        } else if (strcmp(key->str, "size") == 0) {
            tm_json_uint(json, &entry->size);
        } else if ((strcmp(key->str, "oid") == 0 || strcmp(key->str, "blob_id") == 0) && !entry->oid) {
            entry->oid = read_hash(json);
        } else if (strcmp(key->str, "lfs_sha256") == 0 && !entry->sha256) {
            entry->sha256 = read_hash(json);
        } else if (strcmp(key->str, "lfs") == 0 && tm_json_peek(json) == '{') {
            for (tm_json_open(json, '{'); tm_json_member(json, key);)
                if (strcmp(key->str, "oid") == 0 && !entry->sha256)
                    entry->sha256 = read_hash(json);
                else
                    tm_json_skip(json);
        } else {
            tm_json_skip(json);
        }
    }
}

static bool add_entry(TmSite *site, Entry *entry, GError **error)
{
    const char *path = entry->path->str;
    if (strcmp(entry->type->str, "file") != 0)
        return true;
    if (!tm_is_plain_path(path) || !g_str_has_prefix(path, site->base) || entry->path->len > MAX_PATH)
        return tm_fail(error, EPROTO, "the Hub lists the path '%.200s', which is no plain path in the model",
                       path);
    if (entry->size >= TM_MAX_BYTES)
        return tm_fail(error, EPROTO, "the Hub lists '%.200s' with no size, or one over the limit", path);
    TmObject *object = tm_object_add(site, path, entry->size);
    if (!object)
        return tm_fail(error, EPROTO, "the Hub lists '%.200s' twice, or as a file and a folder", path);
    object->oid = g_steal_pointer(&entry->oid);
    if (entry->sha256 && strlen(entry->sha256) == (size_t)g_checksum_type_get_length(G_CHECKSUM_SHA256) * 2)
        object->sha256 = g_steal_pointer(&entry->sha256);
    return true;
}

static bool read_page(TmSite *site, const GString *text, guint *entries, GError **error)
{
    TmJson json = tm_json_begin(text->str, text->len);
    for (tm_json_open(&json, '['); tm_json_element(&json);) {
        g_auto(Entry) entry = {g_string_new(NULL), g_string_new(NULL), .size = TM_UNKNOWN_SIZE};
        read_entry(&json, &entry);
        if (++*entries + g_hash_table_size(site->folders) > MAX_ENTRIES)
            return tm_fail(error, EFBIG,
                           "the listing is over the limit of 200,000 entries; name a path deeper in it");
        if (!json.problem && !add_entry(site, &entry, error))
            return false;
    }
    return finish(&json, error);
}

static char *next_page(const TmAnswer *answer)
{
    const char *links = tm_answer_header(answer, "link");
    g_autoptr(GRegex) pattern = g_regex_new("<([^>]*)>[^<]*rel=\"?next\\b", G_REGEX_RAW, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!links || !g_regex_match(pattern, links, 0, &match))
        return NULL;
    g_autofree char *given = g_match_info_fetch(match, 1);
    char *url = g_uri_resolve_relative(answer->url, given, G_URI_FLAGS_ENCODED, NULL);
    return url ? url : g_strdup("");
}

static bool ask_listing(TmSite *site, const char *api, GError **error)
{
    enum { MAX_PAGES = 2000 };
    g_autofree char *folder = g_strndup(site->base, MAX(strlen(site->base), 1) - 1);
    g_autofree char *escaped = g_uri_escape_string(folder, "/", FALSE);
    g_autofree char *url =
        g_strconcat(api, "/tree/", site->commit, *folder ? "/" : "", escaped, "?recursive=true", NULL);
    g_autoptr(GString) text = g_string_new(NULL);
    for (guint entries = 0, pages = 0; url; pages++) {
        g_auto(TmAnswer) answer = {0};
        if (pages == MAX_PAGES || !tm_web_is_hub(&site->web, url))
            return tm_fail(error, EPROTO, "the listing has over %d pages, or goes on at another host",
                           MAX_PAGES);
        if (!get(&site->web, url, site->web.retries, text, &answer, error) ||
            !read_page(site, text, &entries, error))
            return false;
        g_free(url);
        url = next_page(&answer);
    }
    return true;
}

/* The commit that the cache has for a revision, or NULL. */
static char *cached_commit(const TmSite *site, const char *revision)
{
    g_autofree char *path = g_build_filename(site->cached, "refs", revision, NULL);
    g_autoptr(GBytes) text = tm_is_commit(revision) ? NULL : tm_read_whole(path, MAX_REF, "", NULL);
    g_autofree char *commit = g_strstrip(g_strdup(text ? g_bytes_get_data(text, NULL) : revision));
    g_autofree char *snapshot = g_build_filename(site->cached, "snapshots", commit, NULL);
    return tm_is_commit(commit) && g_file_test(snapshot, G_FILE_TEST_IS_DIR) ? g_steal_pointer(&commit)
                                                                             : NULL;
}

/* Gives the files their modes, and enters them if there is no listing. */
static bool list_snapshot(TmSite *site, const char *folder, int depth, GError **error)
{
    g_autofree char *whole = g_build_filename(site->cached, "snapshots", site->commit, folder, NULL);
    g_autoptr(GPtrArray) names = tm_list_folder(whole, error);
    for (guint i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(whole, names->pdata[i], NULL);
        g_autofree char *name = g_strconcat(folder, names->pdata[i], NULL);
        g_autofree char *below = g_strconcat(name, "/", NULL);
        struct stat st;
        /* A link to nothing is what is left of a file that was deleted. */
        if (stat(path, &st) != 0 || !tm_is_plain_path(name))
            continue;
        if (S_ISREG(st.st_mode) && site->doubt)
            tm_object_add(site, name, (uint64_t)st.st_size);
        TmObject *object = S_ISREG(st.st_mode) ? g_hash_table_lookup(site->objects, name) : NULL;
        if (object)
            object->mode = st.st_mode;
        if (S_ISDIR(st.st_mode) && depth < MAX_DEPTH && !list_snapshot(site, below, depth + 1, error))
            return false;
    }
    return names != NULL;
}

static bool read_kept_files(TmSite *site, TmJson *json, GError **error)
{
    g_autoptr(GString) path = g_string_new(NULL);
    for (tm_json_open(json, '{'); tm_json_member(json, path);) {
        g_auto(Entry) entry = {g_string_new("file"), g_string_new(path->str), .size = TM_UNKNOWN_SIZE};
        read_entry(json, &entry);
        if (!json->problem && g_str_has_prefix(path->str, site->base) && !add_entry(site, &entry, error))
            return false;
    }
    return true;
}

/* A snapshot has only the files that somebody has asked for. The listing that the cache may keep tells what
 * is missing, so that it fails to be read and is not taken to be absent. */
static bool open_cached(TmSite *site, GError **error)
{
    g_autofree char *snapshot = g_build_filename(site->cached, "snapshots", site->commit, NULL);
    g_autofree char *path = g_strconcat(site->cached, "/trees/", site->commit, ".json", NULL);
    g_autoptr(GBytes) text = tm_read_whole(path, MAX_PAGE, "", NULL);
    TmJson json =
        tm_json_begin(text ? g_bytes_get_data(text, NULL) : "{}", text ? g_bytes_get_size(text) : 2);
    g_autoptr(GString) key = g_string_new(NULL);
    struct stat st;
    if (stat(snapshot, &st) != 0)
        return tm_fail_errno(error, "%s", snapshot);
    site->readers = tm_readers(st.st_mode);
    for (tm_json_open(&json, '{'); tm_json_member(&json, key);) {
        if (strcmp(key->str, "files") != 0)
            tm_json_skip(&json);
        else if (!read_kept_files(site, &json, error))
            return false;
    }
    if (!tm_json_finish(&json, error))
        return tm_fail_prefix(error, "%s: ", path);
    if (g_hash_table_size(site->objects) == 0)
        site->doubt =
            g_strconcat("the cache cannot tell whether it has all of the model; to take it as it is, name ",
                        snapshot, NULL);
    if (site->doubt && !site->warning)
        site->warning = g_strdup(site->doubt);
    return list_snapshot(site, site->base, 0, error);
}

static void place(TmSite *site, const TmHubAddress *address)
{
    bool model = strcmp(address->type, "models") == 0;
    g_autofree char *id = g_strconcat(model ? "" : address->type, model ? "" : "/", address->id, NULL);
    site->root = g_strconcat("hf://", id, "@", site->commit, NULL);
    site->url = g_strconcat(site->web.endpoint, "/", id, "/resolve/", site->commit, NULL);
}

bool tm_hub_open(TmSite *site, const TmHubAddress *address, GError **error)
{
    const char *slash = strrchr(address->path, '/');
    g_autoptr(GString) folder = g_string_new(address->id);
    g_string_replace(g_string_prepend(g_string_prepend_c(folder, '/'), address->type), "/", "--", 0);
    site->hub = true;
    site->base = g_strndup(address->path, slash ? (gsize)(slash + 1 - address->path) : 0);
    site->query = g_strdup("");
    site->cached = g_build_filename(site->web.cache, folder->str, NULL);
    g_autofree char *api = g_strconcat(site->web.endpoint, "/api/", address->type, "/", address->id, NULL);
    g_autofree char *cached = cached_commit(site, address->revision);
    g_autoptr(GError) failure = NULL;
    if (site->web.offline)
        tm_set_error(&failure, EREMOTEIO, "HF_HUB_OFFLINE is set, and the cache does not have that revision");
    else if (ask_revision(site, api, address->revision,
                          cached ? MIN(site->web.retries, 1) : site->web.retries, &failure)) {
        place(site, address);
        return ask_listing(site, api, error);
    }
    if (!cached || (failure->code != EREMOTEIO && failure->code != ELIBACC))
        return tm_fail(error, failure->code, "%s", failure->message);
    if (!site->web.offline)
        site->warning = g_strconcat("only what the cache has is used: ", failure->message, NULL);
    site->web.offline = true;
    site->commit = g_steal_pointer(&cached);
    place(site, address);
    return open_cached(site, error);
}

TmFile *tm_hub_cached(const TmObject *object)
{
    const TmSite *site = object->site;
    const char *hash = object->sha256 ? object->sha256 : object->oid;
    g_autofree char *linked = g_build_filename(site->cached, "snapshots", site->commit, object->name, NULL);
    g_autofree char *blob = hash ? g_build_filename(site->cached, "blobs", hash, NULL) : NULL;
    const char *paths[] = {linked, blob};
    for (size_t i = 0; i < G_N_ELEMENTS(paths) && paths[i]; i++) {
        g_autoptr(TmFile) file = tm_file_open(paths[i], NULL);
        if (file && tm_file_size(file) == object->size)
            return g_steal_pointer(&file);
    }
    return NULL;
}
