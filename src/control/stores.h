/* The volumes that a command reaches without a mount. Each has a label, which is its name, or ""
 * for the one of --store. Its paths are as in path_in_volume.
 *
 * Requests go to the daemon that has the volume's state directory. If there is none, one without
 * FUSE is started. That serves all commands that come, and ends when the last has left. A command
 * that only reads starts a follower instead, with a journal of its own, so it takes no claim.
 *
 * One thread calls it. A process that was forked reaches the daemons anew. */
#pragma once

#include "control/channel.h"
#include "volume/config.h"

/* As argv[0], followed by "writer" or "reader", the store and the options. Its standard input is
 * its first connection. */
#define UNMOUNTED_DAEMON "stagefs-daemon"

/* What is started if no daemon is running. */
enum store_need {
    NEED_WRITER,
    NEED_READER,
    NEED_OWN_STATE, /* a writer if the state directory has a journal, and else a reader */
    NEED_ANY_STATE, /* the same, but also a reader if another writer has the store */
    NEED_RUNNING,   /* nothing */
};

struct stores {
    const char *given, *options; /* as typed after --store and -o, or NULL */
    enum store_need need;
    int64_t deadline;   /* steady; for reaching a daemon */
    GPtrArray *reached; /* its own */
};

/* For a volume that the command line names. A named one that is mounted where its settings say is
 * not added, and *mountpoint is set instead. */
struct error *stores_add(struct stores *stores, const char *label, char **mountpoint);
/* Reaches the daemons of all that were added. A command that only reads may need none, so there it
 * is left to the first request. */
struct error *stores_reach(struct stores *stores);

struct store_facts {
    const struct config *config;
    const char *state;
    const char *daemon; /* as in struct location, once it is reached */
};
struct error *stores_describe(struct stores *stores, const char *label, struct store_facts *facts);

/* For one request. Close the channel after an error too. */
struct error *stores_connect(struct stores *stores, const char *label, struct channel *channel);

/* With `waits`, a daemon that has no other command is waited for, until it has given up its claim.
 * Else it goes on while publishing does. */
void stores_leave(struct stores *stores, bool waits);
