#include "publish/cut.h"

#include <inttypes.h>

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/facts.h"
#include "journal/former.h"
#include "journal/marker_globs.h"
#include "journal/record.h"
#include "journal/shelf.h"
#include "journal/snapshots.h"
#include "publish/attic.h"
#include "publish/large_move.h"
#include "publish/rescue.h"
#include "publish/withhold.h"

struct taking {
    struct journal *journal; /* the side connection */
    bool record_links;
    struct cut *cut;
    GHashTable *taken;
    GHashTable *partly; /* inodes of which only some places are taken, to a set of name_key */
    GArray *moved;      /* directories whose path on the store changes */
    GArray *unlisted;   /* directories that must be listed before they can be copied */
    GArray *carried;    /* directories with shelved files that a move takes along */
    struct error *error;
    bool has_split; /* one of the moved lies in two places */
};

static bool is_placed_at(const struct record_node *item, const char *path)
{
    FOR_EACH(struct place, place, item->places)
        if (g_str_equal(place->path, path))
            return true;
    return false;
}

static void want_names(struct taking *taking, const struct record_node *item)
{
    const struct node *node = &item->node;
    g_autoptr(GPtrArray) wanted = places_new();
    FOR_EACH(struct entry, entry, item->names) {
        g_autofree char *parent = tree_stored_path(taking->journal, entry->parent);
        if (!parent)
            continue;
        g_autofree char *path = path_join(parent, entry_stored_name(entry));
        if (item->names->len > 1)
            g_hash_table_insert(taking->cut->directories, KEY(entry->parent), g_strdup(parent));
        if (path_depth(path) > TREE_MAX_DEPTH && !taking->error)
            taking->error = error_new(ERROR_NAME_TOO_LONG,
                                      "directories nest deeper than the limit of %d: move %.200s",
                                      TREE_MAX_DEPTH, path);
        struct place place = {.path = path,
                              .kind = S_ISDIR(node->mode) ? PLACE_DIRECTORY : PLACE_FILE,
                              .ino = node->ino,
                              .version = node->version,
                              .size = node->size,
                              .mtime = node->mtime};
        /* Where only one name is published, it is one that is there already. */
        g_ptr_array_insert(wanted, is_placed_at(item, path) ? 0 : -1, place_copy(&place));
    }
    if (taking->record_links && wanted->len > 1)
        g_ptr_array_set_size(wanted, 1);
    if (S_ISDIR(node->mode) && wanted->len > 0 && item->places->len > 0 &&
        (item->places->len > 1 || !is_placed_at(item, ((struct place *)wanted->pdata[0])->path)))
        g_array_append_val(taking->moved, node->ino);
    taking->has_split |= S_ISDIR(node->mode) && item->places->len > 1;
    g_ptr_array_extend_and_steal(taking->cut->after, g_steal_pointer(&wanted));
}

static char *name_key(const struct entry *entry)
{
    return g_strdup_printf("%" PRId64 "/%s", entry->parent, entry->name);
}

static void take_item(struct taking *taking, const struct record_node *item)
{
    FOR_EACH(struct place, place, item->places) {
        g_ptr_array_add(taking->cut->before, place_copy(place));
        taking->cut->reuses_stage |= path_within(place->path, STORE_STAGE);
    }
    if (S_ISDIR(item->node.mode) || S_ISREG(item->node.mode))
        want_names(taking, item);
}

static void note_partly_taken(struct taking *taking, const struct record_node *item)
{
    GHashTable *names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_EACH(struct entry, entry, item->names)
        g_hash_table_add(names, name_key(entry));
    g_hash_table_insert(taking->partly, KEY(item->node.ino), names);
}

/* An inode that has not changed itself needs no line in the record. */
static void take(struct taking *taking, int64_t ino, bool changed)
{
    if (!ino || !g_hash_table_add(taking->taken, KEY(ino)))
        return;
    struct partial_rules rules = {taking->record_links, taking->cut->rules.sets_time};
    struct record_node *item = record_node_load(taking->journal, ino, rules);
    if (ino == ROOT_INO)
        g_ptr_array_set_size(item->places, 0);
    take_item(taking, item);
    if (item->more_places)
        note_partly_taken(taking, item);
    if (changed)
        g_ptr_array_add(taking->cut->nodes, item);
    else
        record_node_free(item);
}

