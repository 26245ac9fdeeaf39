#include "adopt/compare.h"

#include "adopt/immovable.h"
#include "adopt/pairs.h"
#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/marker_globs.h"
#include "remote/scratch.h"
#include "store/clock.h"
#include "store/stamp.h"
#include "tree/edit.h"
#include "tree/spelling.h"

/* A coarse stamp hides changes within its minute; this allows for clocks that differ, too. */
#define COARSE_STAMP_DOUBT (180 * SECOND)

/* A comparison that finds nothing lets go of the journal's lock after so many names. */
#define NAMES_AT_ONCE 1024

struct comparison {
    const struct adopter *adopter;
    struct journal *journal;
    struct store *store;
    int64_t directory, previous;
    char *path;
    struct place_watch *watch;
    atomic_llong *progress;
    struct store_listing *listing;
    struct store_listing *markers; /* those of the listing that wait for all other names */
    GHashTable *strays;            /* for adopt_removal */
    GPtrArray *scratch;            /* the keys of entries that this volume's writers have made */

    /* The batch: the names that may need a change, and are adopted in one transaction. */
    GHashTable *items;   /* name to struct store_item; a missing one is unknown, not gone */
    GPtrArray *entries;  /* struct store_entry, which hold those that were listed */
    GPtrArray *doubtful; /* struct doubt */
    GPtrArray *fresh;    /* struct store_entry, of new files that were written lately */
    GPtrArray *unproven; /* struct place, of files that were adopted within their tick */
    GPtrArray *movers;   /* struct store_entry, of new directories that would be conflict copies */
    bool differs, has_news;
};

struct doubt {
    struct place *place;
    struct store_item item;
};

static void doubt_free(void *doubt)
{
    place_free(((struct doubt *)doubt)->place);
    g_free(doubt);
}

static bool has_files_below(struct journal *journal, const char *path)
{
    for (g_autofree char *after = g_strdup("");;) {
        g_autoptr(GPtrArray) below = places_in_after(journal, path, after, 1);
        const struct place *place = below->len ? below->pdata[0] : NULL;
        if (!place || place->kind != PLACE_DIRECTORY || has_files_below(journal, place->path))
            return place != NULL;
        g_free(after);
        after = g_strdup(path_name(place->path));
    }
}

static bool agrees(const struct place *place, const struct store_item *item)
{
    struct store_item known = item_of_place(place);
    return place->kind == PLACE_DIRECTORY ? item->type == STORE_DIRECTORY
                                          : store_same_file(&known, item);
}

/* The listing of an object store may have had both, and a file that is known stays. */
static bool may_hide_behind_directory(const struct store *store, const struct place *place,
                                      const struct store_item *item)
{
    return place->kind == PLACE_FILE && item->type == STORE_DIRECTORY &&
           store_has(store, STORE_OBJECTS);
}

/* While its tick runs, a download proves nothing for later. So only a first or a demanded listing
 * makes one then. */
static bool is_due_for_proof(const struct comparison *self, const struct place *place,
                             const struct store_item *item)
{
    if (!stamp_may_hide_change(self->store, place, item))
        return false;
    enum tick tick = stamp_tick(self->store, item);
    return tick == TICK_OVER || (tick == TICK_RUNNING && !self->previous);
}

/* Whether the file may have changed within its minute since its exact stamp was last seen. */
static bool is_minute_in_doubt(const struct comparison *self, const struct place *place,
                               const struct store_item *item)
{
    if (self->previous)
        return self->previous < place->noted + COARSE_STAMP_DOUBT;
    int64_t noted_there = place->noted - clock_wall() + store_clock_now(self->store).earliest;
    return item->mtime > noted_there - COARSE_STAMP_DOUBT;
}

static bool is_doubtful(const struct comparison *self, const struct place *place,
                        const struct store_item *item)
{
    if (!item && place->kind == PLACE_DIRECTORY && !store_has(self->store, STORE_DIRECTORIES))
        return has_files_below(self->journal, place->path); /* else it is only in records */
    if (!item || only_stamp_differs(place, item) || is_due_for_proof(self, place, item) ||
        may_hide_behind_directory(self->store, place, item))
        return true;
    if (item->type != STORE_FILE || !stamp_is_coarse(&item->stamp))
        return false;
    struct store_item known = item_of_place(place);
    return !agrees(place, item) || stamp_is_unproven(place->stamp) ||
           (!stamp_is_coarse(&known.stamp) && is_minute_in_doubt(self, place, item));
}

