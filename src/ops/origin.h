/* Whether a local path means to this process what it meant to the one that began an operation.
 *
 * The number of a namespace is reused, and is new after each restart. What lasts is the directory
 * that is mounted at or above the path, so that is the evidence. */
#pragma once

#include "ops/message.h"

/* An object for a plan. The path is absolute, and need not exist. */
json_t *origin_of(const char *path);

enum origin {
    ORIGIN_HERE,
    ORIGIN_ELSEWHERE, /* in another namespace, or on a filesystem that is not mounted now */
    ORIGIN_GONE,      /* it was in memory, and the machine has restarted */
};

/* What has no origin noted is here. */
enum origin origin_find(json_t *noted, const char *path);
