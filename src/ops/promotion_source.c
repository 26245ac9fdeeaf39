#include "ops/promotion_source.h"

#include <inttypes.h>
#include <string.h>

#include "journal/operations.h"
#include "ops/aside.h"
#include "ops/job_transfer.h"
#include "ops/writers.h"

struct error *promotion_put_hash(json_t *object, const char *key, const char *text)
{
    struct sha256 hash;
    if (text && !sha256_parse(text, &hash))
        return error_new(ERROR_USAGE, "\"%.80s\" is not a SHA-256, which has 64 hexadecimal digits",
                         text);
    field_put_hash(object, key, text ? hash.hex : NULL);
    return NULL;
}

/* Seconds since the epoch or ISO 8601. It must match to as many digits as it has. */
static bool parse_mtime(const char *text, int64_t *time, int64_t *precision)
{
    g_autoptr(GTimeZone) zone = g_time_zone_new_local();
    g_autoptr(GDateTime) date = g_date_time_new_from_iso8601(text, zone);
    char *end = NULL;
    int64_t seconds =
        date ? g_date_time_to_unix(date) : g_ascii_strtoll(text + (*text == '@'), &end, 10);
    const char *fraction = strchr(text, '.');
    *time = clock_from_timespec((struct timespec){.tv_sec = seconds});
    *precision = SECOND;
    while (fraction && g_ascii_isdigit(*++fraction))
        *time += (*fraction - '0') * (*precision >= 10 ? *precision /= 10 : 0);
    return date || (end != text && (fraction ? !*fraction && *end == '.' : !*end));
}

struct error *promotion_expect(const char *sha256, const char *size, const char *mtime,
                               json_t *manifest, json_t **expected)
{
    int64_t bytes, time, precision;
    *expected = json_pack("{sO*}", "manifest", manifest);
    TRY(promotion_put_hash(*expected, "hash", sha256));
    if (!size && !mtime)
        return NULL;
    if (!size || !mtime || !g_ascii_string_to_signed(size, 10, 0, INT64_MAX, &bytes, NULL) ||
        !parse_mtime(mtime, &time, &precision))
        return error_new(ERROR_USAGE,
                         "--size BYTES goes with --mtime, in seconds since 1970 or ISO 8601");
    put_packed(*expected, "{sI sI sI ss}", "size", bytes, "mtime", time, "precision", precision,
               "typed_mtime", mtime);
    return NULL;
}

static struct error *check_size_and_time(json_t *expected, json_t *top, const char *name)
{
    int64_t time = number_in(expected, "mtime"), precision = number_in(expected, "precision"),
            size = number_in(expected, "size"), found = number_in(top, "mtime");
    /* A time that has passed through a floating-point number is exact to a microsecond at best. */
    bool close =
        precision <= 1000 ? ABS(found - time) < 1000 : found >= time && found < time + precision;
    if (json_object_get(top, "hash") && size == number_in(top, "size") && close)
        return NULL;
    return error_new(ERROR_SOURCE_CHANGED,
                     "%s: expected size %" PRId64 " and mtime %s, found size %" PRId64
                     " and mtime %" PRId64 ".%09" PRId64,
                     name, size, word_in(expected, "typed_mtime"), number_in(top, "size"),
                     found / SECOND, ABS(found % SECOND));
}

static struct error *check_version(json_t *plan, json_t *items, const char *name)
{
    json_t *expected = json_object_get(plan, "expected"), *hash = json_object_get(expected, "hash"),
           *manifest = json_object_get(expected, "manifest");
    json_auto_t *file = json_pack("[{ss ss sO*}]", "path", "", "type", "file", "hash", hash);
    if (json_object_get(expected, "size"))
        TRY(check_size_and_time(expected, json_array_get(items, 0), name));
    g_autofree char *difference =
        hash ? inventory_difference(file, items, COMPARE_ALL, name) : NULL;
    if (!difference && manifest)
        difference = inventory_difference(manifest, items, COMPARE_FILES, name);
    return difference ? error_new(ERROR_SOURCE_CHANGED, "%s", difference) : NULL;
}

/* With the source gone, the target must be what was meant: by the options, or by an earlier run. */
static struct error *take_target_instead(const struct job *job, json_t *plan, json_t *earlier)
{
    g_autofree char *source = text_in(plan, "source"), *target = text_in(plan, "target");
    json_auto_t *items = NULL;
    TRY(job_take(job, target, &items));
    bool named = json_object_size(json_object_get(plan, "expected")) > 0;
    if (json_array_size(items) == 0 || (!named && !earlier))
        return error_new(
            ERROR_SOURCE_CHANGED, "%s does not exist%s", source,
            json_array_size(items)
                ? ", and without --sha256 or --manifest nothing tells that the target is it"
                : "");
    TRY(error_wrap(check_version(plan, items, target), "%s is gone, and the target is not it",
                   source));
    g_autofree char *difference =
        named ? NULL
              : inventory_difference(json_object_get(earlier, "items"), items, COMPARE_ALL, target);
    if (difference)
        return error_new(ERROR_CONFLICT, "%s is gone, and the target is not it: %s", source,
                         difference);
    put_packed(plan, "{sO sb}", "items", items, "gone", true);
    return NULL;
}

