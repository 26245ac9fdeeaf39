/* The one routine that brings in a record, for a cold mount, a follower and recovery alike. */
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/checkpoint.h"
#include "journal/facts.h"
#include "journal/record.h"
#include "journal/snapshots.h"

static bool has_path(const GPtrArray *places, const char *path)
{
    FOR_EACH(struct place, place, places)
        if (g_str_equal(place->path, path))
            return true;
    return false;
}

/* The writer had forgotten such a directory, but perhaps not what a running commit put below it. */
static bool is_made_again(const struct record *record, const struct place *place)
{
    FOR_EACH(struct step, step, record->steps)
        if (step->op == STEP_MKDIR && step->ino == place->ino && g_str_equal(step->to, place->path))
            return true;
    return false;
}

static void clear_places(struct journal *journal, const struct record *record,
                         const struct record_node *item)
{
    g_autoptr(GPtrArray) known = places_of_inode(journal, item->node.ino);
    FOR_EACH(struct place, place, known)
        if (!has_path(item->places, place->path) &&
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

static void apply_node(struct journal *journal, const struct record_node *item, bool folding)
{
    node_put(journal, &item->node);
    if (item->target)
        node_set_target(journal, item->node.ino, item->target);
    xattrs_replace(journal, item->node.ino, item->xattrs);
    FOR_EACH(struct entry, entry, item->names) {
        /* Only what a follower found on the store by itself can still be in the way. */
        int64_t found = entry_find(journal, entry->parent, entry->name);
        if (found && found != item->node.ino) {
            tree_unlink_all(journal, found);
            unlink_below(journal, found);
        }
        tree_announce(journal, entry->parent, entry->name);
        entry_put(journal, entry, folding);
    }
}

static void apply_tree(struct journal *journal, const struct record *record, bool folding)
{
    FOR_EACH(struct record_node, item, record->nodes) {
        if (item->node.ino == ROOT_INO)
            tree_announce(journal, ROOT_INO, NULL);
        tree_unlink_all(journal, item->node.ino);
    }
    FOR_EACH(struct record_node, item, record->nodes)
        if (!item->gone)
            apply_node(journal, item, folding);
    FOR_EACH(struct record_node, item, record->nodes)
        if (item->gone)
            unlink_below(journal, item->node.ino);
}

void record_apply(struct journal *journal, const struct record *record, bool folding)
{
    int64_t at = setting_number(journal, "at"), before = event_last(journal);
    bool shows = !at || record->head.number <= at;
    journal_raise_id_bound(journal, record->head.id_bound);
    if (record->nodes->len > 0)
        parked_clear(journal);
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
