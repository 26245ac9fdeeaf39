/* What a store logs in with, and whether the user has changed it. The caller locks. */
#pragma once

#include "store/address.h"
#include "store/login_memory.h"

struct login_secret;

/* The address and the command must outlive it. Without a command, the secret is the password. */
struct login_secret *login_secret_new(const struct store_config *config, struct address *address,
                                      char *const *ssh_command);
void login_secret_free(struct login_secret *secret);

/* Changes when the secret does, in any process, and cannot confirm a guess at it. */
struct login_mark login_secret_mark(const struct login_secret *secret);

/* Takes up a change, and returns whether there is one. A new password goes into the address. The
 * old one stays readable until the secret is freed. */
bool login_secret_renew(struct login_secret *secret);
