/* Keeps a file that is rewritten all the time from taking the whole link.
 *
 * After such a file has been uploaded again, its next change waits several times as long as that
 * took. A commit has all that was done before it, so any other change ends the rest. It belongs to
 * the publishing thread, and all times are steady ones. */
#pragma once

#include "journal/journal.h"
#include "model/record.h"

struct rest *rest_new(void);
void rest_free(struct rest *rest);

/* For a commit that has just been done. */
void rest_note_commit(struct rest *rest, const struct record *record, int64_t began, int64_t ended);

/* With the journal's lock. The time before which no commit should begin. It must be asked again
 * then, since it may only be the time for another look. */
int64_t rest_until(struct rest *rest, struct journal *journal, int64_t now);
