/* Shared by modes.c, which changes modes in place, and mode_steps.c, which serves the steps. */
#pragma once

#include "publish/modes.h"
#include "publish/run.h"

enum access_change { CHANGED_NOTHING, CHANGED_MODE, CHANGED_OWNER, GIVEN_BY_ROOT };

struct modes {
    const struct run *run;
    bool fresh, passing;
    bool root_stays_open; /* on the store, though it is closed on the mount */
    GHashTable *nodes;    /* inode to the record's struct record_node */
    GHashTable *changes;  /* inode to enum access_change */
    GHashTable *gathered; /* the paths in staging through which files only pass */
    GHashTable *held;     /* inodes whose names show older content than the mount does */
    GHashTable *debtors;  /* inodes that earlier commits have left without their modes */
    GArray *refused;      /* inodes that the store has refused to close */

    pthread_mutex_t lock;
    bool tried, unsupported; /* by a trial in this commit */
    struct store_item usual; /* what the store has made of a file that this commit has staged */
};

bool modes_apply_here(const struct modes *modes);

/* The server's umask decides there, as it does for its other clients. */
static inline bool is_left_to_server(const struct store *store, const struct access *access,
                                     enum store_type type)
{
    return !store_has(store, STORE_MIRRORS_MODES) && access_is_public(access, type);
}

/* What an inode should have as of the record, if it lies or lay at `path`. */
struct error *modes_wanted(const struct modes *modes, int64_t ino, const char *path,
                           struct access *access);

/* Takes the outcome of a change to `item`. A refusal remains an error only if it leaves something
 * readable that should not be, on a store that has modes. */
struct error *modes_judge(struct modes *modes, const struct access *access,
                          const struct store_item *item, struct error *outcome);

/* Whether the step gives a name to content that nobody could see before. */
bool modes_step_reveals(const struct modes *modes, const struct step *step);
/* Whether it hands something that is in sight over to another inode. */
bool modes_step_hands_over(const struct step *step);

/* open_root.c. After the closing: sets root_stays_open, and closes what the root should hide. */
struct error *open_root_cover(struct modes *modes);
/* After the opening: once the root is as on the mount, its content is owed its own modes again. */
struct error *open_root_uncover(struct modes *modes);
/* Takes from `access` what only the root's mode withholds at that path. */
struct error *open_root_narrow(const struct modes *modes, const char *path, struct access *access);
