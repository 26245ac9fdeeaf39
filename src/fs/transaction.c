/* Transactions: a private clone of a directory, whose changes are later made in the original. */
#include <inttypes.h>

#include "fs/atomic.h"
#include "fs/batch.h"

static struct error *begin(const struct change *change, const struct actor *actor,
                           struct clone *clone, bool empty)
{
    struct node node = {
        .mode = S_IFDIR | 0700, .uid = actor->uid, .gid = actor->gid, .nlink = 2, .listed = true};
    if (!empty) {
        TRY(resolve_directory(change, clone->path, &node.ino));
        TRY(node_load(change->fs->journal, node.ino, &node));
        if (node.tx)
            return error_new(ERROR_USAGE,
                             "a transaction cannot begin inside a clone or a snapshot");
        TRY(require_listed_below(change, &node));
    }
    clone_create(change->fs->journal, clone, node.ino, &node);
    return NULL;
}

struct error *fs_begin(const struct fs *fs, const struct actor *actor, struct clone *clone,
                       bool empty)
{
    visit_path(fs, clone->path, false);
    struct change change = {fs, .kind = CHANGE_UNSEEN};
    while (change_next(&change))
        change.error = begin(&change, actor, clone, empty);
    TRY(change.error);
    stale_await(tree_stale(fs->tree));
    return NULL;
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
