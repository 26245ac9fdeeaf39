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
};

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
    static const char *const names[] = {"a", "b", "c", "A", "_SUCCESS"};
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
    if (action == 4 && source->kind == PLACE_FILE) /* a clone, or a hard link */
        made = (struct place){
            .kind = PLACE_FILE, .ino = id % 2 ? id : source->ino, .version = source->version};
    g_autoptr(GPtrArray) replaced = take_subtree(tree, action == 5 ? from : to);
    if (action <= 4)
        tree_put(tree, &made, to);
    if (action <= 5)
        return;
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
            if (plan_is_marker(path_name(place->path)) ||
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

static void check_markers(GHashTable *store, GHashTable *old, GHashTable *new)
{
    g_autoptr(GPtrArray) places = subtree(store, "");
    FOR_EACH(struct place, marker, places) {
        const struct place *was = g_hash_table_lookup(old, marker->path),
                           *wanted = g_hash_table_lookup(new, marker->path);
        if (marker->kind != PLACE_FILE || !plan_is_marker(path_name(marker->path)) || !wanted ||
            wanted->version != marker->version || (was && was->version == marker->version))
            continue;
        g_autofree char *parent = path_parent(marker->path);
        g_autoptr(GPtrArray) promised = subtree(new, parent);
        FOR_EACH(struct place, part, promised) {
            const struct place *there = g_hash_table_lookup(store, part->path);
            assert_true(there && there->version == part->version);
        }
    }
}

static void check_seed(struct plan_rules rules, unsigned seed)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    struct world world = {random, rules, 1};
    g_autoptr(GHashTable) old = tree_new();
    for (int i = 0; i < 40; i++)
        mutate(&world, old);
    g_autoptr(GHashTable) new = tree_copy(old);
    g_autoptr(GHashTable) store = tree_copy(old);
    for (unsigned i = 0; i < 1 + seed % 14; i++)
        mutate(&world, new);
    g_autoptr(GPtrArray) before = subtree(old, ""), after = subtree(new, "");
    if (seed % 4)
        keep_differing(&world, (GHashTable *[]){old, new}, (GPtrArray *[]){before, after});
    stage(&world, store, before, after);
    g_autoptr(GPtrArray) steps = plan_steps(before, after, &rules);
    for (unsigned i = 0; i < steps->len; i++) {
        const struct step *step = steps->pdata[i];
        for (unsigned j = i + 1; j < steps->len; j++)
            check_pair(step, steps->pdata[j]);
        run_step(&world, store, step);
        check_markers(store, old, new);
    }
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

int main(void)
{
    struct plan_rules renaming = {.renames = true}, copying = {0},
                      folding = {.renames = true, .folds_case = true};
    const struct CMUnitTest tests[] = {
        {"on a store that renames", random_trees, NULL, NULL, &renaming},
        {"on a store that copies", random_trees, NULL, NULL, &copying},
        {"on a store without letter case", random_trees, NULL, NULL, &folding},
        cmocka_unit_test(a_directory_moves_with_one_rename),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
