/* Gets a request through in spite of dead connections and the server's connection limit. */
#include "store/ftp/session.h"

#include <string.h>

#include "base/clock.h"

/* Our own last connection may count against the limit for a moment after it has closed. */
#define CROWDED_RETRIES 4
#define MAX_RECONNECTS 2

static struct error *take_link(struct ftp_session *session)
{
    struct link *link = NULL;
    struct error *error = link_pool_take(session->ftp->links, &link);
    session->link = (struct ftp_link *)link;
    return error;
}

struct error *ftp_session_path(struct ftp_session *session, const char *key, char **path)
{
    TRY(store_check_key(key));
    if (!address_can_send(key))
        return error_new(ERROR_INVALID,
                         "FTP cannot carry a name with a control character or the byte 0xff");
    if (session->server->trims_names && (g_str_has_suffix(key, " ") || strstr(key, " /")))
        return error_new(ERROR_INVALID, "this server cannot keep a space at a name's end");
    TRY(g_utf8_validate(key, -1, NULL) ? NULL : ftp_check_other_bytes(session));
    *path = g_build_path("/", session->root, key, NULL);
    return NULL;
}

struct error *ftp_about(const struct ftp_session *session, struct error *error)
{
    return session->action ? store_about(error, session->action, session->key) : error;
}

struct error *ftp_session_begin(struct ftp_session *session, struct store *store,
                                enum store_request kind, const char *action, const char *key)
{
    *session = (struct ftp_session){.ftp = (struct ftp_store *)store,
                                    .action = action,
                                    .key = key,
                                    .reply.text = g_string_new(NULL)};
    store->requests[kind]++;
    TRY(ftp_about(session, take_link(session) ?: ftp_learn_server(session) ?: ftp_choose_encoding(session)));
    return ftp_about(session, ftp_session_path(session, key, &session->path));
}

void ftp_session_end(struct ftp_session *session)
{
    if (session->link)
        link_pool_return(session->ftp->links, &session->link->link);
    g_string_free(session->reply.text, TRUE);
    ftp_forget_answers(session);
    g_free(session->path);
}

static struct error *refusal(struct ftp_session *session, const char *path)
{
    int code = session->reply.code;
    struct error *error = ftp_reply_error(&session->reply, path);
    session->last.refused = code >= 450 && code != 503 && !error_is(error, ERROR_STORE_FULL);
    return error;
}

/* libcurl's verdict is not enough: it takes 450 to LIST for success, and 421 for a timeout. */
static struct error *judge(struct ftp_session *session, CURLcode result)
{
    struct link *link = &session->link->link;
    int code = session->reply.code;
    if (link->request.failure)
        return link_error(link, result);
    if (code >= 400 && session->last.logging_in)
        return ftp_login_error(session);
    /* After a refused EPSV libcurl tries PASV, so that refusal is not why it failed. */
    if (code >= 400 && !g_str_equal(session->last.verb, "EPSV") &&
        (!session->request->pipeline || code == 421))
        return refusal(session, session->request->path);
    /* Downloads check their own length. libcurl's check takes any "(5 bytes)" in a name for it. */
    if (session->request->sink && ((result == CURLE_PARTIAL_FILE && code == 226) ||
                                   (result == CURLE_BAD_DOWNLOAD_RESUME && code == 213)))
        return NULL;
    struct error *error = link_error(link, result);
    if (!error)
        ftp_note_encoding_used(session);
    return session->last.logging_in && g_str_equal(session->last.verb, "AUTH")
               ? ftp_offer_clear_text(session, error)
               : error;
}

static bool was_turned_away(const struct ftp_session *session, CURLcode result)
{
    int code = session->reply.code;
    return session->last.logging_in && (code == 421 || code == 530 || link_was_cut(result) ||
                                        result == CURLE_SSL_CONNECT_ERROR);
}

/* A burst of logins can overflow the server's backlog. Some connections then look open to us and
 * are never greeted, while a second try gets through. */
static bool was_never_greeted(const struct ftp_session *session)
{
    return error_is(session->link->link.request.failure, ERROR_TIMED_OUT) && session->server &&
           session->last.logging_in && !session->last.reply_bytes && !session->awaits_greeting;
}

/* A session can become unfit for resuming, and only a new login brings another. */
static bool has_lost_tls_session(const struct ftp_session *session)
{
    return session->link->is_encrypted && !session->request->command &&
           (session->reply.code == 522 || session->reply.code == 425);
}

static bool must_repeat(const struct ftp_session *session, CURLcode result)
{
    const struct ftp_progress *last = &session->last;
    if (session->request->only_once || last->logging_in)
        return false;
    if (has_lost_tls_session(session))
        return true;
    if (result == CURLE_OK) /* libcurl may have replaced the connection, and the type with it */
        return session->request->needs_binary && !session->link->is_binary;
    return !last->answered && (session->reply.code == 421 || link_was_cut(result));
}

struct error *ftp_perform(struct ftp_session *session, const struct ftp_request *request)
{
    for (unsigned waits = 0, reconnects = 0;;) {
        if (!session->link)
            TRY(take_link(session));
        CURLcode result = ftp_exchange(session, request);
        if (session->last.must_encrypt || session->last.must_ask_for_utf8)
            continue;
        struct link *link = &session->link->link;
        if (session->last.lacks_login && link_pool_shrink(session->ftp->links, link)) {
            session->link = NULL; /* another may still be logged in */
            continue;
        }
        bool turned_away = was_turned_away(session, result);
        if (link->request.failure && !was_never_greeted(session))
            return judge(session, result);
        if (link->request.failure)
            session->awaits_greeting = true;
        else if (turned_away && link_pool_shrink(session->ftp->links, link))
            session->link = NULL;
        else if (turned_away && ftp_reply_says_crowded(&session->reply) && waits < CROWDED_RETRIES)
            clock_sleep(clock_backoff(waits++));
        else if (must_repeat(session, result) && reconnects++ < MAX_RECONNECTS)
            link_disconnect(link);
        else
            return judge(session, result);
    }
}

struct error *ftp_command(struct ftp_session *session, const char *verb, const char *path)
{
    g_autofree char *command = g_strconcat(verb, *path ? " " : "", path, NULL);
    if (ftp_recall_answer(session, command))
        return session->reply.code >= 400 ? refusal(session, path) : NULL;
    struct ftp_request request = {
        .path = path,
        .command = command,
        .needs_binary =
            g_str_equal(verb, "SIZE") && !(session->server && session->server->is_vsftpd),
        .only_once = g_str_equal(verb, "RNTO"),
    };
    return ftp_perform(session, &request);
}

struct error *ftp_ask(struct ftp_session *session, const char *verb, const char *path, bool *yes)
{
    struct error *error = ftp_command(session, verb, path);
    *yes = !error;
    return session->last.refused ? error_ignore(error, ERROR_PERMANENT) : error;
}

struct error *ftp_try(struct ftp_session *session, const char *verb, const char *path, bool *yes)
{
    struct error *error = ftp_ask(session, verb, path, yes);
    return session->last.refused ? error_ignore(error, ERROR_RETRYABLE) : error;
}
