/* Puts a file back that the store has lost or spoiled. Its bytes are first copied into the spool,
 * where nothing evicts them. Only then does the mirror forget the file, so that the next commit
 * uploads it, and keeps whatever it finds under the name as a conflict.
 *
 * It keeps no state; any thread may call, without the journal's lock. */
#pragma once

#include "publish/parts.h"
#include "publish/requests.h"

enum repair_source { REPAIR_FROM_CACHE, REPAIR_FROM_BOTH, REPAIR_FROM_STORE };

/* See publisher_repair. */
struct error *repair_file(const struct publish_parts *parts, struct requests *requests,
                          const char *path, enum repair_source furthest, int64_t *ino);
