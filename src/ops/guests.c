#include "ops/guests.h"

#include <inttypes.h>
#include <string.h>

#include "base/scope.h"
#include "fs/batch.h"
#include "journal/starters.h"
#include "model/command.h"
#include "ops/outcomes.h"
#include "tree/permissions.h"

struct error *operation_reserve(const struct task *task, const char *target, int64_t *id)
{
    journal_enter(task->journal);
    *id = journal_new_id(task->journal);
    starter_put(task->journal, *id, task->actor.uid);
    return journal_leave(task->journal, check_may_place(task->journal, task->guest, target, NULL));
}

struct error *operation_find_own(const struct task *task, int64_t id, const char *key,
                                 struct operation *operation, bool *foreign)
{
    uint32_t uid;
    TRY(outcome_find(task, id, key, operation));
    journal_enter(task->journal);
    *foreign = starter_get(task->journal, operation->id, &uid) ? uid != task->actor.uid
                                                               : task->guest != NULL;
    struct error *error = journal_leave(task->journal, NULL);
    if (!error && *foreign && task->guest)
        error = error_new(ERROR_NOT_FOUND, "you have begun no operation %" PRId64 " here", id);
    if (error)
        operation_clear(operation);
    return error;
}

struct error *check_may_end(const struct task *task, const struct operation *operation,
                            const char *outcome)
{
    struct operation ended = {.outcome = (char *)outcome};
    bool is_open = operation->last_event && !operation_is_published(operation) &&
                   !operation_is_lost(operation);
    return task->guest && is_open && (operation_is_published(&ended) || operation_is_lost(&ended))
               ? error_new(ERROR_IN_PROGRESS, "it is not on the store yet")
               : NULL;
}

struct error *check_own_clone(const struct task *task, int64_t id)
{
    if (!task->guest)
        return NULL;
    journal_enter(task->journal);
    bool own = clone_is_of(task->journal, id, task->guest->uid);
    return journal_leave(task->journal, own ? NULL : no_such_clone(id));
}

static bool may_list(const struct task *task, const char *path)
{
    AUTO_ERROR *hidden = check_way(task->journal, task->guest, path, WAY_TO_LIST)
                             ?: check_below(task->journal, task->guest, path, X_OK);
    return !hidden;
}

/* Ends the transaction in which `listable` was found. */
static struct error *censor(const struct task *task, bool listable, struct error *cause)
{
    AUTO_ERROR *error = journal_leave(task->journal, NULL);
    return listable && !error ? cause
                              : error_reword(cause, "it is not on the store, and concerns files "
                                                    "that you cannot list: ask the mount's owner");
}

struct error *operation_censor(const struct task *task, int64_t id, struct error *cause)
{
    if (!task->guest || !cause)
        return cause;
    bool listable = true;
    journal_enter(task->journal);
    g_autoptr(GArray) directories = operation_directories(task->journal, id);
    g_autoptr(GArray) moved = operation_moved_inodes(task->journal, id);
    for (unsigned i = 0; listable && i < directories->len; i++)
        listable = guest_may_enter(task->journal, task->guest,
                                   g_array_index(directories, int64_t, i), WAY_TO_LIST);
    for (unsigned i = 0; listable && i < moved->len; i++) {
        g_autofree char *path = tree_path(task->journal, g_array_index(moved, int64_t, i));
        listable = !path || may_list(task, path);
    }
    return censor(task, listable, cause);
}

struct error *path_censor(const struct task *task, const char *path, struct error *cause)
{
    if (!task->guest || !cause || error_is(cause, ERROR_DENIED))
        return cause;
    journal_enter(task->journal);
    return censor(task, may_list(task, path), cause);
}

bool lock_is_of_guest(struct journal *journal, const char *name, uint32_t *uid)
{
    const char *prefix = "promotion ";
    if (!name || !g_str_has_prefix(name, prefix))
        return false;
    journal_enter(journal);
    bool known = starter_get(journal, g_ascii_strtoll(name + strlen(prefix), NULL, 10), uid);
    AUTO_ERROR *error = journal_leave(journal, NULL);
    return known && !error && !uid_owns_mount(*uid);
}
