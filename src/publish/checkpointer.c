#include "publish/checkpointer.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/record.h"
#include "remote/checkpoint_files.h"
#include "remote/player.h"
#include "remote/records.h"
#include "store/arrival.h"

#define PAUSE_AFTER_FAILURE (3600 * SECOND)

struct checkpointer {
    const struct publish_parts *parts;
    pthread_t thread; /* of the last that was made in the background */
    bool has_thread;

    pthread_mutex_t lock;
    pthread_cond_t ended;
    bool busy;
    int64_t earliest; /* the steady time of the next that nobody has asked for */
};

static char *replay_directory(const struct publish_parts *parts)
{
    return g_build_filename(journal_directory(parts->journal), "replay", NULL);
}

struct checkpointer *checkpointer_new(const struct publish_parts *parts)
{
    g_autofree char *left_by_crash = replay_directory(parts);
    journal_remove_scratch(left_by_crash);
    return NEW(struct checkpointer, parts, .lock = PTHREAD_MUTEX_INITIALIZER,
               .ended = PTHREAD_COND_INITIALIZER);
}

void checkpointer_stop(struct checkpointer *self)
{
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
}

/* One that the user has asked for waits for the one before. */
static bool become_busy(struct checkpointer *self, bool asked)
{
    LOCKED(&self->lock);
    while (asked && self->busy)
        clock_wait(&self->ended, &self->lock, NEVER);
    if (!asked && (self->busy || clock_steady() < self->earliest))
        return false;
    self->busy = true;
    return true;
}

/* The journal needs the disk more. */
static struct error *check_room(const struct journal *journal, int copies)
{
    g_autofree char *path = g_build_filename(journal_directory(journal), "journal.db", NULL);
    struct stat file;
    struct statvfs disk;
    if (stat(path, &file) || statvfs(path, &disk))
        return error_system(errno, "%s", path);
    if ((int64_t)(disk.f_bavail * disk.f_frsize) > copies * file.st_size + 64 * MIB)
        return NULL;
    return error_new(ERROR_STORE_FULL, "the disk of %s needs room for %d times that file", path,
                     copies);
}

/* One checkpoint that is being made. */
struct making {
    const struct publish_parts *parts;
    struct checkpoint_name name;
    bool in_background;
};

/* Only once it no longer holds the writer's journal, for which applications wait. */
static void give_up_priority(const struct making *making)
{
    if (making->in_background)
        setpriority(PRIO_PROCESS, gettid(), 19);
}

/* With the source's lock. Fixes the state to export. */
static struct error *begin(struct making *making, struct journal *source, const char *path,
                           struct export **export)
{
    struct record_head head;
    record_head_get(source, 0, &head);
    if (source == making->parts->journal &&
        (!checkpoint_is_possible(source) ||
         (making->name.is_base && making->name.commit != head.number)))
        return error_new(ERROR_UNPUBLISHED, "the journal holds more than its records");
    making->name.commit = head.number;
    unlink(path);
    TRY(journal_end_transaction(source, check_room(source, 2)));
    return export_begin(source, path, making->name.is_base, export);
}

static struct error *upload(struct making *making, struct export *export, const char *path)
{
    const struct publish_parts *parts = making->parts;
    g_autofree char *scratch = store_reused_key(parts->store, parts->remote->writer, "checkpoint");
    TRY(export_finish(export, &parts->store->cancelled));
    TRY(remote_confirm_volume(parts->remote, false));
    TRY(checkpoint_upload(parts->store, path, scratch, &making->name));
    journal_enter(parts->journal);
    checkpoint_announce(parts->journal, &making->name);
    return journal_leave(parts->journal, NULL);
}

static struct error *make_from(struct making *making, struct journal *source)
{
    g_autofree char *path = g_build_filename(journal_directory(source), "checkpoint", NULL);
    struct export *export = NULL;
    journal_enter(source);
    struct error *error = journal_leave(source, begin(making, source, path, &export));
    if (!error)
        give_up_priority(making);
    error = error ?: upload(making, export, path);
    unlink(path);
    return error;
}

/* One that is newer than all that were announced is never taken for superseded. */
static struct error *find_last_done(struct journal *journal, int64_t *commit)
{
    struct record_head head;
    journal_enter(journal);
    if (record_head_get(journal, 0, &head) && head.state != RECORD_DONE && head.number > 1)
        record_head_get(journal, head.number - 1, &head);
    g_autoptr(GArray) waiting = checkpoints_announced(journal, head.last_event, INT64_MAX);
    TRY(journal_leave(journal, NULL));
    *commit = head.number;
    return head.number && head.state == RECORD_DONE && waiting->len == 0
               ? NULL
               : error_new(ERROR_UNPUBLISHED, "the checkpoint before is not announced yet");
}

static struct error *replay_into(const struct making *making, struct journal *known, int64_t commit,
                                 struct journal *scratch)
{
    struct store *store = making->parts->store;
    g_autoptr(player_t) player = NULL;
    TRY(player_start(&(struct replay){known, {.store = store}, commit, true}, scratch, &player));
    for (bool more = true; more;)
        TRY(store->cancelled ? error_plain(ERROR_INTERRUPTED) : player_next(player, &more));
    return NULL;
}

