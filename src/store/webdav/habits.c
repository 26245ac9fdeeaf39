/* Sends requests that must be refused, in a scratch directory. Where the server carries one out,
 * the calls that would send it look first from then on. */
#include "base/path.h"
#include "store/webdav/operations.h"

static const struct request {
    const char *method, *name, *destination;
    enum webdav_habit habit; /* that its success shows; with 0 it prepares the next */
} requests[] = {
    {"MKCOL", "directory", NULL, 0},
    {"MKCOL", "directory", NULL, WEBDAV_MKCOL_REPEATS},
    {"PUT", "missing/file", NULL, WEBDAV_PUT_MAKES_PARENTS},
    {"PUT", "first", NULL, 0},
    {"HEAD", "first/below", NULL, WEBDAV_GETS_BELOW_FILES},
    {"MOVE", "first", "lacking/file", WEBDAV_MOVE_MAKES_PARENTS},
    {"PUT", "second", NULL, 0},
    {"MOVE", "second", "directory", WEBDAV_MOVES_INTO},
};

static struct error *try_request(struct store *store, const char *scratch,
                                 const struct request *request)
{
    g_autofree char *key = path_join(scratch, request->name);
    g_autofree char *to = request->destination ? path_join(scratch, request->destination) : NULL;
    AUTO_WEBDAV_CALL call = {STORE_OTHER_REQUEST,
                             request->method,
                             key,
                             .is_directory = g_str_equal(request->method, "MKCOL"),
                             .destination = to,
                             .headers = {to ? "Overwrite: F" : NULL},
                             .body = g_str_equal(request->method, "PUT") ? &http_empty_body : NULL};
    AUTO_ERROR *error = webdav_perform(store, &call);
    if (!error)
        webdav_of(store)->habits |= request->habit;
    /* Nextcloud and ownCloud number their files in a database, and answer from there. */
    if (!error && http_header(&call.reply, "oc-fileid"))
        store->caches_names = true;
    /* 500 is how nginx and Apache say that a parent is missing. */
    bool is_answer = (!error_is(error, ERROR_RETRYABLE) && !error_is(error, ERROR_STORE_FULL)) ||
                     webdav_is_vague(&call);
    return request->habit && is_answer ? NULL : g_steal_pointer(&error);
}

struct error *webdav_trial(struct store *store, G_GNUC_UNUSED enum store_capability capability,
                           G_GNUC_UNUSED unsigned *found)
{
    g_autofree char *scratch = store_scratch_key(store, "");
    TRY(webdav_mkdir(store, scratch));
    struct error *error = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(requests) && !error; i++)
        error = try_request(store, scratch, &requests[i]);
    store->makes_parents = webdav_has_habit(store, WEBDAV_MOVE_MAKES_PARENTS);
    if (webdav_has_habit(store, WEBDAV_MKCOL_REPEATS)) /* which is rclone's */
        store->caches_names = true;
    AUTO_WEBDAV_CALL call = {STORE_DELETE, "DELETE", scratch, .is_directory = true};
    error_free(webdav_perform(store, &call));
    return error;
}

bool webdav_has_habit(struct store *store, enum webdav_habit habit)
{
    return webdav_of(store)->habits & habit;
}
