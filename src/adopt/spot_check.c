#include "adopt/spot_check.h"

#include "base/scope.h"
#include "journal/places.h"
#include "store/listing.h"
#include "store/stamp.h"

/* A listing would take back the refusal of a version, and prove a stamp. */
static bool is_plain_file(struct journal *journal, const struct place *place)
{
    struct version version;
    return place->kind == PLACE_FILE && !stamp_is_unproven(place->stamp) &&
           version_get(journal, place->version, &version) && !version.refused;
}

/* Gives NULL unless the mirror is sure of the name. */
static char *find_on_store(struct journal *journal, int64_t directory, const char *name,
                           struct place **known)
{
    struct node node;
    g_autoptr(GPtrArray) places = places_of_inode(journal, directory);
    if (!node_get(journal, directory, &node) || !node.listed || places->len != 1)
        return NULL;
    g_autofree char *path = path_join(((struct place *)places->pdata[0])->path, name);
    *known = place_get(journal, path);
    return !*known || is_plain_file(journal, *known) ? g_steal_pointer(&path) : NULL;
}

/* An object store shows a directory only by what lies below it. */
static bool has_no_directory(struct store *store, const char *path)
{
    if (store_has(store, STORE_DIRECTORIES))
        return true;
    g_autoptr(store_listing_t) below = store_listing_for_name("");
    AUTO_ERROR *error = store->ops->list(store, path, below);
    return !error && store_listing_count(below) == 0;
}

bool spot_check_agrees(const struct adopter *adopter, int64_t directory, const char *name)
{
    g_autoptr(place_t) known = NULL;
    struct store_item found;
    journal_enter(adopter->journal);
    g_autofree char *path = find_on_store(adopter->journal, directory, name, &known);
    AUTO_ERROR *error = journal_leave(adopter->journal, NULL);
    if (error || !path || (error = store_look(adopter->store, path, &found)))
        return false;
    if (!known)
        return found.type == STORE_NOTHING && has_no_directory(adopter->store, path);
    struct store_item expected = item_of_place(known);
    return store_same_file(&expected, &found);
}
