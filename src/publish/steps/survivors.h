/* Before a record's first step, makes sure that what it deletes or replaces lives on elsewhere, if
 * there has been an interruption. The look at each deletion in copies.h is not enough: a marker may
 * go first, another directory may take the old name, or the record may destroy the copy too.
 *
 * Keeps no state. Called on the publishing thread, without the journal's lock. */
#pragma once

#include "model/record.h"
#include "plan/obstacles.h"
#include "publish/parts.h"

/* Adds an obstacle for each file that must stay, and for the markers above each missing copy. */
struct error *survivors_check(const struct publish_parts *parts, const struct record *record,
                              bool fresh, struct obstacles *obstacles);
