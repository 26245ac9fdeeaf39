/* A snapshot is the tree of the commit that takes it in. So the task stays until there is such a
 * commit, and withdraws the snapshot if it cannot: a later tree would be another one. */
#include "ops/snapshots.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "fs/batch.h"
#include "journal/notices.h"
#include "journal/queries.h"
#include "journal/snapshots.h"

/* Also the directories that these listings find. */
static struct error *list_everything(const struct task *task)
{
    for (bool first = true;; first = false) {
        journal_enter(task->journal);
        g_autoptr(GArray) directories =
            first ? directories_all(task->journal) : tree_unlisted_below(task->journal, ROOT_INO);
        TRY(journal_leave(task->journal, NULL));
        if (directories->len == 0)
            return NULL;
        TRY(listings_complete(task->listings, (int64_t *)directories->data, directories->len));
    }
}

struct hashing {
    const struct task *task;
    GArray *inodes;
};

static struct error *hash_file(void *context, size_t index)
{
    const struct hashing *hashing = context;
    const struct task *task = hashing->task;
    struct node node;
    struct version version;
    g_autoptr(GBytes) sums = NULL;
    TRY(task_check(hashing->task));
    journal_enter(task->journal);
    node_get(task->journal, g_array_index(hashing->inodes, int64_t, index), &node);
    g_autofree char *path = node.nlink ? tree_path(task->journal, node.ino) : NULL;
    TRY(journal_leave(task->journal, NULL));
    if (!path)
        return NULL;
    TRY(error_wrap(content_fingerprint(task->content, node.version, &version, &sums), "read /%s",
                   path));
    journal_enter(task->journal);
    dirty_mark(task->journal, node.ino); /* so that a record has the hash */
    return journal_leave(task->journal, NULL);
}

/* Without its hash, a file is known only by a stamp, which a copy of the store does not keep. */
static struct error *hash_found_files(const struct task *task)
{
    journal_enter(task->journal);
    g_autoptr(GArray) inodes = files_never_read(task->journal);
    TRY(journal_leave(task->journal, NULL));
    return task_for(task, inodes->len, hash_file, &(struct hashing){task, inodes});
}

/* A snapshot shares the live files, which an outside writer may have changed since they were last
 * listed. */
static struct error *catch_up_with_store(void *task)
{
    TRY(list_everything(task));
    return hash_found_files(task);
}

/* Fails unless a record has taken the snapshot in. */
static struct error *await_record(const struct task *task, const struct operation *asked,
                                  int64_t *id)
{
    struct journal *journal = task->journal;
    AUTO_ERROR *publishing = task_publish(task);
    AUTO_OPERATION now = {0};
    journal_enter(journal);
    operation_get(journal, asked->id, NULL, &now);
    bool withdrawn =
        now.last_event && snapshot_withdraw(journal, now.last_event,
                                            publishing ? publishing->message : "the store is down");
    TRY(journal_leave(journal, NULL));
    if (now.last_event && !withdrawn)
        return NULL;
    TRY(content_flush(task->content));
    *id = 0;
    if (!withdrawn)
        return error_new(ERROR_PERMANENT, "%s", now.cause);
    return publishing ? g_steal_pointer(&publishing) : error_posix(EIO);
}

/* A commit can find that content has vanished from the store. If that is so for any commit since
 * the event `began`, the snapshot lacks a file that the mount showed when it was asked for. */
static struct error *delete_unless_whole(const struct task *task, const char *name,
                                         const struct operation *asked, int64_t began, int64_t *id)
{
    AUTO_OPERATION deletion = {.kind = g_strdup("snapshot")};
    journal_enter(task->journal);
    g_autofree char *gap = snapshot_describe_gap(task->journal, asked->last_event);
    g_autofree char *lost = gap ? NULL : notice_of_loss(task->journal, began);
    if (lost)
        gap = g_strconcat("the store has lost the content of ", lost, NULL);
    if (gap)
        snapshot_fail_operation(task->journal, asked->last_event, gap);
    TRY(journal_leave(task->journal, NULL));
    if (!gap)
        return NULL;
    TRY(fs_snapshot(task->fs, &task->actor, name, false, &deletion));
    TRY(content_flush(task->content));
    *id = 0;
    log_error(LOG_INFO, task_publish(task));
    return error_new(ERROR_PERMANENT, "%s", gap);
}

static struct error *check_name(const char *name)
{
    return name && path_name_is_safe(name) && name[strspn(name, "0123456789")]
               ? NULL
               : error_new(ERROR_USAGE, "a snapshot's name is a file name, and not a number, which "
                                        "would mean a commit");
}

static struct error *ask(const struct task *task, const char *name, bool create,
                         struct operation *operation, int64_t *id)
{
    TRY(task_announce(task, operation));
    TRY(fs_snapshot(task->fs, &task->actor, name, create, operation));
    *id = operation->id;
    return NULL;
}

static struct error *create(const struct task *task, const char *name, int64_t *id)
{
    AUTO_OPERATION operation = {.kind = g_strdup("snapshot")};
    journal_enter(task->journal);
    int64_t began = event_last(task->journal);
    TRY(journal_leave(task->journal, NULL));
    if (!task->read_only) {
        /* Whether a file that the store refuses stands in the way is for the commit to say. */
        TRY(error_ignore(task_publish(task), ERROR_PERMANENT));
        TRY(task_persist(task, catch_up_with_store, (void *)task));
    }
    TRY(ask(task, name, true, &operation, id));
    TRY(await_record(task, &operation, id));
    return delete_unless_whole(task, name, &operation, began, id);
}

static struct error *as_final(struct error *error)
{
    return error_is(error, ERROR_RETRYABLE) ? error_reclassify(error, ERROR_PERMANENT) : error;
}

struct error *snapshot_create(const struct task *task, const char *name, int64_t *id)
{
    *id = 0;
    TRY(check_name(name));
    struct error *error = create(task, name, id);
    return *id ? error : error_wrap(as_final(error), "no snapshot was made");
}

struct error *snapshot_delete(const struct task *task, const char *name, int64_t *id)
{
    AUTO_OPERATION operation = {.kind = g_strdup("snapshot")};
    TRY(check_name(name) ?: as_final(ask(task, name, false, &operation, id)));
    return task_conclude(task, &operation, id);
}
