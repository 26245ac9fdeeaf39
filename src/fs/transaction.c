/* Transactions: a private clone of a directory, whose changes are later made in the original. */
#include <inttypes.h>

#include "fs/atomic.h"
#include "fs/batch.h"
#include "model/command.h"
#include "tree/permissions.h"

#define MAX_GUEST_CLONES 64

static struct error *load_original(const struct change *change, struct clone *clone,
                                   struct node *node)
{
    struct journal *journal = change->fs->journal;
    TRY(check_way(journal, change->guest, clone->path, WAY_TO_CHANGE));
    TRY(resolve_directory(change, clone->path, &node->ino));
    TRY(check_access(journal, change->guest, clone->path, X_OK));
    TRY(node_load(journal, node->ino, node));
    if (node->tx)
        return error_new(ERROR_USAGE, "a transaction cannot begin inside a clone or a snapshot");
    /* To look into a directory gives nobody the right to keep it in place. */
    clone->pins = clone->temporary && guest_may(journal, change->guest, node, W_OK);
    return require_listed_below(change, node);
}

/* What is made in scratch space gets the group that it would get at its destination. That is a name
 * to be given, or a directory to be filled. */
static struct error *fit_to_destination(const struct change *change, const char *destination,
                                        struct node *root)
{
    struct journal *journal = change->fs->journal;
    struct node directory;
    g_autofree char *inside = path_join(destination, "*");
    AUTO_ERROR *beside = check_may_place(journal, change->guest, destination, &directory);
    AUTO_ERROR *within =
        beside ? check_may_place(journal, change->guest, inside, &directory) : NULL;
    root->mode |= directory.mode & S_ISGID;
    root->gid = directory.mode & S_ISGID ? directory.gid : root->gid;
    return within ? g_steal_pointer(&beside) : NULL;
}

/* Ids can be foreseen, so another user may have made the kernel cache something under the alias. */
static void announce_aliases(struct journal *journal, const struct clone *clone)
{
    g_autofree char *alias = g_strdup_printf(CLONE_ALIAS "%" PRId64, clone->id);
    for (int64_t ino = tree_resolve(journal, clone->path); ino; ino = tree_parent(journal, ino))
        tree_announce(journal, ino, alias);
}

static struct error *begin(const struct change *change, const struct actor *actor,
                           struct clone *clone, const char *destination)
{
    struct journal *journal = change->fs->journal;
    struct node node = {
        .mode = S_IFDIR | 0700, .uid = actor->uid, .gid = actor->gid, .nlink = 2, .listed = true};
    if (change->guest && clones_count_of(journal, actor->uid) >= MAX_GUEST_CLONES)
        return error_new(ERROR_BUSY, "you have %d open transactions: see stagefs tx list",
                         MAX_GUEST_CLONES);
    if (!destination)
        TRY(load_original(change, clone, &node));
    else if (change->guest)
        TRY(fit_to_destination(change, destination, &node));
    clone->uid = actor->uid;
    clone_create(journal, clone, node.ino, &node);
    announce_aliases(journal, clone);
    return NULL;
}

struct error *fs_begin_as(const struct fs *fs, const struct actor *actor, const struct guest *guest,
                          struct clone *clone, const char *destination)
{
    visit_path(fs, clone->path, false);
    struct change change = {fs, .kind = CHANGE_UNSEEN, .guest = guest};
    while (change_next(&change))
        change.error = begin(&change, actor, clone, destination);
    TRY(change.error);
    stale_await(tree_stale(fs->tree));
    return NULL;
}

struct error *fs_begin(const struct fs *fs, const struct actor *actor, struct clone *clone,
                       bool empty)
{
    return fs_begin_as(fs, actor, NULL, clone, empty ? clone->path : NULL);
}

struct error *no_such_clone(int64_t id)
{
    return error_new(ERROR_NOT_FOUND, "there is no transaction %" PRId64 ": see stagefs tx list",
                     id);
}

struct error *fs_abort(const struct fs *fs, int64_t id, bool if_temporary)
{
    struct clone clone;
    journal_enter(fs->journal);
    bool exists = clone_get(fs->journal, id, &clone);
    g_free(clone.path);
    if (exists && (clone.temporary || !if_temporary)) {
        clone_drop(fs->journal, id);
        commit_request(fs->journal); /* wakes the publisher, which frees the content */
    }
    TRY(journal_leave(fs->journal, exists || if_temporary ? NULL : no_such_clone(id)));
    stale_await(tree_stale(fs->tree));
    return NULL;
}
