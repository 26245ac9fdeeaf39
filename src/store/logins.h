/* Keeps refused logins below the number at which a server bans: fail2ban's five in ten minutes.
 *
 * After a refusal one login is tried at a time: minutes later, when a user asks, or when the
 * password or key has changed. Others fail unsent with ERROR_LOGIN_REFUSED, which is of the class
 * of an outage, because it says nothing about the name that the call was for.
 *
 * A password may have changed since it last worked. So of many logins that begin together, one goes
 * first, and its success lets all the others go at once.
 *
 * Any thread may call, and the lock is a leaf. NULL is the logins of a store that has none. */
#pragma once

#include "base/clock.h"
#include "store/login_secret.h"

/* For which a refusal counts. The server notes it at a slightly different time. */
#define LOGIN_WINDOW (660 * SECOND)

enum login_style {
    LOGIN_PER_CONNECTION,
    LOGIN_PER_REQUEST,
};

/* Takes the secret over. With a NULL address nothing is shared with other processes, and there is
 * no secret. */
struct logins *logins_new(const struct store *store, enum login_style style,
                          const struct address *address, struct login_secret *secret);
void logins_free(struct logins *logins);

enum login_urge {
    LOGIN_WAITS,   /* for the end of the pause */
    LOGIN_HURRIES, /* skips the pause unless a ban is near, as each new process does */
    LOGIN_INSISTS, /* the user's own command */
};

/* Lets the next login go in spite of a refusal. Returns whether one stands. */
bool logins_urge(struct logins *logins, enum login_urge urge);
/* How often a user has insisted. */
unsigned logins_insistence(const struct logins *logins);

/* The refusal that stands, or NULL. *since is by clock_wall. */
struct error *logins_problem(struct logins *logins, int64_t *since);

/* For a command that ends with the error, as it would not with that of an outage. */
static inline struct error *logins_give_up(struct error *error)
{
    return error_is(error, ERROR_LOGIN_REFUSED) ? error_recode(error, ERROR_NOT_LOGGED_IN) : error;
}

/* One login. It starts zeroed, and belongs to one thread at a time. */
struct login {
    bool has_company; /* set by the caller: other connections may be open */
    bool may_probe;   /* set by the caller, who then heeds is_probe */
    /* Others wait for this one. Send a request that is answered at once, and begin again. */
    bool is_probe;
    bool is_trial;        /* the secret has not been accepted since its last refusal, if ever */
    const char *password; /* that it goes with */

    /* The rest is private. */
    struct logins *logins; /* while it is under way */
    struct login_mark mark;
    bool is_unproven;
    uint64_t number;   /* in the order in which they are sent */
    uint64_t refusals; /* when it began */
};

/* For a back end that must settle on the password before it knows whether it will log in. Returns
 * whether a refusal stands: it then calls login_begin before it connects. */
bool login_prepare(struct logins *logins, struct login *login);

/* Waits until the login may be sent, or says why it may not. Passes one that is under way. */
struct error *login_begin(struct logins *logins, struct login *login);

/* Each of these ends a login, if it is under way. */
void login_accepted(struct login *login);
/* Takes the server's refusal, and returns the error for the call. One that is unclear, as it may
 * be a limit on connections or concern one path, is ERROR_BUSY, and is put to the test as soon as a
 * login has no company. */
struct error *login_refused(struct login *login, struct error *refusal, bool is_unclear);
/* It has had no answer, or one that says nothing about the secret. */
void login_abandon(struct login *login);
