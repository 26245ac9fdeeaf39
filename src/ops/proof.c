#include "ops/proof.h"

#include "format/lines.h"
#include "journal/record.h"
#include "ops/inventory.h"
#include "publish/verify.h"
#include "remote/retry.h"

struct proof {
    const struct task *task;
    const char *base;
    json_t *inventory;
    int64_t since;
    bool all_published, presence;
};

/* A directory or a symbolic link may exist only in a record, so its commit must be done. */
static struct error *check_recorded(struct journal *journal, const char *path)
{
    struct record_head head;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    int64_t ino = tree_resolve(journal, path);
    g_autoptr(GArray) waiting = backlog_inodes(journal);
    bool recorded = ino && head.state == RECORD_DONE;
    for (unsigned i = 0; i < waiting->len; i++)
        recorded &= g_array_index(waiting, int64_t, i) != ino;
    return journal_leave(
        journal, recorded ? NULL : error_new(ERROR_NOT_ON_STORE, "/%s is not on the store", path));
}

static struct error *prove_item(void *context, size_t index)
{
    const struct proof *proof = context;
    struct remote *remote = proof->task->remote;
    const char *wrong = NULL;
    json_t *item = json_array_get(proof->inventory, index);
    g_autofree char *path = inventory_path(proof->base, item);
    struct sha256 hash = field_hash((struct fields){item, &wrong}, "hash");
    if (*path && !path_is_safe(path))
        return error_new(ERROR_USAGE, "the request has no valid path");
    if (proof->presence)
        return *hash.hex ? verify_still_present(remote, path, hash.hex) : NULL;
    if (*hash.hex)
        return verify_published(remote, path, hash.hex, proof->since);
    return proof->all_published ? NULL : check_recorded(proof->task->journal, path);
}

struct error *prove_present(const struct task *task, const char *base, json_t *inventory)
{
    return task_for(task, json_array_size(inventory), prove_item,
                    &(struct proof){task, base, inventory, .presence = true});
}

/* Reading a file back may be answered from the store's memory, so a flush ends the proof. */
struct error *prove_stored(const struct task *task, const char *base, json_t *inventory,
                           int64_t since)
{
    AUTO_ERROR *publishing = task_publish(task);
    if (publishing && !error_is(publishing, ERROR_PERMANENT))
        return g_steal_pointer(&publishing);
    struct proof proof = {task, base, inventory, since, .all_published = !publishing};
    struct retry flush = {task->remote, .kind = RETRY_PLAIN};
    struct error *error = NULL;
    /* A flush that has failed may have lost what was checked, so the checks are made again too. */
    while (retry_next(&flush)) {
        error = task_for(task, json_array_size(inventory), prove_item, &proof);
        flush.error = error ? NULL : store_flush(task->store);
    }
    if (!error)
        return error_wrap(flush.error, "flush /%s", base);
    if (!error_is(error, ERROR_NOT_ON_STORE))
        return error;
    return publishing ? error_first(g_steal_pointer(&publishing), error)
                      : error_reclassify(error, ERROR_RETRYABLE);
}
