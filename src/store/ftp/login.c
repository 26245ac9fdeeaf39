/* Says why a login has failed. */
#include <errno.h>

#include "store/ftp/session.h"

static bool was_asked(const struct ftp_session *session, const char *verb)
{
    return g_str_equal(session->last.verb, verb);
}

struct error *ftp_login_error(struct ftp_session *session)
{
    const struct remote *address = &session->ftp->address;
    struct ftp_reply *reply = &session->reply;
    bool crowded = ftp_reply_says_crowded(reply);
    bool wants_tls = !remote_is_encrypted(address) && ftp_reply_says_encrypt(reply);
    if (was_asked(session, "PASS") && *address->password)
        g_string_replace(reply->text, address->password, "***", 0);
    g_autofree char *words = link_quote(reply->text->str);
    if (wants_tls)
        return error_new(ERROR_PERMANENT, EACCES, "the server asks for TLS (%s): use ftpes://",
                         words);
    if (crowded || reply->code < 500)
        return error_new(ERROR_RETRYABLE, EAGAIN, "the server takes no login now: %s", words);
    if (was_asked(session, "AUTH") || was_asked(session, "PROT"))
        return error_new(ERROR_PERMANENT, EPROTO,
                         "the server refuses TLS (%s): switch it on there, or use ftp:// in a "
                         "network that you trust",
                         words);
    return error_new(ERROR_PERMANENT, EACCES,
                     "the login as %s was refused (%s): check the user and the password",
                     address->user, words);
}
