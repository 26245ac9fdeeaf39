/* Unpacks a request, checks the caller's rights and runs its handler. Any thread may call, with no
 * lock held.
 *
 * Callers may name only what lies in their views: see ops/views.h. Guests, who are neither root nor
 * the mount's owner, get only the requests that check their rights: see tree/permissions.h. */
#pragma once

#include "model/command.h"
#include "volume/volume.h"

enum request_rights {
    REQUEST_FOR_GUESTS, /* it tells and does no more than any user of the mount can */
    REQUEST_READS,
    REQUEST_CHANGES, /* it needs a view that is not read-only */
};

enum request_rights request_rights(json_t *message);
/* Whether it may take long, but changes and keeps nothing. */
bool request_only_waits(json_t *message);
/* Whether it opens files of the volume, as the kernel does. */
bool request_uses_files(json_t *message);
/* NEVER if it has none. */
struct error *request_timeout(json_t *message, int64_t *timeout);

/* The other end. Its functions are as in struct task_observer. */
struct caller {
    const struct peer *peer;
    struct error *(*check)(void *context);
    struct error *(*tell)(void *context, json_t *message);
    void *context;
    struct channel *channel; /* for a request that streams files */
};

struct request;

/* Sets *held if it succeeds and keeps something: see struct hold. */
struct error *request_serve(struct volume *volume, const struct caller *caller, json_t *message,
                            json_t *reply, struct request **held);
/* NULL is fine. */
struct error *request_release(struct request *held);