/* For a name that has not changed itself, but that the planner must see. */
static void take_name(struct taking *taking, const struct entry *entry)
{
    take(taking, entry->ino, false);
    GHashTable *names = g_hash_table_lookup(taking->partly, KEY(entry->ino));
    if (!names || !g_hash_table_add(names, name_key(entry)))
        return;
    struct record_node *item = record_node_new(entry->ino);
    node_get(taking->journal, entry->ino, &item->node);
    g_ptr_array_add(item->names, entry_new(entry->parent, entry->name, entry->alias, entry->ino));
    g_ptr_array_extend_and_steal(item->places, places_of_name(taking->journal, entry));
    take_item(taking, item);
    record_node_free(item);
}

/* Without renames, everything below a moved directory moves by itself. */
static void take_contents_of_moved(struct taking *taking)
{
    for (unsigned i = 0; i < taking->moved->len; i++) {
        struct node directory;
        node_get(taking->journal, g_array_index(taking->moved, int64_t, i), &directory);
        if (!directory.listed)
            g_array_append_val(taking->unlisted, directory.ino);
        g_autoptr(GPtrArray) entries = entries_in(taking->journal, directory.ino, "", -1);
        FOR_EACH(struct entry, entry, entries)
            take_name(taking, entry);
    }
}

static void take_markers_in(struct taking *taking, int64_t directory, const char *mover);

static void take_if_marker(struct taking *taking, const struct entry *entry, const char *above,
                           const char *mover)
{
    struct node node;
    g_autofree char *path = path_join(above, entry_stored_name(entry));
    struct marker marker = marker_of(taking->cut->markers, path);
    g_autofree char *scope = marker_scope(path, marker.levels);
    if (!(marker.kind || mover) || !node_get(taking->journal, entry->ino, &node))
        return;
    if (S_ISDIR(node.mode) && mover)
        take_markers_in(taking, entry->ino, mover);
    else if (S_ISREG(node.mode) && marker.kind &&
             (mover ? !path_within(scope, mover) : marker.kind != MARKER_INDEX))
        take_name(taking, entry);
}

/* With `mover`, the path of a moved directory, it takes those at any depth whose scope lies above
 * that. Without, it takes all that are no index. */
static void take_markers_in(struct taking *taking, int64_t directory, const char *mover)
{
    g_autofree char *above = tree_stored_path(taking->journal, directory), *after = g_strdup("");
    if (!above || (mover && !markers_reach_into(taking->cut->markers, above)))
        return;
    while (after) {
        g_autoptr(GPtrArray) page = entries_in(taking->journal, directory, after, ROWS_AT_ONCE);
        g_clear_pointer(&after, g_free);
        if (page->len == ROWS_AT_ONCE)
            after = g_strdup(((struct entry *)page->pdata[page->len - 1])->name);
        FOR_EACH(struct entry, entry, page)
            take_if_marker(taking, entry, above, mover);
    }
}

static GHashTable *set_of(const GArray *inodes)
{
    GHashTable *set = g_hash_table_new(NULL, NULL);
    for (unsigned i = 0; i < inodes->len; i++)
        g_hash_table_add(set, KEY(g_array_index(inodes, int64_t, i)));
    return set;
}

static bool is_moved_along(struct journal *journal, GHashTable *moved, int64_t directory)
{
    while (directory && !g_hash_table_contains(moved, KEY(directory)))
        directory = tree_parent(journal, directory);
    return directory;
}

/* The planner must see the markers that a directory's move would bring ahead of changed files. */
static void take_riding_markers(struct taking *taking)
{
    struct journal *journal = taking->journal;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL), moved = set_of(taking->moved);
    FOR_EACH(struct record_node, item, taking->cut->nodes) {
        FOR_EACH(struct entry, entry, item->names)
            for (int64_t above = entry->parent; above && g_hash_table_add(seen, KEY(above)) &&
                                                is_moved_along(journal, moved, above);
                 above = tree_parent(journal, above))
                take_markers_in(taking, above, NULL);
        if (g_hash_table_contains(moved, KEY(item->node.ino))) {
            g_autofree char *path = tree_stored_path(journal, item->node.ino);
            take_markers_in(taking, item->node.ino, path);
        }
    }
}

static bool has_marker(const struct cut *cut, const GPtrArray *places)
{
    FOR_EACH(struct place, place, places)
        if (place->kind == PLACE_FILE && !path_is_hidden(place->path) &&
            marker_of(cut->markers, place->path).kind)
            return true;
    return false;
}

/* A name that is only recorded has no place. */
static bool has_linked_marker(const struct cut *cut)
{
    FOR_EACH(struct record_node, item, cut->nodes)
        FOR_EACH(struct entry, entry, item->names) {
            const char *parent = g_hash_table_lookup(cut->directories, KEY(entry->parent));
            g_autofree char *path = parent ? path_join(parent, entry_stored_name(entry)) : NULL;
            if (path && marker_of(cut->markers, path).kind)
                return true;
        }
    return false;
}

