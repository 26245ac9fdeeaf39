/* Where an FTP store is and who logs in. */
#pragma once

#include "base/error.h"

struct ftp_address {
    char *origin; /* "ftp://host:port" */
    char *host;
    char *user; /* NULL if the address names none */
    char *password;
    char *path; /* decoded, without a slash at its end; one at its start makes it absolute */
    char *name; /* the address in one spelling, for messages */
};

/* No message repeats the address, because a mistyped one may hold a password. The caller clears
 * the address after an error too. */
struct error *ftp_address_parse(const char *url, struct ftp_address *address);
void ftp_address_clear(struct ftp_address *address);

/* Completes user and password from password_file, STAGEFS_PASSWORD or ~/.netrc, in that order. */
struct error *ftp_find_login(struct ftp_address *address, const char *password_file);

/* Completes user and password from the text of a .netrc file, if it has an entry that fits. */
bool ftp_netrc_login(const char *text, struct ftp_address *address);

/* Whether text can be part of a command and reach the server unchanged. */
bool ftp_can_send(const char *text);
