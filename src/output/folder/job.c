#include "output/folder/job.h"

#include "output/replace.h"

bool tm_job_write(const TmFolderJob *job, const TmNewFile *file, TmLabel label, GError **error)
{
    const TmOutput *output = job->folder->output;
    g_autofree char *path = g_build_filename(job->next, file->path, NULL);
    g_autoptr(TmImage) image = tm_layout_image(job->folder->layout, file, error);
    g_ptr_array_add(job->folder->fresh, g_strdup(file->path));
    job->progress->total += file->range.size;
    return image &&
           tm_make_parents(job->next, file->path, tm_model_folder_readers,
                           tm_layout_model(job->folder->layout), error) &&
           tm_write_replacement(path, output, file->path, image, file->readers, job->progress, error) &&
           tm_claims_expect(output->claims, file->path, path, label, error);
}

bool tm_job_holds_text(const TmFolderJob *job, const char *name, GBytes *text)
{
    const TmOutput *output = job->folder->output;
    g_autofree char *path = g_build_filename(output->path, name, NULL);
    g_autoptr(GBytes) present =
        output->updating ? tm_read_whole(path, g_bytes_get_size(text), "another text", NULL) : NULL;
    return present && g_bytes_equal(present, text);
}

bool tm_job_drop_if_ours(const TmFolderJob *job, const char *path, GError **error)
{
    TmOwner owner = TM_OWNER_NOBODY;
    if (!tm_claims_owner(job->folder->output->claims, path, &owner, error))
        return false;
    if (owner == TM_OWNER_US)
        g_ptr_array_add(job->folder->stale, g_strdup(path));
    return true;
}