static void take_turns(struct taking *taking)
{
    struct cut *cut = taking->cut;
    struct record_head head;
    if (!has_marker(cut, cut->after) && !has_marker(cut, cut->before) && !has_linked_marker(cut))
        return;
    cut->rules.turns = cut->turns = turns_new(cut->markers);
    record_head_get(taking->journal, 0, &head);
    parked_visit_turns(taking->journal, turns_note, cut->turns);
    facts_visit_name_changes(taking->journal, head.last_event, cut->last_event, turns_note,
                             cut->turns);
}

static void take_inputs(struct taking *taking)
{
    g_autoptr(GArray) inputs = facts_inputs_put_away(taking->journal);
    taking->cut->rules.inputs = set_of(inputs);
}

static void consider_shelves(struct taking *taking)
{
    if (taking->moved->len == 0 && !taking->cut->turns)
        return;
    g_autoptr(GHashTable) moved = set_of(taking->moved);
    g_autoptr(GArray) directories = shelf_directories(taking->journal);
    for (unsigned i = 0; i < directories->len; i++) {
        int64_t directory = g_array_index(directories, int64_t, i);
        char *path = tree_stored_path(taking->journal, directory);
        if (!path || is_moved_along(taking->journal, moved, directory))
            g_array_append_val(taking->carried, directory);
        if (path)
            g_ptr_array_add(taking->cut->shelves, path);
    }
}

/* Content that gets a name again comes out of the attic. A copy that is kept there beside one that
 * has a name stays. */
static void take_from_attic(struct taking *taking)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    if (places_count_in(taking->journal, ATTIC, 1) == 0)
        return;
    FOR_EACH(struct place, wanted, taking->cut->after) {
        if (!wanted->version || !g_hash_table_add(seen, KEY(wanted->version)))
            continue;
        g_autoptr(GPtrArray) places = places_of_version_in(taking->journal, wanted->version, ATTIC);
        FOR_EACH(struct place, place, places)
            if (!place->ino &&
                !(attic_until(place) && version_is_published(taking->journal, wanted->version)))
                g_ptr_array_add(taking->cut->before, place_copy(place));
    }
}

void held_free(void *pointer)
{
    struct held *held = pointer;
    place_free(held->wanted);
    error_free(held->cause);
    g_free(held->remains);
    g_free(held);
}

void cut_hold(struct cut *cut, const struct place *wanted, struct error *cause)
{
    g_ptr_array_add(cut->held, NEW(struct held, place_copy(wanted), cause, NULL));
}

int64_t cut_turn_of(const struct cut *cut, const char *path, int64_t ino)
{
    if (!cut->turns)
        return 0;
    return (turns_marker(cut->turns, path).kind ? turns_last : turns_first)(cut->turns, path, ino);
}

static struct cut *cut_new(const struct store *store)
{
    return NEW(struct cut, .nodes = g_ptr_array_new_with_free_func(record_node_free),
               .before = places_new(), .after = places_new(),
               .staged = g_hash_table_new(g_str_hash, g_str_equal),
               .directories = g_hash_table_new_full(NULL, NULL, NULL, g_free),
               .shelves = g_ptr_array_new_with_free_func(g_free),
               .held = g_ptr_array_new_with_free_func(held_free),
               .rules = {.renames = store_has(store, STORE_DIRECTORIES),
                         .folds_case = store_has(store, STORE_FOLDS),
                         .sets_time = store_has(store, STORE_SETS_TIME)});
}

void cut_free(struct cut *cut)
{
    g_clear_pointer(&cut->nodes, g_ptr_array_unref);
    g_hash_table_unref(cut->staged);
    g_hash_table_unref(cut->directories);
    g_ptr_array_unref(cut->before);
    g_ptr_array_unref(cut->after);
    g_ptr_array_unref(cut->shelves);
    g_ptr_array_unref(cut->held);
    g_free(cut->markers);
    g_clear_pointer(&cut->turns, turns_free);
    g_clear_pointer(&cut->rules.inputs, g_hash_table_unref);
    g_clear_pointer(&cut->withheld, withheld_free);
    g_free(cut);
}

/* A snapshot that has been withdrawn must be in one record with its withdrawal. */
static void settle_queue(struct journal *journal)
{
    queue_skip_replaced(journal);
    for (struct queued_cut cut;
         (cut = queue_oldest(journal)).number && snapshots_split_at(journal, cut.last_event);)
        queue_merge(journal, cut.number, cut.number);
    queue_cut_if_full(journal);
}

