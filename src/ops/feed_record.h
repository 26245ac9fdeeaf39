/* The lines of a feed for a record that shows them all by itself, which saves the replay of all
 * earlier ones. They are the same as those of feed_tree.h. A pure function. */
#pragma once

#include "journal/fed.h"
#include "model/record.h"

/* Visits them in order and returns true, or visits none where the record leaves any doubt. */
bool feed_record_visit(const struct record *record, void (*visit)(void *, const struct fed_line *),
                       void *context);
