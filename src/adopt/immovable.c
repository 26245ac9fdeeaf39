#include "adopt/immovable.h"

#include "store/listing.h"

enum holding { HOLDS_NOTHING, HOLDS_FILES, HOLDS_VOLUME };

/* Goes on until *holding is not HOLDS_NOTHING. Only a bucket needs to be searched for a file. */
static struct error *look_below(const struct adopter *adopter, const char *path,
                                atomic_llong *progress, enum holding *holding)
{
    struct store_item meta;
    g_autoptr(store_listing_t) listing = store_listing_new(journal_directory(adopter->journal));
    store_listing_report_to(listing, progress);
    TRY(adopter->store->ops->list(adopter->store, path, listing));
    TRY(store_listing_find(listing, STORE_META, &meta));
    if (meta.type == STORE_DIRECTORY)
        *holding = HOLDS_VOLUME;
    else if (store_has(adopter->store, STORE_DIRECTORIES))
        *holding = HOLDS_FILES;
    while (*holding == HOLDS_NOTHING) {
        g_autofree struct store_entry *entry = NULL;
        TRY(store_listing_next(listing, &entry));
        if (!entry)
            break;
        g_autofree char *below = path_join(path, entry->name);
        if (entry->item.type == STORE_DIRECTORY)
            TRY(look_below(adopter, below, progress, holding));
        else
            *holding = HOLDS_FILES;
    }
    return NULL;
}

struct error *directory_must_stay(const struct adopter *adopter, const char *path,
                                  atomic_llong *progress, bool *stays)
{
    enum holding holding = HOLDS_NOTHING;
    AUTO_ERROR *error = look_below(adopter, path, progress, &holding);
    *stays = !error && holding != HOLDS_FILES;
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}
