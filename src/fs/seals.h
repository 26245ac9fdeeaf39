/* Turns finished drafts into their files' content, in the order in which they were finished.
 *
 * The kernel reports a last close only after close() has returned, but before anything that the
 * program does next. So a release takes its place in this queue before it may block, and every
 * later change waits for the queue. That keeps the journal a prefix of what was done.
 *
 * Owns the queue, the drafts in it, and a worker for what cannot be done at once. Any thread may
 * call. Its lock comes after that of files.h, and no other is held while a call may block. */
#pragma once

#include "content/draft.h"
#include "fs/overwrite.h"
#include "fs/reverts.h"

struct seal_request {
    struct draft *draft; /* may be NULL */
    struct actor author;
    struct overwrite *overwrite; /* of the handle that was released, or NULL */
    bool lacks_page;             /* so the write is lost, even if there is no draft */
    struct revert revert;        /* with a victim, the draft is set aside and not sealed */
};

struct error *error_lacks_page(void);

struct seals;
struct seal;

struct seals *seals_new(const struct fs *fs);
/* Finishes what it can. If any are left for the next start, seals_await fails from then on. */
void seals_stop(struct seals *seals);
void seals_free(struct seals *seals);

/* Takes the next place, before it may hand off. Nothing gets past it until it is submitted. */
struct seal *seals_reserve(struct seals *seals, int64_t ino);
/* Never waits for a seal. Call seals_advance next. */
void seals_submit(struct seals *seals, struct seal *seal, struct seal_request request);
/* Seals what needs no flush, and leaves the rest to the worker. */
void seals_advance(struct seals *seals);

/* Waits for all that were reserved so far, and fails while one of them cannot be sealed. */
struct error *seals_await(struct seals *seals);
/* Enough before a change that no crash leaves behind, as of a file without content. */
struct error *seals_await_begun(struct seals *seals);

/* As draft_read, with *size cut to the file. Leaves *rest NULL unless the file is in the queue. */
struct error *seals_read(struct seals *seals, int64_t ino, void *buffer, size_t *size,
                         int64_t offset, GArray **rest);
