/* The tables of a feed, which only a scratch journal has: the names that the store shows as of the
 * newest record, and the lines that tell how commits have changed them. ops/feed_tree.h fills them.
 * The journal's one thread calls, with the lock. */
#pragma once

#include "journal/journal.h"

struct fed_name {
    char *key;  /* as the store spells it */
    char *path; /* as the volume does, from "/" on; empty for the root */
    int64_t ino;
    int64_t version, size; /* 0 for a directory */
};

void fed_name_free(struct fed_name *name);
typedef struct fed_name fed_name_t;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(fed_name_t, fed_name_free)

/* Nothing may be uncommitted for these two. Only changes after the second become lines. */
struct error *fed_create(struct journal *journal);
struct error *fed_watch(struct journal *journal);

/* NULL if there is none. */
struct fed_name *fed_get(struct journal *journal, const char *key);
void fed_add(struct journal *journal, const struct fed_name *name);
/* With all below it. */
void fed_remove(struct journal *journal, const char *key);
/* Adds those of an inode to a set that owns its keys. */
void fed_keys_of(struct journal *journal, int64_t ino, GHashTable *keys);

/* The entries of files with several names in a directory: all, or that with a stored name. */
GPtrArray *fed_links_in(struct journal *journal, int64_t directory, const char *stored);
/* False only if history shows that no step has failed to make that key. */
bool fed_may_be_refused(struct journal *journal, const char *key);

struct fed_line {
    int64_t commit;
    const char *change, *path;
    int64_t size;       /* 0 for a removal */
    const char *sha256; /* NULL for a removal, or if no record has told it yet */
};

/* Turns the changes since the last call into lines. */
void fed_end_commit(struct journal *journal, int64_t commit);
/* Visits the lines in order until that returns false, and forgets them. */
void fed_take_lines(struct journal *journal, bool (*visit)(void *, const struct fed_line *),
                    void *context);
