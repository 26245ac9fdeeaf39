/* Tells a file that only has a new stamp, as in a copy of the store, from one that has changed. */

#include "base/path.h"
#include "content/internal.h"
#include "content/readback.h"
#include "journal/attic.h"

/* What cannot be read is not recognised. */
static struct error *has_hash(struct content *content, const char *path,
                              const struct version *version, GBytes *sums, bool *same)
{
    AUTO_ERROR *error = read_back_version(content, path, sums, version);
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

bool is_same_unhashed(const struct place *place, const struct store_item *found)
{
    struct store_item expected = item_of_place(place);
    return store_same_file(&expected, found) ||
           (path_within(place->path, ATTIC) && only_stamp_differs(place, found));
}

struct error *content_recognise(struct content *content, struct place *place, const char *path,
                                const struct store_item *found)
{
    struct version version;
    if (!only_stamp_differs(place, found))
        return NULL;
    journal_enter(content->journal);
    version_get(content->journal, place->version, &version);
    g_autoptr(GBytes) sums = version_sums(content->journal, place->version);
    TRY(journal_leave(content->journal, NULL));
    bool same = place->size == 0 || (!*version.sha256.hex && is_same_unhashed(place, found));
    if (!same && *version.sha256.hex && sums && version.size == place->size)
        TRY(has_hash(content, path, &version, sums, &same));
    if (same) {
        g_free(place->stamp);
        place->stamp = g_strdup(found->stamp.text);
    }
    return NULL;
}
