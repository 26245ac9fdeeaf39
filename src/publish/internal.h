/* Shared by the files of this directory. */
#pragma once

#include <errno.h>
#include <semaphore.h>

#include "base/clock.h"
#include "base/lease.h"
#include "base/log.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "plan/plan.h"
#include "publish/checks.h"
#include "publish/publisher.h"
#include "remote/records.h"

#define SWEEP_INTERVAL (6 * 3600 * SECOND)

struct publisher {
    struct journal *journal;
    struct content *content;
    struct store *store;
    struct publish_options options;
    struct publish_host host;
    struct pool *workers;
    char *writer; /* this state directory's name on the store */

    struct lease lease; /* renewed whenever the store is proved ours */
    atomic_llong renewal_took;
    pthread_mutex_t renewing;
    atomic_bool has_trash;
    atomic_llong bytes_sent, steps_done, steps_total;
    atomic_bool ready; /* caught up and, for a writer, holding the claim */

    atomic_bool swept;         /* staging has been, at least once */
    atomic_llong sweep_due;    /* the steady time of the next */
    atomic_bool sweep_all;     /* the next takes other writers' leftovers too */
    atomic_llong vouched_time; /* of the last gc, by which the user stands for our clock */

    sem_t preloads;

    /* Only the publishing thread uses these. */
    bool probed, store_was_full;
    bool evacuating;        /* the cache is full, and clones hold some of it */
    bool left_spent;        /* the last turn left unneeded files in staging or the attic */
    bool replan;            /* this turn needs another commit, as when a source was lost */
    bool rewrote;           /* the last commit uploaded files that were on the store before */
    int64_t awaited_commit; /* another writer's, whose lease has been waited out */
    int64_t prune_after;    /* by clock_boot: until then, a replaced writer may send a record */
    bool has_checkpointer;
    pthread_t checkpointer;
    GPtrArray *old_scratch; /* keys that an earlier process has left */
    GHashTable *refusals;   /* version to the error of staging it, until it is due again */

    /* One catch-up at a time. */
    pthread_mutex_t catching_up;
    struct record *expected; /* for a follower: a record that is not done */

    /* Under the journal's lock. */
    pthread_t thread;
    pthread_cond_t wake, answered;
    bool store_answered, started, running, stopping, committing, pressed, saw_conflict;
    bool checkpointing;
    int64_t next_checkpoint; /* the earliest steady time */
    unsigned waiters;
    int64_t requested, served, refused; /* numbers of requests */
    struct error *problem, *fence;
    int64_t problem_since;
};

/* Runs a request, and again a few times after pauses while it fails with ERROR_RETRYABLE. */
struct error *with_retries(struct publisher *publisher,
                           struct error *(*attempt)(void *context, unsigned number), void *context);

/* Keeps the error for `show`, if it has held up a commit. Without the journal's lock. */
void note_attempt(struct publisher *publisher, const struct error *error);

/* A name in the staging directory that was never used. With the journal's lock. */
char *new_stage_name(struct publisher *publisher);

void publisher_thread_ends(struct publisher *publisher);

/* catch_up.c */

/* Applies the records that the journal lacks. A writer also applies one that is not done, and
 * leaves it to be finished. Sets *diverged if local changes stand in the way. */
struct error *catch_up(struct publisher *publisher, bool thorough, bool *diverged);
struct error *confirm_volume(struct publisher *publisher);
/* Loads the record that is not done, with the outcomes so far, or gives NULL. */
struct error *load_unfinished(struct publisher *publisher, struct record **record, GBytes **text);
/* Reads a note, if it is there and whole, and concludes the steps that it has settled. */
struct error *adopt_note(struct publisher *publisher, struct record *record, enum note_kind kind);
/* With the journal's lock. */
void record_move_on(struct journal *journal, struct record_head *head, enum record_state state);

/* claim.c */
struct error *become_ready(struct publisher *publisher);
struct error *probe_once(struct publisher *publisher);
void fence(struct publisher *publisher, const struct error *cause);

/* fencing.c. As publisher_confirm_volume, for a commit under way: its errors are retryable. */
struct error *confirm_still_there(struct publisher *publisher, bool recent);

