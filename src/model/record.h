/* A commit's record in memory. */
#pragma once

#include "base/clock.h"
#include "model/event.h"
#include "model/node.h"
#include "model/step.h"
#include "model/sums_patch.h"
#include "model/version.h"

#define RECORD_USUAL_LEASE (10 * SECOND)
#define RECORD_MAX_LEASE (600 * SECOND)

/* How far a commit has got: remote/commit_state.c has the moves. Journals store the first four. */
enum record_state {
    RECORD_PREPARED, /* all that its record needs is on the store, and the journal has the record */
    RECORD_STORED,   /* the store has the record too: the commit point */
    RECORD_GATHERED, /* its old names are free to be used again */
    RECORD_DONE,     /* every step has an outcome, and a note says so */
    RECORD_CUT,      /* it has no record yet, and its content is being staged */
    RECORD_ABANDONED, /* it never reached the store, and its changes wait for another */
};

struct record_head {
    int64_t number, time;
    char volume[33];
    char writer[33];   /* the state directory that wrote it */
    char holder[256];  /* the same for people: user@host:mountpoint */
    bool claimed;      /* the writer goes on writing after it */
    int64_t lease;     /* under which its steps are sent; the table of records does not keep it */
    bool marks_stamps; /* its writer marks unproven stamps; the table does not keep this either */
    int64_t id_bound, last_event;
    struct sha256 previous, previous_outcome; /* empty in the first record */
    struct sha256 events_hash;

    /* Not part of the text. */
    struct sha256 hash, outcome_hash;
    enum record_state state;
    int64_t cut; /* of the backlog; 0 if it holds none, or another journal has made it */
};

/* In place of a directory's number of links, where the record leaves out some of the tree. */
#define LINKS_UNCOUNTED 1

/* One inode at the cut, and where it lay on the store before the commit's steps. */
struct record_node {
    struct node node; /* only `ino` counts if it is gone */
    bool gone;
    char *target;
    GPtrArray *names, *xattrs, *places;

    /* With each of these flags, what is not mentioned is as earlier records have left it. */
    bool more_names;
    bool more_places; /* `places` has only those of `names` and `unlinked` */
    bool more_xattrs;
    GPtrArray *unlinked;       /* struct entry */
    GPtrArray *dropped_xattrs; /* names */
};

struct record_version {
    struct version version;
    GBytes *sums;
    struct sums_patch *patch; /* if set, the record's text has this in place of `sums` */
};

struct failed_attempt {
    int64_t time;
    const char *error;
};

struct record {
    struct record_head head;
    char *markers;     /* see journal/marker_globs.h; may be NULL */
    GPtrArray *events; /* struct event, with its strings in `strings` */
    GStringChunk *strings;
    GPtrArray *versions, *nodes, *steps;
    GArray *attempts; /* struct failed_attempt, from its note; the errors are in `strings` */
};

struct record *record_new(void);
void record_free(struct record *record);
typedef struct record record_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(record_t, record_free)

void record_add_event(struct record *record, const struct event *event);
/* Takes `sums`, which may be NULL. */
void record_add_version(struct record *record, const struct version *version, GBytes *sums);
void record_add_attempt(struct record *record, int64_t time, const char *error);

struct record_node *record_node_new(int64_t ino);
void record_node_free(void *node);
