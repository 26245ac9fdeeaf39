#include "adopt/compare.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "store/clock.h"
#include "store/stamp.h"
#include "tree/edit.h"
#include "tree/spelling.h"

/* A coarse stamp hides changes within its minute; this allows for clocks that differ, too. */
#define COARSE_STAMP_DOUBT (180 * SECOND)

struct comparison {
    const struct adopter *adopter;
    struct journal *journal;
    struct store *store;
    int64_t directory, previous;
    char *path;
    GHashTable *items;   /* name to struct store_item; a missing one is unknown, not gone */
    GPtrArray *doubtful; /* struct doubt */
    GPtrArray *fresh;    /* struct store_entry, of new files that were written lately */
    GPtrArray *unproven; /* struct place, of files that were adopted within their tick */
    struct place_watch *watch;
    GPtrArray *entries;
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

static struct error *read_listing(struct comparison *self)
{
    TRY(error_ignore(store_list(self->store, self->path, &self->entries), ERROR_ABSENT));
    if (!self->entries)
        self->entries = g_ptr_array_new();
    FOR_EACH(struct store_entry, entry, self->entries) {
        bool own = !*self->path && g_str_equal(entry->name, STORE_META);
        const struct store_item *twin = g_hash_table_lookup(self->items, entry->name);
        /* An object store may have both "a" and "a/b". The directory hides less. */
        if (!own && entry->item.size <= MAX_FILE_SIZE && entry->item.size >= 0 &&
            (!twin || entry->item.type == STORE_DIRECTORY))
            g_hash_table_insert(self->items, entry->name, &entry->item);
    }
    return NULL;
}

static bool has_files_below(struct journal *journal, const char *path)
{
    g_autoptr(GPtrArray) below = places_in(journal, path);
    FOR_EACH(struct place, place, below)
        if (place->kind != PLACE_DIRECTORY || has_files_below(journal, place->path))
            return true;
    return false;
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

static bool is_doubtful(const struct comparison *self, const struct place *place)
{
    const struct store_item *item = g_hash_table_lookup(self->items, path_name(place->path));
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

/* Returns whether the listing differs beyond doubt. */
static bool collect_doubts(struct comparison *self, bool *has_news)
{
    g_autoptr(GPtrArray) known = places_in(self->journal, self->path);
    unsigned matched = 0;
    bool differs = false;
    FOR_EACH(struct place, place, known) {
        const struct store_item *item = g_hash_table_lookup(self->items, path_name(place->path));
        matched += item != NULL;
        if (path_within(place->path, STORE_META) || !is_doubtful(self, place)) {
            differs |= item && !agrees(place, item);
            continue;
        }
        g_ptr_array_add(self->doubtful, NEW(struct doubt, place_copy(place),
                                            item ? *item : (struct store_item){0}));
    }
    *has_news = matched < g_hash_table_size(self->items);
    return differs;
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
    if (doubt->place->kind == PLACE_DIRECTORY && !store_has(store, STORE_DIRECTORIES)) {
        g_autoptr(GPtrArray) below = NULL;
        TRY(store_list(store, doubt->place->path, &below));
        doubt->item.type = below->len ? STORE_DIRECTORY : STORE_NOTHING;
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
    g_autofree char *path = path_join(self->path, entry->name);
    TRY(error_ignore(store_look(store, path, &exact), ERROR_PERMANENT));
    if (exact.type == STORE_FILE && exact.size <= MAX_FILE_SIZE && !stamp_is_coarse(&exact.stamp)) {
        entry->item.size = exact.size;
        entry->item.mtime = exact.mtime;
        entry->item.stamp = exact.stamp;
    }
    return NULL;
}

static void collect_fresh(struct comparison *self)
{
    struct store *store = self->store;
    FOR_EACH(struct store_entry, entry, self->entries) {
        if (entry->item.type != STORE_FILE || !stamp_is_recent(store, &entry->item))
            continue;
        g_autofree char *path = path_join(self->path, entry->name);
        g_autoptr(place_t) known = place_get(self->journal, path);
        if (!known)
            g_ptr_array_add(self->fresh, entry);
    }
}

/* A copy of a directory that shows only some of its files would pass for a whole one. One that is
 * known already has all that was written through the mount. */
static struct error *refuse_part(const struct comparison *self, const struct node *directory)
{
    unsigned limit = self->store->listing_limit;
    if (directory->listed || !limit || self->entries->len < limit)
        return NULL;
    return error_new(ERROR_PERMANENT,
                     "the server lists only %u of its names: raise that limit, which is "
                     "LimitRecursion on Pure-FTPd, or move files into other directories there",
                     self->entries->len);
}

static struct error *gather_evidence(struct comparison *self)
{
    const struct adopter *adopter = self->adopter;
    bool has_news;
    TRY(read_listing(self));
    journal_enter(adopter->journal);
    bool differs = collect_doubts(self, &has_news);
    if (has_news)
        collect_fresh(self);
    struct node node;
    node_get(adopter->journal, self->directory, &node);
    TRY(journal_leave(adopter->journal, NULL));
    TRY(refuse_part(self, &node));
    /* A disk that was away for the listing may be back by the check after it. So a name is missing
     * only if it still is between two checks. */
    bool misses = false;
    FOR_EACH(struct doubt, doubt, self->doubtful)
        misses |= doubt->item.type == STORE_NOTHING;
    if (misses)
        TRY(remote_confirm_volume(adopter->content->remote, false));
    TRY(pool_for(adopter->workers, self->doubtful->len, ask_for, self));
    TRY(pool_for(adopter->workers, self->fresh->len, sharpen, self));
    FOR_EACH(struct doubt, doubt, self->doubtful) {
        g_hash_table_insert(self->items, (char *)path_name(doubt->place->path), &doubt->item);
        differs |= !agrees(doubt->place, &doubt->item);
    }
    /* An unmounted disk looks like an empty directory. */
    differs |= !node.listed && self->entries->len == 0;
    if (!differs && !has_news)
        return NULL;
    return remote_confirm_volume(adopter->content->remote, !differs);
}

static void adopt_item(struct comparison *self, const char *name, const struct store_item *item)
{
    const struct adopter *adopter = self->adopter;
    g_autofree char *path = path_join(self->path, name);
    g_autoptr(place_t) known = place_get(adopter->journal, path);
    bool file = known && known->kind == PLACE_FILE && item->type == STORE_FILE;
    if (file) {
        adopt_change(adopter, self->directory, known, item);
    } else if (!known || !agrees(known, item)) {
        if (known)
            adopt_removal(adopter, self->directory, known, item->type != STORE_NOTHING);
        /* Adopted under the store's spelling, a known file would have two names, and lose both with
         * one. */
        if ((item->type == STORE_FILE || item->type == STORE_DIRECTORY) &&
            !spelling_is_of_known(adopter->journal, adopter->store, self->directory, name,
                                  self->entries))
            adopt_new(adopter, self->directory, path, item);
    }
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

static struct error *adopt_all(struct comparison *self)
{
    struct node node;
    if (self->watch->spoiled)
        return error_new(ERROR_BEING_MOVED, "it is being moved on the store");
    if (!node_get(self->journal, self->directory, &node) || node.nlink == 0)
        return NULL;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, self->items);
    for (void *name, *item; g_hash_table_iter_next(&iterator, &name, &item);)
        if (!g_hash_table_contains(self->watch->spoiled_names, name)) {
            adopt_item(self, name, item);
            collect_unproven(self, name, item);
        }
    mark_listed(self->adopter, self->directory);
    return NULL;
}

struct error *compare_directory(const struct adopter *adopter, int64_t directory, int64_t previous)
{
    journal_enter(adopter->journal);
    g_autoptr(GPtrArray) places = places_of_inode(adopter->journal, directory);
    /* It is not on the store yet, or is being copied from one name to another. */
    if (places->len != 1) {
        mark_listed(adopter, directory);
        return journal_leave(adopter->journal, NULL);
    }
    g_autoptr(GHashTable) items = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) doubtful = g_ptr_array_new_with_free_func(doubt_free);
    g_autoptr(GPtrArray) fresh = g_ptr_array_new(), unproven = places_new();
    struct comparison self = {adopter,        adopter->journal,
                              adopter->store, directory,
                              previous,       ((struct place *)places->pdata[0])->path,
                              items,          doubtful,
                              fresh,          .unproven = unproven};
    self.watch = place_watch_begin(adopter->journal, self.path);
    struct error *error = journal_leave(adopter->journal, NULL);
    error = error ?: gather_evidence(&self);
    journal_enter(adopter->journal);
    error = error ?: adopt_all(&self);
    place_watch_end(adopter->journal, self.watch);
    g_clear_pointer(&self.entries, g_ptr_array_unref);
    TRY(error_wrap(journal_leave(adopter->journal, error), "list /%s", self.path));
    return pool_for(adopter->workers, unproven->len, hash_unproven, &self);
}
