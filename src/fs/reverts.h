/* Under on_kill=revert: sets the draft of a killed writer aside in place of its seal, and keeps the
 * kernel from showing it afterwards.
 *
 * The kernel does not wait for a release, so whoever has seen the writer die may be quicker than
 * the revert. Therefore the kernel's caches are dropped while the writer dies, and the requests
 * that fill them again wait for the revert.
 *
 * Owns what is known of reverts that the kernel may lag behind. Any thread may call, without any
 * lock unless a function says otherwise; this module's own is a leaf. */
#pragma once

#include "content/draft.h"
#include "fs/fs.h"

struct revert {
    struct actor victim; /* without a pid if there is nothing to revert */
    int64_t mtime;       /* from before the draft */
};

struct reverts *reverts_new(void);
void reverts_free(struct reverts *reverts);

/* At the close by a dying writer. Returns once the kernel has dropped what it has of the file. */
void reverts_prepare(const struct fs *fs, int64_t ino);
/* At the release, with any lock. It lasts until reverts_end. */
void reverts_begin(const struct fs *fs, int64_t ino);
/* Takes the draft unless it fails. */
struct error *reverts_carry_out(const struct fs *fs, int64_t ino, struct draft *draft,
                                const struct revert *revert);
void reverts_end(const struct fs *fs);

/* Before an answer that the kernel may cache. Costs nothing unless a revert is under way. */
void reverts_await(const struct fs *fs);
/* Before an open that keeps the file's content. If somebody has made the kernel cache the draft
 * again in the last moment, it would append at the draft's size. ESTALE makes it ask anew. */
struct error *reverts_check_open(const struct fs *fs, int64_t ino);
