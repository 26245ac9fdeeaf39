/* Has every new connection ask for UTF-8, whatever FEAT says: not all servers announce it. */
#include <string.h>

#include "store/ftp/session.h"

#define INTRODUCTION "CLNT stagefs"
#define REQUEST "OPTS UTF8 ON"

void ftp_prepare_encoding(struct ftp_session *session)
{
    struct ftp_link *link = session->link;
    if (link->in_code_page != session->in_code_page ||
        (link->was_refused_utf8 && session->ftp->encoding.utf8 == FTP_UTF8_GRANTED)) {
        link_disconnect(&link->link);
        link->was_refused_utf8 = false;
    }
    link->in_code_page = session->in_code_page;
    session->last.asks_for_utf8 = !link->link.is_warm && !link->in_code_page;
    session->last.awaits_utf8 = session->last.asks_for_utf8;
}

struct curl_slist *ftp_prepend_utf8(const struct ftp_session *session, struct curl_slist *own)
{
    if (!session->last.asks_for_utf8)
        return own;
    struct curl_slist *all = NULL;
    if (session->ftp->encoding.needs_introduction)
        all = curl_slist_append(curl_slist_append(NULL, "*FEAT"), "*" INTRODUCTION);
    all = curl_slist_append(all, "*" REQUEST);
    for (const struct curl_slist *command = own; command; command = command->next)
        all = curl_slist_append(all, command->data);
    curl_slist_free_all(own);
    return all;
}

bool ftp_may_log_in(struct ftp_session *session)
{
    struct ftp_progress *last = &session->last;
    last->awaits_utf8 = last->asks_for_utf8;
    last->must_ask_for_utf8 = !last->asks_for_utf8 && !session->in_code_page;
    return !last->must_ask_for_utf8;
}

void ftp_note_encoding_used(struct ftp_session *session)
{
    const char *path = session->request->path;
    enum ftp_utf8 open = FTP_UTF8_OPEN;
    if (session->link->was_refused_utf8 && path && !g_str_is_ascii(path) &&
        !strstr(path, STORE_STAGE "/" STORE_SCRATCH))
        atomic_compare_exchange_strong(&session->ftp->encoding.utf8, &open, FTP_UTF8_DONE_WITHOUT);
}

/* A server may be set up anew under a running mount. */
static struct error *take_grant(struct ftp_session *session)
{
    enum ftp_utf8 before = FTP_UTF8_OPEN;
    session->link->was_refused_utf8 = false;
    atomic_compare_exchange_strong(&session->ftp->encoding.utf8, &before, FTP_UTF8_GRANTED);
    if (before != FTP_UTF8_DONE_WITHOUT)
        return NULL;
    ftp_keep_code_page(session);
    return error_new(ERROR_BUSY, "the server now grants UTF-8, which it has refused so far");
}

/* The reply is then forgotten, so that it cannot pass for that to the request. */
static struct error *take_reply(struct ftp_session *session)
{
    struct ftp_encoding *encoding = &session->ftp->encoding;
    bool is_granted = session->reply.code < 400;
    g_autofree char *words = store_quote(session->reply.text->str);
    session->reply.code = 0;
    g_string_truncate(session->reply.text, 0);
    if (!g_str_equal(session->last.verb, "OPTS"))
        return NULL;
    session->last.awaits_utf8 = false;
    if (is_granted)
        return take_grant(session);
    session->link->was_refused_utf8 = true;
    /* This connection would take every name that is not ASCII for another. */
    return encoding->utf8 != FTP_UTF8_GRANTED || !session->server
               ? NULL
               : error_new(ERROR_BUSY, "the server now refuses UTF-8: %s", words);
}

struct error *ftp_follow_encoding(struct ftp_session *session)
{
    static const char *const verbs[] = {"FEAT", "CLNT", "OPTS", NULL};
    int code = session->reply.code;
    if (code == 220 && !ftp_may_log_in(session))
        return error_plain(ERROR_CANCELLED);
    bool is_ours = session->last.awaits_utf8 && g_strv_contains(verbs, session->last.verb);
    return is_ours && code && code != 421 ? take_reply(session) : NULL;
}

struct error *ftp_ask_for_utf8_again(struct ftp_session *session)
{
    bool yes;
    if (!session->link->was_refused_utf8)
        return NULL;
    TRY(ftp_try(session, INTRODUCTION, "", &yes));
    TRY(ftp_try(session, REQUEST, "", &yes));
    if (!yes)
        return NULL;
    session->ftp->encoding.needs_introduction = true;
    return take_grant(session);
}

/* pyftpdlib puts U+FFFD in their place, which its refusal shows. */
struct error *ftp_check_other_bytes(struct ftp_session *session)
{
    bool exists;
    TRY(ftp_try(session, "MDTM", "/" STORE_META "-\xe9", &exists));
    return ftp_reply_says(&session->reply, "\uFFFD", "")
               ? error_new(ERROR_INVALID, "this server takes only names in UTF-8")
               : NULL;
}
