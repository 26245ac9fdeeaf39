/* Open files and their drafts. fs.h has most of what front ends call.
 *
 * Owns the handles, and each draft until it goes to seals.h. Requests for one file take turns in
 * the order of their arrival. A turn may last across any wait; the lock guards only the table and
 * the turns, and comes before that of seals.h. Any thread may call, without any lock. */
#pragma once

#include "content/draft.h"
#include "fs/witness.h"

struct files;

struct files *files_new(const struct fs *fs);
void files_free(struct files *files);

/* Opens a file that has just been made, and for which the caller has called inodes_hold. */
struct handle *files_open_new(struct files *files, const struct actor *actor, int64_t ino,
                              struct draft *draft);

/* Seals what has been written to the file so far, if anything has. If a write to it was lost
 * after its close, this fails once: nobody else may have been told. */
struct error *files_seal(struct files *files, int64_t ino);
/* Only reports whether what has been written to it is lost. */
struct error *files_check(struct files *files, int64_t ino);

/* `handle` may be NULL. */
struct error *files_truncate(struct files *files, const struct actor *actor, int64_t ino,
                             struct handle *handle, int64_t size);

/* For front ends, which alone can see the processes behind a handle: see overwrite.h and witness.h.
 * The first says whether to call the second before fs_flush. */
bool fs_closer_matters(struct handle *handle);
void fs_note_closer(struct handle *handle, const struct closer *closer);
void fs_note_page(struct handle *handle, enum fate (*fate_of)(uint32_t pid));

/* Frees all handles. Returns how many drafts that leaves for the next start to set aside. */
unsigned files_abandon_all(struct files *files);
