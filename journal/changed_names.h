/* Which names of an inode with several have changed since its last line in a record, so that a
 * commit need neither load nor repeat the others. Any thread, with the journal's lock.
 *
 * Nothing is noted for a file with one name, which is what nearly all have. When it gets a
 * second, its earlier changes are therefore unknown, and its next line is whole. A symbolic link or
 * a special file has no place that would show the name it has left, so that is always noted. So it
 * is for a parked inode, whose place need not have the name that the records give it. */
#pragma once

#include "journal/journal.h"
#include "model/record.h"

/* Called before the table `entries` changes. */
void changed_names_note_arrival(struct journal *journal, const struct entry *entry);
void changed_names_note_departure(struct journal *journal, int64_t parent, const char *name);
/* The place has changed other than by a step, so its name is stated again. */
void changed_names_note_place(struct journal *journal, const struct place *place);
/* Makes the inode's next line whole. */
void changed_names_note_all(struct journal *journal, int64_t ino);
/* For a record whose steps have run: an inode may have left its name before it was parked. */
void changed_names_note_parked(struct journal *journal, const struct record *record);

/* For a journal that has just been opened, whose backlog may be older than this table. */
void changed_names_open(struct journal *journal);
/* A record on the store has the changes of this cut and of all before it, except what it leaves
 * out. */
void changed_names_clear(struct journal *journal, int64_t cut);
/* Those that this cut has, as struct entry with the names as they are stored. */
GPtrArray *changed_names_up_to(struct journal *journal, int64_t cut);

/* Fills in `names` and `unlinked`, or returns false if the line must be whole. */
bool changed_names_load(struct journal *journal, struct record_node *item);
