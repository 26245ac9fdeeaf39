#include "plan/order.h"

#include <string.h>

#include "base/scope.h"
#include "model/node.h"

/* In the order that they have within one turn. */
enum role { ROLE_CHANGE, ROLE_REMOVAL, ROLE_DELETION, ROLE_ARRIVAL };

struct item {
    enum role role; /* a removal is of a marker, and a deletion of any other file */
    struct step *step;
    char *path;
    struct marker marker;
    struct scope *own; /* a marker's */
    GPtrArray *scopes; /* that it acts in */
    int64_t turn, line, mtime, version;
    int64_t clears;      /* an arrival follows the deletions up to this turn */
    struct item *source; /* the deletion of what it copies */
    unsigned readers;    /* that have it as their source, and no wave yet */
    bool is_due, has_wave;
    int wave;
};

struct scope {
    const struct item *marker;           /* the latest one of this scope that has a wave */
    const struct item *top;              /* what has the highest wave within it */
    GPtrArray *put_off;                  /* removals and deletions within it */
    int64_t first_arrival, last_arrival; /* turns */
    struct scope_turns came;
};

struct order {
    const struct turns *turns;
    GPtrArray *items;
    GHashTable *scopes;    /* by path */
    GHashTable *deletions; /* and removals, by path */
    GPtrArray *put_off;
    GPtrArray *inputs; /* struct step */
};

static void item_free(void *pointer)
{
    struct item *item = pointer;
    g_free(item->path);
    g_ptr_array_unref(item->scopes);
    g_free(item);
}

static void scope_free(void *pointer)
{
    g_ptr_array_unref(((struct scope *)pointer)->put_off);
    g_free(pointer);
}

struct order *order_new(const struct turns *turns)
{
    return NEW(struct order, turns, g_ptr_array_new_with_free_func(item_free),
               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, scope_free),
               g_hash_table_new(g_str_hash, g_str_equal), g_ptr_array_new(), g_ptr_array_new());
}

void order_free(struct order *order)
{
    g_ptr_array_unref(order->items);
    g_hash_table_unref(order->scopes);
    g_hash_table_unref(order->deletions);
    g_ptr_array_unref(order->put_off);
    g_ptr_array_unref(order->inputs);
    g_free(order);
}

static struct scope *scope_of(struct order *order, const struct item *item)
{
    g_autofree char *path = marker_scope(item->path, item->marker.levels);
    struct scope *scope = g_hash_table_lookup(order->scopes, path);
    if (!scope) {
        struct scope_turns came = turns_of_scope(order->turns, path);
        scope = NEW(struct scope, .put_off = g_ptr_array_new(), .first_arrival = came.first,
                    .came = came);
        g_hash_table_insert(order->scopes, g_steal_pointer(&path), scope);
    }
    return scope;
}

static struct item *add_item(struct order *order, enum role role, struct step *step,
                             const char *path, struct marker marker)
{
    struct item *item = NEW(struct item, role, step, g_strdup(path), marker,
                            .scopes = g_ptr_array_new(), .turn = step->turn);
    g_ptr_array_add(order->items, item);
    item->own = marker.kind ? scope_of(order, item) : NULL;
    step->scope = marker.levels;
    step->guards = marker.kind && (role == ROLE_REMOVAL || marker.kind != MARKER_FLAG);
    return item;
}

/* An index may have let go of a file by an earlier state that the commit skips. A user's marker is
 * taken for one as soon as it has been written. */
static int64_t deletions_before(const struct order *order, const struct item *arrival, bool renews)
{
    struct name_turns name = turns_of_name(order->turns, arrival->path);
    if (renews || arrival->marker.kind == MARKER_FLAG || name.origin == ORIGIN_STEP)
        return arrival->turn;
    return arrival->marker.kind == MARKER_INDEX ? 0 : name.filled ?: arrival->turn;
}

void order_add_arrival(struct order *order, struct step *step, const struct place *wanted,
                       bool renews)
{
    struct item *item =
        add_item(order, ROLE_ARRIVAL, step, wanted->path, turns_marker(order->turns, wanted->path));
    g_assert(item->own);
    item->line = turns_line(order->turns, wanted->ino);
    item->mtime = wanted->mtime;
    item->version = MIN(wanted->version, FIRST_FOUND_ID);
    item->clears = deletions_before(order, item, renews);
    item->own->first_arrival = MIN(item->own->first_arrival, item->turn);
    item->own->last_arrival = MAX(item->own->last_arrival, item->turn);
}

void order_add(struct order *order, struct step *step)
{
    if (!step_destroys(step))
        return;
    if (step->to && !path_is_hidden(step->to)) {
        add_item(order, ROLE_CHANGE, step, step->to, (struct marker){0});
        return;
    }
    struct marker marker = turns_marker(order->turns, step->from->path);
    struct item *item =
        add_item(order, marker.kind ? ROLE_REMOVAL : ROLE_DELETION, step, step->from->path, marker);
    item->mtime = -MAX(step->from->mtime, 0); /* the newest goes first */
    g_hash_table_insert(order->deletions, item->path, item);
}

void order_note_input(struct order *order, struct step *step)
{
    g_ptr_array_add(order->inputs, step);
}

static void add_scopes_above(const struct order *order, GPtrArray *scopes, const char *path)
{
    g_autofree char *above = g_strdup(path);
    for (bool more = true; more;) {
        more = path_pop(above);
        struct scope *scope = g_hash_table_lookup(order->scopes, above);
        if (scope && !g_ptr_array_find(scopes, scope, NULL))
            g_ptr_array_add(scopes, scope);
    }
}

