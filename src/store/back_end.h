/* What the back ends have in common. Only they and store/open.c include this. */
#pragma once

#include "store/store.h"

struct error *dir_store_open(const struct store_config *config, struct store **store);
struct error *ftp_store_open(const struct store_config *config, struct store **store);
struct error *s3_store_open(const struct store_config *config, struct store **store);
struct error *sftp_store_open(const struct store_config *config, struct store **store);
struct error *webdav_store_open(const struct store_config *config, struct store **store);

/* Refuses a key that could lead out of the root. The root itself passes. */
struct error *store_check_key(const char *key);

/* Names the action and the key in an error. NULL stays NULL. */
struct error *store_about(struct error *error, const char *action, const char *key);

struct error *store_cancellation(void);
struct error *store_silence(int64_t duration);

/* A server's words, made short and safe to print. */
char *store_quote(const char *words);

/* Gives all of a source to a sink that only hashes it. */
struct error *store_source_peek(const struct store *store, const struct store_source *source,
                                const struct store_sink *sink);
