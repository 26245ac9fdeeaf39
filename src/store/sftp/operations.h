/* The larger members of the SFTP back end's store_ops, which store.h describes. */
#pragma once

#include "store/sftp/call.h"
#include "store/unflushed.h"

/* The bytes that one transfer keeps under way. ssh lets no more through at once. */
#define SFTP_WINDOW (2 * MIB)

struct error *sftp_list(struct store *store, const char *key, struct store_listing *entries);
struct error *sftp_get(struct store *store, const char *key, int64_t offset, int64_t size,
                       const struct store_sink *sink, struct store_item *seen);
struct error *sftp_put(struct store *store, const char *key, const struct store_source *source,
                       const struct store_item *expect, struct store_item *stored);
struct error *sftp_append(struct store *store, const char *key, const struct store_source *source,
                          struct store_item *stored);

struct error *sftp_flush(struct store *store);

/* The last that the server has said about its disk. Free it with g_free. */
struct sftp_space_cache *sftp_space_cache_new(void);
struct error *sftp_space(struct store *store, int64_t *total, int64_t *available);
/* Replaces a bare "Failure" by its cause, if the server's disk is full or read-only. */
struct error *sftp_explain_by_disk(struct sftp_call *call, struct error *error);
