#include "store/webdav/call.h"

#include <string.h>

#include "base/path.h"

char *webdav_path(struct store *store, const char *key)
{
    g_autofree char *path = g_build_path("/", "/", webdav_of(store)->address.path, key, NULL);
    return g_uri_escape_string(path, "/", FALSE);
}

static char *url_for(struct webdav_store *dav, const char *key, bool is_directory)
{
    g_autofree char *path = webdav_path(&dav->store, key);
    bool add_slash = is_directory && !g_str_has_suffix(path, "/");
    return g_strconcat(dav->address.origin, path, add_slash ? "/" : "", NULL);
}

bool webdav_is_vague(const struct webdav_call *call)
{
    int status = call->reply.status;
    return status == 400 || status == 403 || status == 405 || status == 409 || status == 500 ||
           status / 100 == 3;
}

static struct error *login_error(const struct address *address, const struct http_reply *reply)
{
    const char *methods = http_header(reply, "www-authenticate");
    g_autofree char *words = store_quote(methods ? methods : "");
    if (!address->user)
        return error_new(ERROR_DENIED,
                         "the server asks for a login (HTTP 401): write %s://user@host/path",
                         address->scheme->name);
    return error_new(ERROR_DENIED, "the login as %s was refused (HTTP 401 %s): %s", address->user,
                     words,
                     !methods || strcasestr(methods, "basic")
                         ? "check the user and the password"
                         : "check the password, and that the server allows Basic authentication");
}

/* It is not followed, since the password would go along. */
static struct error *redirection_error(const struct http_reply *reply, const char *location)
{
    g_autoptr(GUri) uri =
        g_uri_parse(location, G_URI_FLAGS_HAS_PASSWORD | G_URI_FLAGS_ENCODED, NULL);
    g_autofree char *masked =
        uri ? g_uri_to_string_partial(uri, G_URI_HIDE_PASSWORD | G_URI_HIDE_QUERY) : NULL;
    g_autofree char *words = store_quote(masked ? masked : "another path");
    return error_new(ERROR_PERMANENT,
                     "the server redirects to %s (HTTP %d): correct the address, with webdavs:// "
                     "for https://",
                     words, reply->status);
}

/* An error page may repeat the request's headers. */
static void hide_login(const struct address *address, GString *page)
{
    if (!address->password)
        return;
    g_autofree char *login = g_strconcat(address->user, ":", address->password, NULL);
    g_autofree char *encoded = g_base64_encode((const guchar *)login, strlen(login));
    g_string_replace(page, encoded, "***", 0);
    if (*address->password)
        g_string_replace(page, address->password, "***", 0);
}

static struct error *judge(const struct webdav_store *dav, const struct webdav_call *call)
{
    const struct http_reply *reply = &call->reply;
    const char *location = http_header(reply, "location");
    if (http_succeeded(reply) && (reply->status != 207 || call->download))
        return NULL;
    if (reply->status == 401)
        return login_error(&dav->address, reply);
    if (reply->status / 100 == 3 && location)
        return redirection_error(reply, location);
    hide_login(&dav->address, reply->body);
    return webdav_status_error(reply->status, reply->body->str);
}

/* lighttpd wraps every refusal to move a directory in a 207. */
static void unwrap_status(struct store *store, struct webdav_call *call)
{
    if (call->reply.status != 207 || call->download)
        return;
    g_autofree char *path = webdav_path(store, call->key);
    call->reply.status = webdav_inner_failure(call->reply.body, path) ?: 207;
}

