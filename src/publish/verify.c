#include "publish/verify.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/footprint.h"
#include "publish/checks.h"
#include "remote/retry.h"
#include "store/stamp.h"
#include "tree/permissions.h"

static bool is_in_backlog(struct journal *journal, int64_t ino)
{
    g_autoptr(GArray) inodes = backlog_inodes(journal);
    for (unsigned i = 0; i < inodes->len; i++)
        if (g_array_index(inodes, int64_t, i) == ino)
            return true;
    return false;
}

/* A link that is published and has no place of its own was published under links=record. A mount
 * of the past cannot tell that from a link that has been deleted since. */
static struct place *place_of_other_link(struct journal *journal, const struct node *node)
{
    if (node->nlink < 2 || setting_number(journal, "at") || is_in_backlog(journal, node->ino))
        return NULL;
    g_autoptr(GPtrArray) places = places_of_inode(journal, node->ino);
    FOR_EACH(struct place, place, places)
        if (place->version == node->version && !path_is_hidden(place->path))
            return place_copy(place);
    return NULL;
}

static struct error *find_place(struct journal *journal, const char *path, const char *sha256,
                                struct place **result)
{
    struct node node;
    struct version version;
    node_get(journal, tree_resolve(journal, path), &node);
    version_get(journal, node.version, &version);
    if (!g_str_equal(version.sha256.hex, sha256))
        return error_new(ERROR_TARGET_CHANGED, "/%s has changed: expected sha256:%s, found %s%s",
                         path, sha256, *version.sha256.hex ? "sha256:" : "other content or none",
                         version.sha256.hex);
    *result = footprint_own_place(journal, path);
    *result = *result ? *result : place_of_other_link(journal, &node);
    if (*result)
        return NULL;
    if (setting_number(journal, "at"))
        return error_new(ERROR_NO_LONGER_THERE, "/%s is no longer on the store", path);
    return error_new(ERROR_NOT_ON_STORE, "/%s is not on the store", path);
}

static struct error *load_place(struct journal *journal, const struct guest *guest,
                                const char *path, const char *sha256, struct place **place)
{
    journal_enter(journal);
    TRY(journal_leave(journal, check_access(journal, guest, path, R_OK)
                                   ?: find_place(journal, path, sha256, place)));
    g_assert(*place);
    return NULL;
}

static struct error *prove(struct store *store, const struct place *place, const char *sha256,
                           int64_t since)
{
    struct store_item found = {0}, expected = item_of_place(place);
    store_flush_later(store, place->path); /* somebody else may have written it */
    if (place->hash_checked && place->noted >= since && !stamp_is_unproven(place->stamp))
        TRY(store_look(store, place->path, &found));
    return store_same_file(&expected, &found) ? NULL : read_back(store, place->path, sha256);
}

struct error *verify_published(struct remote *remote, const struct guest *guest, const char *path,
                               const char *sha256, int64_t since)
{
    g_autoptr(place_t) place = NULL;
    struct retry retry = {remote, .kind = RETRY_PLAIN};
    TRY(load_place(remote->journal, guest, path, sha256, &place));
    while (retry_next(&retry))
        retry.error = prove(remote->store, place, sha256, since);
    if (error_is(retry.error, ERROR_ABSENT))
        error_reclassify(retry.error, ERROR_DAMAGED);
    return error_wrap(retry.error, "check /%s", path);
}

/* A server that remembers names still has to open the file for a read. */
static struct error *look_past_cache(struct store *store, const char *key, struct store_item *found)
{
    TRY(store_look(store, key, found));
    if (!store_may_cache_names(store) || found->size == 0)
        return NULL;
    struct error *error = store->ops->get(store, key, found->size - 1, 1, &store_nowhere, NULL);
    if (error_is(error, ERROR_ABSENT))
        found->type = STORE_NOTHING;
    return error_ignore(error, ERROR_ABSENT);
}

struct error *verify_still_present(struct remote *remote, const struct guest *guest,
                                   const char *path, const char *sha256)
{
    g_autoptr(place_t) place = NULL;
    struct retry retry = {remote, .kind = RETRY_PLAIN};
    struct store_item found = {.type = STORE_NOTHING};
    TRY(load_place(remote->journal, guest, path, sha256, &place));
    while (retry_next(&retry))
        retry.error = look_past_cache(remote->store, place->path, &found);
    if (!retry.error && (found.type != STORE_FILE || found.size != item_of_place(place).size))
        retry.error = error_new(ERROR_TARGET_CHANGED, "it is no longer on the store");
    return error_wrap(retry.error, "check /%s", path);
}
