/* Shared by the files of this directory. A file's lock is taken before the journal's. Functions
 * here are called with the journal's lock, unless they say otherwise. */
#pragma once

#include <errno.h>

#include "base/clock.h"
#include "base/pool.h"
#include "base/scope.h"
#include "content/draft.h"
#include "fs/batch.h"
#include "fs/killed.h"
#include "journal/backlog.h"
#include "journal/snapshots.h"

/* Far below TREE_MAX_DEPTH, since renames can add depths up. */
#define MAX_NEW_DEPTH 1024

/* As on ext4. All names of an inode share one line of a record. */
#define MAX_LINKS 65000

#define KEY(number) GSIZE_TO_POINTER(number)

/* A seal made at a close that is probably the last. The kernel tells only later, by the release;
 * until then the seal can be withdrawn. */
struct closing {
    struct handle *handle; /* NULL if there is none */
    int64_t event, previous_version, previous_size;
    unsigned ticks;
};

/* A regular file that is open. */
struct file {
    struct fs *fs;
    int64_t ino;
    unsigned holders, writers; /* under the journal's lock */
    atomic_bool reopened;      /* so the kernel may have pages of it */
    atomic_bool privileged;    /* it has got a set-id bit or a capability while it was open */

    pthread_mutex_t lock; /* one change at a time */
    GQueue handles;
    struct actor author;
    bool had_content; /* before the draft */
    bool killed;      /* a writer of the draft was */
    /* These change under both locks. */
    struct draft *draft;
    struct closing closing;
    atomic_llong mtime, ctime; /* count while there is a draft */
};

struct handle {
    struct file *file;
    struct actor opener;
    bool writable, direct;
    bool writing; /* has written to the draft and was not closed since */
    struct replacement replacement;
};

/* What walk.c knows of the program that is reading a tree. */
struct walk {
    int64_t time, opens;
    int64_t last_read, last_read_parent; /* directories that were opened */
    GQueue directories;                  /* still to be fetched */
    GHashTable *seen;
    int64_t current; /* the directory that is being fetched, and how far */
    char *after;
    GHashTable *ahead; /* versions that were fetched and not opened, with their bytes */
    int64_t bytes_ahead, allowance;
};

struct fs {
    struct journal *journal;
    struct content *content;
    struct store *store;
    struct fs_options options;
    struct fs_hooks hooks;
    struct pool *listers;
    atomic_bool frozen;

    /* Under the journal's lock. */
    struct fs_listener listener;
    GHashTable *lookups;              /* inode to count */
    GHashTable *files;                /* inode to struct file */
    GHashTable *listings;             /* inode to struct listing */
    GHashTable *ghosts, *generations; /* see ids.c */
    GHashTable *fading;               /* see fading.h */
    int64_t ghost_count;
    unsigned closings;
    bool cutting;
    bool behind_kernel; /* the running change does not come through the mount */
    int64_t store_slow_until;
    pthread_cond_t changed; /* a closing was decided, a cut has ended, or a listing has */
    struct walk walk;
    struct unproven_kill unproven_kills[UNPROVEN_KILLS]; /* by inode number */

    pthread_t janitor;
    pthread_cond_t janitor_wake;
    bool janitor_sleeps, janitor_stops, stopping;
};

/* ids.c */
int64_t id_to_ino(struct fs *fs, int64_t id);
/* Describes an inode with its draft; `count` makes that a lookup. */
void entry_describe(struct fs *fs, const struct node *node, struct fs_entry *entry);
void entry_count(struct fs *fs, const struct fs_entry *entry);
void ids_changing(void *fs, int64_t ino, const char *name);

/* change.c */
struct error *node_load(struct fs *fs, int64_t ino, struct node *node);
/* The same for one that is about to be changed. */
struct error *node_load_to_change(struct fs *fs, int64_t ino, struct node *node);
void node_save(struct fs *fs, const struct node *node);
struct error *check_writable(const struct fs *fs);
/* Waits while the backlog is long and shrinking. Gives up the lock meanwhile. */
void await_publisher(struct fs *fs);
/* Lists the directory if need be, which gives up the lock meanwhile, and checks the name. */
struct error *visit_parent(struct fs *fs, struct fs_name name);
bool is_reserved(struct fs_name name);
/* A clone and the published tree share no inode. */
struct error *check_same_tree(struct fs *fs, const struct node *node, int64_t directory);
/* Whether a new entry may be made there. */
struct error *check_new_name(struct fs *fs, struct fs_name name);
/* Adds or removes a name and updates its directory, but not the inode. */
void name_add(struct fs *fs, struct fs_name name, const struct node *node, int64_t now);
void name_remove(struct fs *fs, struct fs_name name, const struct node *node, int64_t now);
/* Removes a name for good, with its event. */
void name_unlink(struct fs *fs, const struct actor *actor, struct fs_name name, struct node *node,
                 const char *detail);
