/* Restores the content that one event names. That needs no past tree, so it works for content that
 * no commit has, and while the store is down. */
#include "control/restore.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "fs/revive.h"
#include "journal/queries.h"
#include "journal/rescues.h"
#include "journal/timeline.h"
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

static bool was_public(struct journal *past, const char *directory)
{
    struct node node;
    journal_enter(past);
    node_get(past, tree_resolve(past, directory), &node);
    error_free(journal_leave(past, NULL));
    return (node.mode & S_IROTH) && (node.mode & S_IXOTH);
}

enum restore_way restore_way_back(struct journal *journal, struct journal *past, const char *path)
{
    g_autofree char *above = g_strdup(path);
    bool guarded = false;
    journal_enter(journal);
    while (!guarded && path_pop(above) && !tree_resolve(journal, above))
        guarded = !past || !was_public(past, above);
    error_free(journal_leave(journal, NULL));
    return guarded ? RESTORE_IN_PRIVATE : RESTORE_IN_PLACE;
}

/* The past gives only attributes, so the content comes back without it too. */
static struct error *make_item(struct volume *volume, const struct source *source, int64_t clone,
                               enum restore_way *way)
{
    g_autofree char *directory = NULL;
    struct journal *past = NULL;
    if (source->needs_past && source->commit_before) {
        struct error *error =
            replay(volume->journal, volume->store, source->commit_before, &directory);
        log_error(LOG_INFO, error ? error : journal_open(directory, &past));
    }
    struct error *error = fs_revive_in_clone(volume->fs, &source->event, past, clone, "item");
    *way = restore_way_back(volume->journal, past, source->path + 1);
    journal_close(past);
    replay_remove(directory);
    return error;
}

static struct error *restore_as_new_file(struct request *request, const struct source *source,
                                         const char *to)
{
    struct actor actor = request_actor(request);
    struct clone scratch = {.path = "", .temporary = true};
    TRY(fs_begin(request->volume->fs, &actor, &scratch, true));
    enum restore_way way;
    struct error *error = make_item(request->volume, source, scratch.id, &way);
    if (!error)
        error = restore_put_in_place(request, scratch.id, to ? to : source->path + 1,
                                     to ? RESTORE_AS_COPY : way);
    return error_first(error, fs_abort(request->volume->fs, scratch.id, true));
}

static struct error *restore_under_own_name(struct request *request, const struct source *source)
{
    struct actor actor = request_actor(request);
    g_autofree char *moment = field_text(request->fields, "at");
    AUTO_OPERATION operation = {.kind = g_strdup("restore")};
    TRY(request_announce(request, &operation));
    TRY(fs_revive_in_place(request->volume->fs, &actor, &source->event,
                           (struct event){.op = "restore", .path = source->path, .detail = moment},
                           &operation));
    if (!operation.last_event)
        return restore_as_new_file(request, source, NULL);
    field_put_number(request->reply, "id", operation.id);
    return content_flush(request->volume->content);
}

struct error *restore_event(struct request *request, const char *path, const char *to)
{
    struct journal *journal = request->volume->journal;
    __attribute__((cleanup(source_clear))) struct source source = {0};
    int64_t seq = field_number(request->fields, "event", 1, INT64_MAX);
    journal_enter(journal);
    struct error *error = find_source(journal, seq, path, &source);
    /* Content leaves the attic when it gets a name, but a copy may be made only to be looked at. */
    if (!error && to && !request->volume->config->read_only && rescue_lasts(journal, &source.event))
        rescue_renew(journal, source.event.ino, source.version);
    TRY(journal_leave(journal, error));
    if (to)
        return restore_as_new_file(request, &source, to);
    TRY(restore_under_own_name(request, &source));
    /* The damage is undone, and deleting the file must free a full store. */
    journal_enter(journal);
    rescues_end(journal, source.version, INT64_MAX);
    return journal_leave(journal, NULL);
}
