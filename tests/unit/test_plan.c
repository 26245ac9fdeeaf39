/* The planner against a model of each kind of store, on seeded random trees. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "base/path.h"
#include "base/scope.h"
#include "plan/plan.h"

#define SEEDS 4000

/* A tree, and equally a store: path to struct place. */
static GHashTable *tree_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, NULL, place_free);
}

static void tree_put(GHashTable *tree, const struct place *place, const char *path)
{
    struct place *copy = place_copy(place);
    g_free(copy->path);
    copy->path = g_strdup(path);
    g_hash_table_replace(tree, copy->path, copy);
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(struct place *const *)a)->path, (*(struct place *const *)b)->path);
}

/* Copies of a path and all below it, in order. */
static GPtrArray *subtree(GHashTable *tree, const char *path)
{
    GPtrArray *places = places_new();
    g_autoptr(GList) all = g_hash_table_get_values(tree);
    for (GList *link = all; link; link = link->next)
        if (path_within(((struct place *)link->data)->path, path))
            g_ptr_array_add(places, place_copy(link->data));
    g_ptr_array_sort(places, by_path);
    return places;
}

static GPtrArray *take_subtree(GHashTable *tree, const char *path)
{
    GPtrArray *places = subtree(tree, path);
    FOR_EACH(struct place, place, places)
        g_hash_table_remove(tree, place->path);
    return places;
}

static void graft(GHashTable *tree, const GPtrArray *places, const char *from, const char *to)
{
    FOR_EACH(struct place, place, places) {
        g_autofree char *path = g_strconcat(to, place->path + strlen(from), NULL);
        tree_put(tree, place, path);
    }
}

static GHashTable *tree_copy(GHashTable *tree)
{
    GHashTable *copy = tree_new();
    g_autoptr(GPtrArray) places = subtree(tree, "");
    graft(copy, places, "", "");
    return copy;
}

struct world {
    GRand *random;
    struct plan_rules rules;
    int64_t next_id;
    GPtrArray *history; /* the trees, from the one that the store has */
    struct turns *turns;
};

/* "m" is the user's own marker, and any name in "index" is a hexadecimal one. */
#define GLOBS "m\n"

static void tell(const struct world *world, enum name_change_kind kind, const char *path,
                 int64_t ino)
{
    int64_t turn = TURN_LONG_AGO + world->history->len;
    if (world->turns)
        turns_note(world->turns,
                   &(struct name_change){kind, path, ino, turn, turn, .origin = ORIGIN_CALL});
}

static struct place *find(const struct world *world, GHashTable *tree, const char *path)
{
    g_autoptr(GList) all = world->rules.folds_case ? g_hash_table_get_values(tree) : NULL;
    for (GList *link = all; link; link = link->next)
        if (g_ascii_strcasecmp(((struct place *)link->data)->path, path) == 0)
            return link->data;
    return g_hash_table_lookup(tree, path);
}

static char *random_path(struct world *world, GHashTable *tree, bool existing)
{
    static const char *const names[] = {"a", "b", "c", "A", "_SUCCESS", "index", "m"};
    g_autoptr(GPtrArray) places = subtree(tree, "");
    unsigned index = g_rand_int_range(world->random, 0, (int)places->len + 1);
    const struct place *place = index < places->len ? places->pdata[index] : NULL;
    if (existing && place)
        return g_strdup(place->path);
    g_autofree char *path =
        path_join(place && place->kind == PLACE_DIRECTORY ? place->path : "",
                  names[g_rand_int_range(world->random, 0, G_N_ELEMENTS(names))]);
    const struct place *twin = find(world, tree, path);
    return g_strdup(twin ? twin->path : path);
}

