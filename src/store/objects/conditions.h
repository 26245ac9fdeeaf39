/* The trial of one call's conditions. A server that honours a condition on one call may ignore it
 * on the next, or refuse it although it holds, so each gets conditions that must fail and that must
 * hold. */
#pragma once

#include "store/store.h"

struct trial {
    struct store *store;
    enum store_capability capability;
    const char *target, *source; /* scratch keys; only a copy has a source, which holds `bytes` */
    struct store_source bytes;
    void *context;
};

struct trial_calls {
    /* Makes the call under trial. `stored` may be NULL. */
    struct error *(*write_if)(const struct trial *, const struct store_item *expect,
                              struct store_item *stored);
    struct error *(*put)(struct store *, const char *key, const struct store_source *source,
                         const struct store_item *expect, struct store_item *stored);
    struct error *(*remove)(struct store *, const char *key);
    /* Optional, after a condition that holds was refused: whether to try it in another spelling. */
    bool (*respell)(void *context);
};

/* As store_ops.trial. */
struct error *conditions_try(struct store *store, enum store_capability capability,
                             const struct trial_calls *calls, void *context, unsigned *found);

/* A success is the answer that ends the trial. */
struct error *conditions_must_fail(struct error *outcome, enum error_code kind);