static struct error *send_once(struct webdav_store *dav, struct webdav_call *call)
{
    g_autofree char *url = url_for(dav, call->key, call->is_directory);
    g_autofree char *root_url = url_for(dav, "", true);
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < G_N_ELEMENTS(call->headers) && call->headers[i]; i++)
        g_ptr_array_add(headers, g_strdup(call->headers[i]));
    if (call->destination) {
        g_autofree char *destination = url_for(dav, call->destination, call->is_directory);
        g_ptr_array_add(headers, g_strconcat("Destination: ", destination, NULL));
    }
    struct http_request request = {.method = call->method,
                                   .url = url,
                                   .headers = headers,
                                   .body = call->body,
                                   .download = call->download,
                                   .login = &dav->address,
                                   .explain_refusal = login_error,
                                   .root_url = root_url,
                                   .is_like_probe =
                                       !*call->key && g_str_equal(call->method, "PROPFIND"),
                                   .anonymous = !dav->may_log_in};
    dav->store.requests[call->kind]++;
    struct error *error = http_perform(dav->links, &request, &call->reply);
    if (error)
        http_reply_clear(&call->reply);
    return error;
}

/* Only for the methods that are meant for files and directories alike. */
static bool is_asked_for_slash(const struct webdav_call *call)
{
    const char *location = http_header(&call->reply, "location");
    return !call->is_directory && call->reply.status / 100 == 3 && location &&
           g_str_has_suffix(location, "/") &&
           (call->destination || g_str_equal(call->method, "PROPFIND"));
}

static struct error *send_with_slash_if_asked(struct webdav_store *dav, struct webdav_call *call)
{
    TRY(send_once(dav, call));
    if (!is_asked_for_slash(call))
        return NULL;
    call->is_directory = true;
    return send_once(dav, call);
}

/* Which end of a MOVE has been refused cannot be seen. A user's name is the likelier one. */
static const char *subject_of(const struct webdav_call *call)
{
    return call->destination && !path_within(call->destination, STORE_META) ? call->destination
                                                                            : call->key;
}

/* A refusal in stagefs's own directory is not the fault of a file, so it must park none. */
static struct error *guard_error(const struct webdav_store *dav, const char *key, bool is_held)
{
    enum error_code own = is_held ? ERROR_LOGIN_REFUSED : ERROR_BUSY;
    return error_new(path_within(key, STORE_META) ? own : ERROR_DENIED,
                     "the server accepts the login as %s, but not for this (HTTP 401): give that "
                     "user the right%s",
                     dav->address.user,
                     is_held
                         ? "; so that the server bans nobody, the next try waits some minutes, or "
                           "for stagefs sync"
                         : "");
}

static struct error *send_unless_guarded(struct webdav_store *dav, struct webdav_call *call)
{
    struct guarded_request request = {call->method, subject_of(call),
                                      .insistence = logins_insistence(dav->store.logins)};
    http_reply_clear(&call->reply);
    if (!dav->address.user)
        return send_with_slash_if_asked(dav, call);
    if (!guarded_begin(dav->guarded, &request))
        return guard_error(dav, request.key, true);
    struct error *error = send_with_slash_if_asked(dav, call);
    guarded_end(dav->guarded, &request, call->reply.status);
    return call->reply.status == 401 ? guard_error(dav, request.key, false) : error;
}

/* A server that has TLS tells so in its reply to a request without the password. */
static struct error *ask_for_tls(struct webdav_store *dav)
{
    AUTO_WEBDAV_CALL call = {STORE_OTHER_REQUEST, "OPTIONS", "", .is_directory = true};
    TRY(send_once(dav, &call));
    const char *location = http_header(&call.reply, "location");
    int status = call.reply.status;
    if (status / 100 == 3 && location && g_ascii_strncasecmp(location, "https:", 6) == 0)
        return redirection_error(&call.reply, location);
    if (status == 426)
        return error_new(ERROR_DENIED, "the server asks for TLS (HTTP 426): use webdavs://");
    if (!atomic_exchange(&dav->may_log_in, true))
        address_warn_of_clear_text(&dav->address);
    return NULL;
}

struct error *webdav_perform(struct store *store, struct webdav_call *call)
{
    struct webdav_store *dav = webdav_of(store);
    TRY(store_check_key(call->key));
    if (call->destination) /* which cannot be the root */
        TRY(store_check_key(*call->destination ? call->destination : "."));
    if (!dav->may_log_in)
        TRY(ask_for_tls(dav));
    TRY(send_unless_guarded(dav, call));
    unwrap_status(store, call);
    return judge(dav, call);
}
