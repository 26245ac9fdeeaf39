#include "tests/core/world.h"

#include <errno.h>
#include <string.h>

#include "tests/core/disk.h"
#include "tests/core/full_disk.h"

struct world world;

struct daemon *world_new_daemon(void)
{
    static unsigned count;
    struct daemon *daemon = g_new0(struct daemon, 1);
    daemon->state = g_strdup_printf(RUN_DIRECTORY "/state-%u", ++count);
    return daemon;
}

struct answer world_mount(struct daemon *daemon, const char *options)
{
    world.has_own_marker |= strstr(world.options, "marker=" OWN_MARKER) != NULL;
    daemon->server = world.server;
    daemon->plan = faults_plan(daemon);
    return driver_call(
        daemon, (struct call){DO_MOUNT, .path = g_strjoin(",", world.options, options, NULL)});
}

static struct daemon *with_state_of(const struct daemon *old, bool power_cut)
{
    struct daemon *daemon = g_new0(struct daemon, 1);
    daemon->state = old->state;
    disk_recover(daemon->state, power_cut);
    return daemon;
}

/* A fault may hit the start too, and with bad luck it is stopped in the midst of its recovery. */
void world_start_writer(struct daemon *daemon, const char *options)
{
    for (;;) {
        daemon->was_hit = false;
        if (world.has_bad_luck && scheduler_random(2))
            daemon->process.points_left = 1 + scheduler_random(scheduler_random(2) ? 100 : 1000);
        struct answer answer = world_mount(world.writer = daemon, options);
        daemon->process.points_left = 0;
        if (!answer.errnum)
            return;
        REQUIRE(answer.errnum == STOPPED || daemon->was_hit, "G7: the volume cannot be mounted: %s",
                answer.message);
        run_note("# the start has failed: %s", answer.message);
        bool is_lost = answer.errnum == STOPPED && world.fate >= FATE_FORGET &&
                       (g_str_equal(options, "takeover") ||
                        (world.history->len == 1 && !world.model.clone.id));
        if (is_lost)
            late_puts_spare_successor();
        daemon = is_lost ? world_new_daemon() : with_state_of(daemon, world.is_in_power_cut);
        options = is_lost ? "takeover" : options;
        world.model.clone.id = is_lost ? 0 : world.model.clone.id;
    }
}

void world_change_machine(const char *options)
{
    late_puts_spare_successor();
    world.model.clone.id = 0;
    world_start_writer(world_new_daemon(), options);
}

void world_drop_follower(void)
{
    struct daemon *follower = g_steal_pointer(&world.follower); /* the caller may be its thread */
    if (follower)
        scheduler_stop(&follower->process);
}

bool world_has_full_disk(void)
{
    return full_disk_holds(world.writer->state);
}

void world_start(uint32_t seed, const char *traits, const char *options)
{
    scheduler_start(seed);
    world.server = memory_server_new(traits);
    REQUIRE(world.server, "no store has the traits %s", traits);
    world.options = options;
    world.history = g_ptr_array_new();
    world.commits = g_array_new(FALSE, FALSE, sizeof(struct known_commit));
    world.theirs = g_hash_table_new(NULL, NULL);
    world.destroyed = g_hash_table_new(NULL, NULL);
    world_note();
}

const struct model_tree *world_latest(void)
{
    return world.history->pdata[world.history->len - 1];
}

void world_note(void)
{
    struct model_tree *sealed = model_new_tree();
    rescues_note_tree();
    EACH_NAME(name, &world.model.tree)
        if (!S_ISREG(name->mode) || name->data)
            sealed->names[sealed->count++] = *name;
    if (world.history->len > 0 && world_latest()->count == sealed->count &&
        memcmp(world_latest()->names, sealed->names, sealed->count * sizeof(struct name)) == 0)
        g_free(sealed);
    else
        g_ptr_array_add(world.history, sealed);
}

static void go_on_with(unsigned view)
{
    g_ptr_array_set_size(world.history, (int)view + 1);
    world.model.tree = *world_latest();
    rescues_note_tree();
}

static void restart(unsigned first, bool power_cut)
{
    world.is_in_power_cut = power_cut;
    world_start_writer(with_state_of(world.writer, power_cut), "");
    world.is_in_power_cut = false;
    world.fault_is_journals = false;
    faults_disarm();
    if (world.trouble == TROUBLE_ARCHIVE) { /* it meets the archive before all files are read */
        clock_sleep(2 * SECOND);
        faults_mend();
    }
    if (world.is_racing)
        return;
    go_on_with(require_one_of(world.history, power_cut ? MIN(first, world.durable) : first,
                              observe_on(world.writer, NULL, true),
                              power_cut
                                  ? "G3: a power cut leaves no prefix with all that was fsynced"
                                  : "G3: a kill leaves neither the old tree nor the new one"));
}