json_t *plan_of(json_t *operation)
{
    g_autofree char *text = text_in(operation, "plan");
    return text ? json_loads(text, 0, NULL) : NULL;
}

struct error *promotion_find(const struct job *job, int64_t id, const char *key, json_t **operation,
                             json_t **plan)
{
    json_t *request = request_about("operation-get", id);
    field_put_text(request, "key", key);
    AUTO_ERROR *state = job_send(job, &job->home, request, operation);
    *plan = plan_of(*operation);
    if (number_in(*operation, "id"))
        return NULL;
    g_clear_pointer(operation, json_decref);
    return error_ignore(g_steal_pointer(&state), ERROR_NOT_FOUND);
}

/* A run that has not got as far as the hashes tells nothing, so the one before it counts. */
static struct error *find_earlier(const struct job *job, json_t *plan, json_t **operation,
                                  json_t **earlier)
{
    for (int64_t id = number_in(plan, "earlier"), before; id; id = before < id ? before : 0) {
        TRY(promotion_find(job, id, NULL, operation, earlier));
        if (!flag_in(*earlier, "unhashed"))
            return NULL;
        before = number_in(*earlier, "earlier");
        g_clear_pointer(operation, json_decref);
        g_clear_pointer(earlier, json_decref);
    }
    return NULL;
}

/* A file that is still being written has no version yet, so it is too early rather than stale. */
static struct error *check_glance(json_t *plan, struct tree source)
{
    json_t *glance = json_object_get(plan, "items");
    if (!glance || glance_matches(glance, source.items, true))
        return NULL;
    AUTO_ERROR *writers = writers_check(source, source.path);
    return error_is(writers, ERROR_OPEN_FOR_WRITING)
               ? g_steal_pointer(&writers)
               : error_new(ERROR_SOURCE_CHANGED, "%s has changed since the promotion began",
                           source.path);
}

/* An interrupted promotion may have deleted any part of its source. */
static struct error *follow_earlier(const struct job *job, json_t *plan, json_t *operation,
                                    json_t *before, json_t *items, bool *goes_on)
{
    g_autofree char *target = text_in(plan, "target");
    json_auto_t *present = NULL;
    if (!before || has_word(operation, "outcome", OUTCOME_DONE) ||
        has_word(operation, "outcome", OUTCOME_LOST))
        return NULL;
    TRY(job_take(job, target, &present));
    g_autofree char *missing = inventory_difference(before, present, COMPARE_ALL, target),
                    *change = inventory_difference(before, items, COMPARE_REST, "");
    *goes_on = !missing && !change;
    return NULL;
}

static struct error *fingerprint(struct job *job, json_t *plan, const char *source)
{
    json_auto_t *operation = NULL, *earlier = NULL, *items = NULL;
    bool goes_on = false;
    TRY(find_earlier(job, plan, &operation, &earlier));
    json_t *before = json_object_get(earlier, "items");
    TRY(job_take(job, source, &items));
    TRY(follow_earlier(job, plan, operation, before, items, &goes_on));
    if (json_array_size(items) == 0) {
        TRY(take_target_instead(job, plan, earlier));
    } else {
        json_t *meant =
            goes_on && json_array_size(items) < json_array_size(before) ? before : items;
        TRY(goes_on ? NULL : check_glance(plan, (struct tree){source, items}));
        TRY(check_version(plan, meant, source));
        json_object_set(plan, "items", meant);
    }
    job->applied = goes_on && flag_in(operation, "applied");
    if (job->applied)
        field_put_number(plan, "placed_by",
                         flag_in(operation, "placed") ? number_in(operation, "id")
                                                      : number_in(earlier, "placed_by"));
    return NULL;
}

struct error *promotion_take_source(struct job *job, json_t *plan)
{
    g_autofree char *source = text_in(plan, "source"), *target = text_in(plan, "target"),
                    *after = text_in(plan, "after");
    TRY(check_names_apart(job, source, target, flag_in(plan, "keep")));
    if (after && !flag_in(plan, "keep"))
        TRY(check_names_apart(job, source, after, false));
    TRY(aside_recover(job, source, NULL));
    TRY(fingerprint(job, plan, source));
    json_object_del(plan, "expected");
    json_object_del(plan, "unhashed");
    return NULL;
}

bool plan_is_on_volume(json_t *plan, const char *key)
{
    g_autofree char *name = g_strconcat(key, "_inside", NULL), *inside = text_in(plan, name);
    return inside != NULL;
}
