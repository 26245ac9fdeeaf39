#include "publish/withhold.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/changed_names.h"
#include "journal/facts.h"
#include "journal/record.h"
#include "journal/waiting.h"
#include "plan/bonds.h"
#include "publish/closed_directories.h"
#include "publish/odd_names.h"
#include "publish/staging.h"
#include "publish/unstage.h"
#include "publish/waiting_markers.h"

/* So often the others get another try in the room that a withheld transaction has given back. */
#define MOST_SECOND_TRIES 3

struct withheld {
    GPtrArray *refusals; /* struct held */
    GHashTable *causes;  /* an inode or a negated operation, to the refusal that it waits for */
    GPtrArray *inodes;   /* struct withheld_inode: those that have changed */
    GPtrArray *wanted;   /* the places that they were to get */
    bool has_directories;
};

struct withheld_inode {
    int64_t ino;
    char path[];
};

static struct withheld *withheld_of(struct cut *cut)
{
    if (!cut->withheld)
        cut->withheld = NEW(struct withheld, g_ptr_array_new_with_free_func(held_free),
                            g_hash_table_new(NULL, NULL), g_ptr_array_new_with_free_func(g_free),
                            places_new(), .has_directories = false);
    return cut->withheld;
}

void withheld_free(struct withheld *withheld)
{
    g_ptr_array_unref(withheld->refusals);
    g_hash_table_unref(withheld->causes);
    g_ptr_array_unref(withheld->inodes);
    g_ptr_array_unref(withheld->wanted);
    g_free(withheld);
}

static const struct held *cause_of(const struct cut *cut, int64_t id)
{
    return cut->withheld ? g_hash_table_lookup(cut->withheld->causes, KEY(id)) : NULL;
}

const struct held *withheld_cause(const struct cut *cut)
{
    return cut->withheld ? cut->withheld->refusals->pdata[0] : NULL;
}

struct binding {
    const struct cut *cut;
    struct bonds *bonds; /* made for the first change */
};

static void bind_change(void *context, const struct operation_change *change)
{
    struct binding *binding = context;
    const struct cut *cut = binding->cut;
    if (cause_of(cut, -change->operation))
        return;
    binding->bonds = binding->bonds ?: bonds_new(cut->before, cut->after, &cut->rules);
    if (change->ino)
        bonds_add_member(binding->bonds, -change->operation, change->ino, change->moves);
    if (change->path)
        bonds_add_name(binding->bonds, -change->operation, change->path);
    if (change->to)
        bonds_add_name(binding->bonds, -change->operation, change->to);
}

/* The tree may have changed since the cut, so it is asked only for directories that the cut lacks.
 */
static char *path_of(struct journal *journal, const struct bonds *bonds, const struct entry *entry)
{
    g_autofree char *parent =
        g_strdup(bonds_name(bonds, entry->parent)) ?: tree_stored_path(journal, entry->parent);
    return parent ? path_join(parent, entry_stored_name(entry)) : NULL;
}

static void bind_entry(struct journal *journal, struct bonds *bonds, const struct entry *entry)
{
    g_autofree char *path = path_of(journal, bonds, entry);
    if (path)
        bonds_add_name(bonds, entry->ino, path);
}

static void bind_links(struct journal *journal, struct bonds *bonds, const GPtrArray *names)
{
    FOR_EACH(struct entry, entry, names) {
        g_autofree char *path = path_of(journal, bonds, entry);
        if (path)
            bonds_add_link(bonds, entry->ino, path);
    }
}

static bool has_new_content(const struct record_node *item)
{
    FOR_EACH(struct place, place, item->places)
        if (place->version == item->node.version && !path_is_hidden(place->path))
            return false;
    return true;
}

/* A cut need not have all names of a file, but new content shows under each. */
static void bind_recorded_links(struct journal *journal, const struct cut *cut, struct bonds *bonds)
{
    FOR_EACH(struct record_node, item, cut->nodes) {
        if (!S_ISREG(item->node.mode) || item->node.nlink < 2)
            continue;
        bind_links(journal, bonds, item->names);
        if (item->more_names && has_new_content(item)) {
            g_autoptr(GPtrArray) names = entries_of(journal, item->node.ino);
            bind_links(journal, bonds, names);
        }
    }
}

