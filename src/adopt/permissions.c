#include "adopt/permissions.h"

#include <unistd.h>

#include "base/acl.h"
#include "journal/tree.h"
#include "tree/edit.h"

#define USUAL_UMASK 022

/* For NAME.conflict-<time> returns NAME, else NULL. Only the name can tell: a follower or a mount
 * without local state may find the copy before any record speaks of it. */
static char *original_of_conflict(const char *name)
{
    const char *suffix = g_strrstr(name, ".conflict-");
    return suffix && g_regex_match_simple("^.conflict-\\d{8}T\\d{6}Z(-\\d+)?$", suffix, 0, 0)
               ? g_strndup(name, suffix - name)
               : NULL;
}

/* With an ACL on the store, the group's bits there are a mask, not meant for that group. */
static void take_owners(struct store *store, const struct store_item *item, bool with_group,
                        struct node *node)
{
    if (!store_has(store, STORE_LOCAL_OWNERS) || !item->has_owner || item->has_acl)
        return;
    if (geteuid() == 0 && item->uid != getuid())
        node->uid = item->uid;
    if (with_group && item->gid != getgid())
        node->gid = item->gid;
}

/* Heeds an outside writer who has closed what was public. Any other file may be closed on the store
 * only because the store cannot express who is let in. */
static uint32_t mode_after_change(struct journal *journal, const struct node *old,
                                  const struct store_item *item)
{
    g_autoptr(GBytes) acl = xattr_get(journal, old->ino, XATTR_ACL_ACCESS);
    uint32_t mode = old->mode & ~(S_ISUID | S_ISGID), plain = acl_plain_mode(acl, mode);
    bool was_public = (plain & S_IRGRP) && (plain & S_IROTH);
    if (!was_public || !item->has_mode || (item->mode & S_IROTH))
        return mode;
    return mode & ~(S_IRWXO | (item->mode & S_IRGRP ? 0 : S_IRWXG));
}

/* Nobody gets to read another's private file by linking or moving it to a name of their own on the
 * store. `node` has the permissions of the inode `model`. */
static void leave_with_owner(struct journal *journal, int64_t model, const struct store_item *item,
                             struct node *node)
{
    if (!item->may_be_planted || item->uid == node->uid || (item->mode & S_IROTH))
        return;
    bool has_acl = item->has_acl || xattrs_fingerprint(journal, model, XATTRS_ACLS);
    node->mode &= S_IFMT | S_IRWXU | (has_acl ? 0 : item->mode);
    node->uid = item->uid;
    node->gid = item->gid;
}

/* An ACL keeps its meaning only under the same owner and group. */
struct node changed_permissions(struct journal *journal, struct store *store, struct node old,
                                const struct store_item *item)
{
    old.mode = mode_after_change(journal, &old, item);
    leave_with_owner(journal, old.ino, item, &old);
    if (!xattrs_fingerprint(journal, old.ino, XATTRS_ACLS))
        take_owners(store, item, item->mode >> 3 & ~item->mode & S_IRWXO, &old);
    return old;
}

/* A conflict copy holds another version of its original, and is guarded like that. If the original
 * has gone, nobody knows who was let in. */
static void guard_like(struct journal *journal, int64_t directory, const char *stored,
                       const struct store_item *item, struct node *copy)
{
    struct node original;
    g_autofree char *name = entry_name_for_stored(journal, directory, stored);
    if (!name || !node_get(journal, entry_find(journal, directory, name), &original) ||
        (original.mode & S_IFMT) != (copy->mode & S_IFMT)) {
        copy->mode &= S_IFMT | S_IRWXU;
        return;
    }
    copy->mode = mode_after_change(journal, &original, item);
    copy->uid = original.uid;
    copy->gid = original.gid;
    leave_with_owner(journal, original.ino, item, copy);
    xattrs_copy(journal, original.ino, copy->ino, XATTRS_ACLS);
}

/* It is as if it had been created here, with any mode and owner that the store tells. */
struct node found_permissions(struct journal *journal, struct store *store,
                              const struct entry *entry, const struct store_item *item)
{
    bool directory = item->type == STORE_DIRECTORY;
    uint32_t asked = item->has_mode ? item->mode : directory ? ACCESSPERMS : DEFFILEMODE;
    struct node node = {.ino = entry->ino,
                        .mode = (directory ? S_IFDIR : S_IFREG) | asked,
                        .uid = getuid(),
                        .gid = getgid()};
    g_autofree char *original = original_of_conflict(entry->name);
    if (original) {
        guard_like(journal, entry->parent, original, item, &node);
    } else {
        take_owners(store, item, true, &node);
        node_inherit_acls(journal, entry->parent, &node, item->has_mode ? 0 : USUAL_UMASK);
    }
    return node;
}
