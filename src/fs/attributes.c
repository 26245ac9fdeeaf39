#include "fs/attributes.h"

#include <string.h>
#include <sys/xattr.h>

#include "base/scope.h"
#include "base/text.h"
#include "fs/files.h"
#include "fs/losses.h"
#include "fs/order.h"
#include "journal/backlog.h"
#include "journal/clones.h"

/* For all names and values of one inode, so that its line in a record stays within the limit. */
#define MAX_XATTR_BYTES MIB

static void emit_change(const struct fs *fs, const struct actor *actor, const struct node *node,
                        const char *op, char *detail)
{
    g_autofree char *path = event_path_of(fs->journal, node->ino);
    emit(fs->journal, actor, node, (struct event){.op = op, .path = path, .detail = detail});
    g_free(detail);
}

struct error *set_attributes(const struct fs *fs, const struct actor *actor, int64_t ino,
                             unsigned changes, struct node *wanted)
{
    struct node node;
    TRY(node_load_to_change(fs->journal, ino, &node));
    if (changes & SET_MTIME) /* as touch does to a marker from an earlier run */
        TRY(losses_check_names(fs, ino));
    node.mode = changes & SET_MODE ? (node.mode & S_IFMT) | (wanted->mode & 07777) : node.mode;
    node.uid = changes & SET_UID ? wanted->uid : node.uid;
    node.gid = changes & SET_GID ? wanted->gid : node.gid;
    node.atime = changes & SET_ATIME ? wanted->atime : node.atime;
    node.mtime = changes & SET_MTIME ? wanted->mtime : node.mtime;
    node.ctime = clock_wall();
    node_save(fs->journal, &node);
    if (changes & SET_MODE)
        emit_change(fs, actor, &node, "chmod", g_strdup_printf("%04o", node.mode & 07777));
    if (changes & (SET_UID | SET_GID))
        emit_change(fs, actor, &node, "chown", g_strdup_printf("%u:%u", node.uid, node.gid));
    if (changes & (SET_ATIME | SET_MTIME))
        emit_change(fs, actor, &node, "utime", text_time(node.mtime));
    /* This is set early, which costs no more than a needless check if the transaction fails. */
    if (node.mode & (S_ISUID | S_ISGID))
        inodes_note_privileges(fs->inodes, ino);
    *wanted = node;
    return NULL;
}

struct error *fs_setattr(const struct fs *fs, const struct actor *actor, int64_t id,
                         struct handle *handle, unsigned changes, struct node *node)
{
    TRY(tree_check_writable(fs->tree));
    if (changes & SET_SIZE)
        TRY(files_truncate(fs->files, actor, id, handle, node->size));
    if (changes == SET_SIZE)
        return fs_getattr(fs, id, node);
    TRY(order_enter_to_change(fs, id));
    struct error *error =
        journal_end_transaction(fs->journal, set_attributes(fs, actor, id, changes, node));
    if (!error && (changes & SET_MTIME))
        inodes_note_mtime(fs->inodes, id, node->mtime);
    inodes_describe(fs->inodes, node);
    return journal_leave(fs->journal, error);
}

/* ACLs have functions of their own. */
static bool is_supported(const char *name)
{
    return g_str_has_prefix(name, "user.") || g_str_has_prefix(name, "trusted.") ||
           g_str_has_prefix(name, "security.");
}

static const char *publication_state(const struct fs *fs, const struct node *node)
{
    if (inodes_use(fs->inodes, node->ino).unsealed)
        return "writing";
    return node->tx ? "private" : backlog_state_of(fs->journal, node);
}

static struct error *get_computed(const struct fs *fs, int64_t id, const char *name, GBytes **value)
{
    struct node node;
    struct version version;
    g_autoptr(GBytes) sums = NULL;
    blocking_begins();
    /* A file whose seal fails is said to be still in writing. */
    error_free(fs_settle(fs));
    journal_enter(fs->journal);
    struct error *error = node_load(fs->journal, inodes_number(fs->inodes, id), &node);
    const char *text = publication_state(fs, &node);
    TRY(journal_leave(fs->journal, error));
    if (!g_str_equal(name, XATTR_STATE)) {
        if (!g_str_equal(name, XATTR_SHA256) || !node.version || g_str_equal(text, "writing"))
            return NULL;
        TRY(content_fingerprint(fs->content, node.version, &version, &sums));
        text = version.sha256.hex;
    }
    *value = g_bytes_new(text, strlen(text));
    return NULL;
}

