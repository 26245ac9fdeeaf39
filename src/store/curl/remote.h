/* A directory on a server that takes a user and a password: scheme://user@host[:port]/path. */
#pragma once

#include "base/error.h"

struct remote_scheme {
    const char *name;
    const char *transport; /* libcurl's name for it */
    int port;
    const char *safer; /* the scheme to use in place of one that is not encrypted, else NULL */
};

struct remote {
    const struct remote_scheme *scheme;
    char *origin; /* "transport://host:port" */
    char *host;
    char *user; /* NULL if the address names none */
    char *password;
    char *path; /* decoded, without a slash at its end; one at its start makes it absolute */
    char *name; /* the address in one spelling, for messages */
};

/* `schemes` ends with an empty one. No message repeats the address, because a mistyped one may hold
 * a password. The caller clears the remote after an error too. */
struct error *remote_parse(const char *url, const struct remote_scheme *schemes,
                           struct remote *remote);
void remote_clear(struct remote *remote);
#define AUTO_REMOTE __attribute__((cleanup(remote_clear))) struct remote

/* Whether text is free of control characters and of Telnet's escape, the byte 0xff. */
bool remote_can_send(const char *text);

static inline bool remote_is_encrypted(const struct remote *remote)
{
    return !remote->scheme->safer;
}

/* Judged by the spelling alone: no name is looked up. */
bool remote_is_loopback(const struct remote *remote);

/* Completes user and password from password_file, STAGEFS_PASSWORD or ~/.netrc, in that order.
 * Without any user both stay NULL. */
struct error *remote_find_password(struct remote *remote, const char *password_file);

/* Says nothing if the password stays on this machine. */
void remote_warn_of_clear_text(const struct remote *remote);

/* Refuses tls=off beside an address that demands TLS. */
struct error *remote_check_tls_off(const struct remote *remote, bool tls_off);

/* Completes user and password from the text of a .netrc file, if it has an entry that fits. */
bool remote_netrc_login(const char *text, struct remote *remote);
