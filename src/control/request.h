/* Shared by the server and its handlers. */
#pragma once

#include <errno.h>
#include <sys/socket.h>

#include "control/server.h"
#include "journal/lines.h"

struct request {
    struct server *server;
    struct volume *volume;
    struct session *session;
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
