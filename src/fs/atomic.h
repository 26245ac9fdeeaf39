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
#include "model/guest.h"

enum change_kind {
    CHANGE_ATOMIC,
    CHANGE_UNSEEN, /* of no name that the kernel may have cached */
    CHANGE_TRIAL,  /* it is always rolled back */
};

struct change {
    const struct fs *fs;
    enum change_kind kind;
    const struct guest *guest; /* whose change it is, or NULL */
    bool only_deletes;         /* so that a full disk does not refuse it */
    struct error *error;       /* of an attempt, and at the end of the whole */
    bool for_good;             /* this attempt counts unless it needs something */
    GArray *listings, *hashes; /* directories and versions that it must know first */
};

/* Ends an attempt and begins the next. It holds the journal's lock while it has returned true:
 *
 *     while (change_next(&change))
 *         change.error = attempt(&change); */
bool change_next(struct change *change);

/* Visits each directory on the way, as far as it exists. Without any lock. */
void visit_path(const struct fs *fs, const char *path, bool fresh);

/* The rest is for an attempt. */
struct error *resolve_directory(const struct change *change, const char *path, int64_t *ino);
struct error *require_listed_below(const struct change *change, const struct node *node);
struct error *error_open_for_writing(const char *path);
/* For a guest, rewords the errors that may name anything below what is changed. */
struct error *change_censor(const struct change *change, struct error *error);
