/* Requests about operations: keeping them, and telling how far they are. */
#include <inttypes.h>

#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "control/request.h"
#include "journal/record.h"
#include "publish/verify.h"

struct error *request_operation(const struct request *request, struct operation *operation)
{
    struct journal *journal = request->volume->journal;
    int64_t id = field_number(request->fields, "id", 0, INT64_MAX);
    g_autofree char *key = field_text(request->fields, "key");
    journal_enter(journal);
    bool found = operation_get(journal, id, key, operation);
    return journal_leave(
        journal, found ? NULL
                       : error_new(ERROR_NOT_FOUND,
                                   "this mount's state directory knows no operation %" PRId64, id));
}

struct error *request_announce(struct request *request, struct operation *operation)
{
    struct journal *journal = request->volume->journal;
    journal_enter(journal);
    operation->id = operation->id ? operation->id : journal_new_id(journal);
    TRY(journal_leave(journal, NULL));
    json_t *message = json_pack("{sI}", "announced", operation->id);
    field_put_text(message, "state", journal_directory(journal));
    return channel_send(&request->channel, message);
}

static struct error *save(struct request *request, struct operation *operation)
{
    journal_enter(request->volume->journal);
    operation_put(request->volume->journal, operation);
    TRY(journal_leave(request->volume->journal, NULL));
    field_put_number(request->reply, "id", operation->id);
    return content_flush(request->volume->content);
}

struct error *handle_operation_new(struct request *request)
{
    AUTO_OPERATION operation = {.kind = field_text(request->fields, "kind"),
                                .key = field_text(request->fields, "key"),
                                .plan = field_text(request->fields, "plan")};
    return save(request, &operation);
}

/* With the journal's lock. Once an operation is applied, all that it can still become is done. */
static void end(struct journal *journal, struct operation *operation, struct fields fields)
{
    g_autofree char *outcome = field_text(fields, "outcome"), *cause = field_text(fields, "cause");
    if (!outcome || operation_is_lost(operation) ||
        g_strcmp0(operation->outcome, OUTCOME_DONE) == 0)
        return;
    bool stays = operation_is_published(operation) && !g_str_equal(outcome, OUTCOME_DONE);
    operation_set_outcome(operation, stays ? OUTCOME_PUBLISHED : outcome, cause);
    operation_put(journal, operation);
}

struct error *handle_operation_end(struct request *request)
{
    struct journal *journal = request->volume->journal;
    AUTO_OPERATION operation = {0};
    journal_enter(journal);
    if (operation_get(journal, field_number(request->fields, "id", 1, INT64_MAX), NULL, &operation))
        end(journal, &operation, request->fields);
    TRY(journal_leave(journal, NULL));
    return content_flush(request->volume->content);
}

/* With the journal's lock. What keeps the operation's changes from the store, or NULL. */
static struct error *find_obstacle(struct journal *journal, struct operation *operation,
                                   const struct publish_status *status)
{
    g_autoptr(GPtrArray) parked = parked_list(journal, -1);
    if (operation_settle(journal, operation, parked))
        return operation_is_lost(operation)
                   ? error_new(ERROR_LOST, "a part of it is lost, so it will never be done: %s",
                               operation->cause)
                   : NULL;
    const struct parked *own = operation_find_parked(journal, operation, parked);
    if (own)
        return error_new(ERROR_PERMANENT, "the store refused /%s: %s", own->path, own->cause);
    return error_new(ERROR_IN_PROGRESS, "%s",
                     status->problem         ? status->problem
                     : operation->last_event ? "it is still being published"
                                             : "it has not been applied yet");
}

/* Gives the operation's fields, and then fails as it would at present. */
struct error *handle_operation_get(struct request *request)
{
    struct journal *journal = request->volume->journal;
    AUTO_OPERATION operation = {0};
    TRY(request_operation(request, &operation));
    int64_t id = operation.id;
    operation_clear(&operation);
    struct publish_status status = publisher_status(request->volume->publisher);
    journal_enter(journal);
    /* A commit may have settled it since it was found. */
    operation_get(journal, id, NULL, &operation);
    AUTO_ERROR *obstacle = find_obstacle(journal, &operation, &status);
    g_free(status.problem);
    bool superseded = operation_is_superseded(journal, &operation);
    TRY(journal_leave(journal, NULL));
    json_t *reply = request->reply;
    json_object_clear(reply);
    field_put_number(reply, "id", id);
    field_put_text(reply, "plan", operation.plan);
    field_put_flag(reply, "placed", operation.last_event != 0);
    field_put_flag(reply, "applied", operation.last_event || operation_is_published(&operation));
    field_put_flag(reply, "superseded", superseded);
    field_put_text(reply, "outcome", operation.outcome);
    field_put_text(reply, "cause", operation.cause);
    return g_steal_pointer(&obstacle);
}

/* Files that are parked for reasons of their own do not hold an operation up. */
struct error *handle_operation_await(struct request *request)
{
    AUTO_ERROR *before = handle_operation_get(request);
    if (!before || error_is(before, ERROR_NOT_FOUND) || error_is(before, ERROR_LOST))
        return g_steal_pointer(&before);
    AUTO_ERROR *error = request_publish(request);
    struct error *after = handle_operation_get(request);
    return error_is(after, ERROR_IN_PROGRESS) && error ? error_first(g_steal_pointer(&error), after)
                                                       : after;
}

struct verification {
    struct request *request;
    char *base;
    int64_t since;
    bool all_published;
    bool presence; /* it has been verified, and must only still be there */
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

static struct error *verify_file(void *context, size_t index)
{
    const struct verification *verification = context;
    struct volume *volume = verification->request->volume;
    const char *wrong = NULL;
    struct fields file = field_element(
        (struct fields){verification->request->fields.object, &wrong}, "files", index);
    g_autofree char *name = field_text(file, "path"),
                    *path = path_join(verification->base, name ? name : "");
    struct sha256 hash = field_hash(file, "hash");
    if (verification->presence)
        return *hash.hex ? verify_still_present(volume->remote, path, hash.hex) : NULL;
    if (*hash.hex)
        return verify_published(volume->remote, path, hash.hex, verification->since);
    return verification->all_published ? NULL : check_recorded(volume->journal, path);
}

static struct error *verify_files(struct verification *verification)
{
    const struct request *request = verification->request;
    struct pool *pool = pool_new(request->volume->store->connections);
    struct error *error =
        pool_for(pool, json_array_size(json_object_get(request->fields.object, "files")),
                 verify_file, verification);
    pool_free(pool);
    return error;
}

/* Reading a file back may be answered from the store's memory, so a flush ends the proof. */
struct error *handle_verify(struct request *request)
{
    g_autofree char *base = NULL;
    TRY(request_path(request, &base));
    if (field_flag(request->fields, "presence"))
        return verify_files(&(struct verification){request, base, .presence = true});
    AUTO_ERROR *publishing = request_publish(request);
    if (publishing && !error_is(publishing, ERROR_PERMANENT))
        return g_steal_pointer(&publishing);
    struct verification verification = {request, base,
                                        field_number(request->fields, "since", 0, INT64_MAX),
                                        .all_published = !publishing};
    struct error *error = verify_files(&verification);
    if (!error)
        return error_wrap(store_flush(request->volume->store), "flush /%s", base);
    if (error_is(error, ERROR_NOT_ON_STORE) && !publishing)
        error_reclassify(error, ERROR_RETRYABLE);
    return error_is(error, ERROR_NOT_ON_STORE) && publishing
               ? error_first(g_steal_pointer(&publishing), error)
               : error;
}
