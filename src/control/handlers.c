#include "control/handlers.h"

#include "base/log.h"
#include "base/scope.h"
#include "control/batch_text.h"
#include "control/file_handlers.h"
#include "ops/audit.h"
#include "ops/changes.h"
#include "ops/gc.h"
#include "ops/guests.h"
#include "ops/history.h"
#include "ops/outcomes.h"
#include "ops/proof.h"
#include "ops/repair.h"
#include "ops/restore.h"
#include "ops/snapshots.h"
#include "ops/views.h"
#include "tree/permissions.h"

static struct error *check_visible(const struct request *request, const char *path)
{
    return views_show(request->visible, path)
               ? NULL
               : error_new(ERROR_NOT_PERMITTED, "/%s is not in what is mounted here", path);
}

static struct error *check_writable(const struct request *request, const char *path)
{
    TRY(check_visible(request, path));
    return views_show(request->writable, path)
               ? NULL
               : error_new(ERROR_READ_ONLY, "/%s is mounted read-only here", path);
}

/* To take or give a name changes its directory. */
static struct error *check_name(const struct request *request, const char *path)
{
    g_autofree char *parent = path_parent(path);
    TRY(check_writable(request, path));
    return views_show(request->writable, parent)
               ? NULL
               : error_new(ERROR_MOUNT_BUSY, "/%s is a mount point here", path);
}

struct error *check_path(const struct request *request, const struct handler *handler)
{
    const char *path = request->path;
    if (path ? *path && !path_is_safe(path) : handler->needs & NEEDS_PATH)
        return error_new(ERROR_USAGE, "the request has no valid path");
    return path ? (handler->needs & CHANGES_PATH ? check_writable : check_visible)(request, path)
                : NULL;
}

static struct error *check_whole(const struct request *request)
{
    return request->writable ? error_new(ERROR_NOT_PERMITTED,
                                         "that changes the whole volume, and only a part of it is "
                                         "mounted here: run it where the mount's root is in sight")
                             : NULL;
}

struct error *put_status(struct request *request, json_t *object, const char *key)
{
    json_t *status;
    AUTO_LOCATION top = {.top = text_in(request->message, "top"),
                         .top_inside = text_in(request->message, "top_inside")};
    struct sight sight = {request->visible, top.top && top.top_inside ? &top : NULL};
    TRY(volume_status(request->volume, request->caller->peer->is_owner ? &sight : NULL, &status));
    json_object_set_new(object, key, status);
    return NULL;
}

static struct error *serve_status(struct request *request)
{
    return put_status(request, request->reply, "status");
}

static struct error *verdict_on(json_t *notices)
{
    for (size_t i = 0; i < json_array_size(notices); i++)
        if (!has_word(json_array_get(notices, i), "op", "conflict"))
            return error_new(ERROR_CONFLICT, "the store has everything but the losses above");
    if (json_array_size(notices) == 0)
        return NULL;
    return error_new(ERROR_CONFLICT,
                     "everything is on the store, but the names above were also changed there");
}

static struct error *serve_sync(struct request *request)
{
    task_retry_login(&request->task, request->caller->peer->is_owner);
    struct error *error = task_publish(&request->task);
    if (!request->caller->peer->is_owner)
        return error;
    if (error)
        return error_first(error, serve_status(request));
    json_auto_t *conflicts = NULL;
    TRY(volume_take_conflicts(request->volume, request->visible, &conflicts));
    json_object_set(request->reply, "conflicts", conflicts);
    return verdict_on(conflicts);
}

static struct error *serve_set(struct request *request)
{
    const char *wrong = NULL;
    struct fields settings = {request->message, &wrong};
    int64_t rate = field_number(settings, "bwlimit", 0, INT64_MAX);
    int64_t level = field_number(settings, "log_level", 0, LOG_DEBUG);
    if (wrong)
        return error_new(ERROR_USAGE, "%s is not valid", wrong);
    if (json_object_get(settings.object, "bwlimit"))
        request->task.store->uploads.limit = rate;
    if (level)
        log_set_level((int)level);
    return NULL;
}

