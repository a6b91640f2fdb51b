#include "vfs/live/shown.h"

#include "stage/blob.h"

void tm_plan_let_go(TmPlan *plan)
{
    for (guint i = 0; i < plan->versions->len; i++) {
        TmBlob *blob = plan->versions->pdata[i];
        blob->pins -= plan->pledged;
        tm_blob_let_go(blob);
    }
    g_ptr_array_set_size(plan->versions, 0);
}

void tm_plan_drop(TmPlan *plan)
{
    if (plan->refs == 1)
        tm_plan_let_go(plan);
    tm_plan_unref(plan);
}

void tm_shown_set(TmShown *shown, TmNewFile *file, TmPlan *plan)
{
    g_clear_pointer(&shown->file, tm_new_file_unref);
    g_clear_pointer(&shown->plan, tm_plan_drop);
    shown->file = file ? tm_new_file_ref(file) : NULL;
    shown->plan = plan ? tm_plan_ref(plan) : NULL;
}

void tm_shown_free(TmShown *shown)
{
    tm_shown_set(shown, NULL, NULL);
    g_free(shown->path);
    g_free(shown);
}
