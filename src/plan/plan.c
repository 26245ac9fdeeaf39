/* The planner's second half: from a match to steps.
 *
 * Gathering uses old paths, deepest first, so that parents are still in place. Every later step
 * uses final paths, parents first. After gathering, no step's source is another's target, and so
 * a missing source proves that its step has run. */
#include "plan/plan.h"

#include "base/scope.h"
#include "plan/match.h"
#include "plan/order.h"

/* Markers go first, other files next, and then directories, deepest first. */
enum {
    WAVE_COPY_MARKERS = -1000000001,
    WAVE_REMOVE_MARKERS = -1000000000,
    WAVE_MOVE_FILES = -2000000,
    WAVE_DELETE_FILES = -1000000
};

struct planner {
    const struct plan_rules *rules;
    GPtrArray *steps;
    struct order *withdrawals, *order; /* while gathering, and after it; NULL without markers */
};

static struct place *place_at(const struct place *place, const char *path)
{
    struct place moved = *place;
    moved.path = (char *)path;
    return place_copy(&moved);
}

/* Where a directory moves file by file, its files' places are most of a commit's memory. A step may
 * refine its source's stamp, so no two that can run together share one. */
static struct place *source_for_transfer(struct present *source)
{
    if (source->gathered || source->is_shared)
        return place_copy(source->gathered ?: source->place);
    source->is_shared = true;
    return place_share(source->place);
}

static struct step *add_step(struct planner *planner, enum step_op op, enum step_phase phase,
                             int wave)
{
    struct step *step = NEW(struct step, .op = op, .phase = phase, .wave = wave);
    g_ptr_array_add(planner->steps, step);
    return step;
}

static int deepest_first(const char *path)
{
    return -(int)path_depth(path);
}

static struct step *add_delete(struct planner *planner, enum step_phase phase,
                               const struct place *place, const char *path)
{
    int wave = is_directory(place) ? deepest_first(path) : WAVE_DELETE_FILES;
    struct step *step = add_step(planner, STEP_DELETE, phase, wave);
    step->from = g_str_equal(path, place->path) ? place_share(place) : place_at(place, path);
    return step;
}

/* For a step that deletes or gathers the item. Of all that is gathered, only markers have an order.
 */
static void order_departure(struct planner *planner, struct step *step, const struct present *item)
{
    const struct turns *turns = planner->rules->turns;
    if (!turns || is_directory(item->place))
        return;
    step->turn = turn_of_leaving(turns, item);
    if (step->phase != PHASE_GATHER) {
        order_add(planner->order, step);
    } else if (turns_marker(turns, item->place->path).kind) {
        step->wave = WAVE_COPY_MARKERS;
        order_add(planner->withdrawals, step);
    }
}

static void order_transfer(struct planner *planner, struct step *step, const struct wanted *item)
{
    const struct turns *turns = planner->rules->turns;
    if (turns_marker(turns, step->to).kind) {
        step->turn = turns_last(turns, step->to, step->ino);
        order_add_arrival(planner->order, step, item->place, item->renews);
        return;
    }
    step->turn = path_is_hidden(step->to) ? turn_of_leaving(turns, item->source)
                                          : turns_first(turns, step->to, step->ino);
    order_add(planner->order, step);
}

static enum step_op transfer_op(const struct planner *planner, const struct place *source)
{
    if (source->kind == PLACE_PACKED)
        return STEP_UNPACK;
    if (source->kind == PLACE_UPLOAD)
        return STEP_FINISH;
    return planner->rules->renames ? STEP_MOVE : STEP_COPY;
}

static void add_gather(struct planner *planner, struct present *item, const char *to, int64_t ino)
{
    const struct place *place = item->place;
    int wave = is_directory(place) ? deepest_first(place->path) : WAVE_MOVE_FILES;
    /* A store that renames uploads the copy again. */
    item->is_copied = item->lingers && path_within(to, ATTIC);
    enum step_op op = item->is_copied ? STEP_COPY : transfer_op(planner, place);
    struct step *step = add_step(planner, op, PHASE_GATHER, wave);
    step->from = place_copy(place);
    step->to = g_strdup(to);
    step->ino = ino;
    step->mtime = place->mtime;
    order_departure(planner, step, item);
}

static bool must_gather(const struct present *item)
{
    return item->moves && (item->unsettled || item->cleared || item->successor);
}

static void plan_gathering(struct planner *planner, const struct match *match)
{
    /* What goes to the attic needs no stop on the way. It is the only user of its source. */
    FOR_EACH(struct wanted, item, match->wanted)
        if (path_is_hidden(item->place->path) && must_gather(item->source))
            add_gather(planner, item->source, item->place->path, item->place->ino);
    FOR_EACH(struct wanted, item, match->wanted) {
        struct present *source = item->source;
        if (!source || path_is_hidden(item->place->path) || !must_gather(source) ||
            source->gathered)
            continue;
        g_autofree char *name =
            g_strdup_printf("%s%u", planner->rules->gather_prefix, planner->steps->len);
        add_gather(planner, source, name, source->place->ino);
        source->gathered = place_at(source->place, name);
        if (!planner->rules->renames) /* a copy's stamp is known only once it is made */
            g_clear_pointer(&source->gathered->stamp, g_free);
    }
}

static void plan_directory(struct planner *planner, const struct wanted *item)
{
    const struct present *source = item->source;
    if (source && source->stays && source->place->ino == item->place->ino)
        return;
    bool moves = source && source->moves;
    struct step *step = add_step(planner, moves ? STEP_MOVE : STEP_MKDIR, PHASE_DIRECTORIES,
                                 (int)path_depth(item->place->path));
    step->to = g_strdup(item->place->path);
    step->ino = item->place->ino;
    if (moves)
        step->from = place_copy(source->gathered ? source->gathered : source->place);
    else if (source)
        step->replaces = place_at(source->place, source->carried);
}

