/* What each request does: its handler checks that the paths lie in the caller's views, calls
 * src/ops and fills in the reply. This owns nothing. Any thread may call, with no lock held. */
#pragma once

#include "control/requests.h"
#include "ops/scratch.h"

struct request {
    struct volume *volume;
    const struct caller *caller;
    json_t *message, *reply;
    struct task task;
    struct task_observer observer;
    GPtrArray *visible, *writable; /* views */
    char *path;                    /* checked to be visible, or NULL */
    int64_t id;                    /* for the reply, unless 0 */
    char *told;                    /* the store's problem, as the caller knows it */

    /* What it holds. */
    int64_t clone;
    struct scratch *scratch;
};

enum {
    NEEDS_PATH = 1,
    CHANGES_PATH = 2,
    NEEDS_SEALS = 4, /* it would miss a closed file that cannot be sealed */
    ONLY_WAITS = 8,  /* it may take long, but changes and keeps nothing */
    OPENS_FILES = 16,
    FOR_GUESTS_TOO = 32, /* it goes no further than task.guest may */
};

struct handler {
    const char *op;
    enum request_rights rights;
    struct error *(*serve)(struct request *request);
    unsigned needs;
};

/* NULL if the request is unknown. */
const struct handler *handler_of(json_t *message);
struct error *check_path(const struct request *request, const struct handler *handler);

struct error *put_status(struct request *request, json_t *object, const char *key);
/* For client_reach_state. */
void put_state(json_t *reply, const char *state);
