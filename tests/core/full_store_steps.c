/* A store that takes not one more byte, and the ways out of that. */
#include "base/path.h"
#include "tests/core/full_disk.h"
#include "tests/core/steps.h"

#define LONGEST_WAIT_FOR_ROOM 30

static void limit_store(int64_t slack)
{
    memory_server_leave_room(world.server, slack);
    world.trouble = TROUBLE_FULL;
}

/* So many bytes are left. With fewer than none, deleting may not be enough. */
static bool fill_store(char **words)
{
    NEED(!world.trouble);
    limit_store(word_number(words[0]));
    return true;
}

/* The store fills up while nobody has it mounted. */
static bool mount_full(char **words)
{
    close_files();
    faults_disarm();
    full_disk_free();
    faults_mend();
    world_insist((struct call){.verb = DO_UNMOUNT}, "G3: unmount fails");
    check_published("G3: after unmount, the store differs");
    limit_store(0);
    if (word_is(words[0], "state"))
        world_start_writer(world.writer, "takeover");
    else
        world_change_machine("takeover");
    world_insist((struct call){.verb = DO_STATUS}, "G11: status fails");
    return true;
}

/* Unlike the step "snapshot", it leaves the trouble as it is. */
static bool drop_snapshot(char **words)
{
    struct snapshot *snapshot = &world.snapshots[word_is(words[0], snapshot_name(1))];
    if (snapshot->state == SNAPSHOT_UNSURE)
        check_snapshots(false);
    NEED(world.trouble == TROUBLE_FULL &&
         (snapshot->state == SNAPSHOT_PRESENT || snapshot->state == SNAPSHOT_GOING));
    snapshot->state = SNAPSHOT_GOING;
    world_ask((struct call){DO_SNAPSHOT, words[0], .number = false});
    return take_step("sync");
}

static bool expire(G_GNUC_UNUSED char **words)
{
    g_array_set_size(world.commits, 0);
    rescues_note_expiry();
    struct call call = {DO_GC, .path = "expire"};
    world.has_expired_early |= world.trouble == TROUBLE_FULL;
    if (world.trouble == TROUBLE_FULL)
        world_ask(call);
    else
        take_step("gc expire");
    return true;
}

/* For scripts: stagefs frees so many bytes by itself, or with 0 none. */
static bool expect_free(char **words)
{
    int64_t wanted = word_number(words[0]);
    for (int waited = 0; waited < LONGEST_WAIT_FOR_ROOM; waited++) {
        world_recover();
        NEED(world.trouble == TROUBLE_FULL);
        if (wanted && memory_server_room(world.server) >= wanted)
            return true;
        clock_sleep(SECOND);
    }
    REQUIRE(!wanted, "G11: no room is made on the full store");
    REQUIRE(memory_server_room(world.server) <= 0, "content is destroyed unasked");
    return true;
}

/* For scripts: the room that stagefs has made is enough. */
static bool sync_in_room(G_GNUC_UNUSED char **words)
{
    world_insist((struct call){DO_SYNC, .number = PATIENCE}, "G11: sync fails");
    check_published("G3: after sync, the store differs");
    return true;
}

/* For scripts: a mount with only the store shows the snapshot whole, or else not at all. */
static bool look_at_snapshot(char **words)
{
    struct daemon *reader = world_new_daemon();
    struct answer answer = world_mount(reader, "ro");
    REQUIRE(!answer.errnum, "G11: the full store cannot be mounted: %s", answer.message);
    answer =
        driver_call(reader, (struct call){DO_OBSERVE, .number = true,
                                          .root = path_below(STORE_META "/snapshots", words[0])});
    REQUIRE(!answer.errnum == word_is(words[1], "whole"), "the snapshot is not %s", words[1]);
    if (!answer.errnum)
        require_same(&world.snapshots[word_is(words[0], snapshot_name(1))].tree, answer.tree,
                     "G7: a snapshot differs");
    scheduler_stop(&reader->process);
    return true;
}

const struct step_kind full_store_steps[] = {
    {"fill-store", 4, "0|0|0|600|5000|100000|-100000000", fill_store},
    {"mount-full", 1, "state|store", mount_full},
    {"drop-snapshot", 16, "S1|S2", drop_snapshot},
    {"expire", 2, "", expire},
    {"expect-free", 0, "BYTES", expect_free},
    {"sync-in-room", 0, "", sync_in_room},
    {"look-at-snapshot", 0, "NAME whole|gone", look_at_snapshot},
    {0}};
