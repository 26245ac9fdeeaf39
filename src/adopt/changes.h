/* Brings changes that were made straight on the store into the tree. Owns nothing, and is called
 * by the threads that list, with the journal's lock.
 *
 * Where the mount has changed the same name, nothing is adopted: the commit that publishes the
 * name finds the other content in its way, and keeps both. A name that no commit publishes, as that
 * of a symbolic link, gets its conflict copy here. */
#pragma once

#include "base/pool.h"
#include "content/content.h"
#include "tree/tree.h"

/* The parts that adoption works with. None of this changes while the volume is open. */
struct adopter {
    struct journal *journal;
    struct store *store;
    struct tree *tree;
    struct content *content;
    struct pool *workers;
    int64_t batch_size; /* the most names that one transaction adopts */
};

/* Whether something new under this name would become a conflict copy. */
bool adopt_would_move(const struct adopter *adopter, int64_t directory, const char *name);
void adopt_new(const struct adopter *adopter, int64_t directory, const char *path,
               const struct store_item *item);
/* Makes a found file of a place that no record has a name for, with the version that lies there.
 * `item` brings its permissions. The publishing thread calls this one. */
void adopt_stand_in(const struct adopter *adopter, struct place known, struct store_item item);
void adopt_change(const struct adopter *adopter, int64_t directory, const struct place *known,
                  const struct store_item *item);
/* `replaced` says that something of another type has its name now. `strays` remembers for one
 * listing where a move has left the sources of hard links. */
void adopt_removal(const struct adopter *adopter, int64_t directory, const struct place *known,
                   bool replaced, GHashTable *strays);
GHashTable *adopt_strays_new(void);
