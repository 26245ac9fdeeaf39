#include "tree/permissions.h"

#include <errno.h>
#include <string.h>

#include "base/acl.h"
#include "base/path.h"
#include "base/scope.h"
#include "journal/clones.h"

bool guest_owns(const struct guest *guest, const struct node *node)
{
    return !guest || guest->uid == node->uid;
}

bool guest_is_in_group(const struct guest *guest, uint32_t gid)
{
    if (!guest || guest->gid == gid)
        return true;
    for (unsigned i = 0; guest->groups && i < guest->groups->len; i++)
        if (g_array_index(guest->groups, uint32_t, i) == gid)
            return true;
    return false;
}

/* A group may have fewer rights than others have, so unknown groups must not count as none. */
static enum membership membership_of(const void *context, uint32_t gid)
{
    const struct guest *guest = context;
    return guest_is_in_group(guest, gid) ? MEMBER : guest->groups ? NO_MEMBER : MAYBE_MEMBER;
}

bool guest_may(struct journal *journal, const struct guest *guest, const struct node *node,
               unsigned rights)
{
    if (guest_owns(guest, node))
        return !guest || !(rights & ~(node->mode >> 6));
    /* Linux ignores an ACL whose mask is empty. */
    g_autoptr(GBytes) stored =
        node->mode & S_IRWXG ? xattr_get(journal, node->ino, XATTR_ACL_ACCESS) : NULL;
    g_autoptr(GBytes) acl = acl_for_access(stored, node->mode);
    return acl_grants(acl, node->gid, (struct acl_asker){guest->uid, membership_of, guest}, rights);
}

bool guest_passes_sticky(const struct guest *guest, const struct node *directory,
                         const struct node *node)
{
    return !(directory->mode & S_ISVTX) || guest_owns(guest, directory) || guest_owns(guest, node);
}

static bool is_start(struct journal *journal, const struct guest *guest,
                     const struct node *directory, enum way way)
{
    if (g_hash_table_contains(way == WAY_TO_CHANGE ? guest->writable : guest->visible,
                              KEY(directory->ino)))
        return true;
    return directory->tx == directory->ino && clone_is_of(journal, directory->tx, guest->uid);
}

bool guest_may_enter(struct journal *journal, const struct guest *guest, int64_t directory,
                     enum way way)
{
    struct node node;
    for (int depth = 0; guest; depth++, directory = tree_parent(journal, directory)) {
        if (depth > TREE_MAX_DEPTH || !node_get(journal, directory, &node) ||
            !guest_may(journal, guest, &node, way == WAY_TO_LIST ? R_OK | X_OK : X_OK))
            return false;
        if (is_start(journal, guest, &node, way))
            break;
    }
    return true;
}

static struct node nearest_directory_above(struct journal *journal, const char *path)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    struct node directory, next;
    node_get(journal, ROOT_INO, &directory);
    for (char **name = names; *name && name[1]; name++, directory = next)
        if (!node_get(journal, entry_find(journal, directory.ino, *name), &next) ||
            !S_ISDIR(next.mode))
            break;
    return directory;
}

static struct error *denied(const char *path)
{
    return error_system(EACCES, "/%s", path);
}

/* What a way begins at needs no right on its parent. */
struct error *check_way(struct journal *journal, const struct guest *guest, const char *path,
                        enum way way)
{
    struct node node;
    if (!guest || (node_get(journal, tree_resolve(journal, path), &node) &&
                   is_start(journal, guest, &node, way)))
        return NULL;
    return guest_may_enter(journal, guest, nearest_directory_above(journal, path).ino, way)
               ? NULL
               : denied(path);
}

struct error *check_access(struct journal *journal, const struct guest *guest, const char *path,
                           unsigned rights)
{
    struct node node;
    TRY(check_way(journal, guest, path, rights & W_OK ? WAY_TO_CHANGE : WAY_TO_LOOK));
    return guest && node_get(journal, tree_resolve(journal, path), &node) &&
                   !guest_may(journal, guest, &node, rights)
               ? denied(path)
               : NULL;
}

struct error *check_may_place(struct journal *journal, const struct guest *guest, const char *path,
                              struct node *directory)
{
    struct node above = nearest_directory_above(journal, path);
    if (directory)
        *directory = above;
    return guest_may_enter(journal, guest, above.ino, WAY_TO_CHANGE) &&
                   guest_may(journal, guest, &above, W_OK | X_OK)
               ? NULL
               : denied(path);
}

static bool may_below(struct journal *journal, const struct guest *guest, int64_t ino,
                      unsigned rights)
{
    struct node node;
    if (ino == CLONES_INO || !node_get(journal, ino, &node) || !S_ISDIR(node.mode))
        return true;
    g_autoptr(GPtrArray) entries = entries_in(journal, ino, "", -1);
    if (!guest_may(journal, guest, &node, R_OK) ||
        (entries->len > 0 && !guest_may(journal, guest, &node, rights)))
        return false;
    FOR_EACH(struct entry, entry, entries)
        if (!may_below(journal, guest, entry->ino, rights))
            return false;
    return true;
}

struct error *check_below(struct journal *journal, const struct guest *guest, const char *path,
                          unsigned rights)
{
    return !guest || may_below(journal, guest, tree_resolve(journal, path), rights)
               ? NULL
               : error_system(EACCES, "a directory at or below /%s", path);
}

void guest_cut_path(struct journal *journal, const struct guest *guest, int64_t top, char *path)
{
    struct node node;
    for (char *name = path; *name && node_get(journal, top, &node) && S_ISDIR(node.mode);) {
        if (!guest_owns(guest, &node) && !guest_may(journal, guest, &node, R_OK | X_OK)) {
            name[name == path ? 0 : -1] = '\0';
            return;
        }
        g_autofree char *child = g_strndup(name, strcspn(name, "/"));
        top = entry_find(journal, top, child);
        name += strlen(child) + (name[strlen(child)] == '/');
    }
}