/* Its parts may go under its real name, and could not be used after an interruption if later
 * changes had joined it: see staging.h. */
static void keep_sole_file_apart(struct journal *journal)
{
    if (queue_oldest(journal).number || !dirty_any(journal) || parked_any(journal))
        return;
    struct backlog backlog = backlog_measure(journal);
    if (backlog.files == 1 && backlog.bytes > store_part_size(0, 1))
        queue_cut(journal);
}

/* With the journal's lock: all that changes the journal. It leaves in the cut only what has no
 * name, and gives the inodes that are to be taken. */
static GArray *begin_cut(const struct publish_parts *parts, const struct cut_order *order,
                         struct cut *cut)
{
    struct journal *journal = parts->journal;
    struct record_head head;
    references_drop(journal, REFERENCE_CUT, 0); /* an earlier cut may have left its own */
    tree_sweep(parts->tree);
    settle_queue(journal);
    if (!cut->rules.renames)
        keep_sole_file_apart(journal);
    record_head_get(journal, 0, &head);
    snapshots_follow_requests(journal, head.last_event);
    tree_sweep(parts->tree); /* so that a deleted snapshot frees its content in this commit */
    cut->markers = g_strdup(marker_globs(journal));
    cut->last_event = queue_next_last_event(journal);
    g_autoptr(GArray) snapshots = snapshots_between(journal, head.last_event, cut->last_event);
    cut->takes_snapshot = snapshots->len > 0;
    if (cut->takes_snapshot)
        shelf_take_all(journal);
    GArray *inodes = dirty_cut(journal, &cut->number);
    /* What a clone holds has no name to be published under, yet it must leave a full cache. */
    g_autoptr(GPtrArray) evacuees =
        order->evacuate ? content_evacuees(parts->content) : places_new();
    FOR_EACH(struct place, content, evacuees)
        g_ptr_array_add(cut->after, attic_place(journal, content, 0));
    cut_want_rescues(journal, cut, parts->options->keep);
    g_ptr_array_extend_and_steal(cut->before, attic_spent_places(parts, order->now));
    /* A file may be replaced and its content swept while that is being staged. What the cut only
     * moves has a place, which keeps it from the sweep. */
    dirty_take_references(journal, cut->number);
    FOR_EACH(struct place, place, cut->after)
        reference_take(journal, REFERENCE_CUT, 0, place->version);
    return inodes;
}

/* What has a name comes first, and so has the first choice of sources. */
static void take_backlog(struct taking *taking, const GArray *inodes, struct large_move *move)
{
    struct cut *cut = taking->cut;
    g_autoptr(GPtrArray) nameless_before = cut->before;
    g_autoptr(GPtrArray) nameless_after = cut->after;
    cut->before = places_new();
    cut->after = places_new();
    for (unsigned i = 0; i < inodes->len; i++)
        take(taking, g_array_index(inodes, int64_t, i), true);
    if (!cut->rules.renames && taking->moved->len == 1 &&
        large_move_take_part(move, taking->journal, g_array_index(taking->moved, int64_t, 0),
                             cut)) {
        take_turns(taking);
        return;
    }
    if (!cut->rules.renames || taking->has_split)
        take_contents_of_moved(taking);
    if (cut->rules.renames && taking->moved->len > 0)
        take_riding_markers(taking);
    take_turns(taking);
    take_inputs(taking);
    consider_shelves(taking);
    take_from_attic(taking);
    g_autoptr(GHashTable) paths = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct place, place, cut->before)
        g_hash_table_add(paths, place->path);
    FOR_EACH(struct place, place, nameless_before)
        if (g_hash_table_add(paths, place->path))
            g_ptr_array_add(cut->before, place_copy(place));
    g_ptr_array_extend_and_steal(cut->after, g_steal_pointer(&nameless_after));
}

/* The side connection begins to read while the journal is still held, and so sees the moment of the
 * cut however long it reads. Applications go on meanwhile. */
