#include "store/ftp/login_turn.h"

#define GREETING 220

void ftp_prepare_login(struct ftp_session *session)
{
    session->last.was_refused_before =
        login_prepare(session->ftp->store.logins, &session->last.login);
}

static struct error *begin(struct ftp_session *session)
{
    session->last.login.has_company = link_pool_count(session->ftp->links) > 1;
    struct error *error = login_begin(session->ftp->store.logins, &session->last.login);
    session->last.lacks_login = error_is(error, ERROR_LOGIN_REFUSED) || error_is(error, ERROR_BUSY);
    return error;
}

struct error *ftp_may_connect(struct ftp_session *session)
{
    return session->last.was_refused_before ? begin(session) : NULL;
}

/* As a rule the turn is taken only now, so that a server that is down keeps nobody in line. */
struct error *ftp_follow_login(struct ftp_session *session)
{
    int code = session->reply.code;
    if (code == GREETING)
        return begin(session);
    if ((code / 100 == 2 && ftp_answers_login(session)) || g_str_equal(session->last.verb, "PWD\r"))
        login_accepted(&session->last.login);
    return NULL;
}

/* ProFTPD says 530 at a limit too, in words that its owner may choose. */
void ftp_end_login(struct ftp_session *session)
{
    struct link *link = &session->link->link;
    struct login *login = &session->last.login;
    AUTO_ERROR *error =
        session->reply.code >= 400 && ftp_answers_login(session) ? ftp_login_error(session) : NULL;
    if (error_is(error, ERROR_LOGIN_REFUSED)) {
        login->has_company |= link_pool_count(session->ftp->links) > 1;
        bool may_be_limit = login->has_company || !ftp_reply_blames_login(&session->reply);
        link_proceed(link, login_refused(login, g_steal_pointer(&error), may_be_limit));
        session->last.lacks_login = true;
    }
    login_abandon(login);
}
