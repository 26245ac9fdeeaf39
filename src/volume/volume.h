/* All the parts of one mount, put together. */
#pragma once

#include "ops/access.h"
#include "ops/task.h"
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

/* The store's name and the state directory that the settings mean. It makes no request. */
struct error *volume_identify(const struct config *config, char **name, char **state);
/* Where commands that only read keep a follower's journal beside that. */
char *volume_reader_state(const char *state);

/* Returns once the volume is recovered and can be served. Close it after an error too. */
struct error *volume_open(struct volume *volume, const struct config *config);

/* As fs_fsync, and then waits for the store as far as the options or the file need that. */
struct error *volume_fsync(const struct volume *volume, struct handle *handle);

/* For the functions of src/ops: by this process, on the whole volume, and with no deadline. */
struct task volume_task(const struct volume *volume);

/* Ends all work on the store. Giving up the claim may take until the steady deadline. */
void volume_stop(struct volume *volume, int64_t deadline);
void volume_close(struct volume *volume);

/* What a caller can see of the volume, and under which path. */
struct sight {
    const GPtrArray *views;          /* see ops/views.h */
    const struct location *location; /* only its top counts; NULL for the mountpoint */
};

/* status.c. The fields are described in docs/commands.md. With a NULL sight, nothing is said about
 * single files or the store's address. */
struct error *volume_status(struct volume *volume, const struct sight *sight, json_t **status);

/* Conflicts and losses in the views that no earlier call for them or the whole has given. */
struct error *volume_take_conflicts(struct volume *volume, const GPtrArray *views,
                                    json_t **notices);

/* Appends an object with "path" for each file whose content is not on the store. */
struct error *volume_unpublished(struct volume *volume, const GPtrArray *views, json_t *paths);
