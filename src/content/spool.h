/* The spool: a sparse file for each draft, and for each version whose own bytes the store does not
 * have yet. Bytes lie at their offsets in the user's file. No other copy of them exists, so nothing
 * here is evicted.
 *
 * Making and deleting a file costs more than all else that a small file needs, so small drafts
 * borrow a slot. That holds their bytes from the start, without holes. A trailer says whose they
 * are and how many, so that a crash leaves them to be set aside like any others.
 *
 * Any thread calls it. One thread at a time changes a file. Its lock comes after the cache's and
 * the stager's, and before the room's. */
#pragma once

#include "content/folder.h"
#include "content/room.h"

struct spool_file;

/* Close it even after a failure. */
struct error *spool_open(const char *state, struct room *room, struct spool **spool);
void spool_close(struct spool *spool);
const struct folder *spool_folder(const struct spool *spool);

/* At start-up: drafts that were interrupted in a slot, which are the keys of the table, leave it,
 * and the other slots are deleted. Without a table it keeps them all. */
struct error *spool_recover_slots(struct spool *spool, GHashTable *interrupted);
/* At start-up: takes in a file that the journal accounts for. */
void spool_add(struct spool *spool, const struct folder_entry *entry);
bool spool_has(struct spool *spool, int64_t id);
/* An array of int64_t. */
GArray *spool_ids(struct spool *spool);
/* Deletes the file if it is here, or moves it unless `target` is NULL. Its users keep their
 * descriptor. Returns the number of bytes that it took, or -1 if it was not moved. */
int64_t spool_remove(struct spool *spool, int64_t id, const struct folder *target);

/* A `small` file starts in a slot if one is free. */
struct error *spool_create(struct spool *spool, int64_t id, bool small, struct spool_file **file);
/* Gives NULL for an id that is not here. */
struct error *spool_use(struct spool *spool, int64_t id, struct spool_file **file);
void spool_release(struct spool_file *file);
typedef struct spool_file spool_file_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(spool_file_t, spool_release)

/* Fails with ERROR_VERSION_GONE if the file has left the spool, as the cache may evict from it. */
struct error *spool_read(struct spool_file *file, void *buffer, size_t size, int64_t offset);
struct error *spool_write(struct spool_file *file, const void *data, size_t size, int64_t offset);
/* Fails if the disk has no room to write a range. */
struct error *spool_allocate(struct spool_file *file, int64_t offset, int64_t size);
/* Frees the disk blocks of a range. It may read as anything afterwards. */
void spool_punch(struct spool_file *file, int64_t offset, int64_t size);
/* Makes sure that it is a file of its own, which outlasts its last release. */
struct error *spool_leave_slot(struct spool_file *file);

/* Says that room which the caller has taken is the file's. A negative number gives room back. */
void spool_charge(struct spool_file *file, int64_t bytes);

/* Starts to hand a range to the disk. */
void spool_write_behind(struct spool_file *file, int64_t offset, int64_t size);
/* Keeps its descriptor until its next flush. Linux is sure to report a write that the disk has lost
 * only to descriptors that were open at the time. */
void spool_hold_open(struct spool_file *file);
/* Makes the bytes and the name survive a power cut. */
struct error *spool_flush(struct spool_file *file);
/* Fails for good once a flush or a write-behind has failed. The kernel reports a lost write once
 * and forgets it, so a later success would prove nothing. */
struct error *spool_check(const struct spool_file *file);
