#include "tests/core/steps.h"

#include <string.h>

#define NAMES_FOR_ONE_STEP 40

int64_t word_number(const char *word)
{
    return g_ascii_strtoll(word, NULL, 0);
}

bool word_is(const char *word, const char *text)
{
    return g_str_equal(word, text);
}

const char *word_path(const char *word)
{
    word += *word == '@';
    return g_intern_string(word_is(word, ".") ? "" : word);
}

static bool take(const char *step)
{
    static const struct step_kind *const tables[] = {
        file_steps,     command_steps,    fault_steps,   outside_steps,
        hot_steps,      promote_steps,    rescue_steps,  upload_steps,
        pressure_steps, full_store_steps, refusal_steps, checkpoint_steps,
        feed_steps,     inbox_steps,      marker_steps,  login_steps};
    char **words = g_strsplit(step, " ", -1);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        for (const struct step_kind *kind = tables[i]; kind->name; kind++)
            if (word_is(words[0], kind->name) &&
                g_strv_length(words + 1) == g_strv_length(g_strsplit(kind->words, " ", -1)))
                return kind->take(words + 1);
    run_fail("there is no such step: %s", step);
}

bool take_step(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *step = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    return take(step);
}

static bool take_and_check(const char *step)
{
    if (world.writer)
        world_recover();
    run_note("> %s", step);
    if (!take(step)) {
        run_take_back();
        return false;
    }
    if (world.writer && !world.is_hurried)
        check_mount(world.reads_everything && !faults_in_outage() &&
                    world.trouble != TROUBLE_LOGIN);
    return true;
}

static void play_seed(uint32_t seed)
{
    unsigned length;
    take_and_check(draw_start(seed, &length));
    take_and_check("mount");
    for (unsigned i = 0; i < 5; i++)
        take_and_check(draw_step(i < 2 ? "mkdir" : "write"));
    while (length > 0)
        length -= take_and_check(
            draw_step(world.model.tree.count > NAMES_FOR_ONE_STEP ? "delete" : NULL));
    take_and_check("end-pressure");
    take_and_check("land");
    take_and_check("audit");
    take_and_check("remount store");
    take_and_check("restore-event rescued no-wait");
    take_and_check("audit");
    take_and_check("check-feed");
}

uint64_t play(const char *run)
{
    if (g_str_has_prefix(run, "seed ")) {
        play_seed(word_number(run + strlen("seed ")));
    } else {
        /* A step with "?" in front may be skipped, and so may any after a stop. */
        for (char **step = g_strsplit(run, ";", -1); *step; step++) {
            bool is_optional = *g_strstrip(*step) == '?';
            REQUIRE(take_and_check(*step + is_optional) || is_optional || world.stops ||
                        world.refusals,
                    "this step does not fit: %s", *step);
        }
        world_insist((struct call){.verb = DO_CHECK}, "the journal breaks an invariant");
    }
    return world.counted_calls;
}

uint64_t play_for_trace(const char *run)
{
    play(run);
    return scheduler_trace_hash();
}