/* cut.c */
struct cut {
    int64_t number, last_event;
    GPtrArray *nodes; /* struct record_node */
    GPtrArray *before, *after;
    GHashTable *staged; /* the paths in `before` that this commit has put on the store */
    GPtrArray *held;    /* struct held */
    bool reuses_stage;  /* an earlier attempt has staged some of `before` */
    struct plan_rules rules;
};

/* A file of the cut whose content could not be staged. */
struct held {
    struct place *wanted;
    struct error *cause;
    char *remains; /* where what is left of lost content was set aside */
};

struct error *cut_take(struct publisher *publisher, struct cut **cut);
void cut_free(struct cut *cut);
typedef struct cut cut_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(cut_t, cut_free)
/* With the journal's lock: what lies in staging or the attic for content that nothing needs. */
GPtrArray *spent_places(struct publisher *publisher);
GPtrArray *places_spent_by(struct publisher *publisher, int64_t now);
/* Takes the error. */
void cut_hold(struct cut *cut, const struct place *wanted, struct error *cause);

/* Content that it needs was deleted or changed on the store, so waiting cannot help. */
static inline bool held_is_lost(const struct held *held)
{
    return error_is(held->cause, ERROR_SOURCE_CHANGED);
}

/* amend.c. With the journal's lock: fits the cut to what the store will really hold. */
void cut_amend(struct publisher *publisher, struct cut *cut);

/* attic.c. The same, for content that is about to lose its last name and must not be lost. */
void cut_fill_attic(struct publisher *publisher, struct cut *cut);

/* stage.c */
struct error *stage_missing(struct publisher *publisher, struct cut *cut);

/* source.c. Reads a version for an upload, checking every block. */
struct version_source {
    struct store_source source;
    struct publisher *publisher;
    struct version version;
    GBytes *sums;
    int64_t start, counted;
    char *block;
    int64_t block_index;
    char *preloaded;
};

struct error *version_source_open(struct publisher *publisher, int64_t version, int64_t mtime,
                                  struct version_source *source);
/* A source of its own for a range of another. */
void version_source_slice(const struct version_source *whole, int64_t start, int64_t size,
                          struct version_source *slice);
/* An upload holds a connection, and must not wait for a download that needs another. So what may
 * have to be fetched is first read into memory, in chunks of about this size and a few at a time.
 */
#define PRELOAD_SIZE (16 * MIB)
bool version_source_may_fetch(const struct version_source *source);
struct error *version_source_preload(struct version_source *source);
void version_source_close(struct version_source *source);
#define AUTO_SOURCE __attribute__((cleanup(version_source_close))) struct version_source

/* multipart.c. Uploads all parts for a name, and leaves the upload open. */
struct error *stage_upload(struct publisher *publisher, const struct version_source *source,
                           const char *target, struct place *staged);
struct error *upload_finish(struct store *store, const struct place *upload,
                            const struct store_item *expect, struct store_item *stored);
/* Both of these, for a name in staging. */
struct error *upload_in_parts(struct publisher *publisher, const struct version_source *source,
                              const char *key, struct store_item *stored);
struct error *upload_abort(struct publisher *publisher, const struct place *upload);

/* commit.c */
struct error *commit_backlog(struct publisher *publisher);
/* Writes a record that only takes or gives up the claim. */
struct error *commit_claim(struct publisher *publisher, bool claimed);
struct error *commit_resume(struct publisher *publisher);

/* execute.c. `fresh` says that no step has run yet and that all staged files were just checked. */
struct error *execute(struct publisher *publisher, struct record *record, bool fresh);

/* With the journal's lock: nobody knows whether the pending steps have run. */
void mark_unfinished_busy(struct journal *journal, const struct record *record);

/* tidy.c */
struct error *sweep_stage(struct publisher *publisher);
void remove_spent_files(struct publisher *publisher, const struct record *record);
struct error *relieve_full_store(struct publisher *publisher, bool *relieved);

/* checkpoints.c. The first is called with the journal's lock. */
void checkpoint_if_due(struct publisher *publisher);
void checkpoint_join(struct publisher *publisher);
struct error *sweep_history(struct publisher *publisher);

/* follower.c */
struct error *follow_once(struct publisher *publisher, bool thorough);
void *follower_run(void *publisher);

/* writer.c */
void *writer_run(void *publisher);
/* With the journal's lock. NULL clears it. */
void note_problem(struct publisher *publisher, const struct error *problem);
