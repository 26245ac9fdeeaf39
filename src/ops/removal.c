#include "ops/removal.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "ops/aside.h"
#include "ops/deletion.h"

struct error *verify_copy(const struct job *job, const struct location *copy, json_t *items,
                          int64_t since)
{
    json_t *request = json_pack("{ss sO sI}", "op", "verify", "files", items, "since", since);
    field_put_text(request, "path", copy->inside);
    return job_send(job, copy->control, request, NULL);
}

struct error *await_safe_copy(const struct job *job, struct tree copy, bool partial)
{
    for (unsigned round = 0;; round++) {
        json_auto_t *found = NULL;
        AUTO_LOCATION location = {0};
        TRY(location_find(copy.path, &location));
        TRY(inventory_take(copy.path, &found));
        g_autofree char *difference =
            partial ? inventory_difference(found, copy.items, COMPARE_REST, copy.path)
                    : inventory_difference(copy.items, found, COMPARE_ALL, copy.path);
        if (!difference)
            return verify_copy(job, &location, copy.items, clock_wall());
        if (clock_steady() >= job->deadline)
            return error_new(ERROR_TIMED_OUT, "still waiting for %s", difference);
        if (round == 5)
            log_say(LOG_NOTICE, "waiting for %s", difference);
        g_usleep(CLAMP(job->deadline - clock_steady(), 0, MIN(clock_backoff(round), 2 * SECOND)) /
                 1000);
    }
}

void batch_add(json_t *items, const char *op, const char *path, const char *to)
{
    json_t *item = json_pack("{ss sb sb}", "op", op, "recursive", true, "exact", true);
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

static struct error *remove_after(struct job *job, const char *file, const char *after,
                                  bool assume_closed)
{
    json_auto_t *items = NULL;
    bool resumed = false;
    TRY(job_start(job, after));
    TRY(check_names_apart(job, file, after, false));
    TRY(aside_recover(job, file, &resumed));
    TRY(inventory_take(file, &items));
    if (json_array_size(items) == 0)
        return await_deletion(job, file);
    struct deletion deletion = {file, {after, items}, .assume_closed = assume_closed};
    TRY(await_safe_copy(job, deletion.copy, resumed));
    return error_wrap(delete_source(job, &deletion), "remove %s", file);
}

struct error *run_remove(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    g_autofree char *after = NULL;
    gboolean assume_closed = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("after", after, "The copy, on a stagefs mount", "PATH"),
        ASSUME_CLOSED_OPTION(assume_closed),
        WAITING_OPTIONS(job),
        {0}};
    TRY(command_parse(command, words, options, NULL, 1, 1, &rest));
    if (!after)
        return error_new(ERROR_USAGE, "usage: stagefs remove FILE --after PATH");
    g_autofree char *file = path_resolve_parent(rest[0]), *copy = path_resolve_parent(after);
    return job_report(&job, remove_after(&job, file, copy, assume_closed));
}
