#include "fs/atomic.h"

#include "base/log.h"
#include "base/scope.h"
#include "fs/seals.h"
#include "journal/clones.h"

struct hashing {
    const struct fs *fs;
    const GArray *versions;
};

static struct error *hash_version(void *context, size_t index)
{
    const struct hashing *hashing = context;
    struct version version;
    g_autoptr(GBytes) sums = NULL;
    return content_fingerprint(hashing->fs->content,
                               g_array_index(hashing->versions, int64_t, index), &version, &sums);
}

static struct error *try_change(const struct fs *fs,
                                struct error *(*change)(void *, struct needs *), void *context,
                                struct needs *needs)
{
    TRY(seals_await(fs->seals));
    journal_enter(fs->journal);
    tree_change_behind_kernel(fs->journal);
    struct error *error = tree_check_writable(fs->tree);
    error = error ? error : change(context, needs);
    bool informed = needs->listings->len + needs->hashes->len == 0;
    if (informed && (needs->for_good || error))
        return journal_leave(fs->journal, error);
    /* What failed for want of knowledge has not failed. */
    error_free(error);
    error = journal_leave(fs->journal, error_plain(ERROR_CANCELLED));
    return error_ignore(error, ERROR_CANCELLED);
}

struct error *change_when_informed(const struct fs *fs,
                                   struct error *(*change)(void *, struct needs *), void *context,
                                   bool commit)
{
    for (;;) {
        g_autoptr(GArray) listings = g_array_new(FALSE, FALSE, sizeof(int64_t));
        g_autoptr(GArray) hashes = g_array_new(FALSE, FALSE, sizeof(int64_t));
        TRY(try_change(fs, change, context, &(struct needs){commit, listings, hashes}));
        if (listings->len + hashes->len == 0)
            return NULL;
        g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
        for (unsigned i = listings->len; i-- > 0;)
            if (!g_hash_table_add(seen, KEY(g_array_index(listings, int64_t, i))))
                g_array_remove_index_fast(listings, i);
        TRY(listings_complete(fs->listings, (int64_t *)listings->data, listings->len));
        TRY(pool_for(fs->hashers, hashes->len, hash_version, &(struct hashing){fs, hashes}));
    }
}

struct error *change_atomically(const struct fs *fs,
                                struct error *(*change)(void *, struct needs *), void *context)
{
    struct stale *stale = tree_stale(fs->tree);
    if (!stale_is_attached(stale))
        return change_when_informed(fs, change, context, true);
    stale_forbid_caching(stale, true);
    struct error *error = change_when_informed(fs, change, context, false);
    stale_await(stale);
    error = error ? error : change_when_informed(fs, change, context, true);
    stale_await(stale);
    stale_forbid_caching(stale, false);
    /* The change is made, and must not be reported as failed. */
    log_error(LOG_WARNING, tree_catch_kernel_up(fs->tree));
    return error;
}

struct error *error_open_for_writing(const char *path)
{
    return error_new(ERROR_OPEN_FOR_WRITING,
                     "/%s is open for writing: try again once its writer has closed it", path);
}

struct error *resolve_directory(const struct fs *fs, const char *path, struct needs *needs,
                                int64_t *ino)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    *ino = ROOT_INO;
    for (char **name = names;; name++) {
        struct node node;
        if (!node_get(fs->journal, *ino, &node) || !S_ISDIR(node.mode))
            return error_system(*ino ? ENOTDIR : ENOENT, "/%s", path);
        if (!node.listed) {
            g_array_append_val(needs->listings, *ino);
            return error_plain(ERROR_NEEDS_LISTING);
        }
        if (!*name)
            return NULL;
        *ino = entry_find(fs->journal, *ino, *name);
    }
}

struct error *require_listed_below(const struct fs *fs, const struct node *node,
                                   struct needs *needs)
{
    if (!S_ISDIR(node->mode))
        return NULL;
    g_autoptr(GArray) unlisted = tree_unlisted_below(fs->journal, node->ino);
    g_array_append_vals(needs->listings, unlisted->data, unlisted->len);
    return unlisted->len ? error_plain(ERROR_NEEDS_LISTING) : NULL;
}

static struct error *visit_directories(const struct fs *fs, char *const *names, bool fresh)
{
    struct node child = {0};
    for (int64_t ino = ROOT_INO; ino; ino = child.ino, names++) {
        if (*names && fresh)
            TRY(tree_read_child(fs->tree, ino, *names, &child));
        if (fresh && (!*names || !child.ino))
            listings_distrust(fs->listings, ino);
        TRY(listings_visit(fs->listings, ino));
        if (!*names)
            break;
        TRY(tree_read_child(fs->tree, ino, *names, &child));
    }
    return NULL;
}

void visit_path(const struct fs *fs, const char *path, bool fresh)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    log_error(LOG_INFO, visit_directories(fs, names, fresh));
}
