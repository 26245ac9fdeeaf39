/* Stores POSIX ACLs. */
#include "base/acl.h"
#include "fs/attributes.h"
#include "fs/order.h"

static GBytes *acl_of(const struct fs *fs, struct journal *journal, int64_t ino, const char *name)
{
    struct node node;
    g_autoptr(GBytes) stored = xattr_get(journal, ino, name);
    if (g_str_equal(name, XATTR_ACL_DEFAULT))
        return stored ? acl_for_default(stored) : NULL;
    if (!stored && !tree_has_interim_acl(fs->tree, ino))
        return NULL;
    node_get(journal, ino, &node);
    return acl_for_access(stored, node.mode);
}

struct error *fs_get_acl(const struct fs *fs, int64_t id, const char *name, GBytes **acl)
{
    struct journal *journal = tree_enter_to_read(fs->tree);
    *acl = acl_of(fs, journal, inodes_number(fs->inodes, id), name);
    return journal_leave(journal, NULL);
}

/* As on ext4, it is no change to set what is there, or to remove what is not. cp -a does both. */
static void store_acl(const struct fs *fs, const struct actor *actor, struct node *node,
                      const char *name, GBytes *acl)
{
    g_autoptr(GBytes) old = xattr_get(fs->journal, node->ino, name);
    if (old && acl ? !g_bytes_equal(old, acl) : old != acl)
        store_xattr(fs, actor, node, name, acl);
}

static struct error *set_acl(const struct fs *fs, const struct actor *actor, int64_t ino,
                             const char *name, GBytes *acl, bool keep_setgid)
{
    struct node node;
    TRY(node_load_to_change(fs->journal, ino, &node));
    if (g_str_equal(name, XATTR_ACL_DEFAULT)) {
        store_acl(fs, actor, &node, name, acl);
        return NULL;
    }
    g_autoptr(GBytes) stored = acl_beyond_mode(acl);
    store_acl(fs, actor, &node, name, stored);
    tree_end_interim_acl(fs->tree, ino);
    uint32_t old_mode = node.mode;
    if (acl)
        node.mode = (old_mode & ~(ACCESSPERMS | (keep_setgid ? 0 : S_ISGID))) | acl_mode(acl);
    return node.mode == old_mode ? NULL : set_attributes(fs, actor, ino, SET_MODE, &node);
}

struct error *fs_set_acl(const struct fs *fs, const struct actor *actor, int64_t id,
                         const char *name, GBytes *acl, bool keep_setgid)
{
    TRY(tree_check_writable(fs->tree));
    if (acl && !acl_is_valid(acl))
        return error_posix(EINVAL);
    /* What lies in the directory already must not be found later, and then inherit. */
    if (acl && g_str_equal(name, XATTR_ACL_DEFAULT))
        TRY(listings_visit(fs->listings, id));
    TRY(order_enter_to_change(fs, id));
    return journal_leave(fs->journal, set_acl(fs, actor, id, name, acl, keep_setgid));
}
