#include "publish/amend.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/changed_names.h"
#include "journal/notices.h"
#include "journal/record.h"
#include "journal/snapshots.h"
#include "publish/rescue.h"
#include "publish/waiting_markers.h"
#include "publish/withhold.h"

struct amender {
    struct journal *journal;
    struct cut *cut;
    const struct publish_parts *parts;
    GHashTable *wanted_versions; /* of the files that are not held */
    GHashTable *spare;           /* a version to how many of its places no name has claimed */
};

static bool is_marker(const struct cut *cut, const char *path)
{
    return turns_marker(cut->turns, path).kind;
}

static void hold_dependent_markers(struct cut *cut, GHashTable *incomplete, GHashTable *occupants,
                                   GHashTable *held)
{
    FOR_EACH(struct place, wanted, cut->after) {
        const struct place *occupant = g_hash_table_lookup(occupants, wanted);
        if (wanted->kind != PLACE_FILE || g_hash_table_contains(held, wanted->path) ||
            (occupant && occupant->version == wanted->version) ||
            !marker_must_wait(cut, incomplete, wanted->path, wanted->ino))
            continue;
        cut_hold(cut, wanted, error_marker_waits());
        struct held *item = cut->held->pdata[cut->held->len - 1];
        g_hash_table_insert(held, item->wanted->path, item);
    }
}

static int add_spare(struct amender *amender, int64_t version, int more)
{
    int count = GPOINTER_TO_INT(g_hash_table_lookup(amender->spare, KEY(version))) + more;
    g_hash_table_insert(amender->spare, KEY(version), GINT_TO_POINTER(count));
    return count;
}

/* Nothing more is staged for this commit, so each place can serve only one name. */
static bool borrow(struct amender *amender, const struct place *place)
{
    return place->kind == PLACE_FILE && add_spare(amender, place->version, -1) >= 0;
}

/* What the name can show for now: its present content, or the file's own earlier content. A marker
 * must not arrive with that either. */
static const struct place *stand_in(struct amender *amender, const struct place *wanted,
                                    const struct place *occupant, const struct record_node *item)
{
    if (occupant && borrow(amender, occupant))
        return occupant;
    if (is_marker(amender->cut, wanted->path))
        return NULL;
    for (unsigned i = 0; item && i < item->places->len; i++) {
        const struct place *own = item->places->pdata[i];
        if (own->version != wanted->version && borrow(amender, own))
            return own;
    }
    return NULL;
}

static void give_up(struct journal *journal, const struct held *held, const struct place *fallback)
{
    struct node node;
    dirty_mark(journal, held->wanted->ino);
    changed_names_note_all(journal, held->wanted->ino);
    if (!node_get(journal, held->wanted->ino, &node) || node.version != held->wanted->version)
        return;
    notice_add(journal, "lost", node.ino, held->wanted->path,
               "it was built on content that has been changed or deleted on the store%s%s%s",
               fallback ? "; the name shows what the store has" : "",
               held->remains ? "; what is left of it is at its offsets in " : "",
               held->remains ? held->remains : "");
    if (fallback) {
        tree_announce(journal, node.ino, NULL);
        node.version = fallback->version;
        node.size = fallback->size;
        node_put(journal, &node);
    } else {
        tree_unlink_all(journal, node.ino);
    }
}

/* A record gives all names of a file one content, so a link with none or another stays out. */
static void leave_out_name(const struct cut *cut, struct record_node *item, const char *path)
{
    for (unsigned i = item->names->len; item->names->len > 1 && i-- > 0;) {
        const struct entry *entry = item->names->pdata[i];
        const char *parent = g_hash_table_lookup(cut->directories, KEY(entry->parent));
        g_autofree char *stored = parent ? path_join(parent, entry_stored_name(entry)) : NULL;
        if (g_strcmp0(stored, path) == 0) {
            g_ptr_array_remove_index(item->names, i);
            item->node.nlink--;
        }
    }
}

static void park(const struct amender *amender, const struct held *held)
{
    const struct place *wanted = held->wanted;
    parked_add(amender->journal, &(struct parked){wanted->ino, wanted->path, held->cause->message,
                                                  error_errno(held->cause), .held = true});
    keep_turn_of_parked(amender->journal, amender->cut, wanted);
}

static void hold_recorded_markers_of(const struct amender *amender, struct record_node *item,
                                     GHashTable *incomplete, GHashTable *published)
{
    struct cut *cut = amender->cut;
    for (unsigned i = item->names->len; item->names->len > 1 && i-- > 0;) {
        const struct entry *entry = item->names->pdata[i];
        const char *parent = g_hash_table_lookup(cut->directories, KEY(entry->parent));
        g_autofree char *path = parent ? path_join(parent, entry_stored_name(entry)) : NULL;
        if (!path || g_hash_table_contains(published, path) ||
            !marker_must_wait(cut, incomplete, path, item->node.ino))
            continue;
        cut_hold(cut, &(struct place){.path = path, .kind = PLACE_FILE, .ino = item->node.ino},
                 error_marker_waits());
        park(amender, cut->held->pdata[cut->held->len - 1]);
        leave_out_name(cut, item, path);
    }
}

