/* What an FTP server says on the control connection, and what it means. */
#pragma once

#include "base/io.h"

#define FTP_MAX_REPLY (256 * KIB) /* all replies to one request */

struct ftp_reply {
    int code;      /* 0 until the last line has come */
    GString *text; /* all lines, each ended by "\n" */
};

/* Takes in one line; the first after a whole reply starts the next. */
void ftp_reply_add_line(struct ftp_reply *reply, const char *line, size_t size);

/* What follows the code and the indentation, of which a line may have either or none. */
const char *ftp_reply_line_text(const char *line);

/* Replies repeat the path, so a phrase that is also part of the path proves nothing. */
bool ftp_reply_says(const struct ftp_reply *reply, const char *phrase, const char *path);
bool ftp_reply_says_missing(const struct ftp_reply *reply, const char *path);
/* Weaker: the server has found nothing, which may also be its word for a failure. */
bool ftp_reply_says_none_found(const struct ftp_reply *reply, const char *path);
bool ftp_reply_says_denied(const struct ftp_reply *reply, const char *path);
bool ftp_reply_is_unknown_command(const struct ftp_reply *reply);
/* For a refused login: the user or the password is at fault. */
bool ftp_reply_blames_login(const struct ftp_reply *reply);
/* For a refused login: the server has too many connections. */
bool ftp_reply_says_crowded(const struct ftp_reply *reply);
/* For a refused login: the server takes none without TLS. */
bool ftp_reply_says_encrypt(const struct ftp_reply *reply);

/* Classifies a negative reply. Never ERROR_ABSENT or ERROR_CONFLICT: those need a second look. */
struct error *ftp_reply_error(const struct ftp_reply *reply, const char *path);

/* The size in a 213 reply to SIZE, or in vsftpd's "150 ... (N bytes)."; else -1. */
int64_t ftp_reply_size(const struct ftp_reply *reply);

/* The directory in a reply to PWD, or NULL. */
char *ftp_reply_directory(const struct ftp_reply *reply);

/* The rest of the line that announces a feature in a reply to FEAT, in lower case; or NULL. */
char *ftp_reply_feature(const struct ftp_reply *reply, const char *name);
