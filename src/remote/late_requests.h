/* How to know a request by its result. It keeps no state. doubts.c calls it, without the journal's
 * lock unless a function says so. */
#pragma once

#include "journal/doubts.h"
#include "store/store.h"

/* One request that changes some names in the same way. */
struct doubted_change {
    const char *const *keys;
    size_t count;
    struct error *(*send)(struct store *, const struct doubted_change *);
    const struct store_source *source; /* one of these three, or none for a deletion */
    const struct store_range *range;
    const struct store_upload *upload;
    const struct stamp *tags;
    unsigned tag_count;
    const struct store_item *expect;
    struct store_item *stored;
    struct error **refusals; /* of single keys; may be NULL */
};

/* Whether the item is what belongs under the name. */
bool doubted_name_has(const struct doubted_name *name, const struct store_item *item);

/* With the journal's lock. The result borrows its stamp from the change. */
struct doubted_request late_request_describe(struct journal *journal,
                                             const struct doubted_change *change);
struct doubted_request *late_request_find_equal(const struct doubted_name *name,
                                                const struct doubted_request *sent);
/* One result of a request, which lies under the key, shows how to know the next. */
struct error *late_request_learn(struct store *store, const char *key,
                                 struct doubted_request *request, const struct store_item *result);
/* Sets *cause if one of the name's requests explains what has been found there. */
struct error *late_request_find_cause(struct store *store, const struct doubted_name *name,
                                      const struct store_item *found,
                                      struct doubted_request **cause);