/* A link that is only recorded has no step that could wait, and followers would show it. */
static void hold_recorded_markers(const struct amender *amender, GHashTable *incomplete)
{
    g_autoptr(GHashTable) published = g_hash_table_new(g_str_hash, g_str_equal);
    FOR_EACH(struct place, wanted, amender->cut->after)
        g_hash_table_add(published, wanted->path);
    FOR_EACH(struct record_node, item, amender->cut->nodes)
        if (S_ISREG(item->node.mode))
            hold_recorded_markers_of(amender, item, incomplete, published);
}

/* Returns whether the name stays in the cut. */
static bool substitute(struct amender *amender, const struct held *held, struct place *wanted,
                       const struct place *occupant, struct record_node *item)
{
    const struct place *fallback = stand_in(amender, wanted, occupant, item);

    if (!wanted->ino) /* it was only to make room in the cache */
        return false;
    if (held_is_lost(held))
        give_up(amender->journal, held, fallback);
    else
        park(amender, held);
    /* Another name may have brought the content to the store, as with a hard link. */
    bool recorded = g_hash_table_contains(amender->wanted_versions, KEY(wanted->version));
    /* But a marker must not have it in the record: followers would show it, and a successor would
     * publish it. So it leaves its file's other names, and without any it counts as not brought. */
    bool marks = is_marker(amender->cut, wanted->path);
    recorded &= !marks || (item && item->node.nlink > 1);
    if (item && !recorded && item->node.version == wanted->version) {
        item->gone = !fallback;
        item->node.version = fallback ? fallback->version : wanted->version;
        item->node.size = fallback ? fallback->size : 0;
    }
    if (item && (!fallback || ((!recorded || marks) && fallback->version != item->node.version)))
        leave_out_name(amender->cut, item, wanted->path);
    if (fallback) {
        wanted->version = fallback->version;
        wanted->size = fallback->size;
        wanted->mtime = fallback->mtime;
    }
    return fallback != NULL;
}

static void count_versions(struct amender *amender, GHashTable *held)
{
    FOR_EACH(struct place, place, amender->cut->before)
        add_spare(amender, place->version, place->kind == PLACE_FILE);
    FOR_EACH(struct place, wanted, amender->cut->after) {
        if (g_hash_table_contains(held, wanted->path))
            continue;
        g_hash_table_add(amender->wanted_versions, KEY(wanted->version));
        add_spare(amender, wanted->version, -1);
    }
}

static void substitute_held(struct amender *amender)
{
    struct cut *cut = amender->cut;
    g_autoptr(GHashTable) occupants = plan_occupants(cut->before, cut->after, &cut->rules);
    g_autoptr(GHashTable) held = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) nodes = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct held, item, cut->held)
        g_hash_table_insert(held, item->wanted->path, item);
    g_autoptr(GHashTable) incomplete = incomplete_directories(amender->parts, cut);
    hold_dependent_markers(cut, incomplete, occupants, held);
    if (amender->parts->options->record_links)
        hold_recorded_markers(amender, incomplete);
    FOR_EACH(struct record_node, item, cut->nodes)
        g_hash_table_insert(nodes, KEY(item->node.ino), item);
    count_versions(amender, held);
    /* Names that are on the store already come first, and so keep their places. */
    g_autoptr(GPtrArray) all = g_steal_pointer(&cut->after);
    cut->after = places_new();
    FOR_EACH(struct place, wanted, all) {
        const struct held *item = g_hash_table_lookup(held, wanted->path);
        if (!item || substitute(amender, item, wanted, g_hash_table_lookup(occupants, wanted),
                                g_hash_table_lookup(nodes, KEY(wanted->ino))))
            g_ptr_array_add(cut->after, place_copy(wanted));
    }
}

/* Why the store would not hold all of a snapshot after this commit, or NULL. */
static char *find_gap(struct journal *journal, const struct cut *cut, int64_t snapshot)
{
    const struct held *lacking = withheld_cause(cut);
    FOR_EACH(struct held, held, cut->held)
        lacking = lacking || !held->wanted->ino ? lacking : held;
    if (lacking)
        return g_strdup_printf("the store lacks /%s: %s", lacking->wanted->path,
                               lacking->cause->message);
    return snapshot_describe_gap(journal, snapshot);
}

/* A snapshot is the record's tree, so it cannot wait for a later commit as a parked file does. */
static void refuse_incomplete_snapshots(struct journal *journal, const struct cut *cut)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    g_autoptr(GArray) events = snapshots_between(journal, head.last_event, cut->last_event);
    for (unsigned i = 0; i < events->len; i++) {
        g_autofree char *gap = find_gap(journal, cut, g_array_index(events, int64_t, i));
        if (gap)
            snapshot_withdraw(journal, g_array_index(events, int64_t, i), gap);
    }
}

void cut_amend(const struct publish_parts *parts, struct cut *cut)
{
    struct journal *journal = parts->journal;
    g_autoptr(GHashTable) wanted_versions = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) spare = g_hash_table_new(NULL, NULL);
    struct amender amender = {journal, cut, parts, wanted_versions, spare};
    FOR_EACH(struct held, held, cut->held)
        parts->progress->followups |= held_is_lost(held) ? FOLLOWUP_RELIST : 0;
    parked_release(journal, cut->number);
    withheld_park(journal, cut);
    g_autoptr(GPtrArray) rescues = cut_withdraw_rescues(cut);
    if (cut->held->len + cut->shelves->len > 0)
        substitute_held(&amender);
    cut_admit_rescues(parts, cut, rescues);
    refuse_incomplete_snapshots(journal, cut);
}
