/* Runs a change of many names as one transaction.
 *
 * A transaction cannot wait for the store. So a change says what it needs to know, is rolled back,
 * and runs again once that is known. Its last trial also tells the kernel which names to drop. As
 * none is cached again until the change is made, nobody sees old and new names side by side. */
#include "base/log.h"
#include "fs/fading.h"
#include "fs/internal.h"

struct hashing {
    struct fs *fs;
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

static struct error *try_change(struct fs *fs, struct error *(*change)(void *, struct needs *),
                                void *context, struct needs *needs)
{
    journal_enter(fs->journal);
    while (!fs_settle_closes(fs))
        journal_wait(fs->journal, &fs->changed, clock_steady() + 20 * MILLISECOND);
    fs->behind_kernel = true;
    struct error *error = check_writable(fs);
    error = error ? error : change(context, needs);
    fs->behind_kernel = false;
    bool informed = needs->listings->len + needs->hashes->len == 0;
    if (informed && (needs->for_good || error))
        return journal_leave(fs->journal, error);
    /* What failed for want of knowledge has not failed. */
    error_free(error);
    error = journal_leave(fs->journal, error_plain(ERROR_CANCELLED));
    return error_ignore(error, ERROR_CANCELLED);
}

struct error *change_when_informed(struct fs *fs, struct error *(*change)(void *, struct needs *),
                                   void *context, bool commit)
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
        TRY(fs_list(fs, (int64_t *)listings->data, listings->len));
        TRY(pool_for(fs->listers, hashes->len, hash_version, &(struct hashing){fs, hashes}));
    }
}

static struct fs_listener kernel_of(struct fs *fs)
{
    journal_enter(fs->journal);
    struct fs_listener kernel = fs->listener;
    error_free(journal_leave(fs->journal, NULL));
    return kernel;
}

void await_kernel(struct fs *fs)
{
    struct fs_listener kernel = kernel_of(fs);
    if (kernel.await_dropped)
        kernel.await_dropped(kernel.context);
}

struct error *change_atomically(struct fs *fs, struct error *(*change)(void *, struct needs *),
                                void *context)
{
    struct fs_listener kernel = kernel_of(fs);
    if (!kernel.stop_caching)
        return change_when_informed(fs, change, context, true);
    kernel.stop_caching(kernel.context, true);
    struct error *error = change_when_informed(fs, change, context, false);
    await_kernel(fs);
    error = error ? error : change_when_informed(fs, change, context, true);
    await_kernel(fs);
    kernel.stop_caching(kernel.context, false);
    journal_enter(fs->journal);
    fading_finish(fs);
    error_free(journal_leave(fs->journal, NULL));
    return error;
}

void operation_applied(struct fs *fs, const struct actor *actor, struct operation *operation,
                       int64_t before, struct event event)
{
    event.has_actor = true;
    event.actor = *actor;
    operation->first_event = before + 1;
    operation->last_event = event_add(fs->journal, &event);
    dirty_mark(fs->journal, ROOT_INO);
    operation_put(fs->journal, operation);
}

bool is_being_changed(struct fs *fs, int64_t ino)
{
    const struct file *file = file_find(fs, ino);
    return file && (file->draft || file->writers);
}

struct error *resolve_directory(struct fs *fs, const char *path, struct needs *needs, int64_t *ino)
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

struct error *require_listed_below(struct fs *fs, const struct node *node, struct needs *needs)
{
    if (!S_ISDIR(node->mode))
        return NULL;
    g_autoptr(GArray) unlisted = tree_unlisted_below(fs->journal, node->ino);
    g_array_append_vals(needs->listings, unlisted->data, unlisted->len);
    return unlisted->len ? error_plain(ERROR_NEEDS_LISTING) : NULL;
}

void visit_path(struct fs *fs, const char *path, bool fresh)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    journal_enter(fs->journal);
    int64_t ino = ROOT_INO;
    for (char **name = names; ino; ino = *name ? entry_find(fs->journal, ino, *name++) : 0) {
        if (fresh && (!*name || !entry_find(fs->journal, ino, *name)))
            listing_distrust(fs, ino);
        log_error(LOG_INFO, listing_visit(fs, ino));
    }
    log_error(LOG_INFO, journal_leave(fs->journal, NULL));
}