/* Whether adopting it would do nothing, as with nearly all names of a later listing. */
static bool is_settled(const struct comparison *self, const struct place *place,
                       const struct store_item *item)
{
    struct version version;
    return agrees(place, item) && !stamp_is_unproven(place->stamp) &&
           !(version_get(self->journal, place->version, &version) && version.refused);
}

/* Takes from the pair what the batch needs. */
static void add_to_batch(struct comparison *self, struct pair *pair)
{
    struct store_item *item = pair->listed ? &pair->listed->item : NULL;
    ++*self->progress;
    if (!pair->known) {
        self->has_news = true;
        if (item->type == STORE_FILE && stamp_is_recent(self->store, item))
            g_ptr_array_add(self->fresh, pair->listed);
        if (item->type == STORE_DIRECTORY &&
            adopt_would_move(self->adopter, self->directory, pair->listed->name))
            g_ptr_array_add(self->movers, pair->listed);
    } else if (is_doubtful(self, pair->known, item)) {
        g_ptr_array_add(self->doubtful, NEW(struct doubt, g_steal_pointer(&pair->known),
                                            item ? *item : (struct store_item){0}));
        return;
    } else if (!item || is_settled(self, pair->known, item)) {
        return;
    } else {
        self->differs |= !agrees(pair->known, item);
    }
    g_hash_table_insert(self->items, pair->listed->name, item);
    g_ptr_array_add(self->entries, g_steal_pointer(&pair->listed));
}

static bool is_batch_full(const struct comparison *self)
{
    return self->entries->len + self->doubtful->len >= self->adopter->batch_size;
}

/* Each file is noted at once, so that an interrupted listing of a large copy loses no work. */
static struct error *renew_stamp(struct comparison *self, struct doubt *doubt)
{
    struct journal *journal = self->journal;
    struct place *place = doubt->place;
    g_autofree char *before = g_strdup(place->stamp);
    TRY(content_recognise(self->adopter->content, place, place->path, &doubt->item));
    journal_enter(journal);
    if (g_strcmp0(before, place->stamp) != 0 && !self->watch->spoiled &&
        !g_hash_table_contains(self->watch->spoiled_names, path_name(place->path))) {
        place_refine_stamp(journal, place, place->stamp);
        dirty_mark(journal, place->ino);
    }
    return journal_leave(journal, NULL);
}

/* Spares the next mount the look at a file whose minute is over. */
static struct error *note_seen(const struct comparison *self, const struct doubt *doubt)
{
    if (self->previous || !agrees(doubt->place, &doubt->item) ||
        doubt->place->noted > clock_wall() - COARSE_STAMP_DOUBT)
        return NULL;
    journal_enter(self->journal);
    place_note_seen(self->journal, doubt->place);
    return journal_leave(self->journal, NULL);
}

/* Listings can be cut short without a word, so a missing name is asked for by itself. */
static struct error *ask_for(void *context, size_t index)
{
    struct comparison *self = context;
    struct store *store = self->store;
    struct doubt *doubt = self->doubtful->pdata[index];
    ++*self->progress;
    if (doubt->place->kind == PLACE_DIRECTORY && !store_has(store, STORE_DIRECTORIES)) {
        g_autoptr(store_listing_t) below = store_listing_for_name("");
        TRY(store->ops->list(store, doubt->place->path, below));
        doubt->item.type = store_listing_count(below) ? STORE_DIRECTORY : STORE_NOTHING;
        return NULL;
    }
    struct store_item listed = doubt->item;
    if (listed.type != STORE_FILE || stamp_is_coarse(&listed.stamp))
        TRY(store_look(store, doubt->place->path, &doubt->item));
    if (doubt->item.type == STORE_NOTHING &&
        may_hide_behind_directory(store, doubt->place, &listed))
        doubt->item = listed;
    if (only_stamp_differs(doubt->place, &doubt->item) ||
        is_due_for_proof(self, doubt->place, &doubt->item))
        return renew_stamp(self, doubt);
    return stamp_is_coarse(&listed.stamp) ? note_seen(self, doubt) : NULL;
}