static void mutate(struct world *world, GHashTable *tree)
{
    g_autofree char *from = random_path(world, tree, true), *to = random_path(world, tree, false);
    const struct place *source = g_hash_table_lookup(tree, from);
    int action = g_rand_int_range(world->random, 0, 10);
    int64_t id = ++world->next_id;
    struct place made = {.kind = action < 2 ? PLACE_DIRECTORY : PLACE_FILE,
                         .ino = id,
                         .version = action < 2 ? 0 : id};
    if (action >= 4 && (!source || path_within(to, from) || path_within(from, to)))
        return;
    const struct place *target = g_hash_table_lookup(tree, to);
    if (action >= 4 && target && target->ino == source->ino)
        return;
    if (action == 4 && source->kind == PLACE_FILE) /* a clone, or a hard link */
        made = (struct place){
            .kind = PLACE_FILE, .ino = id % 2 ? id : source->ino, .version = source->version};
    g_autoptr(GPtrArray) replaced = take_subtree(tree, action == 5 ? from : to);
    if (action == 5)
        tell(world, NAME_REMOVED, from, ((struct place *)replaced->pdata[0])->ino);
    else if (replaced->len > 0)
        tell(world, NAME_LEFT, to, ((struct place *)replaced->pdata[0])->ino);
    if (action <= 4) {
        tree_put(tree, &made, to);
        tell(world, NAME_FILLED, to, made.ino);
    }
    if (action <= 5)
        return;
    tell(world, NAME_REMOVED, from, source->ino);
    tell(world, NAME_FILLED, to, source->ino);
    if (action >= 8 && replaced->len > 0)
        tell(world, NAME_FILLED, from, ((struct place *)replaced->pdata[0])->ino);
    g_autoptr(GPtrArray) moved = take_subtree(tree, from);
    graft(tree, moved, from, to);
    if (action >= 8)
        graft(tree, replaced, to, from);
}

static int64_t parent_ino(GHashTable *tree, const char *path)
{
    g_autofree char *parent = path_parent(path);
    const struct place *place = g_hash_table_lookup(tree, parent);
    return place ? place->ino : 0;
}

static bool has_counterpart(const struct world *world, GHashTable *own, const struct place *place,
                            GHashTable *other)
{
    g_autoptr(GPtrArray) candidates = subtree(other, "");
    FOR_EACH(struct place, twin, candidates)
        if (twin->ino == place->ino && twin->version == place->version &&
            parent_ino(own, place->path) == parent_ino(other, twin->path) &&
            g_str_equal(path_name(place->path), path_name(twin->path)) &&
            (world->rules.renames || g_str_equal(place->path, twin->path)))
            return true;
    return false;
}

/* Leaves out the inodes that do not differ, as a cut does. Markers are always shown. */
static void keep_differing(const struct world *world, GHashTable *trees[2], GPtrArray *lists[2])
{
    g_autoptr(GHashTable) dirty = g_hash_table_new(NULL, NULL);
    for (int side = 0; side < 2; side++)
        FOR_EACH(struct place, place, lists[side])
            if (marker_of(GLOBS, place->path).kind ||
                !has_counterpart(world, trees[side], place, trees[!side]))
                g_hash_table_add(dirty, GSIZE_TO_POINTER(place->ino));
    for (int side = 0; side < 2; side++)
        for (unsigned i = lists[side]->len; i-- > 0;)
            if (!g_hash_table_contains(
                    dirty, GSIZE_TO_POINTER(((struct place *)lists[side]->pdata[i])->ino)))
                g_ptr_array_remove_index(lists[side], i);
}

static void stage(struct world *world, GHashTable *store, GPtrArray *before, const GPtrArray *after)
{
    g_autoptr(GPtrArray) missing = plan_missing(before, after, &world->rules);
    FOR_EACH(struct place, wanted, missing) {
        g_autofree char *path = g_strdup_printf(".stagefs/stage/%d", (int)++world->next_id);
        struct place staged = *wanted;
        staged.path = path;
        staged.target = wanted->path;
        if (!world->rules.renames)
            staged.kind = world->next_id % 2 ? PLACE_PACKED : PLACE_UPLOAD;
        tree_put(store, &staged, path);
        g_ptr_array_add(before, place_copy(&staged));
    }
}

