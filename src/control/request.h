/* Shared by the server and its handlers. */
#pragma once

#include <errno.h>
#include <sys/socket.h>

#include "control/server.h"
#include "format/lines.h"
#include "journal/operations.h"

struct request {
    struct server *server;
    struct volume *volume;

    struct channel channel;
    struct ucred peer;
    bool privileged; /* root, or the mount's owner */
    struct fields fields;
    int64_t timeout, deadline; /* NEVER for none */
    json_t *reply;             /* handlers add to it */
};

/* Fails once the client has gone, the daemon is stopping, or the deadline has passed. */
struct error *request_check(const struct request *request);

/* Waits until all changes so far are published, and sends progress if the client wants it. */
struct error *request_publish(struct request *request);

struct error *handle_sync(struct request *request);
struct error *handle_status(struct request *request);
struct error *handle_unpublished(struct request *request);

/* The one that the request names by "id" or "key". */
struct error *request_operation(const struct request *request, struct operation *operation);

/* Gives a change its id, and tells the client before it is made. If the daemon then dies without an
 * answer, the client can look that id up in the journal. */
struct error *request_announce(struct request *request, struct operation *operation);

struct error *request_path(const struct request *request, char **path);

/* The peer, as the author of changes. */
struct actor request_actor(const struct request *request);

struct error *handle_batch(struct request *request);
struct error *handle_verify(struct request *request);
struct error *handle_footprint(struct request *request);
struct error *handle_scratch_make(struct request *request);
struct error *handle_scratch_find(struct request *request);
struct error *handle_operation_new(struct request *request);
struct error *handle_operation_get(struct request *request);
struct error *handle_operation_await(struct request *request);
struct error *handle_operation_end(struct request *request);
struct error *handle_tx_begin(struct request *request);
struct error *handle_tx_commit(struct request *request);
struct error *handle_tx_abort(struct request *request);
struct error *handle_tx_list(struct request *request);
struct error *handle_audit(struct request *request);
struct error *handle_replay(struct request *request);
struct error *handle_snapshot(struct request *request);
struct error *handle_restore(struct request *request);
struct error *handle_gc(struct request *request);
