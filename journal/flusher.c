#include "journal/flusher.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/pool.h"
#include "base/scope.h"
#include "journal/damage.h"
#include "journal/db.h"
#include "journal/notices.h"
#include "journal/reserve.h"
#include "journal/wal.h"

#define FLUSH_INTERVAL (5 * SECOND)
/* So many frames are left for the part of a backfill that flushes under the journal's lock. */
#define SHORT_TAIL 256
#define MOST_ROUNDS 3
/* A log that has filled the disk cannot be backfilled, and it grows on while a backfill runs. */
#define SHARES_OF_SPACE 8
/* A log that is short of room is backfilled after so many frames, or after a pause if it has more
 * than a few. */
#define SHORT_LAP 512
#define SHORT_PAUSE SECOND
#define FEW_FRAMES 16

struct flusher {
    struct journal *journal;
    int log_fd; /* SQLite holds no lock on the log, so a second descriptor is safe */
    int mark_fd;
    struct pool *thread;

    atomic_bool database_in_doubt;
    int64_t backfilled_at; /* because the log was short of room; under the journal's lock */

    /* These belong to that thread. */
    bool damage_reported;
    int64_t marked; /* `flushed` when the mark last reached the disk */

    pthread_mutex_t lock;
    pthread_cond_t changed, wake;
    int64_t commits, flushed; /* counts of transactions */
    int64_t frames, most_frames;
    atomic_llong frames_backfilled; /* a backfill reads it without the lock */
    bool flushing, stopping;
    /* The kernel reports a lost write once, and then takes the page for written. So after a failed
     * flush, which may have been an earlier daemon's, the log must be written again. */
    bool log_in_doubt;
};

static bool log_is_long(const struct flusher *flusher)
{
    return flusher->frames - flusher->frames_backfilled > flusher->most_frames;
}

static void fit_log_to_disk(struct flusher *flusher)
{
    int64_t frames = wal_space(flusher->log_fd) / SHARES_OF_SPACE / JOURNAL_PAGE_SIZE;
    LOCKED(&flusher->lock);
    flusher->most_frames = CLAMP(frames, 2 * SHORT_TAIL, LONG_LOG);
}

static int note_commit(void *context, G_GNUC_UNUSED sqlite3 *db, G_GNUC_UNUSED const char *name,
                       int frames)
{
    struct flusher *flusher = context;
    reserve_note_commit(flusher->journal, frames);
    LOCKED(&flusher->lock);
    bool was_long = log_is_long(flusher);
    if (frames < flusher->frames)
        flusher->frames_backfilled = 0;
    flusher->frames = frames;
    flusher->commits++;
    if (!was_long && log_is_long(flusher))
        pthread_cond_signal(&flusher->wake);
    return SQLITE_OK;
}

/* Commits and frames change only under the journal's lock, so that is enough to read them. */
static struct error *flush_log(struct flusher *flusher, bool rewrite, int64_t *commits)
{
    struct journal *journal = flusher->journal;
    db_enter(journal); /* one commit for the redo log and the mark */
    struct flush_mark mark = flush_mark_next(journal);
    /* On a full disk the flush must go on, with the mark left behind. */
    struct error *unmarked = journal_end_transaction(journal, NULL);
    bool has_mark = !unmarked;
    if (unmarked && journal_has_deferred(journal))
        return journal_leave(journal, unmarked);
    log_error(LOG_INFO, unmarked);
    *commits = flusher->commits;
    TRY(journal_leave(journal, rewrite ? wal_rewrite(flusher->log_fd, flusher->frames) : NULL));
    if (fdatasync(flusher->log_fd))
        return error_system(errno, "flush");
    if (has_mark)
        log_error(LOG_WARNING, flush_mark_write(flusher->mark_fd, &mark));
    return NULL;
}

struct error *journal_sync(struct journal *journal)
{
    struct flusher *flusher = DB_MEMORY(journal, STATE_FLUSHER, struct flusher);
    g_assert(flusher->journal);
    blocking_begins();
    bool deferred = journal_has_deferred(journal); /* asked first, since a commit may end it */
    LOCKED(&flusher->lock);
    int64_t commits = flusher->commits + deferred;
    while (flusher->flushing && flusher->flushed < commits)
        clock_wait(&flusher->changed, &flusher->lock, NEVER);
    if (flusher->flushed >= commits)
        return NULL;
    bool in_doubt = flusher->log_in_doubt;
    flusher->log_in_doubt = false;
    flusher->flushing = true;
    pthread_mutex_unlock(&flusher->lock);
    struct error *error = flush_log(flusher, in_doubt, &commits);
    if (error && !in_doubt && !error_is(error, ERROR_DISK_FULL)) {
        log_error(LOG_WARNING, error_wrap(error, "%s-wal is written again", db_path(journal)));
        in_doubt = true;
        error = flush_log(flusher, in_doubt, &commits);
    }
    pthread_mutex_lock(&flusher->lock);
    flusher->flushing = false;
    flusher->log_in_doubt |= error && in_doubt;
    if (!error && !flusher->log_in_doubt)
        flusher->flushed = commits;
    else if (!error)
        error = error_new(ERROR_RETRYABLE, "another flush has failed meanwhile");
    pthread_cond_broadcast(&flusher->changed);
    if (error_is(error, ERROR_DISK_FULL))
        return error;
    /* It is the disk that is at fault, and not the content that the caller has at hand. */
    return error_wrap(error_recode(error, ERROR_RETRYABLE), "%s-wal", db_path(journal));
}

