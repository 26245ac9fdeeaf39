/* Uploads that are under way, whether a stream or a commit has begun them. Any thread may call,
 * with the journal's lock.
 *
 * An upload is described by the place that it will have in staging: `path` is its name there, and
 * `version` its content. One in parts also has `upload`, `target` and `hash_checked`. Its row ends
 * in the transaction that gives the name a place, so no row leads to bytes that anything needs. */
#pragma once

#include "journal/journal.h"
#include "model/place.h"

/* Of one that has that name already, it changes only `hash_checked`. */
void upload_remember(struct journal *journal, const struct place *upload);
/* The same for a file in staging, which is all that its name and its version say. */
void upload_remember_file(struct journal *journal, const char *name, int64_t version);
/* Both give NULL if there is none. */
struct place *upload_get(struct journal *journal, const char *name);
char *upload_name_for(struct journal *journal, int64_t version);

/* Counts a try to go on from so many bytes or parts, and returns how many have begun there before.
 */
int64_t upload_count_try(struct journal *journal, const char *name, int64_t reached);
/* From where its latest try has gone on; 0 if it has none. */
int64_t upload_reached(struct journal *journal, const char *name);

void upload_note_part(struct journal *journal, const char *id, unsigned number, const char *tag);
/* NULL unless the store has acknowledged that part. */
char *upload_part_tag(struct journal *journal, const char *id, unsigned number);

/* For one in parts that nothing will go on with. It is remembered until it is finished or aborted.
 */
void upload_close(struct journal *journal, const char *name);
void upload_forget(struct journal *journal, const struct place *upload);
void upload_forget_name(struct journal *journal, const char *name);
/* The same, unless it is one in parts. */
void upload_forget_file(struct journal *journal, const char *name);

/* Those whose content is no longer on its way to the store, and with `closed_too` the closed ones
 * that no place names. */
GPtrArray *uploads_abandoned(struct journal *journal, bool closed_too);

/* Whether a draft has that id, or anything but deleted files holds such a version. */
bool upload_may_be_asked_for(struct journal *journal, int64_t id);

/* Whether an upload of the version, for a cut that ends at this event, serves anybody but the inode
 * that it was cut for. That is 0 for the attic. */
bool upload_serves_others(struct journal *journal, int64_t version, int64_t ino,
                          int64_t last_event);
