/* Seals that wait for the disk: see fs/pending.h. Any thread may call, with the journal's lock. */
#pragma once

#include "journal/events.h"

struct pending_seal {
    int64_t number; /* their order */
    int64_t ino, version, size, mtime, ctime;
    struct actor author;
    bool killed;
    bool on_disk; /* it only waits for earlier ones; not stored */
};

/* Sets the number, and takes a reference to the version. */
void pending_seal_add(struct journal *journal, struct pending_seal *seal);
void pending_seal_delete(struct journal *journal, const struct pending_seal *seal);

/* An array of struct pending_seal, in order. */
GArray *pending_seals(struct journal *journal);

/* The names whose last write was lost: see fs/losses.h. The list has a struct entry for each whose
 * directory is still there. */
void lost_write_add(struct journal *journal, int64_t ino);
void lost_write_delete(struct journal *journal, int64_t parent, const char *name);
bool lost_write_exists(struct journal *journal, int64_t ino);
GPtrArray *lost_writes(struct journal *journal);
