/* A merge sort. Entries are sorted in runs, and each run lies on a shelf in chunks. */
#include "store/listing.h"

#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "base/shelf.h"

#define CHUNK_ENTRIES 64
#define RUN_CHUNKS 64

/* Where the reading of one run has got to. */
struct position {
    unsigned next, end; /* numbers of chunks */
    GBytes *chunk;
    size_t offset;
};

struct store_listing {
    struct shelf *shelf;
    char *only;
    unsigned count;
    atomic_llong *progress;
    GPtrArray *unsorted;
    struct stamp stamp;   /* replaces those of files, unless it is empty */
    GSequence *positions; /* by their entries; NULL before the first is read */
};

static void position_free(void *position)
{
    g_bytes_unref(((struct position *)position)->chunk);
    g_free(position);
}

struct store_listing *store_listing_new(const char *directory)
{
    return NEW(struct store_listing, shelf_new(directory),
               .unsorted = g_ptr_array_new_with_free_func(g_free));
}

struct store_listing *store_listing_for_name(const char *name)
{
    struct store_listing *listing = store_listing_new(NULL);
    listing->only = g_strdup(name);
    return listing;
}

void store_listing_free(struct store_listing *listing)
{
    shelf_free(listing->shelf);
    g_free(listing->only);
    g_ptr_array_unref(listing->unsorted);
    g_clear_pointer(&listing->positions, g_sequence_free);
    g_free(listing);
}

void store_listing_report_to(struct store_listing *listing, atomic_llong *counter)
{
    listing->progress = counter;
}

static int compare(const struct store_entry *a, const struct store_entry *b)
{
    return strcmp(a->name, b->name) ?: (int)b->item.type - (int)a->item.type;
}

static int by_name(const void *a, const void *b)
{
    return compare(*(struct store_entry *const *)a, *(struct store_entry *const *)b);
}

static size_t size_of(const struct store_entry *entry)
{
    return sizeof *entry + strlen(entry->name) + 1;
}

static size_t size_in_chunk(const struct store_entry *entry)
{
    size_t alignment = _Alignof(struct store_entry);
    return (size_of(entry) + alignment - 1) / alignment * alignment;
}

static GBytes *make_chunk(struct store_entry **entries, unsigned count)
{
    size_t size = 0;
    for (unsigned i = 0; i < count; i++)
        size += size_in_chunk(entries[i]);
    char *chunk = g_malloc0(size), *end = chunk;
    for (unsigned i = 0; i < count; end += size_in_chunk(entries[i++]))
        memcpy(end, entries[i], size_of(entries[i]));
    return g_bytes_new_take(chunk, size);
}

/* Only the last run is short, so a run starts at every RUN_CHUNKS chunks. */
static void end_run(struct store_listing *listing)
{
    GPtrArray *run = listing->unsorted;
    g_ptr_array_sort(run, by_name);
    for (unsigned first = 0; first < run->len; first += CHUNK_ENTRIES)
        shelf_put(listing->shelf, make_chunk((struct store_entry **)run->pdata + first,
                                             MIN(run->len - first, CHUNK_ENTRIES)));
    g_ptr_array_set_size(run, 0);
}

struct error *store_listing_add(struct store_listing *listing, const char *name,
                                const struct store_item *item)
{
    if (!path_name_is_safe(name))
        return NULL;
    if (listing->count >= STORE_MAX_LISTING)
        return error_new(ERROR_OVERFLOW, "a directory has more than %d names", STORE_MAX_LISTING);
    listing->count++;
    if (listing->progress)
        ++*listing->progress;
    if (!listing->only || g_str_equal(name, listing->only))
        store_entries_add(listing->unsorted, name, item);
    if (listing->unsorted->len == RUN_CHUNKS * CHUNK_ENTRIES)
        end_run(listing);
    return NULL;
}

struct error *store_listing_add_all(struct store_listing *listing, const GPtrArray *entries)
{
    FOR_EACH(struct store_entry, entry, entries)
        TRY(store_listing_add(listing, entry->name, &entry->item));
    return NULL;
}

void store_listing_replace_stamps(struct store_listing *listing, struct stamp stamp)
{
    listing->stamp = stamp;
}

unsigned store_listing_count(const struct store_listing *listing)
{
    return listing->count;
}

