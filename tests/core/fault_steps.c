/* Mounting, outages, refusals, kills, and mounts that have nothing but the store. */
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "tests/core/disk.h"
#include "tests/core/full_disk.h"
#include "tests/core/steps.h"

static bool has_power_cuts, counts_points;

static int index_of(const char *word, const char *choices)
{
    g_auto(GStrv) list = g_strsplit(choices, "|", -1);
    for (int i = 0; list[i]; i++)
        if (word_is(word, list[i]))
            return i;
    run_fail("%s is none of %s", word, choices);
}

/* Its words are the scheduler's seed, the store's traits, mount options, and "plain" or any of
 * "reads-all", "hurried", "bad-luck", "stubborn", "full-disks", "power-cuts" and
 * "worst-power-cuts". */
static bool start(char **words)
{
    world_start(word_number(words[0]), words[1], words[2]);
    world.reads_everything = strstr(words[3], "reads-all");
    world.is_hurried = strstr(words[3], "hurried");
    world.has_bad_luck = strstr(words[3], "bad-luck");
    world.is_stubborn = strstr(words[3], "stubborn");
    world.has_full_disks = strstr(words[3], "full-disks");
    if (world.has_full_disks)
        full_disk_prepare();
    has_power_cuts = strstr(words[3], "power-cuts");
    if (has_power_cuts)
        disk_watch(RUN_DIRECTORY "/.", strstr(words[3], "worst-power-cuts"));
    return true;
}

static bool mount(G_GNUC_UNUSED char **words)
{
    NEED(!world.writer);
    world_change_machine("");
    return true;
}

/* For the mounts that follow. */
static bool set_options(char **words)
{
    world.options = words[0];
    return true;
}

static bool sync_store(G_GNUC_UNUSED char **words)
{
    if (!world.trouble)
        world_settle();
    else if (!world_ask((struct call){DO_SYNC, .number = 400 * MILLISECOND}).errnum)
        check_published("G10: sync succeeds, but the store differs");
    return true;
}

static bool outage(char **words)
{
    NEED(!world.trouble);
    world.trouble = TROUBLE_OUTAGE;
    world.outage_ends = clock_steady() + word_number(words[0]) * MILLISECOND;
    return true;
}

/* A file that the store fails for cannot be read either. */
static bool refusal(char **words)
{
    NEED(!world.trouble);
    EACH_NAME(name, &world.model.tree)
        NEED(!word_is(words[0], "failing") || !world.reads_everything ||
             !strstr(name->path, UNSPELLABLE));
    world.trouble = TROUBLE_NAME +
                    index_of(words[0], "name|staging|room|large|key|failing|dropped|puts|records");
    return true;
}

/* A lifecycle rule archives the users' objects within a path, until the store is mended. */
static bool archive(char **words)
{
    NEED(!world.trouble && memory_server_has(world.server, MEMORY_OBJECTS));
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, "");
    FOR_EACH(char, key, keys) {
        if (path_within(key, word_path(words[0])) && !path_within(key, STORE_META)) {
            memory_server_archive(world.server, key);
            world.trouble = TROUBLE_ARCHIVE;
        }
    }
    return world.trouble;
}

static bool hold_late_puts(G_GNUC_UNUSED char **words)
{
    return world.holds_late_puts = true;
}

static bool land(G_GNUC_UNUSED char **words)
{
    return late_puts_land();
}

/* Nobody asks the writer meanwhile. */
static bool expect_undone(G_GNUC_UNUSED char **words)
{
    clock_sleep(8 * SECOND);
    REQUIRE(late_puts_are_undone(late_puts_harms()), "G3: a late request is not undone unasked");
    return true;
}

static bool mend(G_GNUC_UNUSED char **words)
{
    NEED(world.trouble);
    faults_mend();
    return true;
}

void hash_found_files(void)
{
    if (g_hash_table_size(world.theirs) == 0)
        return;
    faults_disarm();
    close_files();
    faults_mend();
    check_mount(true);
    world_settle();
}

#define FATES "restart|power-cut|forget|copy|replace"

static bool prepare_fate(const char *word, enum fate *fate)
{
    *fate = index_of(word, FATES);
    NEED(*fate != FATE_POWER_CUT || has_power_cuts);
    if (*fate == FATE_COPY)
        hash_found_files();
    if (world.writer)
        faults_disarm();
    return true;
}

/* The Nth step of an SQL statement from now on fails, as if the disk had not answered once. */
static bool arm_journal(int64_t nth)
{
    NEED(world.writer);
    faults_arm(FAULT_NONE, FATE_RESTART, nth);
    return world.fault_is_journals = true;
}

/* The power goes at the writer's Nth lock, wait or flush from now on. With 0 they are only counted.
 */
static bool arm_power(int64_t nth)
{
    NEED(prepare_fate("power-cut", &world.fate));
    world.writer->process.points_left = nth ?: INT64_MAX;
    counts_points = !nth;
    return true;
}

/* The Nth store call from now on fails in some way, or with one of FATES stops the writer. With
 * "landing", all late requests land there. */
static bool arm(char **words)
{
    if (word_is(words[0], "journal"))
        return arm_journal(word_number(words[1]));
    if (word_is(words[0], "power"))
        return arm_power(word_number(words[1]));
    if (word_is(words[0], "landing"))
        return late_puts_land_within(word_number(words[1])), true;
    enum fault fault = fault_named(words[0]);
    enum fate fate = FATE_RESTART;
    NEED(fault || word_is(words[0], "none") || prepare_fate(words[0], &fate));
    if (world.writer)
        faults_disarm();
    faults_arm(fault || word_is(words[0], "none") ? fault : FAULT_DIE, fate, word_number(words[1]));
    return true;
}

