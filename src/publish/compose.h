/* Makes a record in memory. The publishing thread calls. */
#pragma once

#include "model/record.h"
#include "publish/cut.h"

/* With the journal's lock: the head that follows the newest record, which it gives too. */
void compose_head(const struct publish_parts *parts, struct record *record,
                  struct record_head *previous);

/* Without the lock, which it takes for a moment at a time: adds an amended cut's inodes, which it
 * takes, with their history, their versions and the steps, which use up the cut's `after`.
 * `stage_name` is from upload_new_name. */
struct error *compose_changes(const struct publish_parts *parts, struct record *record,
                              struct cut *cut, const char *stage_name);
