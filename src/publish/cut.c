/* Fixes what belongs to a commit: the dirty inodes as they are now, and where they lie. */
#include "journal/snapshots.h"
#include "journal/timeline.h"
#include "publish/rescue.h"
#include "store/clock.h"

struct cutter {
    struct publisher *publisher;
    struct journal *journal;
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

static void want_names(struct cutter *cutter, const struct record_node *item)
{
    const struct node *node = &item->node;
    g_autoptr(GPtrArray) wanted = places_new();
    FOR_EACH(struct entry, entry, item->names) {
        g_autofree char *parent = tree_stored_path(cutter->journal, entry->parent);
        if (!parent)
            continue;
        g_autofree char *path = path_join(parent, entry_stored_name(entry));
        if (path_depth(path) > TREE_MAX_DEPTH && !cutter->error)
            cutter->error = error_new(ERROR_NAME_TOO_LONG,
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
    if (cutter->publisher->options.record_links && wanted->len > 1)
        g_ptr_array_set_size(wanted, 1);
    if (S_ISDIR(node->mode) && wanted->len > 0 && item->places->len > 0 &&
        (item->places->len > 1 || !is_placed_at(item, ((struct place *)wanted->pdata[0])->path)))
        g_array_append_val(cutter->moved, node->ino);
    g_ptr_array_extend_and_steal(cutter->cut->after, g_steal_pointer(&wanted));
}

static bool is_in_stage(const struct place *place)
{
    return g_str_has_prefix(place->path, STORE_STAGE "/");
}

/* An inode that has not changed itself needs no line in the record. */
static void take(struct cutter *cutter, int64_t ino, bool changed)
{
    if (!ino || !g_hash_table_add(cutter->taken, KEY(ino)))
        return;
    struct record_node *item = record_node_load(cutter->journal, ino);
    if (ino == ROOT_INO)
        g_ptr_array_set_size(item->places, 0);
    FOR_EACH(struct place, place, item->places) {
        g_ptr_array_add(cutter->cut->before, place_copy(place));
        cutter->cut->reuses_stage |= is_in_stage(place);
    }
    if (S_ISDIR(item->node.mode) || S_ISREG(item->node.mode))
        want_names(cutter, item);
    if (changed)
        g_ptr_array_add(cutter->cut->nodes, item);
    else
        record_node_free(item);
}

/* Without renames, everything below a moved directory moves by itself. */
static void take_contents_of_moved(struct cutter *cutter)
{
    for (unsigned i = 0; i < cutter->moved->len; i++) {
        struct node directory;
        node_get(cutter->journal, g_array_index(cutter->moved, int64_t, i), &directory);
        if (!directory.listed)
            g_array_append_val(cutter->unlisted, directory.ino);
        g_autoptr(GPtrArray) entries = entries_in(cutter->journal, directory.ino, "", -1);
        FOR_EACH(struct entry, entry, entries)
            take(cutter, entry->ino, false);
    }
}

/* The planner must see the markers above changed files, to keep them from arriving first. */
static void take_markers_above(struct cutter *cutter)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct record_node, item, cutter->cut->nodes)
        FOR_EACH(struct entry, entry, item->names)
            for (int64_t above = entry->parent; above && g_hash_table_add(seen, KEY(above));
                 above = tree_parent(cutter->journal, above))
                for (const char *const *name = plan_marker_names; *name; name++) {
                    struct node marker;
                    if (node_get(cutter->journal, entry_find(cutter->journal, above, *name),
                                 &marker) &&
                        S_ISREG(marker.mode))
                        take(cutter, marker.ino, false);
                }
}

static bool has_named_place(const GPtrArray *places)
{
    FOR_EACH(struct place, place, places)
        if (!path_within(place->path, STORE_META))
            return true;
    return false;
}

/* Content that gets a name again comes out of the attic. A copy that is kept there beside one that
 * has a name stays. */
static void take_from_attic(struct cutter *cutter)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    if (places_count_in(cutter->journal, ATTIC, 1) == 0)
        return;
    FOR_EACH(struct place, wanted, cutter->cut->after) {
        if (!wanted->version || !g_hash_table_add(seen, KEY(wanted->version)))
            continue;
        g_autoptr(GPtrArray) places = places_of_version(cutter->journal, wanted->version);
        FOR_EACH(struct place, place, places)
            if (!place->ino && path_within(place->path, ATTIC) &&
                !(attic_until(place) && has_named_place(places)))
                g_ptr_array_add(cutter->cut->before, place_copy(place));
    }
}

