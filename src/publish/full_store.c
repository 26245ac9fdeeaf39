#include "publish/full_store.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/attic.h"
#include "journal/doomed.h"
#include "journal/operations.h"
#include "journal/record.h"
#include "journal/references.h"
#include "journal/snapshots.h"
#include "publish/attic.h"
#include "publish/checks.h"
#include "publish/multipart.h"
#include "publish/steps/conflicts.h"
#include "remote/commit_state.h"
#include "remote/snapshot_flags.h"
#include "remote/trash.h"

#define LONGEST_PAUSE (500 * MILLISECOND)

struct relief {
    const struct publish_parts *parts;
    GHashTable *bound;    /* the inodes of transactions that no record on the store has */
    GHashTable *promised; /* the versions that the unfinished commit is to keep in the attic */
    GPtrArray *places;
};

/* Only a file that was deleted, and not replaced, may go before its record. */
static bool is_plainly_deleted(struct journal *journal, const struct place *place)
{
    g_autofree char *parent_path = path_parent(place->path);
    g_autoptr(place_t) parent = place_get(journal, parent_path);
    g_autofree char *successor =
        parent ? entry_name_for_stored(journal, parent->ino, path_name(place->path)) : NULL;
    return !successor && !node_get(journal, place->ino, &(struct node){0}) &&
           !tree_resolve(journal, place->path) &&
           !version_is_needed_without(journal, place->version, place->ino);
}

/* Only the user may break a promise to keep content, or a transaction. */
static bool may_go_early(const struct relief *relief, const struct place *place)
{
    struct journal *journal = relief->parts->journal;
    if (place->ino && !is_plainly_deleted(journal, place))
        return false;
    bool is_kept = relief->parts->options->keep && place->size > 0 && !path_is_hidden(place->path);
    return doom_of(journal, place->version) >= DOOM_GIVEN_UP ||
           !(is_kept || g_hash_table_contains(relief->promised, KEY(place->version)) ||
             g_hash_table_contains(relief->bound, KEY(place->ino)));
}

static bool has_lasting_copy(struct journal *journal, int64_t version, GHashTable *going)
{
    g_autoptr(GPtrArray) places = places_of_version(journal, version);
    FOR_EACH(struct place, place, places)
        if (!g_hash_table_contains(going, place->path))
            return true;
    return false;
}

/* A pack goes only as a whole. */
static void spare_packs_in_use(struct journal *journal, GHashTable *going)
{
    g_autoptr(GPtrArray) staged = places_in(journal, STORE_STAGE);
    g_autoptr(GHashTable) in_use = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_EACH(struct place, place, staged)
        if (place->kind == PLACE_PACKED && !g_hash_table_contains(going, place->path))
            g_hash_table_add(in_use, place_key(place));
    FOR_EACH(struct place, place, staged) {
        g_autofree char *key = place_key(place);
        if (place->kind == PLACE_PACKED && g_hash_table_contains(in_use, key))
            g_hash_table_remove(going, place->path);
    }
}

/* With the journal's lock. A place that belongs to no file stays in the mirror until a step has
 * told every other journal. Only its version's doom says that it is gone, so all its copies must
 * go. */
static void choose(struct relief *relief, const GPtrArray *candidates)
{
    struct journal *journal = relief->parts->journal;
    g_autoptr(GHashTable) going = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct place, place, candidates)
        if (may_go_early(relief, place))
            g_hash_table_add(going, place->path);
    spare_packs_in_use(journal, going);
    FOR_EACH(struct place, place, candidates) {
        if (!g_hash_table_contains(going, place->path))
            continue;
        bool is_last = !has_lasting_copy(journal, place->version, going);
        if (is_last)
            doom_version(journal, place->version, DOOM_GIVEN_UP);
        if (place->ino || doom_of(journal, place->version) == DOOM_GIVEN_UP)
            g_ptr_array_add(relief->places, place_copy(place));
    }
}

static struct error *find_promised(struct journal *journal, GHashTable *promised)
{
    g_autoptr(record_t) record = NULL;
    TRY(commit_load_unfinished(journal, &record, NULL));
    for (unsigned i = 0; record && i < record->steps->len; i++) {
        const struct step *step = record->steps->pdata[i];
        if (step->from && step->to && attic_until(&(struct place){.path = step->to}))
            g_hash_table_add(promised, KEY(step->from->version));
    }
    return NULL;
}

struct error *await_deleted_inodes(const struct publish_parts *parts)
{
    struct journal *journal = parts->journal;
    for (int64_t pause = MILLISECOND;; pause *= 2) {
        journal_enter(journal);
        tree_sweep(parts->tree);
        g_autoptr(GArray) unlinked = nodes_unlinked(journal);
        TRY(journal_leave(journal, NULL));
        if (unlinked->len == 0 || pause > LONGEST_PAUSE)
            return NULL;
        clock_sleep(pause);
    }
}

/* A layer keeps its base until it is swept. */
static struct error *drop_references(const struct publish_parts *parts, bool *drops_snapshot)
{
    journal_enter(parts->journal);
    *drops_snapshot = snapshots_drop_deleted(parts->journal);
    TRY(journal_leave(parts->journal, NULL));
    return await_deleted_inodes(parts) ?: content_sweep(parts->content);
}

