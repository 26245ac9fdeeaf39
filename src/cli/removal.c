#include "cli/removal.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"

struct error *verify_copy(const struct job *job, const struct location *copy, json_t *items,
                          int64_t since)
{
    json_t *request = json_pack("{ss sO sI}", "op", "verify", "files", items, "since", since);
    field_put_text(request, "path", copy->inside);
    return job_send(job, copy->control, request, NULL);
}

struct error *await_safe_copy(const struct job *job, struct tree copy)
{
    for (unsigned round = 0;; round++) {
        json_auto_t *found = NULL;
        AUTO_LOCATION location = {0};
        TRY(location_find(copy.path, &location));
        TRY(inventory_take(copy.path, &found));
        g_autofree char *difference =
            inventory_difference(copy.items, found, COMPARE_ALL, copy.path);
        if (!difference)
            return verify_copy(job, &location, copy.items, clock_wall());
        if (clock_steady() >= job->deadline)
            return error_new(ERROR_RETRYABLE, ETIMEDOUT, "still waiting for %s", difference);
        if (round == 5)
            log_say(LOG_NOTICE, "waiting for %s", difference);
        g_usleep(CLAMP(job->deadline - clock_steady(), 0, MIN(clock_backoff(round), 2 * SECOND)) /
                 1000);
    }
}

void batch_add(json_t *items, const char *op, const char *path, const char *to)
{
    json_t *item = json_pack("{ss sb}", "op", op, "recursive", true);
    field_put_text(item, "path", path);
    field_put_text(item, "to", to);
    json_array_append_new(items, item);
}

json_t *batch_request(const char *kind, const char *about, json_t *items)
{
    json_t *request = request_at_path("batch");
    json_object_del(request, "path");
    json_object_update_new(request,
                           json_pack("{ss so sb}", "kind", kind, "items", items, "fresh", true));
    field_put_text(request, "about", about);
    return request;
}

/* Names the latest deletion of a path among the operations of its mount. */
static void put_deletion_key(json_t *request, const char *field, const struct location *source)
{
    g_autofree char *key = g_strconcat("remove /", source->inside, NULL);
    field_put_text(request, field, key);
}

struct error *await_deletion(struct job *job, const char *source)
{
    AUTO_LOCATION location = {0};
    json_auto_t *operation = NULL;
    AUTO_ERROR *error = location_find(source, &location);
    if (error)
        return error->errnum == ENODEV ? NULL : g_steal_pointer(&error);
    json_t *request = request_about("operation-await", 0);
    put_deletion_key(request, "key", &location);
    error = job_send(job, location.control, request, &operation);
    job->id = number_in(operation, "id");
    job->applied = job->id != 0;
    return !job->id && error && error->errnum == ENOENT ? NULL : g_steal_pointer(&error);
}

/* A copy in the same tree is a condition too. Otherwise two commands could each delete the other's
 * proof, or a follower could vouch with a file that its writer has deleted. */
static struct error *delete_on_mount(struct job *job, const struct location *source, json_t *left,
                                     const struct tree *copy)
{
    AUTO_LOCATION proof = {0};
    if (copy)
        TRY(location_find(copy->path, &proof));
    json_t *batch = json_array();
    inventory_add_conditions(left, source->inside, "source", batch);
    if (copy) {
        size_t top = json_array_size(batch);
        inventory_add_conditions(copy->items, proof.inside, NULL, batch);
        json_object_del(json_array_get(batch, top), "count"); /* it may have gained files */
    }
    batch_add(batch, "remove", source->inside, NULL);
    json_t *request = batch_request("remove", source->inside, batch);
    put_deletion_key(request, "name", source);
    TRY(job_apply_on(job, source->control, request, NULL));
    return job_await(job);
}

struct error *delete_source(struct job *job, const char *source, struct tree copy)
{
    json_auto_t *left = NULL;
    TRY(inventory_take(source, &left));
    if (json_array_size(left) == 0)
        return await_deletion(job, source);
    g_autofree char *difference = inventory_difference(copy.items, left, COMPARE_REST, source);
    if (difference)
        return error_new(ERROR_CONFLICT, ESTALE, "%s", difference);
    bool one_tree = false;
    TRY(check_apart(job, (struct tree){source, left}, copy, &one_tree));
    AUTO_LOCATION location = {0};
    AUTO_ERROR *elsewhere = location_find(source, &location);
    if (!elsewhere)
        return delete_on_mount(job, &location, left, one_tree ? &copy : NULL);
    return elsewhere->errnum == ENODEV ? inventory_delete(left, source, &job->applied)
                                       : g_steal_pointer(&elsewhere);
}

static struct error *remove_after(struct job *job, const char *file, const char *after)
{
    json_auto_t *items = NULL;
    TRY(job_start(job, after));
    TRY(check_names_apart(job, file, after, false));
    TRY(inventory_take(file, &items));
    if (json_array_size(items) == 0)
        return await_deletion(job, file);
    TRY(await_safe_copy(job, (struct tree){after, items}));
    return error_wrap(delete_source(job, file, (struct tree){after, items}), "remove %s", file);
}

struct error *run_remove(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    g_autofree char *after = NULL;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("after", after, "The copy, on a stagefs mount", "PATH"),
        WAITING_OPTIONS(job),
        {0}};
    TRY(command_parse(command, words, options, NULL, 1, 1, &rest));
    if (!after)
        return error_new(ERROR_USAGE, EINVAL, "usage: stagefs remove FILE --after PATH");
    g_autofree char *file = path_resolve_parent(rest[0]), *copy = path_resolve_parent(after);
    return job_report(&job, remove_after(&job, file, copy));
}