static void take_over(void)
{
    world_change_machine("takeover");
    struct answer answer = driver_call(world.writer, (struct call){DO_SYNC, .number = PATIENCE});
    if ((answer.errnum && world.trouble) || world.trouble == TROUBLE_ARCHIVE) {
        faults_mend();
        answer = driver_call(world.writer, (struct call){DO_SYNC, .number = PATIENCE});
    }
    REQUIRE(!answer.errnum, "G7: the successor cannot sync: %s", answer.message);
    const struct model_tree *found = observe_on(world.writer, NULL, true);
    if (world.may_have_parked)
        allow_for_refusals(found);
    go_on_with(require_one_of(world.history, 0, found, "G1: the store holds no prefix"));
    check_published("G7: after a takeover, the store differs");
}

static void check_fenced(struct daemon *old, bool was_unmounting)
{
    scheduler_continue(&old->process);
    clock_sleep(3 * SECOND);
    if (!was_unmounting) {
        /* No step makes this name. Without a change, sync would have nothing to fail for. */
        driver_call(old, (struct call){DO_MKDIR, .path = "after-takeover"});
        struct answer answer = driver_call(old, (struct call){DO_SYNC, .number = PATIENCE});
        REQUIRE(answer.is_conflict, "G9: the old writer's sync says \"%s\"", answer.message);
    }
    scheduler_stop(&old->process);
    check_published("G9: the old writer is not fenced");
}

/* Only a call that is in flight, or a power cut, leaves in doubt whether the clone is there. */
static void drop_clone(void)
{
    if (world.model.clone.id)
        driver_call(world.writer, (struct call){DO_ABORT, .number = world.model.clone.id});
    world.model.clone.id = 0;
}

/* A truncation alone leaves none. */
static bool has_new_bytes(const struct open_file *file)
{
    const struct name *name = model_find_inode(&world.model.tree, file->inode);
    if (!name || !file->is_draft)
        return false;
    size_t size, old_size;
    const char *bytes = g_bytes_get_data(file->visible, &size);
    const char *old = g_bytes_get_data(name->data ?: bytes_of_text(""), &old_size);
    while (size > 0 && !bytes[size - 1])
        size--;
    return size > old_size || (size > 0 && memcmp(bytes, old, size) != 0);
}

static bool trouble_outlasts(enum fate fate)
{
    if (world.trouble == TROUBLE_FULL || world.trouble == TROUBLE_RECORDS)
        return fate <= FATE_POWER_CUT;
    if (world.trouble == TROUBLE_ARCHIVE)
        return fate != FATE_COPY;
    return world.is_stubborn && (world.trouble == TROUBLE_NAME || world.trouble == TROUBLE_LARGE ||
                                 world.trouble == TROUBLE_KEY);
}

/* `first` is the earliest tree in the history that a mere kill may leave. */
static void recover(unsigned first, const struct call *in_flight)
{
    static const char *const names[] = {"restart", "power cut", "state lost", "store copied",
                                        "replaced"};
    enum fate fate = world.fate;
    struct daemon *old = world.writer;
    bool sets_aside =
        fate == FATE_RESTART && !in_flight &&
        (has_new_bytes(&world.model.files[1]) || has_new_bytes(&world.model.files[2]));
    run_note("# the writer has stopped: %s", names[fate]);
    world.stops++;
    world.may_stay_closed |= fate > FATE_POWER_CUT && world.may_have_parked;
    faults_disarm();
    if (!trouble_outlasts(fate))
        faults_mend();
    memset(world.model.files, 0, sizeof world.model.files);
    if (fate != FATE_RESTART)
        rescues_note_loss();
    if (fate == FATE_COPY) {
        world_drop_follower();
        late_puts_spare_successor();
        world.server = memory_server_copy(world.server);
    }
    if (fate <= FATE_POWER_CUT)
        restart(first, fate == FATE_POWER_CUT);
    else
        take_over();
    if (fate == FATE_REPLACE)
        check_fenced(old, in_flight && in_flight->verb == DO_UNMOUNT);
    if (fate == FATE_POWER_CUT || (in_flight && (in_flight->root || in_flight->verb == DO_COMMIT ||
                                                 in_flight->verb == DO_ABORT)))
        drop_clone();
    world.model.clone.is_disturbed = true;
    world_insist((struct call){.verb = DO_CHECK}, "after a stop, the journal breaks an invariant");
    REQUIRE(!sets_aside || driver_call(world.writer, (struct call){.verb = DO_STATUS}).set_aside,
            "G2: nothing is set aside of an interrupted write");
}

