/* Many changes that happen at one instant or not at all. Paths are from the root, as in
 * base/path.h. A failed condition is ERROR_CONFLICT, with ERROR_SOURCE_CHANGED if it is about a
 * source. */
#pragma once

#include "fs/fs.h"
#include "journal/clones.h"
#include "journal/operations.h"
#include "model/guest.h"

enum batch_verb {
    BATCH_ABSENT,
    BATCH_PRESENT,
    BATCH_RENAME,
    BATCH_EXCHANGE,
    BATCH_REMOVE,
    BATCH_MKDIR, /* with its parents, and content if it exists */
    BATCH_COPY,
    BATCH_VERBS,   /* how many users can name */
    BATCH_RESTORE, /* a copy that replaces anything, and keeps owners and modes */
};

struct batch_item {
    enum batch_verb verb;
    char *path, *to;
    struct sha256 sha256; /* that `path` must have, unless empty */
    int64_t count;        /* of the names that must lie below `path`, unless -1 */
    bool recursive;
    bool is_source;  /* a failed condition makes the batch stale, and not a conflict */
    bool strict;     /* see struct version */
    bool closed;     /* the file must not be open for writing, or ERROR_OPEN_FOR_WRITING */
    bool exact;      /* a copy keeps owners and modes; a guest's as far as mv would */
    bool is_mounted; /* a restore keeps the directory that it goes to, as it does the root */
    int64_t line;    /* for messages, unless 0 */
};

struct batch {
    GPtrArray *items;
    struct event event; /* concludes the batch in history; an "apply" has its key as the detail */
    unsigned umask;     /* for the directories that it makes */
    bool fresh;         /* list the directories first, however young their listings are */
    const struct guest *guest; /* unless NULL, it goes only as far as their system calls would */
    bool
        is_promotion; /* whose outcome may name any file that it moves, so a guest must see those */
};

/* Fills in and stores the operation. A batch whose key was applied before changes nothing. */
struct error *fs_apply(const struct fs *fs, const struct actor *actor, const struct batch *batch,
                       struct operation *operation);

/* Clones clone->path, or with `empty` makes a directory of scratch space. */
struct error *fs_begin(const struct fs *fs, const struct actor *actor, struct clone *clone,
                       bool empty);

/* The same for somebody who may be a guest. Scratch space is for what they may put at
 * `destination`, which is NULL for any other clone. */
struct error *fs_begin_as(const struct fs *fs, const struct actor *actor, const struct guest *guest,
                          struct clone *clone, const char *destination);

/* One line of what a commit does, or of what stands in its way. */
struct difference {
    const char *what; /* "added", "changed", "removed", "renamed" or "conflict" */
    char *path, *to;
};

/* Makes a clone's changes in the original, and then those of the batch, whose event gets the
 * original's path. If the clone's changes meet a conflict, it is kept. With a NULL operation, only
 * the clone's differences are found. A key that was applied before leaves everything as it is. */
struct error *fs_merge(const struct fs *fs, const struct actor *actor, int64_t clone,
                       const struct batch *batch, struct operation *operation,
                       GPtrArray **differences);

struct error *no_such_clone(int64_t id);

/* With `if_temporary`, a clone that is kept or gone already is no error. */
struct error *fs_abort(const struct fs *fs, int64_t clone, bool if_temporary);

/* Asks the next commit to take or to drop a snapshot. */
struct error *fs_snapshot(const struct fs *fs, const struct actor *actor, const char *name,
                          bool create, struct operation *operation);

/* Copies a path of another journal of this volume into a clone, under `name`. Fails if any content
 * is no longer kept, and adds those paths to `missing`. */
struct error *fs_import(const struct fs *fs, struct journal *past, const char *path, int64_t clone,
                        const char *name, GPtrArray *missing);
