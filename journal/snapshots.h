/* Snapshots. Events make and end them, so history alone brings them back. */
#pragma once

#include "journal/clones.h"

#define SNAPSHOTS_INO (CLONES_INO + 1)

/* Snapshots and the directories that hold them cannot be changed. */
static inline bool node_is_frozen(const struct node *node)
{
    return node->tx >= CLONES_INO;
}

/* Carries out the "snapshot" and "snapshot-delete" events after a seq, on the tree as it is now. A
 * cut that is made again takes its snapshots again. */
void snapshots_follow_events(struct journal *journal, int64_t after);

/* The event that made the snapshot of that name, or 0. */
int64_t snapshot_event(struct journal *journal, const char *name);

/* The same by the events alone, which counts snapshots that no cut has taken yet. */
bool snapshot_is_wanted(struct journal *journal, const char *name);

void snapshots_visit(struct journal *journal,
                     void (*visit)(void *context, const char *name, int64_t event, int64_t time),
                     void *context);
