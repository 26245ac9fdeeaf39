#include "adopt/immovable.h"

#include "store/listing.h"
#include "tree/edit.h"

struct search {
    const struct adopter *adopter;
    atomic_llong *progress;
    bool has_files, has_volume;
};

static struct error *look_below(struct search *search, const char *path);

static struct error *look_through(struct search *search, const char *path)
{
    struct store *store = search->adopter->store;
    struct store_item meta;
    g_autoptr(store_listing_t) listing =
        store_listing_new(journal_directory(search->adopter->journal));
    store_listing_report_to(listing, search->progress);
    TRY(store->ops->list(store, path, listing));
    TRY(store_listing_find(listing, STORE_META, &meta));
    search->has_volume = meta.type == STORE_DIRECTORY;
    while (!search->has_volume) {
        g_autofree struct store_entry *entry = NULL;
        TRY(store_listing_next(listing, &entry));
        if (!entry)
            break;
        g_autofree char *below = path_join(path, entry->name);
        if (entry->item.type == STORE_DIRECTORY && path_depth(below) < MAX_NEW_DEPTH)
            TRY(look_below(search, below));
        else
            search->has_files = true;
    }
    return NULL;
}

/* Goes on until it finds a volume. What cannot be listed counts as files. */
static struct error *look_below(struct search *search, const char *path)
{
    AUTO_ERROR *error = look_through(search, path);
    search->has_files |= error != NULL;
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

struct error *directory_must_stay(const struct adopter *adopter, const char *path,
                                  atomic_llong *progress, bool *stays)
{
    struct search search = {adopter, progress, store_has(adopter->store, STORE_DIRECTORIES), false};
    TRY(look_below(&search, path));
    *stays = search.has_volume || !search.has_files;
    return NULL;
}
