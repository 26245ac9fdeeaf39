#include "fs/fs.h"

#include <errno.h>
#include <limits.h>

#include "base/blocking.h"
#include "fs/files.h"
#include "fs/losses.h"
#include "fs/pending.h"
#include "fs/presence.h"
#include "fs/seals.h"
#include "journal/clones.h"
#include "journal/rescues.h"

static struct error *recover(struct fs *fs)
{
    journal_enter(fs->journal);
    fs->losses = losses_new(fs->journal);
    TRY(journal_leave(fs->journal, NULL));
    TRY(pending_recover(fs));
    journal_enter(fs->journal);
    clones_drop_temporary(fs->journal);
    rescues_end_idle(fs->journal);
    tree_sweep(fs->tree);
    return journal_leave(fs->journal, NULL);
}

struct error *fs_open(struct tree *tree, struct content *content, struct store *store,
                      struct listings *listings, bool reverts_kills, struct fs **result)
{
    struct fs *fs = *result = g_new(struct fs, 1);
    *fs = (struct fs){.journal = tree_journal(tree),
                      .store = store,
                      .tree = tree,
                      .inodes = tree_inodes(tree),
                      .content = content,
                      .listings = listings,
                      .overwrites = overwrites_new(fs),
                      .seals = seals_new(fs),
                      .files = files_new(fs),
                      .cursors = cursors_new(),
                      .presence = presence_new(content),
                      .reverts = reverts_kills ? reverts_new() : NULL,
                      .hashers = pool_new(store->connections)};
    return recover(fs);
}

unsigned fs_end_handles(const struct fs *fs)
{
    inodes_forget_all(fs->inodes);
    seals_stop(fs->seals);
    return files_abandon_all(fs->files);
}

void fs_close(struct fs *fs)
{
    if (!fs)
        return;
    fs_end_handles(fs);
    pool_free(fs->hashers);
    cursors_free(fs->cursors);
    files_free(fs->files);
    seals_free(fs->seals);
    overwrites_free(fs->overwrites);
    g_clear_pointer(&fs->reverts, reverts_free);
    presence_free(fs->presence);
    g_free(fs->losses);
    g_free(fs);
}

struct error *fs_settle(const struct fs *fs)
{
    struct error *error = seals_await(fs->seals);
    journal_enter(fs->journal);
    journal_leave_unused(fs->journal);
    return error;
}

/* No crash leaves anything of a deleted file. As a draft it can spill, while a sealed version would
 * have to go to the store whole after each fsync. */
static struct error *seal_unless_deleted(const struct fs *fs, int64_t id)
{
    struct node node;
    TRY(fs_getattr(fs, id, &node));
    return node.nlink > 0 ? files_seal(fs->files, id) : files_check(fs->files, id);
}

struct error *fs_fsync(const struct fs *fs, struct handle *handle)
{
    blocking_begins();
    TRY(handle ? seal_unless_deleted(fs, fs_handle_inode(handle)) : seals_await(fs->seals));
    TRY(content_flush(fs->content));
    if (tree_is_frozen(fs->tree))
        return error_new(ERROR_FENCED, "fsync: this mount can no longer publish");
    return NULL;
}

void fs_forget(const struct fs *fs, int64_t id, uint64_t count)
{
    if (!inodes_forget(fs->inodes, id, count))
        return;
    listings_forget(fs->listings, id);
    tree_end_interim_acl(fs->tree, id);
}

struct error *fs_getattr(const struct fs *fs, int64_t id, struct node *node)
{
    reverts_await(fs);
    struct journal *journal = tree_enter_to_read(fs->tree);
    struct error *error = node_load(journal, inodes_number(fs->inodes, id), node);
    inodes_describe(fs->inodes, node);
    node->ino = inodes_shown_number(id);
    return journal_leave(journal, error);
}

struct error *fs_path(const struct fs *fs, int64_t id, char **path)
{
    struct journal *journal = tree_enter_to_read(fs->tree);
    *path = tree_path(journal, inodes_number(fs->inodes, id));
    return journal_leave(journal, *path ? NULL : error_posix(ENOENT));
}

struct error *fs_statfs(const struct fs *fs, struct statvfs *result)
{
    /* A server does not say how much room it has. Programs that ask must not be turned away. */
    int64_t total = 1024 * (1024 * GIB), available = total;
    blocking_begins();
    if (fs->store->ops->space)
        error_free(fs->store->ops->space(fs->store, &total, &available));
    *result = (struct statvfs){.f_bsize = 4096,
                               .f_frsize = 4096,
                               .f_blocks = total / 4096,
                               .f_bfree = available / 4096,
                               .f_bavail = available / 4096,
                               .f_files = INT32_MAX,
                               .f_ffree = INT32_MAX,
                               .f_namemax = NAME_MAX};
    return NULL;
}
