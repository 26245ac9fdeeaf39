/* Programs that tell direct readers of their progress by markers. marker_checks.c is the reader. */
#include "tests/core/steps.h"

/* Each has what it finds on the store, and what it then does, with "FIRST" for its first file. The
 * order of the markers' names is never that of their making. */
static const char *const programs[][3] = {
    {"log", "mkdir t/index; write t/old 101 30; write t/kept 102 30; write t/index/5 103 30",
     "FIRST; write t/index/9 104 30; write t/b 105 30; write t/tmp 106 30; link t/tmp t/index/7; "
     "delete t/tmp; delete t/index/5; delete t/old; write t/kept 107 30; write t/index/1 108 30"},
    {"prune", "mkdir t/index; write t/old 101 30; write t/index/5 102 30; write t/index/6 103 30",
     "delete t/index/6; FIRST; write t/index/4 104 30; delete t/index/5; delete t/old; "
     "write t/index/3 105 30; delete t/index/4"},
    {"release", "write t/old 101 30; write t/list 102 30; write t/InRelease 103 30",
     "FIRST; write t/list 104 30; write t/tmp 105 30; rename t/tmp t/InRelease over; delete t/old"},
    {"rerun", "write t/old 101 30; write t/same 102 30; write t/" MARKER " 103 1",
     "delete t/old; delete t/" MARKER "; delete t/same; FIRST; write t/same 104 30; write t/" MARKER
     " 105 1"},
    {"swap", "mkdir t/o; write t/o/old 101 30; write t/o/same 102 30; write t/o/InRelease 103 1",
     "FIRST; mkdir t/n; write t/n/new 104 30; write t/n/same 105 30; write t/n/InRelease 106 1; "
     "apply remove:t/o,rename:t/n:t/o no-wait"},
    {"run", "write t/old 101 30; write t/same 102 30; write t/" MARKER " 103 1",
     "FIRST; begin t; write @" MARKER " 104 1; delete @old; write @new 105 30; write @same 106 30; "
     "commit no-wait"},
};

static bool take_all(const char *steps)
{
    unsigned stops = world.stops;
    for (char **step = g_strsplit(steps, "; ", -1); *step; step++)
        NEED(take_step("%s", *step) && stops == world.stops);
    return true;
}

static const char *const *program_named(const char *name)
{
    size_t index = 0;
    while (!word_is(programs[index][0], name))
        index++;
    return programs[index];
}

static bool prepare(char **words)
{
    NEED(!world.model.clone.id && !model_find(&world.model.tree, "t") && !world_has_full_disk());
    close_files();
    return take_all("mkdir t") && take_all(program_named(words[0])[1]) && take_all("sync");
}

static bool carry_out(char **words)
{
    g_autoptr(GString) steps = g_string_new(program_named(words[0])[2]);
    g_autofree char *first = g_strdup_printf("write t/%s 100 30", words[1]);
    g_string_replace(steps, "FIRST", first, 1);
    return take_all(steps->str);
}

/* Its words are the program, what the store does meanwhile, and what follows. */
static bool pipeline(char **words)
{
    NEED(!world.model.clone.id && !model_find(&world.model.tree, "t") && !world_has_full_disk());
    faults_disarm();
    world_settle();
    bool goes_on = prepare(words);
    if (goes_on && word_is(words[1], "outage"))
        take_step("outage 3000");
    else if (goes_on && !word_is(words[1], "nothing"))
        take_step("refusal %s", words[1]);
    goes_on =
        goes_on && carry_out((char *[]){words[0], word_is(words[1], "name") ? REFUSED_NAME : "a"});
    if (goes_on && take_step("pause 2500") && !word_is(words[2], "nothing"))
        take_step("stop %s 0", words[2]);
    world_settle();
    take_step("apply remove:t no-wait");
    return true;
}

static bool expect_stored(char **words)
{
    g_autofree struct model_tree *files = files_on_store();
    REQUIRE(file_in(files, word_path(words[0])), "G5: %s has gone before its marker came",
            words[0]);
    return true;
}

const struct step_kind marker_steps[] = {
    {"pipeline", 4,
     "log|prune|release|rerun|swap|run nothing|outage|name|name|staging "
     "nothing|nothing|restart|forget",
     pipeline},
    {"prepare-program", 0, "PROGRAM", prepare},
    {"expect-stored", 0, "NAME", expect_stored},
    {"program", 0, "PROGRAM NAME", carry_out},
    {0}};
