/* The small steps that every change of the tree is made of. */
#include <limits.h>
#include <string.h>

#include "base/path.h"
#include "base/patience.h"
#include "fs/internal.h"
#include "spelling/spelling.h"

/* A store that is down or stalled holds no writer up: the backlog then grows on. */
#define STALLED_AFTER (3 * SECOND)

struct error *node_load(struct fs *fs, int64_t ino, struct node *node)
{
    return node_get(fs->journal, ino, node) ? NULL : error_posix(ESTALE);
}

struct error *node_load_to_change(struct fs *fs, int64_t ino, struct node *node)
{
    TRY(node_load(fs, ino, node));
    return node_is_frozen(node) ? error_posix(EROFS) : check_outside_nested(fs, ino);
}

void node_save(struct fs *fs, const struct node *node)
{
    node_put(fs->journal, node);
    if (!node->tx)
        dirty_mark(fs->journal, node->ino);
}

struct error *check_writable(const struct fs *fs)
{
    return fs->frozen ? error_posix(EROFS) : NULL;
}

void await_publisher(struct fs *fs)
{
    if (dirty_uncut(fs->journal) < DIRTY_TOO_MANY)
        return;
    struct patience patience = patience_begin(NEVER);
    AUTO_ERROR *interrupted = NULL;
    while (dirty_uncut(fs->journal) >= DIRTY_TOO_MANY && !fs->frozen &&
           clock_steady() - content_last_progress(fs->content) < STALLED_AFTER &&
           !(interrupted = patience_check(&patience)))
        journal_wait(fs->journal, &fs->changed, patience_next_check());
}

struct error *visit_parent(struct fs *fs, struct fs_name name)
{
    if (strlen(name.name) > NAME_MAX)
        return error_posix(ENAMETOOLONG);
    if (!path_name_is_safe(name.name))
        return error_posix(EINVAL);
    return listing_visit(fs, name.parent);
}

bool is_reserved(struct fs_name name)
{
    return name.parent == CLONES_INO ||
           (name.parent == ROOT_INO && g_str_equal(name.name, STORE_META));
}

struct error *check_same_tree(struct fs *fs, const struct node *node, int64_t directory)
{
    struct node parent;
    TRY(node_load(fs, directory, &parent));
    return parent.tx == node->tx ? NULL : error_posix(EXDEV);
}

struct error *check_new_name(struct fs *fs, struct fs_name name)
{
    struct node parent;
    TRY(node_load_to_change(fs, name.parent, &parent));
    if (!S_ISDIR(parent.mode))
        return error_posix(ENOTDIR);
    if (is_reserved(name))
        return error_posix(EPERM);
    g_autofree char *path = parent.nlink ? tree_path(fs->journal, name.parent) : NULL;
    if (!path)
        return error_posix(ENOENT);
    return path_depth(path) >= MAX_NEW_DEPTH ? error_posix(ENAMETOOLONG) : NULL;
}

static void touch_parent(struct fs *fs, int64_t ino, int links, int64_t now)
{
    struct node parent;
    if (!node_get(fs->journal, ino, &parent))
        return;
    parent.nlink = MAX(parent.nlink + links, 2);
    parent.mtime = parent.ctime = now ? now : parent.mtime;
    node_save(fs, &parent);
}

static void announce(struct fs *fs, struct fs_name name, const struct node *node)
{
    if (!fs->behind_kernel)
        return;
    tree_announce(fs->journal, name.parent, name.name);
    tree_announce(fs->journal, name.parent, NULL);
    tree_announce(fs->journal, node->ino, NULL);
}

void name_add(struct fs *fs, struct fs_name name, const struct node *node, int64_t now)
{
    announce(fs, name, node);
    bool on_store = S_ISREG(node->mode) || S_ISDIR(node->mode);
    g_autofree char *alias =
        on_store ? spelling_alias(fs->journal, fs->store, name.parent, name.name) : NULL;
    entry_put(fs->journal, &(struct entry){name.parent, node->ino, (char *)name.name, alias},
              on_store && store_has(fs->store, STORE_FOLDS));
    touch_parent(fs, name.parent, S_ISDIR(node->mode), now);
}

void name_remove(struct fs *fs, struct fs_name name, const struct node *node, int64_t now)
{
    announce(fs, name, node);
    entry_delete(fs->journal, name.parent, name.name);
    touch_parent(fs, name.parent, -S_ISDIR(node->mode), now);
}

void name_unlink(struct fs *fs, const struct actor *actor, struct fs_name name, struct node *node,
                 const char *detail)
{
    g_autofree char *path = event_path(fs, name);
    node->ctime = clock_wall();
    node->nlink = S_ISDIR(node->mode) ? 0 : node->nlink - 1;
    name_remove(fs, name, node, node->ctime);
    node_save(fs, node);
    emit(fs, actor, node,
         (struct event){
             .op = S_ISDIR(node->mode) ? "rmdir" : "unlink", .path = path, .detail = detail});
}

char *event_path(struct fs *fs, struct fs_name name)
{
    g_autofree char *parent = tree_path(fs->journal, name.parent);
    return parent ? g_strconcat("/", parent, *parent ? "/" : "", name.name, NULL) : NULL;
}

char *event_path_of(struct fs *fs, int64_t ino)
{
    g_autofree char *path = tree_path(fs->journal, ino);
    return path ? g_strconcat("/", path, NULL) : NULL;
}

int64_t emit(struct fs *fs, const struct actor *actor, const struct node *node, struct event event)
{
    if (!event.path || node->tx)
        return 0;
    struct version version = {0};
    if (node->version)
        version_get(fs->journal, node->version, &version);
    event.ino = node->ino;
    event.version = node->version;
    event.size = version.size;
    event.sha256 = version.sha256.hex;
    event.has_actor = actor != NULL;
    if (actor)
        event.actor = *actor;
    return event_add(fs->journal, &event);
}
