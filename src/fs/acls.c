#include "fs/acls.h"

#include "fs/fading.h"
#include "fs/internal.h"

static GBytes *acl_of(struct fs *fs, int64_t ino, const char *name)
{
    struct node node;
    g_autoptr(GBytes) stored = xattr_get(fs->journal, ino, name);
    if (g_str_equal(name, XATTR_ACL_DEFAULT))
        return stored ? acl_for_default(stored) : NULL;
    if (!stored && !acl_is_fading(fs, ino))
        return NULL;
    node_get(fs->journal, ino, &node);
    return acl_for_access(stored, node.mode);
}

struct error *fs_get_acl(struct fs *fs, int64_t id, const char *name, GBytes **acl)
{
    journal_enter(fs->journal);
    *acl = acl_of(fs, id_to_ino(fs, id), name);
    return journal_leave(fs->journal, NULL);
}

/* What is stored of an access ACL: all that the mode does not say. NULL if that is nothing. */
static GBytes *beyond_mode(GBytes *acl)
{
    return acl && acl_is_extended(acl) ? acl_for_access(acl, 0) : NULL;
}

/* As on ext4, it is no change to set what is there, or to remove what is not. cp -a does both. */
static void store_acl(struct fs *fs, const struct actor *actor, struct node *node, const char *name,
                      GBytes *acl)
{
    g_autoptr(GBytes) old = xattr_get(fs->journal, node->ino, name);
    if (old && acl ? !g_bytes_equal(old, acl) : old != acl)
        store_xattr(fs, actor, node, name, acl);
}

static struct error *set_access_acl(struct fs *fs, const struct actor *actor, struct node *node,
                                    GBytes *acl, bool keep_setgid)
{
    g_autoptr(GBytes) stored = beyond_mode(acl);
    store_acl(fs, actor, node, XATTR_ACL_ACCESS, stored);
    fading_forget(fs, node->ino);
    uint32_t old_mode = node->mode;
    if (acl)
        node->mode = (old_mode & ~(ACCESSPERMS | (keep_setgid ? 0 : S_ISGID))) | acl_mode(acl);
    return node->mode == old_mode ? NULL : set_attributes(fs, actor, node->ino, SET_MODE, node);
}

static struct error *set_acl(struct fs *fs, const struct actor *actor, int64_t ino,
                             const char *name, GBytes *acl, bool keep_setgid)
{
    struct node node;
    bool is_default = g_str_equal(name, XATTR_ACL_DEFAULT);
    await_publisher(fs);
    /* What lies in the directory already must not be found later, and then inherit. */
    if (is_default && acl)
        TRY(listing_visit(fs, ino));
    TRY(node_load_to_change(fs, ino, &node));
    if (!is_default)
        return set_access_acl(fs, actor, &node, acl, keep_setgid);
    store_acl(fs, actor, &node, name, acl);
    return NULL;
}

struct error *fs_set_acl(struct fs *fs, const struct actor *actor, int64_t id, const char *name,
                         GBytes *acl, bool keep_setgid)
{
    TRY(check_writable(fs));
    if (acl && !acl_is_valid(acl))
        return error_posix(EINVAL);
    journal_enter(fs->journal);
    return journal_leave(fs->journal, set_acl(fs, actor, id, name, acl, keep_setgid));
}

void acls_inherit(struct journal *journal, int64_t parent, struct node *node, uint32_t umask)
{
    if (S_ISLNK(node->mode))
        return;
    g_autoptr(GBytes) stored = xattr_get(journal, parent, XATTR_ACL_DEFAULT);
    if (!stored) {
        node->mode &= ~(umask & ACCESSPERMS);
        return;
    }
    g_autoptr(GBytes) acl = acl_for_default(stored), access = beyond_mode(acl);
    node->mode &= ~ACCESSPERMS | acl_mode(acl);
    xattr_set(journal, node->ino, XATTR_ACL_ACCESS, access);
    if (S_ISDIR(node->mode))
        xattr_set(journal, node->ino, XATTR_ACL_DEFAULT, acl);
}