struct error *fs_getxattr(const struct fs *fs, int64_t id, const char *name, GBytes **value)
{
    if (!is_supported(name))
        return error_posix(EOPNOTSUPP);
    if (g_str_has_prefix(name, XATTR_PREFIX))
        return get_computed(fs, id, name, value);
    struct journal *journal = tree_enter_to_read(fs->tree);
    *value = xattr_get(journal, inodes_number(fs->inodes, id), name);
    return journal_leave(journal, NULL);
}

struct error *fs_listxattr(const struct fs *fs, int64_t id, GBytes **names)
{
    struct journal *journal = tree_enter_to_read(fs->tree);
    g_autoptr(GPtrArray) xattrs = xattrs_of(journal, inodes_number(fs->inodes, id));
    TRY(journal_leave(journal, NULL));
    GString *list = g_string_new(NULL);
    FOR_EACH(struct xattr, xattr, xattrs)
        g_string_append_len(list, xattr->name, (gssize)strlen(xattr->name) + 1);
    *names = g_string_free_to_bytes(list);
    return NULL;
}

void store_xattr(const struct fs *fs, const struct actor *actor, struct node *node,
                 const char *name, GBytes *value)
{
    if (node->tx)
        clone_note_own_xattrs(fs->journal, node->ino);
    xattr_set(fs->journal, node->ino, name, value);
    node->ctime = clock_wall();
    node_save(fs->journal, node);
    emit_change(fs, actor, node, value ? "setxattr" : "removexattr", g_strdup(name));
}

static struct error *set_xattr(const struct fs *fs, const struct actor *actor, int64_t ino,
                               const char *name, GBytes *value, int flags)
{
    struct node node;
    TRY(node_load_to_change(fs->journal, ino, &node));
    g_autoptr(GPtrArray) xattrs = xattrs_of(fs->journal, ino);
    size_t total = value ? strlen(name) + g_bytes_get_size(value) : 0;
    bool exists = false;
    FOR_EACH(struct xattr, xattr, xattrs) {
        bool same = g_str_equal(xattr->name, name);
        exists |= same;
        total += same ? 0 : strlen(xattr->name) + g_bytes_get_size(xattr->value);
    }
    if (exists ? flags & XATTR_CREATE : !value || (flags & XATTR_REPLACE))
        return error_posix(exists ? EEXIST : ENODATA);
    if (value && total > MAX_XATTR_BYTES)
        return error_posix(ENOSPC);
    if (g_str_equal(name, XATTR_CAPABILITY))
        inodes_note_privileges(fs->inodes, ino);
    store_xattr(fs, actor, &node, name, value);
    return NULL;
}

struct error *fs_setxattr(const struct fs *fs, const struct actor *actor, int64_t id,
                          const char *name, GBytes *value, int flags)
{
    TRY(tree_check_writable(fs->tree));
    if (!is_supported(name))
        return error_posix(EOPNOTSUPP);
    if (g_str_has_prefix(name, XATTR_PREFIX))
        return error_posix(EPERM);
    TRY(order_enter_to_change(fs, id));
    return journal_leave(fs->journal, set_xattr(fs, actor, id, name, value, flags));
}

struct error *drop_privileges(const struct fs *fs, const struct actor *writer, int64_t ino)
{
    struct node node;
    journal_enter(fs->journal);
    g_autoptr(GBytes) capability = xattr_get(fs->journal, ino, XATTR_CAPABILITY);
    struct error *error = capability ? set_xattr(fs, writer, ino, XATTR_CAPABILITY, NULL, 0) : NULL;
    node_get(fs->journal, ino, &node);
    uint32_t doomed =
        writer->uid == 0 ? 0 : node.mode & (S_ISUID | (node.mode & S_IXGRP ? S_ISGID : 0));
    node.mode &= ~doomed;
    return journal_leave(
        fs->journal, error || !doomed ? error : set_attributes(fs, writer, ino, SET_MODE, &node));
}
