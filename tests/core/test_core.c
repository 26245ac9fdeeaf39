/* The whole volume without a kernel: see docs/testing.md.
 *
 *   test_core                    all tests, or those that match $STAGEFS_CORE_TESTS
 *   test_core soak SECONDS SEED  new seeds from that one on
 *   test_core shrink RUN         fewer steps that break the same check
 *
 * With $STAGEFS_CORE_RUN it makes only that run. */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/digest.h"
#include "base/scope.h"
#include "tests/core/database.h"
#include "tests/core/scripts.h"
#include "tests/core/steps.h"

#define SEEDS 300
#define MOST_FAILURES 3
#define EXIT_SKIPPED 77

static int64_t setting(const char *name, int64_t usual)
{
    return g_getenv(name) ? word_number(g_getenv(name)) : usual;
}

/* With N, only every Nth seed and fault point is taken. */
static int64_t sample(void)
{
    return setting("STAGEFS_SAMPLE", 1);
}

static void start_seed(run_function *run, int64_t seed, uint64_t *result)
{
    g_autofree char *name = g_strdup_printf("seed %" PRId64, seed);
    run_start(run, name, result);
}

static void a_seed_always_gives_the_same_run(G_GNUC_UNUSED void **state)
{
    uint64_t traces[12][2];
    for (size_t seed = 0; seed < G_N_ELEMENTS(traces); seed++)
        start_seed(play_for_trace, (int64_t)seed, &traces[seed][0]);
    assert_int_equal(runs_finish(), 0);
    /* A new program has other addresses. */
    for (size_t seed = 0; seed < G_N_ELEMENTS(traces); seed++) {
        g_autofree char *name = g_strdup_printf("seed %zu", seed), *output = NULL;
        char *words[] = {"/proc/self/exe", "trace", name, NULL};
        assert_true(g_spawn_sync(NULL, words, NULL, 0, NULL, NULL, &output, NULL, NULL, NULL));
        assert_int_equal(g_ascii_strtoull(output, NULL, 16), traces[seed][0]);
        assert_true(seed == 0 || traces[seed][0] != traces[seed - 1][0]);
    }
}

static void play_script(void **state)
{
    run_start(play, *state, NULL);
    assert_int_equal(runs_finish(), 0);
}

static void all_features_together_keep_the_guarantees(G_GNUC_UNUSED void **state)
{
    int64_t count = setting("STAGEFS_CORE_SEEDS", SEEDS);
    for (int64_t seed = 0; seed < count && runs_failed() < MOST_FAILURES; seed += sample())
        start_seed(play, seed, NULL);
    assert_int_equal(runs_finish(), 0);
}

static void start_point(const struct sweep *sweep, const char *store, const char *fault,
                        uint64_t nth, uint64_t *calls)
{
    g_autofree char *steps =
        g_strdup_printf("start 1 %s lease=1 %s; %s; fault %s %" PRIu64 "; %s; disarm; %s", store,
                        word_is(fault, "power")       ? "hurried,worst-power-cuts"
                        : word_is(fault, "power-cut") ? "hurried,power-cuts"
                                                      : "hurried",
                        sweep->before, fault, nth, sweep->steps, sweep->after);
    run_start(play, steps, calls);
}

/* Up to its fault, each run is the same as the one without any. So every point is hit. */
static void sweep_every_call(void **state)
{
    const struct sweep *sweep = *state;
    g_auto(GStrv) stores = g_strsplit(sweep->stores, " ", -1),
                  faults = g_strsplit(sweep->faults, " ", -1);
    bool takes_all = setting("STAGEFS_SWEEP_STRIDE", 0) == 1;
    uint64_t points = 0, stride = (takes_all ? 1 : sweep->stride) * sample();
    for (char **store = stores; *store; store++) {
        uint64_t calls = 0;
        bool has_own_count = word_is(*faults, "journal") || word_is(*faults, "power") ||
                             faults_hit_only_puts(fault_named(*faults));
        start_point(sweep, *store, has_own_count ? *faults : "none", 0, &calls);
        assert_int_equal(runs_finish(), 0);
        assert_true(calls > 0);

        for (char **fault = faults; *fault; fault++)
            for (uint64_t nth = 1; nth <= calls && runs_failed() < MOST_FAILURES; nth++)
                if (points++ % stride == 0)
                    start_point(sweep, *store, *fault, nth, NULL);
        assert_int_equal(runs_finish(), 0);
    }
    print_message("%" PRIu64 " of %" PRIu64 " fault points\n", (points + stride - 1) / stride,
                  points);
}

