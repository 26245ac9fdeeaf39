/* Decides what happens to each store call, and lets it take time. */
#include <sqlite3.h>
#include <string.h>

#include "base/path.h"
#include "journal/places.h"
#include "tests/core/world.h"

static char *refused_rename;

void faults_arm(enum fault fault, enum fate fate, int64_t nth)
{
    world.fault = fault, world.fate = fate, world.fault_at = nth, world.calls = 0;
    world.fault_needs_real_name = false;
    refused_rename = NULL;
}

bool faults_hit_only_puts(enum fault fault)
{
    return fault == FAULT_CUT || fault == FAULT_LATE;
}

void faults_disarm(void)
{
    if (!world.fault_is_journals) /* that one waits for the next start too */
        world.fault_at = 0;
    world.writer->process.points_left = 0;
    refused_rename = NULL;
}

void faults_mend(void)
{
    if (world.trouble == TROUBLE_ARCHIVE)
        memory_server_restore(world.server);
    world.trouble = TROUBLE_NONE;
    memory_server_lift_limit(world.server);
}

bool faults_in_outage(void)
{
    return world.trouble == TROUBLE_OUTAGE && clock_steady() < world.outage_ends;
}

static bool is(const struct store_call *call, const char *name)
{
    return g_str_equal(call->name, name);
}

static bool touches(const struct store_call *call, const char *part)
{
    return strstr(call->key, part) || strstr(call->other, part);
}

static bool only_reads(const struct store_call *call)
{
    return is(call, "stat") || is(call, "list") || is(call, "get");
}

static void halt_if_due(const struct store_call *call)
{
    if (!world.halts_at || only_reads(call) ||
        !path_within(is(call, "copy") ? call->other : call->key, world.halts_at))
        return;
    world.halts_at = NULL;
    world.trouble = TROUBLE_CHANGES;
}

static enum fault lasting_fault(const struct store_call *call)
{
    bool stages = is(call, "put") && path_within(call->key, STORE_STAGE);
    const char *target = is(call, "rename") || is(call, "copy")         ? call->other
                         : is(call, "put") || is(call, "upload_finish") ? call->key
                                                                        : "";
    switch (world.trouble) {
    case TROUBLE_OUTAGE:
        return faults_in_outage() ? FAULT_FAIL : FAULT_NONE;
    case TROUBLE_NAME:
        return strstr(target, REFUSED_NAME) ? FAULT_REFUSE : FAULT_NONE;
    case TROUBLE_STAGING:
        return stages ? FAULT_REFUSE : FAULT_NONE;
    case TROUBLE_ROOM:
        return stages ? FAULT_FULL : FAULT_NONE;
    case TROUBLE_LARGE:
        return stages && call->size >= REFUSED_SIZE ? FAULT_FULL : FAULT_NONE;
    case TROUBLE_KEY:
        return touches(call, UNSPELLABLE) ? FAULT_REFUSE : FAULT_NONE;
    case TROUBLE_FAILING:
        return strstr(target, REFUSED_NAME) || touches(call, UNSPELLABLE) ? FAULT_FAIL : FAULT_NONE;
    case TROUBLE_DROPPED:
        return stages && call->size >= REFUSED_SIZE ? FAULT_FAIL : FAULT_NONE;
    case TROUBLE_PUTS:
        return call->size > 100 || is(call, "copy") ? FAULT_FAIL : FAULT_NONE;
    case TROUBLE_RECORDS:
        return path_within(target, STORE_META "/log") ? FAULT_FAIL : FAULT_NONE;
    case TROUBLE_LOG:
        return touches(call, STORE_META "/log") ? FAULT_FAIL : FAULT_NONE;
    case TROUBLE_CHANGES:
        return only_reads(call) ? FAULT_NONE : FAULT_FAIL;
    default:
        return FAULT_NONE;
    }
}

/* A refusal holds for one more try of the same rename, which the publisher makes at once. */
static enum fault single_fault(const struct store_call *call)
{
    g_autofree char *rename =
        is(call, "rename") ? g_strjoin(" ", call->key, call->other, NULL) : NULL;
    bool counts = !world.fault_is_journals &&
                  (world.fault == FAULT_LATE ? late_puts_can_take(call)
                                             : is(call, "put") || world.fault != FAULT_CUT);
    if (counts && ++world.calls == world.fault_at) {
        run_note("# the fault hits %s %s %s", call->name, call->key, call->other);
        refused_rename = world.fault == FAULT_REFUSE ? g_steal_pointer(&rename) : NULL;
        return world.fault;
    }
    if (world.refused_call && is(call, world.refused_call) &&
        !path_within(call->key, STORE_META "/log"))
        return world.refused_call = NULL, FAULT_REFUSE;
    if (!rename || g_strcmp0(rename, refused_rename) != 0)
        return FAULT_NONE;
    refused_rename = NULL;
    return FAULT_REFUSE;
}