static void check_target(const struct world *world, GHashTable *store, const struct step *step)
{
    const struct place *found = find(world, store, step->to);
    g_autofree char *parent = path_parent(step->to);
    const struct place *above = g_hash_table_lookup(store, parent);
    if (*parent && !path_within(parent, ".stagefs"))
        assert_true(above && above->kind == PLACE_DIRECTORY);
    assert_int_equal(found != NULL, step->replaces != NULL);
    if (found && step->replaces) {
        assert_string_equal(found->path, step->to);
        assert_int_equal(found->version, step->replaces->version);
        assert_int_equal(found->kind, step->replaces->kind);
    }
}

static void run_step(const struct world *world, GHashTable *store, const struct step *step)
{
    g_autoptr(GPtrArray) source = step->from ? subtree(store, step->from->path) : places_new();
    struct place result = {.kind = PLACE_DIRECTORY};
    if (step->from) {
        assert_true(source->len > 0);
        result = *(struct place *)source->pdata[0];
        assert_int_equal(result.version, step->from->version);
        assert_int_equal(result.kind, step->from->kind);
        result.kind = MIN(result.kind, PLACE_FILE);
    }
    if (step->to)
        check_target(world, store, step);
    if (step->op == STEP_DELETE)
        assert_int_equal(source->len, 1);
    if (step->from && step->op == STEP_FINISH)
        assert_string_equal(step->to, step->from->target);
    if (step->from && step->to)
        assert_int_equal(step->op == STEP_MOVE, world->rules.renames);
    if (step->from && step->op != STEP_COPY)
        g_ptr_array_unref(take_subtree(store, step->from->path));
    if (step->from && step->op == STEP_MOVE)
        graft(store, source, step->from->path, step->to);
    result.ino = step->ino;
    if (step->op != STEP_DELETE)
        tree_put(store, &result, step->to ? step->to : result.path);
}

/* What makes steps safe to run again and in parallel, and what direct readers are promised. */
static void check_pair(const struct step *early, const struct step *late)
{
    bool same_wave = early->phase == late->phase && early->wave == late->wave;
    bool across_note = early->phase == PHASE_GATHER && late->phase != PHASE_GATHER;
    if (early->from && late->to && !across_note)
        assert_false(path_within(early->from->path, late->to) && late->op != STEP_MKDIR);
    if (same_wave && early->to && late->to)
        assert_false(path_within(early->to, late->to) || path_within(late->to, early->to));
    if (early->phase == PHASE_MARKERS)
        assert_true(late->phase >= PHASE_MARKERS);
}

static const struct place *file_at(GHashTable *tree, const char *path)
{
    const struct place *place = g_hash_table_lookup(tree, path);
    return place && place->kind == PLACE_FILE ? place : NULL;
}

static int64_t version_at(GHashTable *tree, const char *path)
{
    return file_at(tree, path) ? file_at(tree, path)->version : 0;
}

/* The first and the last tree of the history in which the name or a directory above it is another;
 * 0 for none. */
struct span {
    unsigned first, last;
    bool has_moved; /* such a directory */
};

static struct span changes_of(const struct world *world, const char *path)
{
    struct span span = {0};
    for (unsigned i = 1; i < world->history->len; i++) {
        g_autofree char *above = g_strdup(path);
        do {
            const struct place *was = g_hash_table_lookup(world->history->pdata[i - 1], above),
                               *is = g_hash_table_lookup(world->history->pdata[i], above);
            if ((was ? was->ino : 0) != (is ? is->ino : 0))
                span =
                    (struct span){span.first ?: i, i, span.has_moved || strcmp(above, path) != 0};
        } while (path_pop(above));
    }
    return span;
}

static GHashTable *old_tree(const struct world *world)
{
    return world->history->pdata[0];
}

static GHashTable *new_tree(const struct world *world)
{
    return world->history->pdata[world->history->len - 1];
}

static bool is_to_arrive(const struct world *world, const char *path)
{
    int64_t version = version_at(new_tree(world), path);
    return version && version != version_at(old_tree(world), path);
}

/* A marker that has arrived finds all that was finished before it, and a flag no file that was
 * deleted before it. */
