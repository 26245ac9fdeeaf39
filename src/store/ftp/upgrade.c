/* Decides whether ftp:// uses TLS. Every login in clear text asks for it first, and one offer is
 * remembered for good, since whoever can read the line can also strip a later offer from it. */
#include <string.h>

#include "base/log.h"
#include "store/ftp/session.h"

/* The user's mark also serves commands that have no state directory, such as doctor. The one in the
 * state directory serves a mount whose home directory does not last. */
static GStrv mark_paths(const struct remote *address, const char *state)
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
    bool required = remote_is_encrypted(&ftp->address);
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
    if (!written && !remote_is_encrypted(&ftp->address))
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
    if (atomic_compare_exchange_strong(&ftp->tls, &unknown, FTP_TLS_ABSENT) &&
        !ftp_is_anonymous(ftp->address.user))
        remote_warn_of_clear_text(&ftp->address);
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

struct error *ftp_offer_clear_text(const struct ftp_session *session, struct error *error)
{
    if (!error || remote_is_encrypted(&session->ftp->address))
        return error;
    return error_reword(error,
                        "%s; or send the password and the files in clear text with -o tls=off",
                        error->message);
}
