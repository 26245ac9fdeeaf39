/* Keeps what a writer has replaced, if that writer dies by a signal.
 *
 * A handle pins the file's content from its first change that is no mere append until its release.
 * The front end tells what it sees of the processes behind the handle meanwhile. These functions
 * are called without any lock, unless they say otherwise. */
#pragma once

#include "fs/fs.h"
#include "journal/rescues.h"

enum fate {
    FATE_ALIVE,
    FATE_EXITING, /* of its own accord */
    FATE_KILLED,
    FATE_BROKEN_PIPE, /* killed too, but that is the usual end of a stage in a pipeline */
    FATE_UNSEEN,
};

static inline bool fate_is_signal(enum fate fate)
{
    return fate == FATE_KILLED || fate == FATE_BROKEN_PIPE;
}

/* Whether the fate of those who close the handle matters. */
bool fs_has_replaced(struct handle *handle);
/* Before the flush. The actor counts only after a signal. */
void fs_note_closer(struct handle *handle, const struct actor *closer, enum fate fate);

/* A mapping outlives its descriptor, and then no flush tells of its process's end. So the opener
 * is looked at after each written page (`wrote`), and before the release. */
void fs_watch_mapping(struct handle *handle, bool wrote, enum fate (*fate_of)(uint32_t pid));

/* The rest is for src/fs. */

/* Part of a handle, under its file's lock. */
struct replacement {
    bool began, emptied;
    int64_t intact;         /* the file's size before the handle's first change */
    struct rescue content;  /* pinned; without a version while nothing is replaced */
    uint32_t latest_writer; /* a pid */
    bool mapped;            /* its latest change came through a mapping, whose end was not seen */
    bool unseen;            /* somebody has closed it who could not be looked at */
    bool heir_killed;       /* a process that had only inherited it */
    struct actor heir;      /* that process, unless others have written since */
    bool reported;
};

/* When a file's content was last kept without evidence of a kill. */
struct unproven_kill {
    int64_t ino, time;
};
#define UNPROVEN_KILLS 512

/* These four are called with the file's lock. The first two, once the handle is about to change the
 * draft from `offset` on. */
void replacement_note(struct handle *handle, int64_t offset, bool truncates);
void replacement_note_write(struct handle *handle, int64_t offset, const void *data, size_t size);
/* The draft is sealed while the handle stays open. */
void replacement_outlast_seal(struct handle *handle);
/* At the release, before the seal. */
void replacement_end(struct handle *handle);

/* With the journal's lock, before a restore takes a file's place. The command that `status` prints
 * may be run weeks later, and a killed writer may have left weeks of work, so that is kept too. */
void replacement_by_restore(struct fs *fs, const struct actor *actor, const struct node *node);
/* With the journal's lock, once a clone's files have taken the places of their originals. */
void replacements_follow_commit(struct fs *fs, int64_t clone);
