#include "ops/promotion_plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/path.h"
#include "journal/operations.h"
#include "ops/aside.h"
#include "ops/promotion.h"

static struct error *put_hash(json_t *object, const char *key, const char *text)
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

static struct error *check_size_and_time(const struct promote_options *options, json_t *top,
                                         const char *name)
{
    int64_t size, time, precision, found = number_in(top, "mtime");
    if (!options->size || !options->mtime ||
        !g_ascii_string_to_signed(options->size, 10, 0, INT64_MAX, &size, NULL) ||
        !parse_mtime(options->mtime, &time, &precision))
        return error_new(ERROR_USAGE,
                         "--size BYTES goes with --mtime, in seconds since 1970 or ISO 8601");
    /* A time that has passed through a floating-point number is exact to a microsecond at best. */
    bool close =
        precision <= 1000 ? ABS(found - time) < 1000 : found >= time && found < time + precision;
    if (json_object_get(top, "hash") && size == number_in(top, "size") && close)
        return NULL;
    return error_new(ERROR_SOURCE_CHANGED,
                     "%s: expected size %s and mtime %s, found size %" PRId64 " and mtime %" PRId64
                     ".%09" PRId64,
                     name, options->size, options->mtime, number_in(top, "size"), found / SECOND,
                     ABS(found % SECOND));
}

static struct error *check_version(const struct promote_options *options, json_t *items,
                                   const char *name)
{
    json_auto_t *file = json_pack("[{ss ss}]", "path", "", "type", "file"), *manifest = NULL;
    TRY(put_hash(json_array_get(file, 0), "hash", options->sha256));
    if (options->manifest) {
        g_autofree char *text = NULL;
        TRY(io_read_typed_up_to(options->manifest, 128 * MIB, &text));
        TRY(error_wrap(inventory_parse_manifest(text, &manifest), "%s", options->manifest));
    }
    if (options->size || options->mtime)
        TRY(check_size_and_time(options, json_array_get(items, 0), name));
    g_autofree char *difference =
        options->sha256 ? inventory_difference(file, items, COMPARE_ALL, name) : NULL;
    if (!difference && manifest)
        difference = inventory_difference(manifest, items, COMPARE_FILES, name);
    return difference ? error_new(ERROR_SOURCE_CHANGED, "%s", difference) : NULL;
}

/* With the source gone, the target must be what was meant: by the options, or by an earlier run. */
static struct error *take_target_instead(const struct job *job,
                                         const struct promote_options *options, json_t *plan,
                                         json_t *earlier)
{
    g_autofree char *source = text_in(plan, "source"), *target = text_in(plan, "target");
    json_auto_t *items = NULL;
    TRY(job_take(job, target, &items));
    bool named = options->sha256 || options->manifest || options->size;
    if (json_array_size(items) == 0 || (!named && !earlier))
        return error_new(
            ERROR_SOURCE_CHANGED, "%s does not exist%s", source,
            json_array_size(items)
                ? ", and without --sha256 or --manifest nothing tells that the target is it"
                : "");
    TRY(error_wrap(check_version(options, items, target), "%s is gone, and the target is not it",
                   source));
    g_autofree char *difference =
        named ? NULL
              : inventory_difference(json_object_get(earlier, "items"), items, COMPARE_ALL, target);
    if (difference)
        return error_new(ERROR_CONFLICT, "%s is gone, and the target is not it: %s", source,
                         difference);
    put_packed(plan, "{sO sb}", "items", items, "gone", true);
    json_object_del(plan, "after");
    return NULL;
}

/* Sets *unfinished if an earlier run has applied this very promotion, and is not done. */
static struct error *capture(struct job *job, const struct promote_options *options, json_t *plan,
                             const char *key, bool *unfinished)
{
    g_autofree char *source = text_in(plan, "source"), *target = text_in(plan, "target");
    json_auto_t *operation = NULL, *items = NULL, *present = NULL;
    json_t *request = json_pack("{ss ss}", "op", "operation-get", "key", key);
    AUTO_ERROR *state = job_send(job, &job->home, request, &operation);
    if (!number_in(operation, "id") && !error_is(state, ERROR_NOT_FOUND))
        return g_steal_pointer(&state);
    g_autofree char *text = text_in(operation, "plan"), *outcome = text_in(operation, "outcome");
    json_auto_t *earlier = text ? json_loads(text, 0, NULL) : NULL;
    json_t *before = json_object_get(earlier, "items");
    bool is_open = earlier && g_strcmp0(outcome, OUTCOME_DONE) != 0;
    if (is_open)
        TRY(job_take(job, target, &present));
    g_autofree char *missing = inventory_difference(before, present, COMPARE_ALL, target);
    TRY(job_take(job, source, &items));
    g_autofree char *change = inventory_difference(before, items, COMPARE_REST, source);
    /* An interrupted promotion may have deleted any part of its source. */
    bool goes_on = is_open && !missing && !change;
    *unfinished = goes_on && json_object_get(operation, "applied");
    if (*unfinished)
        field_put_number(plan, "placed_by",
                         json_object_get(operation, "placed") ? number_in(operation, "id")
                                                              : number_in(earlier, "placed_by"));
    if (json_array_size(items) == 0)
        return take_target_instead(job, options, plan, earlier);
    json_t *meant = goes_on && json_array_size(items) < json_array_size(before) ? before : items;
    json_object_set(plan, "items", meant);
    return check_version(options, meant, source);
}

/* A later run may see other mounts at the same paths. */
static struct error *note_names(struct job *job, json_t *plan, const char *source,
                                const char *target)
{
    AUTO_LOCATION from = {0};
    TRY(job_locate(job, target, &job->home));
    error_free(job_locate(job, source, &from));
    field_put_text(plan, "source", source);
    field_put_text(plan, "source_inside", from.inside);
    field_put_text(plan, "target", target);
    field_put_text(plan, "target_inside", job->home.inside);
    return NULL;
}

struct error *promotion_plan(struct job *job, const struct promote_options *options,
                             const char *source, const char *target, json_t **result)
{
    json_t *plan = *result = json_pack("{sI sb sb}", "began", clock_wall(), "keep", options->keep,
                                       "replace", options->replace || options->replace_sha256);
    g_autofree char *after = options->after ? path_resolve_parent(options->after) : NULL;
    TRY(note_names(job, plan, source, target));
    /* Two containers may see different directories under one path. */
    const char *top = job->home.top_inside;
    g_autofree char *pair = g_strconcat(source, "\n", target, *top ? "\n" : "", top, NULL);
    TRY(check_names_apart(job, source, target, options->keep));
    if (after && !options->keep)
        TRY(check_names_apart(job, source, after, false));
    field_put_text(plan, "after", after);
    field_put_flag(plan, "assume_closed", options->assume_closed);
    TRY(put_hash(plan, "replace_hash", options->replace_sha256));
    struct sha256 key = sha256_of(pair, strlen(pair));
    bool unfinished = false;
    TRY(aside_recover(job, source, NULL));
    TRY(capture(job, options, plan, key.hex, &unfinished));
    job->applied = unfinished;
    json_auto_t *reply = NULL;
    json_t *request = json_pack("{ss ss sO}", "op", "operation-new", "key", key.hex, "plan", plan);
    TRY(job_send(job, &job->home, request, &reply));
    job->id = number_in(reply, "id");
    return unfinished ? promotion_count_as_applied(job) : NULL;
}
