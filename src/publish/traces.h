/* What a commit leaves in .stagefs besides its record: notes, and a checkpoint. Each is written
 * after the record, so one without its record proves that history has lost its end. */
#pragma once

#include "store/store.h"

struct trace {
    char *key;
    int64_t commit;
};

/* An array of struct trace. */
struct error *traces_list(struct store *store, GPtrArray **traces);

/* ERROR_DAMAGED if there is a trace of a commit after `newest` whose record is gone. A writer that
 * commits meanwhile does not disturb this. */
struct error *traces_check(struct store *store, const GPtrArray *traces, int64_t newest);

/* Both of these. */
struct error *traces_refuse_lost_end(struct store *store, int64_t newest);
