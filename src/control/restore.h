/* Shared by the two ways to restore. Paths are from the root. */
#pragma once

#include "control/request.h"

enum restore_way {
    RESTORE_AS_COPY, /* the target must not exist */
    RESTORE_IN_PLACE,
    RESTORE_IN_PRIVATE, /* the same, and the parents that it makes are closed to others */
};

/* In private, unless `past`, which may be NULL, shows that every missing parent was public. */
enum restore_way restore_way_back(struct journal *journal, struct journal *past, const char *path);
/* Copies the entry "item" of a scratch clone to `target`. */
struct error *restore_put_in_place(struct request *request, int64_t clone, const char *target,
                                   enum restore_way way);
/* For a request with "event". `path` is the event's or lies above it, and `to` may be NULL. */
struct error *restore_event(struct request *request, const char *path, const char *to);
