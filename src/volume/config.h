/* The settings of one mount. */
#pragma once

#include <stdint.h>

#include "store/store.h"

struct config {
    struct store_config store; /* its strings are owned here */
    char *mountpoint, *state;
    char *sign_key, *at;
    bool read_only, takeover, create;
    bool sync_store, readback, refuse_outside, record_links;
    bool allow_other;
    int64_t cache_size; /* 0 to choose one */
    int64_t refresh, timeout, drain, keep;
    int64_t bwlimit; /* bytes a second; 0 for no limit */
    int log_level;
    GPtrArray *fuse_options;
};

void config_init(struct config *config);
void config_clear(struct config *config);

/* A flag has the value "". */
struct error *config_set(struct config *config, const char *name, const char *value);

/* Takes options between commas, as after -o. A backslash makes the next character plain text. */
struct error *config_parse(struct config *config, const char *options);

/* Opens the store that the settings name, without any request. */
struct error *config_open_store(const struct config *config, struct store **store);

/* One line for each option. */
char *config_help(void);
