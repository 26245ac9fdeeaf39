/* All the parts of one mount, put together. */
#pragma once

#include <jansson.h>

#include "fs/fs.h"
#include "publish/publisher.h"
#include "volume/config.h"

struct volume {
    const struct config *config;
    char *holder;
    EVP_PKEY *key;
    struct store *store;
    struct journal *journal;
    struct remote *remote;
    struct content *content;
    struct tree *tree;
    struct listings *listings;
    struct fs *fs;
    struct publisher *publisher;
};

/* Returns once the volume is recovered and can be served. Close it after an error too. */
struct error *volume_open(struct volume *volume, const struct config *config);

/* As fs_fsync, and then waits for the store as far as the options or the file need that. */
struct error *volume_fsync(const struct volume *volume, struct handle *handle);

/* Ends all work on the store. Giving up the claim may take until the steady deadline. */
void volume_stop(struct volume *volume, int64_t deadline);
void volume_close(struct volume *volume);

/* status.c. The fields are described in docs/commands.md. Without `names`, nothing is said about
 * single files or the store's address. */
struct error *volume_status(struct volume *volume, bool names, json_t **status);

/* What is left to publish, for a person, or NULL if nothing is. */
char *volume_describe_backlog(struct volume *volume);

/* Conflicts and losses that no earlier call has returned. */
struct error *volume_take_conflicts(struct volume *volume, json_t **notices);

/* The paths of files whose content is not on the store. */
struct error *volume_unpublished(struct volume *volume, json_t **paths);
