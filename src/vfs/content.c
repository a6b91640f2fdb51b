#include "vfs/content.h"

#include "format/config.h"
#include "format/metadata.h"
#include "format/text.h"

#include <inttypes.h>
#include <string.h>

#define TO_ACCEPT "(if it is right, 'touch' it in the mount or copy it in again)"

/* The largest tokenizers have a sixth of this. */
enum { MAX_CHECKED_JSON = 256 << 20 };

TmRole tm_role_at(const TmVfs *vfs, const TmNode *parent, const char *name)
{
    if (tm_names_is_litter(name))
        return TM_ROLE_SCRATCH;
    if (tm_node_is_live(parent))
        return tm_has_extension(name, ".json") ? TM_ROLE_CONFIG : TM_ROLE_COMPANION;
    if (tm_names_is_tensor(name))
        return TM_ROLE_TENSOR;
    g_autofree char *path = strcmp(name, TM_METADATA_FILE) == 0 ? tm_node_path(parent, name) : NULL;
    int place = path ? tm_checkpoint_place(vfs->source, path) : -1;
    bool own = place >= 0 &&
               strcmp(path + strlen(tm_checkpoint_component(vfs->source, (size_t)place)->prefix), name) == 0;
    return own ? TM_ROLE_METADATA : TM_ROLE_SCRATCH;
}

TmRole tm_role_of(const TmVfs *vfs, const TmNode *node)
{
    return node->parent && !node->folder ? tm_role_at(vfs, node->parent, node->name) : TM_ROLE_SCRATCH;
}

static TmVerdict judge_tensor(TmBlob *blob, const TmDtype *replaces, GError **why)
{
    if (!tm_blob_parse(blob, why))
        return TM_VERDICT_UNKNOWN;
    if (blob->header != TM_NPY_OK) {
        g_propagate_error(why, g_error_copy(blob->npy_problem));
        return blob->header == TM_NPY_BAD ? TM_VERDICT_REFUSED : TM_VERDICT_WANTING;
    }
    if (!tm_npy_check_type(&blob->npy, replaces, why))
        return TM_VERDICT_REFUSED;
    return tm_npy_check_size(&blob->npy, blob->size, why) ? TM_VERDICT_GOOD : TM_VERDICT_WANTING;
}

static TmVerdict judge_metadata(TmBlob *blob, GError **why)
{
    if (!tm_blob_parse_metadata(blob, why))
        return TM_VERDICT_UNKNOWN;
    if (blob->metadata)
        return TM_VERDICT_GOOD;
    tm_set_error(why, EINVAL, "invalid metadata: %s", blob->metadata_problem->message);
    return TM_VERDICT_WANTING;
}

static TmVerdict judge_config(TmBlob *blob, GError **why)
{
    if (!blob->checked && blob->size <= MAX_CHECKED_JSON) {
        g_autoptr(GBytes) text = tm_file_read_bytes(blob->file, blob->size, 0, why);
        if (!text)
            return TM_VERDICT_UNKNOWN;
        tm_config_check(text, &blob->json_problem);
        blob->checked = true;
    }
    if (blob->json_problem)
        tm_set_error(why, EINVAL, "invalid JSON: %s", blob->json_problem->message);
    return blob->json_problem ? TM_VERDICT_WANTING : TM_VERDICT_GOOD;
}

static TmVerdict judge_blob(TmContent content, TmRole role, GError **why)
{
    if (role == TM_ROLE_TENSOR)
        return judge_tensor(content.blob, content.replaces, why);
    if (role == TM_ROLE_METADATA)
        return judge_metadata(content.blob, why);
    return role == TM_ROLE_CONFIG ? judge_config(content.blob, why) : TM_VERDICT_GOOD;
}

