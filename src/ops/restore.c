#include "ops/restore.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/scope.h"
#include "fs/batch.h"
#include "fs/revive.h"
#include "journal/queries.h"
#include "journal/rescues.h"
#include "journal/timeline.h"
#include "ops/replay.h"

static struct error *were_public(struct journal *journal, struct journal *past, const char *path,
                                 bool *public)
{
    g_autoptr(GPtrArray) missing = g_ptr_array_new_with_free_func(g_free);
    journal_enter(journal);
    for (g_autofree char *above = g_strdup(path); path_pop(above) && !tree_resolve(journal, above);)
        g_ptr_array_add(missing, g_strdup(above));
    TRY(journal_leave(journal, NULL));
    *public = past || missing->len == 0;
    if (!past)
        return NULL;
    journal_enter(past);
    for (unsigned i = 0; i < missing->len; i++) {
        struct node node;
        *public &= node_get(past, tree_resolve(past, missing->pdata[i]), &node) &&
                   (node.mode & S_IROTH) && (node.mode & S_IXOTH);
    }
    return journal_leave(past, NULL);
}

/* The last step, once the entry "item" is in a scratch clone. Parents that it makes are closed to
 * others, unless `past`, which may be NULL, shows that all of them were public. */
static struct error *place_restored(const struct task *task, const struct restore *restore,
                                    int64_t clone, struct journal *past, int64_t *id)
{
    bool public = true;
    if (!restore->to)
        TRY(were_public(task->journal, past, restore->path, &public));
    char *target = (char *)(restore->to ? restore->to : restore->path);
    g_autofree char *location = clone_location(clone), *source = path_join(location, "item"),
                    *parent = path_parent(target), *path = g_strconcat("/", target, NULL);
    struct batch_item steps[] = {{.verb = BATCH_ABSENT, .path = target, .count = -1},
                                 {.verb = BATCH_MKDIR, .path = parent},
                                 {.verb = BATCH_RESTORE,
                                  .path = source,
                                  .to = target,
                                  .count = -1,
                                  .is_mounted = !views_show(task->views, parent)}};
    g_autoptr(GPtrArray) items = g_ptr_array_new();
    for (size_t i = restore->to ? 0 : 1; i < G_N_ELEMENTS(steps); i++)
        g_ptr_array_add(items, &steps[i]);
    struct batch batch = {.items = items,
                          .event = {.op = "restore", .path = path, .detail = restore->moment},
                          .umask = task->umask | (public ? 0 : S_IRWXG | S_IRWXO)};
    AUTO_OPERATION operation = {.kind = g_strdup("restore")};
    TRY(task_announce(task, &operation));
    TRY(fs_apply(task->fs, &task->actor, &batch, &operation));
    return task_conclude(task, &operation, id);
}

static struct error *refuse_unrecorded(struct journal *past, const char *path, json_t *obstacles)
{
    journal_enter(past);
    g_autoptr(GPtrArray) paths = unrecorded_paths(past, path);
    TRY(journal_leave(past, NULL));
    if (paths->len == 0)
        return NULL;
    FOR_EACH(char, name, paths)
        changes_add(obstacles, "parked", name);
    return error_new(ERROR_NO_LONGER_THERE,
                     "nothing is restored, since the store did not have the content of %u paths "
                     "then: choose another moment, or restore other paths",
                     paths->len);
}

/* The files to be restored that rest on one object in the attic or in staging. */
struct kept {
    const struct task *task;
    GPtrArray *paths, *places;
    bool *gone;
};

/* These two need the journal's lock. */
static void add_if_kept(const struct kept *kept, int64_t version, const char *path)
{
    g_autoptr(GPtrArray) places = places_of_version(kept->task->journal, version);
    const struct place *only = version && places->len == 1 ? places->pdata[0] : NULL;
    if (only && only->kind == PLACE_FILE && path_within(only->path, STORE_META)) {
        g_ptr_array_add(kept->paths, g_strconcat("/", path, NULL));
        g_ptr_array_add(kept->places, place_copy(only));
    }
}

static void collect_kept(const struct kept *kept, int64_t ino, const char *path)
{
    struct journal *journal = kept->task->journal;
    struct node node;
    node_get(journal, ino, &node);
    add_if_kept(kept, node.version, path);
    g_autoptr(GPtrArray) entries = entries_in(journal, S_ISDIR(node.mode) ? ino : 0, "", -1);
    FOR_EACH(struct entry, entry, entries) {
        g_autofree char *below = path_join(path, entry->name);
        collect_kept(kept, entry->ino, below);
    }
}

static struct error *look_for_kept(void *context, size_t index)
{
    const struct kept *kept = context;
    const struct task *task = kept->task;
    const struct place *place = kept->places->pdata[index];
    struct store_item found;
    TRY(task_check(kept->task));
    enum content_location location;
    TRY(content_locate(task->content, place->version, &location));
    if (location != CONTENT_REMOTE)
        return NULL;
    journal_enter(task->journal);
    struct place_watch *watch = place_watch_begin(task->journal, place->path);
    g_autoptr(place_t) still = place_get(task->journal, place->path);
    struct error *error = journal_leave(task->journal, NULL);
    error = error ? error : store_look(task->store, place->path, &found);
    journal_enter(task->journal);
    kept->gone[index] = !error && still && !watch->spoiled &&
                        (found.type != STORE_FILE || found.size != place->size);
    place_watch_end(task->journal, watch);
    return journal_leave(task->journal, error);
}

