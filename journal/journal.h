/* The journal: one SQLite connection behind one lock.
 *
 * Any thread may use it, by these rules. What holds of its rows is in invariants.h.
 *  1. Every function of this directory that takes a journal is called between journal_enter and
 *     journal_leave, unless it says otherwise.
 *  2. They do not return errors. The first failure is kept, later reads find nothing, and
 *     journal_end_transaction or journal_leave rolls back and returns it. So nothing that was read
 *     may be acted on outside the journal until one of the two has succeeded.
 *  3. The lock is never held across a request to the store. */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"
#include "model/node.h"

#define JOURNAL_FORMAT 2

struct journal;
struct sqlite3_stmt;

/* Takes the state directory's lock and opens or creates its journal. One that has lost flushed
 * changes is copied and reported: see damage.h. Called without the lock. */
struct error *journal_open(const char *directory, struct journal **journal);
/* Changes no byte of the journal, whether a daemon is using it or not. */
struct error *journal_open_to_read(const char *directory, struct journal **journal);
/* A second connection with a lock of its own, which reads what the first has committed. Damage that
 * it finds is noted in the first, which must outlive it. */
struct error *journal_open_side(struct journal *journal, struct journal **view);
void journal_close(struct journal *journal);
/* Deletes the directory of a scratch journal that is closed, if it is there. Needs no lock. */
void journal_remove_scratch(const char *directory);
const char *journal_directory(const struct journal *journal);

/* First has SQLite commit what was deferred, so that readers can use a side connection. */
void journal_enter(struct journal *journal);
/* For work that is frequent and does not grow with the volume. Its commit is deferred: it survives
 * a killed daemon, but other connections see it only after the next journal_enter. See redo.h. */
void journal_enter_briefly(struct journal *journal);
/* Needs no lock. */
bool journal_has_deferred(const struct journal *journal);
/* To read. It waits only for brief holders, and returns false when a side connection will do
 * instead. */
bool journal_try_enter(struct journal *journal);
/* For a caller that has run no statement since it entered. */
void journal_leave_unused(struct journal *journal);

/* Commits unless there is `error` or a failure of the journal; else rolls back and returns it. */
struct error *journal_end_transaction(struct journal *journal,
                                      struct error *error) G_GNUC_WARN_UNUSED_RESULT;
struct error *journal_leave(struct journal *journal, struct error *error) G_GNUC_WARN_UNUSED_RESULT;

/* Whether the transaction is bound to fail, so that what it has read may be incomplete. */
bool journal_has_failed(const struct journal *journal);

/* The size of the database's free pages, which new rows take before its file grows. */
int64_t journal_free_bytes(struct journal *journal);

/* A number for an inode or a version that this volume has never used. */
int64_t journal_new_id(struct journal *journal);

/* An upper bound of the numbers used, and the way to honour another journal's. */
int64_t journal_id_bound(struct journal *journal);
void journal_raise_id_bound(struct journal *journal, int64_t bound);

/* NULL or 0 if unset. */
char *setting_text(struct journal *journal, const char *name);
int64_t setting_number(struct journal *journal, const char *name);
void setting_set_text(struct journal *journal, const char *name, const char *value);
void setting_set_number(struct journal *journal, const char *name, int64_t value);
void setting_remove(struct journal *journal, const char *name);

/* Hears of changes that do not come through the mount, just before they are made: of a name in the
 * directory `ino`, or with a NULL name, of the inode itself. It runs under the journal's lock. This
 * is a call upwards because the observer needs the rows as they were, and adds its own. */
struct tree_observer {
    void (*changing)(void *context, int64_t ino, const char *name);
    void (*committing)(void *context);
    void (*ended)(void *context, bool committed);
    void *context;
};

void tree_observe(struct journal *journal, struct tree_observer observer);
void tree_announce(struct journal *journal, int64_t ino, const char *name);

/* Says so of all that the running transaction does. */
void tree_change_behind_kernel(struct journal *journal);
bool tree_is_changed_behind_kernel(const struct journal *journal);
