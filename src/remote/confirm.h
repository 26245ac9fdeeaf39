/* The questions that prove a store to be the journal's volume, with nobody else writing. Each fails
 * with ERROR_CONFLICT if it is not. They keep no state; any thread may ask, without the journal's
 * lock. */
#pragma once

#include "base/pool.h"
#include "journal/journal.h"
#include "store/store.h"

enum role {
    ROLE_FOLLOWER,  /* never writes to the store */
    ROLE_CANDIDATE, /* a writer that has yet to find out whether it may write */
    ROLE_HOLDER,    /* a writer that has caught up and holds the claim */
};

/* The store has the journal's newest record. A writer puts back its note if that is lost. */
struct error *confirm_volume(struct journal *journal, struct store *store, struct pool *workers,
                             enum role role);
struct error *confirm_no_later_record(struct journal *journal, struct store *store);
struct error *confirm_no_successor(struct journal *journal, struct store *store,
                                   const char *writer);
