/* Where an FTP store is and who logs in. */
#pragma once

#include "store/curl/remote.h"

/* As remote_parse, for ftp://, ftpes:// and ftps://. */
struct error *ftp_address_parse(const char *url, struct remote *address);

bool ftp_is_anonymous(const char *user);

/* As remote_find_password, but without a user the login is anonymous. */
struct error *ftp_find_login(struct remote *address, const char *password_file);
