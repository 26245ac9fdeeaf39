#include "fs/found.h"

#include <unistd.h>

#include "fs/acls.h"
#include "journal/xattrs.h"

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

/* A conflict copy holds another version of its original, and is guarded like that. If the original
 * has gone, nobody knows who was let in. */
static void guard_like(struct journal *journal, int64_t directory, const char *stored,
                       struct node *copy)
{
    struct node original;
    g_autofree char *name = entry_name_for_stored(journal, directory, stored);
    if (!name || !node_get(journal, entry_find(journal, directory, name), &original) ||
        (original.mode & S_IFMT) != (copy->mode & S_IFMT)) {
        copy->mode &= S_IFMT | S_IRWXU;
        return;
    }
    copy->mode = original.mode & ~(S_ISUID | S_ISGID);
    copy->uid = original.uid;
    copy->gid = original.gid;
    xattrs_copy(journal, original.ino, copy->ino, XATTRS_ACLS);
}

/* It is as if the mount's owner had created it, with the mode that it has on the store, if any. */
struct node found_permissions(struct journal *journal, const struct entry *entry,
                              const struct store_item *item)
{
    bool directory = item->type == STORE_DIRECTORY;
    uint32_t asked = item->mode ? item->mode : directory ? ACCESSPERMS : DEFFILEMODE;
    struct node node = {.ino = entry->ino,
                        .mode = (directory ? S_IFDIR : S_IFREG) | asked,
                        .uid = getuid(),
                        .gid = getgid()};
    g_autofree char *original = original_of_conflict(entry->name);
    if (original)
        guard_like(journal, entry->parent, original, &node);
    else
        acls_inherit(journal, entry->parent, &node, item->mode ? 0 : USUAL_UMASK);
    return node;
}
