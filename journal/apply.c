/* The one routine that brings in a record, for a cold mount, a follower and recovery alike. */
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/checkpoint.h"
#include "journal/facts.h"
#include "journal/marker_globs.h"
#include "journal/queue.h"
#include "journal/record.h"
#include "journal/shelf.h"
#include "journal/snapshots.h"
#include "journal/told.h"

/* The writer had forgotten such a directory, but perhaps not what a running commit put below it. */
static bool is_made_again(const struct record *record, const struct place *place)
{
    FOR_EACH(struct step, step, record->steps)
        if (step->op == STEP_MKDIR && step->ino == place->ino && g_str_equal(step->to, place->path))
            return true;
    return false;
}

/* Those of the mirror for which the line speaks. */
static GPtrArray *places_concerned(struct journal *journal, const struct record_node *item)
{
    if (!item->more_places)
        return places_of_inode(journal, item->node.ino);
    GPtrArray *places = places_new();
    FOR_EACH(struct entry, entry, item->names)
        g_ptr_array_extend_and_steal(places, places_of_name(journal, entry));
    FOR_EACH(struct entry, entry, item->unlinked)
        g_ptr_array_extend_and_steal(places, places_of_name(journal, entry));
    return places;
}

static void clear_places(struct journal *journal, const struct record *record,
                         const struct record_node *item)
{
    g_autoptr(GPtrArray) known = places_concerned(journal, item);
    g_autoptr(GHashTable) paths = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct place, place, item->places)
        g_hash_table_add(paths, place->path);
    FOR_EACH(struct place, place, known)
        if (!g_hash_table_contains(paths, place->path) &&
            !(place->kind == PLACE_DIRECTORY && is_made_again(record, place)))
            place_remove(journal, place->path);
}

static void apply_places(struct journal *journal, const struct record *record)
{
    FOR_EACH(struct record_node, item, record->nodes)
        clear_places(journal, record, item);
    FOR_EACH(struct record_node, item, record->nodes)
        FOR_EACH(struct place, place, item->places)
            place_put(journal, place);
    FOR_EACH(struct step, step, record->steps)
        if (step->staged)
            place_put(journal, step->from);
}

/* A follower may have found names in a directory that the writer never saw (J2). */
static void unlink_below(struct journal *journal, int64_t directory)
{
    g_autoptr(GPtrArray) entries = entries_in(journal, directory, "", -1);
    for (unsigned i = 0; i < entries->len; i++) {
        const struct entry *entry = entries->pdata[i];
        struct node node;
        tree_announce(journal, entry->ino, NULL);
        tree_announce(journal, entry->parent, entry->name);
        entry_delete(journal, entry->parent, entry->name);
        if (!node_get(journal, entry->ino, &node))
            continue;
        node.nlink = S_ISDIR(node.mode) ? 0 : node.nlink - 1;
        node_put(journal, &node);
        g_ptr_array_extend_and_steal(entries, entries_in(journal, node.ino, "", -1));
    }
}

/* A follower may have seen outside changes of other names, which the writer has not (J3). */
static void count_links(struct journal *journal, struct node node)
{
    node.nlink = entries_count_of(journal, node.ino);
    node_put(journal, &node);
}

static void remove_old_names(struct journal *journal, const struct record_node *item)
{
    int64_t ino = item->node.ino;
    if (ino == ROOT_INO || item->more_names)
        tree_announce(journal, ino, NULL);
    if (!item->more_names)
        tree_unlink_all(journal, ino);
    FOR_EACH(struct entry, entry, item->unlinked)
        if (entry_find(journal, entry->parent, entry->name) == ino) {
            tree_announce(journal, entry->parent, entry->name);
            entry_delete_recorded(journal, entry->parent, entry->name);
        }
}

/* Its other names stay, since no later record need repeat them. */
static void clear_name(struct journal *journal, const struct entry *entry, int64_t found)
{
    struct node node;
    tree_announce(journal, found, NULL);
    entry_delete(journal, entry->parent, entry->name);
    if (node_get(journal, found, &node))
        count_links(journal, node);
    unlink_below(journal, found);
}

static void apply_node(struct journal *journal, const struct record_node *item, bool folding)
{
    node_put(journal, &item->node);
    if (item->target)
        node_set_target(journal, item->node.ino, item->target);
    xattrs_replace(journal, item->node.ino, item->xattrs);
    FOR_EACH(struct entry, entry, item->names) {
        /* Only what a follower found on the store by itself can still be in the way. */
        int64_t found = entry_find(journal, entry->parent, entry->name);
        if (found && found != item->node.ino)
            clear_name(journal, entry, found);
        tree_announce(journal, entry->parent, entry->name);
        entry_put_recorded(journal, entry, folding);
    }
    if (item->more_names)
        count_links(journal, item->node);
}