/* What a private clone holds has no name to be published under, yet it must leave a full cache. */
static void evacuate_clones(struct cutter *cutter)
{
    g_autoptr(GPtrArray) contents = nameless_local_content(cutter->journal);
    FOR_EACH(struct place, content, contents)
        g_ptr_array_add(cutter->cut->after, attic_place(cutter->journal, content, 0));
}

/* A clock that has jumped ahead looks like time that has passed, so the store's must agree. */
static int64_t time_for_expiry(const struct publisher *publisher)
{
    int64_t agreed = MAX(store_clock_now(publisher->store).latest, publisher->vouched_time);
    return MIN(clock_wall(), agreed);
}

/* What a slow clock has put in the attic is due too early, by an amount that nobody knows. So
 * nothing expires until the longest promise has passed since the clock was last slow. */
static int64_t expired_up_to(struct publisher *publisher, int64_t now)
{
    int64_t since_slow = now - timeline_slow_until(publisher->journal);
    bool too_soon = since_slow < publisher->options.keep ||
                    (since_slow < RESCUE_PERIOD && oldest_rescue_commit(publisher->journal));
    return too_soon ? 0 : now / SECOND;
}

GPtrArray *spent_places(struct publisher *publisher)
{
    return places_spent_by(publisher, time_for_expiry(publisher));
}

GPtrArray *places_spent_by(struct publisher *publisher, int64_t now)
{
    GPtrArray *spent = places_new();
    g_autoptr(GArray) versions = versions_unneeded(publisher->journal);
    int64_t expired = -1; /* not asked yet */
    for (unsigned i = 0; i < versions->len; i++) {
        int64_t version = g_array_index(versions, int64_t, i);
        g_autoptr(GPtrArray) places = places_of_version(publisher->journal, version);
        FOR_EACH(struct place, place, places) {
            int64_t until = attic_until(place);
            if (until && expired < 0)
                expired = expired_up_to(publisher, now);
            if (!place->ino && until <= MAX(expired, 0) &&
                !version_is_needed(publisher->journal, version, 0))
                g_ptr_array_add(spent, place_copy(place));
        }
    }
    return spent;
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
    struct cut *cut = g_new(struct cut, 1);
    *cut = (struct cut){.nodes = g_ptr_array_new_with_free_func(record_node_free),
                        .before = places_new(),
                        .after = places_new(),
                        .staged = g_hash_table_new(g_str_hash, g_str_equal),
                        .held = g_ptr_array_new_with_free_func(held_free),
                        .rules = {.renames = store_has(store, STORE_DIRECTORIES),
                                  .folds_case = store_has(store, STORE_FOLDS),
                                  .sets_time = store_has(store, STORE_SETS_TIME)}};
    return cut;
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

static struct error *try_cut(struct publisher *publisher, struct cut *cut, GArray *unlisted)
{
    g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) moved = g_array_new(FALSE, FALSE, sizeof(int64_t));
    struct cutter cutter = {publisher, publisher->journal, cut, taken, moved, unlisted, NULL};
    journal_enter(publisher->journal);
    publisher->host.sweep(publisher->host.context);
    struct record_head head;
    record_head_get(cutter.journal, 0, &head);
    snapshots_follow_events(cutter.journal, head.last_event);
    cut->last_event = event_last(cutter.journal);
    g_autoptr(GArray) inodes = dirty_cut(cutter.journal, &cut->number);
    for (unsigned i = 0; i < inodes->len; i++)
        take(&cutter, g_array_index(inodes, int64_t, i), true);
    if (!cut->rules.renames)
        take_contents_of_moved(&cutter);
    else if (moved->len > 0)
        take_markers_above(&cutter);
    take_from_attic(&cutter);
    if (publisher->evacuating)
        evacuate_clones(&cutter);
    cut_want_rescues(publisher, cut);
    g_ptr_array_extend_and_steal(cut->before, spent_places(publisher));
    return journal_leave(cutter.journal, cutter.error);
}

struct error *cut_take(struct publisher *publisher, struct cut **result)
{
    for (;;) {
        g_autoptr(cut_t) cut = cut_new(publisher->store);
        g_autoptr(GArray) unlisted = g_array_new(FALSE, FALSE, sizeof(int64_t));
        TRY(try_cut(publisher, cut, unlisted));
        if (unlisted->len == 0) {
            *result = g_steal_pointer(&cut);
            return NULL;
        }
        TRY(publisher->host.list(publisher->host.context, (int64_t *)unlisted->data,
                                 unlisted->len));
    }
}
