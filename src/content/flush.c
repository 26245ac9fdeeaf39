/* Brings the spool and the journal to the disk, in that order and in groups. */
#include <errno.h>
#include <fcntl.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/scope.h"
#include "content/internal.h"

#define FLUSH_INTERVAL (5 * SECOND)
/* From this many files on, one flush of the whole filesystem is cheaper. */
#define MANY_FILES 16

static struct error *flush_failed(const struct content *content)
{
    return error_system(errno, "flush %s/spool", journal_directory(content->journal));
}

struct error *spool_flush_file(struct content *content, int fd)
{
    return fdatasync(fd) || fsync(content->spool_fd) ? flush_failed(content) : NULL;
}

static struct error *flush_files(struct content *content, const GArray *seals)
{
    if (seals->len >= MANY_FILES)
        return syncfs(content->spool_fd) ? flush_failed(content) : NULL;
    for (unsigned i = 0; i < seals->len; i++) {
        struct blob_name name = blob_name(g_array_index(seals, struct unflushed, i).version);
        AUTO_CLOSE int fd = openat(content->spool_fd, name.text, O_RDONLY | O_CLOEXEC);
        if (fd < 0 ? errno != ENOENT : fdatasync(fd) != 0)
            return flush_failed(content);
    }
    return seals->len > 0 && fsync(content->spool_fd) ? flush_failed(content) : NULL;
}

static struct error *flush_everything(struct content *content)
{
    journal_enter(content->journal);
    g_autoptr(GArray) seals = unflushed_list(content->journal);
    TRY(journal_leave(content->journal, NULL));
    if (seals->len > 0) {
        TRY(flush_files(content, seals));
        journal_enter(content->journal);
        unflushed_delete(content->journal, seals);
        TRY(journal_leave(content->journal, NULL));
    }
    return journal_sync(content->journal);
}

struct error *content_flush(struct content *content)
{
    int64_t needed = content->flushes_begun + 1;
    LOCKED(&content->flush_lock);
    if (content->flushes_done >= needed || content->flush_failure)
        return error_copy(content->flush_failure);
    int64_t number = ++content->flushes_begun;
    struct error *error = flush_everything(content);
    /* The kernel reports a lost write only once, so a later success would prove nothing. */
    if (error && error_errno(error) == EIO)
        content->flush_failure = error_copy(error);
    if (!error)
        content->flushes_done = number;
    return error;
}

/* The first flush does most of the work without the lock; the second closes the gap. */
static struct error *checkpoint(struct content *content)
{
    TRY(content_flush(content));
    journal_enter(content->journal);
    g_autoptr(GArray) seals = unflushed_list(content->journal);
    struct error *error = flush_files(content, seals);
    if (!error)
        unflushed_delete(content->journal, seals);
    error = journal_commit(content->journal, error);
    return journal_leave(content->journal, error ? error : journal_checkpoint(content->journal));
}

static void *keep(void *argument)
{
    struct content *content = argument;
    struct journal *journal = content->journal;
    int64_t flushed_frames = 0;
    bool failed = false;
    journal_enter(journal);
    while (content->keeper_runs) {
        int64_t deadline = clock_steady() + FLUSH_INTERVAL;
        while (content->keeper_runs && (failed || !journal_wal_is_long(journal)) &&
               journal_wait(journal, &content->keeper_wake, deadline)) {
        }
        bool is_long = journal_wal_is_long(journal);
        if (!is_long && journal_wal_frames(journal) == flushed_frames)
            continue;
        flushed_frames = journal_wal_frames(journal);
        error_free(journal_leave(journal, NULL));
        struct error *error = is_long ? checkpoint(content) : content_flush(content);
        failed = error != NULL;
        log_error(LOG_ERR, error);
        journal_enter(journal);
    }
    pthread_mutex_lock(&content->lock);
    small_note_total(journal, content->small_bytes);
    pthread_mutex_unlock(&content->lock);
    error_free(journal_leave(journal, NULL));
    log_error(LOG_ERR, checkpoint(content));
    return NULL;
}

void keeper_start(struct content *content)
{
    content->keeper_runs = true;
    journal_on_long_wal(content->journal, &content->keeper_wake);
    content->keeper = thread_start(keep, content);
}

void keeper_stop(struct content *content)
{
    journal_enter(content->journal);
    bool runs = content->keeper_runs;
    content->keeper_runs = false;
    journal_on_long_wal(content->journal, NULL);
    pthread_cond_signal(&content->keeper_wake);
    error_free(journal_leave(content->journal, NULL));
    if (runs)
        pthread_join(content->keeper, NULL);
}
