/* One SFTP session that many threads share. A thread of its own hands the replies out. It owns the
 * ssh process and the requests that are unanswered. Its lock is a leaf, and a semaphore lets one
 * thread at a time send. */
#pragma once

#include <pthread.h>

#include "store/sftp/packet.h"

struct sftp_connection;

/* A request that waits for its reply. */
struct sftp_request {
    uint32_t id;
    int64_t extra_patience; /* for work that the server does in silence */
    pthread_cond_t *wake;   /* NULL once nobody waits */
    GBytes *reply;
};

/* The login goes on in the background. */
struct error *sftp_connection_start(char *const *command, const struct store *store,
                                    struct sftp_connection **connection);
void sftp_connection_free(struct sftp_connection *connection);

enum sftp_state { SFTP_LOGGING_IN, SFTP_READY, SFTP_LOST, SFTP_TURNED_AWAY };
enum sftp_state sftp_connection_state(struct sftp_connection *connection);

struct error *sftp_connection_await_login(struct sftp_connection *connection);
/* Valid after the login. */
const struct sftp_features *sftp_connection_features(const struct sftp_connection *connection);

/* Each request is either awaited or abandoned. */
struct sftp_request *sftp_request_new(struct sftp_connection *connection, pthread_cond_t *wake,
                                      int64_t extra_patience);
struct error *sftp_request_await(struct sftp_connection *connection, struct sftp_request *request,
                                 GBytes **reply);
void sftp_request_abandon(struct sftp_connection *connection, struct sftp_request *request);

/* Sends whole packets. A failure shows when their replies are awaited. */
void sftp_connection_send(struct sftp_connection *connection, const GByteArray *packets);
