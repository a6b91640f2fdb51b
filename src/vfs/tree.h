/* The tree: nodes and their names. Nothing here touches the disk or the journal. */
#pragma once

#include "source/discover.h"
#include "stage/blob.h"
#include "vfs/live/shown.h"
#include "vfs/origin.h"

enum { TM_ROOT = 1, TM_MAX_SPARES = 4 };

typedef uint64_t TmIno;
typedef struct TmNode TmNode;

/* Whether this is the number of a node that was made in the live model. Such nodes change of their own
 * accord. */
static inline bool tm_ino_is_live(TmIno ino)
{
    return ino & TM_LIVE_ROOT;
}

typedef struct {
    mode_t mode;
    uid_t uid;
    gid_t gid;
    struct timespec atime;
    struct timespec mtime;
    struct timespec ctime;
} TmAttrs;

/* What a file holds: its blob if it has one, or else its origin. Where the blob is no good, the
 * archive gets the first spare that is, or else the origin. */
typedef struct {
    TmOrigin origin;
    bool lapsed; /* the spares and the origin were removed long ago, and count only after a crash */
    TmBlob *blob;
    TmBlob *spares[TM_MAX_SPARES]; /* the newest first, then NULL */
    const TmDtype *replaces;
} TmContent;

/* Take and give back a reference to each of its blobs. */
void tm_content_ref(const TmContent *content);
void tm_content_unref(const TmContent *content);

/* Puts `newest` (or NULL) first among the spares. Of the others it keeps what a power cut could need: the
 * newest that is promised, and any newer that are about to be. Changes no references. */
void tm_spares_renew(TmContent *content, TmBlob *newest);

/* The same, but it keeps all others. If there is no room, the second oldest goes. */
void tm_spares_push(TmContent *content, TmBlob *newest);

/* What an untouched node does without, so that millions of them stay small. */
typedef struct {
    TmAttrs attrs;
    TmContent content;
    TmShown *shown;
    char *refusal;   /* why a write failed, until that is made good */
    GArray *listing; /* of a large folder: the children's numbers in natural order, until they change */
    unsigned writers;
    bool busy;
    bool lost;       /* that write was of a mapping */
    bool name_lasts; /* in the kernel */
    bool written;    /* since it was last opened */
    bool first_name; /* this mount made it, and it has not been renamed */
} TmDetail;

struct TmNode {
    const char *name;
    TmNode *parent; /* NULL for the root and for a removed node */
    TmDetail *detail;
    uint32_t ino;
    uint32_t previous; /* its neighbours by number, or 0 */
    uint32_t next;
    uint32_t refs; /* its name, lookups and handles. At its largest value it stays there */
    union {
        TmOrigin origin; /* of a file with no detail */
        uint32_t first_child;
    };
    unsigned subfolders : 28;
    bool born_live : 1;
    bool folder : 1;
    bool owns_name : 1;
    bool opened : 1;
};

typedef struct {
    const TmOrigins *origins;
    TmNames names; /* how its paths spell those of tensors */
    TmArena arena;
    TmAttrs defaults;
    TmNode *root;
    TmNode *live;        /* the live model, which has its name in the root but is none of its children */
    GHashTable *entries; /* nodes, by parent and name */

    /* The source's nodes lie in slabs, and have no references once gone. Later ones are allocated one by one.
     */
    GPtrArray *slabs;
    uint32_t first_later; /* the number of the first later one */
    GPtrArray *later;     /* NULL once gone */
} TmTree;

/* The tree of a source. `names` is NULL, or from tm_selection_names. With `split`, as for --tree. Fails if
 * its names make too many folders. */
TmTree *tm_tree_new(const TmOrigins *origins, const char *const *names, bool split, GError **error);
void tm_tree_free(TmTree *tree);

/* NULL if there is none. */
TmNode *tm_node_get(const TmTree *tree, TmIno ino);
TmNode *tm_node_child(const TmTree *tree, const TmNode *parent, const char *name);

/* The one at this path below a folder, which may be NULL. */
TmNode *tm_node_at(const TmTree *tree, const TmNode *folder, const char *path);

/* Whether it is the live model or lies in it. */
bool tm_node_is_live(const TmNode *node);

/* Makes a node under a name that is free. */
TmNode *tm_node_add(TmTree *tree, TmNode *parent, const char *name, bool folder);

/* The folder in which `path` ends, below `folder`, made if need be. A file in the way is removed with
 * `force`, and gives NULL without. */
TmNode *tm_node_make_way(TmTree *tree, TmNode *folder, const char *path, bool force);

/* Gives it a name that is free. */
void tm_node_move(TmTree *tree, TmNode *node, TmNode *parent, const char *name);

/* Takes its name away. It must have no children. */
void tm_node_remove(TmTree *tree, TmNode *node);
void tm_node_remove_children(TmTree *tree, TmNode *folder);
void tm_node_unref(TmTree *tree, TmNode *node, uint64_t count);

static inline void tm_node_ref(TmNode *node)
{
    node->refs += node->refs < UINT32_MAX;
}

static inline TmIno tm_node_number(const TmNode *node)
{
    return node->ino | (node->born_live ? TM_LIVE_ROOT : 0);
}

static inline bool tm_node_has_children(const TmNode *node)
{
    return node->folder && node->first_child;
}

static inline bool tm_node_linked(const TmNode *node)
{
    return node->parent || node->ino == TM_ROOT;
}

/* Whether `node` is `folder` or lies below it. */
bool tm_node_within(const TmNode *node, const TmNode *folder);

/* The next node of the whole tree, parents before their children and the live model last; NULL after the
 * last. */
TmNode *tm_node_next(const TmTree *tree, const TmNode *node);

/* The path from the root, and on to `name` unless that is NULL. */
char *tm_node_path(const TmNode *node, const char *name);

/* Likewise, but from the live model for a node in it: a companion's path in the model. */
char *tm_node_model_path(const TmNode *node, const char *name);

/* The tensor that its path spells. */
char *tm_node_tensor_name(TmTree *tree, const TmNode *node, GError **error);

TmDetail *tm_node_detail(TmTree *tree, TmNode *node);
TmAttrs tm_node_attrs(const TmTree *tree, const TmNode *node);
TmContent tm_node_content(const TmNode *node);

/* What it shows if that is its content, or else NULL. */
static inline TmShown *tm_node_shown(const TmNode *node)
{
    return node->detail && !node->detail->content.blob ? node->detail->shown : NULL;
}

/* Whether it is a companion that is not there now, and so has no name for users. */
static inline bool tm_node_is_absent(const TmNode *node)
{
    return tm_node_shown(node) && tm_node_shown(node)->absent;
}

/* Takes its own references to the blobs. */
void tm_node_set_content(TmTree *tree, TmNode *node, TmContent content);

uint64_t tm_node_size(const TmTree *tree, const TmNode *node);
void tm_node_stat(const TmTree *tree, const TmNode *node, struct stat *st);
