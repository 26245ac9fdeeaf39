/* Tells by the hash what a stamp cannot: whether a file has changed that only has a new stamp, as
 * in a copy of the store, or that still has an unproven one. */

#include "base/path.h"
#include "content/readback.h"
#include "journal/attic.h"
#include "store/stamp.h"

struct store_item item_of_place(const struct place *place)
{
    struct store_item item = {.type = place->kind == PLACE_DIRECTORY ? STORE_DIRECTORY : STORE_FILE,
                              .size = place->size,
                              .mtime = place->mtime,
                              .stamp = stamp_of_text(place->stamp)};
    if (g_strcmp0(place->stamp, STAMP_DISPROVEN) == 0)
        item.type = STORE_OTHER; /* or it would match a file whose stamp tells nothing */
    return item;
}

/* What cannot be read is not recognised. */
static struct error *has_hash(struct content *content, const char *path,
                              const struct version *version, GBytes *sums, bool *same)
{
    AUTO_ERROR *error = read_back_version(content, path, sums, version);
    if (error_is(error, ERROR_PERMANENT)) { /* one refusal is too little to call it changed */
        error_free(error);
        error = read_back_version(content, path, sums, version);
    }
    *same = !error;
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

bool only_stamp_differs(const struct place *place, const struct store_item *found)
{
    if (!place || place->kind != PLACE_FILE || found->type != STORE_FILE)
        return false;
    struct store_item expected = item_of_place(place);
    return found->size == place->size && !store_same_file(&expected, found);
}

bool stamp_may_hide_change(struct store *store, const struct place *place,
                           const struct store_item *found)
{
    if (!place || place->kind != PLACE_FILE || !stamp_is_unproven(place->stamp))
        return false;
    struct store_item expected = item_of_place(place);
    return store_same_file(&expected, found) && stamp_tick(store, found) != TICK_AHEAD;
}

bool is_same_unhashed(const struct place *place, const struct store_item *found)
{
    struct store_item expected = item_of_place(place);
    return store_same_file(&expected, found) ||
           (path_within(place->path, ATTIC) && only_stamp_differs(place, found));
}

struct error *content_recognise(struct content *content, struct place *place, const char *path,
                                const struct store_item *found)
{
    struct journal *journal = content->journal;
    struct version version;
    bool unproven = stamp_may_hide_change(content->store, place, found);
    if (!unproven && !only_stamp_differs(place, found))
        return NULL;
    enum tick tick = stamp_tick(content->store, found); /* before the bytes are read */
    journal_enter_briefly(journal);
    version_get(journal, place->version, &version);
    g_autoptr(GBytes) sums = version_sums(journal, place->version);
    TRY(journal_leave(journal, NULL));
    bool same = place->size == 0 || (!*version.sha256.hex && is_same_unhashed(place, found));
    if (!same && *version.sha256.hex && sums && version.size == place->size)
        TRY(has_hash(content, path, &version, sums, &same));
    if (same || unproven) {
        g_free(place->stamp);
        place->stamp = same ? stamp_to_text(found, tick) : g_strdup(STAMP_DISPROVEN);
    }
    return NULL;
}
