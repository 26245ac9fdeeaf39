/* A commit's record in the journal. */
#pragma once

#include "format/record.h"
#include "journal/events.h"
#include "journal/partial.h"
#include "journal/steps.h"
#include "journal/tree.h"
#include "journal/versions.h"

/* Adds the events in (after, last]. */
void record_load_events(struct journal *journal, int64_t after, int64_t last,
                        struct record *record);
struct record_node *record_node_load(struct journal *journal, int64_t ino,
                                     struct partial_rules rules);

/* Brings in a record that another journal wrote: history, tree, versions and the mirror as it was
 * before the steps. `folding` is as for entry_put. Records past the setting "at" leave the tree
 * as it is, and only tell where its content has gone. */
void record_apply(struct journal *journal, const struct record *record, bool folding);

/* The table of records. A number of 0 asks for the newest. With none, head->number is 0. */
bool record_head_get(struct journal *journal, int64_t number, struct record_head *head);
void record_head_put(struct journal *journal, const struct record_head *head);

/* Whether a record holds any event, unlike one that only takes or gives up the claim. */
bool record_has_changes(struct journal *journal, const struct record_head *head);
/* The last event of the records that have got so far. */
int64_t record_last_event(struct journal *journal, enum record_state least);
void record_head_delete(struct journal *journal, int64_t number);

/* A record's text is kept as the pieces of a packed text. */
void record_text_put(struct journal *journal, int64_t number, const GPtrArray *packed);
/* NULL if the journal does not have it. */
GBytes *record_text_get(struct journal *journal, int64_t number);

/* Notes a failed request under the commit that it holds up, whose note carries it to the store.
 * Each commit takes a limited number. */
void attempt_add(struct journal *journal, const char *error);
/* Its note is about to be written, so later ones belong to the next commit. */
void attempts_close(struct journal *journal, int64_t number);
void record_load_attempts(struct journal *journal, struct record *record);
void record_save_attempts(struct journal *journal, const struct record *record);