/* Paths for events, from "/". An inode without a name has none. */
char *event_path(struct fs *fs, struct fs_name name);
char *event_path_of(struct fs *fs, int64_t ino);
/* Completes an event with its actor, which may be NULL, and with the inode's content. */
int64_t emit(struct fs *fs, const struct actor *actor, const struct node *node, struct event event);

/* attributes.c. Takes the fields that `changes` names from *wanted. */
struct error *set_attributes(struct fs *fs, const struct actor *actor, int64_t ino,
                             unsigned changes, const struct node *wanted);
/* A NULL value removes it. Saves the node, with the event. */
void store_xattr(struct fs *fs, const struct actor *actor, struct node *node, const char *name,
                 GBytes *value);
/* Does what the kernel does at any other write. Without the lock. */
struct error *drop_privileges(struct fs *fs, const struct actor *writer, int64_t ino);

/* names.c. The directory must have been visited. */
struct error *link_now(struct fs *fs, const struct actor *actor, int64_t ino, struct fs_name name,
                       struct node *node);
const char *op_of_making(uint32_t mode);
struct error *make_now(struct fs *fs, const struct actor *actor, struct fs_name name,
                       const struct new_node *what, struct node *node);

/* atomic.c. Runs `change` as one transaction that the kernel shows at one instant. It is run
 * several times, and all but the last are rolled back. Called without the lock. */
struct needs {
    bool for_good;             /* this run counts unless it needs something */
    GArray *listings, *hashes; /* directories and versions that `change` must know first */
};
struct error *change_atomically(struct fs *fs,
                                struct error *(*change)(void *context, struct needs *needs),
                                void *context);
/* The same without regard to the kernel, and for good only with `commit`. */
struct error *change_when_informed(struct fs *fs,
                                   struct error *(*change)(void *context, struct needs *needs),
                                   void *context, bool commit);
void await_kernel(struct fs *fs);
/* Visits each directory on the way, as far as it exists. Without the lock. */
void visit_path(struct fs *fs, const char *path, bool fresh);
/* Concludes an operation, which has made the events after `before`, with an event of its own. */
void operation_applied(struct fs *fs, const struct actor *actor, struct operation *operation,
                       int64_t before, struct event event);
struct error *resolve_directory(struct fs *fs, const char *path, struct needs *needs, int64_t *ino);
struct error *require_listed_below(struct fs *fs, const struct node *node, struct needs *needs);
bool is_being_changed(struct fs *fs, int64_t ino);

/* transaction.c */
struct error *no_such_clone(int64_t id);

bool lies_below(struct fs *fs, int64_t directory, int64_t ancestor);
/* rename.c. Both directories, and a directory that is replaced, must have been visited. */
struct error *rename_now(struct fs *fs, const struct actor *actor, struct fs_name from,
                         struct fs_name to, unsigned flags);

/* nested.c. Both fail for what belongs to another volume, and the second also for what holds one.
 */
struct error *check_outside_nested(struct fs *fs, int64_t ino);
struct error *check_movable(struct fs *fs, const struct node *node);

/* file.c */
struct file *file_find(struct fs *fs, int64_t ino);
struct file *file_hold(struct fs *fs, int64_t ino);
struct handle *handle_new(struct file *file, const struct actor *opener, bool writable);
/* These are called without the journal's lock. */
void file_let_go(struct file *file);
struct error *file_truncate(struct fs *fs, const struct actor *actor, int64_t ino,
                            struct handle *handle, int64_t size);

/* close.c. Called without the journal's lock; the first three with the file's. */
struct error *closing_withdraw(struct file *file);
void closing_confirm(struct file *file);
struct error *file_seal(struct file *file);
struct error *seal_if_open(struct fs *fs, int64_t ino);
void *janitor_run(void *fs);

/* listing.c. May give up the lock meanwhile, so nothing may be uncommitted. */
struct error *listing_visit(struct fs *fs, int64_t directory);
/* As a visit, but the wait is always brief, so a store that is down fails nothing. */
void listing_glance(struct fs *fs, int64_t directory);
void listing_mark_fresh(struct fs *fs, int64_t directory);
void listing_distrust(struct fs *fs, int64_t directory);
/* Lists it in the background, if it never was. */
void listing_prefetch(struct fs *fs, int64_t directory);
void listing_forget(struct fs *fs, int64_t directory);
void listing_free(void *listing);

/* survey.c. Lists a directory and adopts what differs. Without the lock. */
struct error *survey_directory(struct fs *fs, int64_t directory, int64_t previous_survey);

/* adopt.c */
void adopt_new(struct fs *fs, int64_t directory, const char *path, const struct store_item *item);
void adopt_change(struct fs *fs, int64_t directory, const struct place *known,
                  const struct store_item *item);
/* `replaced` says that something of another type has its name now. */
void adopt_removal(struct fs *fs, int64_t directory, const struct place *known, bool replaced);

/* walk.c. The first two are called without the lock. */
void walk_note_open(struct fs *fs, int64_t ino, int64_t version);
void walk_note_listed(struct fs *fs);
void walk_note_reading(struct fs *fs, int64_t directory);
void walk_reset(struct walk *walk);
