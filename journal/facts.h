/* The one place where events become facts.
 *
 * The daemon decides nothing by reading history. Whoever adds an event here also writes its fact,
 * to a table of its own. But records, checkpoints and journals of format 1 carry some facts only as
 * events, and this module recovers those. Called with the journal's lock. */
#pragma once

#include "format/checkpoint_name.h"
#include "journal/events.h"
#include "model/name_change.h"

/* For the events after a seq, which a record or a checkpoint has brought in with their tree. */
void facts_from_events(struct journal *journal, int64_t after);
/* For all of a journal of format 1, which also has events that no record holds. */
void facts_from_format_1(struct journal *journal);
/* Notes what an operation has changed, in the transaction that has made its events. */
void facts_of_operation(struct journal *journal, int64_t id);
/* Moves its last event, which no record has yet, to the table `waiting`, and leaves one in its
 * place that says so. */
void facts_of_waiting(struct journal *journal, int64_t id);
/* For that event, when it has been added again. */
void facts_of_conclusion(struct journal *journal, const struct event *event);

/* These two read an event of a record that is still to be applied or carried out, and need no lock.
 */
bool facts_checkpoint_in(const struct event *event, struct checkpoint_name *name);
enum access_change { CHANGED_NOTHING, CHANGED_MODE, CHANGED_OWNER, GIVEN_BY_ROOT };
enum access_change facts_access_change_in(const struct event *event);

/* For the events in (after, last], of which the next record is being made. They decide only in
 * which order its steps run. */
void facts_visit_name_changes(struct journal *journal, int64_t after, int64_t last,
                              name_change_visitor *visit, void *context);

/* The inodes that the commit of a clone moves or deletes outside its directory, as an inbox does
 * with its input, until that is settled. They too decide only the order of steps. */
GArray *facts_inputs_put_away(struct journal *journal);

/* Deletes the facts of the events in (after, last]. */
void facts_delete(struct journal *journal, int64_t after, int64_t last);

/* For a volume whose writer did not mark unproven stamps: the ids of the places whose stamp was
 * taken less than `margin` after the time that it shows. With `all_own`, also those of all that a
 * mount has uploaded. It takes the store's clock, so it waits for the first claim. */
GArray *facts_stamped_early(struct journal *journal, int64_t margin, bool all_own);