TmVerdict tm_judge(TmContent content, TmRole role, GError **why)
{
    if (role == TM_ROLE_SCRATCH) {
        tm_set_error(why, EINVAL, "a scratch file: only NAME" TM_NPY_SUFFIX " is a tensor");
        return TM_VERDICT_WANTING;
    }
    if (!content.blob) {
        if ((role == TM_ROLE_TENSOR && content.origin.kind == TM_ORIGIN_TENSOR) ||
            (role == TM_ROLE_METADATA && content.origin.kind == TM_ORIGIN_METADATA) ||
            (role >= TM_ROLE_COMPANION && content.origin.kind == TM_ORIGIN_COMPANION))
            return TM_VERDICT_GOOD;
        const char *wanted = role == TM_ROLE_METADATA ? "not JSON" : "not a file that was written here";
        tm_set_error(why, EINVAL, "%s", role == TM_ROLE_TENSOR ? "not a .npy file" : wanted);
        return TM_VERDICT_REFUSED;
    }
    const TmBlob *blob = content.blob;
    if (blob->state == TM_BLOB_DAMAGED) {
        bool overwritten = blob->stub && blob->stub->lost && blob->stub->slot->pile->sealed;
        tm_set_error(why, EIO, "%s; write the whole file again",
                     overwritten ? TM_STUB_OVERWRITTEN : "a write into it failed");
        return TM_VERDICT_WANTING;
    }
    TmVerdict verdict = judge_blob(content, role, why);
    if (verdict != TM_VERDICT_GOOD)
        return verdict;
    if (blob->state == TM_BLOB_UNFINISHED)
        tm_set_error(why, EINVAL,
                     "unfinished: it was still being written when a mount ended, or lost data in a "
                     "power cut " TO_ACCEPT);
    else if (tm_blob_has_gaps(blob))
        tm_set_error(why, EINVAL,
                     "unfinished: it has bytes that nobody wrote, from %" PRIu64 " on " TO_ACCEPT,
                     blob->written.prefix);
    else if (blob->state == TM_BLOB_FILLING && role >= TM_ROLE_COMPANION)
        tm_set_error(why, EBUSY, "unfinished: it is still open for writing");
    else
        return TM_VERDICT_GOOD;
    return TM_VERDICT_WANTING;
}

/* Whether a plan may yet leave a good blob out, as values over scaled codes. What it replaced must then stay.
 */
static bool is_in_doubt(const TmVfs *vfs, TmContent content, TmRole role)
{
    const TmDtype *codes = content.replaces;
    const TmTensor *origin = tm_origin_tensor(vfs->origins, content.origin);
    if (role != TM_ROLE_TENSOR || !vfs->source->has_codes || !codes ||
        (tm_dtype_castable(codes) && !(origin && origin->codes)))
        return false;
    return content.blob->npy.tensor.dtype != codes && !tm_known_exact(&content.blob->exactness, codes);
}

/* The type that a good blob hands on to the file that replaces it. */
static const TmDtype *type_handed_on(const TmVfs *vfs, TmContent content)
{
    const TmNpy *npy = &content.blob->npy;
    const TmDtype *type = npy->tensor.dtype;
    if (npy->mark && !(tm_casts_keep(vfs->config.casts, true) && content.replaces))
        return npy->mark;
    if (content.replaces && content.replaces->kind == TM_KIND_FLOAT)
        return tm_dtype_castable(type) ? content.replaces : type;
    return content.replaces && vfs->source->has_codes && type->bits >= content.replaces->bits
               ? content.replaces
               : type;
}

bool tm_content_fallback(const TmVfs *vfs, TmContent old, TmRole role, TmContent *fallback, GError **error)
{
    const TmTensor *tensor = old.blob ? NULL : tm_origin_tensor(vfs->origins, old.origin);
    *fallback = (TmContent){.replaces = tensor ? tensor->dtype : old.replaces};
    if (role == TM_ROLE_SCRATCH)
        return true;
    fallback->origin = old.origin;
    fallback->lapsed = old.lapsed;
    memcpy(fallback->spares, old.spares, sizeof old.spares);
    if (!old.blob || old.blob->state < TM_BLOB_WHOLE)
        return true;
    g_autoptr(GError) why = NULL;
    TmVerdict verdict = tm_judge(old, role, &why);
    if (verdict == TM_VERDICT_UNKNOWN) {
        g_propagate_error(error, g_steal_pointer(&why));
        return false;
    }
    if (verdict == TM_VERDICT_GOOD) {
        (is_in_doubt(vfs, old, role) ? tm_spares_push : tm_spares_renew)(fallback, old.blob);
        fallback->lapsed = false;
        fallback->replaces = role == TM_ROLE_TENSOR ? type_handed_on(vfs, old) : NULL;
    }
    return true;
}

void tm_content_drop_spares(TmVfs *vfs, TmNode *node)
{
    TmContent content = tm_node_content(node);
    const TmBlob *blob = content.blob;
    if (!content.spares[0] || !blob || blob->state < TM_BLOB_WHOLE || node->detail->busy ||
        (node->detail->writers > 0 && !tm_blob_is_promised(blob)) ||
        tm_judge(content, tm_role_of(vfs, node), NULL) != TM_VERDICT_GOOD ||
        is_in_doubt(vfs, content, tm_role_of(vfs, node)))
        return;
    /* A resume passes over a spare whose file is gone, so this needs no record. */
    if (tm_blob_is_promised(blob))
        memset((void *)content.spares, 0, sizeof content.spares);
    else
        tm_spares_renew(&content, NULL);
    tm_node_set_content(vfs->tree, node, content);
}