static struct store_item item_of(const struct store_listing *listing,
                                 const struct store_entry *entry)
{
    struct store_item item = entry->item;
    if (item.type == STORE_FILE && *listing->stamp.text)
        item.stamp = listing->stamp;
    return item;
}

static const struct store_entry *entry_in(GBytes *chunk, size_t offset)
{
    return (const void *)((const char *)g_bytes_get_data(chunk, NULL) + offset);
}

static const struct store_entry *entry_at(const struct position *position)
{
    return entry_in(position->chunk, position->offset);
}

static int by_entry(const void *a, const void *b, G_GNUC_UNUSED void *context)
{
    return compare(entry_at(a), entry_at(b));
}

/* Goes on to the next entry of its run, and leaves the sequence after the last. */
static struct error *advance(const struct store_listing *listing, GSequenceIter *place)
{
    struct position *position = g_sequence_get(place);
    struct error *error = NULL;
    position->offset += size_in_chunk(entry_at(position));
    bool has_entry = position->offset < g_bytes_get_size(position->chunk);
    if (!has_entry && position->next < position->end) {
        g_clear_pointer(&position->chunk, g_bytes_unref);
        position->offset = 0;
        error = shelf_get(listing->shelf, position->next++, &position->chunk);
        has_entry = !error;
    }
    if (has_entry)
        g_sequence_sort_changed(place, by_entry, NULL);
    else
        g_sequence_remove(place);
    return error;
}

static unsigned end_of_run(const struct store_listing *listing, unsigned first)
{
    return MIN(first + RUN_CHUNKS, shelf_count(listing->shelf));
}

static struct error *begin_reading(struct store_listing *listing)
{
    end_run(listing);
    listing->positions = g_sequence_new(position_free);
    for (unsigned first = 0; first < shelf_count(listing->shelf); first += RUN_CHUNKS) {
        struct position start = {first + 1, .end = end_of_run(listing, first)};
        TRY(shelf_get(listing->shelf, first, &start.chunk));
        g_sequence_insert_sorted(listing->positions, g_memdup2(&start, sizeof start), by_entry,
                                 NULL);
    }
    return NULL;
}

static const struct store_entry *upcoming(const struct store_listing *listing)
{
    GSequenceIter *first = g_sequence_get_begin_iter(listing->positions);
    return g_sequence_iter_is_end(first) ? NULL : entry_at(g_sequence_get(first));
}

/* Two pages may have the same entry. */
struct error *store_listing_next(struct store_listing *listing, struct store_entry **result)
{
    *result = NULL;
    TRY(listing->positions ? NULL : begin_reading(listing));
    const struct store_entry *next = upcoming(listing);
    if (!next)
        return NULL;
    g_autofree struct store_entry *entry = g_memdup2(next, size_of(next));
    entry->item = item_of(listing, entry);
    for (; next && compare(next, entry) == 0; next = upcoming(listing))
        TRY(advance(listing, g_sequence_get_begin_iter(listing->positions)));
    *result = g_steal_pointer(&entry);
    return NULL;
}

/* Ends at the last chunk that does not start after the name. */
static struct error *find_in_run(const struct store_listing *listing, unsigned low,
                                 const char *name, struct store_item *item)
{
    for (unsigned high = end_of_run(listing, low); low < high;) {
        unsigned middle = low + (high - low) / 2;
        g_autoptr(GBytes) chunk = NULL;
        TRY(shelf_get(listing->shelf, middle, &chunk));
        const struct store_entry *entry = entry_in(chunk, 0);
        if (strcmp(entry->name, name) > 0) {
            high = middle;
            continue;
        }
        low = middle + 1;
        for (size_t at = 0; at < g_bytes_get_size(chunk); at += size_in_chunk(entry)) {
            entry = entry_in(chunk, at);
            if (g_str_equal(entry->name, name) && item->type != STORE_FILE)
                *item = item_of(listing, entry);
        }
    }
    return NULL;
}

struct error *store_listing_find(struct store_listing *listing, const char *name,
                                 struct store_item *item)
{
    end_run(listing);
    *item = (struct store_item){.type = STORE_NOTHING};
    for (unsigned first = 0; first < shelf_count(listing->shelf); first += RUN_CHUNKS)
        TRY(find_in_run(listing, first, name, item));
    return NULL;
}
