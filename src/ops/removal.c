#include "ops/removal.h"

#include "base/clock.h"
#include "base/log.h"
#include "ops/aside.h"
#include "ops/deletion.h"
#include "ops/job_transfer.h"

struct error *verify_copy(const struct job *job, const struct location *copy, json_t *items,
                          int64_t since)
{
    json_t *request = request_at("prove-stored", copy->inside);
    put_packed(request, "{sO sI}", "files", items, "since", since);
    return job_send(job, copy, request, NULL);
}

/* A promotion's lock keeps its mount busy, so it pauses in the daemon, where an unmount ends it. */
static struct error *pause_job(const struct job *job, int64_t time)
{
    time = CLAMP(job_end_of_idling(job) - clock_steady(), 0, MIN(time, 2 * SECOND));
    if (job->id)
        return job_send(job, &job->home, json_pack("{ss sI}", "op", "pause", "time", time), NULL);
    clock_sleep(time);
    return NULL;
}

/* *seen is the source's latest inventory, so that one which was only touched is hashed once. */
static struct error *check_source(const struct job *job, struct tree source, json_t **seen)
{
    json_auto_t *earlier = g_steal_pointer(seen);
    TRY(job_retake(job, source.path, earlier ? earlier : source.items, seen));
    g_autofree char *difference =
        inventory_difference(source.items, *seen, COMPARE_ALL, source.path);
    return difference ? error_new(ERROR_SOURCE_CHANGED, "%s", difference) : NULL;
}

struct error *await_safe_copy(const struct job *job, struct tree copy, const char *source,
                              bool partial)
{
    json_auto_t *seen = NULL;
    for (unsigned round = 0;; round++) {
        json_auto_t *found = NULL;
        AUTO_LOCATION location = {0};
        TRY(job_locate(job, copy.path, &location));
        TRY(job_take(job, copy.path, &found));
        g_autofree char *difference =
            partial ? inventory_difference(found, copy.items, COMPARE_REST, copy.path)
                    : inventory_difference(copy.items, found, COMPARE_ALL, copy.path);
        if (!difference)
            return verify_copy(job, &location, copy.items, clock_wall());
        if (source)
            TRY(check_source(job, (struct tree){source, copy.items}, &seen));
        if (clock_steady() >= job_end_of_idling(job))
            return error_new(ERROR_TIMED_OUT, "still waiting for %s", difference);
        if (round == 5)
            log_say(LOG_NOTICE, "waiting for %s", difference);
        TRY(pause_job(job, clock_backoff(round)));
    }
}

void batch_add(json_t *items, const char *op, const char *path, const char *to)
{
    json_t *item =
        put_packed(list_add(items), "{ss sb sb}", "op", op, "recursive", true, "exact", true);
    field_put_text(item, "path", path);
    field_put_text(item, "to", to);
}

json_t *batch_request(const char *kind, const char *about, json_t *items)
{
    json_t *request =
        json_pack("{ss ss so sb}", "op", "batch", "kind", kind, "items", items, "fresh", true);
    field_put_text(request, "about", about);
    return request;
}

struct error *remove_after(struct job *job, const char *file, const char *after, bool assume_closed)
{
    json_auto_t *items = NULL;
    bool resumed = false;
    TRY(check_names_apart(job, file, after, false));
    TRY(aside_recover(job, file, &resumed));
    TRY(job_take(job, file, &items));
    if (json_array_size(items) == 0)
        return await_deletion(job, file);
    struct deletion deletion = {file, {after, items}, .assume_closed = assume_closed};
    TRY(await_safe_copy(job, deletion.copy, file, resumed));
    return error_wrap(delete_source(job, &deletion), "remove %s", file);
}
