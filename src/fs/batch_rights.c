#include "fs/batch_rights.h"

#include <errno.h>

#include "base/acl.h"
#include "tree/permissions.h"

static struct error *require(bool allowed)
{
    return allowed ? NULL : error_posix(EACCES);
}

/* Without a node, for a new name. */
static struct error *check_may_write_in(struct journal *journal, const struct guest *guest,
                                        int64_t ino, const struct node *node)
{
    struct node directory;
    if (!guest)
        return NULL;
    TRY(require(node_get(journal, ino, &directory) &&
                guest_may(journal, guest, &directory, W_OK | X_OK)));
    return !node || guest_passes_sticky(guest, &directory, node) ? NULL : error_posix(EPERM);
}

struct error *check_may_add(struct journal *journal, const struct guest *guest, int64_t directory)
{
    return require(guest_may_enter(journal, guest, directory, WAY_TO_CHANGE))
               ?: check_may_write_in(journal, guest, directory, NULL);
}

/* A directory that gets another parent has its ".." rewritten. */
struct error *check_may_take(struct journal *journal, const struct guest *guest, int64_t directory,
                             const struct node *node, bool leaves)
{
    TRY(require(guest_may_enter(journal, guest, directory, WAY_TO_CHANGE)));
    TRY(check_may_write_in(journal, guest, directory, node));
    return require(!leaves || !S_ISDIR(node->mode) || guest_may(journal, guest, node, W_OK));
}

static bool is_filled_directory(struct journal *journal, const struct node *node)
{
    return S_ISDIR(node->mode) && tree_has_children(journal, node->ino);
}

struct error *check_may_remove(struct journal *journal, const struct guest *guest,
                               int64_t directory, const struct node *node)
{
    TRY(check_may_write_in(journal, guest, directory, node));
    return require(guest_may(journal, guest, node, R_OK) || !is_filled_directory(journal, node));
}

struct error *check_may_copy(struct journal *journal, const struct guest *guest,
                             const struct node *node)
{
    if (guest && (S_ISCHR(node->mode) || S_ISBLK(node->mode)))
        return error_posix(EPERM);
    if (!guest || (!S_ISREG(node->mode) && !S_ISDIR(node->mode)))
        return NULL;
    return require(guest_may(journal, guest, node, R_OK) &&
                   (guest_may(journal, guest, node, X_OK) || !is_filled_directory(journal, node)));
}

void limit_copy(const struct guest *guest, const struct node *source, bool exact, struct node *copy,
                GPtrArray *xattrs)
{
    for (unsigned i = xattrs->len; i-- > 0;) {
        const char *name = ((struct xattr *)xattrs->pdata[i])->name;
        if (!acl_is_name(name) && !g_str_has_prefix(name, "user."))
            g_ptr_array_remove_index(xattrs, i);
    }
    if (!exact)
        return;
    bool is_member = guest_is_in_group(guest, source->gid);
    copy->gid = is_member ? source->gid : copy->gid;
    if (copy->gid != source->gid) /* a new group gets no more than everybody has */
        copy->mode &= ~S_IRWXG | (copy->mode & S_IRWXO) << 3;
    if (copy->gid != source->gid || !guest_owns(guest, source))
        copy->mode &= ~(S_ISUID | S_ISGID);
    if (!is_member && !S_ISDIR(copy->mode))
        copy->mode &= ~S_ISGID;
}
