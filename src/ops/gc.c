/* Requests that look after the store: checking it, repairing it, and freeing what is not needed. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/scope.h"
#include "base/signature.h"
#include "control/request.h"
#include "journal/checkpoint.h"
#include "journal/queries.h"
#include "journal/rescues.h"
#include "journal/timeline.h"
#include "ops/audit.h"
#include "ops/replay.h"

static struct error *require_writer(const struct request *request)
{
    return request->volume->config->read_only
               ? error_new(ERROR_READ_ONLY, "only the writer's mount can change the store")
               : NULL;
}

static struct error *send_progress(void *context, json_t *status)
{
    struct request *request = context;
    TRY(request_check(request));
    return channel_send(&request->channel, json_pack("{sO}", "progress", status));
}

static bool is_published(struct journal *journal, int64_t ino)
{
    struct node node;
    journal_enter(journal);
    bool published = node_get(journal, ino, &node) && node.nlink > 0 &&
                     g_str_equal(backlog_state_of(journal, &node), "published");
    AUTO_ERROR *error = journal_leave(journal, NULL);
    return published && !error;
}

static struct error *repair_from(struct request *request, json_t *findings,
                                 enum repair_source source, int64_t *inodes)
{
    for (size_t i = 0; i < json_array_size(findings); i++) {
        g_autofree char *path =
            field_text((struct fields){json_array_get(findings, i), request->fields.wrong}, "path");
        TRY(request_check(request));
        if (!inodes[i])
            TRY(publisher_repair(request->volume->publisher, path, source, &inodes[i]));
    }
    return NULL;
}

/* These go first, before a download can evict them. Publishing frees the room of their copies. */
static struct error *repair_what_is_cached(struct request *request, json_t *findings,
                                           int64_t *inodes)
{
    TRY(repair_from(request, findings, REPAIR_FROM_CACHE, inodes));
    TRY(repair_from(request, findings, REPAIR_FROM_BOTH, inodes));
    error_free(request_publish(request)); /* the last one, after the rest, gives the outcome */
    return content_sweep(request->volume->content);
}

/* Moves what has been put back from "findings" to "repaired". */
static struct error *repair(struct request *request)
{
    json_auto_t *findings = json_incref(json_object_get(request->reply, "findings"));
    g_autofree int64_t *inodes = g_new0(int64_t, json_array_size(findings) + 1);
    content_guard_cache(request->volume->content, true);
    struct error *error = repair_what_is_cached(request, findings, inodes);
    content_guard_cache(request->volume->content, false);
    TRY(error);
    TRY(repair_from(request, findings, REPAIR_FROM_STORE, inodes));
    TRY(request_publish(request));
    json_object_update_new(request->reply, json_pack("{s[] s[]}", "findings", "repaired"));
    for (size_t i = 0; i < json_array_size(findings); i++) {
        bool done = is_published(request->volume->journal, inodes[i]);
        json_array_append(json_object_get(request->reply, done ? "repaired" : "findings"),
                          json_array_get(findings, i));
    }
    return NULL;
}

struct error *handle_audit(struct request *request)
{
    struct sha256 head = field_hash(request->fields, "head");
    g_autoptr(GBytes) bytes = field_bytes(request->fields, "key");
    g_autoptr(EVP_PKEY) key = bytes ? key_from_bytes(bytes) : NULL;
    bool repairs = field_flag(request->fields, "repair");
    if (bytes && !key)
        return error_new(ERROR_USAGE, "that is no Ed25519 key");
    if (repairs)
        TRY(require_writer(request));
    struct audit_options options = {field_flag(request->fields, "deep"),
                                    *head.hex ? head.hex : NULL, key, send_progress, request};
    TRY(audit(request->volume->journal, request->volume->store, &options, request->reply));
    return repairs ? repair(request) : NULL;
}

static void list_unneeded(struct request *request, const char *name)
{
    json_t *line = json_pack("{ss}", "what", "unneeded");
    field_put_text(line, "path", name);
    json_array_append_new(json_object_get(request->reply, "changes"), line);
}

/* Gives 0 if there is nothing to prune. A snapshot is restored from its commit, and what a killed
 * writer replaced from its event, so those stay. */
static struct error *choose_base(struct request *request, int64_t *commit)
{
    struct journal *journal = request->volume->journal;
    int64_t age = field_number(request->fields, "history", 0, NEVER / 2);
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
        list_unneeded(request, name);
    return journal_leave(journal, NULL);
}

/* The present needs no replay, so it can also replace a base that the store has damaged. */
static struct error *write_base(struct volume *volume, int64_t commit)
{
    g_autofree char *directory = NULL;
    struct journal *past = NULL;
    struct error *error = publisher_write_checkpoint(volume->publisher, volume->journal, commit);
    if (!error_is(error, ERROR_UNPUBLISHED))
        return error;
    error_free(error);
    TRY(replay(volume->journal, volume->store, commit, &directory));
    error = journal_open(directory, &past);
    error = error ? error : publisher_write_checkpoint(volume->publisher, past, commit);
    journal_close(past);
    replay_remove(directory);
    return error;
}

/* Something may come between, such as the announcement of a checkpoint that was being made. */
static struct error *write_checkpoint(struct request *request)
{
    for (int round = 0;; round++) {
        AUTO_ERROR *error =
            publisher_write_checkpoint(request->volume->publisher, request->volume->journal, 0);
        if (error && (!error_is(error, ERROR_UNPUBLISHED) || round == 4))
            return g_steal_pointer(&error);
        TRY(request_publish(request));
        if (!error)
            return NULL;
    }
}

struct error *handle_gc(struct request *request)
{
    struct publisher *publisher = request->volume->publisher;
    g_autoptr(GPtrArray) garbage = NULL;
    bool trial = field_flag(request->fields, "dry_run"),
         any_writer = field_flag(request->fields, "any_writer");
    int64_t base = 0;
    TRY(require_writer(request));
    TRY(publisher_find_garbage(publisher, any_writer, &garbage));
    json_object_set_new(request->reply, "changes", json_array());
    FOR_EACH(char, name, garbage)
        list_unneeded(request, name);
    if (!trial) {
        publisher_plan_sweep(publisher, any_writer);
        TRY(request_publish(request));
    }
    if (json_object_get(request->fields.object, "history"))
        TRY(choose_base(request, &base));
    if (!trial && base) {
        TRY(write_base(request->volume, base));
        TRY(request_publish(request));
    }
    return trial || !field_flag(request->fields, "checkpoint") ? NULL : write_checkpoint(request);
}
