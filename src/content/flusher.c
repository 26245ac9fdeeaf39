#include "content/flusher.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"
#include "journal/versions.h"

#define FLUSH_INTERVAL (5 * SECOND)
/* From this many files on, one flush of the whole filesystem is cheaper. */
#define MANY_FILES 16

struct flusher {
    struct journal *journal;
    const struct folder *spool;
    pthread_t thread;
    pthread_cond_t wake; /* with the journal's lock */
    atomic_bool stopping;

    pthread_mutex_t lock;
    atomic_llong begun;
    int64_t done;
    struct error *failure;
};

static struct error *flush_failed(const struct flusher *flusher)
{
    return error_system(errno, "flush %s", flusher->spool->path);
}

static struct error *flush_files(struct flusher *flusher, const GArray *seals)
{
    if (seals->len >= MANY_FILES)
        return syncfs(flusher->spool->fd) ? flush_failed(flusher) : NULL;
    for (unsigned i = 0; i < seals->len; i++) {
        struct file_name name = file_name(g_array_index(seals, struct unflushed, i).version);
        AUTO_CLOSE int fd = openat(flusher->spool->fd, name.text, O_RDONLY | O_CLOEXEC);
        if (fd < 0 ? errno != ENOENT : fdatasync(fd) != 0)
            return flush_failed(flusher);
    }
    return seals->len > 0 && fsync(flusher->spool->fd) ? flush_failed(flusher) : NULL;
}

static struct error *flush_everything(struct flusher *flusher)
{
    journal_enter(flusher->journal);
    g_autoptr(GArray) seals = unflushed_list(flusher->journal);
    TRY(journal_leave(flusher->journal, NULL));
    if (seals->len > 0) {
        TRY(flush_files(flusher, seals));
        journal_enter(flusher->journal);
        unflushed_delete(flusher->journal, seals);
        TRY(journal_leave(flusher->journal, NULL));
    }
    return journal_sync(flusher->journal);
}

struct error *flusher_flush(struct flusher *flusher)
{
    blocking_begins();
    int64_t needed = flusher->begun + 1;
    LOCKED(&flusher->lock);
    if (flusher->done >= needed || flusher->failure)
        return error_copy(flusher->failure);
    int64_t number = ++flusher->begun;
    struct error *error = flush_everything(flusher);
    /* The kernel reports a lost write only once, so a later success would prove nothing. */
    if (error_is(error, ERROR_IO))
        flusher->failure = error_copy(error);
    if (!error)
        flusher->done = number;
    return error;
}

/* The first flush does most of the work without the lock; the second closes the gap. */
static struct error *checkpoint(struct flusher *flusher)
{
    TRY(flusher_flush(flusher));
    journal_enter(flusher->journal);
    g_autoptr(GArray) seals = unflushed_list(flusher->journal);
    struct error *error = flush_files(flusher, seals);
    if (!error)
        unflushed_delete(flusher->journal, seals);
    error = journal_commit(flusher->journal, error);
    return journal_leave(flusher->journal, error ? error : journal_checkpoint(flusher->journal));
}

static void *run(void *argument)
{
    struct flusher *flusher = argument;
    struct journal *journal = flusher->journal;
    int64_t flushed_frames = 0;
    for (bool failed = false; !flusher->stopping;) {
        int64_t deadline = clock_steady() + FLUSH_INTERVAL;
        journal_enter(journal);
        while (!flusher->stopping && (failed || !journal_wal_is_long(journal)) &&
               journal_wait(journal, &flusher->wake, deadline)) {
        }
        bool is_long = journal_wal_is_long(journal);
        bool has_grown = journal_wal_frames(journal) != flushed_frames;
        flushed_frames = journal_wal_frames(journal);
        struct error *error = journal_leave(journal, NULL);
        if (!error && (is_long || has_grown))
            error = is_long ? checkpoint(flusher) : flusher_flush(flusher);
        failed = error != NULL;
        log_error(LOG_ERR, error);
    }
    log_error(LOG_ERR, checkpoint(flusher));
    return NULL;
}

static void watch_log(struct flusher *flusher, pthread_cond_t *wake)
{
    journal_enter(flusher->journal);
    journal_on_long_wal(flusher->journal, wake);
    pthread_cond_signal(&flusher->wake);
    log_error(LOG_ERR, journal_leave(flusher->journal, NULL));
}

struct flusher *flusher_start(struct journal *journal, const struct folder *spool)
{
    struct flusher *flusher = g_new(struct flusher, 1);
    *flusher = (struct flusher){.journal = journal,
                                .spool = spool,
                                .wake = PTHREAD_COND_INITIALIZER,
                                .lock = PTHREAD_MUTEX_INITIALIZER};
    watch_log(flusher, &flusher->wake);
    flusher->thread = thread_start(run, flusher);
    return flusher;
}

void flusher_stop(struct flusher *flusher)
{
    flusher->stopping = true;
    watch_log(flusher, NULL);
    pthread_join(flusher->thread, NULL);
    error_free(flusher->failure);
    g_free(flusher);
}
