#include "publish/lookout.h"

#include "publish/run.h"

/* Only a deletion on an object store relies on a listing alone, so this is its window. */
#define TRUSTED_FOR SECOND
#define FEWEST_QUESTIONS 8
/* From here on, a new trial of a condition costs much less than a look for each step. */
#define FEWEST_FOR_TRIAL 32
#define NAMES_PER_QUESTION 50
/* Some FTP servers cut longer listings short without an error. */
#define SURELY_COMPLETE 1000

struct view {
    pthread_mutex_t lock;
    int64_t questions, time;
    GPtrArray *entries;
    GHashTable *items;
};

struct lookout {
    struct publisher *publisher;
    GHashTable *views; /* by directory; changes only between waves */
    pthread_mutex_t lock;
    GHashTable *created; /* directory to the steady time at which this commit made it */
    unsigned tried;      /* the conditions that were tried for this wave */
};

static void view_free(void *pointer)
{
    struct view *view = pointer;
    g_clear_pointer(&view->entries, g_ptr_array_unref);
    g_hash_table_unref(view->items);
    g_free(view);
}

struct lookout *lookout_new(struct publisher *publisher)
{
    struct lookout *lookout = g_new(struct lookout, 1);
    *lookout = (struct lookout){
        publisher, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, view_free),
        PTHREAD_MUTEX_INITIALIZER, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL), 0};
    return lookout;
}

void lookout_free(struct lookout *lookout)
{
    g_hash_table_unref(lookout->views);
    g_hash_table_unref(lookout->created);
    g_free(lookout);
}

static void expect_question(struct lookout *lookout, const char *path)
{
    if (!path || path_within(path, STORE_META))
        return;
    g_autofree char *directory = path_parent(path);
    struct view *view = g_hash_table_lookup(lookout->views, directory);
    if (!view) {
        view = g_new(struct view, 1);
        *view = (struct view){.lock = PTHREAD_MUTEX_INITIALIZER,
                              .items = g_hash_table_new(g_str_hash, g_str_equal)};
        g_hash_table_insert(lookout->views, g_steal_pointer(&directory), view);
    }
    view->questions++;
}

static gboolean is_not_worth_listing(void *directory, void *value, void *journal)
{
    int64_t questions = ((struct view *)value)->questions, most = questions * NAMES_PER_QUESTION;
    return questions < FEWEST_QUESTIONS || places_count_in(journal, directory, most) >= most;
}

static struct error *try_condition(void *context, size_t index)
{
    const struct lookout *lookout = context;
    unsigned capability = lookout->tried & (1U << index);
    if (capability) /* without an answer, the steps look */
        log_error(LOG_INFO, store_try_again(lookout->publisher->store, capability));
    return NULL;
}

/* A server can change between two commits without any sign, so an older trial does not count. */
static struct error *try_conditions(struct lookout *lookout, struct step **steps, size_t count)
{
    size_t copies = 0, puts = 0;
    for (size_t i = 0; i < count; i++) {
        copies += steps[i]->op == STEP_COPY;
        puts += steps[i]->op == STEP_UNPACK;
    }
    lookout->tried = (copies >= FEWEST_FOR_TRIAL ? STORE_COPIES_IF | STORE_COPIES_FROM_IF : 0) |
                     (puts >= FEWEST_FOR_TRIAL ? STORE_PUTS_IF : 0);
    return pool_for(lookout->publisher->workers, lookout->tried ? g_bit_storage(lookout->tried) : 0,
                    try_condition, lookout);
}

bool lookout_relies_on(const struct lookout *lookout, enum store_capability condition)
{
    return (lookout->tried & condition) && store_proved(lookout->publisher->store, condition);
}

struct error *lookout_prepare(struct lookout *lookout, struct step **steps, size_t count)
{
    struct journal *journal = lookout->publisher->journal;
    g_hash_table_remove_all(lookout->views);
    TRY(try_conditions(lookout, steps, count));
    /* A listing cannot tell which other spelling a name would meet. */
    if (store_has(lookout->publisher->store, STORE_FOLDS))
        return NULL;
    for (size_t i = 0; i < count; i++)
        expect_question(lookout, steps[i]->to ? steps[i]->to : steps[i]->from->path);
    journal_enter(journal);
    g_hash_table_foreach_remove(lookout->views, is_not_worth_listing, journal);
    return journal_leave(journal, NULL);
}

void lookout_note_created(struct lookout *lookout, const char *directory)
{
    LOCKED(&lookout->lock);
    g_hash_table_insert(lookout->created, g_strdup(directory), KEY(clock_steady()));
}

static bool was_just_created(struct lookout *lookout, const char *directory)
{
    LOCKED(&lookout->lock);
    int64_t time = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(lookout->created, directory));
    return time && clock_steady() - time < TRUSTED_FOR;
}

/* Sets *known if the listing answers the question. */
static struct error *consult(struct store *store, struct view *view, const char *directory,
                             const char *name, struct store_item *item, bool *known)
{
    LOCKED(&view->lock);
    if (view->time && clock_steady() - view->time > TRUSTED_FOR) {
        /* Listing again pays only while it stays cheaper than the questions that are left. */
        if (view->entries &&
            view->entries->len > MIN(view->questions * NAMES_PER_QUESTION, 4 * SURELY_COMPLETE))
            return NULL;
        view->time = 0;
    }
    view->questions--;
    if (!view->time) {
        g_hash_table_remove_all(view->items);
        g_clear_pointer(&view->entries, g_ptr_array_unref);
        TRY(error_ignore(store_list(store, directory, &view->entries), ERROR_ABSENT));
        view->time = clock_steady();
        for (unsigned i = 0; view->entries && i < view->entries->len; i++) {
            struct store_entry *entry = view->entries->pdata[i];
            if (entry->item.type == STORE_FILE || store_has(store, STORE_DIRECTORIES))
                g_hash_table_insert(view->items, entry->name, &entry->item);
        }
    }
    const struct store_item *listed = g_hash_table_lookup(view->items, name);
    *item = listed ? *listed : (struct store_item){.type = STORE_NOTHING};
    *known = listed ? !stamp_is_coarse(&listed->stamp)
                    : store_has(store, STORE_OBJECTS) ||
                          g_hash_table_size(view->items) < SURELY_COMPLETE;
    return NULL;
}

struct error *lookout_look(struct lookout *lookout, const char *path, struct store_item *item)
{
    struct store *store = lookout->publisher->store;
    g_autofree char *directory = path_parent(path);
    struct view *view = g_hash_table_lookup(lookout->views, directory);
    bool known = was_just_created(lookout, directory);
    *item = (struct store_item){.type = STORE_NOTHING};
    if (view && !known)
        TRY(consult(store, view, directory, path_name(path), item, &known));
    return known ? NULL : store_look(store, path, item);
}
