#include "publish/steps/listing_cache.h"

#include "base/scope.h"
#include "journal/places.h"

/* Only a deletion on an object store relies on a listing alone, so this is its window. */
#define TRUSTED_FOR SECOND
#define FEWEST_QUESTIONS 8
#define NAMES_PER_QUESTION 50
/* Some FTP servers cut longer listings short without an error. */
#define SURELY_COMPLETE 1000

struct listing {
    struct semaphore in_use;
    int64_t questions, time;
    GPtrArray *entries;
    GHashTable *items;
    bool is_refused;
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
    g_clear_pointer(&listing->entries, g_ptr_array_unref);
    g_hash_table_unref(listing->items);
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
        listing = NEW(struct listing, SEMAPHORE_INITIALIZER(1),
                      .items = g_hash_table_new(g_str_hash, g_str_equal));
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

/* Sets *known if the listing answers the question. */
static struct error *consult(struct store *store, struct listing *listing, const char *directory,
                             const char *name, struct store_item *item, bool *known)
{
    ACQUIRED(&listing->in_use);
    if (listing->is_refused)
        return NULL;
    if (listing->time && clock_steady() - listing->time > TRUSTED_FOR) {
        /* Listing again pays only while it stays cheaper than the questions that are left. */
        if (listing->entries && listing->entries->len > MIN(listing->questions * NAMES_PER_QUESTION,
                                                            4 * SURELY_COMPLETE))
            return NULL;
        listing->time = 0;
    }
    listing->questions--;
    if (!listing->time) {
        g_hash_table_remove_all(listing->items);
        g_clear_pointer(&listing->entries, g_ptr_array_unref);
        AUTO_ERROR *error =
            error_ignore(store_list(store, directory, &listing->entries), ERROR_ABSENT);
        /* A directory may take names although it cannot be listed. */
        if ((listing->is_refused = error_is(error, ERROR_PERMANENT)))
            return NULL;
        TRY(g_steal_pointer(&error));
        listing->time = clock_steady();
        for (unsigned i = 0; listing->entries && i < listing->entries->len; i++) {
            struct store_entry *entry = listing->entries->pdata[i];
            if (entry->item.type == STORE_FILE || store_has(store, STORE_DIRECTORIES))
                g_hash_table_insert(listing->items, entry->name, &entry->item);
        }
    }
    const struct store_item *listed = g_hash_table_lookup(listing->items, name);
    *item = listed ? *listed : (struct store_item){.type = STORE_NOTHING};
    *known = listed ? !stamp_is_coarse(&listed->stamp)
                    : store_has(store, STORE_OBJECTS) ||
                          g_hash_table_size(listing->items) < SURELY_COMPLETE;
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
        TRY(consult(store, listing, directory, path_name(path), item, &known));
    return known ? NULL : store_look(store, path, item);
}
