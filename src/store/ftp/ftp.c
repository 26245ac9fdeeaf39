/* An FTP server as a store. */
#include <openssl/ssl.h>

#include "store/ftp/entry.h"
#include "store/ftp/operations.h"

static struct error *ftp_connect(struct store *store)
{
    AUTO_SESSION session;
    TRY(error_wrap(ftp_session_begin(&session, store, STORE_OTHER_REQUEST, NULL, ""), "%s",
                   store->name));
    if (session.server->time_command)
        store->capabilities |= STORE_SETS_TIME;
    AUTO_ERROR *error = ftp_command(&session, "CWD", session.path);
    if (!session.last.refused)
        return error_wrap(g_steal_pointer(&error), "%s", store->name);
    return error_new(error_is(error, ERROR_RETRYABLE) ? ERROR_RETRYABLE : ERROR_NOT_FOUND,
                     "%s: cannot enter the directory %s (%s): create it or correct the path",
                     store->name, session.path, error->message);
}

static struct error *ftp_stat(struct store *store, const char *key, struct store_item *item)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_STAT, "look at", key));
    return ftp_about(&session, ftp_look(&session, session.path, item));
}

static struct error *ftp_list(struct store *store, const char *key, struct store_listing *entries)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_LIST, "list", key));
    for (bool first = true;; first = false) {
        struct error *error = ftp_read_directory(&session, session.path, entries);
        if (!ftp_may_have_appeared(&session, STORE_DIRECTORY, &error) || !first ||
            store_listing_count(entries))
            return ftp_about(&session, error);
        error_free(error);
    }
}

static char *time_verb(const struct ftp_session *session, int64_t mtime)
{
    return g_strconcat(session->server->time_command, " ", ftp_format_time(mtime).text, NULL);
}

static struct error *finish_upload(struct ftp_session *session, int64_t mtime,
                                   struct store_item *stored)
{
    const char *path = session->path;
    g_autofree char *set_time =
        mtime && session->server->time_command ? time_verb(session, mtime) : NULL;
    struct ftp_ahead commands[] = {{set_time, path}, {"SIZE", path}, {"MDTM", path}};
    if (stored)
        TRY(set_time ? ftp_send_ahead(session, commands, 3)
                     : ftp_send_ahead(session, commands + 1, 2));
    AUTO_ERROR *error = set_time ? ftp_command(session, set_time, path) : NULL;
    if (error && session->reply.code < 450)
        return g_steal_pointer(&error);
    return stored ? ftp_describe(session, path, stored) : NULL;
}

/* For a failure that came without a reason: asks whether the store is full. An upload of one TLS
 * record is out before it can be cut off, and so gets to hear the answer. */
static struct error *explain_by_room(struct ftp_session *session, struct error *outcome)
{
    static const char record[SSL3_RT_MAX_PLAIN_LENGTH];
    g_autofree char *name = random_name();
    g_autofree char *path = g_build_path("/", session->root, STORE_STAGE, name, NULL);
    struct store_source source = store_source_from_memory(record, sizeof record);
    struct error *reason =
        ftp_perform(session, &(struct ftp_request){.path = path, .source = &source});
    if (session->reply.code)
        error_free(ftp_command(session, "DELE", path));
    return error_is(reason, ERROR_STORE_FULL) ? error_first(reason, outcome)
                                              : error_first(outcome, reason);
}

static struct error *upload(struct store *store, const char *key, const struct store_source *source,
                            bool append, struct store_item *stored)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_PUT, "write", key));
    struct ftp_request request = {.path = session.path, .source = source, .append = append};
    struct error *error = ftp_perform(&session, &request);
    /* A full server cuts an upload off, and under TLS its reason is lost with the connection. */
    if (error && session.reply.code < 400)
        return session.ftp->tls == FTP_TLS_REQUIRED && session.last.was_cut
                   ? explain_by_room(&session, error)
                   : error;
    TRY(ftp_about(&session, ftp_absent_without_parent(&session, session.path, error)));
    return ftp_about(&session, finish_upload(&session, source->mtime, stored));
}

static struct error *ftp_put(struct store *store, const char *key,
                             const struct store_source *source,
                             G_GNUC_UNUSED const struct store_item *expect,
                             struct store_item *stored)
{
    return upload(store, key, source, false, stored);
}

static struct error *ftp_append(struct store *store, const char *key,
                                const struct store_source *source, struct store_item *stored)
{
    return upload(store, key, source, true, stored);
}

/* Sends a command about a name that must exist. */
static struct error *command_on_name(struct ftp_session *session, const char *verb)
{
    struct error *error = ftp_command(session, verb, session->path);
    return ftp_about(session, ftp_absent_unless(session, session->path, FTP_ANY_TYPE, error));
}

static struct error *ftp_remove(struct store *store, const char *key)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_DELETE, "delete", key));
    return command_on_name(&session, "DELE");
}

/* rclone reports success for a directory that exists, and the caller would take that for empty. So
 * there is a look first, until the server has been seen to refuse one. */
static struct error *make_directory(struct ftp_session *session)
{
    bool exists = false;
    if (!session->server->is_vsftpd && !session->ftp->refuses_second_mkd)
        TRY(ftp_ask(session, "CWD", session->path, &exists));
    struct error *error = ftp_command(session, "MKD", session->path);
    if (exists && !error)
        return error_new(ERROR_CONFLICT, "it exists");
    if (exists && session->last.refused && session->reply.code >= 500)
        session->ftp->refuses_second_mkd = true;
    return ftp_conflict_if_taken(session, session->path, error);
}

