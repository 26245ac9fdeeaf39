/* The writer's thread: what a cycle does, and what follows when it fails.
 *
 * Owns the committer, the admission, the schedule and the follow-ups, which only the
 * publishing thread touches; writer_start runs before that thread exists. Nothing is called with
 * the journal's lock. */
#pragma once

#include "adopt/listings.h"
#include "publish/checkpointer.h"
#include "publish/expiry.h"
#include "publish/requests.h"
#include "publish/source.h"
#include "publish/sweeper.h"
#include "publish/writer_state.h"

/* What it shares with the publisher's callers. All must outlive it. */
struct writer_parts {
    struct remote *remote;
    struct content *content;
    struct tree *tree;
    struct listings *listings;
    const struct publish_options *options;
    struct writer_machine *machine;
    struct requests *requests;
    struct uploader *uploader;
    struct expiry *expiry;
    struct sweeper *sweeper;
    struct checkpointer *checkpointer;
    struct step_counts *counts;
};

struct writer *writer_new(const struct writer_parts *parts);
void writer_free(struct writer *writer);

/* The first contact, which may be tried again unless it has fenced the writer. */
struct error *writer_start(struct writer *writer);
/* Returns after requests_stop. */
void writer_run(struct writer *writer);
