/* Keeps what a writer has replaced, if that writer dies by a signal.
 *
 * A handle pins the file's content from its first change that is no mere append until its release.
 * The front end tells what it sees of the processes behind the handle meanwhile.
 *
 * Owns a `struct overwrite` for each handle that may write. Any thread may call, without any lock
 * unless a function says otherwise; this module's own comes before the journal's. */
#pragma once

#include "fs/fs.h"

enum fate {
    FATE_ALIVE,
    FATE_EXITING, /* of its own accord */
    FATE_KILLED,
    FATE_BROKEN_PIPE,  /* killed too, but that is the usual end of a stage in a pipeline */
    FATE_SEEMS_KILLED, /* or another of its threads has called exit */
    FATE_UNSEEN,
};

static inline bool fate_is_signal(enum fate fate)
{
    return fate == FATE_KILLED || fate == FATE_BROKEN_PIPE || fate == FATE_SEEMS_KILLED;
}

/* After `prog >file 2>&1`, dash says "Killed" in the file itself. */
bool is_word_of_death(const char *data, size_t size);

struct overwrites;
struct overwrite;

struct overwrites *overwrites_new(const struct fs *fs);
void overwrites_free(struct overwrites *overwrites);

struct overwrite *overwrite_begin(struct overwrites *overwrites, int64_t ino,
                                  const struct actor *opener);
/* At the release, before the seal. Frees it, unless what it has pinned could not be kept. That
 * need not be kept if the draft `reverts`, unless an earlier one was sealed over it. */
struct error *overwrite_end(struct overwrite *overwrite, bool reverts);
/* Frees it without a decision, which the next start then makes. */
void overwrite_abandon(struct overwrite *overwrite);

/* The handle is about to change the draft from `offset` on. */
struct error *overwrite_note(struct overwrite *overwrite, uint32_t pid, int64_t offset,
                             bool truncates);
struct error *overwrite_note_write(struct overwrite *overwrite, uint32_t pid, int64_t offset,
                                   const void *data, size_t size);
/* The file's draft is about to be sealed, while handles may stay open. */
struct error *overwrites_outlast_seal(struct overwrites *overwrites, int64_t ino);

/* Whether the fate of those who close the handle matters. Takes NULL for one that only reads. */
bool overwrite_is_undecided(struct overwrite *overwrite);
void overwrite_note_closer(struct overwrite *overwrite, const struct actor *closer, enum fate fate);
/* A page has come through a mapping. That outlives its descriptor, and then no flush tells of its
 * process's end. So the opener is looked at now, and again at the release. */
void overwrite_note_page(struct overwrite *overwrite, enum fate (*fate_of)(uint32_t pid));

/* With the journal's lock, before a restore takes a file's place. The command that `status` prints
 * may be run weeks later, and a killed writer may have left weeks of work, so that is kept too. */
void overwrite_by_restore(struct journal *journal, const struct actor *actor,
                          const struct node *node);

/* With the journal's lock, once a clone's files have taken the places of their originals. */
void overwrites_follow_merge(struct journal *journal, int64_t clone);