static void connect_item(const struct order *order, struct item *item)
{
    const struct step *step = item->step;
    add_scopes_above(order, item->scopes, item->path);
    if (path_is_hidden(step->from->path))
        return;
    if (step->op == STEP_MOVE)
        add_scopes_above(order, item->scopes, step->from->path);
    if (step->op == STEP_COPY)
        item->source = g_hash_table_lookup(order->deletions, step->from->path);
    if (item->source)
        item->source->readers++;
}

static int64_t depth_of_scope(const struct item *item)
{
    return item->own ? (int64_t)path_depth(item->path) - item->marker.levels : 0;
}

/* Within one turn, a marker vouches for those of narrower scopes. Equals go by how old they are. */
static int by_turn(const void *a, const void *b)
{
    const struct item *first = *(struct item *const *)a, *second = *(struct item *const *)b;
    int inner_first = first->role == ROLE_ARRIVAL ? -1 : 1;
    const int64_t keys[][2] = {
        {first->turn, second->turn},
        {first->role, second->role},
        {inner_first * depth_of_scope(first), inner_first * depth_of_scope(second)},
        {first->line, second->line},
        {first->mtime, second->mtime},
        {first->version, second->version}};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return strcmp(first->path, second->path);
}

/* Markers that leave one directory in a row go together, as a log's old entries do. */
static int wave_after(const struct item *earlier, const struct item *item)
{
    if (!earlier)
        return 0;
    size_t length = path_name(item->path) - item->path;
    bool together = item->role == ROLE_REMOVAL && earlier->role == ROLE_REMOVAL &&
                    path_name(earlier->path) == earlier->path + length &&
                    strncmp(earlier->path, item->path, length) == 0;
    return earlier->wave + !together;
}

static void put_off(struct order *order, struct item *item)
{
    g_ptr_array_add(order->put_off, item);
    FOR_EACH(struct scope, scope, item->scopes)
        g_ptr_array_add(scope->put_off, item);
}

static void give_wave(struct order *order, struct item *item)
{
    FOR_EACH(struct scope, scope, item->scopes)
        item->wave = MAX(item->wave, wave_after(scope->marker, item));
    if (item->own) {
        item->wave = MAX(item->wave, wave_after(item->own->top, item));
        item->own->marker = item;
    }
    item->has_wave = true;
    FOR_EACH(struct scope, scope, item->scopes)
        if (!scope->top || scope->top->wave < item->wave)
            scope->top = item;
    struct item *source = item->source;
    if (!source)
        return;
    source->wave = MAX(source->wave, item->wave + 1);
    if (--source->readers == 0 && source->is_due)
        put_off(order, source);
}

static void give_waves(struct order *order, const GPtrArray *items, enum role role, int64_t up_to)
{
    FOR_EACH(struct item, item, items)
        if (item->role == role && !item->has_wave && item->turn <= up_to)
            give_wave(order, item);
}

static void clear_scope(struct order *order, struct scope *scope, int64_t up_to)
{
    g_autoptr(GPtrArray) items = g_steal_pointer(&scope->put_off);
    scope->put_off = g_ptr_array_new();
    give_waves(order, items, ROLE_REMOVAL, up_to);
    give_waves(order, items, ROLE_DELETION, up_to);
    FOR_EACH(struct item, item, items)
        if (!item->has_wave)
            g_ptr_array_add(scope->put_off, item);
}

/* A marker that leaves may have given way to one that the commit skips, or that has the same turn.
 */
static bool keeps_turn(const struct order *order, const struct item *item)
{
    if (item->role != ROLE_REMOVAL)
        return item->role != ROLE_DELETION;
    struct name_turns name = turns_of_name(order->turns, item->path);
    struct scope_turns came = item->own->came;
    bool may_need_successor = came.skipped <= item->turn && item->turn <= came.skipped_until;
    return item->turn < item->own->first_arrival ||
           (!may_need_successor && name.removed == item->turn && item->turn > TURN_LONG_AGO);
}

static void take_turn(struct order *order, struct item *item)
{
    item->is_due = true;
    if (item->clears)
        clear_scope(order, item->own, item->clears);
    if (item->readers == 0)
        (keeps_turn(order, item) ? give_wave : put_off)(order, item);
}

/* For what has been put off to the end. If it is parked, its turn must keep it behind the markers
 * in the next commit too. */
static void conclude(struct order *order, struct item *item)
{
    if (item->role == ROLE_REMOVAL)
        give_wave(order, item);
    else
        item->step->phase = PHASE_RETIRE;
    FOR_EACH(struct scope, scope, item->scopes)
        item->step->turn = MAX(item->step->turn, scope->last_arrival + 1);
}

/* Its results may be markers, or lie between them. But within a scope it keeps its turn. */
static void put_input_last(const struct order *order, struct step *step)
{
    g_autoptr(GPtrArray) scopes = g_ptr_array_new();
    add_scopes_above(order, scopes, step->from->path);
    add_scopes_above(order, scopes, step->to);
    if (scopes->len == 0) {
        step->phase = PHASE_MARKERS;
        step->wave = (int)order->items->len; /* each item adds one wave at most */
    }
}

void order_apply(struct order *order, enum step_phase phase, int first_wave)
{
    FOR_EACH(struct item, item, order->items)
        connect_item(order, item);
    g_ptr_array_sort(order->items, by_turn);
    FOR_EACH(struct item, item, order->items)
        take_turn(order, item);
    FOR_EACH(struct item, item, order->put_off)
        if (!item->has_wave && item->scopes->len > 0)
            conclude(order, item);
    FOR_EACH(struct item, item, order->items) {
        if (item->has_wave && (item->role != ROLE_CHANGE || item->wave > 0)) {
            item->step->phase = phase;
            item->step->wave = first_wave + item->wave;
        }
    }
    FOR_EACH(struct step, step, order->inputs)
        put_input_last(order, step);
}
