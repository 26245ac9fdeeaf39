/* A mirror of what lies on the store, by the store's own paths. Moving a directory is one row. */
#pragma once

#include "journal/journal.h"
#include "model/node.h"
#include "model/place.h"

struct place *place_get(struct journal *journal, const char *path);
/* Adds or replaces one, with any missing parents. A directory keeps what is below it. */
void place_put(struct journal *journal, const struct place *place);
/* Replaces a coarse or outdated stamp, if the row still has that version. */
void place_refine_stamp(struct journal *journal, const struct place *place, const char *stamp);
/* Renews `noted` and ends an earlier check by hash, if the row still has that version. */
void place_note_seen(struct journal *journal, const struct place *place);
/* These two take along everything below. */
void place_remove(struct journal *journal, const char *path);
void place_move_directory(struct journal *journal, const char *from, const char *to);

/* Arrays of struct place. */
GPtrArray *places_of_inode(struct journal *journal, int64_t ino);
GPtrArray *places_of_version(struct journal *journal, int64_t version);
GPtrArray *places_in(struct journal *journal, const char *directory);
/* By name. */
GPtrArray *places_in_after(struct journal *journal, const char *directory, const char *after,
                           int limit);
/* The next subdirectory by name, or else the next file, or NULL. */
struct place *place_after(struct journal *journal, const char *directory, const char *after,
                          bool of_directories);
GPtrArray *places_of_version_in(struct journal *journal, int64_t version, const char *directory);
/* Those of the entry's inode under its stored name, wherever its directory lies. */
GPtrArray *places_of_name(struct journal *journal, const struct entry *entry);
/* The other places of its name and content, which a half-moved directory has. */
GPtrArray *places_beside(struct journal *journal, const struct place *place);
/* The reverse of places_of_name, or NULL if the tree has no such name. */
struct entry *place_find_name(struct journal *journal, const struct place *place);
/* Whether the tree has that name in its directory, wherever that belongs now. */
bool place_has_name(struct journal *journal, const struct place *place);

/* Those of files that may have been deleted or replaced here: nothing refers to their content,
 * or perhaps only the attic, a layer or a cut in the queue. */
GPtrArray *places_left_behind(struct journal *journal);

/* The published files with a hash whose time is less than `margin` before the moment at which their
 * stamp was taken, as far as history tells. With `all_own`, also all that the mount wrote. */
GPtrArray *places_stamped_early(struct journal *journal, int64_t margin, bool all_own);

/* Some paths whose names are not ASCII, from all over the store and the last commit's steps. */
GPtrArray *places_sample_beyond_ascii(struct journal *journal);

/* Counts up to a limit. */
int64_t places_count_in(struct journal *journal, const char *directory, int64_t limit);
/* The longest path below a directory, from there on, or NULL. It reads all that lies below. */
char *places_longest_below(struct journal *journal, const char *directory);
bool version_has_place(struct journal *journal, int64_t version);
/* Whether it lies under a real name. */
bool version_is_published(struct journal *journal, int64_t version);
bool pack_has_members(struct journal *journal, const char *pack);

/* How the names begin of those that this volume's writers make. */
char *scratch_own_prefix(struct journal *journal);

/* The daemon notes those that it makes, so that the next mount removes what a crash has left. */
void scratch_remember(struct journal *journal, const char *key);
void scratch_forget(struct journal *journal, const char *key);
GPtrArray *scratch_remembered(struct journal *journal);

/* While a step runs, the mirror and the store disagree about its paths. Such a path is busy, and
 * whoever reads or lists the store keeps a watch to learn whether that spoiled the answer. */
struct place_watch {
    char *path;
    bool spoiled;              /* the path or one of its parents was busy */
    GHashTable *spoiled_names; /* names directly below it that were, or had busy paths below */
};

void place_set_busy(struct journal *journal, const char *path, bool busy);
void places_clear_busy(struct journal *journal);
struct place_watch *place_watch_begin(struct journal *journal, const char *path);
void place_watch_end(struct journal *journal, struct place_watch *watch);
