/* A commit's record: in memory, as text on the store (see docs/format.md), and in the journal. */
#pragma once

#include "base/clock.h"
#include "journal/events.h"
#include "journal/steps.h"
#include "journal/tree.h"
#include "journal/versions.h"

#define RECORD_FORMAT 1
#define RECORD_MAX_SIZE (2 * GIB)
#define RECORD_MAX_LINE (64 * MIB)
#define RECORD_MAX_NESTING 8
#define RECORD_USUAL_LEASE (10 * SECOND)
#define RECORD_MAX_LEASE (600 * SECOND)

enum record_state { RECORD_PREPARED, RECORD_STORED, RECORD_GATHERED, RECORD_DONE };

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
};

/* All of one inode at the cut, and where it lay on the store before the commit's steps. */
struct record_node {
    struct node node; /* only `ino` counts if it is gone */
    bool gone;
    char *target;
    GPtrArray *names, *xattrs, *places;
};

struct record_version {
    struct version version;
    GBytes *sums;
};

struct failed_attempt {
    int64_t time;
    const char *error;
};

struct record {
    struct record_head head;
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
/* Adds the events in (after, last]. */
void record_load_events(struct journal *journal, int64_t after, int64_t last,
                        struct record *record);
/* Takes `sums`, which may be NULL. */
void record_add_version(struct record *record, const struct version *version, GBytes *sums);

struct record_node *record_node_new(int64_t ino);
struct record_node *record_node_load(struct journal *journal, int64_t ino);
void record_node_free(void *node);

/* Sets head.events_hash, going on from `previous_events`, and head.hash. Signs it unless `key` is
 * NULL. Needs no journal. */
GBytes *record_encode(struct record *record, const struct sha256 *previous_events, EVP_PKEY *key);

/* Whether a reader would accept its size and that of each line. */
bool record_fits_limits(GBytes *text);

/* Checks every field, since a store is untrusted. Needs no journal. */
struct error *record_decode(GBytes *text, struct record **record);

/* Whether the record is the successor of `previous`, and its events continue the chain. */
struct error *record_check_link(const struct record *record, const struct record_head *previous);

/* A note lists the outcomes of the steps that have one. */
GBytes *note_encode(const struct record *record, struct sha256 *hash);
/* Fills in the outcomes of pending steps. On an error none is touched. */
struct error *note_decode(GBytes *text, struct record *record, struct sha256 *hash);

/* Brings in a record that another journal wrote: history, tree, versions and the mirror as it was
 * before the steps. `folding` is as for entry_put. Records past the setting "at" leave the tree
 * as it is, and only tell where its content has gone. */
void record_apply(struct journal *journal, const struct record *record, bool folding);

/* The table of records. A number of 0 asks for the newest. With none, head->number is 0. */
bool record_head_get(struct journal *journal, int64_t number, struct record_head *head);
void record_head_put(struct journal *journal, const struct record_head *head);

/* Whether a record holds any event, unlike one that only takes or gives up the claim. */
bool record_has_changes(struct journal *journal, const struct record_head *head);
void record_head_delete(struct journal *journal, int64_t number);

/* A record's text is kept compressed. Packing it needs no journal. */
GPtrArray *record_text_pack(GBytes *text);
void record_text_put(struct journal *journal, int64_t number, const GPtrArray *packed);
/* NULL if the journal does not have it. */
GBytes *record_text_get(struct journal *journal, int64_t number);

/* Notes a failed request under the commit that it holds up. Each commit takes a limited number. */
void attempt_add(struct journal *journal, const char *error);
/* Its note is about to be written, so later ones belong to the next commit. */
void attempts_close(struct journal *journal, int64_t number);
void record_add_attempt(struct record *record, int64_t time, const char *error);
void record_load_attempts(struct journal *journal, struct record *record);
void record_save_attempts(struct journal *journal, const struct record *record);
