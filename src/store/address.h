/* A directory on a server that takes a login: scheme://user@host[:port]/path, for FTP, SFTP and
 * WebDAV. Once its store is open, only store/login_secret.c changes it, and only the password. */
#pragma once

#include "store/store.h"

#define ADDRESS_USE_A_KEY "SFTP logs in with ssh's keys or agent: install one with ssh-copy-id"

struct address_scheme {
    const char *name;
    const char *transport; /* libcurl's name for it, or "ssh" */
    int port;              /* that goes without saying; -1 if none does */
    const char *safer;     /* the scheme to use in place of one that is not encrypted, else NULL */
};

struct address {
    const struct address_scheme *scheme;
    char *origin; /* "transport://host:port" */
    char *host;
    int port;   /* -1 if the address names none */
    char *user; /* NULL if the address names none */
    char *_Atomic password;
    char *path; /* decoded, without a slash at its end; one at its start makes it absolute */
    char *name; /* the address in one spelling, for messages */
};

/* No message repeats the address, because a mistyped one may hold a password. The caller clears the
 * address after an error too. */
struct error *address_parse(const char *url, struct address *address);
void address_clear(struct address *address);

/* For FTP and WebDAV: parses the address, and completes user and password from password_file,
 * STAGEFS_PASSWORD or ~/.netrc, in that order. Without any user FTP logs in anonymously, and for
 * WebDAV both stay NULL. */
struct error *address_with_password(const struct store_config *config, struct address *address);

char *address_netrc_path(void);
/* Completes user and password from the text of a .netrc file, if it has an entry that fits. */
bool address_netrc_login(const char *text, struct address *address);

/* Says nothing if the password stays on this machine, or is no secret. */
void address_warn_of_clear_text(const struct address *address);

/* Whether text is free of control characters and of Telnet's escape, the byte 0xff. */
bool address_can_send(const char *text);

static inline bool address_is_encrypted(const struct address *address)
{
    return !address->scheme->safer;
}

/* Judged by the spelling alone: no name is looked up. */
bool address_is_loopback(const char *host);
