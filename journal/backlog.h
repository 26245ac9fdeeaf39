/* What the store does not have yet: the table `backlog`, and when its latest changes were made. Any
 * thread adds to it, and only the publisher's takes from it, both with the journal's lock. */
#pragma once

#include "base/sync.h"
#include "journal/tree.h"
#include "model/name_change.h"

/* For a journal that has just been opened. */
void backlog_open(struct journal *journal);

void dirty_mark(struct journal *journal, int64_t ino);
bool dirty_has(struct journal *journal, int64_t ino);
/* Makes a commit due, whether or not an inode has changed. That counts as something dirty. */
void commit_request(struct journal *journal);

/* The cut that a change waits for if it is made now. */
int64_t backlog_next_cut(struct journal *journal);

/* So many dirty inodes are worth all connections. */
#define DIRTY_SOME 16

/* How many inodes have turned dirty since the last cut. */
int64_t dirty_uncut(struct journal *journal);

/* Signals the wakeup when the first inode after a cut turns dirty, at DIRTY_SOME, and when a
 * cut is queued. */
void dirty_on_first(struct journal *journal, struct wakeup *wakeup);

/* The steady times of the first and the latest change since the last cut; 0 if there was none. */
int64_t dirty_since(struct journal *journal);
int64_t dirty_latest(struct journal *journal);

/* For when what was marked has been rolled back. */
void dirty_forget_times(struct journal *journal);

/* For the queue: gives backlog_next_cut, and lets later changes wait for the next. */
int64_t dirty_end_cut(struct journal *journal);

/* Starts the oldest cut in the queue, or else one of the present: returns its dirty inodes and the
 * parked ones, as int64_t. They stay dirty until the cut's record is on the store, so that a cut
 * may be dropped at any time. */
GArray *dirty_cut(struct journal *journal, int64_t *cut);
/* Takes that cut's references to the content of its files that have a name. */
void dirty_take_references(struct journal *journal, int64_t cut);
/* A record on the store has the changes of this cut and of all before it. */
void dirty_clear(struct journal *journal, int64_t cut);
bool dirty_any(struct journal *journal);

/* Both without starting a cut. The second has the parked inodes too. */
GArray *dirty_inodes(struct journal *journal);
GArray *backlog_inodes(struct journal *journal);

/* Dirty and parked files and links whose content has no real name on the store, as int64_t. */
GArray *backlog_unpublished(struct journal *journal);

/* "published", "pending" or "parked": whether the store has the inode as and where it is. */
const char *backlog_state_of(struct journal *journal, const struct node *node);
/* Whether the mirror has the inode under each of its names, and nowhere else. */
bool backlog_is_in_place(struct journal *journal, int64_t ino);

/* Makes a directory that applied records have left half moved dirty, in a cut of its own. */
void backlog_inherit_moves(struct journal *journal);
/* After records were applied. A hard link that the old writer had parked still has older content on
 * the store. It is published again if the records know the name, and else left for a listing to
 * find. A recorded file that has no place at all, or one in staging, is published too. */
void backlog_inherit_links(struct journal *journal);
/* The places that a listing must not find as new content, because a snapshot or another file has
 * their versions. They are to be adopted first. */
GPtrArray *backlog_needed_stand_ins(struct journal *journal);

struct backlog {
    int64_t inodes;       /* dirty or parked; 1 if only a commit was requested */
    int64_t files, bytes; /* of content that is not on the store */
};
struct backlog backlog_measure(struct journal *journal);
bool backlog_is_empty(struct journal *journal);
void backlog_note_own_change(struct journal *journal, int64_t event);
/* Whether users have done anything that no record up to this event has. What was only found on the
 * store does not count. */
bool backlog_has_own_changes(struct journal *journal, int64_t last_event);

struct parked {
    int64_t ino;
    char *path;
    char *cause;  /* NULL for an inode that only waits for another */
    int errnum;   /* only stored: ask parked_reason */
    bool held;    /* no record has its present state */
    int64_t turn; /* 0 unless its commit had markers */
    bool removes; /* the path, at that turn */
};

enum parked_reason { PARKED_REFUSED, PARKED_FOR_SPACE, PARKED_FOR_RESTORE, PARKED_FOR_OTHERS };
enum parked_reason parked_reason(const struct parked *parked);

void parked_add(struct journal *journal, const struct parked *parked);
/* For each name that a parked inode is to get, since its row has only the first. `marker` is
 * the name's path if it is a marker, which keeps a turn of its own, and else NULL. */
void parked_note_turn(struct journal *journal, int64_t ino, int64_t turn, const char *marker);
/* Turns those that are not shelved into dirty inodes of a cut, which may still be dropped. */
void parked_release(struct journal *journal, int64_t cut);
/* The commit of that cut is done with. */
void parked_end_retry(struct journal *journal, int64_t cut);
void parked_clear(struct journal *journal, int64_t ino);
bool parked_any(struct journal *journal);
bool parked_any_retried(struct journal *journal);
/* As int64_t. */
GArray *parked_unshelved(struct journal *journal);
bool parked_for_space(struct journal *journal);
int64_t parked_count(struct journal *journal);
/* The changes of those that the next cut takes, by their turns. */
void parked_visit_turns(struct journal *journal, name_change_visitor *visit, void *context);
/* Arrays of struct parked: those that have a cause, also while they are tried again. */
GPtrArray *parked_list(struct journal *journal, int limit);

/* Why an inode does not have its mode on the store yet. */
enum mode_debt {
    MODE_SETTLED,
    MODE_WAITS,   /* opening it now would show parked content */
    MODE_REFUSED, /* the store has refused to close it */
};

void mode_debt_set(struct journal *journal, int64_t ino, enum mode_debt debt);
/* The inodes with at least that debt, as int64_t. */
GArray *mode_debts(struct journal *journal, enum mode_debt least);
/* Keeps a parked inode off the shelf until it is tried again, since others wait with it. */
void parked_tie(struct journal *journal, int64_t ino);
/* Whether a record has the inode, and only a step of it was refused. */
bool parked_is_recorded(struct journal *journal, int64_t ino);
/* The parked inodes, or only those whose content has not reached the store. */
GArray *parked_inodes(struct journal *journal, bool only_held);
/* Makes the next commit take them along. */
void mode_debts_park(struct journal *journal);
