/* What the back ends have in common. Only they and store/open.c include this. */
#pragma once

#include "base/clock.h"
#include "base/io.h"
#include "store/store.h"

/* How often a wait looks whether the store has been cancelled. */
#define STORE_WATCH_INTERVAL (200 * MILLISECOND)
/* The bytes of a local file or a source that are handled at a time. */
#define STORE_CHUNK (256 * KIB)

/* Each sets *store first, by store_new, and store_open closes that after an error. */
struct error *azure_store_open(const struct store_config *config, struct store **store);
struct error *dir_store_open(const struct store_config *config, struct store **store);
struct error *ftp_store_open(const struct store_config *config, struct store **store);
struct error *s3_store_open(const struct store_config *config, struct store **store);
struct error *sftp_store_open(const struct store_config *config, struct store **store);
struct error *webdav_store_open(const struct store_config *config, struct store **store);

/* A back end's own struct of that size, zeroed but for the struct store at its start. */
void *store_new(size_t size, const struct store_ops *ops, unsigned capabilities,
                const struct store_config *config);

/* Refuses a key that could lead out of the root. The root itself passes. */
struct error *store_check_key(const char *key);

/* Names the action and the key in an error. NULL stays NULL. */
struct error *store_about(struct error *error, const char *action, const char *key);

struct error *store_cancellation(void);
struct error *store_changed_while_read(void);
struct error *store_silence(int64_t duration);
struct error *store_changed_before_copy(const struct store_range *from);

/* Sleeps, unless the store is cancelled meanwhile. */
struct error *store_pause(const struct store *store, int64_t duration);

/* For store_ops.tell_quirks. */
static inline void store_add_quirk(GPtrArray *quirks, bool is_present, const char *words)
{
    if (is_present)
        g_ptr_array_add(quirks, (char *)words);
}

/* A server's words, made short and safe to print. */
char *store_quote(const char *words);
