/* Describes and lists names by PROPFIND, and finds out what a refusal meant. */
#include <string.h>

#include "base/path.h"
#include "store/listing.h"
#include "store/webdav/operations.h"

#define MOST_LISTINGS 6

static const char question[] = "<?xml version=\"1.0\" encoding=\"utf-8\"?>"
                               "<propfind xmlns=\"DAV:\"><prop><resourcetype/><getcontentlength/>"
                               "<getlastmodified/><getetag/></prop></propfind>";

struct listing {
    GStrv names; /* of the path that was asked for */
    struct store_item *item;
    struct store_listing *entries; /* NULL if only the item is wanted */
    size_t responses, members;     /* members count even if they cannot be shown */
};

static struct error *take_response(void *context, const xml *entry)
{
    struct listing *listing = context;
    struct webdav_response response;
    TRY(webdav_parse_response(entry, &response));
    if (++listing->responses > STORE_MAX_LISTING + 1)
        return error_new(ERROR_OVERFLOW, "the listing has more than %d entries", STORE_MAX_LISTING);
    g_auto(GStrv) names = webdav_href_names(response.href);
    int depth = webdav_depth_below(listing->names, names);
    bool described = response.status / 100 == 2;
    if (depth == 0) {
        TRY(described ? NULL : webdav_status_error(response.status, ""));
        *listing->item = response.item;
        return NULL;
    }
    listing->members++;
    if (depth != 1 || !listing->entries || !described)
        return NULL;
    return store_listing_add(listing->entries, names[g_strv_length(names) - 1], &response.item);
}

static struct error *require_multistatus(G_GNUC_UNUSED const struct http_download *download,
                                         const struct http_reply *reply,
                                         G_GNUC_UNUSED int64_t *length)
{
    if (reply->status == 207)
        return NULL;
    return error_new(
        ERROR_PROTOCOL,
        "the server answers with a page (HTTP %d) and not with WebDAV: correct the path",
        reply->status);
}

static struct error *propfind(struct store *store, const char *key, struct store_item *item,
                              struct store_listing *entries, size_t *members)
{
    g_autofree char *path = webdav_path(store, key);
    g_auto(GStrv) names = webdav_href_names(path);
    struct listing listing = {.names = names, .item = item, .entries = entries};
    g_autoptr(xml_reader) parser = xml_reader_new(&webdav_multistatus, take_response, &listing);
    struct store_source body = store_source_from_memory(question, strlen(question));
    struct http_download download = {.begin = require_multistatus,
                                     .sink = &(struct store_sink){xml_feed, parser}};
    AUTO_WEBDAV_CALL call = {
        .kind = entries ? STORE_LIST : STORE_STAT,
        .method = "PROPFIND",
        .key = key,
        .is_directory = entries || !*key,
        .headers = {entries ? "Depth: 1" : "Depth: 0", "Content-Type: application/xml"},
        .body = &body,
        .download = &download};
    *item = (struct store_item){.type = STORE_NOTHING};
    struct error *error = webdav_perform(store, &call);
    /* A path that leads through a file is a bad request to Apache, and forbidden to lighttpd. */
    if ((call.reply.status == 400 || call.reply.status == 403) && *key)
        return entries ? webdav_absent_unless(store, &call, key, STORE_DIRECTORY, error)
                       : webdav_absent_without_parent(store, &call, key, error);
    /* nginx by itself has every method but this one. */
    if (error_is(error, ERROR_UNSUPPORTED) &&
        g_str_has_prefix(http_header(&call.reply, "server") ?: "", "nginx"))
        return error_wrap(error, "nginx needs the module dav_ext and `dav_ext_methods PROPFIND`");
    if (error_is(error, ERROR_PROTOCOL) && entries && item->type == STORE_DIRECTORY)
        error_recode(error, ERROR_GARBLED);
    TRY(error ?: xml_finish(parser));
    *members = listing.members;
    if (item->type != STORE_NOTHING)
        return NULL;
    return error_new(ERROR_PROTOCOL,
                     "the server describes other paths than %s: a proxy must not rewrite them",
                     path);
}

