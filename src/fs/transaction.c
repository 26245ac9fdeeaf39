/* Transactions: a private clone of a directory, whose changes are later made in the original. */
#include <inttypes.h>

#include "fs/atomic.h"
#include "fs/batch.h"

struct beginning {
    const struct fs *fs;
    const struct actor *actor;
    struct clone *clone;
    bool empty;
};

static struct error *begin(void *context, struct needs *needs)
{
    const struct beginning *beginning = context;
    const struct fs *fs = beginning->fs;
    struct node node = {.mode = S_IFDIR | 0700,
                        .uid = beginning->actor->uid,
                        .gid = beginning->actor->gid,
                        .nlink = 2,
                        .listed = true};
    if (!beginning->empty) {
        TRY(resolve_directory(fs, beginning->clone->path, needs, &node.ino));
        TRY(node_load(fs->journal, node.ino, &node));
        if (node.tx)
            return error_new(ERROR_USAGE,
                             "a transaction cannot begin inside a clone or a snapshot");
        TRY(require_listed_below(fs, &node, needs));
    }
    clone_create(fs->journal, beginning->clone, node.ino, &node);
    return NULL;
}

struct error *fs_begin(const struct fs *fs, const struct actor *actor, struct clone *clone,
                       bool empty)
{
    visit_path(fs, clone->path, false);
    TRY(change_when_informed(fs, begin, &(struct beginning){fs, actor, clone, empty}, true));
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