/* Nothing lists the attic, so the journal does not know what has vanished from it. If the store
 * cannot be asked, the restore goes on, and its commit finds out. */
static struct error *refuse_vanished(const struct task *task, const char *path, int64_t clone,
                                     GPtrArray *missing)
{
    struct journal *journal = task->journal;
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free), places = places_new();
    struct kept kept = {task, paths, places, NULL};
    journal_enter(journal);
    collect_kept(&kept, entry_find(journal, clone, "item"), path);
    TRY(journal_leave(journal, NULL));
    g_autofree bool *gone = kept.gone = g_new0(bool, paths->len);
    log_error(LOG_INFO, task_for(task, paths->len, look_for_kept, &kept));
    for (unsigned i = 0; i < paths->len; i++)
        if (gone[i])
            g_ptr_array_add(missing, g_strdup(paths->pdata[i]));
    return missing->len == 0
               ? NULL
               : error_new(ERROR_NO_LONGER_THERE,
                           "nothing is restored, since the content of %u paths has vanished from "
                           "the store: stagefs verify names it",
                           missing->len);
}

static struct error *restore_from(const struct task *task, const struct restore *restore,
                                  struct journal *past, json_t *obstacles, int64_t *id)
{
    g_autoptr(GPtrArray) missing = g_ptr_array_new_with_free_func(g_free);
    struct clone scratch = {.path = "", .temporary = true};
    TRY(refuse_unrecorded(past, restore->path, obstacles));
    TRY(fs_begin(task->fs, &task->actor, &scratch, true));
    struct error *error = fs_import(task->fs, past, restore->path, scratch.id, "item", missing);
    error = error ? error : refuse_vanished(task, restore->path, scratch.id, missing);
    FOR_EACH(char, name, missing)
        changes_add(obstacles, "not kept", name);
    error = error ? error : place_restored(task, restore, scratch.id, past, id);
    return error_first(error, fs_abort(task->fs, scratch.id, true));
}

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
        log_error(LOG_INFO, past_open(task->journal, task->store, source->commit_before,
                                      task->observer, &past));
    TRY(observer_check(task->observer));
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
    struct event event = {.op = "restore", .path = source->path, .detail = restore->moment};
    TRY(task_announce(task, &operation));
    TRY(fs_revive_in_place(task->fs, &task->actor, &source->event, event, &operation));
    return operation.last_event ? task_conclude(task, &operation, id)
                                : restore_as_new_file(task, restore, source, id);
}

/* Another writer may have deleted it from a full store, and been lost before its record. */
static struct error *refuse_vanished_source(const struct task *task, const struct source *source)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free), places = places_new();
    struct publish_status status = publisher_status(task->publisher);
    g_autofree char *problem = status.problem;
    bool gone = false, store_is_down = problem && !status.refused;
    struct kept kept = {task, paths, places, &gone};
    journal_enter(task->journal);
    add_if_kept(&kept, source->version, source->path + 1);
    TRY(journal_leave(task->journal, NULL));
    if (places->len > 0 && !store_is_down)
        log_error(LOG_INFO, look_for_kept(&kept, 0));
    return gone ? error_new(
                      ERROR_NO_LONGER_THERE,
                      "nothing is restored, since that content of %s has vanished from the store",
                      source->path)
                : NULL;
}

/* It needs no past tree, so it works for content that no commit has, and with the store down. */
static struct error *restore_event(const struct task *task, const struct restore *restore,
                                   int64_t *id)
{
    struct journal *journal = task->journal;
    __attribute__((cleanup(source_clear))) struct source source = {0};
    journal_enter(journal);
    TRY(journal_leave(journal, find_source(journal, restore->event, restore->path, &source)));
    TRY(refuse_vanished_source(task, &source));
    journal_enter(journal);
    /* Content leaves the attic when it gets a name, but a copy may be made only to be looked at. */
    if (restore->to && !task->read_only && rescue_lasts(journal, &source.event))
        rescue_renew(journal, source.event.ino, rescued_version(journal, &source.event));
    TRY(journal_leave(journal, NULL));
    if (restore->to)
        return restore_as_new_file(task, restore, &source, id);
    TRY(restore_under_own_name(task, restore, &source, id));
    /* The damage is undone, and deleting the file must free a full store. */
    journal_enter(journal);
    rescues_end(journal, source.version, INT64_MAX);
    return journal_leave(journal, NULL);
}

struct error *restore_run(const struct task *task, const struct restore *restore, json_t *obstacles,
                          int64_t *id)
{
    const char *to = restore->to;
    if (path_within(restore->path, STORE_META) ||
        (to && (!path_is_safe(to) || path_within(to, STORE_META))))
        return error_new(ERROR_USAGE, "that path cannot be restored, or restored to");
    if (restore->event)
        return restore_event(task, restore, id);
    AUTO_PAST past = {0};
    int64_t commit;
    TRY(moment_resolve(task->journal, restore->moment ? restore->moment : "", &commit));
    TRY(past_open(task->journal, task->store, commit, task->observer, &past));
    return restore_from(task, restore, past.journal, obstacles, id);
}