static struct error *serve_pause(struct request *request)
{
    int64_t end = clock_steady() + CLAMP(number_in(request->message, "time"), 0, 10 * SECOND);
    for (int64_t left; (left = end - clock_steady()) > 0; clock_sleep(MIN(left, 100 * MILLISECOND)))
        TRY(observer_check(&request->observer));
    return NULL;
}

static struct error *serve_unpublished(struct request *request)
{
    return volume_unpublished(request->volume, request->visible, put_list(request->reply, "files"));
}

static struct error *check_item(const struct request *request, const struct batch_item *item)
{
    bool reads =
        item->verb == BATCH_ABSENT || item->verb == BATCH_PRESENT || item->verb == BATCH_COPY;
    TRY((reads                       ? check_visible
         : item->verb == BATCH_MKDIR ? check_writable
                                     : check_name)(request, item->path));
    return item->to ? check_name(request, item->to) : NULL;
}

static char *own_name_in(const struct request *request, const char *key)
{
    g_autofree char *name = text_in(request->message, key);
    return guest_own_name(request->task.guest, name);
}

/* History would otherwise say that a guest has promoted or removed any path that they like. */
static struct error *check_about(const struct request *request, const char *about)
{
    struct journal *journal = request->task.journal;
    TRY(check_visible(request, about ?: ""));
    if (!request->task.guest || about == request->path)
        return NULL;
    if (!path_is_safe(about))
        return error_new(ERROR_USAGE, "the request has no valid path");
    journal_enter(journal);
    return journal_leave(journal, check_may_place(journal, request->task.guest, about, NULL));
}

static struct error *take_items(const struct request *request, GPtrArray **items)
{
    TRY(batch_parse(json_object_get(request->message, "items"), request->path ?: "", items));
    FOR_EACH(struct batch_item, item, *items)
        TRY(check_item(request, item));
    return NULL;
}

static struct error *serve_batch(struct request *request)
{
    json_t *message = request->message;
    g_autofree char *kind = text_in(message, "kind"), *about = text_in(message, "about"),
                    *key = kind ? text_in(message, "key") : own_name_in(request, "key"),
                    *name = own_name_in(request, "name");
    /* The kind becomes an event, and other events stand for facts such as a snapshot's end. */
    if (kind && !g_strv_contains((const char *[]){"promote", "remove", "restore", NULL}, kind))
        return error_new(ERROR_USAGE, "that is no kind of batch");
    g_autoptr(GPtrArray) items = NULL;
    TRY(take_items(request, &items));
    int64_t operation = number_in(message, "id");
    struct change change = {items,     kind, about ?: request->path,   key,
                            operation, name, flag_in(message, "fresh")};
    TRY(check_about(request, change.about));
    return change_apply(&request->task, &change, &request->id);
}

static struct error *serve_proof(struct request *request)
{
    json_t *message = request->message, *files = json_object_get(message, "files");
    const struct task *task = &request->task;
    return path_censor(task, request->path,
                       has_word(message, "op", "prove-present")
                           ? prove_present(task, request->path, files)
                           : prove_stored(task, request->path, files, number_in(message, "since")));
}

static struct error *serve_footprint(struct request *request)
{
    return scratch_footprint(&request->task, request->path, request->reply);
}

static struct error *open_scratch(struct request *request)
{
    g_autofree char *name = text_in(request->message, "name");
    return scratch_new(&request->task, request->path, json_object_get(request->message, "spots"),
                       name, &request->scratch);
}

static struct error *serve_scratch_make(struct request *request)
{
    return open_scratch(request) ?: scratch_make(request->scratch);
}

static struct error *serve_scratch_find(struct request *request)
{
    TRY(open_scratch(request));
    TRY(scratch_find(request->scratch, json_object_get(request->message, "spots"),
                     json_object_get(request->message, "shown"),
                     put_list(request->reply, "spots")));
    g_clear_pointer(&request->scratch, scratch_free);
    return NULL;
}