/* SQLite takes the pages for copied, and would drop them from the log at a later backfill. So
 * there is none. The next mount copies the whole log again. */
static struct error *doubt_database(struct flusher *flusher)
{
    struct journal *journal = flusher->journal;
    flusher->database_in_doubt = true;
    pthread_mutex_lock(&flusher->lock);
    flusher->log_in_doubt = true;
    pthread_mutex_unlock(&flusher->lock);
    notice_add(journal, "damage", 0, "",
               "the disk has failed to write %s. Nothing is lost, but the journal's log grows "
               "until the next mount: check the disk, then mount again",
               db_path(journal));
    return journal_end_transaction(journal, NULL);
}

/* With the journal's lock. Gives the number of frames that it had to leave. */
static struct error *copy_log(struct flusher *flusher, int *left)
{
    struct journal *journal = flusher->journal;
    int frames = 0, copied = 0;
    reserve_prepare_backfill(journal);
    TRY(journal_end_transaction(journal, NULL) ?: db_script(journal, ""));
    if (sqlite3_wal_checkpoint_v2(db_handle(journal), "main", SQLITE_CHECKPOINT_PASSIVE, &frames,
                                  &copied)) {
        bool lost = sqlite3_extended_errcode(db_handle(journal)) == SQLITE_IOERR_FSYNC;
        struct error *error = db_error(journal);
        return error_first(error, lost ? doubt_database(flusher) : NULL);
    }
    *left = frames - copied;
    return NULL;
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sqlite3, sqlite3_close)

/* A backfill copies nothing that is newer than a reader, and flushes the database only when it
 * has copied everything. So with a reader in its way, both flushes can be made outside the lock. */
static struct error *copy_flushed_part(struct flusher *flusher, int *left)
{
    struct journal *journal = flusher->journal;
    g_autoptr(sqlite3) reader = NULL;
    sqlite3_file *database = NULL;
    if (sqlite3_open_v2(db_path(journal), &reader, SQLITE_OPEN_READONLY, NULL) ||
        sqlite3_db_config(reader, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL) ||
        sqlite3_busy_timeout(reader, 10000) ||
        sqlite3_exec(reader, "BEGIN; PRAGMA user_version", NULL, NULL, NULL) ||
        sqlite3_file_control(reader, "main", SQLITE_FCNTL_FILE_POINTER, &database))
        return error_new(ERROR_RETRYABLE, "%s: %s", db_path(journal), sqlite3_errmsg(reader));
    TRY(journal_sync(journal));
    journal_enter(journal);
    TRY(journal_leave(journal, copy_log(flusher, left)));
    if (database->pMethods->xSync(database, SQLITE_SYNC_NORMAL) == SQLITE_OK)
        return NULL;
    journal_enter(journal);
    return journal_leave(journal, doubt_database(flusher));
}

static int64_t note_backfill(struct flusher *flusher)
{
    LOCKED(&flusher->lock);
    flusher->frames_backfilled = flusher->frames;
    return flusher->frames;
}

/* With the journal's lock. The next write starts the log afresh, with a flush that no request
 * should wait for. */
static struct error *copy_rest(struct flusher *flusher)
{
    int left;
    TRY(copy_log(flusher, &left));
    flush_mark_next(flusher->journal);
    return journal_end_transaction(flusher->journal, NULL);
}

/* What SQLite calls a checkpoint. Its last part flushes under the journal's lock: the log starts
 * afresh only if nothing is committed from its last flush until the database's is over, so those
 * who commit would wait for both in any case. The rounds before keep that part short. */
static struct error *backfill(struct flusher *flusher)
{
    struct journal *journal = flusher->journal;
    int64_t tail = note_backfill(flusher);
    int left = 0;
    for (int round = 0; round < MOST_ROUNDS && tail > SHORT_TAIL && !flusher->database_in_doubt;
         round++) {
        TRY(copy_flushed_part(flusher, &left));
        tail = left - flusher->frames_backfilled;
        tail += note_backfill(flusher);
    }
    TRY(journal_sync(journal));
    if (flusher->database_in_doubt)
        return NULL;
    journal_enter(journal);
    return journal_leave(journal, copy_rest(flusher));
}

