#include "publish/steps/reach.h"

#include "base/log.h"
#include "journal/places.h"

/* A store that takes this has no limit: that of Windows is the highest. */
#define LONGEST_TRIED 40000

static void add_name(GString *path, size_t length)
{
    size_t end = length - path->len <= STORE_SHORT_PATH ? length : path->len + STORE_SHORT_PATH / 2;
    g_string_append_c(path, '/');
    while (path->len < end)
        g_string_append_c(path, 'x');
}

/* Servers look at a path one name at a time, so only one that exists shows their limit. */
static struct error *try_length(struct store *store, const char *top, size_t length)
{
    g_autoptr(GString) path = g_string_new(top);
    g_autofree char *made = g_strdup(top);
    struct error *error = NULL;
    while (!error && path->len < length) {
        add_name(path, length);
        if (!(error = store->ops->mkdir(store, path->str))) {
            g_free(made);
            made = g_strdup(path->str);
        }
    }
    error = error ?: store->ops->stat(store, made, &(struct store_item){0});
    for (; strlen(made) >= strlen(top); path_pop(made))
        log_error(LOG_INFO, store->ops->rmdir(store, made));
    return error;
}

/* Where no trial can be made, as on a full store, nothing speaks against the path. */
static struct error *prove_length(const struct publish_parts *parts, size_t length)
{
    g_autofree char *name = random_name(),
                    *top = g_strconcat(STORE_STAGE "/" STORE_REACH, name, NULL);
    if (length <= parts->progress->longest_path)
        return NULL;
    struct error *error = parts->store->ops->mkdir(parts->store, top);
    if (error)
        return error_ignore(error_ignore(error, ERROR_PERMANENT), ERROR_ABSENT);
    error = try_length(parts->store, top, length);
    if (!error)
        parts->progress->longest_path = length;
    return error_ignore(error, ERROR_STORE_FULL);
}

struct error *reach_check(const struct attempt *attempt)
{
    const struct step *step = attempt->step;
    const struct publish_parts *parts = attempt->parts;
    if (step->from->kind != PLACE_DIRECTORY || path_is_hidden(step->to) ||
        (strlen(step->to) <= strlen(step->from->path) && !path_is_hidden(step->from->path)))
        return NULL;
    journal_enter_briefly(parts->journal);
    g_autofree char *rest = places_longest_below(parts->journal, step->from->path);
    TRY(journal_leave(parts->journal, NULL));
    g_autofree char *path = rest ? path_join(step->to, rest) : NULL;
    if (!path || strlen(path) <= STORE_SHORT_PATH)
        return NULL;
    /* The look is for a limit that counts the bytes of a request, with their escapes. */
    struct error *error = prove_length(parts, MIN(strlen(path), LONGEST_TRIED))
                              ?: store_look(parts->store, path, &(struct store_item){0});
    if (!error || error_is(error, ERROR_RETRYABLE))
        return error;
    log_error(LOG_INFO, error);
    return error_new(ERROR_NAME_TOO_LONG,
                     "a path below it would have %zu bytes, which is too long for the store",
                     strlen(path));
}
