/* Finds out what kind of server this is, with commands that change nothing. */
#include <string.h>

#include "store/ftp/entry.h"
#include "store/ftp/session.h"

void ftp_server_free(struct ftp_server *server)
{
    if (!server)
        return;
    g_free(server->root);
    g_free(server->root_in_code_page);
    g_free(server);
}

/* Some servers announce MLST without any facts, and some without having the command. */
static struct error *try_mlst(struct ftp_session *session, struct ftp_server *server,
                              const char *facts)
{
    bool is_announced =
        strstr(facts, "type*") && strstr(facts, "size*") && strstr(facts, "modify*");
    bool answered;
    if (*facts && !is_announced)
        return NULL;
    TRY(ftp_try(session, "MLST", "/", &answered));
    server->has_mlst =
        is_announced ? !ftp_reply_is_unknown_command(&session->reply)
                     : answered && ftp_parse_mlst(session->reply.text->str).type == STORE_DIRECTORY;
    return NULL;
}

static struct error *learn_features(struct ftp_session *session, struct ftp_server *server)
{
    bool answered;
    TRY(ftp_ask(session, "FEAT", "", &answered));
    g_autofree char *facts = ftp_reply_feature(&session->reply, "MLST");
    g_autofree char *mlsd = ftp_reply_feature(&session->reply, "MLSD");
    g_autofree char *mfmt = ftp_reply_feature(&session->reply, "MFMT");
    g_autofree char *utf8 = ftp_reply_feature(&session->reply, "UTF8");
    server->time_command = mfmt ? "MFMT" : NULL;
    /* Pure-FTPd, known by this fact of its own, creates "a_" when it is asked for "a ". */
    server->trims_names = facts && strstr(facts, "sizd");
    TRY(utf8 ? ftp_ask_for_utf8_again(session) : NULL);
    TRY(facts ? try_mlst(session, server, facts) : NULL);
    server->has_mlsd = server->has_mlst || (mlsd && (!facts || !*facts));
    return NULL;
}

static struct error *root_below(const char *home, const char *path, char **root)
{
    if (!home || *home != '/' || !address_can_send(home))
        return error_new(ERROR_INVALID,
                         "the server does not tell its login directory: give an absolute path, as "
                         "in ftp://user@host//path");
    *root = g_build_path("/", home, path, NULL);
    return NULL;
}

/* libcurl has asked for the login directory before the connection had UTF-8. */
static struct error *learn_root(struct ftp_session *session, struct ftp_server *server)
{
    const char *path = session->ftp->address.path, *home = "/";
    if (*path != '/')
        curl_easy_getinfo(session->link->link.easy, CURLINFO_FTP_ENTRY_PATH, &home);
    TRY(root_below(home, path, &server->root_in_code_page));
    if (g_str_is_ascii(home) && !strchr(home, '?'))
        return root_below(home, path, &server->root);
    TRY(ftp_command(session, "PWD", ""));
    g_autofree char *in_utf8 = ftp_reply_directory(&session->reply);
    return root_below(in_utf8, path, &server->root);
}

/* The greeting can be configured, but the reply to STAT always names vsftpd. Another server may
 * answer twice, as rclone does, and then every later reply would be one behind. */
static struct error *recognise_vsftpd(struct ftp_session *session, struct ftp_server *server)
{
    bool answered;
    TRY(ftp_try(session, "STAT", "", &answered));
    server->is_vsftpd = answered && ftp_reply_says(&session->reply, "vsFTPd", "");
    if (!server->is_vsftpd) {
        link_disconnect(&session->link->link);
        return NULL;
    }
    server->pipelines = ftp_try_pipelining(session);
    server->time_command = server->time_command ?: "MDTM";
    return NULL;
}

/* Without a root to try them on, the worse is assumed. */
static struct error *try_habits(struct ftp_session *session, struct ftp_server *server)
{
    g_autofree char *padded = g_build_path("/", server->root, ". ", NULL);
    bool entered;
    TRY(ftp_ask(session, "CWD", server->root, &entered));
    server->trims_names = true;
    server->sizes_directories = !server->has_mlst;
    if (entered && !server->has_mlst)
        TRY(ftp_try(session, "SIZE", server->root, &server->sizes_directories));
    return entered ? ftp_try(session, "CWD", padded, &server->trims_names) : NULL;
}

static struct error *learn_all(struct ftp_session *session, struct ftp_server *server)
{
    TRY(learn_features(session, server));
    TRY(learn_root(session, server));
    if (!server->has_mlsd)
        TRY(recognise_vsftpd(session, server));
    bool is_known = server->is_vsftpd || (server->trims_names && server->has_mlst);
    return is_known ? NULL : try_habits(session, server);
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
