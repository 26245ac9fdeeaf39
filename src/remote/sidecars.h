/* What a commit leaves in .stagefs besides its record: notes, and a checkpoint. Each is written
 * after the record, so one without its record proves that history has lost its end. */
#pragma once

#include "store/store.h"

struct sidecar {
    char *key;
    int64_t commit;
};

/* An array of struct sidecar. */
struct error *sidecars_list(struct store *store, GPtrArray **sidecars);

/* ERROR_DAMAGED if there is a sidecar of a commit after `newest` whose record is gone. A writer
 * that commits meanwhile does not disturb this. */
struct error *sidecars_check(struct store *store, const GPtrArray *sidecars, int64_t newest);

/* Both of these. */
struct error *sidecars_refuse_lost_end(struct store *store, int64_t newest);
