/* Puts a cut's new content on the store, out of sight, and checks it.
 *
 * A store that renames gets one staged file for each name. On any other, a copy costs as much as an
 * upload, so small files wait together in packs. Large ones wait as staged objects.
 *
 * An unfinished upload under the real name would save the copy, but it is fragile: MinIO destroys
 * one whose client dies while finishing it. It is used only for a commit's sole file, where losing
 * it together with the machine still leaves a prefix of what was done.
 *
 * Only the publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/cut.h"

/* Adds what it has staged to cut->before, and what the store has refused to cut->held. `refusals`
 * maps a version to the error of staging it, and what is in there is not tried again.
 *
 * ERROR_NOT_WANTED says that later changes have made some content needless: see content/need.h. The
 * cut must then be made again, together with those. What was staged meanwhile stays of use. */
struct error *staging_run(const struct publish_parts *parts, GHashTable *refusals, struct cut *cut);
