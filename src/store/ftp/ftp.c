/* An FTP server as a store. */
#include "store/ftp/entry.h"
#include "store/ftp/operations.h"

static struct error *ftp_connect(struct store *store)
{
    AUTO_SESSION session;
    TRY(error_wrap(ftp_session_begin(&session, store, "", STORE_OTHER_REQUEST), "%s", store->name));
    if (session.server->time_command && !store_has(store, STORE_SETS_TIME))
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
    struct error *error = ftp_session_begin(&session, store, key, STORE_STAT);
    return store_about(error ? error : ftp_look(&session, session.path, item), "look at", key);
}

/* A name that was refused and is there at the look afterwards may have appeared in between, so only
 * a second refusal counts. */
static bool may_have_appeared(const struct error *outcome)
{
    return error_is(outcome, ERROR_PERMANENT);
}

static struct error *ftp_list(struct store *store, const char *key, GPtrArray *entries)
{
    AUTO_SESSION session;
    TRY(store_about(ftp_session_begin(&session, store, key, STORE_LIST), "list", key));
    for (bool first = true;; first = false) {
        struct error *error = ftp_read_directory(&session, session.path, entries);
        bool at_once = session.last.refused && session.reply.code == 550 && !entries->len;
        error = ftp_absent_unless(&session, session.path, STORE_DIRECTORY, error);
        if (!first || !at_once || !may_have_appeared(error))
            return store_about(error, "list", key);
        error_free(error);
    }
}

struct delivery {
    const struct store_sink *sink;
    bool begun;
};

static struct error *deliver(void *context, const void *data, size_t size)
{
    struct delivery *delivery = context;
    delivery->begun = true;
    return delivery->sink->write(delivery->sink->context, data, size);
}

static struct error *ftp_get(struct store *store, const char *key, int64_t offset, int64_t size,
                             const struct store_sink *sink, struct store_item *seen)
{
    AUTO_SESSION session;
    struct delivery delivery = {sink, false};
    TRY(store_about(ftp_session_begin(&session, store, key, STORE_GET), "read", key));
    for (bool first = true;; first = false) {
        struct error *error =
            ftp_download(&session, offset, size, &(struct store_sink){deliver, &delivery}, seen);
        if (!session.last.refused)
            return error;
        bool at_once = session.reply.code == 550 && !delivery.begun;
        error = ftp_absent_unless(&session, session.path, STORE_FILE, error);
        if (!first || !at_once || !may_have_appeared(error))
            return store_about(error, "read", key);
        error_free(error);
    }
}

static char *time_verb(const struct ftp_session *session, int64_t mtime)
{
    return g_strconcat(session->server->time_command, " ", ftp_format_time(mtime).text, NULL);
}

static struct error *send_time(struct ftp_session *session, int64_t mtime)
{
    if (!session->server->time_command)
        return error_new(ERROR_UNSUPPORTED, "the server has no command for it");
    g_autofree char *verb = time_verb(session, mtime);
    return ftp_command(session, verb, session->path);
}

static struct error *finish_ahead(struct ftp_session *session, int64_t mtime)
{
    g_autofree char *verb = mtime ? time_verb(session, mtime) : NULL;
    g_autofree char *set_time = verb ? ftp_spell(verb, session->path) : NULL;
    g_autofree char *size = ftp_spell("SIZE", session->path);
    g_autofree char *time = ftp_spell("MDTM", session->path);
    const char *commands[] = {set_time, size, time, NULL};
    return ftp_send_ahead(session, set_time ? commands : commands + 1);
}

static struct error *finish_upload(struct ftp_session *session, int64_t mtime,
                                   struct store_item *stored)
{
    mtime = session->server->time_command ? mtime : 0;
    if (stored)
        TRY(finish_ahead(session, mtime));
    if (mtime) {
        struct error *error = send_time(session, mtime);
        if (error && session->reply.code < 450)
            return error;
        error_free(error);
    }
    return stored ? ftp_describe(session, session->path, stored) : NULL;
}