static struct error *try_cut(const struct publish_parts *parts, const struct cut_order *order,
                             struct cut *cut, GArray *unlisted, GArray *carried)
{
    g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) partly =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
    g_autoptr(GArray) moved = g_array_new(FALSE, FALSE, sizeof(int64_t));
    struct taking taking = {
        parts->side,  parts->options->record_links, cut, taken, partly, moved, unlisted, carried,
        .error = NULL};
    journal_enter(parts->journal);
    g_autoptr(GArray) inodes = begin_cut(parts, order, cut);
    bool is_queued = queue_oldest(parts->journal).number;
    struct error *error = journal_end_transaction(parts->journal, NULL);
    journal_enter(parts->side);
    if (!error && is_queued)
        error = former_show_next_commit(parts->side);
    /* Changes that SQLite has not committed would be missing there. */
    if (event_last(parts->side) != event_last(parts->journal) ||
        journal_has_deferred(parts->journal))
        error = error ?: error_new(ERROR_RETRYABLE, "the journal has changes that it cannot store");
    error = journal_leave(parts->journal, error);
    if (!error)
        take_backlog(&taking, inodes, order->move);
    return journal_leave(parts->side, error ?: taking.error);
}

struct error *cut_merge_queue(struct journal *journal)
{
    journal_enter(journal);
    queue_merge_all(journal);
    return journal_leave(journal, NULL);
}

static struct error *choose_parked(const struct publish_parts *parts, struct cut_order *order)
{
    struct journal *journal = parts->journal;
    int64_t size = parts->options->commit_size;
    journal_enter(journal);
    mode_debts_park(journal);
    marker_globs_update(journal, parts->options->markers);
    shelf_fill(journal, size);
    settle_queue(journal);
    order->taken = queue_oldest(journal).number ?: backlog_next_cut(journal);
    bool retries = order->retries_from && order->taken >= order->retries_from;
    order->retried_up_to = retries ? shelf_take_next(journal, order->retries_after, size) : 0;
    return journal_leave(journal, NULL);
}

static struct error *take_from_shelves(struct journal *journal, const GArray *directories)
{
    journal_enter(journal);
    for (unsigned i = 0; i < directories->len; i++)
        shelf_take_directory(journal, g_array_index(directories, int64_t, i));
    return journal_leave(journal, NULL);
}

static void free_error(void *error)
{
    error_free(error);
}

/* Adds to `refused` each directory that the store will not list, with the error. */
static struct error *list_all(struct listings *listings, const GArray *unlisted,
                              GHashTable *refused)
{
    const int64_t *inodes = (int64_t *)unlisted->data;
    AUTO_ERROR *first = listings_complete(listings, inodes, unlisted->len);
    if (!error_is(first, ERROR_PERMANENT))
        return g_steal_pointer(&first);
    for (unsigned i = 0; i < unlisted->len; i++) {
        struct error *error = listings_complete(listings, &inodes[i], 1);
        if (error_is(error, ERROR_PERMANENT))
            g_hash_table_insert(refused, KEY(inodes[i]), error);
        else
            TRY(error);
    }
    return NULL;
}

/* Moves those that are refused from `unlisted` to the cut's held places. */
static void hold_unlistable(struct cut *cut, GArray *unlisted, GHashTable *refused)
{
    g_autoptr(GHashTable) needed = g_hash_table_new(NULL, NULL);
    for (unsigned i = unlisted->len; i-- > 0;) {
        if (g_hash_table_contains(refused, KEY(g_array_index(unlisted, int64_t, i)))) {
            g_hash_table_add(needed, KEY(g_array_index(unlisted, int64_t, i)));
            g_array_remove_index(unlisted, i);
        }
    }
    FOR_EACH(struct place, place, cut->after)
        if (g_hash_table_contains(needed, KEY(place->ino)))
            cut_hold(cut, place, error_copy(g_hash_table_lookup(refused, KEY(place->ino))));
}

struct error *cut_take(const struct publish_parts *parts, struct cut_order *order,
                       struct cut **result)
{
    g_autoptr(GHashTable) refused = g_hash_table_new_full(NULL, NULL, NULL, free_error);
    TRY(choose_parked(parts, order));
    for (;;) {
        g_autoptr(cut_t) cut = cut_new(parts->store);
        g_autoptr(GArray) unlisted = g_array_new(FALSE, FALSE, sizeof(int64_t));
        g_autoptr(GArray) carried = g_array_new(FALSE, FALSE, sizeof(int64_t));
        TRY(try_cut(parts, order, cut, unlisted, carried));
        hold_unlistable(cut, unlisted, refused);
        if (unlisted->len + carried->len == 0) {
            *result = g_steal_pointer(&cut);
            return NULL;
        }
        TRY(take_from_shelves(parts->journal, carried));
        if (unlisted->len == 0)
            continue;
        TRY(list_all(parts->listings, unlisted, refused));
        TRY(cut_merge_queue(parts->journal)); /* which does not see what has been found */
    }
}
