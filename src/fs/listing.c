/* When a directory is listed on the store.
 *
 * Only visits cause listings, so an idle mount makes no requests. The first visit waits for one. A
 * later visit starts one in the background once the last is half of `refresh` old, and waits for it
 * briefly once that is three quarters old. The last quarter is left to the kernel's caches. */
#include "base/log.h"
#include "base/patience.h"
#include "fs/internal.h"

#define BRIEF_WAIT (2 * SECOND)
#define PAUSE_AFTER_FAILURE (5 * SECOND)

struct listing {
    struct fs *fs;
    int64_t directory;
    int64_t steady_time, wall_time; /* when the last one that succeeded began; 0 for never */
    bool running;
    unsigned waiters, runs;
    struct error *failure;
};

void listing_free(void *listing)
{
    error_free(((struct listing *)listing)->failure);
    g_free(listing);
}

static struct listing *listing_of(struct fs *fs, int64_t directory)
{
    struct listing *listing = g_hash_table_lookup(fs->listings, KEY(directory));
    if (!listing) {
        listing = g_new(struct listing, 1);
        *listing = (struct listing){.fs = fs, .directory = directory};
        g_hash_table_insert(fs->listings, KEY(directory), listing);
    }
    return listing;
}

void listing_mark_fresh(struct fs *fs, int64_t directory)
{
    struct listing *listing = listing_of(fs, directory);
    listing->steady_time = clock_steady();
    listing->wall_time = clock_wall();
}

void listing_forget(struct fs *fs, int64_t directory)
{
    const struct listing *listing = g_hash_table_lookup(fs->listings, KEY(directory));
    if (listing && !listing->running && !listing->waiters)
        g_hash_table_remove(fs->listings, KEY(directory));
}

static void run_listing(void *argument)
{
    struct listing *listing = argument;
    struct fs *fs = listing->fs;
    int64_t steady_time = clock_steady(), wall_time = clock_wall();
    struct error *error = survey_directory(fs, listing->directory, listing->wall_time);
    if (!error)
        walk_note_listed(fs);
    journal_enter(fs->journal);
    error_free(listing->failure);
    listing->failure = error;
    listing->running = false;
    listing->runs++;
    if (error) {
        log_say(LOG_INFO, "%s", error->message);
        if (!error_is(error, ERROR_BEING_MOVED))
            fs->store_slow_until = clock_steady() + MIN(PAUSE_AFTER_FAILURE, fs->options.refresh);
    } else {
        listing->steady_time = steady_time;
        listing->wall_time = wall_time;
    }
    pthread_cond_broadcast(&fs->changed);
    error_free(journal_leave(fs->journal, NULL));
}

static void start(struct listing *listing, bool urgent)
{
    if (listing->running || listing->fs->stopping || listing->fs->options.past)
        return;
    listing->running = true;
    pool_submit(listing->fs->listers, run_listing, listing, urgent);
}

static bool never_listed(struct fs *fs, int64_t directory)
{
    struct node node;
    return node_get(fs->journal, directory, &node) && S_ISDIR(node.mode) && !node.listed;
}

static struct error *await_first(struct fs *fs, struct listing *listing)
{
    struct patience patience = patience_begin(fs->options.patience);
    unsigned runs = listing->runs, attempt = 0;
    int64_t next_try = 0;
    while (never_listed(fs, listing->directory)) {
        if (listing->runs != runs && listing->failure) {
            if (!error_is(listing->failure, ERROR_RETRYABLE))
                return error_new(ERROR_PERMANENT, "%s", listing->failure->message);
            int64_t pause = clock_backoff(attempt++);
            next_try = clock_steady() + MIN(pause, 2 * SECOND);
        }
        runs = listing->runs;
        if (clock_steady() >= next_try)
            start(listing, true);
        struct error *error =
            fs->stopping ? error_plain(ERROR_INTERRUPTED) : patience_check(&patience);
        if (error_is(error, ERROR_TIMED_OUT))
            error_recode(error, ERROR_RETRYABLE);
        if (error)
            return listing->failure ? error_wrap(error, "%s", listing->failure->message) : error;
        journal_wait(fs->journal, &fs->changed, patience_next_check());
    }
    return NULL;
}

static void await_briefly(struct fs *fs, const struct listing *listing)
{
    int64_t deadline = clock_steady() + BRIEF_WAIT;
    while (listing->running)
        if (!journal_wait(fs->journal, &fs->changed, deadline)) {
            fs->store_slow_until = clock_steady() + 3 * PAUSE_AFTER_FAILURE;
            return;
        }
}

static struct error *visit(struct fs *fs, int64_t directory, bool needs_names)
{
    struct listing *listing = g_hash_table_lookup(fs->listings, KEY(directory));
    int64_t now = clock_steady();
    int64_t age = listing && listing->steady_time ? now - listing->steady_time : NEVER;
    struct node node;
    if (age < fs->options.refresh / 2 || !node_get(fs->journal, directory, &node) ||
        !S_ISDIR(node.mode) || node.nlink == 0 || node.tx)
        return NULL;
    if (fs->options.past)
        return node.listed || directory == ROOT_INO
                   ? NULL
                   : error_new(ERROR_PERMANENT,
                               "a directory had not been listed yet at that moment, so its names "
                               "are unknown");
    listing = listing_of(fs, directory);
    struct error *error = NULL;
    listing->waiters++;
    if (!node.listed && needs_names) {
        error = await_first(fs, listing);
    } else if (now >= fs->store_slow_until) {
        start(listing, true);
        if (age >= fs->options.refresh / 4 * 3)
            await_briefly(fs, listing);
    }
    listing->waiters--;
    return error;
}

struct error *listing_visit(struct fs *fs, int64_t directory)
{
    return visit(fs, directory, true);
}

void listing_glance(struct fs *fs, int64_t directory)
{
    error_free(visit(fs, directory, false));
}

void listing_prefetch(struct fs *fs, int64_t directory)
{
    const struct listing *listing = g_hash_table_lookup(fs->listings, KEY(directory));
    if (!listing || !listing->steady_time)
        start(listing_of(fs, directory), false);
}

void listing_distrust(struct fs *fs, int64_t directory)
{
    if (!directory)
        return;
    struct listing *listing = listing_of(fs, directory);
    listing->steady_time = 0;
    start(listing, true);
}

static void make_overdue(G_GNUC_UNUSED void *key, void *listing, G_GNUC_UNUSED void *context)
{
    ((struct listing *)listing)->steady_time = 0;
}

void fs_distrust_listings(struct fs *fs)
{
    g_hash_table_foreach(fs->listings, make_overdue, NULL);
    fs->store_slow_until = 0;
}

struct list_all {
    struct fs *fs;
    const int64_t *directories;
};

static struct error *list_one(void *context, size_t index)
{
    const struct list_all *all = context;
    return survey_directory(all->fs, all->directories[index], 0);
}

struct error *fs_list(struct fs *fs, const int64_t *directories, size_t count)
{
    return pool_for(fs->listers, count, list_one, &(struct list_all){fs, directories});
}