/* Symbolic links and special files have no places, and hard links and parked inodes need not have.
 * The records keep a withheld one under the name that it has left, so nothing may take that away.
 */
static void bind_placeless(struct journal *journal, const struct cut *cut, struct bonds *bonds)
{
    g_autoptr(GHashTable) gone = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct record_node, item, cut->nodes) {
        if (item->gone)
            g_hash_table_add(gone, KEY(item->node.ino));
        if (S_ISDIR(item->node.mode) || (S_ISREG(item->node.mode) && item->node.nlink < 2))
            continue;
        FOR_EACH(struct entry, entry, item->names)
            bind_entry(journal, bonds, entry);
    }
    g_autoptr(GPtrArray) changed = changed_names_up_to(journal, cut->number);
    FOR_EACH(struct entry, entry, changed) {
        bind_entry(journal, bonds, entry);
        if (g_hash_table_contains(gone, KEY(entry->parent)))
            bonds_add_home(bonds, entry->ino, entry->parent);
    }
}

/* Leaves NULL as it is if the cut has no transaction. */
static struct error *load_bonds(const struct publish_parts *parts, const struct cut *cut,
                                struct bonds **bonds)
{
    struct journal *journal = parts->journal;
    struct record_head head;
    struct binding binding = {cut, *bonds};
    journal_enter_briefly(journal);
    record_head_get(journal, 0, &head);
    unrecorded_changes_visit(journal, head.last_event, cut->last_event, bind_change, &binding);
    if (binding.bonds && parts->options->record_links)
        bind_recorded_links(journal, cut, binding.bonds);
    if (binding.bonds)
        bind_placeless(journal, cut, binding.bonds);
    *bonds = binding.bonds;
    return journal_leave(journal, NULL);
}

static void take_out_nodes(struct cut *cut, const struct bonds *bonds)
{
    g_autoptr(GPtrArray) all = g_steal_pointer(&cut->nodes);
    cut->nodes = g_ptr_array_new_with_free_func(record_node_free);
    g_ptr_array_set_free_func(all, NULL);
    FOR_EACH(struct record_node, item, all) {
        const struct held *cause = cause_of(cut, item->node.ino);
        if (!cause) {
            g_ptr_array_add(cut->nodes, item);
            continue;
        }
        const char *path = bonds_name(bonds, item->node.ino) ?: cause->wanted->path;
        struct withheld_inode *inode = g_malloc(sizeof *inode + strlen(path) + 1);
        inode->ino = item->node.ino;
        g_strlcpy(inode->path, path, strlen(path) + 1);
        g_ptr_array_add(cut->withheld->inodes, inode);
        record_node_free(item);
    }
}

/* Moves the places of withheld inodes to `taken`, and with them the places without an inode whose
 * versions are in `unwanted`. */
static void take_out_places(const struct cut *cut, GPtrArray *places, GHashTable *unwanted,
                            GPtrArray *taken)
{
    size_t count;
    g_autofree struct place **all = (struct place **)g_ptr_array_steal(places, &count);
    for (size_t i = 0; i < count; i++) {
        bool goes = all[i]->ino ? cause_of(cut, all[i]->ino) != NULL
                                : g_hash_table_contains(unwanted, KEY(all[i]->version));
        cut->withheld->has_directories |= goes && all[i]->kind == PLACE_DIRECTORY;
        g_ptr_array_add(goes ? taken : places, all[i]);
    }
}

/* What was to come out of the attic for them stays there. Gives where their present content lies.
 */
static GPtrArray *take_out(struct cut *cut, const struct bonds *bonds)
{
    g_autoptr(GPtrArray) wanted = places_new();
    g_autoptr(GHashTable) versions = g_hash_table_new(NULL, NULL);
    GPtrArray *present = places_new();
    take_out_nodes(cut, bonds);
    take_out_places(cut, cut->after, versions, wanted);
    FOR_EACH(struct place, place, wanted)
        g_hash_table_add(versions, KEY(place->version));
    FOR_EACH(struct place, place, cut->after)
        g_hash_table_remove(versions, KEY(place->version));
    take_out_places(cut, cut->before, versions, present);
    for (unsigned i = present->len; i-- > 0;) {
        const struct place *place = present->pdata[i];
        g_hash_table_remove(cut->staged, place->path);
        if (!place->ino || !g_hash_table_contains(versions, KEY(place->version)))
            g_ptr_array_remove_index_fast(present, i);
    }
    g_ptr_array_extend_and_steal(cut->withheld->wanted, g_steal_pointer(&wanted));
    return present;
}

