#include "ops/proof.h"

#include "base/meter.h"
#include "base/scope.h"
#include "format/lines.h"
#include "journal/record.h"
#include "ops/inventory.h"
#include "ops/obstacles.h"
#include "publish/verify.h"
#include "remote/retry.h"
#include "tree/permissions.h"

#define REPORT_INTERVAL (250 * MILLISECOND)

struct proof {
    const struct task *task;
    const char *base;
    json_t *inventory;
    int64_t since;
    bool all_published, presence;
    int64_t total;                  /* the bytes of its files */
    atomic_llong read, next_report; /* which is NEVER while a thread makes one */
};

/* The first report only tells, so that a short check ends whatever the deadline. */
static struct error *count_read_back(void *context, int64_t bytes)
{
    struct proof *proof = context;
    long long read = atomic_fetch_add(&proof->read, bytes) + bytes, due = proof->next_report;
    if (clock_steady() < due || !atomic_compare_exchange_strong(&proof->next_report, &due, NEVER))
        return NULL;
    json_t *report = json_pack("{ss sI sI}", "doing", "reading back", "done", read, "total",
                               (json_int_t)proof->total);
    struct error *error = observer_tell(proof->task->observer, "progress", report)
                              ?: (due ? task_check(proof->task) : NULL);
    proof->next_report = error ? 1 : clock_steady() + REPORT_INTERVAL;
    return error_recode(error, ERROR_TIMED_OUT); /* which is not tried again */
}

static struct error *check_file(struct proof *proof, const char *path, const char *sha256)
{
    const struct meter *outer = meter_bind(&(struct meter){count_read_back, proof});
    struct error *error =
        verify_published(proof->task->remote, proof->task->guest, path, sha256, proof->since);
    meter_bind(outer);
    return error_is(error, ERROR_DAMAGED) ? error_recode(error, ERROR_TARGET_CHANGED) : error;
}

/* A directory or a symbolic link may exist only in a record, so its commit must be done. */
static struct error *check_recorded(struct journal *journal, const struct guest *guest,
                                    const char *path)
{
    struct record_head head;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    int64_t ino = tree_resolve(journal, path);
    g_autoptr(GArray) waiting = backlog_inodes(journal);
    bool recorded = ino && head.state == RECORD_DONE;
    for (unsigned i = 0; i < waiting->len; i++)
        recorded &= g_array_index(waiting, int64_t, i) != ino;
    struct error *error = check_way(journal, guest, path, WAY_TO_LOOK);
    return journal_leave(
        journal,
        error || recorded ? error : error_new(ERROR_NOT_ON_STORE, "/%s is not on the store", path));
}

static struct error *prove_item(void *context, size_t index)
{
    struct proof *proof = context;
    struct remote *remote = proof->task->remote;
    const char *wrong = NULL;
    json_t *item = json_array_get(proof->inventory, index);
    g_autofree char *path = inventory_path(proof->base, item);
    struct sha256 hash = field_hash((struct fields){item, &wrong}, "hash");
    if (*path && !path_is_safe(path))
        return error_new(ERROR_USAGE, "the request has no valid path");
    if (proof->presence)
        return *hash.hex ? verify_still_present(remote, proof->task->guest, path, hash.hex) : NULL;
    if (*hash.hex)
        return check_file(proof, path, hash.hex);
    return proof->all_published ? NULL
                                : check_recorded(proof->task->journal, proof->task->guest, path);
}

struct error *prove_present(const struct task *task, const char *base, json_t *inventory)
{
    return task_for(task, json_array_size(inventory), prove_item,
                    &(struct proof){task, base, inventory, .presence = true});
}

/* Takes the publisher's answer, which keeps its code. */
static struct error *word_delay(const struct task *task, const char *base, struct error *answer)
{
    AUTO_ERROR *problem = publisher_problem(task->publisher);
    const char *subject = problem ? error_subject(problem) : NULL;
    g_autofree char *text = obstacle_describe(task, base, "cannot be checked on the store yet",
                                              problem, subject && path_within(subject, base));
    return error_reword(answer, "%s", text);
}

/* For what the store lacks, although the publisher has done all it can. Takes the error. */
static struct error *explain_absence(const struct task *task, const char *base, struct error *error)
{
    journal_enter(task->journal);
    g_autoptr(GPtrArray) parked = parked_list(task->journal, -1);
    error_free(journal_leave(task->journal, NULL));
    FOR_EACH(struct parked, item, parked)
        if (path_within(item->path, base) || path_within(base, item->path))
            return error_first(obstacle_of_parked(task, item), error);
    return word_delay(task, base, error_reclassify(error, ERROR_RETRYABLE));
}

/* Reading a file back may be answered from the store's memory, so a flush ends the proof. */
struct error *prove_stored(const struct task *task, const char *base, json_t *inventory,
                           int64_t since)
{
    AUTO_ERROR *end = NULL;
    AUTO_ERROR *publishing = task_await_store(task, &end);
    if (end)
        return error_wrap(word_delay(task, base, error_copy(end)), "%s", end->message);
    if (publishing && !error_is(publishing, ERROR_PERMANENT))
        return word_delay(task, base, g_steal_pointer(&publishing));
    struct proof proof = {task,
                          base,
                          inventory,
                          since,
                          .all_published = !publishing,
                          .total = inventory_bytes(inventory)};
    struct retry flush = {task->remote, .kind = RETRY_PLAIN};
    struct error *error = NULL;
    /* A flush that has failed may have lost what was checked, so the checks are made again too. */
    while (retry_next(&flush)) {
        error = task_for(task, json_array_size(inventory), prove_item, &proof);
        flush.error = error ? NULL : store_flush(task->store);
    }
    if (!error)
        return error_wrap(flush.error, "flush /%s", base);
    return error_is(error, ERROR_NOT_ON_STORE) ? explain_absence(task, base, error) : error;
}
