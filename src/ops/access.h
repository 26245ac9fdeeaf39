/* How the policy that runs in the user's own process reaches volumes: promote, remove, run, and
 * waiting for outcomes. That policy reads, moves and deletes local files with the user's rights, so
 * it cannot run in a daemon.
 *
 * This table is an exception to the rule on callbacks, since the volume may be in another process.
 * control/client.h serves it through mounts and sockets, and tests/support/direct.h from an opened
 * volume. One thread calls it. */
#pragma once

#include "ops/sink.h"

/* What a path means on a volume. */
struct location {
    char *daemon; /* equal for all views of one opened volume */
    char *inside; /* the path from its root, as in base/path.h */
    char *top;    /* the caller's path to the highest directory in sight, which outlives names */
    char *top_inside; /* and that from the root */
    char *existing;   /* the caller's path, as far as it exists */
    /* Unless NULL, no kernel is in between, and the caller's paths are as in path_in_volume. */
    char *label;
    char *state; /* with a label, the volume's state directory */
};

struct location location_unmounted(const char *daemon, const char *label, const char *inside,
                                   const char *state);
void location_clear(struct location *location);
void location_copy(struct location *to, const struct location *from);
#define AUTO_LOCATION __attribute__((cleanup(location_clear))) struct location

/* The caller's path to a clone. */
char *location_of_clone(const struct location *location, int64_t id);
/* The caller's path to one from the root, or NULL if that is not at or below the top. */
char *location_of_path(const struct location *location, const char *inside);

/* What a request has made and keeps: a temporary clone, scratch entries or a lock. It also ends
 * with the caller's process. */
struct hold {
    void (*release)(struct hold *hold); /* waits until that is gone, and frees the hold */
};

void hold_release(struct hold **hold);
#define AUTO_HOLD __attribute__((cleanup(hold_release))) struct hold

struct access {
    /* The path need not exist, and a symbolic link at its end is not followed. Gives
     * ERROR_NOT_MOUNTED for a local path, and ERROR_DAEMON_DEAD for a dead mount. Clear the
     * location after an error too. */
    struct error *(*locate)(struct access *access, const char *path, struct location *location);

    /* Sends one of the requests of control/requests.c. *reply is set also after an error, and has
     * "id" if a change is or may be applied. `hold` is NULL unless the request keeps something. */
    struct error *(*call)(struct access *access, const struct location *volume, json_t *request,
                          struct hold **hold, json_t **reply);

    /* Sends the request "export" of ops/export.h, and passes what comes to the sink, which it does
     * not end. The request may also have "at", a past moment. */
    struct error *(*read)(struct access *access, const struct location *volume, json_t *request,
                          struct sink *sink);
    /* Sends the request "import" to a volume that has a label, and gives the sink of
     * ops/import.h. */
    struct error *(*write)(struct access *access, const struct location *volume, json_t *request,
                           struct sink **sink);
};