static void plan_transfer(struct planner *planner, const struct wanted *item)
{
    struct present *source = item->source;
    const struct present *occupant = item->occupant;
    if (occupant && occupant->moves && !occupant->is_copied && planner->rules->renames)
        occupant = NULL;
    /* An input must not go before the results that were made from it are there. */
    GHashTable *inputs = planner->rules->inputs;
    bool is_input = inputs && g_hash_table_contains(inputs, KEY(source->place->ino));
    struct step *step = add_step(planner, transfer_op(planner, source->place),
                                 occupant || is_input ? PHASE_REPLACE : PHASE_NEW, is_input);
    step->from = source_for_transfer(source);
    step->to = g_strdup(item->place->path);
    step->ino = item->place->ino;
    step->mtime = source->place->mtime;
    if (occupant)
        step->replaces = place_at(occupant->place, occupant->carried);
    if (planner->order)
        order_transfer(planner, step, item);
    if (planner->order && is_input)
        order_note_input(planner->order, step);
}

static void plan_file(struct planner *planner, const struct wanted *item)
{
    const struct place *wanted = item->place, *source = item->source->place;
    bool stays = item->source->stays;
    if (!stays && !(path_is_hidden(item->place->path) && must_gather(item->source)))
        plan_transfer(planner, item);
    bool retime = planner->rules->sets_time && !path_is_hidden(item->place->path) &&
                  wanted->mtime != source->mtime;
    if (!retime && !(stays && source->ino != wanted->ino))
        return;
    struct step *step = add_step(planner, STEP_RELABEL, PHASE_RETIRE, WAVE_MOVE_FILES);
    step->from = place_at(source, wanted->path);
    step->ino = wanted->ino;
    step->mtime = retime ? wanted->mtime : source->mtime;
}

static void plan_removal(struct planner *planner, const struct present *item)
{
    bool copied = item->moves && transfer_op(planner, item->place) == STEP_COPY;
    if (copied && item->gathered)
        add_delete(planner, PHASE_RETIRE, item->gathered, item->gathered->path);
    if (item->stays || item->successor || (item->moves && !copied))
        return;
    struct step *step = item->cleared
                            ? add_delete(planner, PHASE_GATHER, item->place, item->place->path)
                            : add_delete(planner, PHASE_RETIRE, item->place, item->carried);
    order_departure(planner, step, item);
}

static int by_turn(const void *a, const void *b)
{
    const struct step *first = *(struct step *const *)a, *second = *(struct step *const *)b;
    if (first->phase != second->phase)
        return first->phase < second->phase ? -1 : 1;
    if (first->wave != second->wave)
        return first->wave < second->wave ? -1 : 1;
    /* Deletions are sent together only if nothing lies between them. */
    return first->phase == PHASE_MARKERS ? (first->op == STEP_DELETE) - (second->op == STEP_DELETE)
                                         : 0;
}

/* Each place of `after` is dropped once it has its steps, so nothing later may look at one. */
static void plan_wanted(struct planner *planner, const struct match *match, GPtrArray *after)
{
    for (unsigned i = 0; i < after->len; i++) /* an array is cheap to shorten only at its end */
        after->pdata[after->len - 1 - i] =
            (void *)((struct wanted *)match->wanted->pdata[i])->place;
    FOR_EACH(struct wanted, item, match->wanted) {
        (is_directory(item->place) ? plan_directory : plan_file)(planner, item);
        item->place = NULL;
        g_ptr_array_remove_index(after, after->len - 1);
    }
}

static void apply_orders(const struct planner *planner)
{
    order_apply(planner->withdrawals, PHASE_GATHER, WAVE_REMOVE_MARKERS);
    order_apply(planner->order, PHASE_MARKERS, 0);
    FOR_EACH(struct step, step, planner->steps)
        if (step->phase == PHASE_RETIRE && step->op == STEP_MOVE)
            step->wave = WAVE_MOVE_FILES;
}

GPtrArray *plan_steps(const GPtrArray *before, GPtrArray *after, const struct plan_rules *rules)
{
    g_autoptr(match_t) match = match_new(before, after, rules);
    g_autoptr(order_t) withdrawals = rules->turns ? order_new(rules->turns) : NULL;
    g_autoptr(order_t) order = rules->turns ? order_new(rules->turns) : NULL;
    struct planner planner = {rules, steps_new(), withdrawals, order};
    FOR_EACH(struct wanted, item, match->wanted)
        g_assert(item->source || is_directory(item->place));
    plan_gathering(&planner, match);
    plan_wanted(&planner, match, after);
    FOR_EACH(struct present, item, match->present)
        if (!rules->keeps_sources)
            plan_removal(&planner, item);
    if (order)
        apply_orders(&planner);
    g_ptr_array_sort(planner.steps, by_turn);
    return planner.steps;
}

GPtrArray *plan_missing(const GPtrArray *before, const GPtrArray *after,
                        const struct plan_rules *rules)
{
    g_autoptr(match_t) match = match_new(before, after, rules);
    GPtrArray *missing = g_ptr_array_new();
    FOR_EACH(struct wanted, item, match->wanted)
        if (!item->source && !is_directory(item->place))
            g_ptr_array_add(missing, (void *)item->place);
    return missing;
}

GHashTable *plan_occupants(const GPtrArray *before, const GPtrArray *after,
                           const struct plan_rules *rules)
{
    g_autoptr(match_t) match = match_new(before, after, rules);
    GHashTable *occupants = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct wanted, item, match->wanted)
        if (item->occupant && !is_directory(item->place))
            g_hash_table_insert(occupants, (void *)item->place, (void *)item->occupant->place);
    return occupants;
}
