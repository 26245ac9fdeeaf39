#include "ops/restore_event.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "fs/revive.h"
#include "journal/queries.h"
#include "journal/rescues.h"
#include "journal/timeline.h"
#include "ops/placement.h"
#include "ops/replay.h"

/* An event that owns the strings which a restore needs. */
struct source {
    struct event event;
    char *path, *sha256;
    int64_t version; /* that has its content now */
    int64_t commit_before;
    bool needs_past; /* the file or its directory is gone */
};

static void source_clear(struct source *source)
{
    g_free(source->path);
    g_free(source->sha256);
}

static void copy_event(void *context, const struct event *event)
{
    struct source *source = context;
    source->event = *event;
    source->event.op = source->event.to = source->event.detail = NULL;
    source->event.path = source->path = g_strdup(event->to ? event->to : event->path);
    source->event.sha256 = source->sha256 = g_strdup(event->sha256);
}

/* With the journal's lock. A number alone is not trusted: that of an event which was lost with its
 * machine is given out again. */
static struct error *find_source(struct journal *journal, int64_t seq, const char *path,
                                 struct source *source)
{
    struct node node;
    events_visit(journal, seq - 1, seq, copy_event, source);
    const char *name = source->path && source->path[0] == '/' ? source->path + 1 : "";
    if (!source->event.version || !*name || !path_is_safe(name) || path_within(name, STORE_META) ||
        !path_within(name, path))
        return error_new(ERROR_NOT_FOUND,
                         "there is no event %" PRId64 " with content at or below /%s: "
                         "stagefs status and stagefs log --json give the numbers",
                         seq, path);
    int64_t commit = commit_of_event(journal, seq);
    source->commit_before = commit ? commit - 1 : commit_up_to(journal, INT64_MAX);
    source->version = rescued_version(journal, &source->event);
    g_autofree char *parent = path_parent(name);
    source->needs_past =
        !node_get(journal, source->event.ino, &node) || !tree_resolve(journal, parent);
    return NULL;
}

/* The past gives only attributes, so the content comes back without it too. */
static struct error *restore_as_new_file(const struct task *task, const struct restore *restore,
                                         const struct source *source, int64_t *id)
{
    AUTO_PAST past = {0};
    struct clone scratch = {.path = "", .temporary = true};
    struct restore file = {source->path + 1, restore->to, .moment = restore->moment};
    if (source->needs_past && source->commit_before)
        log_error(LOG_INFO, past_open(task->journal, task->store, source->commit_before, &past));
    TRY(fs_begin(task->fs, &task->actor, &scratch, true));
    struct error *error =
        fs_revive_in_clone(task->fs, &source->event, past.journal, scratch.id, "item");
    error = error ? error : place_restored(task, &file, scratch.id, past.journal, id);
    return error_first(error, fs_abort(task->fs, scratch.id, true));
}

static struct error *restore_under_own_name(const struct task *task, const struct restore *restore,
                                            const struct source *source, int64_t *id)
{
    AUTO_OPERATION operation = {.kind = g_strdup("restore")};
    TRY(task_announce(task, &operation));
    TRY(fs_revive_in_place(
        task->fs, &task->actor, &source->event,
        (struct event){.op = "restore", .path = source->path, .detail = restore->moment},
        &operation));
    return operation.last_event ? task_conclude(task, &operation, id)
                                : restore_as_new_file(task, restore, source, id);
}

struct error *restore_event(const struct task *task, const struct restore *restore, int64_t *id)
{
    struct journal *journal = task->journal;
    __attribute__((cleanup(source_clear))) struct source source = {0};
    journal_enter(journal);
    struct error *error = find_source(journal, restore->event, restore->path, &source);
    /* Content leaves the attic when it gets a name, but a copy may be made only to be looked at. */
    if (!error && restore->to && !task->read_only && rescue_lasts(journal, &source.event))
        rescue_renew(journal, source.event.ino, source.version);
    TRY(journal_leave(journal, error));
    if (restore->to)
        return restore_as_new_file(task, restore, &source, id);
    TRY(restore_under_own_name(task, restore, &source, id));
    /* The damage is undone, and deleting the file must free a full store. */
    journal_enter(journal);
    rescues_end(journal, source.version, INT64_MAX);
    return journal_leave(journal, NULL);
}
