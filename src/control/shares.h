/* Shares out what connections compete for, so that a guest can keep neither the owner nor another
 * guest waiting for long: the connections themselves, large messages and the commands' locks.
 *
 * Each connection has one share, which its thread uses. Their common mutex is a leaf. */
#pragma once

#include "control/requests.h"

#define SMALL_GUEST_MESSAGE (256 * KIB)
#define LARGE_GUEST_MESSAGE (32 * MIB)

struct shares;
struct share;

/* `patience` is how long the owner waits for a lock that a guest holds. Guests wait longer. */
struct shares *shares_new(int64_t patience);
void shares_free(struct shares *shares);

/* NULL if a guest has too many. The peer must outlive it. */
struct share *share_new(struct shares *shares, const struct peer *peer);
/* Gives up its lock. NULL is fine. */
void share_free(struct share *share);

/* These two wait, until the caller's check fails. A lock is that of the guest `whose`, or with NULL
 * the owner's. Only "deletion" is the same for all, since two users must not each delete the
 * other's copy, and only that is ever taken from its holder. The deadline is steady. */
struct error *share_lock(struct share *share, const struct caller *caller,
                         const struct guest *whose, const char *name, int64_t deadline);
struct error *share_await_large_message(struct share *share, const struct caller *caller);

/* Fails while a lock has been taken from its user, since the change may rely on that. */
struct error *share_begin_change(struct share *share);
/* Ends the change and the large message. */
void share_end_request(struct share *share);
