#include "content/pieces.h"

#include <string.h>

#include "base/scope.h"
#include "content/cache.h"
#include "content/hasher.h"
#include "content/layout.h"
#include "content/stager.h"
#include "journal/uploads.h"

/* So little is not worth a request. */
#define HARMLESS_WASTE (2 * MIB)

struct pieces {
    struct content *content;
    GArray *all; /* struct use, by id */
};

struct use {
    int64_t id, size, used;
};

struct pieces *pieces_new(struct content *content)
{
    return NEW(struct pieces, content, g_array_new(FALSE, FALSE, sizeof(struct use)));
}

void pieces_free(struct pieces *pieces)
{
    g_array_unref(pieces->all);
    g_free(pieces);
}

static struct use *use_at(const GArray *uses, unsigned index)
{
    return &g_array_index(uses, struct use, index);
}

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

static int by_id(const void *a, const void *b)
{
    return compare(((const struct use *)a)->id, ((const struct use *)b)->id);
}

static int emptiest_first(const void *a, const void *b)
{
    const struct use *first = a, *second = b;
    double difference =
        (double)first->used / (double)first->size - (double)second->used / (double)second->size;
    return (difference > 0) - (difference < 0);
}

static int by_source_start(const void *a, const void *b)
{
    return compare(((const struct extent *)a)->source_start,
                   ((const struct extent *)b)->source_start);
}

static struct use *find(GArray *uses, int64_t id)
{
    unsigned index;
    return g_array_binary_search(uses, &(struct use){.id = id}, by_id, &index) ? use_at(uses, index)
                                                                               : NULL;
}

void pieces_add(struct pieces *pieces, int64_t id, int64_t size)
{
    struct use *known = find(pieces->all, id);
    if (known) {
        known->size = size;
        return;
    }
    g_array_append_val(pieces->all, ((struct use){id, size, 0}));
    g_array_sort(pieces->all, by_id);
}

static GArray *measure(const struct pieces *pieces, const GArray *layout)
{
    GArray *uses = g_array_copy(pieces->all);
    for (unsigned i = 0; i < layout->len; i++) {
        struct use *use = find(uses, layout_at(layout, i)->source);
        if (use)
            use->used += layout_at(layout, i)->size;
    }
    return uses;
}

struct reading {
    struct content *content;
    char *bytes;
    int64_t size, most;
    GArray *extents;
};

/* In the piece's order and by whole blocks, so that each is fetched once although the cache is
 * full. */
static struct error *read_used(struct reading *reading, const struct use *piece,
                               const GArray *layout)
{
    g_autoptr(GArray) used = layout_new();
    for (unsigned i = 0; i < layout->len; i++)
        if (layout_at(layout, i)->source == piece->id)
            g_array_append_val(used, *layout_at(layout, i));
    g_array_sort(used, by_source_start);
    g_autofree char *block = g_malloc(BLOCK_SIZE);
    int64_t loaded = -1;
    for (unsigned i = 0; i < used->len; i++) {
        const struct extent *extent = layout_at(used, i);
        for (int64_t done = 0, size; done < extent->size && reading->size < reading->most;
             done += size) {
            int64_t at = extent->source_start + done, index = at / BLOCK_SIZE;
            if (index != loaded)
                TRY(content_read(reading->content, piece->id, block,
                                 block_length(piece->size, index), index * BLOCK_SIZE));
            loaded = index;
            size = MIN(extent->size - done, BLOCK_SIZE - at % BLOCK_SIZE);
            size = MIN(size, reading->most - reading->size);
            memcpy(reading->bytes + reading->size, block + at % BLOCK_SIZE, size);
            layout_paint(reading->extents,
                         (struct extent){reading->size, size, piece->id, extent->start + done});
            reading->size += size;
        }
    }
    return NULL;
}

struct error *pieces_read_to_move(const struct pieces *pieces, const GArray *layout, int64_t most,
                                  GArray *extents, char **bytes)
{
    g_autoptr(GArray) uses = measure(pieces, layout);
    int64_t excess = -HARMLESS_WASTE; /* of waste over use */
    for (unsigned i = uses->len; i-- > 0;)
        if (use_at(uses, i)->used == 0) /* it is about to go */
            g_array_remove_index_fast(uses, i);
        else
            excess += use_at(uses, i)->size - 2 * use_at(uses, i)->used;
    if (excess <= 0)
        return NULL;
    g_array_sort(uses, emptiest_first);
    struct reading reading = {pieces->content, *bytes = g_malloc(most), 0, most, extents};
    for (unsigned i = 0; i < uses->len && excess > 0 && reading.size < most; i++) {
        TRY(read_used(&reading, use_at(uses, i), layout));
        excess -= use_at(uses, i)->size - use_at(uses, i)->used;
    }
    return NULL;
}

/* The version goes with its place, so a reader that is too late asks the draft again. What is left
 * is an upload that nobody needs, which a commit clears away if its removal fails here. */
static void forget(struct journal *journal, int64_t id, GPtrArray *forgotten)
{
    if (version_is_needed(journal, id, 0))
        return;
    g_autoptr(GPtrArray) places = places_of_version(journal, id);
    FOR_EACH(struct place, place, places) {
        place_set_busy(journal, place->path, true);
        place_remove(journal, place->path);
        place_set_busy(journal, place->path, false);
        upload_remember_file(journal, place->path, id);
        g_ptr_array_add(forgotten, place_copy(place));
    }
    version_delete(journal, id);
}

struct error *pieces_drop_unused(struct pieces *pieces, const GArray *layout)
{
    struct content *content = pieces->content;
    g_autoptr(GArray) uses = measure(pieces, layout);
    g_autoptr(GPtrArray) forgotten = places_new();
    journal_enter_briefly(content->journal);
    for (unsigned i = uses->len; i-- > 0;)
        if (use_at(uses, i)->used == 0) {
            forget(content->journal, use_at(uses, i)->id, forgotten);
            g_array_remove_index(pieces->all, i);
        }
    TRY(journal_leave(content->journal, NULL));
    FOR_EACH(struct place, place, forgotten)
        cache_delete(content->cache, place->version);
    TRY(forgotten->len > 0 ? content_flush(content) : NULL);
    FOR_EACH(struct place, place, forgotten)
        TRY(stager_discard(content, place->path));
    return NULL;
}