static void travel(void)
{
    clock_sleep(scheduler_random(scheduler_random(32) ? 2 * MILLISECOND : 40 * MILLISECOND));
}

/* A put that got no answer may arrive at any later time, and replace what has been checked. */
static void check_name_is_unused(const struct store_call *call, enum fault fault)
{
    static char *unanswered;
    REQUIRE(!is(call, "put") || !path_within(call->key, STORE_STAGE) ||
                touches(call, "/gathered-") || !late_puts_aim_at(call->key),
            "G4: a late put may still reach %s", call->key);
    if (!is(call, "put") || !store_has(call->store, STORE_DIRECTORIES) ||
        call->size < REFUSED_SIZE || g_str_has_suffix(call->key, "-checkpoint"))
        return;
    REQUIRE(g_strcmp0(call->key, unanswered) != 0, "G4: an earlier put may still reach %s",
            call->key);
    if (fault == FAULT_FAIL || fault == FAULT_LOSE)
        unanswered = g_strdup(call->key);
}

static void check_real_name(const struct store_call *call)
{
    const char *key = is(call, "copy") ? call->other : call->key;
    REQUIRE(!memory_server_has(world.server, MEMORY_BENDS_PATHS) || only_reads(call) ||
                !(g_str_has_suffix(key, ".") || strstr(key, "./")),
            "the server may drop a dot of %s", key);
    if (path_within(call->key, STORE_META) || strstr(call->key, SCRATCH_PREFIX))
        return;
    REQUIRE(!store_has(call->store, STORE_DIRECTORIES | STORE_WRITES_IN_PLACE) ||
                !(is(call, "put") || is(call, "append")),
            "G4: %s is written under its real name", call->key);
    REQUIRE(!store_has(call->store, STORE_JOINS_BLINDLY) || !is(call, "upload_begin"),
            "G6: %s would be replaced without a condition", call->key);
}

static enum fault before(void *daemon, const struct store_call *call)
{
    travel();
    if (((struct daemon *)daemon)->distance)
        clock_sleep(((struct daemon *)daemon)->distance);
    scheduler_trace(call->name, strlen(call->name));
    scheduler_trace(call->key, strlen(call->key));
    halt_if_due(call);
    enum fault fault = daemon == world.writer
 ? single_fault(call) ?: logins_fault(call->store) ?: lasting_fault(call) : FAULT_NONE;
    int64_t now = clock_steady(); /* also in silence, since a reading moves the clock */
    if (run_is_verbose())
        run_note("#   %.3f %s: %s %s %s%s", (double)now / SECOND,
                 path_name(((struct daemon *)daemon)->state), call->name, call->key, call->other,
                 fault ? " (fault)" : "");
    check_real_name(call);
    check_name_is_unused(call, fault);
    if (fault || world.stops || ((struct daemon *)daemon)->was_hit)
        late_puts_note_deletion(call);
    ((struct daemon *)daemon)->was_hit |= fault != FAULT_NONE;
    world.refusals += fault == FAULT_LOGIN; /* which must park nothing */
    if (fault == FAULT_REFUSE || fault == FAULT_FULL)
        world.refusals++, world.may_have_parked = true;
    world.may_have_parked |=
        fault && (world.trouble == TROUBLE_FAILING || world.trouble == TROUBLE_DROPPED);
    world.may_have_deleted_early |= fault == FAULT_FULL;
    world.failed_reads += fault && world.trouble == TROUBLE_FAILING && is(call, "get");
    return fault;
}

static void after(void *daemon, const struct store_call *call)
{
    late_puts_follow(call);
    bool was_full = memory_server_take_refusals(world.server);
    if (memory_server_take_archive_refusals(world.server) || was_full) {
        ((struct daemon *)daemon)->was_hit = true;
        world.refusals++, world.may_have_parked = true;
        world.may_have_deleted_early |= was_full;
    }
    if (!only_reads(call))
        check_direct_reader(call);
    if (call->fault == FAULT_DIE)
        scheduler_stop(&((struct daemon *)daemon)->process);
    travel();
}

static bool carries(void *daemon, size_t size)
{
    bool is_cut = daemon == world.writer && faults_in_outage();
    ((struct daemon *)daemon)->was_hit |= is_cut;
    world.bytes_sent += is_cut ? 0 : (int64_t)size;
    return !is_cut;
}

struct fault_plan faults_plan(struct daemon *daemon)
{
    return (struct fault_plan){before, after, daemon, carries, late_puts_add};
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(sqlite3_step) __real_sqlite3_step, __wrap_sqlite3_step;
int __wrap_sqlite3_step(sqlite3_stmt *statement)
{
    if (!world.fault_is_journals || ++world.calls != world.fault_at)
        return __real_sqlite3_step(statement);
    run_note("# the fault hits %.90s", sqlite3_sql(statement));
    world.writer->was_hit = true;
    world.refusals++;
    return SQLITE_IOERR;
}
/* NOLINTEND(bugprone-reserved-identifier) */
