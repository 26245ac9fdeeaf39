/* The cuts that wait for their turn, so that a backlog becomes commits of bounded size.
 *
 * The transaction that brings the changes since the newest cut up to the bound ends with a cut,
 * which costs one row. From then on, former.h keeps what later changes overwrite. A cut leaves the
 * queue when its record is on the store, or when it is merged into the next. Merging is always
 * safe, and costs memory. Any thread may call, with the journal's lock. */
#pragma once

#include "journal/journal.h"

/* The bound of a commit, in changed inodes. So many events count as one of those. Only its last
 * transaction takes a cut beyond the bound. */
#define COMMIT_SIZE 4000
#define EVENTS_PER_INODE 8

struct queued_cut {
    int64_t number; /* 0 if the queue is empty */
    int64_t last_event;
    int64_t next_id; /* counted numbers from this one on were given out later */
};

/* No cuts are queued before this is called, and so none in a follower. */
void queue_set_bound(struct journal *journal, int64_t inodes);
void queue_count(struct journal *journal, int inodes, int events);
/* For a directory that the store must move file by file. */
void queue_count_below(struct journal *journal, int64_t directory);
/* If such a move reaches the bound by itself, this lets it have a cut without other changes. */
void queue_cut_before_move(struct journal *journal, int64_t directory);
/* Both queue a cut, the second only at the bound. The tree must be as a transaction may leave it.
 */
void queue_cut(struct journal *journal);
void queue_cut_if_full(struct journal *journal);

struct queued_cut queue_oldest(struct journal *journal);
struct queued_cut queue_newest(struct journal *journal);
/* The last event that the next commit will have. */
int64_t queue_next_last_event(struct journal *journal);

/* Both take the cuts with these numbers out of the queue. Unless a record has their changes, they
 * are merged, and go with the next one. */
void queue_remove(struct journal *journal, int64_t first, int64_t last);
void queue_merge(struct journal *journal, int64_t first, int64_t last);
void queue_merge_all(struct journal *journal);

/* Merges the oldest cuts if that spares the upload of much content which has been replaced. */
void queue_skip_replaced(struct journal *journal);
/* Merges cuts until that has let go of so many bytes of replaced content, or of all. */
void queue_release_content(struct journal *journal, int64_t bytes);
/* Whether the store has content without a name that only cuts share or build on. */
bool queue_holds_back_deletions(struct journal *journal);
