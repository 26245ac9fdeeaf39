/* Whether names travel as UTF-8. IIS and others read them in a code page, until a connection asks
 * for UTF-8. So each one asks, but for those of a volume that the first release has written to such
 * a server: that did not ask, and its names are found only in the way that they were sent. */
#pragma once

#include <curl/curl.h>

#include "store/store.h"

struct ftp_session;

/* Whichever of the last two comes first stays, so that a volume's names have one encoding. */
enum ftp_utf8 {
    FTP_UTF8_OPEN,
    FTP_UTF8_GRANTED,     /* a connection has asked for it with success */
    FTP_UTF8_DONE_WITHOUT /* a name beyond ASCII has been used on one that was refused */
};

/* A store's. Only utf8.c and code_page.c change it, and neither needs a lock. */
struct ftp_encoding {
    _Atomic enum ftp_utf8 utf8;
    atomic_bool needs_introduction; /* the server grants it only after FEAT or CLNT */
    atomic_bool keeps_code_page;
    atomic_bool root_is_found, keys_are_found;
    GPtrArray *_Atomic keys; /* from expect_keys */
};

/* utf8.c: parts of ftp_exchange. */
void ftp_prepare_encoding(struct ftp_session *session);
/* Puts what a new connection needs before a request's own commands. */
struct curl_slist *ftp_prepend_utf8(const struct ftp_session *session, struct curl_slist *own);
/* libcurl replaces a dead connection by itself. Unless this allows that, the request must end. */
bool ftp_may_log_in(struct ftp_session *session);
/* After each line of a reply. With an error, the request must end. */
struct error *ftp_follow_encoding(struct ftp_session *session);
/* After a request that has succeeded. */
void ftp_note_encoding_used(struct ftp_session *session);

/* After a FEAT that offers UTF-8, for a server that has refused it before. */
struct error *ftp_ask_for_utf8_again(struct ftp_session *session);
/* An error if the server would take a name that is not UTF-8 for another. */
struct error *ftp_check_other_bytes(struct ftp_session *session);

/* code_page.c */
void ftp_expect_keys(struct store *store, GPtrArray *keys);
void ftp_keep_code_page(struct ftp_session *session);
/* Sets session->root and session->in_code_page, asking the server while that is open. */
struct error *ftp_choose_encoding(struct ftp_session *session);
