/* Shared by the two ways to restore. Paths are from the root. */
#pragma once

#include "control/request.h"

/* Copies the entry "item" of a scratch clone to `target`, which with `in_place` may exist. */
struct error *restore_put_in_place(struct request *request, int64_t clone, const char *target,
                                   bool in_place);
/* For a request with "event". `path` is the event's or lies above it, and `to` may be NULL. */
struct error *restore_event(struct request *request, const char *path, const char *to);