/* Takes the array, and gives those of its places that belong to a transaction. */
static GPtrArray *only_bound(const struct bonds *bonds, GPtrArray *places)
{
    GPtrArray *bound = g_ptr_array_new();
    FOR_EACH(struct place, place, places)
        if (bonds_transaction_of(bonds, place))
            g_ptr_array_add(bound, place);
    g_ptr_array_unref(places);
    return bound;
}

/* Where names share content, the planner might let any of them go without. But once staging has
 * failed for some, it is those that would be parked. */
static GPtrArray *unstaged_places(const struct cut *cut)
{
    if (cut->held->len == 0)
        return plan_missing(cut->before, cut->after, &cut->rules);
    GPtrArray *places = g_ptr_array_new();
    FOR_EACH(struct held, held, cut->held)
        g_ptr_array_add(places, held->wanted);
    return places;
}

/* The files that transactions lack: those that could not be staged, and those on a shelf. */
static void find_lacking(const struct cut *cut, const struct bonds *bonds, GHashTable *refusals,
                         GPtrArray *found)
{
    g_autoptr(GPtrArray) missing = g_hash_table_size(refusals) > 0
                                       ? only_bound(bonds, unstaged_places(cut))
                                       : g_ptr_array_new();
    FOR_EACH(struct place, place, missing) {
        const struct error *refusal = g_hash_table_lookup(refusals, KEY(place->version));
        if (refusal)
            g_ptr_array_add(found, NEW(struct held, place_copy(place), error_copy(refusal), NULL));
    }
    FOR_EACH(char, directory, cut->shelves) {
        g_autofree char *path = path_join(directory, "*");
        struct place files = {.path = path, .kind = PLACE_FILE};
        if (bonds_transaction_of(bonds, &files))
            g_ptr_array_add(found, NEW(struct held, place_copy(&files),
                                       error_new(ERROR_WAITS_FOR_OTHERS, "some are parked"), NULL));
    }
}

/* What the store would refuse only after the record. */
static struct error *ask_ahead(const struct publish_parts *parts, const struct cut *cut,
                               const struct bonds *bonds, GPtrArray *found)
{
    g_autoptr(GPtrArray) odd = only_bound(bonds, odd_names_of(cut));
    odd_names_try(parts->store, odd, found);
    if (found->len > 0 || !parts->store->ops->set_mode) /* no other kind has modes to look at */
        return NULL;
    g_autoptr(GPtrArray) changed = only_bound(bonds, changed_places_of(cut));
    return closed_directories_find(parts, changed, found);
}

static gboolean is_for_room(G_GNUC_UNUSED void *version, void *error, G_GNUC_UNUSED void *unused)
{
    return error_is(error, ERROR_STORE_FULL);
}

/* Where room was lacking, the largest may have crowded out the others. */
static void keep_only_largest(const struct bonds *bonds, GPtrArray *found)
{
    int64_t largest = 0;
    FOR_EACH(struct held, held, found) {
        int64_t transaction = bonds_transaction_of(bonds, held->wanted);
        if (!largest || bonds_weight(bonds, transaction) > bonds_weight(bonds, largest))
            largest = transaction;
    }
    for (unsigned i = found->len; i-- > 0;)
        if (bonds_transaction_of(bonds, ((struct held *)found->pdata[i])->wanted) != largest)
            g_ptr_array_remove_index(found, i);
}

static void forget_lack_of_room(GHashTable *refusals, const struct withheld *withheld)
{
    g_hash_table_foreach_remove(refusals, is_for_room, NULL);
    FOR_EACH(struct held, held, withheld->refusals)
        if (error_is(held->cause, ERROR_STORE_FULL))
            g_hash_table_insert(refusals, KEY(held->wanted->version), error_copy(held->cause));
}

