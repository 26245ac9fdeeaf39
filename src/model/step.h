/* The steps of a commit. */
#pragma once

#include "model/place.h"

enum step_op {
    STEP_MKDIR,   /* to */
    STEP_MOVE,    /* from, to: a rename */
    STEP_COPY,    /* from, to: a copy on the server */
    STEP_UNPACK,  /* from, to: uploads a member of a pack under its own name */
    STEP_FINISH,  /* from, to: finishes an upload in parts */
    STEP_RELABEL, /* from: stays, but gets another inode or time; "keep" in a record */
    STEP_DELETE,  /* from: a file or an empty directory */
    STEP_OPS
};

/* In the order in which they run. */
enum step_phase {
    PHASE_GATHER,
    PHASE_DIRECTORIES,
    PHASE_NEW,
    PHASE_REPLACE,
    PHASE_MARKERS, /* and whatever must run between them */
    PHASE_RETIRE,
    STEP_PHASES
};

enum step_outcome {
    STEP_PENDING,
    STEP_DONE,
    STEP_PARKED, /* refused, or waits for one that was; nothing changed */
    STEP_LOST,   /* its source has vanished or was changed from outside */
    STEP_OUTCOMES
};

struct step {
    enum step_op op;
    enum step_phase phase;
    int wave;           /* within a phase, steps of one wave run together, low waves first */
    struct place *from; /* with the path that it has when the step runs */
    bool staged;        /* `from` was put on the store for this commit */
    char *to;
    struct place *replaces; /* what `to` holds before, or NULL for nothing */
    int64_t ino, mtime;     /* of the result */

    /* Only in a commit that has markers: see plan/order.h. */
    int64_t turn; /* see model/name_change.h */
    int scope;    /* if step_path is a marker: its scope is so many names up */
    bool guards;  /* unless it is done, later steps destroy nothing in that scope */

    enum step_outcome outcome;
    char *stamp;   /* of the result */
    char *checked; /* how it was checked: "size", "sha256" or "readback" */
    char *cause;   /* why it is not done */
    int errnum;
};

extern const char *const step_op_names[STEP_OPS];
extern const char *const step_phase_names[STEP_PHASES];
extern const char *const step_outcome_names[STEP_OUTCOMES];

GPtrArray *steps_new(void);

/* The path that a person would name the step by. */
const char *step_path(const struct step *step);
/* Whether it takes a file away from a name that direct readers see. */
bool step_destroys(const struct step *step);
/* Whether it gives a marker its name. */
bool step_brings_marker(const struct step *step);
