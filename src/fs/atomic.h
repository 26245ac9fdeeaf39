/* Runs a change of many names as one transaction.
 *
 * A transaction cannot wait for the store. So a change says what it needs to know, is rolled back,
 * and runs again once that is known. Its last trial also tells the kernel which names to drop. As
 * none is cached again until the change is made, nobody sees old and new names side by side.
 *
 * Owns nothing. Called by the threads of commands. */
#pragma once

#include "fs/fs.h"
#include "journal/operations.h"

struct needs {
    bool for_good;             /* this run counts unless it needs something */
    GArray *listings, *hashes; /* directories and versions that `change` must know first */
};

/* These three are called without any lock, and call `change` with the journal's. */
struct error *change_atomically(const struct fs *fs,
                                struct error *(*change)(void *context, struct needs *needs),
                                void *context);
/* The same without regard to the kernel, and for good only with `commit`. */
struct error *change_when_informed(const struct fs *fs,
                                   struct error *(*change)(void *context, struct needs *needs),
                                   void *context, bool commit);
/* Visits each directory on the way, as far as it exists. */
void visit_path(const struct fs *fs, const char *path, bool fresh);

/* The rest is for a `change`. */
struct error *resolve_directory(const struct fs *fs, const char *path, struct needs *needs,
                                int64_t *ino);
struct error *require_listed_below(const struct fs *fs, const struct node *node,
                                   struct needs *needs);
struct error *error_open_for_writing(const char *path);