static int test_all(void)
{
    const struct CMUnitTest plain[] = {cmocka_unit_test(a_seed_always_gives_the_same_run),

                                       cmocka_unit_test(all_features_together_keep_the_guarantees)};
    g_autoptr(GArray) tests = g_array_new(FALSE, FALSE, sizeof(struct CMUnitTest));
    g_array_append_vals(tests, plain, G_N_ELEMENTS(plain));
    for (const struct script *script = found_faults; script->name; script++)
        g_array_append_val(tests, ((struct CMUnitTest){script->name, play_script,
                                                       .initial_state = (void *)script->steps}));
    for (const struct sweep *sweep = sweeps; sweep->name; sweep++)
        g_array_append_val(tests, ((struct CMUnitTest){sweep->name, sweep_every_call,
                                                       .initial_state = (void *)sweep}));
    if (g_getenv("STAGEFS_CORE_TESTS"))
        cmocka_set_test_filter(g_getenv("STAGEFS_CORE_TESTS"));
    return _cmocka_run_group_tests("core", (struct CMUnitTest *)tests->data, tests->len, NULL,
                                   NULL);
}

static int soak(int64_t seconds, int64_t first)
{
    int64_t seed = first;
    for (int64_t end = g_get_monotonic_time() + seconds * G_USEC_PER_SEC;
         g_get_monotonic_time() < end;)
        start_seed(play, seed++, NULL);
    unsigned failed = runs_finish();
    printf("core: %" PRId64 " seeds from %" PRId64 ", %u failed\n", seed - first, first, failed);
    return failed > 0;
}

/* The start of what a failed run has said is broken. A crash says nothing. */
static char *symptom_of(const char *notes)
{
    const char *line = strstr(notes, "BROKEN: ") ?: "";
    return g_strndup(line, MIN(strcspn(line, "\n"), 43));
}

static GPtrArray *steps_in(const char *notes)
{
    GPtrArray *steps = g_ptr_array_new_with_free_func(g_free);
    g_auto(GStrv) lines = g_strsplit(notes, "\n", -1);
    for (char **line = lines; *line; line++)
        if (g_str_has_prefix(*line, "> "))
            g_ptr_array_add(steps, g_strdup(*line + 2));
    return steps;
}

static char *join(GPtrArray *steps, const char *separator)
{
    g_ptr_array_add(steps, NULL);
    return g_strjoinv(separator, (char **)steps->pdata);
}

/* Gives the notes of the run without some of its steps, if that fails in the same way. */
static char *try_without(const char *notes, unsigned start, unsigned count)
{
    g_autoptr(GPtrArray) steps = steps_in(notes);
    if (start + count > steps->len)
        return NULL;
    g_ptr_array_remove_range(steps, start, count);
    g_autofree char *run = join(steps, "; ?"), *shorter = run_quietly(play, run);
    g_autofree char *before = symptom_of(notes), *after = shorter ? symptom_of(shorter) : NULL;
    return g_strcmp0(before, after) == 0 ? g_steal_pointer(&shorter) : NULL;
}

static int shrink(const char *run)
{
    static const unsigned slices[] = {16, 8, 4, 2, 1, 1};
    g_autofree char *notes = run_quietly(play, run);
    if (!notes)
        return puts("The run passes.") < 0;
    for (size_t i = 0; i < G_N_ELEMENTS(slices); i++) {
        g_autoptr(GPtrArray) steps = steps_in(notes);
        for (unsigned start = steps->len; start-- > 2;) {
            char *shorter = try_without(notes, start, slices[i]);
            if (shorter)
                g_free(notes), notes = shorter;
        }
    }
    g_autoptr(GPtrArray) steps = steps_in(notes);
    g_autofree char *shortest = join(steps, "; ");
    printf("%sSTAGEFS_CORE_RUN='%s'\n", notes, shortest);
    return 1;
}

int main(int count, char **words)
{
#ifdef __SANITIZE_THREAD__
    return EXIT_SKIPPED; /* there is only one real thread */
#endif
    uint64_t trace = 0;
    sha256_of("", 0); /* loads OpenSSL once for all runs */
    database_prepare();
    if (count == 4 && word_is(words[1], "soak"))
        return soak(word_number(words[2]), word_number(words[3]));
    if (count == 3 && word_is(words[1], "shrink"))
        return shrink(words[2]);
    const char *run =
        count == 3 && word_is(words[1], "trace") ? words[2] : g_getenv("STAGEFS_CORE_RUN");
    if (!run)
        return test_all();
    run_start(play_for_trace, run, &trace);
    unsigned failed = runs_finish();
    printf("%016" PRIx64 " is the hash of the trace\n", trace);
    return (int)failed;
}
