#include "cli/promotion.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"

static struct error *verify(const struct job *job, const char *path, json_t *items, int64_t since)
{
    json_t *request = request_at_path("verify");
    json_object_set(request, "files", items);
    field_put_number(request, "since", since);
    return job_call(job, path, request, NULL);
}

struct error *await_safe_copy(const struct job *job, const char *path, json_t *items)
{
    g_autofree char *root = NULL;
    TRY(find_mount(path, &root, NULL));
    for (unsigned round = 0;; round++) {
        json_auto_t *found = NULL;
        TRY(inventory_take(path, &found));
        g_autofree char *difference = inventory_difference(items, found, COMPARE_ALL, path);
        if (!difference)
            return verify(job, path, items, clock_wall());
        if (clock_steady() >= job->deadline)
            return error_new(ERROR_RETRYABLE, ETIMEDOUT, "still waiting for %s", difference);
        if (round == 5)
            log_say(LOG_NOTICE, "waiting for %s", difference);
        g_usleep(CLAMP(job->deadline - clock_steady(), 0, MIN(clock_backoff(round), 2 * SECOND)) /
                 1000);
    }
}

static void add_item(json_t *items, const char *op, const char *path, const char *to)
{
    json_t *item = json_pack("{ss sb}", "op", op, "recursive", true);
    field_put_text(item, "path", path);
    field_put_text(item, "to", to);
    json_array_append_new(items, item);
}

/* Takes the items. */
static json_t *batch_request(const char *kind, const char *about, json_t *items)
{
    json_t *request = request_at_path("batch");
    json_object_update_new(request,
                           json_pack("{ss so sb}", "kind", kind, "items", items, "fresh", true));
    field_put_text(request, "about", about);
    return request;
}

struct error *delete_source(const struct job *job, const char *source, json_t *items)
{
    json_auto_t *left = NULL, *reply = NULL;
    TRY(inventory_take(source, &left));
    g_autofree char *difference = inventory_difference(items, left, COMPARE_REST, source),
                    *root = NULL, *inside = NULL;
    if (difference)
        return error_new(ERROR_CONFLICT, ESTALE, "the source has changed, so it stays: %s",
                         difference);
    AUTO_ERROR *elsewhere = find_mount(source, &root, &inside);
    if (elsewhere || json_array_size(left) == 0)
        return inventory_delete(left, source);
    json_t *batch = json_array();
    inventory_add_conditions(left, inside, "source", batch);
    add_item(batch, "remove", inside, NULL);
    TRY(job_call(job, root, batch_request("remove", inside, batch), &reply));
    return job_call(job, root, request_about("operation-await", number_in(reply, "id")), NULL);
}

struct promotion {
    struct job *job;
    json_t *plan, *items;
    char *source, *target;
    char *root, *inside; /* of the target */
};

static struct error *check_replacement(const struct promotion *promotion, json_t *present,
                                       const char *difference)
{
    g_autofree char *expected = text_in(promotion->plan, "replace_hash"),
                    *found = text_in(json_array_get(present, 0), "hash");
    if (expected && g_strcmp0(expected, found) != 0)
        return error_new(ERROR_CONFLICT, EEXIST,
                         "%s is not what it may replace: expected %s, found %s", promotion->target,
                         expected, found ? found : "no file");
    if (json_array_size(present) > 0 && !json_is_true(json_object_get(promotion->plan, "replace")))
        return error_new(ERROR_CONFLICT, EEXIST,
                         "the target exists, and only --replace replaces it: %s", difference);
    return NULL;
}

static struct error *move_in(const struct promotion *promotion, json_t *present, const char *op,
                             const char *from)
{
    json_t *batch = json_array();
    g_autofree char *parent = path_parent(promotion->inside);
    inventory_add_conditions(promotion->items, from, "strict", batch);
    inventory_add_conditions(present, promotion->inside, NULL, batch);
    add_item(batch, json_array_size(present) ? "remove" : "absent", promotion->inside, NULL);
    add_item(batch, "mkdir", parent, NULL);
    add_item(batch, op, from, promotion->inside);
    json_t *request = batch_request("promote", promotion->inside, batch);
    field_put_number(request, "id", promotion->job->id);
    field_put_text(request, "key", promotion->source);
    return job_call(promotion->job, promotion->root, request, NULL);
}

