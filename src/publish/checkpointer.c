#include "publish/checkpointer.h"

#include <errno.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/record.h"
#include "remote/checkpoint_files.h"
#include "remote/records.h"

#define PAUSE_AFTER_FAILURE (3600 * SECOND)

struct checkpointer {
    struct remote *remote;
    struct journal *journal;
    struct store *store;
    struct content *content;
    pthread_t thread; /* of the last that was made in the background */
    bool has_thread;

    pthread_mutex_t lock;
    pthread_cond_t ended;
    bool busy;
    int64_t earliest; /* the steady time of the next that nobody has asked for */
};

struct making {
    struct checkpointer *owner;
    struct export *export;
    struct checkpoint_name name;
    char *path;
    struct error *failure; /* of its beginning */
};

struct checkpointer *checkpointer_new(struct remote *remote, struct content *content)
{
    return NEW(struct checkpointer, remote, remote_journal(remote), remote_store(remote), content,
               .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER);
}

void checkpointer_stop(struct checkpointer *self)
{
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
}

void checkpointer_free(struct checkpointer *self)
{
    g_assert(!self->has_thread);
    g_free(self);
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

static void become_idle(struct checkpointer *self, bool failed)
{
    LOCKED(&self->lock);
    self->busy = false;
    if (failed)
        self->earliest = clock_steady() + PAUSE_AFTER_FAILURE;
    pthread_cond_broadcast(&self->ended);
}

/* The journal needs the disk more. */
static struct error *check_room(const struct journal *journal)
{
    g_autofree char *path = g_build_filename(journal_directory(journal), "journal.db", NULL);
    struct stat file;
    struct statvfs disk;
    if (stat(path, &file) || statvfs(path, &disk))
        return error_system(errno, "%s", path);
    if ((int64_t)(disk.f_bavail * disk.f_frsize) > 2 * file.st_size + 64 * MIB)
        return NULL;
    return error_new(ERROR_STORE_FULL, "the disk of %s needs room for twice that file", path);
}

/* With the source's lock. Fixes the state to export. */
static struct making *begin(struct checkpointer *self, struct journal *source, bool is_base)
{
    struct record_head head;
    record_head_get(source, 0, &head);
    struct making *making =
        NEW(struct making, .owner = self, .name = {.commit = head.number, .is_base = is_base},
            .path = g_build_filename(journal_directory(source), "checkpoint", NULL));
    unlink(making->path);
    making->failure = journal_end_transaction(source, check_room(source))
                          ?: export_begin(source, making->path, is_base, &making->export);
    return making;
}

static struct error *upload(const struct checkpointer *self, struct making *making)
{
    g_autofree char *scratch =
        g_strdup_printf(STORE_STAGE "/%s-checkpoint", remote_writer(self->remote));
    TRY(export_finish(making->export, &self->store->cancelled));
    TRY(remote_confirm_volume(self->remote, false));
    TRY(checkpoint_upload(self->store, making->path, scratch, &making->name));
    journal_enter(self->journal);
    checkpoint_announce(self->journal, &making->name);
    return journal_leave(self->journal, NULL);
}

static struct error *finish(struct making *making)
{
    struct error *error = making->failure ?: upload(making->owner, making);
    unlink(making->path);
    become_idle(making->owner, error);
    g_free(making->path);
    g_free(making);
    return error_wrap(error, "write a checkpoint");
}

/* The thread is its own, since it cannot get its priority back. */
static void *finish_in_background(void *making)
{
    const struct store *store = ((struct making *)making)->owner->store;
    setpriority(PRIO_PROCESS, gettid(), 19);
    struct error *error = finish(making);
    log_error(store->cancelled ? LOG_DEBUG : LOG_WARNING, error);
    return NULL;
}

struct error *checkpointer_start_if_due(struct checkpointer *self)
{
    if (!become_busy(self, false))
        return NULL;
    journal_enter(self->journal);
    bool due = checkpoint_is_due(self->journal) && checkpoint_is_possible(self->journal);
    struct making *making = due ? begin(self, self->journal, false) : NULL;
    struct error *error = journal_leave(self->journal, NULL);
    if (!making) {
        become_idle(self, false);
        return error;
    }
    checkpointer_stop(self);
    self->thread = thread_start(finish_in_background, making);
    self->has_thread = true;
    return error;
}

struct error *checkpointer_write(struct checkpointer *self, struct journal *source, int64_t base)
{
    struct record_head head;
    become_busy(self, true);
    journal_enter(source);
    record_head_get(source, 0, &head);
    bool possible = source != self->journal ||
                    (checkpoint_is_possible(source) && (!base || base == head.number));
    struct making *making = possible ? begin(self, source, base > 0) : NULL;
    struct error *error = journal_leave(source, NULL);
    if (making)
        return error_first(error, finish(making));
    become_idle(self, false);
    return error
               ?: error_new(ERROR_UNPUBLISHED,
                            "a checkpoint needs a moment at which everything is on the store");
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

struct error *checkpointer_prune(struct checkpointer *self, int64_t not_before)
{
    struct journal *journal = self->journal;
    struct record_head head;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    g_autoptr(GArray) announced =
        checkpoints_announced(journal, 0, head.state == RECORD_DONE ? head.last_event : 0);
    struct checkpoint_name base = checkpoint_base(journal);
    bool pruned = setting_number(journal, "pruned") >= base.commit;
    history_follow_pruning(journal);
    TRY(journal_leave(journal, NULL));
    if (announced->len == 0)
        return NULL;
    /* After a power cut, the journal must not look for a record that is gone. */
    TRY(content_flush(self->content));
    TRY(store_flush(self->store));
    TRY(remove_superseded(self->store, &base, announced));
    if (pruned)
        return NULL;
    while (clock_boot() < not_before && !self->store->cancelled)
        clock_sleep(50 * MILLISECOND);
    TRY(records_prune(self->store, remote_workers(self->remote), base.commit));
    journal_enter(journal);
    setting_set_number(journal, "pruned", base.commit);
    return journal_leave(journal, NULL);
}