/* A new file needs its exact stamp while another write could still get its coarse one. */
static struct error *sharpen(void *context, size_t index)
{
    const struct comparison *self = context;
    struct store *store = self->store;
    struct store_entry *entry = self->fresh->pdata[index];
    struct store_item exact;
    ++*self->progress;
    g_autofree char *path = path_join(self->path, entry->name);
    TRY(error_ignore(store_look(store, path, &exact), ERROR_PERMANENT));
    if (exact.type == STORE_FILE && exact.size <= MAX_FILE_SIZE && !stamp_is_coarse(&exact.stamp)) {
        entry->item.size = exact.size;
        entry->item.mtime = exact.mtime;
        entry->item.stamp = exact.stamp;
    }
    return NULL;
}

static struct error *look_into_mover(void *context, size_t index)
{
    const struct comparison *self = context;
    struct store_entry *entry = self->movers->pdata[index];
    g_autofree char *path = path_join(self->path, entry->name);
    bool stays;
    TRY(directory_must_stay(self->adopter, path, self->progress, &stays));
    entry->item.type = stays ? STORE_NOTHING : entry->item.type;
    return NULL;
}

/* A copy of a directory that shows only some of its files would pass for a whole one. One that is
 * known already has all that was written through the mount. */
static struct error *refuse_part(const struct comparison *self, const struct node *directory)
{
    unsigned limit = self->store->listing_limit, count = store_listing_count(self->listing);
    if (directory->listed || !limit || count < limit)
        return NULL;
    return error_new(ERROR_PERMANENT,
                     "the server lists only %u of its names: raise that limit, which is "
                     "LimitRecursion on Pure-FTPd, or move files into other directories there",
                     count);
}

static struct error *read_listing(struct comparison *self)
{
    struct node node;
    store_listing_report_to(self->listing, self->progress);
    AUTO_ERROR *error = self->store->ops->list(self->store, self->path, self->listing);
    if (error_is(error, ERROR_ABSENT)) { /* perhaps after some names */
        store_listing_free(self->listing);
        self->listing = store_listing_new(NULL);
    } else if (error) {
        return g_steal_pointer(&error);
    }
    journal_enter(self->journal);
    node_get(self->journal, self->directory, &node);
    TRY(journal_leave(self->journal, NULL));
    /* An unmounted disk looks like an empty directory. */
    self->differs = !node.listed && store_listing_count(self->listing) == 0;
    return refuse_part(self, &node);
}

static struct error *gather_evidence(struct comparison *self)
{
    const struct adopter *adopter = self->adopter;
    /* A disk that was away for the listing may be back by the check after it. So a name is missing
     * only if it still is between two checks. */
    bool misses = false;
    FOR_EACH(struct doubt, doubt, self->doubtful)
        misses |= doubt->item.type == STORE_NOTHING;
    if (misses)
        TRY(remote_confirm_volume(adopter->content->remote, false));
    TRY(pool_for(adopter->workers, self->doubtful->len, ask_for, self));
    TRY(pool_for(adopter->workers, self->fresh->len, sharpen, self));
    TRY(pool_for(adopter->workers, self->movers->len, look_into_mover, self));
    FOR_EACH(struct doubt, doubt, self->doubtful) {
        g_hash_table_insert(self->items, (char *)path_name(doubt->place->path), &doubt->item);
        self->differs |= !agrees(doubt->place, &doubt->item);
    }
    if (!self->differs && !self->has_news)
        return NULL;
    return remote_confirm_volume(adopter->content->remote, !self->differs);
}

/* Whether a name is only the store's spelling of a known entry, whose own is then not listed.
 * Adopted under it, the file would have two names, and lose both with one. */
static struct error *is_other_spelling(const struct comparison *self, const char *name, bool *is)
{
    g_autoptr(GPtrArray) twins = spelling_twins(self->journal, self->store, self->directory, name);
    *is = false;
    FOR_EACH(char, twin, twins) {
        struct store_item listed;
        TRY(store_listing_find(self->listing, twin, &listed));
        *is |= listed.type == STORE_NOTHING;
    }
    return NULL;
}

