/* Has every new connection ask for UTF-8, whatever FEAT says: not all servers announce it. */
#include "store/ftp/session.h"

#define INTRODUCTION "CLNT stagefs"
#define REQUEST "OPTS UTF8 ON"

struct curl_slist *ftp_prepare_encoding(struct ftp_session *session)
{
    struct ftp_link *link = session->link;
    if (link->in_code_page != session->in_code_page)
        link_disconnect(&link->link);
    link->in_code_page = session->in_code_page;
    if (link->link.is_warm || link->in_code_page)
        return NULL;
    session->last.asks_for_utf8 = session->last.awaits_utf8 = true;
    struct curl_slist *commands = NULL;
    if (session->ftp->encoding.needs_introduction)
        commands = curl_slist_append(curl_slist_append(NULL, "*FEAT"), "*" INTRODUCTION);
    return curl_slist_append(commands, "*" REQUEST);
}

bool ftp_may_log_in(struct ftp_session *session)
{
    struct ftp_progress *last = &session->last;
    last->awaits_utf8 = last->asks_for_utf8;
    last->must_ask_for_utf8 = !last->asks_for_utf8 && !session->in_code_page;
    return !last->must_ask_for_utf8;
}

bool ftp_is_utf8_reply(const struct ftp_session *session)
{
    static const char *const verbs[] = {"FEAT", "CLNT", "OPTS", NULL};
    return session->last.awaits_utf8 && session->reply.code != 421 &&
           g_strv_contains(verbs, session->last.verb);
}

/* The reply is then forgotten, so that it cannot pass for that to the request. */
struct error *ftp_note_utf8_reply(struct ftp_session *session)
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
        encoding->is_granted = true;
    /* This connection would take every name that is not ASCII for another. */
    return is_granted || !encoding->is_granted || !session->server
               ? NULL
               : error_new(ERROR_BUSY, "the server refuses UTF-8 for once: %s", words);
}

struct error *ftp_ask_for_utf8_again(struct ftp_session *session)
{
    struct ftp_encoding *encoding = &session->ftp->encoding;
    bool yes;
    if (encoding->is_granted && !encoding->needs_introduction)
        return NULL;
    TRY(ftp_try(session, INTRODUCTION, "", &yes));
    TRY(ftp_try(session, REQUEST, "", &yes));
    if (yes)
        encoding->is_granted = encoding->needs_introduction = true;
    return NULL;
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
