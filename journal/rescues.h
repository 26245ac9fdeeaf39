/* Content that a killed writer has replaced, on its way to the attic.
 *
 * A rescue is a reference. It keeps its version alive across crashes, and ends when
 * that lies in the attic under a name that keeps it long enough. */
#pragma once

#include "base/clock.h"
#include "journal/events.h"
#include "journal/places.h"

#define RESCUE_DAYS 30
#define RESCUE_PERIOD (RESCUE_DAYS * (86400 * SECOND))

/* The events that name such content. Only the first is a notice. */
#define RESCUE_NOTICE "set-aside"
#define RESCUE_QUIET "kept"
#define RESCUE_KEPT_FOR "is kept for at least " G_STRINGIFY(RESCUE_DAYS) " days"
#define RESCUE_UNPROVEN "its writer may have been killed; the content from before " RESCUE_KEPT_FOR
/* The detail of the write that was unsealed at the kill. */
#define WRITE_OF_KILLED "killed"

struct rescue {
    int64_t id;
    int64_t ino; /* the file that had the content */
    int64_t version, size, mtime;
    int64_t until; /* in seconds; 0 while it is idle, which is as long as the writer lives */
    int64_t clone; /* it counts only once this is committed */
};

/* The `until` of a rescue that begins now. */
static inline int64_t rescue_end(void)
{
    return (clock_wall() + RESCUE_PERIOD) / SECOND + 1;
}

/* Adds it, or with an id replaces it. Returns the id. */
int64_t rescue_put(struct journal *journal, const struct rescue *rescue);
/* Keeps a version that a file has had for the whole period from now on. */
void rescue_renew(struct journal *journal, int64_t ino, int64_t version);
void rescue_delete(struct journal *journal, int64_t id);
/* Those of a clone, or with 0 those that the attic is to get, as struct rescue. */
GArray *rescues_of(struct journal *journal, int64_t clone);
bool rescue_is_pending(struct journal *journal, int64_t version);
/* Ends those of a version that ask for no later second than this. */
void rescues_end(struct journal *journal, int64_t version, int64_t until);
/* For start-up. Nobody has seen those writers end, so what they have replaced is kept. */
void rescues_end_idle(struct journal *journal);

/* Tells of kept content by an event, with which the user can bring it back. `actor` may be NULL. */
void rescue_tell(struct journal *journal, const struct actor *actor, int64_t ino, int64_t version,
                 bool as_notice, const char *detail);
/* Notes the content that such an event names. What its file holds now counts as the leftover of the
 * killed writer, until that writer's last bytes are sealed. */
void replaced_put(struct journal *journal, const struct event *event);
void replaced_note_leftover(struct journal *journal, int64_t ino, int64_t version);

/* The version that has an event's content and is still at hand, or 0. */
int64_t rescued_version(struct journal *journal, const struct event *event);
/* The modification time that goes with such a version, or 0 if none is known. */
int64_t rescued_mtime(struct journal *journal, int64_t version);
/* Whether an event's content is still promised to be kept. */
bool rescue_lasts(struct journal *journal, const struct event *event);
/* The commit of the oldest event for which that holds, or 0. */
int64_t oldest_rescue_commit(struct journal *journal);
/* If this version of the file is what a killed writer left, the one kept from before; else 0. */
int64_t rescued_before(struct journal *journal, int64_t ino, int64_t version);