bool world_recover(void)
{
    bool stopped = world.writer->process.stopped;
    if (stopped)
        recover(world.history->len - 1, NULL);
    return stopped;
}

struct answer world_ask(struct call call)
{
    struct answer answer = driver_call(world.writer, call);
    if (answer.errnum == STOPPED)
        recover(world.history->len - 1, &(struct call){.verb = call.verb});
    return answer;
}

struct answer world_insist(struct call call, const char *what)
{
    for (unsigned round = 0;; round++) {
        unsigned refusals = world.refusals;
        bool was_armed = world.calls < world.fault_at;
        struct answer answer = world_ask(call);
        if (!answer.errnum)
            return answer;
        /* gc makes its own requests once, and tells the user to try again. That is in vain until
         * the publisher has ended its pause after the failure. */
        if (call.verb == DO_GC && was_armed && world.calls >= world.fault_at) {
            clock_sleep(5 * SECOND);
            continue;
        }
        REQUIRE(round < 5 && (answer.errnum == STOPPED || refusals != world.refusals), "%s: %s",
                what, answer.message);
    }
}

struct change *world_begin(void)
{
    struct change *change = g_new(struct change, 1);
    *change = (struct change){world.model, world.history->len, false, false};
    return change;
}

static void undo(const struct change *before)
{
    world.model = before->model;
    g_ptr_array_set_size(world.history, (int)before->views);
}

bool world_change(struct change *taken, struct call call, struct answer *result)
{
    g_autofree struct change *before = taken;
    unsigned refusals = world.refusals;
    if (before->must_be_refused || world.writer->process.stopped)
        undo(before);
    if (world_recover())
        return false;
    world_note();
    if (world.history->len > before->views &&
        (call.verb == DO_APPLY || call.verb == DO_COMMIT || call.verb == DO_RESTORE ||
         call.verb == DO_PROMOTE || call.verb == DO_INBOX))
        refusals_note_transaction();
    bool was_armed = world.calls < world.fault_at;
    struct answer answer = driver_call(world.writer, call);
    /* restore asks for each record once, as gc does. */
    before->may_be_refused |= call.verb == DO_RESTORE && was_armed && world.calls >= world.fault_at;
    before->may_be_refused |=
        answer.errnum == ENOSPC && call.verb != DO_DELETE && world_has_full_disk();
    before->may_be_refused |= answer.errnum == ENOSPC && world.may_fill_cache;
    if (result)
        *result = answer;
    if (answer.errnum == STOPPED) {
        world.model.clone = before->model.clone;
        recover(before->views - 1, &call);
        return false;
    }
    if (!answer.errnum) {
        REQUIRE(!before->must_be_refused, "G1: it was not refused");
        return true;
    }
    REQUIRE(before->must_be_refused || before->may_be_refused || refusals != world.refusals,
            "it fails for no reason: %s", answer.message);
    run_note("# refused: %s", answer.message);
    if (call.verb == DO_WRITE || call.verb == DO_FSYNC || call.verb == DO_CLOSE ||
        (call.verb == DO_LINK && world.history->len > before->views + 1)) {
        /* POSIX leaves open how much of it was done, and a kill leaves only what was sealed. */
        scheduler_stop(&world.writer->process);
        world.fate = FATE_RESTART;
        recover(before->views - 1, &call);
    } else {
        undo(before);
    }
    return false;
}

static void await_follower(void)
{
    char *difference = "";
    for (int round = 0; difference; round++) {
        REQUIRE(round < 20, "G9: the follower does not catch up%s", difference);
        clock_sleep(round ? SECOND : 0);
        if (!world.follower) /* a late request has ended it */
            return;
        struct answer answer = driver_call(world.follower, (struct call){DO_OBSERVE, .number = 1});
        difference = answer.errnum ? g_strconcat(": ", answer.message, NULL)
                                   : model_compare(world_latest(), answer.tree, NULL);
    }
}

void world_settle(void)
{
    faults_mend();
    unsigned harms = late_puts_harms();
    world_insist((struct call){DO_SYNC, .number = PATIENCE}, "G3: sync fails");
    REQUIRE(late_puts_are_undone(harms), "G3: after sync, a late request is not undone");
    check_published("G3: after sync, the store differs");
    unsigned stops = world.stops;
    struct answer status = world_insist((struct call){.verb = DO_STATUS}, "status fails");
    REQUIRE(!status.conflicts || g_hash_table_size(world.destroyed),
            "G6: status tells of a conflict or a loss, although nobody else has written");
    if (stops == world.stops)
        g_array_append_val(world.commits, ((struct known_commit){status.number, world_latest()}));
    if (world.follower)
        await_follower();
}
