#include "publish/checks.h"

struct error *check_copy(const struct publish_parts *parts, const struct store_range *from,
                         const char *sha256, const char *to, bool *checked)
{
    struct store *store = parts->store;
    struct sha256 source;
    struct store_item copy, now;
    *checked = from->size > STORE_LARGEST_COPY && !parts->options->trust_sizes;
    if (!*checked)
        return NULL;
    TRY(store->ops->stat(store, to, &copy));
    TRY(*sha256 ? NULL : hash_on_store(store, from->key, &source));
    AUTO_ERROR *error = read_back(store, to, *sha256 ? sha256 : source.hex);
    if (!error_is(error, ERROR_DAMAGED))
        return g_steal_pointer(&error);
    /* Reading takes long, and somebody else may have written the name meanwhile. */
    TRY(store_look(store, to, &now));
    if (store_same_file(&copy, &now))
        TRY(store->ops->remove(store, to));
    return g_steal_pointer(&error);
}

struct error *place_recognise(const struct publish_parts *parts, struct place *place,
                              const char *path, const struct store_item *found)
{
    struct store_item now;
    if (!only_stamp_differs(place, found) && !stamp_may_hide_change(parts->store, place, found))
        return NULL;
    TRY(content_recognise(parts->content, place, path, found));
    if (!place_matches(place, found))
        return NULL;
    /* The download took its time. */
    TRY(store_look(parts->store, path, &now));
    return store_same_file(&now, found)
               ? NULL
               : error_new(ERROR_RETRYABLE, "%s changed while it was checked", path);
}

bool place_matches(const struct place *place, const struct store_item *item)
{
    if (!place)
        return false;
    struct store_item expected = item_of_place(place);
    return place->kind == PLACE_DIRECTORY ? item->type == STORE_DIRECTORY
                                          : store_same_file(&expected, item);
}

struct error *place_look(const struct publish_parts *parts, struct place *place, const char *path,
                         struct store_item *found)
{
    return store_look(parts->store, path, found) ?: place_recognise(parts, place, path, found);
}

struct error *version_load(struct journal *journal, int64_t id, struct version *version)
{
    journal_enter_briefly(journal);
    if (!version_get(journal, id, version))
        *version = (struct version){0};
    return journal_leave(journal, NULL);
}
