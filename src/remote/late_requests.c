#include "remote/late_requests.h"

#include "base/scope.h"
#include "journal/places.h"
#include "journal/versions.h"

static bool is_like(int64_t size, const char *stamp, const struct store_item *item)
{
    return item->type == STORE_FILE ? size == item->size && g_strcmp0(stamp, item->stamp.text) == 0
                                    : size == DOUBT_NOTHING;
}

bool doubted_name_has(const struct doubted_name *name, const struct store_item *item)
{
    return is_like(name->size, name->stamp, item);
}

/* With the journal's lock. */
static struct place *find_source(struct journal *journal, const struct doubted_change *change)
{
    if (change->range)
        return place_get(journal, change->range->key);
    g_autoptr(GPtrArray) staged = places_in(journal, STORE_STAGE);
    FOR_EACH(struct place, place, staged)
        if (g_strcmp0(place->upload, change->upload->id) == 0)
            return place_copy(place);
    return NULL;
}

struct doubted_request late_request_describe(struct journal *journal,
                                             const struct doubted_change *change)
{
    struct doubted_request request = {.size = DOUBT_NOTHING, .is_wanted = true};
    struct version version;
    if (change->source) {
        request.size = change->source->size;
        request.mtime = change->source->mtime;
        g_strlcpy(request.sha256.hex, change->source->sha256 ?: "", sizeof request.sha256.hex);
    } else if (change->range || change->upload) {
        g_autoptr(place_t) source = find_source(journal, change);
        request.size = change->range ? change->range->size : source ? source->size : 0;
        request.stamp = change->range ? (char *)change->range->stamp.text : NULL;
        request.mtime = source ? source->mtime : 0;
        if (source && version_get(journal, source->version, &version))
            request.sha256 = version.sha256;
    }
    return request;
}

struct doubted_request *late_request_find_equal(const struct doubted_name *name,
                                                const struct doubted_request *sent)
{
    FOR_EACH(struct doubted_request, request, name->requests)
        if (request->size == sent->size && request->mtime == sent->mtime &&
            (*sent->sha256.hex ? g_str_equal(request->sha256.hex, sent->sha256.hex)
                               : g_strcmp0(request->stamp, sent->stamp) == 0))
            return request;
    return NULL;
}

/* A file that has never been read has no hash, and needs one if its copies get new stamps. */
struct error *late_request_learn(struct store *store, const char *key,
                                 struct doubted_request *request, const struct store_item *result)
{
    if (result->type != STORE_FILE)
        return NULL;
    if (!*request->sha256.hex && !is_like(request->size, request->stamp, result))
        TRY(error_ignore(hash_on_store(store, key, &request->sha256), ERROR_PERMANENT));
    g_free(request->stamp);
    request->stamp = g_strdup(result->stamp.text);
    request->keeps_time = request->mtime == result->mtime;
    return NULL;
}

/* The time tells it from an outside writer's file with the same bytes. One that is wanted wins. */
struct error *late_request_find_cause(struct store *store, const struct doubted_name *name,
                                      const struct store_item *found,
                                      struct doubted_request **cause)
{
    struct sha256 hash = {0};
    FOR_EACH(struct doubted_request, request, name->requests) {
        if (request->keeps_time && request->mtime != found->mtime)
            continue;
        bool fits = is_like(request->size, request->stamp, found);
        if (!fits && found->type == STORE_FILE && request->size == found->size &&
            *request->sha256.hex) {
            TRY(*hash.hex ? NULL
                          : error_ignore(hash_on_store(store, name->key, &hash), ERROR_PERMANENT));
            fits = g_str_equal(hash.hex, request->sha256.hex);
        }
        if (fits && (!*cause || request->is_wanted))
            *cause = request;
    }
    return NULL;
}