static void check_arrived(const struct world *world, GHashTable *store, const char *path)
{
    struct marker marker = marker_of(GLOBS, path);
    struct span span = changes_of(world, path);
    if (marker.kind == MARKER_INDEX && span.has_moved && world->rules.renames)
        return; /* it may ride along with all that it names */
    g_autofree char *scope = marker_scope(path, marker.levels);
    g_autoptr(GPtrArray) promised = subtree(new_tree(world), scope),
                         old = subtree(old_tree(world), scope);
    FOR_EACH(struct place, part, promised) {
        unsigned last = changes_of(world, part->path).last;
        if (part->kind == PLACE_FILE && is_to_arrive(world, part->path) &&
            last < span.last + !marker_of(GLOBS, part->path).kind)
            assert_int_equal(version_at(store, part->path), part->version);
    }
    FOR_EACH(struct place, gone, old) {
        bool is_copied = false; /* perhaps to a marker, which may come later */
        g_autoptr(GPtrArray) all = subtree(new_tree(world), "");
        FOR_EACH(struct place, other, all)
            is_copied |= other->version == gone->version;
        if (marker.kind == MARKER_FLAG && gone->kind == PLACE_FILE && !is_copied &&
            !file_at(new_tree(world), gone->path) && changes_of(world, gone->path).last < span.last)
            assert_int_not_equal(version_at(store, gone->path), gone->version);
    }
}

static bool is_only_rewritten(const struct world *world, const char *path)
{
    FOR_EACH(GHashTable, tree, world->history)
        if (!file_at(tree, path))
            return false;
    g_autoptr(GPtrArray) all = subtree(new_tree(world), "");
    FOR_EACH(struct place, other, all)
        if (other->version == version_at(old_tree(world), path) && strcmp(other->path, path) != 0)
            return false;
    return !changes_of(world, path).has_moved && !turns_of_name(world->turns, path).removed;
}

/* A file that has just been deleted or replaced has followed the markers that came or went before
 * it. */
static void check_destroyed(const struct world *world, GHashTable *store, const char *victim,
                            const char *path)
{
    struct marker marker = marker_of(GLOBS, path);
    struct span span = changes_of(world, path), end = changes_of(world, victim);
    g_autofree char *scope = marker_scope(path, marker.levels);
    if (!path_within(victim, scope) || end.has_moved || span.has_moved || !span.last ||
        span.last >= end.first || marker_of(GLOBS, victim).kind)
        return;
    bool is_renamed = !file_at(new_tree(world), path);
    g_autoptr(GPtrArray) all = subtree(new_tree(world), "");
    FOR_EACH(struct place, other, all)
        if (is_renamed && other->version == version_at(old_tree(world), path))
            return;
    if (file_at(new_tree(world), path) || !file_at(new_tree(world), victim))
        assert_int_equal(version_at(store, path), version_at(new_tree(world), path));
}

static void check_markers(const struct world *world, GHashTable *store, const struct step *step)
{
    g_autoptr(GPtrArray) places = subtree(new_tree(world), "");
    g_ptr_array_extend_and_steal(places, subtree(old_tree(world), ""));
    bool destroys = step->phase != PHASE_GATHER && (step->replaces || step->op == STEP_DELETE);
    FOR_EACH(struct place, place, places) {
        if (place->kind != PLACE_FILE || !marker_of(GLOBS, place->path).kind)
            continue;
        if (is_to_arrive(world, place->path) &&
            version_at(store, place->path) == version_at(new_tree(world), place->path))
            check_arrived(world, store, place->path);
        if (!file_at(store, place->path))
            assert_false(is_only_rewritten(world, place->path));
        if (destroys && step_destroys(step))
            check_destroyed(world, store, step_path(step), place->path);
    }
}

/* Nothing may depend on the order within a wave. */
static void reverse_waves(GPtrArray *steps)
{
    struct step **all = (struct step **)steps->pdata;
    for (unsigned first = 0, end = 0; first < steps->len; first = end) {
        while (end < steps->len && all[end]->phase == all[first]->phase &&
               all[end]->wave == all[first]->wave)
            end++;
        for (unsigned low = first, high = end - 1; low < high; low++, high--) {
            struct step *swapped = all[low];
            all[low] = all[high];
            all[high] = swapped;
        }
    }
}