/* Nothing is certain about the names of a store whose root is missing. */
static struct error *insist_on_root(const char *action, const char *key, struct error *error)
{
    if (!*key && error_is(error, ERROR_ABSENT))
        error_recode(error, ERROR_NOT_FOUND);
    return store_about(error, action, key);
}

struct error *webdav_stat(struct store *store, const char *key, struct store_item *item)
{
    return insist_on_root("look at", key, propfind(store, key, item, NULL, &(size_t){0}));
}

/* When a member vanishes under it, rclone ends the listing there and adds words of complaint. */
static struct error *list(struct store *store, const char *key, struct store_listing *entries,
                          size_t *members)
{
    struct store_item item;
    struct error *error = propfind(store, key, &item, entries, members);
    for (int tries = 1; error_is(error, ERROR_GARBLED) && tries < MOST_LISTINGS; tries++) {
        error_free(error);
        error = propfind(store, key, &item, entries, members);
    }
    if (!error && item.type != STORE_DIRECTORY)
        error = error_new(ERROR_ABSENT, "it is not a directory");
    return insist_on_root("list", key, error);
}

struct error *webdav_list(struct store *store, const char *key, struct store_listing *entries)
{
    return list(store, key, entries, &(size_t){0});
}

struct error *webdav_count(struct store *store, const char *key, size_t *members)
{
    g_autoptr(store_listing_t) entries = store_listing_for_name("");
    return list(store, key, entries, members);
}

static bool is_in_doubt(const struct webdav_call *call, const struct error *outcome)
{
    return outcome && webdav_is_vague(call) && !error_is(outcome, ERROR_ABSENT) &&
           !error_is(outcome, ERROR_CONFLICT);
}

/* A second look that gets no answer leaves the matter open; one that is refused adds nothing. */
static struct error *unsettled(struct error *outcome, struct error *second_look)
{
    return error_is(second_look, ERROR_RETRYABLE) ? error_first(second_look, outcome)
                                                  : error_first(outcome, second_look);
}

struct error *webdav_absent_unless(struct store *store, const struct webdav_call *call,
                                   const char *key, enum store_type type, struct error *outcome)
{
    if (!is_in_doubt(call, outcome))
        return outcome;
    struct store_item found;
    struct error *error = error_ignore(webdav_stat(store, key, &found), ERROR_ABSENT);
    if (error)
        return unsettled(outcome, error);
    bool fits = found.type == type || found.type == STORE_OTHER || type == WEBDAV_ANY_TYPE;
    return found.type != STORE_NOTHING && fits ? outcome : error_recode(outcome, ERROR_ABSENT);
}

struct error *webdav_absent_without_parent(struct store *store, const struct webdav_call *call,
                                           const char *key, struct error *outcome)
{
    g_autofree char *parent = path_parent(key);
    return webdav_absent_unless(store, call, parent, STORE_DIRECTORY, outcome);
}

struct error *webdav_conflict_if_taken(struct store *store, const struct webdav_call *call,
                                       const char *key, struct error *outcome)
{
    /* With a slash at its end, the name of a file is not found. */
    if (!is_in_doubt(call, outcome) && !(error_is(outcome, ERROR_ABSENT) && call->is_directory))
        return outcome;
    struct error *error = webdav_stat(store, key, &(struct store_item){0});
    if (!error)
        return error_recode(outcome, ERROR_CONFLICT);
    if (!error_is(error, ERROR_ABSENT))
        return unsettled(outcome, error);
    error_free(error);
    return webdav_absent_without_parent(store, call, key, outcome);
}

struct error *webdav_require_parent(struct store *store, const char *key)
{
    g_autofree char *parent = path_parent(key);
    struct store_item found = {.type = STORE_DIRECTORY};
    TRY(*parent ? webdav_stat(store, parent, &found) : NULL);
    return found.type == STORE_FILE ? error_new(ERROR_ABSENT, "%s is not a directory", parent)
                                    : NULL;
}

struct error *webdav_require_free(struct store *store, const char *key)
{
    struct store_item found;
    TRY(store_look(store, key, &found));
    return found.type == STORE_NOTHING ? NULL : error_new(ERROR_CONFLICT, "%s exists", key);
}