static bool short_log_is_due(struct flusher *flusher)
{
    LOCKED(&flusher->lock);
    return !flusher->log_in_doubt && !flusher->database_in_doubt && flusher->frames > FEW_FRAMES &&
           (flusher->frames - flusher->frames_backfilled >= SHORT_LAP ||
            clock_steady() - flusher->backfilled_at >= SHORT_PAUSE);
}

void flusher_backfill_if_short(struct journal *journal)
{
    struct flusher *flusher = DB_MEMORY(journal, STATE_FLUSHER, struct flusher);
    if (!flusher->journal || !reserve_log_is_short(journal) || !short_log_is_due(flusher))
        return;
    blocking_begins();
    note_backfill(flusher);
    log_error(LOG_INFO, copy_rest(flusher));
    flusher->backfilled_at = clock_steady();
}

/* Listings and a follower's commits add to the journal without asking for room. */
static struct error *renew_reserve(struct journal *journal)
{
    journal_enter(journal);
    reserve_is_whole(journal);
    return journal_leave(journal, NULL);
}

/* A notice that a full disk has refused is tried again, but not one that meets the damage. */
static struct error *report_damage(struct flusher *flusher)
{
    struct journal *journal = flusher->journal;
    const struct error *damage = db_damage(journal);
    if (!damage || flusher->damage_reported)
        return NULL;
    journal_enter(journal);
    notice_add(journal, "damage", 0, "", "%s", damage->message);
    struct error *error = journal_leave(journal, NULL);
    flusher->damage_reported = !error || error_is(error, ERROR_DAMAGED);
    return error;
}

/* The mark is flushed only now and then, since a second flush would double the cost of fsync. */
static struct error *flush_all(struct flusher *flusher)
{
    TRY(journal_sync(flusher->journal));
    pthread_mutex_lock(&flusher->lock);
    bool is_new = flusher->marked != flusher->flushed;
    flusher->marked = flusher->flushed;
    pthread_mutex_unlock(&flusher->lock);
    return is_new && fdatasync(flusher->mark_fd)
               ? error_system(errno, "flush %s/" FLUSH_MARK, journal_directory(flusher->journal))
               : NULL;
}

static void run(void *argument)
{
    struct flusher *flusher = argument;
    for (bool stopping = false; !stopping;) {
        int64_t deadline = clock_steady() + FLUSH_INTERVAL;
        fit_log_to_disk(flusher);
        pthread_mutex_lock(&flusher->lock);
        while (!flusher->stopping && !log_is_long(flusher) &&
               clock_wait(&flusher->wake, &flusher->lock, deadline)) {
        }
        stopping = flusher->stopping;
        bool is_due = stopping || log_is_long(flusher);
        pthread_mutex_unlock(&flusher->lock);
        log_error(LOG_ERR, report_damage(flusher));
        log_error(LOG_INFO, renew_reserve(flusher->journal));
        log_error(LOG_ERR, is_due ? backfill(flusher) : NULL);
        log_error(LOG_ERR, flush_all(flusher));
    }
}

struct error *journal_start_flusher(struct journal *journal)
{
    struct flusher *flusher = DB_MEMORY(journal, STATE_FLUSHER, struct flusher);
    AUTO_CLOSE int directory = open(journal_directory(journal), O_RDONLY | O_CLOEXEC);
    *flusher = (struct flusher){
        .journal = journal,
        .log_fd = openat(directory, "journal.db-wal", O_RDWR | O_CLOEXEC),
        .mark_fd = openat(directory, FLUSH_MARK, O_WRONLY | O_CREAT | O_CLOEXEC, 0600),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
        .commits = 1,
        .most_frames = LONG_LOG,
        .log_in_doubt = true};
    if (flusher->log_fd < 0 || flusher->mark_fd < 0 || fsync(directory))
        return error_system(errno, "flush %s", journal_directory(journal));
    sqlite3_wal_hook(db_handle(journal), note_commit, flusher);
    log_error(LOG_INFO, renew_reserve(journal));
    flusher->thread = pool_new(1);
    pool_submit(flusher->thread, run, flusher, false);
    return journal_sync(journal);
}

void journal_stop_flusher(struct journal *journal)
{
    struct flusher *flusher = DB_MEMORY(journal, STATE_FLUSHER, struct flusher);
    if (!flusher->journal)
        return;
    pthread_mutex_lock(&flusher->lock);
    flusher->stopping = true;
    pthread_cond_signal(&flusher->wake);
    pthread_mutex_unlock(&flusher->lock);
    g_clear_pointer(&flusher->thread, pool_free);
    sqlite3_wal_hook(db_handle(journal), NULL, NULL);
    scope_close(&flusher->log_fd);
    scope_close(&flusher->mark_fd);
    db_forget(journal, STATE_FLUSHER);
}
