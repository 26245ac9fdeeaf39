/* Finds out what kind of server this is, with commands that change nothing. */
#include <string.h>

#include "store/ftp/session.h"

void ftp_server_free(struct ftp_server *server)
{
    if (server)
        g_free(server->root);
    g_free(server);
}

static struct error *learn_features(struct ftp_session *session, struct ftp_server *server)
{
    bool answered;
    TRY(ftp_ask(session, "FEAT", "", &answered));
    g_autofree char *facts = ftp_reply_feature(&session->reply, "MLST");
    g_autofree char *mfmt = ftp_reply_feature(&session->reply, "MFMT");
    server->has_mlst =
        facts && strstr(facts, "type*") && strstr(facts, "size*") && strstr(facts, "modify*");
    server->time_command = mfmt ? "MFMT" : NULL;
    /* Pure-FTPd, known by this fact of its own, creates "a_" when it is asked for "a ". */
    server->trims_names = facts && strstr(facts, "sizd");
    return NULL;
}

static struct error *learn_root(struct ftp_session *session, struct ftp_server *server)
{
    const char *path = session->ftp->address.path, *home = "/";
    if (*path != '/')
        curl_easy_getinfo(session->link->link.easy, CURLINFO_FTP_ENTRY_PATH, &home);
    if (!home || *home != '/' || !address_can_send(home))
        return error_new(ERROR_INVALID,
                         "the server does not tell its login directory: give an absolute path, as "
                         "in ftp://user@host//path");
    server->root = g_build_path("/", home, path, NULL);
    return NULL;
}

/* The greeting can be configured, but the reply to STAT always names vsftpd. */
static struct error *recognise_vsftpd(struct ftp_session *session, struct ftp_server *server)
{
    bool answered;
    TRY(ftp_ask(session, "STAT", "", &answered));
    server->is_vsftpd = answered && ftp_reply_says(&session->reply, "vsFTPd", "");
    server->pipelines = server->is_vsftpd && ftp_try_pipelining(session);
    if (server->is_vsftpd && !server->time_command)
        server->time_command = "MDTM";
    return NULL;
}

static struct error *learn_all(struct ftp_session *session, struct ftp_server *server)
{
    TRY(learn_features(session, server));
    TRY(learn_root(session, server));
    if (!server->has_mlst)
        TRY(recognise_vsftpd(session, server));
    if (server->is_vsftpd || server->trims_names)
        return NULL;
    g_autofree char *padded = g_build_path("/", server->root, ". ", NULL);
    bool entered;
    TRY(ftp_ask(session, "CWD", server->root, &entered));
    /* Without a root to try it on, assume the worse. */
    server->trims_names = true;
    return entered ? ftp_ask(session, "CWD", padded, &server->trims_names) : NULL;
}

/* Calls that start together each ask, so that none waits for another; the first answer stays. */
struct error *ftp_learn_server(struct ftp_session *session)
{
    if ((session->server = session->ftp->server))
        return NULL;
    struct ftp_server *server = g_new0(struct ftp_server, 1), *none = NULL;
    struct error *error = learn_all(session, server);
    if (error || !atomic_compare_exchange_strong(&session->ftp->server, &none, server))
        ftp_server_free(server);
    session->server = session->ftp->server;
    return error;
}