static void check_seed(struct plan_rules rules, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    g_autoptr(GPtrArray) history =
        g_ptr_array_new_with_free_func((GDestroyNotify)g_hash_table_unref);
    struct world world = {random, rules, 1, history, NULL};
    g_autoptr(GHashTable) old = tree_new();
    for (int i = 0; i < 40; i++)
        mutate(&world, old);
    g_autoptr(GHashTable) new = tree_copy(old);
    g_autoptr(GHashTable) store = tree_copy(old);
    g_ptr_array_add(history, tree_copy(old));
    rules.turns = world.rules.turns = world.turns = turns_new(GLOBS);
    for (unsigned i = 0; i < 1 + seed % 14; i++) {
        mutate(&world, new);
        g_ptr_array_add(history, tree_copy(new));
    }
    g_autoptr(GPtrArray) before = subtree(old, ""), after = subtree(new, "");
    if (seed % 4)
        keep_differing(&world, (GHashTable *[]){old, new}, (GPtrArray *[]){before, after});
    stage(&world, store, before, after);
    g_autoptr(GPtrArray) steps = plan_steps(before, after, &rules);
    if (seed % 3 == 0)
        reverse_waves(steps);
    for (unsigned i = 0; i < steps->len; i++) {
        const struct step *step = steps->pdata[i];
        for (unsigned j = i + 1; j < steps->len; j++)
            check_pair(step, steps->pdata[j]);
        run_step(&world, store, step);
        check_markers(&world, store, step);
    }
    turns_free(world.turns);
    g_autoptr(GPtrArray) found = subtree(store, ""), wanted = subtree(new, "");
    assert_int_equal(found->len, wanted->len);
    for (unsigned i = 0; i < found->len; i++) {
        const struct place *a = found->pdata[i], *b = wanted->pdata[i];
        assert_string_equal(a->path, b->path);
        assert_true(a->kind == b->kind && a->version == b->version && a->ino == b->ino);
    }
}

static void random_trees(void **state)
{
    struct plan_rules rules = *(struct plan_rules *)*state;
    rules.gather_prefix = ".stagefs/stage/gathered-";
    for (unsigned seed = 0; seed < SEEDS; seed++)
        check_seed(rules, seed);
}

static void a_directory_moves_with_one_rename(G_GNUC_UNUSED void **state)
{
    g_autoptr(GPtrArray) before = g_ptr_array_new(), after = g_ptr_array_new();
    g_ptr_array_add(before, &(struct place){.path = "a", .ino = 2});
    g_ptr_array_add(before,
                    &(struct place){.path = "a/f", .kind = PLACE_FILE, .ino = 3, .version = 4});
    g_ptr_array_add(after, &(struct place){.path = "b", .ino = 2});
    g_ptr_array_add(after,
                    &(struct place){.path = "b/f", .kind = PLACE_FILE, .ino = 3, .version = 4});
    g_autoptr(GPtrArray) steps = plan_steps(before, after, &(struct plan_rules){.renames = true});
    assert_int_equal(steps->len, 1);
    assert_int_equal(((struct step *)steps->pdata[0])->op, STEP_MOVE);
}

/* How many waves the commit takes that makes these files, in this order. */
static unsigned count_waves(const char *format, unsigned files)
{
    g_autoptr(GPtrArray) before = places_new(), after = places_new();
    struct turns *turns = turns_new(NULL);
    for (unsigned i = 1; i <= files; i++) {
        g_autoptr(GString) path = g_string_new(format);
        g_autofree char *number = g_strdup_printf("%u", i),
                        *staged = g_strconcat(".stagefs/stage/", number, NULL);
        g_string_replace(path, "#", number, 0);
        g_ptr_array_add(before, place_copy(&(struct place){staged, PLACE_FILE, .version = i}));
        g_ptr_array_add(after,
                        place_copy(&(struct place){path->str, PLACE_FILE, .ino = i, .version = i}));
        turns_note(turns, &(struct name_change){NAME_FILLED, path->str, i, i + 1, i + 1,
                                                .origin = ORIGIN_CALL});
    }
    g_autoptr(GPtrArray) steps =
        plan_steps(before, after, &(struct plan_rules){.renames = true, .turns = turns});
    turns_free(turns);
    return ((struct step *)steps->pdata[files - 1])->wave + 1;
}

