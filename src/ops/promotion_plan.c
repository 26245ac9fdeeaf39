#include "ops/promotion_plan.h"

#include <string.h>

#include "base/io.h"
#include "base/path.h"
#include "journal/operations.h"
#include "ops/aside.h"
#include "ops/job_transfer.h"
#include "ops/origin.h"
#include "ops/promotion.h"
#include "ops/promotion_source.h"

struct error *promotion_read_manifest(const char *file, json_t **manifest)
{
    g_autofree char *text = NULL;
    if (!file)
        return NULL;
    TRY(io_read_typed_up_to(file, 128 * MIB, &text));
    return error_wrap(inventory_parse_manifest(text, manifest), "%s", file);
}

/* Looks no name up on the mount, and so takes none there for a symbolic link. */
static struct error *locate_blindly(const struct job *job, const char *path,
                                    struct location *location)
{
    for (const char *slash = path; *path == '/' && slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *above = g_strndup(path, slash + 1 - path);
        TRY(job_locate_any(job, above, location));
        if (location->inside) {
            g_autofree char *inside = location->inside;
            location->inside = path_join(inside, slash + 1);
            return NULL;
        }
    }
    return job_locate(job, path, location);
}

/* A later run may see other mounts at the same paths, or this one at another. The first path that
 * is noted gives the job its home. */
static struct error *note_name(struct job *job, json_t *plan, const char *key, const char *path)
{
    AUTO_LOCATION location = {0};
    g_autofree char *inside = g_strconcat(key, "_inside", NULL),
                    *at_home = g_strconcat(key, "_at_home", NULL);
    struct error *error = (job->blind ? locate_blindly : job_locate)(job, path, &location);
    TRY(job->home.inside ? error_ignore(error, ERROR_NOT_MOUNTED) : error);
    if (!job->home.inside)
        location_copy(&job->home, &location);
    field_put_text(plan, key, path);
    field_put_text(plan, inside, location.inside);
    field_put_flag(plan, at_home, g_strcmp0(location.daemon, job->home.daemon) == 0);
    return NULL;
}

static struct error *note_names(struct job *job, json_t *plan, const char *source,
                                const char *target, const char *after)
{
    location_clear(&job->home);
    TRY(note_name(job, plan, "target", target));
    TRY(note_name(job, plan, "source", source));
    if (after)
        TRY(note_name(job, plan, "after", after));
    if (after && !plan_is_on_volume(plan, "after"))
        return error_new(ERROR_NOT_MOUNTED, "%s is not on a stagefs mount", after);
    if (!plan_is_on_volume(plan, "source"))
        json_object_set_new(plan, "origin", origin_of(source));
    return NULL;
}

static struct error *note_options(json_t *plan, const struct promote_options *options)
{
    json_auto_t *expected = NULL;
    TRY(promotion_expect(options->sha256, options->size, options->mtime, options->manifest,
                         &expected));
    put_packed(plan, "{sO sb sb si}", "expected", expected, "keep", options->keep, "replace",
               options->replace || options->replace_sha256, "umask", (int)io_umask());
    field_put_flag(plan, "assume_closed", options->assume_closed);
    field_put_flag(plan, "spares_directory", options->spares_directory);
    return promotion_put_hash(plan, "replace_hash", options->replace_sha256);
}

/* Equal for two commands that ask for the same, once all of that is in the plan. */
static void note_wish(json_t *plan)
{
    json_auto_t *wish = json_copy(plan);
    json_object_del(wish, "origin");
    char *text = json_dumps(wish, JSON_COMPACT | JSON_SORT_KEYS);
    field_put_hash(plan, "wish", sha256_of(text, strlen(text)).hex);
    free(text);
}

/* Two containers may see different directories under one path. */
static struct sha256 key_of(const struct job *job, const char *source, const char *target)
{
    const char *top = job->home.top_inside;
    g_autofree char *pair = g_strconcat(source, "\n", target, *top ? "\n" : "", top, NULL);
    return sha256_of(pair, strlen(pair));
}

static bool may_glance(const struct job *job, json_t *plan)
{
    return !job->blind || !plan_is_on_volume(plan, "source");
}

/* Whether a process is at work on this very promotion. A second one would send it all again. */
static bool is_under_way(const struct job *job, json_t *plan, json_t *operation, json_t *theirs)
{
    g_autofree char *source = text_in(plan, "source");
    json_auto_t *glance = NULL;
    if (!has_word(theirs, "wish", word_in(plan, "wish")) || flag_in(operation, "foreign") ||
        flag_in(operation, "superseded") || !may_glance(job, plan) ||
        origin_find(json_object_get(theirs, "origin"), source) != ORIGIN_HERE ||
        !promotion_is_at_work(job, number_in(operation, "id")))
        return false;
    AUTO_ERROR *error = job_glance(job, source, &glance);
    return !error &&
           glance_matches(json_object_get(theirs, "items"), glance, !flag_in(operation, "applied"));
}

/* Hashing may take long, so until then the sizes, times and inodes say which version is meant. */
static struct error *take_glance(const struct job *job, json_t *plan, const char *source)
{
    json_auto_t *glance = NULL;
    field_put_flag(plan, "unhashed", true);
    field_put_flag(plan, "blind", job->blind);
    if (!may_glance(job, plan))
        return NULL;
    TRY(aside_recover(job, source, NULL));
    TRY(job_glance(job, source, &glance));
    json_object_set(plan, "items", glance);
    return NULL;
}

static struct error *store_plan(struct job *job, json_t *plan, const char *key)
{
    json_auto_t *reply = NULL;
    json_t *request = json_pack("{ss ss sO}", "op", "operation-new", "key", key, "plan", plan);
    job_reach(job, JOB_LOCATED);
    TRY(job_send(job, &job->home, request, &reply));
    job->id = number_in(reply, "id");
    return job->applied ? job_record(job, OUTCOME_PUBLISHED, NULL, NULL) : NULL;
}

struct error *promotion_plan(struct job *job, const struct promote_options *options,
                             const char *source, const char *target, json_t **result)
{
    json_auto_t *operation = NULL, *latest = NULL;
    json_t *plan = *result = json_object();
    TRY(note_options(plan, options));
    TRY(note_names(job, plan, source, target, options->after));
    if (!plan_is_on_volume(plan, "source"))
        job_reach(job, JOB_LOCATED);
    note_wish(plan);
    struct sha256 key = key_of(job, source, target);
    TRY(promotion_find(job, 0, key.hex, &operation, &latest));
    if (is_under_way(job, plan, operation, latest)) {
        json_decref(plan);
        *result = g_steal_pointer(&latest);
        job->id = number_in(operation, "id");
        return NULL;
    }
    put_packed(plan, "{sI sI}", "began", clock_wall(), "earlier", number_in(operation, "id"));
    TRY(job->reached ? take_glance(job, plan, source) : promotion_take_source(job, plan));
    return store_plan(job, plan, key.hex);
}
