/* Gives one name on a store its mode and owner, such that it is at no moment more open than it was
 * or than it is meant to be. For stores with STORE_SETS_MODES. It has no state and no lock. */
#pragma once

#include "store/store.h"

#define ACCESS_ANY_ID (-1)   /* whichever it has on the store */
#define ACCESS_NO_GROUP (-2) /* no group of the store stands for the one that the mode is for */

struct access {
    unsigned mode;
    int64_t uid, gid;
    /* The key whose ACL on the store it is to have, as for set_mode. */
    const char *acl_of;
    bool keeps_owner_bits; /* it replaces a file that the store's user could do with as it was */
    /* It is given to nobody, and gets no right to write that it lacks. Whoever can write on the
     * store goes round the history, the snapshots and the mount's checks of names. */
    bool adds_no_writers;
};

/* What everybody may read needs no protection from anybody. */
bool access_is_public(const struct access *access, enum store_type type);

/* The mode for it while it has another group. */
unsigned access_mode_for_any_group(const struct access *access, enum store_type type);

/* Whether the item lets anybody read it, list it or pass through it who should not. */
bool access_is_exceeded(const struct access *access, const struct store_item *item);

/* In these two, `item` is what lies there, and is kept up to date. The first only takes rights away
 * from others. The second may give rights at once, so a name in sight needs the first before it. */
struct error *access_restrict(struct store *store, const char *key, const struct access *access,
                              struct store_item *item);
struct error *access_apply(struct store *store, const char *key, const struct access *access,
                           struct store_item *item);

/* Tries on a scratch file whether the store takes modes. An error leaves that unknown. */
struct error *access_try(struct store *store, bool *works);