static struct error *ftp_mkdir(struct store *store, const char *key)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_OTHER_REQUEST, "make directory", key));
    for (bool first = true;; first = false) {
        struct error *error = make_directory(&session);
        if (!error_is(error, ERROR_UNEXPLAINED))
            return ftp_about(&session, error);
        if (!first)
            return explain_by_room(&session, ftp_about(&session, error));
        /* The parent was found, but another call may have made it only after the refusal. */
        error_free(error);
    }
}

static struct error *ftp_rmdir(struct store *store, const char *key)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_DELETE, "delete", key));
    AUTO_ERROR *refusal = ftp_about(&session, ftp_command(&session, "RMD", session.path));
    if (!session.last.refused)
        return g_steal_pointer(&refusal);
    g_autoptr(store_listing_t) entries = store_listing_for_name("");
    struct error *error = ftp_read_directory(&session, session.path, entries);
    TRY(ftp_about(&session, ftp_absent_unless(&session, session.path, STORE_DIRECTORY, error)));
    return store_listing_count(entries) ? error_new(ERROR_NOT_EMPTY, "%s", refusal->message)
                                        : g_steal_pointer(&refusal);
}

/* rclone merges two directories, and deletes a file before it renames another over it. A rename
 * that is already done must not pass for a conflict. */
static struct error *spare_target(struct ftp_session *session, const char *target)
{
    struct store_item found;
    if (!store_disproved(&session->ftp->store, STORE_SPARES_FULL_DIRECTORY))
        return NULL;
    struct error *error = ftp_look(session, target, &found);
    if (error)
        return error_ignore(error, ERROR_ABSENT);
    return ftp_look(session, session->path, &found) ?: error_plain(ERROR_CONFLICT);
}

static struct error *ftp_rename(struct store *store, const char *from, const char *to)
{
    AUTO_SESSION session;
    g_autofree char *target = NULL;
    TRY(ftp_session_begin(&session, store, STORE_MOVE, "rename", from));
    TRY(store_about(ftp_session_path(&session, to, &target), "rename to", to));
    TRY(store_about(spare_target(&session, target), "rename to", to));
    /* A refused RNFR also drops any earlier one, so the RNTO behind it can move nothing. */
    struct ftp_ahead commands[] = {{"RNFR", session.path}, {"RNTO", target}};
    TRY(ftp_about(&session, ftp_send_ahead(&session, commands, 2)));
    TRY(command_on_name(&session, "RNFR"));
    struct error *error = ftp_command(&session, "RNTO", target);
    return store_about(ftp_conflict_if_taken(&session, target, error), "rename to", to);
}

static struct error *ftp_set_time(struct store *store, const char *key, int64_t mtime)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_OTHER_REQUEST, "set the time of", key));
    if (!session.server->time_command)
        return ftp_about(&session,
                         error_new(ERROR_UNSUPPORTED, "the server has no command for it"));
    g_autofree char *verb = time_verb(&session, mtime);
    return command_on_name(&session, verb);
}

static struct error *ftp_set_mode(struct store *store, const char *key, unsigned mode,
                                  G_GNUC_UNUSED const char *acl_of)
{
    AUTO_SESSION session;
    TRY(ftp_session_begin(&session, store, STORE_OTHER_REQUEST, "set the mode of", key));
    g_autofree char *verb = g_strdup_printf("SITE CHMOD %03o", mode & 0777);
    struct error *error = ftp_command(&session, verb, session.path);
    int code = session.reply.code;
    if (code == 202 || code == 500 || code == 502 || code == 504) /* it has no such command */
        store->capabilities &= ~STORE_SETS_MODES;
    return ftp_about(&session, error);
}

static void ftp_close(struct store *store)
{
    struct ftp_store *ftp = (struct ftp_store *)store;
    link_pool_free(ftp->links);
    ftp_server_free(ftp->server);
    address_clear(&ftp->address);
    g_strfreev(ftp->tls_marks);
    if (ftp->encoding.keys)
        g_ptr_array_unref(ftp->encoding.keys);
    g_free(ftp);
}

static void ftp_tell_quirks(struct store *store, GPtrArray *quirks)
{
    const struct ftp_store *ftp = (struct ftp_store *)store;
    const struct ftp_server *server = ftp->server;
    store_add_quirk(quirks, server && !server->has_mlsd, "it has no MLSD, so LIST is read");
    store_add_quirk(quirks, ftp->encoding.utf8 != FTP_UTF8_GRANTED,
                    "it has not confirmed OPTS UTF8 ON");
}

static const struct store_ops ftp_ops = {
    .connect = ftp_connect,
    .tell_quirks = ftp_tell_quirks,
    .stat = ftp_stat,
    .list = ftp_list,
    .get = ftp_get,
    .put = ftp_put,
    .remove = ftp_remove,
    .close = ftp_close,
    .mkdir = ftp_mkdir,
    .rmdir = ftp_rmdir,
    .rename = ftp_rename,
    .append = ftp_append,
    .set_time = ftp_set_time,
    .set_mode = ftp_set_mode,
    .expect_keys = ftp_expect_keys,
};

struct error *ftp_store_open(const struct store_config *config, struct store **store)
{
    struct ftp_store *ftp = store_new(
        sizeof *ftp, &ftp_ops, STORE_DIRECTORIES | STORE_READS_TO_END | STORE_SETS_MODES, config);
    *store = &ftp->store;
    ftp->links = link_pool_new(*store, config, sizeof(struct ftp_link));
    TRY(address_with_password(config, &ftp->address));
    ftp->store.name = g_strdup(ftp->address.name);
    ftp->store.logins = logins_new(*store, LOGIN_PER_CONNECTION, &ftp->address,
                                   login_secret_new(config, &ftp->address, NULL));
    ftp_choose_tls(ftp, config);
    return NULL;
}
