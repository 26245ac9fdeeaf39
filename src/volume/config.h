/* The settings of one mount. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct config {
    char *store, *mountpoint;
    char *state, *endpoint, *addressing, *password_file;
    bool read_only, takeover, create;
    bool sync_store, readback, refuse_outside, record_links;
    bool allow_other;
    int64_t cache_size; /* 0 to choose one */
    int64_t refresh, timeout, drain, keep;
    int64_t connections;
    int log_level;
    GPtrArray *fuse_options;
};

void config_init(struct config *config);
void config_clear(struct config *config);

/* A flag has the value "". */
struct error *config_set(struct config *config, const char *name, const char *value);

/* Takes options between commas, as after -o. A backslash makes the next character plain text. */
struct error *config_parse(struct config *config, const char *options);

/* One line for each option. */
char *config_help(void);