static struct error *serve_operation_new(struct request *request)
{
    json_t *plan = json_object_get(request->message, "plan");
    g_autofree char *target = text_in(plan, "target_inside");
    TRY(target ? check_writable(request, target) : error_new(ERROR_USAGE, "it has no plan"));
    field_put_flag(plan, "confined", !views_show(request->visible, ""));
    int64_t id;
    TRY(operation_reserve(&request->task, target, &id));
    char *text = json_dumps(plan, JSON_COMPACT);
    AUTO_OPERATION operation = {.id = id,
                                .kind = g_strdup("promote"),
                                .key = own_name_in(request, "key"),
                                .plan = g_strdup(text)};
    free(text);
    TRY(outcome_begin(&request->task, &operation));
    request->id = operation.id;
    return NULL;
}

static struct error *find_operation(struct request *request, struct operation *operation)
{
    g_autofree char *key = own_name_in(request, "key");
    bool foreign;
    TRY(operation_find_own(&request->task, number_in(request->message, "id"), key, operation,
                           &foreign));
    field_put_flag(request->reply, "foreign", foreign);
    return NULL;
}

static struct error *serve_operation_end(struct request *request)
{
    AUTO_OPERATION operation = {0};
    g_autofree char *outcome = text_in(request->message, "outcome"),
                    *cause = text_in(request->message, "cause");
    TRY(find_operation(request, &operation));
    TRY(check_may_end(&request->task, &operation, outcome));
    json_t *plan = json_object_get(request->message, "plan");
    return outcome && operation.plan
               ? outcome_end(&request->task, operation.id, outcome, cause, plan)
               : error_new(ERROR_USAGE, "that is no end of a promotion");
}

/* Gives the operation's fields, and then fails as it would at present. */
static struct error *serve_operation(struct request *request)
{
    AUTO_OPERATION operation = {0};
    struct journal *journal = request->task.journal;
    TRY(find_operation(request, &operation));
    AUTO_ERROR *obstacle = (has_word(request->message, "op", "operation-await")
                                ? outcome_await
                                : outcome_check)(&request->task, &operation);
    journal_enter(journal);
    bool superseded = operation.plan && operation_is_superseded(journal, &operation);
    TRY(journal_leave(journal, NULL));
    json_t *reply = request->reply;
    request->id = operation.id;
    field_put_text(reply, "plan", operation.plan);
    field_put_flag(reply, "placed", operation.last_event != 0);
    field_put_flag(reply, "applied", operation.last_event || operation_is_published(&operation));
    field_put_flag(reply, "superseded", superseded);
    field_put_text(reply, "outcome", operation.outcome);
    field_put_text(reply, "cause", operation.cause);
    return operation_censor(&request->task, operation.id, g_steal_pointer(&obstacle));
}

static struct error *serve_tx_begin(struct request *request)
{
    struct clone clone = {.path = request->path,
                          .temporary = flag_in(request->message, "temporary")};
    const struct task *task = &request->task;
    g_autofree char *destination = flag_in(request->message, "empty")
                                       ? text_in(request->message, "for") ?: g_strdup(request->path)
                                       : NULL;
    TRY(fs_begin_as(task->fs, &task->actor, task->guest, &clone, destination));
    request->clone = clone.temporary ? clone.id : 0;
    clone_describe(&clone, request->reply);
    return NULL;
}

/* One that is out of sight is like one that does not exist. */
static struct error *check_clone(const struct request *request, int64_t id)
{
    g_autofree char *location = clone_location(id);
    return views_show(request->writable, location) ? check_own_clone(&request->task, id)
                                                   : no_such_clone(id);
}

static struct error *serve_tx_commit(struct request *request)
{
    json_t *changes = put_list(request->reply, "changes");
    bool dry_run = flag_in(request->message, "dry_run");
    int64_t id = number_in(request->message, "id");
    if (!dry_run)
        TRY(change_find_merge(&request->task, id, &request->id));
    if (request->id)
        return NULL;
    g_autofree char *key = own_name_in(request, "key");
    g_autoptr(GPtrArray) items = NULL;
    TRY(check_clone(request, id) ?: take_items(request, &items));
    struct change change = {items, .detail = key, .fresh = flag_in(request->message, "fresh")};
    return change_merge(&request->task, id, &change, dry_run, changes, &request->id);
}

