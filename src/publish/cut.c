#include "publish/cut.h"

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/record.h"
#include "journal/snapshots.h"
#include "publish/rescue.h"

struct taking {
    struct journal *journal;
    const struct publish_options *options;
    struct cut *cut;
    GHashTable *taken;
    GArray *moved;    /* directories whose path on the store changes */
    GArray *unlisted; /* directories that must be listed before they can be copied */
    struct error *error;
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
    if (taking->options->record_links && wanted->len > 1)
        g_ptr_array_set_size(wanted, 1);
    if (S_ISDIR(node->mode) && wanted->len > 0 && item->places->len > 0 &&
        (item->places->len > 1 || !is_placed_at(item, ((struct place *)wanted->pdata[0])->path)))
        g_array_append_val(taking->moved, node->ino);
    g_ptr_array_extend_and_steal(taking->cut->after, g_steal_pointer(&wanted));
}

static bool is_in_stage(const struct place *place)
{
    return g_str_has_prefix(place->path, STORE_STAGE "/");
}

/* An inode that has not changed itself needs no line in the record. */
static void take(struct taking *taking, int64_t ino, bool changed)
{
    if (!ino || !g_hash_table_add(taking->taken, KEY(ino)))
        return;
    struct record_node *item = record_node_load(taking->journal, ino);
    if (ino == ROOT_INO)
        g_ptr_array_set_size(item->places, 0);
    FOR_EACH(struct place, place, item->places) {
        g_ptr_array_add(taking->cut->before, place_copy(place));
        taking->cut->reuses_stage |= is_in_stage(place);
    }
    if (S_ISDIR(item->node.mode) || S_ISREG(item->node.mode))
        want_names(taking, item);
    if (changed)
        g_ptr_array_add(taking->cut->nodes, item);
    else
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
            take(taking, entry->ino, false);
    }
}

/* The planner must see the markers above changed files, to keep them from arriving first. */
static void take_markers_above(struct taking *taking)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct record_node, item, taking->cut->nodes)
        FOR_EACH(struct entry, entry, item->names)
            for (int64_t above = entry->parent; above && g_hash_table_add(seen, KEY(above));
                 above = tree_parent(taking->journal, above))
                for (const char *const *name = plan_marker_names; *name; name++) {
                    struct node marker;
                    if (node_get(taking->journal, entry_find(taking->journal, above, *name),
                                 &marker) &&
                        S_ISREG(marker.mode))
                        take(taking, marker.ino, false);
                }
}

static bool has_named_place(const GPtrArray *places)
{
    FOR_EACH(struct place, place, places)
        if (!path_is_hidden(place->path))
            return true;
    return false;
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
        g_autoptr(GPtrArray) places = places_of_version(taking->journal, wanted->version);
        FOR_EACH(struct place, place, places)
            if (!place->ino && path_within(place->path, ATTIC) &&
                !(attic_until(place) && has_named_place(places)))
                g_ptr_array_add(taking->cut->before, place_copy(place));
    }
}

/* What a private clone holds has no name to be published under, yet it must leave a full cache. */
static void evacuate_clones(struct taking *taking)
{
    g_autoptr(GPtrArray) contents = nameless_local_content(taking->journal);
    FOR_EACH(struct place, content, contents)
        g_ptr_array_add(taking->cut->after, attic_place(taking->journal, content, 0));
}

static void held_free(void *pointer)
{
    struct held *held = pointer;
    place_free(held->wanted);
    error_free(held->cause);
    g_free(held->remains);
    g_free(held);
}

void cut_hold(struct cut *cut, const struct place *wanted, struct error *cause)
{
    struct held held = {place_copy(wanted), cause, NULL};
    g_ptr_array_add(cut->held, g_memdup2(&held, sizeof held));
}

static struct cut *cut_new(const struct store *store)
{
    return NEW(struct cut, .nodes = g_ptr_array_new_with_free_func(record_node_free),
               .before = places_new(), .after = places_new(),
               .staged = g_hash_table_new(g_str_hash, g_str_equal),
               .held = g_ptr_array_new_with_free_func(held_free),
               .rules = {.renames = store_has(store, STORE_DIRECTORIES),
                         .folds_case = store_has(store, STORE_FOLDS),
                         .sets_time = store_has(store, STORE_SETS_TIME)});
}

void cut_free(struct cut *cut)
{
    if (!cut)
        return;
    g_clear_pointer(&cut->nodes, g_ptr_array_unref);
    g_hash_table_unref(cut->staged);
    g_ptr_array_unref(cut->before);
    g_ptr_array_unref(cut->after);
    g_ptr_array_unref(cut->held);
    g_free(cut);
}

/* With the journal's lock. */
static void take_backlog(struct taking *taking)
{
    struct cut *cut = taking->cut;
    struct record_head head;
    record_head_get(taking->journal, 0, &head);
    snapshots_follow_requests(taking->journal, head.last_event);
    cut->last_event = event_last(taking->journal);
    g_autoptr(GArray) snapshots =
        snapshots_between(taking->journal, head.last_event, cut->last_event);
    cut->takes_snapshot = snapshots->len > 0;
    g_autoptr(GArray) inodes = dirty_cut(taking->journal, &cut->number);
    for (unsigned i = 0; i < inodes->len; i++)
        take(taking, g_array_index(inodes, int64_t, i), true);
    if (!cut->rules.renames)
        take_contents_of_moved(taking);
    else if (taking->moved->len > 0)
        take_markers_above(taking);
    take_from_attic(taking);
}

/* A file may be replaced and its content swept while that is being staged. What the cut only moves
 * has a place, which keeps it from the sweep. */
static void take_references(struct journal *journal, const struct cut *cut)
{
    FOR_EACH(struct record_node, item, cut->nodes)
        reference_take(journal, REFERENCE_CUT, 0, item->gone ? 0 : item->node.version);
    FOR_EACH(struct place, place, cut->after)
        reference_take(journal, REFERENCE_CUT, 0, place->ino ? 0 : place->version);
}

struct error *cut_release(struct journal *journal)
{
    journal_enter(journal);
    references_drop(journal, REFERENCE_CUT, 0);
    return journal_leave(journal, NULL);
}

struct error *cut_take(const struct cutter *cutter, bool evacuate, struct cut **result)
{
    struct journal *journal = tree_journal(cutter->tree);
    for (;;) {
        g_autoptr(cut_t) cut = cut_new(tree_store(cutter->tree));
        g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
        g_autoptr(GArray) moved = g_array_new(FALSE, FALSE, sizeof(int64_t));
        g_autoptr(GArray) unlisted = g_array_new(FALSE, FALSE, sizeof(int64_t));
        struct taking taking = {journal, cutter->options, cut, taken, moved, unlisted, NULL};
        journal_enter(journal);
        references_drop(journal, REFERENCE_CUT, 0); /* the last release may have failed */
        tree_sweep(cutter->tree);
        take_backlog(&taking);
        if (evacuate)
            evacuate_clones(&taking);
        cut_want_rescues(journal, cut, cutter->options->keep);
        g_ptr_array_extend_and_steal(cut->before, expiry_spent_places(cutter->expiry));
        if (unlisted->len == 0)
            take_references(journal, cut);
        TRY(journal_leave(journal, taking.error));
        if (unlisted->len == 0) {
            *result = g_steal_pointer(&cut);
            return NULL;
        }
        TRY(listings_complete(cutter->listings, (int64_t *)unlisted->data, unlisted->len));
    }
}