static struct error *adopt_item(struct comparison *self, const char *name,
                                const struct store_item *item)
{
    const struct adopter *adopter = self->adopter;
    g_autofree char *path = path_join(self->path, name);
    g_autoptr(place_t) known = place_get(adopter->journal, path);
    if (known && known->kind == PLACE_FILE && item->type == STORE_FILE) {
        adopt_change(adopter, self->directory, known, item);
        return NULL;
    }
    if (known && agrees(known, item))
        return NULL;
    if (known)
        adopt_removal(adopter, self->directory, known, item->type != STORE_NOTHING, self->strays);
    if (item->type != STORE_FILE && item->type != STORE_DIRECTORY)
        return NULL;
    bool is_known;
    TRY(is_other_spelling(self, name, &is_known));
    if (!is_known)
        adopt_new(adopter, self->directory, path, item);
    return NULL;
}

static void collect_unproven(struct comparison *self, const char *name,
                             const struct store_item *item)
{
    if (item->size > BLOCK_SIZE || stamp_tick(self->store, item) != TICK_RUNNING)
        return;
    g_autofree char *path = path_join(self->path, name);
    g_autoptr(place_t) place = place_get(self->journal, path);
    if (place && place->version >= FIRST_FOUND_ID && stamp_is_unproven(place->stamp))
        g_ptr_array_add(self->unproven, g_steal_pointer(&place));
}

/* Only a hash can show a second write within the tick. Once that is over, none is needed. */
static struct error *hash_unproven(void *context, size_t index)
{
    const struct comparison *self = context;
    const struct place *place = self->unproven->pdata[index];
    struct store_item item = item_of_place(place);
    if (stamp_tick(self->store, &item) == TICK_RUNNING)
        error_free(content_fingerprint_remote(self->adopter->content, place->version));
    return NULL;
}

static void mark_listed(const struct adopter *adopter, int64_t directory)
{
    struct node node;
    if (node_get(adopter->journal, directory, &node) && !node.listed) {
        node.listed = true;
        node_save(adopter->journal, &node);
    }
}

static struct error *adopt_all(struct comparison *self, bool is_last)
{
    struct node node;
    if (self->watch->spoiled)
        return error_new(ERROR_BEING_MOVED, "it is being moved on the store");
    if (!node_get(self->journal, self->directory, &node) || node.nlink == 0)
        return NULL;
    /* It comes first, since it says that the other names are another volume's. */
    const struct store_item *meta = g_hash_table_lookup(self->items, STORE_META);
    if (meta && !g_hash_table_contains(self->watch->spoiled_names, STORE_META))
        TRY(adopt_item(self, STORE_META, meta));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, self->items);
    for (void *name, *item; g_hash_table_iter_next(&iterator, &name, &item);)
        if (!g_hash_table_contains(self->watch->spoiled_names, name)) {
            TRY(adopt_item(self, name, item));
            collect_unproven(self, name, item);
        }
    if (is_last)
        mark_listed(self->adopter, self->directory);
    return NULL;
}

static struct error *settle_batch(struct comparison *self, bool is_last)
{
    TRY(gather_evidence(self));
    journal_enter(self->journal);
    TRY(journal_leave(self->journal, adopt_all(self, is_last)));
    TRY(pool_for(self->adopter->workers, self->unproven->len, hash_unproven, self));
    g_hash_table_remove_all(self->items);
    GPtrArray *lists[] = {self->entries, self->doubtful, self->fresh, self->unproven, self->movers};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        g_ptr_array_set_size(lists[i], 0);
    self->differs = self->has_news = false;
    return NULL;
}

/* A follower shows it, since its maker may be looking for it there. */
static bool is_own_scratch(const struct comparison *self, const struct pair *pair)
{
    if (pair->known || pair->listed->item.type != STORE_DIRECTORY ||
        !g_str_has_prefix(pair->listed->name, SCRATCH_PREFIX) ||
        !remote_holds_claim(self->adopter->content->remote))
        return false;
    g_autofree char *prefix = scratch_own_prefix(self->journal);
    return g_str_has_prefix(pair->listed->name, prefix);
}

