/* Makes, moves and removes names. WebDAV would rather delete a whole tree than refuse, so nothing
 * here lets it overwrite, or delete what was not looked at. */
#include <string.h>

#include "base/log.h"
#include "base/path.h"
#include "model/place.h"
#include "store/webdav/operations.h"

struct error *webdav_mkdir(struct store *store, const char *key)
{
    if (webdav_has_habit(store, WEBDAV_MKCOL_REPEATS) && *key)
        TRY(store_about(webdav_require_free(store, key), "make directory", key));
    AUTO_WEBDAV_CALL call = {STORE_OTHER_REQUEST, "MKCOL", key, .is_directory = true};
    struct error *error = webdav_conflict_if_taken(store, &call, key, webdav_perform(store, &call));
    /* The parent was found, but another call may have made it only after the refusal. */
    if (error_is(error, ERROR_PERMANENT) && webdav_is_vague(&call)) {
        error_free(error);
        error = webdav_conflict_if_taken(store, &call, key, webdav_perform(store, &call));
    }
    return store_about(error, "make directory", key);
}

/* nginx moves a directory only if both addresses end in a slash, and does not say so. */
static struct error *send_move(struct store *store, struct webdav_call *call)
{
    AUTO_ERROR *error = webdav_perform(store, call);
    int status = call->reply.status;
    if (call->is_directory || call->reply.repeated || (status != 400 && status != 409))
        return g_steal_pointer(&error);
    struct store_item source;
    TRY(webdav_stat(store, call->key, &source));
    call->is_directory = source.type == STORE_DIRECTORY;
    return call->is_directory ? webdav_perform(store, call) : g_steal_pointer(&error);
}

/* Where the target is looked at first, a move that is already done would pass for a conflict. */
static struct error *unless_source_is_missing(struct store *store, const char *from,
                                              struct error *outcome)
{
    if (!error_is(outcome, ERROR_CONFLICT))
        return outcome;
    struct error *look = webdav_stat(store, from, &(struct store_item){0});
    return error_first(error_ignore(look, ERROR_PERMANENT), outcome);
}

/* An overwriting MOVE deletes its target first, whatever that is, and may then fail. */
static struct error *move(struct store *store, const char *from, const char *to, bool is_directory)
{
    AUTO_WEBDAV_CALL call = {STORE_MOVE,
                             "MOVE",
                             from,
                             .is_directory = is_directory,
                             .destination = to,
                             .headers = {"Overwrite: F"}};
    if (webdav_has_habit(store, WEBDAV_MOVE_MAKES_PARENTS))
        TRY(webdav_require_parent(store, to));
    if (webdav_has_habit(store, WEBDAV_MOVES_INTO) && !is_directory)
        TRY(unless_source_is_missing(store, from, webdav_require_free(store, to)));
    struct error *error = send_move(store, &call);
    if (error && call.reply.repeated)
        return error_wrap(error_reclassify(error, ERROR_RETRYABLE), "the request was sent twice");
    error = unless_source_is_missing(store, from, error);
    error = webdav_absent_unless(store, &call, from, WEBDAV_ANY_TYPE, error);
    return webdav_conflict_if_taken(store, &call, to, error);
}

struct error *webdav_rename(struct store *store, const char *from, const char *to)
{
    return error_wrap(move(store, from, to, false), "rename %s to %s", from, to);
}

struct error *webdav_remove(struct store *store, const char *key)
{
    struct store_item item;
    TRY(webdav_stat(store, key, &item));
    if (item.type == STORE_DIRECTORY)
        return error_new(ERROR_IS_DIRECTORY, "delete %s: it is a directory", key);
    /* With this depth, Apache also refuses a directory that has taken the file's place since. */
    AUTO_WEBDAV_CALL call = {STORE_DELETE, "DELETE", key, .headers = {"Depth: 0"}};
    struct error *error = store_about(webdav_perform(store, &call), "delete", key);
    return webdav_absent_unless(store, &call, key, WEBDAV_ANY_TYPE, error);
}

static struct error *require_empty(struct store *store, const char *key)
{
    size_t members = 0;
    TRY(webdav_count(store, key, &members));
    return members ? error_new(ERROR_NOT_EMPTY, "delete %s: it is not empty", key) : NULL;
}

/* Into STORE_META, or beside it if that is missing or is the directory in question. */
static struct error *move_aside(struct store *store, const char *key, char **aside)
{
    g_autofree char *name = random_name();
    *aside = g_strconcat(STORE_META "/removed-", name, NULL);
    if (!g_str_equal(key, STORE_META)) {
        struct error *error = move(store, key, *aside, true);
        if (!error_is(error, ERROR_ABSENT))
            return error;
        error_free(error);
    }
    (*aside)[strlen(STORE_META)] = '-';
    return move(store, key, *aside, true);
}

static struct error *put_back(struct store *store, const char *aside, const char *key,
                              struct error *reason)
{
    struct error *error = move(store, aside, key, true);
    if (!error)
        return reason;
    log_say(LOG_WARNING, "the directory /%s was about to be removed, and is kept as /%s: %s", key,
            aside, reason->message);
    return error_first(error, reason);
}

/* nginx leaves names that begin with a dot out of its listings. */
static struct error *try_dot_name(struct store *store, const char *empty)
{
    g_autofree char *name = random_name(), *key = g_strconcat(empty, "/.probe-", name, NULL);
    size_t members = 0;
    TRY(webdav_put(store, key, &http_empty_body, NULL, NULL));
    TRY(webdav_count(store, empty, &members));
    webdav_of(store)->lists_dot_names = members ? WEBDAV_YES : WEBDAV_NO;
    return webdav_remove(store, key);
}

/* Whether nobody else has had a reason to write there. A user's directory lies in staging while it
 * changes places, so there only the known names count. */
static bool is_own_directory(const char *key)
{
    static const char *const patterns[] = {STORE_SCRATCH "*", STORE_REACH "*", "*" STORE_RECORD,
                                           "*" STORE_TRASH};
    if (!g_str_has_prefix(key, STORE_STAGE "/"))
        return path_within(key, STORE_META) || g_str_has_prefix(path_name(key), SCRATCH_PREFIX);
    const char *below = key + strlen(STORE_STAGE "/");
    g_autofree char *top = g_strndup(below, strcspn(below, "/"));
    for (size_t i = 0; i < G_N_ELEMENTS(patterns); i++)
        if (g_pattern_match_simple(patterns[i], top))
            return true;
    return false;
}

/* DELETE takes along whatever somebody has put in since the listing. So the directory first moves
 * out of everybody's way, to a place that is never swept, and is listed again there. */
struct error *webdav_rmdir(struct store *store, const char *key)
{
    TRY(require_empty(store, key));
    g_autofree char *aside = NULL;
    TRY(store_about(move_aside(store, key, &aside), "delete", key));
    struct error *error = require_empty(store, aside);
    if (error)
        return put_back(store, aside, key, error);
    bool is_ours = is_own_directory(key);
    if (!is_ours && webdav_of(store)->lists_dot_names == WEBDAV_NOT_TRIED)
        log_error(LOG_INFO, try_dot_name(store, aside));
    if (!is_ours && webdav_of(store)->lists_dot_names != WEBDAV_YES) {
        log_say(LOG_NOTICE, "the server may hide names in /%s, so it is kept as /%s", key, aside);
        return NULL;
    }
    AUTO_WEBDAV_CALL call = {STORE_DELETE, "DELETE", aside, .is_directory = true};
    return store_about(error_ignore(webdav_perform(store, &call), ERROR_ABSENT), "delete", key);
}
