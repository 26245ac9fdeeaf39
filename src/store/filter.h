/* The first member of a struct that stands between a store and its callers. Back ends keep their
 * state in struct store, so a filter replaces only `ops`, and calls on with the same store. */
#pragma once

#include "store/store.h"

struct store_filter {
    struct store_ops ops;
    const struct store_ops *inner;
};

/* Finds one among the store's filters by its own `close`. */
static inline struct store_filter *store_filter_find(const struct store *store,
                                                     void (*close)(struct store *))
{
    const struct store_ops *ops = store->ops;
    while (ops->close != close)
        ops = ((const struct store_filter *)ops)->inner;
    return (struct store_filter *)ops;
}