static struct error *withhold_unlistable(const struct publish_parts *parts, struct cut *cut)
{
    g_autoptr(bonds_t) bonds = bonds_new(cut->before, cut->after, &cut->rules);
    TRY(load_bonds(parts, cut, &bonds));
    struct withheld *withheld = withheld_of(cut);
    while (cut->held->len > 0) {
        struct held *held = g_ptr_array_steal_index(cut->held, cut->held->len - 1);
        g_ptr_array_add(withheld->refusals, held);
        bonds_hold(bonds, held->wanted->ino, held, withheld->causes);
    }
    g_ptr_array_unref(take_out(cut, bonds));
    return NULL;
}

struct round {
    bool asks_ahead, gives_second_try;
    bool has_withheld; /* its result */
};

static struct error *withhold(const struct publish_parts *parts, GHashTable *refusals,
                              struct cut *cut, struct round *round)
{
    g_autoptr(bonds_t) bonds = NULL;
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(held_free);
    TRY(load_bonds(parts, cut, &bonds));
    if (bonds)
        find_lacking(cut, bonds, refusals, found);
    if (bonds && found->len == 0 && round->asks_ahead)
        TRY(ask_ahead(parts, cut, bonds, found));
    if (!(round->has_withheld = found->len > 0))
        return NULL;
    bool is_full = g_hash_table_find(refusals, is_for_room, NULL), freed = false;
    if (is_full && round->gives_second_try)
        keep_only_largest(bonds, found);
    struct withheld *withheld = withheld_of(cut);
    FOR_EACH(struct held, held, found)
        bonds_hold(bonds, bonds_transaction_of(bonds, held->wanted), held, withheld->causes);
    g_ptr_array_extend_and_steal(withheld->refusals, g_steal_pointer(&found));
    g_autoptr(GPtrArray) staged = take_out(cut, bonds);
    TRY(is_full ? unstage(parts, staged, &freed) : NULL);
    if (freed && round->gives_second_try)
        forget_lack_of_room(refusals, withheld);
    return NULL;
}

static bool has_loss(const struct cut *cut)
{
    FOR_EACH(struct held, held, cut->held)
        if (held_is_lost(held))
            return true;
    return false;
}

static void hold_behind_markers(struct cut *cut, struct bonds *bonds, const GPtrArray *places,
                                GHashTable *markers)
{
    FOR_EACH(struct place, place, places) {
        const struct place *marker = g_hash_table_lookup(markers, KEY(place->ino));
        if (!marker || cause_of(cut, place->ino))
            continue;
        struct held *cause = NEW(struct held, place_copy(marker), error_marker_waits(), NULL);
        g_ptr_array_add(cut->withheld->refusals, cause);
        bonds_hold(bonds, place->ino, cause, cut->withheld->causes);
    }
}

/* A loss is settled only by a commit that has it, so nothing may be withheld along with one. */
static struct error *withhold_behind_markers(const struct publish_parts *parts,
                                             GHashTable *refusals, struct cut *cut,
                                             bool *has_withheld)
{
    if (!cut->turns || !(cut->withheld || cut->held->len + cut->shelves->len > 0) || has_loss(cut))
        return NULL;
    journal_enter_briefly(parts->journal);
    g_autoptr(GHashTable) incomplete = incomplete_directories(parts, cut);
    bool lacks_room =
        g_hash_table_find(refusals, is_for_room, NULL) || parked_for_space(parts->journal);
    TRY(journal_leave(parts->journal, NULL));
    g_autoptr(GHashTable) markers = inodes_behind_markers(
        cut, incomplete, cut->withheld ? cut->withheld->wanted : NULL, lacks_room);
    if (!(*has_withheld = g_hash_table_size(markers) > 0))
        return NULL;
    g_autoptr(bonds_t) bonds = bonds_new(cut->before, cut->after, &cut->rules);
    TRY(load_bonds(parts, cut, &bonds));
    struct withheld *withheld = withheld_of(cut);
    while (cut->held->len > 0) /* so that they keep their own causes */
        g_ptr_array_add(withheld->refusals, g_ptr_array_steal_index(cut->held, cut->held->len - 1));
    hold_behind_markers(cut, bonds, cut->before, markers);
    hold_behind_markers(cut, bonds, cut->after, markers);
    g_ptr_array_unref(take_out(cut, bonds));
    return NULL;
}

