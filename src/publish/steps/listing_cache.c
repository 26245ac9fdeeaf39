#include "publish/steps/listing_cache.h"

#include "base/scope.h"
#include "journal/places.h"
#include "store/listing.h"

/* Only a deletion on an object store relies on a listing alone, so this is its window. */
#define TRUSTED_FOR SECOND
#define FEWEST_QUESTIONS 8
#define NAMES_PER_QUESTION 50
/* Some FTP servers cut longer listings short without an error. */
#define SURELY_COMPLETE 1000

struct listing {
    struct semaphore in_use;
    int64_t questions, time;
    struct store_listing *entries;
    bool is_spent; /* or refused: it answers no more questions */
};

struct listing_cache {
    struct remote *remote;
    GHashTable *listings; /* by directory; changes only between waves */
    pthread_mutex_t lock;
    GHashTable *created; /* directory to the steady time at which this commit made it */
};

static void listing_free(void *pointer)
{
    struct listing *listing = pointer;
    g_clear_pointer(&listing->entries, store_listing_free);
    g_free(listing);
}

struct listing_cache *listing_cache_new(struct remote *remote)
{
    return NEW(struct listing_cache, remote,
               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, listing_free),
               PTHREAD_MUTEX_INITIALIZER,
               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL));
}

void listing_cache_free(struct listing_cache *cache)
{
    g_hash_table_unref(cache->listings);
    g_hash_table_unref(cache->created);
    g_free(cache);
}

static void expect_question(struct listing_cache *cache, const char *path)
{
    if (!path || path_is_hidden(path))
        return;
    g_autofree char *directory = path_parent(path);
    struct listing *listing = g_hash_table_lookup(cache->listings, directory);
    if (!listing) {
        listing = NEW(struct listing, SEMAPHORE_INITIALIZER(1), .entries = NULL);
        g_hash_table_insert(cache->listings, g_steal_pointer(&directory), listing);
    }
    listing->questions++;
}

static gboolean is_not_worth_listing(void *directory, void *value, void *journal)
{
    int64_t questions = ((struct listing *)value)->questions, most = questions * NAMES_PER_QUESTION;
    return questions < FEWEST_QUESTIONS || places_count_in(journal, directory, most) >= most;
}

struct error *listing_cache_prepare(struct listing_cache *cache, struct step **steps, size_t count)
{
    struct journal *journal = cache->remote->journal;
    g_hash_table_remove_all(cache->listings);
    /* A listing cannot tell which other spelling a name would meet. */
    if (store_has(cache->remote->store, STORE_FOLDS))
        return NULL;
    for (size_t i = 0; i < count; i++)
        expect_question(cache, steps[i]->to ? steps[i]->to : steps[i]->from->path);
    journal_enter(journal);
    g_hash_table_foreach_remove(cache->listings, is_not_worth_listing, journal);
    return journal_leave(journal, NULL);
}

void listing_cache_note_created(struct listing_cache *cache, const char *directory)
{
    LOCKED(&cache->lock);
    g_hash_table_insert(cache->created, g_strdup(directory), KEY(clock_steady()));
}

static bool was_just_created(struct listing_cache *cache, const char *directory)
{
    LOCKED(&cache->lock);
    int64_t time = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(cache->created, directory));
    return time && clock_steady() - time < TRUSTED_FOR;
}

static struct error *list_anew(const struct remote *remote, struct listing *listing,
                               const char *directory)
{
    g_clear_pointer(&listing->entries, store_listing_free);
    g_autoptr(store_listing_t) entries = store_listing_new(journal_directory(remote->journal));
    AUTO_ERROR *error = remote->store->ops->list(remote->store, directory, entries);
    bool is_absent = error_is(error, ERROR_ABSENT);
    /* A directory may take names although it cannot be listed. */
    if ((listing->is_spent = !is_absent && error_is(error, ERROR_PERMANENT)))
        return NULL;
    TRY(is_absent ? NULL : g_steal_pointer(&error));
    listing->entries = is_absent ? store_listing_new(NULL) : g_steal_pointer(&entries);
    listing->time = clock_steady();
    return NULL;
}

/* A wave may have a great many directories. */
static void spend(struct listing *listing)
{
    g_clear_pointer(&listing->entries, store_listing_free);
    listing->is_spent = true;
}

/* Sets *known if the listing answers the question. */
static struct error *consult(const struct remote *remote, struct listing *listing,
                             const char *directory, const char *name, struct store_item *item,
                             bool *known)
{
    ACQUIRED(&listing->in_use);
    if (listing->is_spent)
        return NULL;
    if (listing->time && clock_steady() - listing->time > TRUSTED_FOR) {
        /* Listing again pays only while it stays cheaper than the questions that are left. */
        if (store_listing_count(listing->entries) >
            MIN(listing->questions * NAMES_PER_QUESTION, 4 * SURELY_COMPLETE)) {
            spend(listing);
            return NULL;
        }
        listing->time = 0;
    }
    listing->questions--;
    TRY(listing->time ? NULL : list_anew(remote, listing, directory));
    if (listing->is_spent)
        return NULL;
    TRY(store_listing_find(listing->entries, name, item));
    if (item->type != STORE_FILE && !store_has(remote->store, STORE_DIRECTORIES))
        *item = (struct store_item){.type = STORE_NOTHING};
    *known = item->type != STORE_NOTHING
                 ? !stamp_is_coarse(&item->stamp)
                 : store_has(remote->store, STORE_OBJECTS) ||
                       store_listing_count(listing->entries) < SURELY_COMPLETE;
    if (listing->questions == 0 && store_has(remote->store, STORE_OBJECTS))
        spend(listing); /* elsewhere a step may ask twice */
    return NULL;
}

struct error *listing_cache_look(struct listing_cache *cache, const char *path,
                                 struct store_item *item)
{
    struct store *store = cache->remote->store;
    g_autofree char *directory = path_parent(path);
    struct listing *listing = g_hash_table_lookup(cache->listings, directory);
    bool known = was_just_created(cache, directory);
    *item = (struct store_item){.type = STORE_NOTHING};
    if (listing && !known)
        TRY(consult(cache->remote, listing, directory, path_name(path), item, &known));
    return known ? NULL : store_look(store, path, item);
}
