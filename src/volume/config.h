/* The settings of one mount. */
#pragma once

#include <stdint.h>

#include "store/store.h"

enum verify_mode { VERIFY_AUTO, VERIFY_READBACK, VERIFY_SIZE };

struct config {
    struct store_config store; /* its strings are owned here */
    char *volume;              /* its name, if it is a named one */
    char *mountpoint, *state;  /* either may be NULL */
    const char *journal;       /* a directory that stands in for `state`, or NULL; no option */
    char *sign_key, *at;
    char *markers; /* see model/marker.h */
    bool read_only, takeover, create;
    bool sync_store, refuse_outside, record_links, reverts_kills;
    enum verify_mode verify;
    bool allow_other;
    int64_t cache_size; /* 0 to choose one */
    int64_t commit_size;
    int64_t refresh, timeout, drain, lease, keep;
    int64_t bwlimit; /* bytes a second; 0 for no limit */
    char *metrics_file;
    int64_t metrics_port;
    int log_level;
    GPtrArray *fuse_options;
};

struct config config_default(void);
void config_clear(struct config *config);
#define AUTO_CONFIG __attribute__((cleanup(config_clear))) struct config

/* Takes a store as it was typed, which is an address, a directory or the name of a volume, and then
 * the lists after -o, which end with NULL and go before the volume's own settings. */
struct error *config_load(struct config *config, const char *source, const char *const *lists);

/* Whether config_load takes the word for a named volume, or has an error to report about that. */
bool config_is_volume(const char *source);

/* A flag has the value "". An unknown name gives ERROR_UNKNOWN_SETTING. */
struct error *config_set(struct config *config, const char *name, const char *value);

/* Takes options between commas, as after -o. A backslash makes the next character plain text. */
struct error *config_parse(struct config *config, const char *options);

/* Opens the store that the settings name, without any request. */
struct error *config_open_store(const struct config *config, struct store **store);

bool config_takes_path(const char *name);

/* Offers the name of every option. */
struct nearest;
void config_offer_names(struct nearest *nearest);

/* One line for each option. */
char *config_help(void);
