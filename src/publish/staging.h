/* Puts a cut's new content on the store, out of sight, and checks it.
 *
 * A store that renames gets one staged file for each name. On any other, a copy costs as much as an
 * upload, so small files wait together in packs. Large ones wait as staged objects.
 *
 * An unfinished upload under the real name would save the copy, but it is fragile: MinIO destroys
 * one whose client dies while finishing it. It is used only for a commit's sole file, where losing
 * it together with the machine still leaves a prefix of what was done.
 *
 * Owns the refusals that are not yet due for another try. Only the publishing thread calls, without
 * the journal's lock. */
#pragma once

#include "publish/cut.h"
#include "publish/source.h"

struct staging *staging_new(struct remote *remote, struct uploader *uploader,
                            const struct publish_options *options);
void staging_free(struct staging *staging);

/* Adds what it has staged to cut->before, and what the store has refused to cut->held. */
struct error *staging_run(struct staging *staging, struct cut *cut);

/* The next run tries again what was refused. */
void staging_forget_refusals(struct staging *staging);

/* A name in the staging directory that was never used. With the journal's lock. */
char *stage_new_name(const struct remote *remote);
