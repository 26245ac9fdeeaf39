/* Proof that a file is on the store, for those who are about to delete its source. */
#include "publish/internal.h"

/* The place that holds a path's content. Under links=record that may have another name. */
static struct error *find_place(struct journal *journal, const char *path, const char *sha256,
                                struct place **result)
{
    struct node node;
    struct version version;
    node_get(journal, tree_resolve(journal, path), &node);
    version_get(journal, node.version, &version);
    if (!g_str_equal(version.sha256.hex, sha256))
        return error_new(ERROR_CONFLICT, EEXIST, "/%s has changed: expected sha256:%s, found %s%s",
                         path, sha256, *version.sha256.hex ? "sha256:" : "other content or none",
                         version.sha256.hex);
    g_autofree char *above = path_parent(path);
    g_autofree char *stored_above = tree_stored_path(journal, tree_resolve(journal, above));
    g_autoptr(GPtrArray) places = places_of_inode(journal, node.ino);
    const struct place *best = NULL;
    FOR_EACH(struct place, place, places) {
        g_autofree char *parent = path_parent(place->path);
        bool beside = g_strcmp0(parent, stored_above) == 0;
        if (place->version == node.version && !path_within(place->path, STORE_META) &&
            (beside || node.nlink > 1) && (!best || g_str_equal(place->path, path)))
            best = place;
    }
    if (!best || !g_str_equal(backlog_state_of(journal, &node), "published"))
        return error_new(ERROR_PERMANENT, EINPROGRESS, "/%s is not on the store", path);
    *result = place_copy(best);
    return NULL;
}

struct proof {
    struct publisher *publisher;
    const struct place *place;
    const char *sha256;
    int64_t since;
};

static struct error *prove(void *context, G_GNUC_UNUSED unsigned attempt)
{
    const struct proof *proof = context;
    struct store *store = proof->publisher->store;
    struct store_item found = {0}, expected = item_of_place(proof->place);
    if (proof->place->hash_checked && proof->place->noted >= proof->since)
        TRY(store_look(store, proof->place->path, &found));
    return store_same_file(&expected, &found) ? NULL
                                              : read_back(store, proof->place->path, proof->sha256);
}

struct error *publisher_verify(struct publisher *publisher, const char *path, const char *sha256,
                               int64_t since)
{
    g_autoptr(place_t) place = NULL;
    journal_enter(publisher->journal);
    TRY(journal_leave(publisher->journal, find_place(publisher->journal, path, sha256, &place)));
    struct error *error =
        with_retries(publisher, prove, &(struct proof){publisher, place, sha256, since});
    if (error_is(error, ERROR_ABSENT))
        error->kind = ERROR_DAMAGED;
    return error_wrap(error, "check /%s", path);
}
