/* Decides whether a login uses TLS, and says why one has failed. Every login in clear text asks for
 * it first, and one offer is remembered for good, since whoever can read the line can also strip a
 * later offer from it. */
#include <string.h>

#include "base/log.h"
#include "store/ftp/session.h"

/* The user's mark also serves commands that have no state directory, such as doctor. The one in the
 * state directory serves a mount whose home directory does not last. */
static GStrv mark_paths(const struct address *address, const char *state)
{
    g_autofree char *volume = g_strjoin("\n", address->origin, address->user, address->path, NULL);
    GStrv paths = g_new0(char *, 3);
    paths[0] = g_build_filename(g_get_user_state_dir(), "stagefs", "tls",
                                sha256_of(volume, strlen(volume)).hex, NULL);
    paths[1] = state ? g_build_filename(state, "tls", NULL) : NULL;
    return paths;
}

void ftp_choose_tls(struct ftp_store *ftp, const struct store_config *config)
{
    ftp->tls_marks = mark_paths(&ftp->address, config->state);
    bool required = address_is_encrypted(&ftp->address);
    for (char **mark = ftp->tls_marks; *mark; mark++)
        required |= g_file_test(*mark, G_FILE_TEST_EXISTS);
    ftp->tls = config->tls_off ? FTP_TLS_OFF : required ? FTP_TLS_REQUIRED : FTP_TLS_UNKNOWN;
    if (ftp->tls == FTP_TLS_REQUIRED)
        ftp->store.capabilities |= STORE_SECURE_CHANNEL;
}

static bool write_mark(const char *path, const char *name)
{
    return g_file_test(path, G_FILE_TEST_EXISTS) ||
           g_file_set_contents_full(path, name, -1,
                                    G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                    0600, NULL);
}

static void remember_offer(struct ftp_store *ftp)
{
    if (atomic_exchange(&ftp->tls_remembered, true))
        return;
    g_autofree char *directory = g_path_get_dirname(ftp->tls_marks[0]);
    g_mkdir_with_parents(directory, 0700);
    bool written = false;
    for (char **mark = ftp->tls_marks; *mark; mark++)
        written |= write_mark(*mark, ftp->store.name);
    if (!written && !address_is_encrypted(&ftp->address))
        log_say(LOG_WARNING, "cannot note in %s that the server has TLS: use ftpes:// to demand it",
                directory);
}

/* After a login in clear text, an upload may still be under way there. */
static void take_offer(struct ftp_store *ftp)
{
    remember_offer(ftp);
    if (atomic_exchange(&ftp->tls, FTP_TLS_REQUIRED) == FTP_TLS_UNKNOWN)
        ftp->store.capabilities |= STORE_SECURE_CHANNEL;
}

static void take_refusal(struct ftp_store *ftp)
{
    enum ftp_tls unknown = FTP_TLS_UNKNOWN;
    if (atomic_compare_exchange_strong(&ftp->tls, &unknown, FTP_TLS_ABSENT))
        address_warn_of_clear_text(&ftp->address);
}

struct error *ftp_offer_clear_text(const struct ftp_session *session, struct error *error)
{
    if (!error || address_is_encrypted(&session->ftp->address))
        return error;
    return error_reword(error,
                        "%s; or send the password and the files in clear text with -o tls=off",
                        error->message);
}

static bool was_asked(const struct ftp_session *session, const char *verb)
{
    return g_str_equal(session->last.verb, verb);
}

bool ftp_answers_login(const struct ftp_session *session)
{
    return was_asked(session, "USER") || was_asked(session, "PASS");
}

static struct error *tls_refusal(const struct ftp_session *session, const char *words)
{
    bool for_now = session->reply.code < 500;
    if (address_is_encrypted(&session->ftp->address) && !for_now)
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
    const struct address *address = &session->ftp->address;
    struct ftp_reply *reply = &session->reply;
    bool crowded = ftp_reply_says_crowded(reply);
    bool names_tls = ftp_reply_says_encrypt(reply), encrypted = session->link->is_encrypted;
    if (was_asked(session, "PASS") && *session->last.login.password)
        g_string_replace(reply->text, session->last.login.password, "***", 0);
    g_autofree char *words = store_quote(reply->text->str);
    if (!crowded && (was_asked(session, "AUTH") || was_asked(session, "PROT") ||
                     (was_asked(session, "USER") && names_tls && encrypted)))
        return tls_refusal(session, words);
    if (names_tls && !encrypted)
        return error_new(ERROR_DENIED,
                         "the server asks for TLS (%s): use ftpes://, without tls=off", words);
    /* vsftpd says OOPS when it fails by itself, as for a home directory that is missing. */
    bool is_trouble = reply->code < 500 || ftp_reply_says(reply, "500 OOPS", "");
    if (crowded || !ftp_answers_login(session) || (is_trouble && !ftp_reply_blames_login(reply)))
        return error_new(ERROR_BUSY, "the server takes no login now: %s", words);
    return error_new(ERROR_LOGIN_REFUSED,
                     "the login as %s was refused (%s): check the user and the password",
                     address->user, words);
}

struct error *ftp_note_tls_reply(struct ftp_session *session)
{
    struct ftp_store *ftp = session->ftp;
    int code = session->reply.code;
    if (code < 400)
        take_offer(ftp);
    else if (code >= 500)
        take_refusal(ftp);
    if (session->link->is_encrypted || code == 421)
        return NULL;
    /* libcurl would go on with data connections that may be in clear text, or with the password. */
    session->last.must_encrypt = ftp->tls == FTP_TLS_REQUIRED;
    return session->last.must_encrypt || code < 500 ? ftp_login_error(session) : NULL;
}
