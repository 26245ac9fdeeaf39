/* Says why a login has failed. */
#include "store/ftp/session.h"

static bool was_asked(const struct ftp_session *session, const char *verb)
{
    return g_str_equal(session->last.verb, verb);
}

static struct error *tls_refusal(const struct ftp_session *session, const char *words)
{
    bool for_now = session->reply.code < 500;
    if (remote_is_encrypted(&session->ftp->address) && !for_now)
        return error_new(ERROR_PROTOCOL,
                         "the server refuses TLS (%s): switch it on there, or use ftp:// with -o "
                         "tls=off in a network that you trust",
                         words);
    return ftp_offer_clear_text(
        session,
        error_new(for_now ? ERROR_BUSY : ERROR_PROTOCOL,
                  "the server has had TLS, or knows of it, but refuses it (%s): mend that there",
                  words));
}

struct error *ftp_login_error(struct ftp_session *session)
{
    const struct remote *address = &session->ftp->address;
    struct ftp_reply *reply = &session->reply;
    bool crowded = ftp_reply_says_crowded(reply);
    bool names_tls = ftp_reply_says_encrypt(reply), encrypted = session->link->is_encrypted;
    if (was_asked(session, "PASS") && *address->password)
        g_string_replace(reply->text, address->password, "***", 0);
    g_autofree char *words = store_quote(reply->text->str);
    if (!crowded && (was_asked(session, "AUTH") || was_asked(session, "PROT") ||
                     (was_asked(session, "USER") && names_tls && encrypted)))
        return tls_refusal(session, words);
    if (names_tls && !encrypted)
        return error_new(ERROR_DENIED,
                         "the server asks for TLS (%s): use ftpes://, without tls=off", words);
    if (crowded || reply->code < 500)
        return error_new(ERROR_BUSY, "the server takes no login now: %s", words);
    return error_new(ERROR_DENIED,
                     "the login as %s was refused (%s): check the user and the password",
                     address->user, words);
}
