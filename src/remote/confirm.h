/* The questions that prove a store to be the journal's volume, with nobody else writing. Each fails
 * with ERROR_CONFLICT if it is not. They keep no state; any thread may ask, without the journal's
 * lock. */
#pragma once

#include "remote/remote.h"

enum role {
    ROLE_FOLLOWER,  /* never writes to the store */
    ROLE_CANDIDATE, /* a writer that has yet to find out whether it may write */
    ROLE_HOLDER,    /* a writer that has caught up and holds the claim */
};

/* The store has the journal's newest record. A writer puts back its note if that is lost. */
struct error *confirm_volume(const struct remote *remote, enum role role);
struct error *confirm_no_later_record(const struct remote *remote);
struct error *confirm_no_successor(const struct remote *remote);