/* The directories whose numbers of links the record may change, or leaves open. It can have a
 * directory without its parents, if earlier records have withheld it. */
static GArray *find_relinked(struct journal *journal, const struct record *record)
{
    GArray *inodes = g_array_new(FALSE, FALSE, sizeof(int64_t));
    FOR_EACH(struct record_node, item, record->nodes) {
        struct node node = item->node;
        if ((item->gone && !node_get(journal, item->node.ino, &node)) || !S_ISDIR(node.mode))
            continue;
        int64_t parents[] = {tree_parent(journal, node.ino),
                             item->names->len ? ((struct entry *)item->names->pdata[0])->parent
                                              : 0};
        if (parents[0] != parents[1])
            g_array_append_vals(inodes, parents, G_N_ELEMENTS(parents));
        if (node.nlink == LINKS_UNCOUNTED)
            g_array_append_val(inodes, node.ino);
    }
    return inodes;
}

static void count_subdirectories(struct journal *journal, const struct record *record,
                                 const GArray *inodes)
{
    g_autoptr(GHashTable) counted = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct record_node, item, record->nodes)
        if (item->gone || item->node.nlink != LINKS_UNCOUNTED)
            g_hash_table_add(counted, KEY(item->node.ino));
    for (unsigned i = 0; i < inodes->len; i++) {
        struct node node;
        if (g_hash_table_add(counted, KEY(g_array_index(inodes, int64_t, i))) &&
            node_get(journal, g_array_index(inodes, int64_t, i), &node) && node.nlink > 0) {
            node.nlink = 2 + tree_count_subdirectories(journal, node.ino);
            tree_announce(journal, node.ino, NULL);
            node_put(journal, &node);
        }
    }
}

static void apply_tree(struct journal *journal, const struct record *record, bool folding)
{
    g_autoptr(GArray) relinked = find_relinked(journal, record);
    FOR_EACH(struct record_node, item, record->nodes)
        remove_old_names(journal, item);
    FOR_EACH(struct record_node, item, record->nodes)
        if (!item->gone)
            apply_node(journal, item, folding);
    FOR_EACH(struct record_node, item, record->nodes)
        if (item->gone)
            unlink_below(journal, item->node.ino);
    count_subdirectories(journal, record, relinked);
}

/* A record has all that earlier ones have left parked, except what its writer has shelved or
 * withheld, or has found to need no step. */
static void end_parking(struct journal *journal, const struct record *record)
{
    if (!parked_any(journal))
        return;
    FOR_EACH(struct record_node, item, record->nodes)
        parked_clear(journal, item->node.ino);
    shelf_fill(journal, 1);
    g_autoptr(GArray) others = parked_unshelved(journal);
    for (unsigned i = 0; i < others->len; i++)
        if (backlog_is_in_place(journal, g_array_index(others, int64_t, i)))
            parked_clear(journal, g_array_index(others, int64_t, i));
}

void record_apply(struct journal *journal, const struct record *record, bool folding)
{
    int64_t at = setting_number(journal, "at"), before = event_last(journal);
    bool shows = !at || record->head.number <= at;
    journal_raise_id_bound(journal, record->head.id_bound);
    if (record->nodes->len + record->events->len + record->steps->len > 0)
        queue_merge_all(journal); /* its cuts do not have this record beneath them */
    if (record->nodes->len > 0)
        end_parking(journal, record);
    marker_globs_set(journal, record->markers);
    told_complete(journal, record);
    told_note(journal, record);
    events_import(journal, record->events);
    FOR_EACH(struct record_version, item, record->versions) {
        version_add(journal, &item->version, item->sums);
        if (item->sums)
            version_set_hashes(journal, item->version.id, &item->version.sha256, item->sums);
    }
    apply_places(journal, record);
    if (shows)
        apply_tree(journal, record, folding);
    facts_from_events(journal, before);
    if (shows)
        snapshots_follow_requests(journal, before);
    /* Conflicts in another journal's history have been reported there. */
    setting_set_number(journal, "reported", record->head.last_event);
    record_head_put(journal, &record->head);
    record_save_attempts(journal, record);
    history_follow_pruning(journal);
}