/* With the journal's lock. Both this and the next set *done after the last name. */
static struct error *take_name(struct comparison *self, struct pairs *pairs, bool *done)
{
    __attribute__((cleanup(pair_clear))) struct pair pair;
    TRY(pairs_next(pairs, &pair));
    if ((*done = !pair.listed && !pair.known))
        return NULL;
    const char *name = pair.listed ? pair.listed->name : path_name(pair.known->path);
    g_autofree char *path = path_join(self->path, name);
    if (pair.listed && marker_of(marker_globs(self->journal), path).kind)
        return store_listing_add(self->markers, name, &pair.listed->item);
    if (is_own_scratch(self, &pair))
        g_ptr_array_add(self->scratch, g_steal_pointer(&path));
    else if (*self->path || !g_str_equal(name, STORE_META))
        add_to_batch(self, &pair);
    return NULL;
}

static struct error *take_marker(struct comparison *self, bool *done)
{
    __attribute__((cleanup(pair_clear))) struct pair pair = {0};
    TRY(store_listing_next(self->markers, &pair.listed));
    if ((*done = !pair.listed))
        return NULL;
    g_autofree char *path = path_join(self->path, pair.listed->name);
    pair.known = place_get(self->journal, path);
    add_to_batch(self, &pair);
    return NULL;
}

/* Takes the names of `pairs`, or with NULL the markers, and settles each batch that they fill. */
static struct error *take_all(struct comparison *self, struct pairs *pairs)
{
    for (bool done = false; !done;) {
        TRY(is_batch_full(self) ? settle_batch(self, false) : NULL);
        struct error *error = NULL;
        journal_enter_briefly(self->journal);
        for (int i = 0; i < NAMES_AT_ONCE && !error && !done && !is_batch_full(self); i++)
            error = pairs ? take_name(self, pairs, &done) : take_marker(self, &done);
        if (pairs)
            pairs_pause(pairs);
        TRY(journal_leave(self->journal, error));
    }
    return NULL;
}

/* A marker must not show before the files that it vouches for. */
static struct error *compare(struct comparison *self)
{
    TRY(read_listing(self));
    g_autoptr(pairs_t) pairs = pairs_new(self->journal, self->path, self->listing);
    TRY(take_all(self, pairs));
    TRY(store_listing_count(self->markers) ? take_all(self, NULL) : NULL);
    FOR_EACH(char, key, self->scratch)
        log_error(LOG_INFO, sweep_scratch_of_predecessor(self->adopter->content->remote, key));
    return settle_batch(self, true);
}

static void comparison_clear(struct comparison *self)
{
    store_listing_free(self->listing);
    store_listing_free(self->markers);
    g_hash_table_unref(self->strays);
    g_ptr_array_unref(self->scratch);
    g_hash_table_unref(self->items);
    g_ptr_array_unref(self->entries);
    g_ptr_array_unref(self->doubtful);
    g_ptr_array_unref(self->fresh);
    g_ptr_array_unref(self->unproven);
    g_ptr_array_unref(self->movers);
}

struct error *compare_directory(const struct adopter *adopter, int64_t directory, int64_t previous,
                                atomic_llong *progress)
{
    struct journal *journal = adopter->journal;
    journal_enter(journal);
    g_autoptr(GPtrArray) places = places_of_inode(journal, directory);
    /* It is not on the store yet, or is being copied from one name to another. */
    if (places->len != 1) {
        mark_listed(adopter, directory);
        return journal_leave(journal, NULL);
    }
    char *path = ((struct place *)places->pdata[0])->path;
    __attribute__((cleanup(comparison_clear))) struct comparison self = {
        adopter,
        journal,
        adopter->store,
        directory,
        previous,
        path,
        place_watch_begin(journal, path),
        progress,
        .listing = store_listing_new(journal_directory(journal)),
        .markers = store_listing_new(journal_directory(journal)),
        .strays = adopt_strays_new(),
        .scratch = g_ptr_array_new_with_free_func(g_free),
        .items = g_hash_table_new(g_str_hash, g_str_equal),
        .entries = g_ptr_array_new_with_free_func(g_free),
        .doubtful = g_ptr_array_new_with_free_func(doubt_free),
        .fresh = g_ptr_array_new(),
        .unproven = places_new(),
        .movers = g_ptr_array_new()};
    struct error *error = journal_leave(journal, NULL) ?: compare(&self);
    journal_enter_briefly(journal);
    place_watch_end(journal, self.watch);
    return error_wrap(journal_leave(journal, error), "list /%s", path);
}
