#include "fs/atomic.h"

#include "base/log.h"
#include "base/scope.h"
#include "fs/seals.h"
#include "journal/clones.h"

static struct error *hash_version(void *context, size_t index)
{
    const struct change *change = context;
    struct version version;
    g_autoptr(GBytes) sums = NULL;
    return content_fingerprint(change->fs->content, g_array_index(change->hashes, int64_t, index),
                               &version, &sums);
}

static struct error *learn(struct change *change)
{
    GArray *listings = change->listings;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (unsigned i = listings->len; i-- > 0;)
        if (!g_hash_table_add(seen, KEY(g_array_index(listings, int64_t, i))))
            g_array_remove_index_fast(listings, i);
    AUTO_ERROR *error =
        listings_complete(change->fs->listings, (int64_t *)listings->data, listings->len);
    if (error && change->guest) {
        log_say(LOG_INFO, "%s", error->message);
        error_reword(error, "a directory cannot be listed on the store; ask the mount's owner");
    }
    TRY(g_steal_pointer(&error));
    return pool_for(change->fs->hashers, change->hashes->len, hash_version, change);
}

static void begin(struct change *change)
{
    struct stale *stale = tree_stale(change->fs->tree);
    change->listings = g_array_new(FALSE, FALSE, sizeof(int64_t));
    change->hashes = g_array_new(FALSE, FALSE, sizeof(int64_t));
    if (change->kind == CHANGE_ATOMIC && stale_is_attached(stale))
        stale_forbid_caching(stale, true);
    else if (change->kind == CHANGE_ATOMIC)
        change->kind = CHANGE_UNSEEN;
    change->for_good = change->kind == CHANGE_UNSEEN;
}

static bool adds_to_journal(const struct change *change)
{
    return change->kind != CHANGE_TRIAL && !change->only_deletes;
}

static struct error *begin_attempt(const struct change *change)
{
    const struct fs *fs = change->fs;
    g_array_set_size(change->listings, 0);
    g_array_set_size(change->hashes, 0);
    TRY(seals_await(fs->seals));
    if (adds_to_journal(change)) {
        journal_enter_briefly(fs->journal);
        TRY(journal_leave(fs->journal, content_admit_change(fs->content)));
    }
    journal_enter(fs->journal);
    tree_change_behind_kernel(fs->journal);
    struct error *error = tree_check_writable(fs->tree);
    return error ? journal_leave(fs->journal, error) : NULL;
}

static struct error *end_attempt(struct change *change, bool *again)
{
    struct journal *journal = change->fs->journal;
    bool informed = change->listings->len + change->hashes->len == 0;
    if (informed && change->for_good && !change->error && adds_to_journal(change))
        change->error = content_check_reserve(change->fs->content);
    if (informed && (change->for_good || change->error))
        return journal_leave(journal, change->error);
    error_free(change->error); /* what failed for want of knowledge has not failed */
    TRY(error_ignore(journal_leave(journal, error_plain(ERROR_CANCELLED)), ERROR_CANCELLED));
    *again = !informed || change->kind == CHANGE_ATOMIC;
    if (informed && *again) {
        stale_await(tree_stale(change->fs->tree));
        change->for_good = true;
    }
    return informed ? NULL : learn(change);
}

static void end(const struct change *change)
{
    struct tree *tree = change->fs->tree;
    g_array_unref(change->listings);
    g_array_unref(change->hashes);
    if (change->kind != CHANGE_ATOMIC)
        return;
    stale_await(tree_stale(tree));
    stale_forbid_caching(tree_stale(tree), false);
    /* The change is made, and must not be reported as failed. */
    log_error(LOG_WARNING, tree_catch_kernel_up(tree));
}

bool change_next(struct change *change)
{
    bool again = !change->listings;
    if (again)
        begin(change);
    else
        change->error = end_attempt(change, &again);
    if (again && !change->error && !(change->error = begin_attempt(change)))
        return true;
    end(change);
    return false;
}

struct error *error_open_for_writing(const char *path)
{
    return error_new(ERROR_OPEN_FOR_WRITING,
                     "/%s is open for writing: try again once its writer has closed it", path);
}

struct error *change_censor(const struct change *change, struct error *error)
{
    static const struct {
        enum error_code code;
        const char *text;
    } texts[] = {
        {ERROR_IN_USE, "stagefs run is at work there: try again once it has ended"},
        {ERROR_READ_ONLY, "another stagefs volume lies there, and cannot be changed from here"},
        {ERROR_WRITE_LOST, "the last write of a file there was lost: write it again or delete it; "
                           "the mount's owner can see which"},
    };
    for (size_t i = 0; change->guest && i < G_N_ELEMENTS(texts); i++)
        if (error_is(error, texts[i].code))
            error_reword(error, "%s", texts[i].text);
    return error;
}

struct error *resolve_directory(const struct change *change, const char *path, int64_t *ino)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    *ino = ROOT_INO;
    for (char **name = names;; name++) {
        struct node node;
        if (!node_get(change->fs->journal, *ino, &node) || !S_ISDIR(node.mode))
            return error_system(*ino ? ENOTDIR : ENOENT, "/%s", path);
        if (!node.listed) {
            g_array_append_val(change->listings, *ino);
            return error_plain(ERROR_NEEDS_LISTING);
        }
        if (!*name)
            return NULL;
        *ino = entry_find(change->fs->journal, *ino, *name);
    }
}

struct error *require_listed_below(const struct change *change, const struct node *node)
{
    if (!S_ISDIR(node->mode))
        return NULL;
    g_autoptr(GArray) unlisted = tree_unlisted_below(change->fs->journal, node->ino);
    g_array_append_vals(change->listings, unlisted->data, unlisted->len);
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
