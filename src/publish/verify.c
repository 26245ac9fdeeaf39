#include "publish/verify.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/footprint.h"
#include "publish/checks.h"
#include "remote/retry.h"
#include "store/stamp.h"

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

struct proof {
    struct remote *remote;
    const struct place *place;
    const char *sha256;
    int64_t since;
};

static struct error *prove(void *context, G_GNUC_UNUSED unsigned attempt)
{
    const struct proof *proof = context;
    struct store *store = remote_store(proof->remote);
    struct store_item found = {0}, expected = item_of_place(proof->place);
    store_flush_later(store, proof->place->path); /* somebody else may have written it */
    if (proof->place->hash_checked && proof->place->noted >= proof->since &&
        !stamp_is_unproven(proof->place->stamp))
        TRY(store_look(store, proof->place->path, &found));
    return store_same_file(&expected, &found) ? NULL
                                              : read_back(store, proof->place->path, proof->sha256);
}

static struct error *check(struct remote *remote, const char *path, const char *sha256,
                           int64_t since, attempt_fn *attempt)
{
    struct journal *journal = remote_journal(remote);
    g_autoptr(place_t) place = NULL;
    journal_enter(journal);
    TRY(journal_leave(journal, find_place(journal, path, sha256, &place)));
    struct error *error = retry(remote, attempt, &(struct proof){remote, place, sha256, since});
    if (error_is(error, ERROR_ABSENT))
        error_reclassify(error, ERROR_DAMAGED);
    return error_wrap(error, "check /%s", path);
}

struct error *verify_published(struct remote *remote, const char *path, const char *sha256,
                               int64_t since)
{
    return check(remote, path, sha256, since, prove);
}

static struct error *look_for(void *context, G_GNUC_UNUSED unsigned attempt)
{
    const struct proof *proof = context;
    struct store_item found;
    TRY(store_look(remote_store(proof->remote), proof->place->path, &found));
    return found.type == STORE_FILE && found.size == item_of_place(proof->place).size
               ? NULL
               : error_new(ERROR_TARGET_CHANGED, "it is no longer on the store");
}

struct error *verify_still_present(struct remote *remote, const char *path, const char *sha256)
{
    return check(remote, path, sha256, 0, look_for);
}