/* The Nth change to a real name from now on gets no answer. */
static bool arm_late_change(char **words)
{
    NEED(memory_server_has(world.server, MEMORY_OBJECTS));
    take_step("fault late %s", words[0]);
    return world.fault_needs_real_name = true;
}

static void change_file(const char *how, const char *path, char **content)
{
    if (word_is(how, "delete"))
        take_step("delete %s", path);
    else if (word_is(how, "leave"))
        take_step("rename %s %s over", path, content[2]);
    else
        take_step("%s %s %s %s", how, path, content[0], content[1]);
}

/* One change to a file gets no answer, and another follows it. */
static bool overtake(char **words)
{
    NEED(!world.trouble && memory_server_has(world.server, MEMORY_OBJECTS));
    world_settle();
    take_step("late-change 1");
    change_file(words[1], words[0], words + 3);
    world_settle();
    change_file(model_find(&world.model.tree, word_path(words[0])) ? words[2] : "write", words[0],
                words + 6);
    return true;
}

static bool refuse_next(char **words)
{
    world.refused_call = words[0];
    return true;
}

static bool disarm(G_GNUC_UNUSED char **words)
{
    world.counted_calls =
        counts_points ? INT64_MAX - world.writer->process.points_left : world.calls;
    world.fault_is_journals = false;
    faults_disarm();
    return true;
}

/* The writer stops at its Nth lock, wait or flush from now on, or with 0 at once. */
static bool stop(char **words)
{
    enum fate fate;
    NEED(prepare_fate(words[0], &fate));
    world.fate = fate;
    world.writer->process.points_left = word_number(words[1]);
    if (!world.writer->process.points_left)
        scheduler_stop(&world.writer->process);
    world_recover();
    return true;
}

/* What the model does not predict, but a new mount must keep. */
static void require_same_stamps(const struct model_tree *before, const struct model_tree *after)
{
    require_same(world_latest(), after, "G7: the new mount differs from the model");
    EACH_NAME(name, before) {
        const struct name *now = model_find(after, name->path);
        REQUIRE(now && now->inode == name->inode && now->mtime == name->mtime &&
                    now->links == name->links,
                "G7: %s has another inode, time or number of links", name->path);
    }
}

/* After a clean unmount, mounts with the old state, with the store alone, or with its copy. */
static bool remount(char **words)
{
    bool copies = word_is(words[0], "copy");
    if (copies)
        hash_found_files();
    close_files();
    faults_mend();
    unsigned stops = world.stops, refusals = world.refusals;
    const struct model_tree *before =
        world_insist((struct call){.verb = DO_OBSERVE}, "the tree cannot be read").tree;
    world_insist((struct call){.verb = DO_UNMOUNT}, "G3: unmount fails");
    check_published("G3: after unmount, the store differs");
    if (copies) {
        world_drop_follower();
        late_puts_spare_successor();
        world.server = memory_server_copy(world.server);
    }
    /* A writer whose last request has failed keeps its claim. */
    const char *options = world.writer->was_hit ? "takeover" : "";
    if (word_is(words[0], "state"))
        world_start_writer(world.writer, options);
    else
        world_change_machine(options);
    struct answer after = world_ask((struct call){.verb = DO_OBSERVE});
    if (stops == world.stops && refusals == world.refusals)
        require_same_stamps(before, after.tree);
    check_snapshots(world.reads_everything);
    return true;
}

/* The writer's state directory rests while another deletes a file. */
static bool lend_to_delete(char **words)
{
    struct daemon *first = world.writer;
    take_step("remount store");
    take_step("delete %s", words[0]);
    world_insist((struct call){.verb = DO_UNMOUNT}, "G3: unmount fails");
    world_start_writer(first, "");
    return true;
}

const struct step_kind fault_steps[] = {
    {"start", 0, "SEED TRAITS OPTIONS HABITS", start},
    {"mount", 0, "", mount},
    {"options", 0, "OPTIONS", set_options},
    {"sync", 10, "", sync_store},
    {"outage", 3, "300|3000|9000", outage},
    {"refusal", 3, "name|name|staging|room|large|failing|dropped", refusal},
    {"archive", 5, "PAST", archive},
    {"mend", 16, "", mend},
    {"fault", 8, "fail|lose|lose|refuse|restart|power-cut|" FATES " CALL", arm},
    {"fault", 5, "late|late|cut 1|1|2|3|4|6", arm},
    {"late-change", 2, "1|1|2|3", arm_late_change},
    {"overtake", 4,
     "FILE write|write|delete|leave write|append|delete|leave FILL SIZE NAME FILL SIZE NAME",
     overtake},
    {"lend-to-delete", 0, "FILE", lend_to_delete},
    {"hold-late-puts", 0, "", hold_late_puts},
    {"land", 3, "", land},
    {"expect-undone", 0, "", expect_undone},
    {"refuse-next", 0, "NAME", refuse_next},
    {"disarm", 0, "", disarm},
    {"stop", 5, "restart|power-cut|power-cut|" FATES " POINT", stop},
    {"remount", 2, "state|store|store|copy", remount},
    {0}};
