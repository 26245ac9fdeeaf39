#include "adopt/pairs.h"

#include <string.h>

#include "base/scope.h"
#include "model/version.h"

#define PLACES_AT_ONCE 256

struct pairs {
    struct journal *journal;
    const char *path;
    struct store_listing *listing;
    char *last; /* the name that was given last */
    struct store_entry *listed;
    GQueue known;
    bool knows_all; /* no more places follow those */
};

void pair_clear(struct pair *pair)
{
    g_clear_pointer(&pair->listed, g_free);
    g_clear_pointer(&pair->known, place_free);
}

struct pairs *pairs_new(struct journal *journal, const char *path, struct store_listing *listing)
{
    return NEW(struct pairs, journal, path, listing, .last = g_strdup(""));
}

void pairs_pause(struct pairs *pairs)
{
    g_queue_clear_full(&pairs->known, place_free);
    pairs->knows_all = false;
}

void pairs_free(struct pairs *pairs)
{
    pairs_pause(pairs);
    g_free(pairs->listed);
    g_free(pairs->last);
    g_free(pairs);
}

/* An object store may have both "a" and "a/b". The directory comes first, and hides less. */
static bool counts(const struct pairs *pairs, const struct store_entry *entry)
{
    return entry->item.size >= 0 && entry->item.size <= MAX_FILE_SIZE &&
           !g_str_equal(entry->name, pairs->last);
}

static struct error *read_ahead(struct pairs *pairs)
{
    while (!pairs->listed || !counts(pairs, pairs->listed)) {
        g_free(pairs->listed);
        TRY(store_listing_next(pairs->listing, &pairs->listed));
        if (!pairs->listed)
            break;
    }
    if (pairs->known.length > 0 || pairs->knows_all)
        return NULL;
    g_autoptr(GPtrArray) places =
        places_in_after(pairs->journal, pairs->path, pairs->last, PLACES_AT_ONCE);
    pairs->knows_all = places->len < PLACES_AT_ONCE;
    while (places->len > 0)
        g_queue_push_head(&pairs->known, g_ptr_array_steal_index(places, places->len - 1));
    return NULL;
}

struct error *pairs_next(struct pairs *pairs, struct pair *pair)
{
    *pair = (struct pair){0};
    TRY(read_ahead(pairs));
    const struct place *known = g_queue_peek_head(&pairs->known);
    if (!known && !pairs->listed)
        return NULL;
    int order = !known           ? -1
                : !pairs->listed ? 1
                                 : strcmp(pairs->listed->name, path_name(known->path));
    g_free(pairs->last);
    pairs->last = g_strdup(order < 0 ? pairs->listed->name : path_name(known->path));
    if (order <= 0)
        pair->listed = g_steal_pointer(&pairs->listed);
    if (order >= 0)
        pair->known = g_queue_pop_head(&pairs->known);
    return NULL;
}
