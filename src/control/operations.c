/* Requests about operations: keeping them, and telling how far they are. */
#include <inttypes.h>

#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "control/request.h"
#include "journal/record.h"

struct error *request_operation(const struct request *request, struct operation *operation)
{
    struct journal *journal = request->volume->journal;
    int64_t id = field_number(request->fields, "id", 0, INT64_MAX);
    g_autofree char *key = field_text(request->fields, "key");
    journal_enter(journal);
    bool found = operation_get(journal, id, key, operation);
    return journal_leave(journal, found ? NULL
                                        : error_new(ERROR_PERMANENT, ENOENT,
                                                    "this mount knows no operation %" PRId64, id));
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

struct error *handle_operation_end(struct request *request)
{
    AUTO_OPERATION operation = {0};
    TRY(request_operation(request, &operation));
    g_free(operation.outcome);
    g_free(operation.cause);
    operation.outcome = field_text(request->fields, "outcome");
    operation.cause = field_text(request->fields, "cause");
    return save(request, &operation);
}

/* With the journal's lock. What keeps the operation's changes from the store, or NULL. */
static struct error *find_obstacle(struct journal *journal, const struct operation *operation,
                                   const struct publish_status *status)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    if (head.state != RECORD_DONE)
        record_head_get(journal, head.number - 1, &head);
    g_autoptr(GPtrArray) parked = parked_list(journal, -1);
    const struct parked *own = operation_find_parked(journal, operation, parked);
    if (own)
        return error_new(ERROR_PERMANENT, own->errnum, "the store refused /%s: %s", own->path,
                         own->cause);
    if (operation->last_event && head.state == RECORD_DONE &&
        head.last_event >= operation->last_event)
        return NULL;
    return error_new(status->fenced    ? ERROR_CONFLICT
                     : status->refused ? ERROR_PERMANENT
                                       : ERROR_RETRYABLE,
                     EINPROGRESS, "%s",
                     status->problem         ? status->problem
                     : operation->last_event ? "it is still being published"
                                             : "it has not been applied yet");
}

static struct error *check_published(struct request *request, const struct operation *operation)
{
    struct journal *journal = request->volume->journal;
    struct publish_status status = publisher_status(request->volume->publisher);
    journal_enter(journal);
    struct error *error = journal_leave(journal, find_obstacle(journal, operation, &status));
    g_free(status.problem);
    return error;
}

/* Fails as the operation would at present, after giving its fields. */
struct error *handle_operation_get(struct request *request)
{
    AUTO_OPERATION operation = {0};
    TRY(request_operation(request, &operation));
    field_put_number(request->reply, "id", operation.id);
    field_put_text(request->reply, "kind", operation.kind);
    field_put_text(request->reply, "plan", operation.plan);
    field_put_flag(request->reply, "applied", operation.last_event != 0);
    field_put_text(request->reply, "outcome", operation.outcome);
    field_put_text(request->reply, "cause", operation.cause);
    return check_published(request, &operation);
}

/* Files that are parked for reasons of their own do not hold an operation up. */
struct error *handle_operation_await(struct request *request)
{
    AUTO_OPERATION operation = {0};
    TRY(request_operation(request, &operation));
    AUTO_ERROR *before = check_published(request, &operation);
    if (!before)
        return NULL;
    AUTO_ERROR *error = request_publish(request);
    struct error *after = check_published(request, &operation);
    return after && after->errnum == EINPROGRESS && error
               ? error_first(g_steal_pointer(&error), after)
               : after;
}

struct verification {
    struct request *request;
    char *base;
    int64_t since;
};

static struct error *verify_file(void *context, size_t index)
{
    const struct verification *verification = context;
    const char *wrong = NULL;
    struct fields file = field_element(
        (struct fields){verification->request->fields.object, &wrong}, "files", index);
    g_autofree char *name = field_text(file, "path"),
                    *path = path_join(verification->base, name ? name : "");
    struct sha256 hash = field_hash(file, "hash");
    return *hash.hex ? publisher_verify(verification->request->volume->publisher, path, hash.hex,
                                        verification->since)
                     : NULL;
}

struct error *handle_verify(struct request *request)
{
    g_autofree char *base = field_text(request->fields, "path");
    struct verification verification = {request, base ? base : "",
                                        field_number(request->fields, "since", 0, INT64_MAX)};
    AUTO_ERROR *publishing = request_publish(request);
    if (publishing && publishing->kind != ERROR_PERMANENT)
        return g_steal_pointer(&publishing);
    struct pool *pool = pool_new(request->volume->store->connections);
    struct error *error =
        pool_for(pool, json_array_size(json_object_get(request->fields.object, "files")),
                 verify_file, &verification);
    pool_free(pool);
    if (error && error->errnum == EINPROGRESS && !publishing)
        error->kind = ERROR_RETRYABLE;
    return error && error->errnum == EINPROGRESS && publishing
               ? error_first(g_steal_pointer(&publishing), error)
               : error;
}
