#include "publish/steps/conflicts.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/events.h"
#include "journal/notices.h"
#include "publish/checks.h"
#include "remote/trash.h"

struct conflicts {
    struct remote *remote;
    struct store *store;
    struct content *content;
    const struct publish_options *options;
    atomic_uint *followups;
};

struct conflicts *conflicts_new(struct remote *remote, struct content *content,
                                const struct publish_options *options, atomic_uint *followups)
{
    struct conflicts *self =
        NEW(struct conflicts, remote, remote_store(remote), content, .options = options);
    self->followups = followups;
    return self;
}

/* The bytes are safe by now, and the step could not report them a second time. So a journal that
 * fails leaves the notice in the log. */
void conflict_report(const struct conflicts *self, const char *path, const char *what)
{
    struct journal *journal = remote_journal(self->remote);
    journal_enter(journal);
    notice_add(journal, "conflict", 0, path, "%s", what);
    log_error(LOG_WARNING, error_wrap(journal_leave(journal, NULL), "/%s: %s", path, what));
    *self->followups |= FOLLOWUP_RELIST | FOLLOWUP_COMMIT; /* a sync publishes the notice too */
}

static char *conflict_name(const char *path, unsigned count)
{
    g_autoptr(GDateTime) now = g_date_time_new_from_unix_utc(clock_wall() / SECOND);
    g_autofree char *time = g_date_time_format(now, "%Y%m%dT%H%M%SZ");
    const char *name = path_name(path), *end = name + strnlen(name, NAME_MAX - 32);
    while (end > name && (*end & 0xc0) == 0x80)
        end--;
    return g_strdup_printf("%.*s.conflict-%s%s%.0u", (int)(end - path), path, time,
                           count ? "-" : "", count);
}

struct error *conflict_keep(const struct conflicts *self, const char *key, const char *path,
                            const struct store_item *found)
{
    struct store *store = self->store;
    g_autofree char *name = NULL;
    struct store_item item = {.type = STORE_FILE};
    TRY(remote_confirm_for_step(self->remote, false));
    for (unsigned count = 0; item.type != STORE_NOTHING; count++) {
        if (count == 1000)
            return error_new(ERROR_NO_FREE_NAME, "the store has no free name for a conflict");
        g_free(name);
        name = conflict_name(path, count);
        TRY(store_look(store, name, &item));
    }
    if (store_has(store, STORE_DIRECTORIES)) {
        TRY((found->type == STORE_FILE ? rename_to_free_name : store->ops->rename)(store, key,
                                                                                   name));
    } else {
        struct store_range whole = {key, found->stamp, 0, found->size};
        TRY(store->ops->copy(store, &whole, name, NULL, &item));
        TRY(check_copy(store, self->options, &whole, "", name, &(bool){false}));
    }
    g_autofree char *what =
        g_strdup_printf("it was also written on the store; that content is kept as /%s", name);
    conflict_report(self, path, what);
    return NULL;
}

char *displaced_slot(const struct remote *remote, int64_t commit, const struct step *step)
{
    const char *path = step->to ?: step->from->path;
    g_autofree char *name = g_strdup_printf("%" PRId64 "-%s-%.32s", commit, step_op_names[step->op],
                                            sha256_of(path, strlen(path)).hex);
    return trash_slot(remote_trash(remote), name);
}

/* A sweep empties the trash, but leaves such a name in staging alone. */
static struct error *keep_in_stage(const struct conflicts *self, const char *slot, const char *path)
{
    g_autofree char *name = random_name(), *key = g_strconcat(STORE_STAGE "/kept-", name, NULL);
    struct error *error = self->store->ops->rename(self->store, slot, key);
    if (error_is(error, ERROR_ABSENT))
        return error_ignore(error, ERROR_ABSENT);
    if (error) {
        error_reclassify(error, ERROR_RETRYABLE);
        return error_wrap(error, "keep what was written to /%s on the store", path);
    }
    g_autofree char *what = g_strdup_printf(
        "it may have been written on the store too, so its old content is kept there as %s", key);
    conflict_report(self, path, what);
    return NULL;
}

/* Makes a place match what lies at `key` if that is its content. */
static struct error *examine(const struct conflicts *self, const char *key, struct place *expected,
                             struct store_item *found)
{
    TRY(store_look(self->store, key, found));
    return content_recognise(self->content, expected, key, found);
}

/* What cannot be deleted now is left to the next sweep. */
static void destroy(const struct conflicts *self, const char *slot)
{
    AUTO_ERROR *error = self->store->ops->remove(self->store, slot);
    if (error)
        *self->followups |= FOLLOWUP_SWEEP;
}

struct error *displaced_settle(const struct conflicts *self, const char *slot,
                               struct place *expected)
{
    struct store_item found;
    if (path_is_hidden(expected->path))
        return NULL;
    AUTO_ERROR *error = examine(self, slot, expected, &found);
    if (error_is(error, ERROR_PERMANENT)) { /* one refusal is too little to bother the user */
        error_free(error);
        error = examine(self, slot, expected, &found);
    }
    if (!error && found.type == STORE_NOTHING)
        return NULL;
    if (!error && place_matches(expected, &found)) {
        destroy(self, slot);
        return NULL;
    }
    error = error ?: conflict_keep(self, slot, expected->path, &found);
    if (!error || error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    return keep_in_stage(self, slot, expected->path);
}

/* The store may refuse the rename alone: for want of room, or across its own mounts. */
static struct error *delete_directly(const struct conflicts *self, struct place *expected)
{
    struct store_item found;
    if (!path_is_hidden(expected->path)) {
        TRY(examine(self, expected->path, expected, &found));
        if (!place_matches(expected, &found))
            return NULL;
    }
    return self->store->ops->remove(self->store, expected->path);
}

struct error *displaced_delete(const struct conflicts *self, const char *slot,
                               struct place *expected)
{
    if (!trash_is_open(remote_trash(self->remote)))
        return delete_directly(self, expected);
    AUTO_ERROR *error = trash_move(remote_trash(self->remote), expected->path, slot);
    if (error && !error_is(error, ERROR_RETRYABLE))
        return delete_directly(self, expected);
    if (error) {
        *self->followups |= FOLLOWUP_SWEEP;
        return g_steal_pointer(&error);
    }
    if (!path_is_hidden(expected->path))
        return displaced_settle(self, slot, expected);
    destroy(self, slot);
    return NULL;
}
