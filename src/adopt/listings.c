#include "adopt/listings.h"

#include "adopt/compare.h"
#include "adopt/prefetch.h"
#include "base/log.h"
#include "base/patience.h"
#include "base/scope.h"
#include "journal/places.h"
#include "remote/replaced.h"

#define BRIEF_WAIT (2 * SECOND)
#define PAUSE_CHECK (20 * MILLISECOND)
#define PAUSE_AFTER_FAILURE (5 * SECOND)

struct listings {
    struct adopter adopter;
    struct listings_options options;
    struct prefetcher *prefetcher;

    pthread_mutex_t lock;
    pthread_cond_t ended;
    GHashTable *by_directory;
    int64_t store_slow_until;
    bool stopping;
};

struct listing {
    struct listings *listings;
    int64_t directory;
    int64_t steady_time, wall_time; /* when the last one that succeeded began; 0 for never */
    int64_t previous;               /* the wall time as it was when this one was started */
    atomic_llong progress;          /* of the latest one: see compare.h */
    bool running;
    unsigned waiters, runs;
    struct error *failure;
};

static void listing_free(void *listing)
{
    error_free(((struct listing *)listing)->failure);
    g_free(listing);
}

struct listings *listings_new(struct tree *tree, struct content *content,
                              struct listings_options options)
{
    struct adopter adopter = {
        content->journal,  content->store, tree, content, pool_new(content->store->connections),
        options.batch_size};
    struct listings *listings =
        NEW(struct listings, adopter, options, .lock = PTHREAD_MUTEX_INITIALIZER,
            .ended = PTHREAD_COND_INITIALIZER,
            .by_directory = g_hash_table_new_full(NULL, NULL, NULL, listing_free));
    listings->prefetcher = prefetcher_new(tree, content, listings);
    return listings;
}

void listings_stop(struct listings *listings)
{
    if (!listings)
        return;
    pthread_mutex_lock(&listings->lock);
    bool stopped = listings->stopping;
    listings->stopping = true;
    pthread_mutex_unlock(&listings->lock);
    if (!stopped)
        pool_free(listings->adopter.workers);
}

void listings_free(struct listings *listings)
{
    if (!listings)
        return;
    listings_stop(listings);
    prefetcher_free(listings->prefetcher);
    g_hash_table_unref(listings->by_directory);
    g_free(listings);
}

const struct adopter *listings_adopter(const struct listings *listings)
{
    return &listings->adopter;
}

struct prefetcher *listings_prefetcher(const struct listings *listings)
{
    return listings->prefetcher;
}

static struct listing *listing_of(struct listings *listings, int64_t directory)
{
    struct listing *listing = g_hash_table_lookup(listings->by_directory, KEY(directory));
    if (!listing) {
        listing = NEW(struct listing, .listings = listings, .directory = directory);
        g_hash_table_insert(listings->by_directory, KEY(directory), listing);
    }
    return listing;
}

static int64_t age_of(const struct listing *listing)
{
    return listing && listing->steady_time ? clock_steady() - listing->steady_time : NEVER;
}

void listings_mark_fresh(struct listings *listings, int64_t directory)
{
    LOCKED(&listings->lock);
    struct listing *listing = listing_of(listings, directory);
    listing->steady_time = clock_steady();
    listing->wall_time = clock_wall();
}

void listings_forget(struct listings *listings, int64_t directory)
{
    LOCKED(&listings->lock);
    const struct listing *listing = g_hash_table_lookup(listings->by_directory, KEY(directory));
    if (listing && !listing->running && !listing->waiters)
        g_hash_table_remove(listings->by_directory, KEY(directory));
}

