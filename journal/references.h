/* What keeps a version alive: a reference. Any thread may call these, with the journal's lock.
 *
 *   Holder                        Its row is in              It ends
 *   an inode                      nodes.version              with the inode or its content
 *   a cut in the queue            former_nodes.version       with its record, or when it is merged
 *   a layer, or a spilled draft   contents.base, extents     when the layer is published or deleted
 *   the attic, a rescue           refs                       at its time, or once the attic has it
 *   a pending seal                refs                       once the inode has the version
 *   a draft, a handle, a cut      temp.process_refs          with its holder, or with the process
 *
 * Inodes and layers have a row that names the version anyway, and a second one would cost every
 * seal another page of the log. So triggers count the first five kinds in contents.refs (J7).
 * Those of the process are in SQLite's temporary database: they follow transactions like all else,
 * but write nothing, so they work on a full disk. */
#pragma once

#include "journal/journal.h"

enum reference_kind {
    REFERENCE_DRAFT,  /* its base; the holder is the draft's id */
    REFERENCE_HANDLE, /* what it overwrites; the holder is any number of the caller's */
    REFERENCE_CUT,    /* what it will stage; the holder is 0, as there is one at a time */
};

/* Both may be repeated. A version of 0 is ignored. */
void reference_take(struct journal *journal, enum reference_kind kind, int64_t holder,
                    int64_t version);
void references_drop(struct journal *journal, enum reference_kind kind, int64_t holder);
void references_drop_all(struct journal *journal);
bool references_exist(struct journal *journal, enum reference_kind kind);

/* The attic keeps the version up to that second; 0 ends this. */
void reference_set_attic(struct journal *journal, int64_t version, int64_t until);

/* Whether anything but the attic and the layer `replacement`, which may be 0, depends on its bytes.
 */
bool version_is_needed(struct journal *journal, int64_t version, int64_t replacement);
/* The same, if the cuts in the queue do without that deleted inode. */
bool version_is_needed_without(struct journal *journal, int64_t version, int64_t deleted);

/* Ends the attic's references whose time has come, and returns the versions without any that have
 * a place which belongs to no file, as int64_t. */
GArray *versions_unneeded(struct journal *journal);

/* Deletes the versions that have neither a reference nor a place, and adds their ids to `deleted`.
 * Returns the bytes that this frees in the table `small`. */
int64_t versions_delete_garbage(struct journal *journal, GArray *deleted);

/* For a connection that has just been opened. Called without the lock. */
struct error *references_open(struct journal *journal);
