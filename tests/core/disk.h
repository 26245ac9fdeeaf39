/* What becomes of a state directory when its daemon is killed or the power is cut.
 *
 * This file defines fsync and its relatives for the whole program, SQLite included. They are switch
 * points, and note what they have made durable. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* From now on, flushes below this directory are noted. That costs a copy of each flushed file.
 * With `worst`, each power cut leaves the journal whole and takes all that it can from other files.
 */
void disk_watch(const char *directory, bool worst);

/* Whoever calls this for one write to a file must do so for all that change it. Its flushes then
 * copy only from the first byte that has changed. */
void disk_note_write(int fd, int64_t offset);
void disk_note_flush(int fd);

/* Replaces files of the directory by copies, on which the dead daemon's locks and descriptors have
 * no hold. After a power cut, which needs disk_watch, each file has lost all, some or none of what
 * was written to it since its last flush. In the spool, a name that was not flushed may be gone. */
void disk_recover(const char *directory, bool power_cut);

void disk_remove(const char *directory);
