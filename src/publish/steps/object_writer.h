/* The steps "copy", "unpack" and "finish" on an object store, for one attempt at a commit.
 *
 * Owns the conditions that the store has passed a trial of for the running wave, which spare each
 * step a look. The publishing thread begins a wave and its workers run the steps, without the
 * journal's lock. */
#pragma once

#include "publish/steps/targets.h"

/* Freed with g_free. */
struct object_writer *object_writer_new(struct remote *remote, struct uploader *uploader,
                                        const struct targets *targets,
                                        const struct conflicts *conflicts,
                                        const struct publish_options *options);

/* As in executor_ops. */
struct error *object_writer_begin_wave(struct object_writer *writer, struct step **steps,
                                       size_t count);
struct error *object_writer_run(const struct object_writer *writer, const struct attempt *attempt);
