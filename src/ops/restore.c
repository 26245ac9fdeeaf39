#include "ops/restore.h"

#include <sys/stat.h>

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "fs/batch.h"
#include "journal/unrecorded.h"
#include "ops/message.h"
#include "ops/placement.h"
#include "ops/replay.h"
#include "ops/restore_event.h"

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

/* With the journal's lock. */
static void collect_kept(const struct kept *kept, int64_t ino, const char *path)
{
    struct journal *journal = kept->task->journal;
    struct node node;
    node_get(journal, ino, &node);
    g_autoptr(GPtrArray) places = places_of_version(journal, node.version),
                         entries = entries_in(journal, S_ISDIR(node.mode) ? ino : 0, "", -1);
    const struct place *only = node.version && places->len == 1 ? places->pdata[0] : NULL;
    if (only && only->kind == PLACE_FILE && path_within(only->path, STORE_META)) {
        g_ptr_array_add(kept->paths, g_strconcat("/", path, NULL));
        g_ptr_array_add(kept->places, place_copy(only));
    }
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
    TRY(past_open(task->journal, task->store, commit, &past));
    return restore_from(task, restore, past.journal, obstacles, id);
}
