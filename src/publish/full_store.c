#include "publish/full_store.h"

#include <inttypes.h>

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/operations.h"
#include "journal/record.h"
#include "publish/checks.h"
#include "publish/steps/conflicts.h"
#include "remote/trash.h"

/* Only a file that was deleted, and not replaced, may go before its record. */
static bool is_plainly_deleted(struct journal *journal, const struct place *place)
{
    g_autofree char *parent_path = path_parent(place->path);
    g_autoptr(place_t) parent = place_get(journal, parent_path);
    g_autofree char *successor =
        parent ? entry_name_for_stored(journal, parent->ino, path_name(place->path)) : NULL;
    return place->kind == PLACE_FILE && !successor && !tree_resolve(journal, place->path) &&
           !version_is_needed(journal, place->version, 0);
}

static struct error *find_deleted(const struct publish_parts *parts, GPtrArray *deleted)
{
    struct journal *journal = parts->journal;
    journal_enter(journal);
    tree_sweep(parts->tree);
    g_autoptr(GArray) inodes = backlog_inodes(journal);
    struct record_head head;
    record_head_get(journal, 0, &head);
    if (head.state == RECORD_PREPARED)
        record_head_get(journal, head.number - 1, &head);
    g_autoptr(GHashTable) bound = operations_inodes_after(journal, head.last_event);
    for (unsigned i = 0; i < inodes->len; i++) {
        struct node node;
        int64_t ino = g_array_index(inodes, int64_t, i);
        g_autoptr(GPtrArray) places =
            places_of_inode(journal, node_get(journal, ino, &node) ? 0 : ino);
        FOR_EACH(struct place, place, places)
            if (!g_hash_table_contains(bound, KEY(ino)) && is_plainly_deleted(journal, place))
                g_ptr_array_add(deleted, place_copy(place));
    }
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

struct relief {
    const struct publish_parts *parts;
    GPtrArray *places;
};

static struct error *delete_early(void *context, size_t index)
{
    const struct relief *relief = context;
    const struct publish_parts *parts = relief->parts;
    struct journal *journal = parts->journal;
    struct place *place = relief->places->pdata[index];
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

struct error *relieve_full_store(const struct publish_parts *parts, bool *relieved)
{
    g_autoptr(GPtrArray) deleted = places_new();
    /* What is to be kept goes to the attic, and so makes no room. */
    TRY(parts->options->keep ? NULL : find_deleted(parts, deleted));
    *relieved = deleted->len > 0;
    TRY(content_flush(parts->content));
    return pool_for(parts->remote->workers, deleted->len, delete_early,
                    &(struct relief){parts, deleted});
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
