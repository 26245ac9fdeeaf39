#include "tree/edit.h"

#include <errno.h>

#include "base/acl.h"
#include "journal/backlog.h"
#include "journal/queue.h"
#include "journal/snapshots.h"
#include "journal/versions.h"
#include "tree/guards.h"
#include "tree/spelling.h"

struct error *node_load(struct journal *journal, int64_t ino, struct node *node)
{
    return node_get(journal, ino, node) ? NULL : error_posix(ESTALE);
}

struct error *node_load_to_change(struct journal *journal, int64_t ino, struct node *node)
{
    TRY(node_load(journal, ino, node));
    return node_is_frozen(node) ? error_posix(EROFS) : check_outside_nested(journal, ino);
}

void node_save(struct journal *journal, const struct node *node)
{
    node_put(journal, node);
    if (!node->tx)
        dirty_mark(journal, node->ino);
}

bool node_moves_file_by_file(const struct store *store, const struct node *node)
{
    return S_ISDIR(node->mode) && !node->tx && !store_has(store, STORE_DIRECTORIES);
}

void node_inherit_acls(struct journal *journal, int64_t parent, struct node *node, uint32_t umask)
{
    if (S_ISLNK(node->mode))
        return;
    g_autoptr(GBytes) stored = xattr_get(journal, parent, XATTR_ACL_DEFAULT);
    if (!stored) {
        node->mode &= ~(umask & ACCESSPERMS);
        return;
    }
    g_autoptr(GBytes) acl = acl_for_default(stored), access = acl_beyond_mode(acl);
    node->mode &= ~ACCESSPERMS | acl_mode(acl);
    xattr_set(journal, node->ino, XATTR_ACL_ACCESS, access);
    if (S_ISDIR(node->mode))
        xattr_set(journal, node->ino, XATTR_ACL_DEFAULT, acl);
}

bool name_is_reserved(struct tree_name name)
{
    return name.parent == CLONES_INO ||
           (name.parent == ROOT_INO && g_str_equal(name.name, STORE_META));
}

struct error *name_check_new(struct journal *journal, struct tree_name name, struct node *parent)
{
    TRY(node_load_to_change(journal, name.parent, parent));
    if (!S_ISDIR(parent->mode))
        return error_posix(ENOTDIR);
    if (name_is_reserved(name))
        return error_posix(EPERM);
    g_autofree char *path = parent->nlink ? tree_path(journal, name.parent) : NULL;
    if (!path)
        return error_posix(ENOENT);
    return path_depth(path) >= MAX_NEW_DEPTH ? error_posix(ENAMETOOLONG) : NULL;
}

static void touch_parent(struct journal *journal, int64_t ino, int links, int64_t now)
{
    struct node parent;
    if (!node_get(journal, ino, &parent))
        return;
    parent.nlink = MAX(parent.nlink + links, 2);
    parent.mtime = parent.ctime = now ? now : parent.mtime;
    node_save(journal, &parent);
}

static void announce(struct journal *journal, struct tree_name name, const struct node *node)
{
    if (!tree_is_changed_behind_kernel(journal))
        return;
    tree_announce(journal, name.parent, name.name);
    tree_announce(journal, name.parent, NULL);
    tree_announce(journal, node->ino, NULL);
}

void name_add(struct tree *tree, struct tree_name name, const struct node *node, int64_t now)
{
    struct journal *journal = tree_journal(tree);
    const struct store *store = tree_store(tree);
    announce(journal, name, node);
    bool on_store = S_ISREG(node->mode) || S_ISDIR(node->mode);
    g_autofree char *alias =
        on_store ? spelling_alias(journal, store, name.parent, name.name) : NULL;
    entry_put(journal, &(struct entry){name.parent, node->ino, (char *)name.name, alias},
              on_store && store_has(store, STORE_FOLDS));
    if (node_moves_file_by_file(store, node))
        queue_count_below(journal, node->ino);
    touch_parent(journal, name.parent, S_ISDIR(node->mode), now);
}

void name_remove(struct journal *journal, struct tree_name name, const struct node *node,
                 int64_t now)
{
    announce(journal, name, node);
    entry_delete(journal, name.parent, name.name);
    touch_parent(journal, name.parent, -S_ISDIR(node->mode), now);
}

void name_unlink(struct journal *journal, const struct actor *actor, struct tree_name name,
                 struct node *node, const char *detail)
{
    g_autofree char *path = event_path(journal, name);
    node->ctime = clock_wall();
    node->nlink = S_ISDIR(node->mode) ? 0 : node->nlink - 1;
    name_remove(journal, name, node, node->ctime);
    node_save(journal, node);
    emit(journal, actor, node,
         (struct event){
             .op = S_ISDIR(node->mode) ? "rmdir" : "unlink", .path = path, .detail = detail});
}

char *event_path(struct journal *journal, struct tree_name name)
{
    g_autofree char *parent = tree_path(journal, name.parent);
    return parent ? g_strconcat("/", parent, *parent ? "/" : "", name.name, NULL) : NULL;
}

char *event_path_of(struct journal *journal, int64_t ino)
{
    g_autofree char *path = tree_path(journal, ino);
    return path ? g_strconcat("/", path, NULL) : NULL;
}

void emit(struct journal *journal, const struct actor *actor, const struct node *node,
          struct event event)
{
    if (!event.path || node->tx)
        return;
    struct version version = {0};
    if (node->version)
        version_get(journal, node->version, &version);
    event.ino = node->ino;
    event.version = node->version;
    event.size = version.size;
    event.sha256 = version.sha256.hex;
    event.has_actor = actor != NULL;
    if (actor)
        event.actor = *actor;
    event_add(journal, &event);
}