static struct error *upload(struct store *store, const char *key, const struct store_source *source,
                            bool append, struct store_item *stored)
{
    AUTO_SESSION session;
    TRY(store_about(ftp_session_begin(&session, store, key, STORE_PUT), "write", key));
    struct ftp_request request = {.path = session.path, .source = source, .append = append};
    struct error *error = ftp_perform(&session, &request);
    if (error && session.reply.code < 400)
        return ftp_explain_cut(&session, error);
    TRY(store_about(ftp_absent_without_parent(&session, session.path, error), "write", key));
    return store_about(finish_upload(&session, source->mtime, stored), "write", key);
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

static struct error *ftp_remove(struct store *store, const char *key)
{
    AUTO_SESSION session;
    TRY(store_about(ftp_session_begin(&session, store, key, STORE_DELETE), "delete", key));
    struct error *error = ftp_command(&session, "DELE", session.path);
    return store_about(ftp_absent_unless(&session, session.path, FTP_ANY_TYPE, error), "delete",
                       key);
}

static struct error *ftp_mkdir(struct store *store, const char *key)
{
    AUTO_SESSION session;
    TRY(store_about(ftp_session_begin(&session, store, key, STORE_OTHER_REQUEST), "make directory",
                    key));
    struct error *error = ftp_command(&session, "MKD", session.path);
    error = ftp_conflict_if_taken(&session, session.path, error);
    /* The parent was found, but another call may have made it only after the refusal. */
    if (error_is(error, ERROR_UNEXPLAINED)) {
        error_free(error);
        error = ftp_command(&session, "MKD", session.path);
        error = ftp_conflict_if_taken(&session, session.path, error);
    }
    return store_about(error, "make directory", key);
}

static struct error *remove_directory(struct ftp_session *session)
{
    AUTO_ERROR *refusal = ftp_command(session, "RMD", session->path);
    if (!session->last.refused)
        return g_steal_pointer(&refusal);
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
    struct error *error = ftp_read_directory(session, session->path, entries);
    TRY(ftp_absent_unless(session, session->path, STORE_DIRECTORY, error));
    return entries->len ? error_new(ERROR_NOT_EMPTY, "%s", refusal->message)
                        : g_steal_pointer(&refusal);
}

static struct error *ftp_rmdir(struct store *store, const char *key)
{
    AUTO_SESSION session;
    struct error *error = ftp_session_begin(&session, store, key, STORE_DELETE);
    return store_about(error ? error : remove_directory(&session), "delete", key);
}

static struct error *ftp_rename(struct store *store, const char *from, const char *to)
{
    AUTO_SESSION session;
    g_autofree char *target = NULL;
    TRY(store_about(ftp_session_begin(&session, store, from, STORE_MOVE), "rename", from));
    TRY(store_about(ftp_session_path(&session, to, &target), "rename to", to));
    /* A refused RNFR also drops any earlier one, so the RNTO behind it can move nothing. */
    g_autofree char *first = ftp_spell("RNFR", session.path), *second = ftp_spell("RNTO", target);
    TRY(store_about(ftp_send_ahead(&session, (const char *[]){first, second, NULL}), "rename",
                    from));
    struct error *error = ftp_command(&session, "RNFR", session.path);
    TRY(store_about(ftp_absent_unless(&session, session.path, FTP_ANY_TYPE, error), "rename",
                    from));
    error = ftp_command(&session, "RNTO", target);
    return store_about(ftp_conflict_if_taken(&session, target, error), "rename to", to);
}

static struct error *ftp_set_time(struct store *store, const char *key, int64_t mtime)
{
    AUTO_SESSION session;
    struct error *error = ftp_session_begin(&session, store, key, STORE_OTHER_REQUEST);
    if (!error)
        error = ftp_absent_unless(&session, session.path, FTP_ANY_TYPE, send_time(&session, mtime));
    return store_about(error, "set the time of", key);
}

static struct error *ftp_set_mode(struct store *store, const char *key, unsigned mode,
                                  G_GNUC_UNUSED const char *acl_of)
{
    AUTO_SESSION session;
    TRY(store_about(ftp_session_begin(&session, store, key, STORE_OTHER_REQUEST), "set the mode of",
                    key));
    g_autofree char *verb = g_strdup_printf("SITE CHMOD %03o", mode & 0777);
    struct error *error = ftp_command(&session, verb, session.path);
    int code = session.reply.code;
    if (code == 202 || code == 500 || code == 502 || code == 504) /* it has no such command */
        store->capabilities &= ~STORE_SETS_MODES;
    return store_about(error, "set the mode of", key);
}

static void ftp_close(struct store *store)
{
    struct ftp_store *ftp = (struct ftp_store *)store;
    link_pool_free(ftp->links);
    ftp_server_free(ftp->server);
    remote_clear(&ftp->address);
    g_strfreev(ftp->tls_marks);
    g_free(ftp);
}

static const struct store_ops ftp_ops = {
    .connect = ftp_connect,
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
};

struct error *ftp_store_open(const struct store_config *config, struct store **store)
{
    AUTO_REMOTE address;
    TRY(ftp_address_parse(config->url, &address));
    TRY(remote_check_tls_off(&address, config->tls_off));
    TRY(ftp_find_login(&address, config->password_file));
    struct ftp_store *ftp = g_new0(struct ftp_store, 1);
    ftp->store.ops = &ftp_ops;
    ftp->store.name = g_strdup(address.name);
    ftp->store.capabilities = STORE_DIRECTORIES | STORE_READS_TO_END | STORE_SETS_MODES;
    ftp->links = link_pool_new(&ftp->store, config, sizeof(struct ftp_link));
    ftp->address = address;
    address = (struct remote){0};
    ftp_choose_tls(ftp, config);
    *store = &ftp->store;
    return NULL;
}