static void run_listing(void *argument)
{
    struct listing *listing = argument;
    struct listings *listings = listing->listings;
    int64_t steady_time = clock_steady(), wall_time = clock_wall();
    struct error *error = compare_directory(&listings->adopter, listing->directory,
                                            listing->previous, &listing->progress);
    if (error)
        log_say(LOG_INFO, "%s", error->message);
    else
        prefetcher_note_open(listings->prefetcher, NULL);
    LOCKED(&listings->lock);
    error_free(listing->failure);
    listing->failure = error;
    listing->running = false;
    listing->runs++;
    if (!error) {
        listing->steady_time = steady_time;
        listing->wall_time = wall_time;
    } else if (!error_is(error, ERROR_BEING_MOVED)) {
        listings->store_slow_until =
            clock_steady() + MIN(PAUSE_AFTER_FAILURE, listings->options.refresh);
    }
    pthread_cond_broadcast(&listings->ended);
}

static void start(struct listing *listing, bool urgent)
{
    const struct listings *listings = listing->listings;
    if (listing->running || listings->stopping || listings->options.past)
        return;
    listing->running = true;
    listing->progress = 0;
    listing->previous = listing->wall_time;
    pool_submit(listings->adopter.workers, run_listing, listing, urgent);
}

static bool is_unlisted(const struct node *node)
{
    return S_ISDIR(node->mode) && !node->listed;
}

/* A record or another thread's listing may bring the names too. */
static struct error *wait_and_look(struct listing *listing, struct node *node)
{
    struct listings *listings = listing->listings;
    unsigned runs = listing->runs;
    pthread_mutex_unlock(&listings->lock);
    struct error *error = tree_read_node(listings->adopter.tree, listing->directory, node);
    pthread_mutex_lock(&listings->lock);
    if (!error && is_unlisted(node) && listing->runs == runs)
        clock_wait(&listings->ended, &listings->lock, patience_next_check());
    return error;
}

/* `limit` takes the place of the usual patience once an attempt has failed. */
static struct error *await_first(struct listing *listing, struct node *node, int64_t limit)
{
    struct listings *listings = listing->listings;
    struct patience patience = patience_begin(listings->options.patience);
    unsigned runs = listing->runs, attempt = 0;
    for (int64_t next_try = 0, furthest = 0; is_unlisted(node);) {
        /* Attempts that always fail at the same point are no progress. */
        if (listing->progress > furthest) {
            furthest = listing->progress;
            patience.progress = clock_steady();
        }
        if (listing->runs != runs) {
            if (error_is(listing->failure, ERROR_LOGIN_REFUSED))
                return error_copy(listing->failure);
            if (!error_is(listing->failure, ERROR_RETRYABLE))
                return listing->failure
                           ? error_new(ERROR_PERMANENT, "%s", listing->failure->message)
                           : NULL;
            int64_t pause = clock_backoff(attempt++);
            patience.limit = MIN(patience.limit, limit);
            next_try = clock_steady() + MIN(pause, 2 * SECOND);
        }
        runs = listing->runs;
        if (clock_steady() >= next_try)
            start(listing, true);
        struct error *error =
            listings->stopping ? error_plain(ERROR_INTERRUPTED) : patience_check(&patience);
        if (error)
            return listing->failure ? error_wrap(error, "%s", listing->failure->message) : error;
        TRY(wait_and_look(listing, node));
    }
    return NULL;
}

/* A listing may be waiting for a follower's pause to end, and that for this very lookup. */
static void await_briefly(const struct listing *listing)
{
    struct listings *listings = listing->listings;
    const struct content *content = listings->adopter.content;
    int64_t deadline = clock_steady() + BRIEF_WAIT;
    while (listing->running && !remote_is_paused(content->remote)) {
        int64_t until =
            content->options.following ? MIN(deadline, clock_steady() + PAUSE_CHECK) : deadline;
        if (!clock_wait(&listings->ended, &listings->lock, until) && until == deadline) {
            listings->store_slow_until = clock_steady() + 3 * PAUSE_AFTER_FAILURE;
            return;
        }
    }
}

