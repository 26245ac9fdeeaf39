/* Makes, moves and removes names. WebDAV would rather delete a whole tree than refuse, so nothing
 * here lets it overwrite, or delete what was not looked at. */
#include <string.h>

#include "base/log.h"
#include "base/path.h"
#include "store/webdav/operations.h"

struct error *webdav_mkdir(struct webdav_store *dav, const char *key)
{
    AUTO_WEBDAV_CALL call = {.method = "MKCOL", .key = key, .is_directory = true};
    struct error *error = webdav_conflict_if_taken(dav, &call, key, webdav_perform(dav, &call));
    /* The parent was found, but another call may have made it only after the refusal. */
    if (!error_is(error, ERROR_PERMANENT) || !webdav_is_vague(&call))
        return error;
    error_free(error);
    return webdav_conflict_if_taken(dav, &call, key, webdav_perform(dav, &call));
}

/* An overwriting MOVE deletes its target first, whatever that is, and may then fail. */
static struct error *move(struct webdav_store *dav, const char *from, const char *to,
                          bool is_directory)
{
    AUTO_WEBDAV_CALL call = {.method = "MOVE",
                             .key = from,
                             .is_directory = is_directory,
                             .destination = to,
                             .headers = {"Overwrite: F"}};
    struct error *error = webdav_perform(dav, &call);
    if (error && call.reply.repeated)
        return error_wrap(error_reclassify(error, ERROR_RETRYABLE), "the request was sent twice");
    error = webdav_absent_unless(dav, &call, from, WEBDAV_ANY_TYPE, error);
    return webdav_conflict_if_taken(dav, &call, to, error);
}

struct error *webdav_move(struct webdav_store *dav, const char *from, const char *to)
{
    return move(dav, from, to, false);
}

struct error *webdav_remove(struct webdav_store *dav, const char *key)
{
    struct store_item item;
    TRY(webdav_stat(dav, key, &item));
    if (item.type == STORE_DIRECTORY)
        return error_new(ERROR_IS_DIRECTORY, "it is a directory");
    /* With this depth, Apache also refuses a directory that has taken the file's place since. */
    AUTO_WEBDAV_CALL call = {.method = "DELETE", .key = key, .headers = {"Depth: 0"}};
    return webdav_absent_unless(dav, &call, key, WEBDAV_ANY_TYPE, webdav_perform(dav, &call));
}

static struct error *require_empty(struct webdav_store *dav, const char *key)
{
    size_t members = 0;
    TRY(webdav_count(dav, key, &members));
    return members ? error_new(ERROR_NOT_EMPTY, "it is not empty") : NULL;
}

/* Into STORE_META, or beside it if that is missing or is the directory in question. */
static struct error *move_aside(struct webdav_store *dav, const char *key, char **aside)
{
    g_autofree char *name = random_name();
    *aside = g_strconcat(STORE_META "/removed-", name, NULL);
    if (!g_str_equal(key, STORE_META)) {
        struct error *error = move(dav, key, *aside, true);
        if (!error_is(error, ERROR_ABSENT))
            return error;
        error_free(error);
    }
    (*aside)[strlen(STORE_META)] = '-';
    return move(dav, key, *aside, true);
}

static struct error *put_back(struct webdav_store *dav, const char *aside, const char *key,
                              struct error *reason)
{
    struct error *error = move(dav, aside, key, true);
    if (!error)
        return reason;
    log_say(LOG_WARNING, "the directory /%s was about to be removed, and is kept as /%s: %s", key,
            aside, reason->message);
    return error_first(error, reason);
}

/* nginx leaves names that begin with a dot out of its listings. */
static struct error *try_dot_name(struct webdav_store *dav, const char *empty)
{
    g_autofree char *name = random_name(), *key = g_strconcat(empty, "/.probe-", name, NULL);
    struct store_source nothing = store_source_from_memory("", 0);
    size_t members = 0;
    TRY(webdav_put(dav, key, &nothing));
    TRY(webdav_count(dav, empty, &members));
    dav->lists_dot_names = members ? WEBDAV_YES : WEBDAV_NO;
    return webdav_remove(dav, key);
}

/* DELETE takes along whatever somebody has put in since the listing. So the directory first moves
 * out of everybody's way, to a place that is never swept, and is listed again there. */
struct error *webdav_rmdir(struct webdav_store *dav, const char *key)
{
    TRY(require_empty(dav, key));
    g_autofree char *aside = NULL;
    TRY(move_aside(dav, key, &aside));
    struct error *error = require_empty(dav, aside);
    if (error)
        return put_back(dav, aside, key, error);
    bool is_ours = path_within(key, STORE_META);
    if (!is_ours && dav->lists_dot_names == WEBDAV_NOT_TRIED)
        log_error(LOG_INFO, try_dot_name(dav, aside));
    if (!is_ours && dav->lists_dot_names != WEBDAV_YES) {
        log_say(LOG_NOTICE, "the server may hide names in /%s, so it is kept as /%s", key, aside);
        return NULL;
    }
    AUTO_WEBDAV_CALL call = {.method = "DELETE", .key = aside, .is_directory = true};
    return error_ignore(webdav_perform(dav, &call), ERROR_ABSENT);
}
