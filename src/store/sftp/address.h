/* Where an SFTP store is, and the command that reaches it. */
#pragma once

#include "store/store.h"

struct sftp_address {
    char *path;     /* decoded; "." for the login directory, and absolute if it starts with "/" */
    char *name;     /* the address in one spelling, for messages */
    char **command; /* the words that start an SFTP session on standard input and output */
};

/* No message repeats the address, because a mistyped one may hold a password. The caller clears
 * the address after an error too. */
struct error *sftp_address_parse(const struct store_config *config, struct sftp_address *address);
void sftp_address_clear(struct sftp_address *address);

/* The server's path for a key. */
char *sftp_path(const struct sftp_address *address, const char *key);