/* The writer's journal is ahead of its records, so they are replayed on the checkpoint before. */
static struct error *make_by_replay(struct making *making)
{
    struct journal *journal = making->parts->journal, *known = NULL, *scratch = NULL;
    g_autofree char *directory = replay_directory(making->parts);
    int64_t commit;
    TRY(find_last_done(journal, &commit) ?: check_room(journal, 4));
    struct error *error = journal_open_side(journal, &known);
    give_up_priority(making);
    error = error ?: journal_open(directory, &scratch);
    error = error ?: replay_into(making, known, commit, scratch);
    journal_close(known);
    error = error ?: make_from(making, scratch);
    journal_close(scratch);
    journal_remove_scratch(directory);
    return error;
}

/* After become_busy. */
static struct error *make(struct checkpointer *self, struct journal *source, int64_t base,
                          bool in_background)
{
    struct making making = {self->parts, {.commit = base, .is_base = base > 0}, in_background};
    struct error *error = make_from(&making, source);
    if (!base && error_is(error, ERROR_UNPUBLISHED)) {
        error_free(error);
        error = make_by_replay(&making);
    }
    bool failed = error && !error_is(error, ERROR_UNPUBLISHED);
    LOCKED(&self->lock);
    self->busy = false;
    self->earliest = failed ? clock_steady() + PAUSE_AFTER_FAILURE : self->earliest;
    pthread_cond_broadcast(&self->ended);
    return failed ? error_wrap(error, "write a checkpoint") : error;
}

/* The thread is its own, since it cannot get its priority back. */
static void *make_in_background(void *argument)
{
    struct checkpointer *self = argument;
    struct error *error =
        error_ignore(make(self, self->parts->journal, 0, true), ERROR_UNPUBLISHED);
    log_error(self->parts->store->cancelled ? LOG_DEBUG : LOG_WARNING, error);
    return NULL;
}

struct error *checkpointer_start_if_due(struct checkpointer *self)
{
    struct journal *journal = self->parts->journal;
    journal_enter_briefly(journal);
    bool due = checkpoint_is_due(journal);
    TRY(journal_leave(journal, NULL));
    if (due && become_busy(self, false)) {
        checkpointer_stop(self);
        self->thread = thread_start(make_in_background, self);
        self->has_thread = true;
    }
    return NULL;
}

struct error *checkpointer_write(struct checkpointer *self, struct journal *source, int64_t base)
{
    become_busy(self, true);
    return make(self, source, base, false);
}

/* Those that are being made or are not announced yet are newer than all that are. */
static bool is_superseded(const struct checkpoint_name *name, const struct checkpoint_name *base,
                          const GArray *announced)
{
    const struct checkpoint_name *newest =
        &g_array_index(announced, struct checkpoint_name, announced->len - 1);
    if (name->is_base)
        return name->commit < base->commit;
    if (!newest->is_base)
        return name->commit < newest->commit;
    /* It holds history that has been pruned. */
    for (unsigned i = 0; i < announced->len; i++)
        if (g_str_equal(g_array_index(announced, struct checkpoint_name, i).sha256, name->sha256))
            return true;
    return name->commit <= base->commit;
}

static struct error *remove_superseded(struct store *store, const struct checkpoint_name *base,
                                       const GArray *announced)
{
    g_autoptr(GArray) names = NULL;
    TRY(checkpoints_list(store, &names));
    for (unsigned i = 0; i < names->len; i++) {
        const struct checkpoint_name *name = &g_array_index(names, struct checkpoint_name, i);
        g_autofree char *key = checkpoint_key(name);
        if (is_superseded(name, base, announced))
            TRY(error_ignore(store->ops->remove(store, key), ERROR_ABSENT));
    }
    return store_flush(store);
}

struct error *checkpointer_prune(const struct publish_parts *parts, int64_t not_before)
{
    struct journal *journal = parts->journal;
    struct record_head head;
    journal_enter(journal);
    if (record_head_get(journal, 0, &head) && head.state == RECORD_PREPARED)
        record_head_get(journal, head.number - 1, &head);
    g_autoptr(GArray) announced =
        checkpoints_announced(journal, 0, head.state == RECORD_DONE ? head.last_event : 0);
    struct checkpoint_name base = checkpoint_base(journal);
    bool pruned = setting_number(journal, "pruned") >= base.commit;
    history_follow_pruning(journal);
    TRY(journal_leave(journal, NULL));
    if (announced->len == 0)
        return NULL;
    /* After a power cut, the journal must not look for a record that is gone. */
    TRY(content_flush(parts->content));
    TRY(store_flush(parts->store));
    TRY(remove_superseded(parts->store, &base, announced));
    if (pruned)
        return NULL;
    while (clock_boot() < not_before && !parts->store->cancelled)
        clock_sleep(50 * MILLISECOND);
    TRY(records_prune(parts->store, parts->remote->workers, base.commit));
    journal_enter(journal);
    setting_set_number(journal, "pruned", base.commit);
    return journal_leave(journal, NULL);
}
