/* All contact with the product. The driver takes the place of the kernel and of the commands. */
#pragma once

#include "tests/core/model.h"
#include "tests/core/scheduler.h"
#include "tests/support/fault_filter.h"
#include "tests/support/memory_server.h"

#define HANDLES 3
#define STOPPED (-1)

enum verb {
    DO_MOUNT,   /* `path` has the options */
    DO_UNMOUNT, /* once everything is published */
    DO_SYNC,    /* waits for `number` nanoseconds at most */
    DO_AWAIT,   /* the same, for the latest command's outcome to be "done" */
    DO_STATUS,
    DO_CHECK,   /* the journal's invariants */
    DO_OBSERVE, /* the tree below `root`; with `number`, contents too */

    DO_OPEN,  /* `number` has the flags */
    DO_READ,  /* the whole file */
    DO_CAT,   /* opens `path` only to read, waits for `number` and reads it, as thread `handle` */
    DO_WRITE, /* at the offset `number` */
    DO_TRUNCATE,
    DO_FSYNC,
    DO_CLOSE, /* with `number`, by a process that dies of a signal */
    DO_MKDIR,
    DO_SYMLINK,
    DO_LINK,
    DO_RENAME, /* `number` has the flags; with `handle`, its caller has got a signal */
    DO_DELETE,
    DO_CHMOD,
    DO_UTIME,
    DO_NOTE, /* sets an extended attribute, or without data removes it */
    DO_ACL,  /* `number` has the digits of a default ACL in model.h, also for an access ACL; or is 0
              */
    DO_DEFAULT_ACL,

    DO_APPLY, /* `path` has lines as for model_do_line, between commas */
    DO_BEGIN,
    DO_COMMIT, /* the transaction `number`, with the batch `path` and the key `to` if they are set
                */
    DO_ABORT,
    DO_SNAPSHOT, /* creates `path`, or with a `number` of 0 deletes it */
    DO_RESTORE,  /* `path` as of the moment `root` or the event `number`, in place or to `to` */
    DO_GC,       /* `path` is "plain", "any-writer", "checkpoint", "expire" or "history" */
    DO_VERIFY,   /* deeply */
    DO_PROMOTE,  /* waits as DO_SYNC does. A `path` with a slash in front is local. */
    DO_INBOX,    /* the file `path`, with the output `root` and the archive `to`; waits likewise */
    DO_RESCUED,  /* the latest notice of a killed writer */
};

enum {
    PROMOTE_REPLACE = 1,
    PROMOTE_KEEP = 2,
    PROMOTE_WATCHED = 4,  /* it gets its id before it hashes, as with --no-wait */
    PROMOTE_TAKEN_UP = 8, /* the latest watched one goes on by its id, if that is known and open */
};

/* The flags of DO_APPLY and DO_COMMIT: a service user gives the command. */
enum {
    AS_OWNER = 1, /* of all files, and so not held to less than their owner's rights */
    AS_STRANGER = 2,
};

struct call {
    enum verb verb;
    const char *path, *to;
    const char *root; /* that the paths start from, or NULL */
    unsigned handle, flags;
    int64_t number;
    GBytes *data;
};

struct answer {
    int errnum; /* STOPPED if the daemon has given no answer */
    const char *message;
    bool is_conflict;
    int64_t number;   /* DO_BEGIN: its id. DO_STATUS: the latest commit. DO_VERIFY: findings. */
    const char *root; /* DO_BEGIN: of the clone */
    GBytes *data;
    struct model_tree *tree;
    /* DO_STATUS */
    unsigned conflicts, set_aside, reverts; /* notices; the first also of losses and damage */
    bool is_published; /* DO_PROMOTE, DO_INBOX: it is done, and not only applied */
    /* DO_RESCUED has the event in `number`, its path in `root` and its SHA-256 in `message`. */
};

struct daemon {
    struct process process;
    struct memory_server *server;
    const char *state;
    struct fault_plan plan; /* its context is the daemon */
    struct driver *driver;
    bool was_hit;     /* by a fault */
    int64_t distance; /* the time that each store call takes on top of the usual */
};

struct answer driver_call(struct daemon *daemon, struct call call);
