/* The back end for a memory_server. It passes tests/unit/store_contract.c. */
#pragma once

#include "tests/support/memory_server.h"

struct store *memory_store_open(struct memory_server *server, const struct store_config *config);
/* A put that the server completes by itself, long after its request. Nobody hears if it fails. */
void memory_land(struct memory_server *server, const char *key, GBytes *data, int64_t mtime,
                 const struct store_item *expect);

/* Between the back end's own files. */
struct memory_server *memory_server_of(const struct store *store);
/* Checks the key, the lease and whether the store is cancelled, and counts the request. */
struct error *memory_begin(struct store *store, const char *key, enum store_request kind);
void memory_add_directory_calls(struct store_ops *ops, const struct memory_server *server);
void memory_add_object_calls(struct store_ops *ops);
/* With the lock. */
struct error *memory_land_file(struct memory_server *server, const char *key, GBytes *data,
                               int64_t mtime);
struct error *memory_land_object(struct memory_server *server, const char *key, GBytes *data,
                                 int64_t mtime, const struct store_item *expect);
/* NULL if a part is missing. */
GBytes *memory_join_parts(struct memory_server *server, const struct store_upload *upload,
                          unsigned count);
