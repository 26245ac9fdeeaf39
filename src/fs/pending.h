/* The second half of a seal: a version becomes its file's content.
 *
 * No file names bytes that are not on the disk. So a seal whose spool file is not flushed yet, or
 * that comes after such a one, is only noted in the journal, as pending. A start after a crash
 * finishes those whose bytes prove whole, so a closed file survives a killed daemon either way.
 *
 * Owns nothing. Called by whoever works on the queue of seals.h, and at start-up. */
#pragma once

#include "fs/fs.h"
#include "journal/seals.h"

/* These three are called with the journal's lock. */
void pending_add(const struct fs *fs, struct pending_seal *seal);
void pending_apply(const struct fs *fs, struct pending_seal seal, struct node *node);
/* The file keeps the content that it had, and goes if it never had any. It is `lost` unless the
 * machine has stopped, and its writer with it. */
void pending_report(const struct fs *fs, int64_t ino, bool lost, const char *detail);

/* Flushes and applies an array of struct pending_seal, or reports those whose flush fails.
 * Also after an error, *ended says how many are done with. */
struct error *pending_finish(const struct fs *fs, const GArray *seals, unsigned *ended);
struct error *pending_recover(const struct fs *fs);
