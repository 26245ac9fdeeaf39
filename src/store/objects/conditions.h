/* The steps of a trial of one call. A server that honours a condition on one call may ignore it on
 * the next, or refuse it although it holds, so each gets conditions that must fail and that must
 * hold. */
#pragma once

#include "store/store.h"

/* Makes the call under trial. `stored` may be NULL. */
typedef struct error *conditional_write(const void *trial, const struct store_item *expect,
                                        struct store_item *stored);

/* A success is the answer that ends the trial. */
struct error *conditions_must_fail(struct error *outcome, enum error_code kind);

/* On a key that is free. `stored` then describes what it holds. */
struct error *conditions_try_absent(conditional_write *write, const void *trial,
                                    struct store_item *stored);
/* ERROR_CONFLICT means that the server has refused a condition that holds. */
struct error *conditions_try_match(conditional_write *write, const void *trial,
                                   const struct store_item *stored);
