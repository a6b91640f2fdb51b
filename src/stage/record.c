#include "stage/record.h"

/* "-" for nothing, or else a colon and the text, which may be empty. */
static void add_optional(GString *line, const char *text)
{
    g_autofree char *field = text ? g_strconcat(":", text, NULL) : g_strdup("-");
    tm_line_text(line, field);
}

/* Frees the line. */
static GString *append(GString *out, GString *line)
{
    tm_line_end(line);
    g_string_append_len(out, line->str, (gssize)line->len);
    g_string_free(line, TRUE);
    return out;
}

GString *tm_record_base(GString *out, const TmBase *base)
{
    GString *line = g_string_new(TM_WORK_MAGIC);
    tm_line_number(line, TM_WORK_VERSION);
    append(out, line);
    line = g_string_new("base");
    const uint64_t fields[] = {base->kind,    base->stamp,        base->command, base->tree,
                               base->existed, base->output_stamp, base->sample,  base->selection};
    for (size_t i = 0; i < G_N_ELEMENTS(fields); i++)
        tm_line_number(line, fields[i]);
    return append(out, line);
}

GString *tm_record_state(GString *out, const char *from, const char *path, const TmState *state)
{
    const TmAttrs *attrs = &state->attrs;
    GString *line = g_string_new(from ? "move" : "put");
    if (from)
        tm_line_text(line, from);
    tm_line_text(line, path);
    tm_line_number(line, attrs->mode);
    tm_line_number(line, attrs->uid);
    tm_line_number(line, attrs->gid);
    const struct timespec times[] = {attrs->atime, attrs->mtime, attrs->ctime};
    for (size_t i = 0; i < G_N_ELEMENTS(times); i++) {
        tm_line_number(line, (uint64_t)times[i].tv_sec);
        tm_line_number(line, (uint64_t)times[i].tv_nsec);
    }
    add_optional(line, state->origin);
    add_optional(line, state->blob ? tm_blob_file_name(state->blob) : NULL);
    g_autoptr(GString) spares = g_string_new(NULL);
    for (size_t i = 0; i < TM_MAX_SPARES && state->spares[i]; i++)
        g_string_append_printf(spares, "%s%s", i ? "/" : "", tm_blob_file_name(state->spares[i]));
    add_optional(line, spares->len ? spares->str : NULL);
    add_optional(line, state->replaces ? state->replaces->name : NULL);
    tm_line_number(line, state->blob && state->blob->state == TM_BLOB_DAMAGED);
    return append(out, line);
}

GString *tm_record_blob(GString *out, const TmBlob *blob)
{
    GString *line = g_string_new("blob");
    tm_line_text(line, tm_blob_file_name(blob));
    tm_line_number(line, blob->size);
    tm_line_number(line, blob->sum);
    const char *sound = blob->state == TM_BLOB_DURABLE ? "durable" : "whole";
    tm_line_text(line, blob->state == TM_BLOB_DAMAGED ? "damaged" : sound);
    return append(out, line);
}

GString *tm_record_remove(GString *out, const char *path)
{
    GString *line = g_string_new("remove");
    tm_line_text(line, path);
    return append(out, line);
}

GString *tm_record_manifest(GString *out, char *const *manifest)
{
    GString *line = g_string_new("manifest");
    for (; *manifest; manifest++)
        tm_line_text(line, *manifest);
    return append(out, line);
}

GString *tm_record_publish(GString *out, uint64_t stamp, bool synced)
{
    GString *line = g_string_new("publish");
    tm_line_number(line, stamp);
    add_optional(line, synced ? NULL : "");
    return append(out, line);
}

GString *tm_record_word(GString *out, const char *word)
{
    return append(out, g_string_new(word));
}
