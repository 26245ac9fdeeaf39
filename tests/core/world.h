/* A volume beside its model. There is one world in a run.
 *
 * The writer can be stopped at any moment. Each function here that calls it then brings up the next
 * writer, checks that it shows what the guarantees permit, and lets the model go on from there. A
 * failed check ends the run, and names the guarantee of docs/semantics.md. */
#pragma once

#include "base/clock.h"
#include "tests/core/driver.h"
#include "tests/core/run.h"

#define PATIENCE (300 * SECOND)
#define SNAPSHOTS 2
#define REFUSED_NAME "locked"
#define UNSPELLABLE "odd#name"
#define REFUSED_SIZE 280000
#define MARKER "_SUCCESS"
#define INDEXES "index" /* a directory in which hexadecimal names are markers */
#define OWN_MARKER "m"

/* What becomes of a writer that is stopped. */
enum fate {
    FATE_RESTART,   /* it was killed, and its state is kept */
    FATE_POWER_CUT, /* its state loses some of what was not flushed */
    FATE_FORGET,    /* its state is lost */
    FATE_COPY,      /* and only a copy of the store is left */
    FATE_REPLACE,   /* it is only paused, and goes on after another has taken over */
};

/* What is wrong with the store until it is mended. */
enum trouble {
    TROUBLE_NONE,
    TROUBLE_OUTAGE,  /* ends by itself too */
    TROUBLE_NAME,    /* REFUSED_NAME is refused */
    TROUBLE_STAGING, /* new content is refused */
    TROUBLE_ROOM,    /* or there is no room for it */
    TROUBLE_LARGE,   /* or only none for REFUSED_SIZE */
    TROUBLE_KEY,     /* every call for UNSPELLABLE is refused */
    TROUBLE_FAILING, /* those calls, and writing REFUSED_NAME, fail as in an outage */
    TROUBLE_DROPPED, /* and so does staging REFUSED_SIZE */
    TROUBLE_PUTS,    /* all but tiny puts fail so, and copies: no file can be blamed */
    TROUBLE_RECORDS, /* writing a record fails so; outlasts a restart */
    TROUBLE_LOG,     /* no record can be read or made */
    TROUBLE_CHANGES, /* the store can only be read */
    TROUBLE_LOGIN,   /* the password is refused */
    TROUBLE_FULL,    /* there is room for nothing, until something is deleted; outlasts a restart */
    TROUBLE_ARCHIVE, /* some objects are archived */
};

struct open_file {
    int64_t inode;   /* 0 if the handle is free */
    GBytes *visible; /* what it reads */
    bool is_draft;   /* that is not sealed yet */
    bool has_changed;
    int64_t seal;     /* that its draft is to get, drawn at the last change */
    size_t intact;    /* the size before its first change */
    GBytes *replaced; /* the sealed content that it has begun to overwrite, or NULL */
    bool has_sealed_over_it;
};

struct transaction {
    int64_t id;                   /* 0 if none is open */
    const char *path, *root;      /* of the original and of the clone */
    int64_t inode;                /* of the original directory */
    struct model_tree base, tree; /* as it began and as it is, from that directory on */
    bool is_disturbed;            /* something has been done outside it */
};

/* All that a call can change. */
struct model {
    struct model_tree tree;
    struct open_file files[HANDLES];
    struct transaction clone;
};

struct snapshot {
    /* One that is going becomes unsure once the store has everything. */
    enum { SNAPSHOT_ABSENT, SNAPSHOT_PRESENT, SNAPSHOT_UNSURE, SNAPSHOT_GOING } state;
    struct model_tree tree;
};

struct known_commit {
    int64_t number;
    const struct model_tree *tree;
};

extern struct world {
    struct memory_server *server;
    const char *options;
    bool reads_everything; /* after each step; if not, content stays uncached */
    bool is_hurried;       /* the mount is not checked after each step */
    bool has_bad_luck;     /* a writer is often stopped while it starts */
    bool is_stubborn;      /* the store goes on refusing when the writer stops */
    bool has_full_disks;   /* in this run */
    bool is_in_power_cut;
    struct daemon *writer, *follower;
    unsigned stops; /* of a writer, so far */

    struct model model;
    GPtrArray *history; /* the sealed trees since the store last had everything */
    unsigned durable;   /* the first of those that a power cut may leave */
    struct snapshot snapshots[SNAPSHOTS];
    GArray *commits;       /* struct known_commit, since the history was last pruned */
    GHashTable *theirs;    /* contents that outside writers have made */
    GHashTable *destroyed; /* and those that they have taken from the store */
    bool has_found_directories, has_large_files;
    bool is_racing; /* the model does not know what the store holds */

    int64_t bytes_sent; /* to the store */

    enum trouble trouble;
    int64_t outage_ends;
    bool is_left_alone; /* nobody asks for a refused login to be tried again */
    bool may_fill_cache;
    bool may_have_parked;
    bool may_stay_closed;        /* a successor does not open what had waited for parked content */
    bool may_have_deleted_early; /* the store has been full */
    bool has_own_marker;         /* some mount has had marker=OWN_MARKER */
    bool has_expired_early;      /* gc --expire has run there */
    /* One fault that waits for its store call. */
    enum fault fault;
    enum fate fate;
    bool fault_is_journals;     /* it waits for a step of an SQL statement instead */
    bool fault_needs_real_name; /* FAULT_LATE counts only changes to those */
    int64_t fault_at, calls;    /* since it was armed */
    const char *refused_call;   /* the next call of this name is refused */
    const char *halts_at;       /* the next change within this path starts TROUBLE_CHANGES */
    bool holds_late_puts;       /* behind a gateway, and none lands by mere waiting */
    int64_t counted_calls;      /* until the step "disarm" */
    unsigned refusals;          /* that have been given, of any kind */
    unsigned failed_reads;      /* under TROUBLE_FAILING, which no wait outlasts */
} world;

