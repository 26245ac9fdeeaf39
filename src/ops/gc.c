#include "ops/gc.h"

#include <inttypes.h>

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/checkpoint.h"
#include "journal/queries.h"
#include "journal/rescues.h"
#include "journal/timeline.h"
#include "ops/replay.h"

/* Gives 0 if there is nothing to prune. A snapshot is restored from its commit, and what a killed
 * writer replaced from its event, so those stay. */
static struct error *choose_base(const struct task *task, int64_t age, json_t *changes,
                                 int64_t *commit)
{
    struct journal *journal = task->journal;
    journal_enter(journal);
    int64_t snapshot = oldest_snapshot_commit(journal), base = checkpoint_base(journal).commit;
    *commit = commit_up_to(journal,
                           age ? timeline_position(journal, clock_wall() - age).surely : INT64_MAX);
    if (snapshot && *commit >= snapshot)
        *commit = snapshot - 1;
    int64_t rescue = oldest_rescue_commit(journal);
    if (rescue && *commit >= rescue)
        *commit = rescue - 1;
    if (*commit <= base)
        *commit = 0;
    g_autofree char *name =
        g_strdup_printf("the records of commits %" PRId64 " to %" PRId64, base + 1, *commit);
    if (*commit)
        changes_add(changes, "unneeded", name);
    return journal_leave(journal, NULL);
}

/* What the store has refused holds up no deletion and no announcement, and is for sync to report.
 */
static struct error *publish_past_parked(const struct task *task)
{
    AUTO_ERROR *error = task_publish(task);
    g_autofree char *problem = publisher_status(task->publisher).problem;
    if (!error_is(error, ERROR_PERMANENT) || problem)
        return g_steal_pointer(&error);
    journal_enter(task->journal);
    bool any_parked = parked_count(task->journal) > 0;
    TRY(journal_leave(task->journal, NULL));
    return any_parked ? NULL : g_steal_pointer(&error);
}

/* The present needs no replay, so it can also replace a base that the store has damaged. */
static struct error *write_base(const struct task *task, int64_t commit)
{
    AUTO_PAST past = {0};
    AUTO_ERROR *error = publisher_write_checkpoint(task->publisher, task->journal, commit);
    if (!error_is(error, ERROR_UNPUBLISHED))
        return g_steal_pointer(&error);
    TRY(past_open(task->journal, task->store, commit, task->observer, &past));
    return publisher_write_checkpoint(task->publisher, past.journal, commit);
}

/* Something may come between, such as the announcement of a checkpoint that was being made. */
static struct error *write_checkpoint(const struct task *task)
{
    for (int round = 0;; round++) {
        AUTO_ERROR *error = publisher_write_checkpoint(task->publisher, task->journal, 0);
        if (error && (!error_is(error, ERROR_UNPUBLISHED) || round == 4))
            return g_steal_pointer(&error);
        TRY(publish_past_parked(task));
        if (!error)
            return NULL;
    }
}

/* Gives up what `expire` asks for, too. */
static struct error *list_garbage(const struct task *task, const struct gc_options *options,
                                  json_t *changes)
{
    g_autoptr(GPtrArray) garbage = NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    TRY(publisher_find_garbage(task->publisher, options->any_writer, &garbage));
    if (options->expire)
        TRY(publisher_expire(task->publisher, options->within, options->dry_run, garbage));
    FOR_EACH(char, name, garbage)
        if (g_hash_table_add(seen, name))
            changes_add(changes, "unneeded", name);
    return NULL;
}

struct error *gc_run(const struct task *task, const struct gc_options *options, json_t *changes)
{
    int64_t base = 0;
    if (task->read_only)
        return error_new(ERROR_READ_ONLY, "only the writer's mount can change the store");
    TRY(list_garbage(task, options, changes));
    if (!options->dry_run) {
        publisher_plan_sweep(task->publisher, options->any_writer);
        TRY(publish_past_parked(task));
    }
    if (options->prune)
        TRY(choose_base(task, options->history, changes, &base));
    if (options->dry_run)
        return NULL;
    if (base) {
        TRY(write_base(task, base));
        TRY(publish_past_parked(task));
    }
    TRY(options->checkpoint ? write_checkpoint(task) : NULL);
    return publisher_check_swept(task->publisher);
}