static struct error *serve_tx_abort(struct request *request)
{
    int64_t id = number_in(request->message, "id");
    return check_clone(request, id) ?: fs_abort(request->task.fs, id, false);
}

static struct error *serve_tx_list(struct request *request)
{
    return clones_list(&request->task, put_list(request->reply, "transactions"));
}

/* Work on the whole volume may fail for any file. */
static struct error *censor(const struct request *request, struct error *error)
{
    return request->visible && !error_is(error, ERROR_USAGE)
               ? error_reword(error, "it has failed; the same command says why where the mount's "
                                     "root is in sight")
               : error;
}

static struct error *serve_snapshot(struct request *request)
{
    g_autofree char *name = text_in(request->message, "name");
    if (flag_in(request->message, "create"))
        return censor(request, snapshot_create(&request->task, name, &request->id));
    return check_whole(request) ?: snapshot_delete(&request->task, name, &request->id);
}

static struct error *serve_restore(struct request *request)
{
    g_autofree char *to = text_in(request->message, "to"), *at = text_in(request->message, "at");
    TRY(check_writable(request, to ? to : request->path));
    struct restore restore = {request->path, to, at, MAX(number_in(request->message, "event"), 0)};
    return restore_run(&request->task, &restore, put_list(request->reply, "changes"), &request->id);
}

static struct error *serve_gc(struct request *request)
{
    json_t *message = request->message;
    struct gc_options options = {flag_in(message, "dry_run"),
                                 flag_in(message, "any_writer"),
                                 flag_in(message, "checkpoint"),
                                 flag_in(message, "prune"),
                                 CLAMP(number_in(message, "history"), 0, NEVER / 2),
                                 flag_in(message, "expire"),
                                 CLAMP(number_in(message, "within"), 0, NEVER / 2)};
    json_auto_t *changes = json_array();
    if (options.prune || options.any_writer || options.expire)
        TRY(check_whole(request));
    TRY(censor(request, gc_run(&request->task, &options, changes)));
    if (!request->visible)
        json_object_set(request->reply, "changes", changes);
    return NULL;
}

static struct error *serve_audit(struct request *request)
{
    const char *wrong = NULL;
    struct fields fields = {request->message, &wrong};
    struct sha256 head = field_hash(fields, "head");
    g_autoptr(GBytes) bytes = field_bytes(fields, "key");
    g_autoptr(EVP_PKEY) key = bytes ? key_from_bytes(bytes) : NULL;
    if (wrong || (bytes && !key))
        return error_new(ERROR_USAGE, "that is no hash, or no Ed25519 key");
    bool deep = field_flag(fields, "deep");
    struct audit_options options = {
        deep, *head.hex ? head.hex : NULL, key, &request->observer, request->visible, false};
    return censor(request,
                  audit(request->task.journal, request->task.store, &options, request->reply));
}

static struct error *serve_repair(struct request *request)
{
    if (request->task.read_only)
        return error_new(ERROR_READ_ONLY, "only the writer's mount can change the store");
    TRY(check_whole(request));
    /* An audit leaves out what an unfinished commit touches. A failure shows again at the end. */
    log_error(LOG_DEBUG, task_publish(&request->task));
    return serve_audit(request) ?: repair(&request->task, request->reply);
}

void put_state(json_t *reply, const char *state)
{
    struct stat status;
    if (stat(state, &status))
        return;
    field_put_text(reply, "state", state);
    field_put_number(reply, "device", (int64_t)status.st_dev);
    field_put_number(reply, "inode", (int64_t)status.st_ino);
}

static struct error *serve_state(struct request *request)
{
    if (!request->visible)
        put_state(request->reply, journal_directory(request->task.journal));
    return NULL;
}

static struct error *serve_history(struct request *request)
{
    struct history history = {NULL, request->task.store, request->visible, &request->observer,
                              NULL};
    TRY(journal_open_to_read(journal_directory(request->task.journal), &history.journal));
    struct error *error = history_answer(&history, request->message, request->reply);
    journal_close(history.journal);
    return error;
}

