/* Shared by the executor and the files that carry out single steps.
 *
 * Every step can be run again at any time: it first finds out how far an earlier attempt got. It
 * sets its outcome, or returns an error, which parks it unless it is ERROR_RETRYABLE. */
#pragma once

#include "publish/internal.h"
#include "publish/modes.h"
#include "store/stamp.h"

struct run {
    struct publisher *publisher;
    struct store *store;
    struct record *record;
    struct lookout *lookout;
    struct modes *modes;
    int64_t began; /* the steady time */
};

struct attempt {
    const struct run *run;
    struct step *step;
    bool first;   /* nobody has tried this step before */
    bool retried; /* this run has */
};

/* rename_steps.c, for stores with directories. */
struct error *step_mkdir(const struct attempt *attempt);
struct error *step_move(const struct attempt *attempt);
struct error *step_keep(const struct attempt *attempt);

/* object_steps.c: copies, unpacks or finishes. */
struct error *step_write_object(const struct attempt *attempt);

/* delete_steps.c */
struct error *step_delete(const struct attempt *attempt);
/* Whether the step has anything to delete. If not, it is done. */
struct error *step_check_delete(const struct attempt *attempt, bool *needed);
/* Deletes for at most 500 checked steps in one request. */
struct error *steps_delete_many(const struct run *run, struct step **steps, size_t count);

/* target.c */
void step_succeed(struct step *step, const char *stamp, const char *checked);
/* The same with the stamp of what was found, whose content was seen at that tick. */
void step_succeed_as(struct step *step, const struct store_item *found, enum tick tick,
                     const char *checked);
void step_lose(struct step *step);
/* Takes the error. */
void step_park(struct step *step, struct error *cause);
/* May answer from a listing, so it is only for a step that is safe if the answer is out of date. */
struct error *step_look(const struct attempt *attempt, const char *path, struct store_item *item);
/* To be called before a place is compared with what was found: see content_recognise. */
struct error *step_recognise(const struct attempt *attempt, struct place *place, const char *path,
                             const struct store_item *found);
bool place_matches(const struct place *place, const struct store_item *item);
/* Makes the step succeed if `found`, at its target, is its own result. */
struct error *accept_if_ours(const struct attempt *attempt, const char *path,
                             const struct store_item *found);
/* For a step whose source is gone: it has run before, or it is lost. */
struct error *judge_by_target(const struct attempt *attempt);
/* Keeps somebody else's content at the target under a conflict name. */
struct error *save_conflict(const struct attempt *attempt, const struct store_item *found);
/* For a file. It refuses a name that is taken, where the store can. */
struct error *rename_to_free_name(struct store *store, const char *from, const char *to);
/* Moves what lies at `key` to a conflict name beside `path`. */
struct error *keep_as_conflict(const struct run *run, const char *key, const char *path,
                               const struct store_item *found);
/* For a move out of sight that has taken somebody else's content along: keeps that, and loses. */
struct error *lose_if_taken_along(const struct attempt *attempt, const struct store_item *found);

/* displaced.c, for stores with directories. What a step deletes or replaces goes to a slot in the
 * writer's trash, and is destroyed only once it has been seen there to be what was expected. */
char *displaced_slot(const struct attempt *attempt);
/* Empties the slot, if it holds anything. `expected` has the path that it came from. */
struct error *displaced_settle(const struct run *run, const char *slot, struct place *expected);
/* Deletes a file in that way. */
struct error *displaced_delete(const struct run *run, const char *slot, struct place *expected);

struct error *make_missing_path(const struct run *run, const char *path);
void report_conflict(const struct run *run, const char *path, const char *what);

/* lookout.c: answers what many steps ask about one directory from one listing. */
struct lookout *lookout_new(struct publisher *publisher);
void lookout_free(struct lookout *lookout);
/* Forgets all listings, and learns which directories these steps will ask about. */
struct error *lookout_prepare(struct lookout *lookout, struct step **steps, size_t count);
void lookout_note_created(struct lookout *lookout, const char *directory);
struct error *lookout_look(struct lookout *lookout, const char *path, struct store_item *item);
