/* Whether a source and its copy are different files. If they were one, the source would vouch for
 * itself, and be deleted. */
#pragma once

#include "ops/inventory.h"
#include "ops/job.h"

struct tree {
    const char *path;
    json_t *items; /* its inventory */
};

/* What can be told without the store. With `kept`, the source is not going to be deleted. */
struct error *check_names_apart(const struct job *job, const char *source, const char *copy,
                                bool kept);

/* Takes two inventories. Such a link needs check_apart even within one mount. */
bool link_replaces_content(json_t *source, json_t *present);

struct relation {
    bool one_tree; /* the source's mount has the say over the copy too */
    /* Only the deletion can show whether the copy outlives it: its server may show a link to the
     * source as a plain file, or its writer, on another machine, may be relying on the source. */
    bool may_vanish;
};

/* The proof. The copy is on a stagefs mount. Trees that overlap are ERROR_USAGE, and any other
 * error means that the evidence is missing. `relation` may be NULL. */
struct error *check_apart(const struct job *job, struct tree source, struct tree copy,
                          struct relation *relation);