/* Another process reads only what SQLite has committed. This goes on until the caller has gone. */
static struct error *serve_follow(struct request *request)
{
    struct journal *journal = request->task.journal;
    for (;; clock_sleep(100 * MILLISECOND)) {
        TRY(observer_check(&request->observer));
        if (journal_has_deferred(journal)) {
            journal_enter(journal);
            journal_leave_unused(journal);
        }
    }
}

static const struct handler handlers[] = {
    {"sync", REQUEST_FOR_GUESTS, serve_sync, ONLY_WAITS},
    {"status", REQUEST_FOR_GUESTS, serve_status, 0},
    {"set", REQUEST_CHANGES, serve_set, 0},
    {"pause", REQUEST_READS, serve_pause, FOR_GUESTS_TOO},
    {"unpublished", REQUEST_READS, serve_unpublished, 0},
    {"batch", REQUEST_CHANGES, serve_batch, NEEDS_SEALS | FOR_GUESTS_TOO},
    {"prove-stored", REQUEST_READS, serve_proof, NEEDS_PATH | ONLY_WAITS | FOR_GUESTS_TOO},
    {"prove-present", REQUEST_READS, serve_proof, NEEDS_PATH | FOR_GUESTS_TOO},
    {"footprint", REQUEST_READS, serve_footprint, NEEDS_PATH | FOR_GUESTS_TOO},
    {"scratch-make", REQUEST_CHANGES, serve_scratch_make,
     NEEDS_PATH | CHANGES_PATH | FOR_GUESTS_TOO},
    {"scratch-find", REQUEST_READS, serve_scratch_find, NEEDS_PATH | FOR_GUESTS_TOO},
    {"operation-new", REQUEST_CHANGES, serve_operation_new, FOR_GUESTS_TOO},
    {"operation-get", REQUEST_READS, serve_operation, FOR_GUESTS_TOO},
    {"operation-await", REQUEST_READS, serve_operation, ONLY_WAITS | FOR_GUESTS_TOO},
    {"operation-end", REQUEST_CHANGES, serve_operation_end, FOR_GUESTS_TOO},
    {"tx-begin", REQUEST_CHANGES, serve_tx_begin,
     NEEDS_PATH | CHANGES_PATH | NEEDS_SEALS | FOR_GUESTS_TOO},
    {"tx-commit", REQUEST_CHANGES, serve_tx_commit, NEEDS_SEALS | FOR_GUESTS_TOO},
    {"tx-abort", REQUEST_CHANGES, serve_tx_abort, FOR_GUESTS_TOO},
    {"tx-list", REQUEST_READS, serve_tx_list, FOR_GUESTS_TOO},
    {"snapshot", REQUEST_CHANGES, serve_snapshot, 0},
    {"restore", REQUEST_CHANGES, serve_restore, NEEDS_PATH | NEEDS_SEALS},
    {"export", REQUEST_READS, serve_export, NEEDS_PATH | ONLY_WAITS | OPENS_FILES | FOR_GUESTS_TOO},
    {"import", REQUEST_CHANGES, serve_import, NEEDS_PATH | CHANGES_PATH | OPENS_FILES},
    {"refresh", REQUEST_READS, serve_refresh, NEEDS_PATH | ONLY_WAITS | FOR_GUESTS_TOO},
    {"gc", REQUEST_CHANGES, serve_gc, 0},
    {"audit", REQUEST_READS, serve_audit, ONLY_WAITS},
    {"repair", REQUEST_CHANGES, serve_repair, 0},
    {"state", REQUEST_READS, serve_state, 0},
    {"history", REQUEST_READS, serve_history, ONLY_WAITS},
    {"follow", REQUEST_READS, serve_follow, ONLY_WAITS},
};

const struct handler *handler_of(json_t *message)
{
    for (size_t i = 0; i < G_N_ELEMENTS(handlers); i++)
        if (has_word(message, "op", handlers[i].op))
            return &handlers[i];
    return NULL;
}