static struct error *find_dispensable(const struct publish_parts *parts, int64_t now,
                                      GPtrArray *places)
{
    struct journal *journal = parts->journal;
    g_autoptr(GHashTable) promised = g_hash_table_new(NULL, NULL);
    TRY(find_promised(journal, promised));
    journal_enter(journal);
    g_autoptr(GHashTable) bound =
        operations_inodes_after(journal, record_last_event(journal, RECORD_STORED));
    g_autoptr(GPtrArray) candidates = attic_spent_places(parts, now);
    g_ptr_array_extend_and_steal(candidates, places_left_behind(journal));
    choose(&(struct relief){parts, bound, promised, places}, candidates);
    return journal_leave(journal, NULL);
}

/* It leads back to the place. What is hidden needs no examination. */
static char *name_in_trash(const struct place *place)
{
    if (path_is_hidden(place->path))
        return random_name();
    return g_strdup_printf(TRASH_EARLY "%" PRId64 "-%.32s", place->ino,
                           sha256_of(place->path, strlen(place->path)).hex);
}

static struct error *delete_named(const struct publish_parts *parts, struct place *place)
{
    struct journal *journal = parts->journal;
    struct store_item found;
    TRY(store_look(parts->store, place->path, &found));
    TRY(content_recognise(parts->content, place, place->path, &found));
    if (!place_matches(place, &found))
        return NULL;
    /* With no commit under way, a successor waits for no lease. */
    TRY(remote_confirm_volume(parts->remote, false));
    g_autofree char *name = name_in_trash(place), *slot = trash_slot(parts->remote->trash, name);
    TRY(displaced_delete(parts, slot, place));
    TRY(store_look(parts->store, slot, &found));
    if (found.type != STORE_NOTHING) /* the next claim needs the place to try again */
        return NULL;
    journal_enter(journal);
    place_set_busy(journal, place->path, true);
    place_remove(journal, place->path);
    place_set_busy(journal, place->path, false);
    return journal_leave(journal, NULL);
}

static struct error *delete_nameless(const struct publish_parts *parts, struct place *place)
{
    TRY(remote_confirm_volume(parts->remote, false));
    TRY(error_ignore(parts->store->ops->remove(parts->store, place->path), ERROR_ABSENT));
    journal_enter(parts->journal);
    doom_version(parts->journal, place->version, DOOM_DELETED);
    return journal_leave(parts->journal, NULL);
}

/* The last member of a pack takes that along. */
static struct error *delete_unfinished(const struct publish_parts *parts, struct place *place)
{
    g_autofree char *key = place_key(place);
    if (place->kind == PLACE_UPLOAD)
        TRY(remote_confirm_volume(parts->remote, false) ?: multipart_abort(parts, place));
    journal_enter(parts->journal);
    place_remove(parts->journal, place->path);
    bool is_spent = place->kind == PLACE_PACKED && !pack_has_members(parts->journal, key);
    TRY(journal_leave(parts->journal, NULL));
    if (!is_spent)
        return NULL;
    parts->progress->followups |= FOLLOWUP_SWEEP; /* in case this fails */
    TRY(remote_confirm_volume(parts->remote, false));
    return error_ignore(parts->store->ops->remove(parts->store, key), ERROR_ABSENT);
}

/* One file that the store will not delete must not keep the others there. */
static struct error *delete_early(void *context, size_t index)
{
    const struct relief *relief = context;
    struct place *place = relief->places->pdata[index];
    struct error *error = (place->kind != PLACE_FILE ? delete_unfinished
                           : place->ino              ? delete_named
                                                     : delete_nameless)(relief->parts, place);
    if (!error_is(error, ERROR_DENIED))
        return error;
    log_error(LOG_WARNING, error);
    return NULL;
}

struct error *relieve_full_store(const struct publish_parts *parts, int64_t now, bool *relieved)
{
    g_autoptr(GPtrArray) places = places_new();
    bool drops_snapshot;
    TRY(drop_references(parts, &drops_snapshot) ?: find_dispensable(parts, now, places));
    /* A commit before that of the deletion will keep nothing for a dropped snapshot either. */
    if (places->len == 0 && !drops_snapshot)
        return NULL;
    *relieved |= places->len > 0;
    /* After a power cut, the journal must not want back what is gone. */
    TRY(content_flush(parts->content));
    TRY(remote_confirm_volume(parts->remote, false));
    TRY(snapshot_flags_lower(parts->store, parts->journal, INT64_MAX));
    return pool_for(parts->remote->workers, places->len, delete_early,
                    &(struct relief){parts, .places = places});
}

static struct error *settle(const struct publish_parts *parts, const char *name)
{
    int64_t ino = g_ascii_strtoll(name + strlen(TRASH_EARLY), NULL, 10);
    g_autofree char *slot = trash_slot(parts->remote->trash, name);
    journal_enter(parts->journal);
    g_autoptr(GPtrArray) places = places_of_inode(parts->journal, ino);
    TRY(journal_leave(parts->journal, NULL));
    FOR_EACH(struct place, place, places) {
        g_autofree char *its_name = name_in_trash(place);
        if (g_str_equal(its_name, name))
            return displaced_settle(parts, slot, place);
    }
    return NULL;
}

struct error *settle_early_deletions(const struct publish_parts *parts)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(trash_list(parts->remote->trash, &entries));
    FOR_EACH(struct store_entry, entry, entries)
        if (g_str_has_prefix(entry->name, TRASH_EARLY))
            TRY(settle(parts, entry->name));
    return NULL;
}