/* What is known to be refused is withheld first, so that the rest of it is not sent again. Each
 * round that is repeated has taken out some inodes, so both loops end. */
struct error *stage_or_withhold(const struct publish_parts *parts, GHashTable *refusals,
                                struct cut *cut)
{
    struct round round = {.asks_ahead = true};
    TRY(cut->held->len > 0 ? withhold_unlistable(parts, cut) : NULL);
    do
        TRY(withhold(parts, refusals, cut, &round));
    while (round.has_withheld);
    for (int tries = 0;; tries++) {
        TRY(staging_run(parts, refusals, cut));
        round = (struct round){.gives_second_try = tries < MOST_SECOND_TRIES};
        TRY(cut->held->len > 0 ? withhold(parts, refusals, cut, &round) : NULL);
        TRY(round.has_withheld
                ? NULL
                : withhold_behind_markers(parts, refusals, cut, &round.has_withheld));
        if (!round.has_withheld)
            return NULL;
        g_ptr_array_set_size(cut->held, 0);
    }
}

struct error *withheld_release(struct journal *journal, const struct cut *cut, bool *outdated)
{
    journal_enter_briefly(journal);
    g_autoptr(GArray) waiting = waiting_operations(journal);
    for (unsigned i = 0; i < waiting->len; i++) {
        if (!cause_of(cut, -g_array_index(waiting, int64_t, i))) {
            waiting_end(journal, g_array_index(waiting, int64_t, i));
            *outdated = true;
        }
    }
    return journal_leave(journal, NULL);
}

/* An inode that a record has stays marked so, since that record needs its staged content. */
static void park(struct journal *journal, const struct cut *cut, int64_t ino, const char *path,
                 const struct error *cause)
{
    struct node node;
    bool is_gone = !node_get(journal, ino, &node) || node.nlink == 0;
    int64_t removed = is_gone && cut->turns ? turns_of_name(cut->turns, path).removed : 0;
    parked_add(journal, &(struct parked){ino, (char *)path, cause->message, error_errno(cause),
                                         !parked_is_recorded(journal, ino),
                                         removed ?: cut_turn_of(cut, path, ino), removed != 0});
    parked_tie(journal, ino);
}

void withheld_park(struct journal *journal, struct cut *cut)
{
    const struct withheld *withheld = cut->withheld;
    if (!withheld)
        return;
    FOR_EACH(struct held, held, withheld->refusals)
        if (cause_of(cut, held->wanted->ino))
            park(journal, cut, held->wanted->ino, held->wanted->path, held->cause);
    FOR_EACH(struct withheld_inode, inode, withheld->inodes) {
        const struct held *held = cause_of(cut, inode->ino);
        AUTO_ERROR *cause = error_new(ERROR_WAITS_FOR_OTHERS, "it cannot go without /%s: %s",
                                      held->wanted->path, held->cause->message);
        park(journal, cut, inode->ino, inode->path, cause);
    }
    FOR_EACH(struct place, place, withheld->wanted)
        keep_turn_of_parked(journal, cut, place);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, withheld->causes);
    for (void *id; g_hash_table_iter_next(&iterator, &id, NULL);)
        if ((int64_t)id < 0)
            waiting_begin(journal, -(int64_t)id);
    FOR_EACH(struct record_node, item, cut->nodes)
        if (withheld->has_directories && S_ISDIR(item->node.mode))
            item->node.nlink = LINKS_UNCOUNTED;
}

struct error *withheld_keep_modes(const struct publish_parts *parts, const struct cut *cut,
                                  const struct record *record)
{
    if (!cut->withheld || !store_has(parts->store, STORE_SETS_MODES))
        return NULL;
    journal_enter(parts->journal);
    FOR_EACH(struct event, event, record->events)
        if (facts_access_change_in(event) && cause_of(cut, event->ino))
            mode_debt_set(parts->journal, event->ino, MODE_WAITS);
    return journal_leave(parts->journal, NULL);
}
