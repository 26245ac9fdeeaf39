/* The few connections to one server. Calls share them. Any thread may call. Its lock comes before a
 * connection's, and is not held during a login. */
#pragma once

#include "store/sftp/connection.h"

/* Takes the command. */
struct sftp_pool *sftp_pool_new(char **command, const struct store *store);
void sftp_pool_free(struct sftp_pool *pool);

/* The least busy connection. Waits for a login only if there is none. */
struct error *sftp_pool_take(struct sftp_pool *pool, struct sftp_connection **connection);
void sftp_pool_return(struct sftp_pool *pool, struct sftp_connection *connection);
