/* Making and deleting snapshots.
 *
 * A snapshot is the tree of the commit that takes it in. So the request stays until there is such a
 * commit, and withdraws the snapshot if it cannot: a later tree would be another one. */
#include "journal/snapshots.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/pool.h"
#include "control/request.h"
#include "fs/batch.h"
#include "journal/backlog.h"
#include "journal/queries.h"

/* Also the directories that these listings find. */
static struct error *list_everything(const struct volume *volume)
{
    for (bool first = true;; first = false) {
        journal_enter(volume->journal);
        g_autoptr(GArray) directories = first ? directories_all(volume->journal)
                                              : tree_unlisted_below(volume->journal, ROOT_INO);
        TRY(journal_leave(volume->journal, NULL));
        if (directories->len == 0)
            return NULL;
        TRY(listings_complete(volume->listings, (int64_t *)directories->data, directories->len));
    }
}

struct hashing {
    struct request *request;
    GArray *inodes;
};

static struct error *hash_file(void *context, size_t index)
{
    const struct hashing *hashing = context;
    const struct volume *volume = hashing->request->volume;
    struct node node;
    struct version version;
    g_autoptr(GBytes) sums = NULL;
    TRY(request_check(hashing->request));
    journal_enter(volume->journal);
    node_get(volume->journal, g_array_index(hashing->inodes, int64_t, index), &node);
    g_autofree char *path = node.nlink ? tree_path(volume->journal, node.ino) : NULL;
    TRY(journal_leave(volume->journal, NULL));
    if (!path)
        return NULL;
    TRY(error_wrap(content_fingerprint(volume->content, node.version, &version, &sums), "read /%s",
                   path));
    journal_enter(volume->journal);
    dirty_mark(volume->journal, node.ino); /* so that a record has the hash */
    return journal_leave(volume->journal, NULL);
}

/* Without its hash, a file is known only by a stamp, which a copy of the store does not keep. */
static struct error *hash_found_files(struct request *request)
{
    journal_enter(request->volume->journal);
    g_autoptr(GArray) inodes = files_never_read(request->volume->journal);
    TRY(journal_leave(request->volume->journal, NULL));
    struct pool *pool = pool_new(request->volume->store->connections);
    struct error *error =
        pool_for(pool, inodes->len, hash_file, &(struct hashing){request, inodes});
    pool_free(pool);
    return error;
}

/* A snapshot shares the live files, which an outside writer may have changed since they were last
 * listed. Whether a file that the store refuses stands in the way is for the commit to say. */
static struct error *catch_up_with_store(struct request *request)
{
    TRY(error_ignore(request_publish(request), ERROR_PERMANENT));
    for (unsigned attempt = 0;; attempt++) {
        AUTO_ERROR *error = list_everything(request->volume);
        error = error ? error : hash_found_files(request);
        AUTO_ERROR *end = error_is(error, ERROR_RETRYABLE) ? request_check(request) : NULL;
        if (!error_is(error, ERROR_RETRYABLE) || end)
            return g_steal_pointer(&error);
        int64_t pause = clock_backoff(attempt);
        g_usleep(MIN(pause, SECOND) / 1000);
    }
}

/* Fails unless a record has taken the snapshot in. */
static struct error *await_record(struct request *request, const struct operation *asked)
{
    struct journal *journal = request->volume->journal;
    AUTO_ERROR *publishing = request_publish(request);
    AUTO_OPERATION now = {0};
    journal_enter(journal);
    operation_get(journal, asked->id, NULL, &now);
    bool withdrawn =
        now.last_event && snapshot_withdraw(journal, now.last_event,
                                            publishing ? publishing->message : "the store is down");
    TRY(journal_leave(journal, NULL));
    if (withdrawn) {
        TRY(content_flush(request->volume->content));
        return publishing ? g_steal_pointer(&publishing) : error_posix(EIO);
    }
    return now.last_event ? NULL : error_new(ERROR_PERMANENT, "%s", now.cause);
}

static void describe_loss(void *text, const struct event *event)
{
    if (g_str_equal(event->op, "lost") && !*(char **)text)
        *(char **)text = g_strconcat("the store has lost the content of ", event->path, NULL);
}

/* A commit can find that content has vanished from the store. If that is so for any commit since
 * the event `began`, the snapshot lacks a file that the mount showed when it was asked for. */
static struct error *delete_unless_whole(struct request *request, const char *name,
                                         const struct operation *asked, int64_t began)
{
    struct volume *volume = request->volume;
    struct actor actor = request_actor(request);
    AUTO_OPERATION deletion = {.kind = g_strdup("snapshot")};
    journal_enter(volume->journal);
    g_autofree char *gap = snapshot_describe_gap(volume->journal, asked->last_event);
    notices_visit(volume->journal, began, -1, describe_loss, &gap);
    if (gap)
        snapshot_fail_operation(volume->journal, asked->last_event, gap);
    TRY(journal_leave(volume->journal, NULL));
    if (!gap)
        return NULL;
    TRY(fs_snapshot(volume->fs, &actor, name, false, &deletion));
    TRY(content_flush(volume->content));
    error_free(request_publish(request));
    return error_new(ERROR_PERMANENT, "%s", gap);
}

static struct error *ask(struct request *request, const char *name, bool create,
                         struct operation *operation)
{
    struct actor actor = request_actor(request);
    TRY(request_announce(request, operation));
    return fs_snapshot(request->volume->fs, &actor, name, create, operation);
}

static struct error *create(struct request *request, const char *name, struct operation *operation)
{
    journal_enter(request->volume->journal);
    int64_t began = event_last(request->volume->journal);
    TRY(journal_leave(request->volume->journal, NULL));
    if (!request->volume->config->read_only)
        TRY(catch_up_with_store(request));
    TRY(ask(request, name, true, operation));
    TRY(await_record(request, operation));
    return delete_unless_whole(request, name, operation, began);
}

struct error *handle_snapshot(struct request *request)
{
    g_autofree char *name = field_text(request->fields, "name");
    AUTO_OPERATION operation = {.kind = g_strdup("snapshot")};
    if (!name || !path_name_is_safe(name) || !name[strspn(name, "0123456789")])
        return error_new(
            ERROR_USAGE,
            "a snapshot's name is a file name, and not a number, which would mean a commit");
    struct error *error =
        field_flag(request->fields, "create")
            ? error_wrap(create(request, name, &operation), "no snapshot was made")
            : ask(request, name, false, &operation);
    if (error_is(error, ERROR_RETRYABLE))
        error_reclassify(error, ERROR_PERMANENT); /* nothing will follow */
    if (!error)
        field_put_number(request->reply, "id", operation.id);
    return error;
}
