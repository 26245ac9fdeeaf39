/* Runs a record's steps: wave after wave, and those of one wave in parallel. It picks the store's
 * executor, parks what is refused with what depends on it, and keeps the mirror in line.
 *
 * The publishing thread runs the steps, without the journal's lock. */
#pragma once

#include "model/record.h"
#include "publish/parts.h"

/* Gives every step an outcome, unless it fails with ERROR_RETRYABLE. `fresh` says that no step has
 * run yet and that all staged files were just checked. */
struct error *steps_run(const struct publish_parts *parts, struct record *record, bool fresh);
