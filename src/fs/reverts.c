#include "fs/reverts.h"

#include <errno.h>

#include "base/log.h"
#include "base/scope.h"
#include "fs/attributes.h"
#include "fs/seals.h"
#include "journal/clones.h"
#include "journal/notices.h"

struct reverts {
    atomic_uint under_way;
    pthread_mutex_t lock;
    GHashTable *unopened; /* inodes that nobody has opened since their revert */
};

struct reverts *reverts_new(void)
{
    return NEW(struct reverts, .lock = PTHREAD_MUTEX_INITIALIZER,
               .unopened = g_hash_table_new(NULL, NULL));
}

void reverts_free(struct reverts *reverts)
{
    g_hash_table_unref(reverts->unopened);
    g_free(reverts);
}

void reverts_prepare(const struct fs *fs, int64_t ino)
{
    struct stale *stale = tree_stale(fs->tree);
    struct journal *journal = tree_enter_to_read(fs->tree);
    g_autoptr(GPtrArray) names = entries_of(journal, inodes_use(fs->inodes, ino).unborn ? ino : 0);
    log_error(LOG_WARNING, journal_leave(journal, NULL));
    stale_add(stale, ino, NULL);
    FOR_EACH(struct entry, entry, names)
        stale_add(stale, entry->parent, entry->name);
    stale_await(stale);
}

void reverts_begin(const struct fs *fs, int64_t ino)
{
    struct reverts *reverts = fs->reverts;
    reverts->under_way++;
    if (!stale_is_attached(tree_stale(fs->tree)))
        return;
    pthread_mutex_lock(&reverts->lock); /* LOCKED may hand off */
    g_hash_table_add(reverts->unopened, KEY(ino));
    pthread_mutex_unlock(&reverts->lock);
}

void reverts_end(const struct fs *fs)
{
    fs->reverts->under_way--;
}

/* The kernel sets the time of a mapped file by itself. With the old content, a new time would pass
 * for a finished run with make or rsync. */
static void restore_time(const struct fs *fs, const struct node *node, const struct revert *revert)
{
    struct node wanted = {.mtime = revert->mtime};
    if (node->mtime != revert->mtime)
        log_error(LOG_INFO, set_attributes(fs, &revert->victim, node->ino, SET_MTIME, &wanted));
}

static struct error *set_aside(const struct fs *fs, int64_t ino, struct draft *draft,
                               const struct revert *revert)
{
    struct node node;
    bool is_told = false;
    TRY(node_load(fs->journal, ino, &node));
    g_autofree char *path = clone_original_path(fs->journal, ino);
    const char *why = node_is_unborn(&node) ? "its writer was killed, so the file was not made"
                                            : "its writer was killed, so it keeps its old content";
    log_error(LOG_WARNING, draft_set_aside(draft, ino, why, &is_told));
    if (path && !is_told)
        notice_add(fs->journal, "set-aside", 0, path, "%s", why);
    if (node_is_unborn(&node))
        tree_unlink_all(fs->journal, ino);
    else
        restore_time(fs, &node, revert);
    return NULL;
}

struct error *reverts_carry_out(const struct fs *fs, int64_t ino, struct draft *draft,
                                const struct revert *revert)
{
    draft_end_changes(draft);
    journal_enter(fs->journal);
    TRY(journal_leave(fs->journal, set_aside(fs, ino, draft, revert)));
    draft_discard(draft, true);
    tree_end_draft(fs->tree, ino);
    stale_add(tree_stale(fs->tree), ino, NULL);
    return NULL;
}

/* While seals fail, the draft is still what the file shows. */
void reverts_await(const struct fs *fs)
{
    if (fs->reverts && fs->reverts->under_way)
        error_free(seals_await(fs->seals));
}

static bool is_first_open(struct reverts *reverts, int64_t ino)
{
    LOCKED(&reverts->lock);
    return g_hash_table_remove(reverts->unopened, KEY(ino));
}

struct error *reverts_check_open(const struct fs *fs, int64_t ino)
{
    if (!fs->reverts || !is_first_open(fs->reverts, ino))
        return NULL;
    stale_await(tree_stale(fs->tree));
    return error_posix(ESTALE);
}