/* world.c */
void world_start(uint32_t seed, const char *traits, const char *options);
struct daemon *world_new_daemon(void);
/* Mounts with the world's options and these. */
struct answer world_mount(struct daemon *daemon, const char *options);
void world_start_writer(struct daemon *daemon, const char *options);
/* Goes on with a writer that has nothing but the store. */
void world_change_machine(const char *options);
void world_drop_follower(void);
bool world_has_full_disk(void);

const struct model_tree *world_latest(void);
/* Adds the model's sealed tree to the history. */
void world_note(void);

/* Recovers if the writer has been stopped, and returns whether it had been. */
bool world_recover(void);
/* A call that changes no name and no content. After a stop, the answer is STOPPED. */
struct answer world_ask(struct call call);
/* The same, repeated until it succeeds. Only a refusal by the store excuses a failure. */
struct answer world_insist(struct call call, const char *what);

/* The model has been changed since `before`, which world_begin gave. This makes the call, and
 * returns whether it has succeeded. If it is refused, the model is put back. */
struct change {
    struct model model;
    unsigned views;
    bool may_be_refused, must_be_refused;
};
struct change *world_begin(void);
bool world_change(struct change *before, struct call call, struct answer *answer);

/* Gets everything onto the store. */
void world_settle(void);

/* faults.c */
struct fault_plan faults_plan(struct daemon *daemon);
void faults_arm(enum fault fault, enum fate fate, int64_t nth);
/* Such a fault counts only the calls that it can hit. */
bool faults_hit_only_puts(enum fault fault);
void faults_disarm(void);
void faults_mend(void);
bool faults_in_outage(void);
enum fault logins_fault(struct store *store);

/* late_puts.c */
struct error *late_puts_add(const struct store_call *call, GBytes *data, int64_t mtime,
                            const struct store_item *expect);
bool late_puts_aim_at(const char *key);
/* Lets those land whose time has come with this call. */
void late_puts_follow(const struct store_call *call);
/* Lets all land, and returns whether there were any. */
bool late_puts_land(void);
/* Lets all land with that store call from now. */
void late_puts_land_within(unsigned calls);
/* Whether FAULT_LATE can hit the call. */
bool late_puts_can_take(const struct store_call *call);
/* The store has everything, so whatever changes a real name from now on does harm. */
void late_puts_note_sync(void);
/* How many have done harm so far, and whether the writer has undone the first so many. */
unsigned late_puts_harms(void);
bool late_puts_are_undone(unsigned harms);
/* Calls with what each harmed name should have, which may be NULL. */
void late_puts_hide_harm(void (*show)(void *context, const char *key, GBytes *data), void *context);
/* Takes back what only the writer's state directory could undo. */
void late_puts_spare_successor(void);
/* For a call that the writer may be in doubt of. It would then undo an outside deletion. */
void late_puts_note_deletion(const struct store_call *call);
bool late_puts_may_delete(const char *key);

/* rescue_steps.c. These give the event of the latest notice of a killed writer, or 0. */
int64_t rescues_latest(void);
int64_t rescues_before_kill(const struct open_file *file);
/* The file's writer has been killed since then. */
void rescues_expect(const struct open_file *file, int64_t latest);
/* These tell what has happened to content that is kept. */
void rescues_note_published(void);
void rescues_note_loss(void);
void rescues_note_expiry(void);
void rescues_note_tree(void);
void rescues_note_restore(void);

/* refusal_steps.c. The latest tree of the history has been made by a transaction. */
void refusals_note_transaction(void);
bool is_made_by_transaction(const struct model_tree *view);
/* As allow_for_parked, and for transactions that have waited. Those must be whole or absent. */
void allow_for_refusals(const struct model_tree *found);

/* marker_checks.c */
bool is_marker(const char *path);
/* The store has this interned path under that key. */
void markers_note_spelling(const char *path, const char *key);
void check_markers(const struct model_tree *files);

/* checks.c */
bool name_stays(const char *path, unsigned since);
/* With links=record, the store has only one name of a hard link, and the model does not know which.
 */
bool records_links(void);
/* Whether links=record has put the content of one of the expected names under another. */
bool is_under_other_name(const struct model_tree *expected, const struct model_tree *found,
                         const struct name *name);
bool may_be_only_recorded(const struct name *name);
/* The content of the regular file at that path, or NULL. */
GBytes *file_in(const struct model_tree *tree, const char *path);
bool has_drafts(const char *path);
struct model_tree *observe_on(struct daemon *daemon, const char *root, bool contents);
void require_same(const struct model_tree *expected, const struct model_tree *found,
                  const char *what);
/* The last of the trees from `first` on that fits. */
unsigned require_one_of(const GPtrArray *trees, unsigned first, const struct model_tree *found,
                        const char *what);
void check_mount(bool contents);
void check_snapshots(bool contents);
const char *snapshot_name(unsigned index);
/* The users' files on the store, under their true names. */
struct model_tree *files_on_store(void);
char *compare_files(const struct model_tree *expected, const struct model_tree *found);
/* Holds after any store call. */
void check_direct_reader(const struct store_call *call);
/* The product has said that the store has everything. */
void check_published(const char *what);
/* Adds to the history what a store may hold on which files were parked. */
void allow_for_parked(const struct model_tree *found);
