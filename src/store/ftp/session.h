/* A session is one call's hold on a logged-in connection. Every path that it sends is absolute, so
 * no name can be taken for an option, a home directory or padding. It belongs to the calling
 * thread. */
#pragma once

#include "store/address.h"
#include "store/curl/link_pool.h"
#include "store/ftp/encoding.h"
#include "store/ftp/reply.h"
#include "store/logins.h"

/* What the first login finds out. It never changes afterwards. */
struct ftp_server {
    char *root;
    char *root_in_code_page; /* as a connection without UTF-8 spells it */
    bool has_mlst, has_mlsd;
    bool sizes_directories; /* so an answer to SIZE does not mean a file */
    bool is_vsftpd;
    bool pipelines;           /* see pipeline.c */
    bool trims_names;         /* takes "a " for another name */
    const char *time_command; /* sets a file's time; NULL if there is none */
};

enum ftp_tls {
    FTP_TLS_UNKNOWN,
    FTP_TLS_ABSENT, /* so far: the next login asks again */
    FTP_TLS_REQUIRED,
    FTP_TLS_OFF,
};

/* Fixed at the opening, but for what is found out on the way. Only the file that is named beside
 * each of those changes it, and none needs a lock. */
struct ftp_store {
    struct store store;
    struct address address;
    struct link_pool *links;
    GStrv tls_marks;                   /* files that say that the server has offered TLS */
    atomic_bool tls_remembered;        /* login.c */
    _Atomic enum ftp_tls tls;          /* login.c */
    struct ftp_server *_Atomic server; /* server.c: NULL before the first login */
    atomic_bool list_times_confirmed;  /* list.c */
    atomic_bool refuses_second_mkd;    /* ftp.c */
    struct ftp_encoding encoding;
};

struct ftp_link {
    struct link link;
    struct ftp_session *session; /* while a request runs */
    curl_socket_t newest_socket;
    bool is_encrypted;
    bool is_binary;
    bool in_code_page; /* it has not been asked for UTF-8 */
    bool was_refused_utf8;
    unsigned listed; /* hash of the directory of the last LIST */
};

struct ftp_session {
    struct ftp_store *ftp;
    const struct ftp_server *server;
    struct ftp_link *link;
    const char *action, *key; /* of the call, for its errors */
    const char *root;         /* these two are set by ftp_choose_encoding */
    bool in_code_page;
    char *path;           /* of that key */
    bool awaits_greeting; /* for the whole stall timeout, after a first try without one */
    GQueue answers;       /* to commands that were sent ahead */

    /* The last request. */
    const struct ftp_request *request;
    struct ftp_reply reply;
    struct ftp_progress {
        char verb[5]; /* of the last command */
        size_t reply_bytes;
        struct login login;
        bool was_refused_before, lacks_login; /* login_turn.c */
        bool logging_in;
        bool must_encrypt;  /* the login was broken off, to be made again under TLS */
        bool asks_for_utf8; /* before its own commands */
        bool awaits_utf8;
        bool must_ask_for_utf8; /* it was broken off, since libcurl began a login unforeseen */
        bool answered;
        bool was_cut;      /* in the middle of an upload */
        bool refused;      /* the server turned the operation down; the reason may be found out */
        int64_t file_size; /* as told in passing, or -1 */
    } last;
};

/* One of: a command; an upload from source; a download or listing to sink. */
struct ftp_request {
    const char *path;
    const char *command;
    const char *const *pipeline; /* the single commands, if `command` has several lines */
    int64_t patience;            /* for each reply, if less than the stall timeout will do */
    bool needs_binary;           /* the command's answer depends on the transfer type */
    bool only_once;              /* the command is not repeated on a new connection */

    const struct store_source *source;
    bool append;

    const struct store_sink *sink;
    int64_t offset;
    bool skip_size;      /* saves libcurl's SIZE; only without an offset */
    const char *listing; /* the command for one */
    bool inside;         /* that runs inside the directory, and gets no argument */
};

/* Counts the call, takes a link and sets session->path. End the session after an error too. */
struct error *ftp_session_begin(struct ftp_session *session, struct store *store,
                                enum store_request kind, const char *action, const char *key);
void ftp_session_end(struct ftp_session *session);
#define AUTO_SESSION __attribute__((cleanup(ftp_session_end))) struct ftp_session

/* Names the action and the key in an error, unless the action is NULL. */
struct error *ftp_about(const struct ftp_session *session, struct error *error);

/* The absolute path of a key, unless the server would take it for another. */
struct error *ftp_session_path(struct ftp_session *session, const char *key, char **path);

/* A negative reply is an error, classified by ftp_reply_error. */
struct error *ftp_perform(struct ftp_session *session, const struct ftp_request *request);

/* Sends "VERB path", or only the verb if path is "". */
struct error *ftp_command(struct ftp_session *session, const char *verb, const char *path);

/* Like ftp_command, but a refusal is an answer and not an error. */
struct error *ftp_ask(struct ftp_session *session, const char *verb, const char *path, bool *yes);
/* For a question about the server itself, where "not now" is an answer too. */
struct error *ftp_try(struct ftp_session *session, const char *verb, const char *path, bool *yes);

/* Where the server allows it, sends commands together that ftp_command will be asked for next, in
 * this order; some may be skipped. Each must be harmless after a refusal of those before it. */
struct ftp_ahead {
    const char *verb, *path;
};
struct error *ftp_send_ahead(struct ftp_session *session, const struct ftp_ahead *ahead,
                             size_t count);
bool ftp_try_pipelining(struct ftp_session *session);
/* Makes the answer to a command that was sent ahead the session's reply. */
bool ftp_recall_answer(struct ftp_session *session, const char *command);
void ftp_forget_answers(struct ftp_session *session);

/* Whether the reply is one to USER or PASS. */
bool ftp_answers_login(const struct ftp_session *session);
/* For a negative reply while session->last.logging_in. */
struct error *ftp_login_error(struct ftp_session *session);

/* Runs a request once, on the session's link as it is. */
CURLcode ftp_exchange(struct ftp_session *session, const struct ftp_request *request);

/* Sets ftp->tls from the address, the options and what is remembered. */
void ftp_choose_tls(struct ftp_store *ftp, const struct store_config *config);
/* Adds that way out to a failure of TLS, unless the address itself demands TLS. */
struct error *ftp_offer_clear_text(const struct ftp_session *session, struct error *error);

/* Parts of ftp_exchange. */
/* Takes the reply to AUTH. With an error, the login must not go on. */
struct error *ftp_note_tls_reply(struct ftp_session *session);
void ftp_watch_sockets(struct ftp_link *link);
void ftp_note_answer(struct ftp_session *session);

/* Sets session->server, asking the server if no call has yet. */
struct error *ftp_learn_server(struct ftp_session *session);
void ftp_server_free(struct ftp_server *server);
