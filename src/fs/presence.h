/* Whether the store still has a version that a follower knows, without a download of it.
 *
 * Two versions may begin alike, so a first block that is right proves nothing of the rest. A new
 * stamp shows a change, but an old one of whole seconds does not rule out the writer's: it gives
 * all versions of one second the same time, even where that is proven against other writers. Only
 * its log tells those apart.
 *
 * Owns what the last look has shown of the store's stamps. Any thread may call, without any lock.
 */
#pragma once

#include "content/content.h"

struct presence *presence_new(struct content *content);
void presence_free(struct presence *presence);

/* For `changed`, where the file is known to be replaced often. */
#define PRESENCE_IN_FLUX INT64_MAX

/* Fails with ERROR_SOURCE_CHANGED if the place has other content, or is about to get it. It may
 * catch up. `changed` is the file's ctime. */
struct error *presence_check(struct presence *presence, const struct place *place, int64_t changed);
