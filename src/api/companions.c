/* An editor's companions. */
#include "api/editor.h"
#include "format/text.h"

#include <string.h>

enum { MAX_FILE = 256 << 20 };

static char *live_path(TmCall *call, const char *path)
{
    g_autofree char *framed = g_strconcat("/", path ? path : "", "/", NULL);
    bool ok = !call->error &&
              ((path && tm_path_stays_inside(path) && !strstr(framed, "/./") && !strstr(framed, "//")) ||
               tm_fail(&call->error, EINVAL, "it is no plain path within the model"));
    return ok ? g_strconcat(TM_LIVE_NAME "/", path, NULL) : NULL;
}

void *tensormount_get_file(tensormount_editor *editor, const char *path, size_t *size)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *whole = live_path(&call, path);
    g_autoptr(GBytes) bytes = whole ? tm_path_read(editor->session->vfs, whole, MAX_FILE, &call.error) : NULL;
    if (!bytes) {
        g_prefix_error(&call.error, "%.200s: ", path ? path : "");
        return NULL;
    }
    tm_rerun_note_shown(&editor->rerun, TM_RERUN_FILE, path);
    const char *data = g_bytes_get_data(bytes, size);
    return g_string_free(g_string_new_len(data, (gssize)*size), FALSE);
}

int tensormount_put_file(tensormount_editor *editor, const char *path, const void *data, size_t size)
{
    g_auto(TmCall) call = tm_call_to_edit(editor);
    g_autofree char *whole = live_path(&call, path);
    g_autoptr(GBytes) bytes = g_bytes_new_static(data, size);
    if (whole && !editor->session->output->is_folder)
        tm_set_error(&call.error, EROFS, "only a model folder has such files; end the output with /");
    else if (whole && tm_rerun_check(&editor->rerun, TM_RERUN_FILE, path, false, &call.error) &&
             tm_path_write(editor->session->vfs, whole, &(TmFilling){bytes, .readers = ACCESSPERMS}, NULL,
                           &call.error))
        tm_rerun_note_changed(&editor->rerun, TM_RERUN_FILE, path);
    g_prefix_error(&call.error, "%.200s: ", path ? path : "");
    return call.error ? -1 : 0;
}