static struct error *refresh(struct listings *listings, struct node *node, bool needs_names,
                             bool is_hot)
{
    LOCKED(&listings->lock);
    struct listing *listing = listing_of(listings, node->ino);
    int64_t age = age_of(listing);
    if (age < listings->options.refresh / 2)
        return NULL;
    struct error *error = NULL;
    listing->waiters++;
    if (!node->listed && needs_names) {
        error = await_first(listing, node, NEVER);
    } else if (clock_steady() >= listings->store_slow_until) {
        start(listing, true);
        bool may_go_meanwhile = is_hot && !listing->wall_time;
        if (age >= listings->options.refresh / 4 * 3 && !may_go_meanwhile)
            await_briefly(listing);
    }
    listing->waiters--;
    return error;
}

static bool is_fresh(struct listings *listings, int64_t directory)
{
    LOCKED(&listings->lock);
    return age_of(g_hash_table_lookup(listings->by_directory, KEY(directory))) <
           listings->options.refresh / 2;
}

/* A follower's writer has only just made such a directory, and may replace it again before a
 * listing ends. So no visit waits for the first. */
static bool has_replaced_another(const struct listings *listings, int64_t directory)
{
    const struct content *content = listings->adopter.content;
    if (!content->options.following)
        return false;
    struct journal *journal = tree_enter_to_read(listings->adopter.tree);
    g_autoptr(GPtrArray) places = places_of_inode(journal, directory);
    log_error(LOG_WARNING, journal_leave(journal, NULL));
    return places->len > 0 && replaced_lately(remote_replaced(content->remote),
                                              ((struct place *)places->pdata[0])->path);
}

static struct error *visit(struct listings *listings, int64_t directory, bool needs_names)
{
    struct node node;
    if (!directory || is_fresh(listings, directory))
        return NULL;
    TRY(tree_read_node(listings->adopter.tree, directory, &node));
    if (!S_ISDIR(node.mode) || node.nlink == 0 || node.tx)
        return NULL;
    if (!listings->options.past)
        return refresh(listings, &node, needs_names, has_replaced_another(listings, directory));
    if (node.listed || directory == ROOT_INO || !needs_names)
        return NULL;
    return error_new(
        ERROR_PERMANENT,
        "a directory had not been listed yet at that moment, so its names are unknown");
}

struct error *listings_visit(struct listings *listings, int64_t directory)
{
    return visit(listings, directory, true);
}

struct error *listings_glance(struct listings *listings, int64_t directory)
{
    return visit(listings, directory, false);
}

static bool gets_listed(struct listings *listings, struct node *node)
{
    LOCKED(&listings->lock);
    if (clock_steady() < listings->store_slow_until)
        return false;
    struct listing *listing = listing_of(listings, node->ino);
    listing->waiters++;
    AUTO_ERROR *error = await_first(listing, node, BRIEF_WAIT);
    listing->waiters--;
    if (error_is(error, ERROR_TIMED_OUT))
        listings->store_slow_until = clock_steady() + PAUSE_AFTER_FAILURE;
    return !error;
}

/* Starts their first listings, so that those run side by side. */
static struct error *add_subdirectories(struct listings *listings, int64_t directory, GArray *all)
{
    struct journal *journal = tree_enter_to_read(listings->adopter.tree);
    g_autoptr(GArray) listed = tree_subdirectories(journal, directory, true);
    g_autoptr(GArray) unlisted = tree_subdirectories(journal, directory, false);
    TRY(journal_leave(journal, NULL));
    for (unsigned i = 0; i < unlisted->len; i++)
        listings_start_first(listings, g_array_index(unlisted, int64_t, i));
    g_array_append_vals(all, unlisted->data, unlisted->len);
    g_array_append_vals(all, listed->data, listed->len);
    return NULL;
}