/* The copy is made in a temporary clone, so that nobody sees it half done. */
static struct error *import(const struct promotion *promotion, json_t *present)
{
    AUTO_CHANNEL holder;
    json_auto_t *clone = NULL;
    TRY(begin_temporary(promotion->root, true, &holder, &clone));
    g_autofree char *location = text_in(clone, "clone"), *scratch = path_join(location, "item");
    g_autofree char *path = path_join(promotion->root, scratch);
    struct error *error = inventory_copy(promotion->items, promotion->source, path);
    if (error_is(error, ERROR_ABSENT))
        *error = (struct error){ERROR_CONFLICT, ESTALE, error->message};
    error = error ? error : move_in(promotion, present, "copy", scratch);
    end_temporary(&holder);
    return error && error->errnum == ESTALE ? error_wrap(error, "%s has changed", promotion->source)
                                            : error;
}

/* Sets *moved if the source has gone with it. */
static struct error *place_target(const struct promotion *promotion, bool *moved)
{
    json_auto_t *present = NULL;
    TRY(inventory_take(promotion->target, &present));
    g_autofree char *difference =
        inventory_difference(promotion->items, present, COMPARE_ALL, promotion->target);
    if (!difference)
        return NULL;
    TRY(check_replacement(promotion, present, difference));
    g_autofree char *root = NULL, *inside = NULL;
    error_free(find_mount(promotion->source, &root, &inside));
    if (g_strcmp0(root, promotion->root) != 0)
        return import(promotion, present);
    *moved = !json_is_true(json_object_get(promotion->plan, "keep"));
    return move_in(promotion, present, *moved ? "rename" : "copy", inside);
}

static struct error *run_steps(const struct promotion *promotion, bool applied)
{
    const struct job *job = promotion->job;
    g_autofree char *after = text_in(promotion->plan, "after"), *root = NULL;
    bool moved = false;
    if (after && !applied)
        TRY(await_safe_copy(job, after, promotion->items));
    if (!applied)
        TRY(place_target(promotion, &moved));
    /* A file that has the source's name after the move is another one. */
    error_free(applied ? find_mount(promotion->source, &root, NULL) : NULL);
    moved |= g_strcmp0(root, promotion->root) == 0;
    TRY(verify(job, promotion->target, promotion->items, number_in(promotion->plan, "began")));
    if (moved || json_is_true(json_object_get(promotion->plan, "keep")))
        return NULL;
    return delete_source(job, promotion->source, promotion->items);
}

/* Only one process at a time works on a promotion. A socket's name is a lock that ends with it. */
static struct error *take_turn(const struct job *job, const char *root, int *lock)
{
    g_autofree char *name = g_strdup_printf("stagefs-promotion-%.16s-%" PRId64,
                                            sha256_of(root, strlen(root)).hex, job->id);
    for (;;) {
        AUTO_ERROR *taken = channel_listen(name, lock);
        if (!taken || taken->errnum != EADDRINUSE)
            return g_steal_pointer(&taken);
        close(*lock);
        *lock = -1;
        if (clock_steady() >= job->deadline)
            return error_new(ERROR_RETRYABLE, ETIMEDOUT, "another process is still working on it");
        g_usleep(50000);
    }
}

struct error *promotion_run(struct job *job, json_t *plan)
{
    g_autofree char *source = text_in(plan, "source"), *target = text_in(plan, "target"),
                    *root = NULL, *inside = NULL;
    json_auto_t *state = NULL;
    AUTO_CLOSE int lock = -1;
    TRY(find_mount(target, &root, &inside));
    TRY(take_turn(job, root, &lock));
    AUTO_ERROR *asking = job_call(job, root, request_about("operation-get", job->id), &state);
    if (!number_in(state, "id"))
        return g_steal_pointer(&asking);
    if (g_strcmp0(json_string_value(json_object_get(state, "outcome")), "done") == 0)
        return NULL;
    struct promotion promotion = {job,  plan,  json_object_get(plan, "items"), source, target,
                                  root, inside};
    struct error *error = run_steps(&promotion, json_object_get(state, "applied"));
    json_t *end = request_about("operation-end", job->id);
    field_put_text(end, "outcome", outcome_of(error));
    field_put_text(end, "cause", error ? error->message : NULL);
    return error_first(error, job_call(job, root, end, NULL));
}

struct error *promotion_resume(struct job *job, json_t *operation)
{
    g_autofree char *text = text_in(operation, "plan");
    json_auto_t *plan = json_loads(text, 0, NULL);
    return plan ? promotion_run(job, plan)
                : error_new(ERROR_DAMAGED, EIO, "the journal's plan for it is damaged");
}
