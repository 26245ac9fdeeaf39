/* Trials of single calls. A server that honours a condition on one call may ignore it on the next,
 * or refuse it although it holds, so each gets conditions that must fail and that must hold. */
#pragma once

#include "store/store.h"

/* What store_ops cannot do, because its calls make up for a server's faults. */
struct raw_calls {
    /* Leaves it to the server to check the stamp of the source. */
    struct error *(*copy)(struct store *, const struct store_range *from, const char *to);
    /* Sends the first part under the hashes of other bytes. */
    struct error *(*damaged_part)(struct store *, const struct store_upload *,
                                  const struct store_source *bytes);
};

/* As store_ops.trial. */
struct error *conditions_try(struct store *store, const struct raw_calls *raw,
                             enum store_capability capability, unsigned *found);