struct error *listings_glance_below(struct listings *listings, int64_t directory)
{
    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(int64_t));
    /* Progress does not renew it, since a whole tree can take any time. */
    struct patience patience = patience_begin(NEVER);
    g_array_append_val(all, directory);
    for (unsigned i = 0; i < all->len; i++) {
        struct node node;
        AUTO_ERROR *signal = patience_check(&patience);
        if (signal)
            return NULL;
        TRY(tree_read_node(listings->adopter.tree, g_array_index(all, int64_t, i), &node));
        bool was_listed = !is_unlisted(&node);
        if (!was_listed && !gets_listed(listings, &node))
            return NULL;
        if (!was_listed || node.nlink > 2)
            TRY(add_subdirectories(listings, node.ino, all));
    }
    return listings_glance(listings, directory);
}

void listings_start_first(struct listings *listings, int64_t directory)
{
    LOCKED(&listings->lock);
    struct listing *listing = listing_of(listings, directory);
    if (!listing->steady_time)
        start(listing, false);
}

void listings_distrust(struct listings *listings, int64_t directory)
{
    if (!directory)
        return;
    LOCKED(&listings->lock);
    struct listing *listing = listing_of(listings, directory);
    listing->steady_time = 0;
    start(listing, true);
}

static void make_overdue(G_GNUC_UNUSED void *key, void *listing, G_GNUC_UNUSED void *context)
{
    ((struct listing *)listing)->steady_time = 0;
}

void listings_distrust_all(struct listings *listings)
{
    LOCKED(&listings->lock);
    g_hash_table_foreach(listings->by_directory, make_overdue, NULL);
    listings->store_slow_until = 0;
}

struct completion {
    const struct adopter *adopter;
    const int64_t *directories;
};

static struct error *list_one(void *context, size_t index)
{
    const struct completion *all = context;
    atomic_llong progress = 0;
    return compare_directory(all->adopter, all->directories[index], 0, &progress);
}

struct error *listings_complete(struct listings *listings, const int64_t *directories, size_t count)
{
    return pool_for(listings->adopter.workers, count, list_one,
                    &(struct completion){&listings->adopter, directories});
}

struct renewal {
    struct listings *listings;
    const int64_t *directories;
    int64_t since; /* steady */
};

/* One that is under way may have passed a name before that changed, so it is not waited for. Like
 * a first listing, this one reads a file whose stamp may hide a second write within its tick. */
static struct error *renew_one(void *context, size_t index)
{
    const struct renewal *renewal = context;
    struct listings *listings = renewal->listings;
    struct node node;
    atomic_llong progress = 0;
    int64_t steady_time = clock_steady(), wall_time = clock_wall();
    TRY(tree_read_node(listings->adopter.tree, renewal->directories[index], &node));
    if (!S_ISDIR(node.mode) || node.tx)
        return NULL;
    pthread_mutex_lock(&listings->lock);
    const struct listing *last = listing_of(listings, node.ino);
    bool is_renewed = last->steady_time > renewal->since;
    pthread_mutex_unlock(&listings->lock);
    if (is_renewed)
        return NULL;
    TRY(compare_directory(&listings->adopter, node.ino, 0, &progress));
    LOCKED(&listings->lock);
    struct listing *listing = listing_of(listings, node.ino);
    listing->steady_time = steady_time;
    listing->wall_time = wall_time;
    return NULL;
}

struct error *listings_renew(struct listings *listings, const int64_t *directories, size_t count)
{
    struct renewal renewal = {listings, directories, clock_steady()};
    struct patience patience = patience_begin(listings->options.patience);
    for (unsigned attempt = 0; !listings->options.past; attempt++) {
        AUTO_ERROR *error = pool_for(listings->adopter.workers, count, renew_one, &renewal);
        bool may_pass = error_is(error, ERROR_RETRYABLE) && !error_is(error, ERROR_LOGIN_REFUSED);
        AUTO_ERROR *end = may_pass ? patience_back_off(&patience, attempt) : NULL;
        if (end || !may_pass)
            return g_steal_pointer(&error);
    }
    return NULL;
}