static void only_markers_of_one_scope_go_one_at_a_time(G_GNUC_UNUSED void **state)
{
    assert_int_equal(count_waves("snapshots/#.jpg", 10000), 1);
    assert_int_equal(count_waves("table#/_delta_log/0.json", 100), 1);
    assert_int_equal(count_waves("table/_delta_log/#.json", 100), 100);
}

/* The flag a/_SUCCESS is deleted, and then the changes are made. The old tree also has a/f. */
static void assert_flag_goes_first(const struct place *wanted, const struct name_change *changes)
{
    g_autoptr(GPtrArray) before = places_new(), after = places_new();
    struct turns *turns = turns_new(NULL);
    g_ptr_array_add(before, place_copy(&(struct place){"a", .ino = 2}));
    g_ptr_array_add(before,
                    place_copy(&(struct place){"a/_SUCCESS", PLACE_FILE, .ino = 3, .version = 4}));
    g_ptr_array_add(before, place_copy(&(struct place){"a/f", PLACE_FILE, .ino = 5, .version = 6}));
    for (; wanted->path; wanted++)
        g_ptr_array_add(after, place_copy(wanted));
    turns_note(turns, &(struct name_change){NAME_REMOVED, "a/_SUCCESS", .ino = 3, .turn = 10});
    for (; changes->path; changes++)
        turns_note(turns, changes);
    g_autoptr(GPtrArray) steps = plan_steps(
        before, after, &(struct plan_rules){.renames = true, .gather_prefix = "g", .turns = turns});
    turns_free(turns);
    const struct step *first = steps->pdata[0], *second = steps->pdata[1];
    assert_string_equal(first->from->path, "a/_SUCCESS");
    assert_true(first->phase < second->phase || first->wave < second->wave);
}

static void a_removed_flag_goes_before_a_file_becomes_a_directory(G_GNUC_UNUSED void **state)
{
    assert_flag_goes_first(
        (struct place[]){{"a", .ino = 2}, {"a/f", .ino = 7}, {0}},
        (struct name_change[]){{NAME_REMOVED, "a/f", .ino = 5, .turn = 11}, {0}});
}

static void a_removed_flag_goes_before_a_file_leaves_a_moving_directory(G_GNUC_UNUSED void **state)
{
    assert_flag_goes_first(
        (struct place[]){{"b", .ino = 2}, {"f", PLACE_FILE, .ino = 5, .version = 6}, {0}},
        (struct name_change[]){{NAME_REMOVED, "a/f", .ino = 5, .turn = 11},
                               {NAME_FILLED, "f", .ino = 5, .turn = 11},
                               {NAME_REMOVED, "a", .ino = 2, .turn = 12},
                               {NAME_FILLED, "b", .ino = 2, .turn = 12},
                               {0}});
}

int main(void)
{
    struct plan_rules renaming = {.renames = true}, copying = {0},
                      folding = {.renames = true, .folds_case = true};
    const struct CMUnitTest tests[] = {
        {"on a store that renames", random_trees, NULL, NULL, &renaming},
        {"on a store that copies", random_trees, NULL, NULL, &copying},
        {"on a store without letter case", random_trees, NULL, NULL, &folding},
        cmocka_unit_test(only_markers_of_one_scope_go_one_at_a_time),
        cmocka_unit_test(a_directory_moves_with_one_rename),
        cmocka_unit_test(a_removed_flag_goes_before_a_file_becomes_a_directory),
        cmocka_unit_test(a_removed_flag_goes_before_a_file_leaves_a_moving_directory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
