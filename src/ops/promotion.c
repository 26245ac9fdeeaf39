#include "ops/promotion.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "ops/lock.h"
#include "ops/origin.h"
#include "ops/outcomes.h"
#include "ops/promotion_source.h"
#include "ops/promotion_steps.h"

#define LOOK_INTERVAL (500 * MILLISECOND)

static struct error *lock_promotion(const struct job *job, int64_t id, int64_t deadline,
                                    struct hold **lock)
{
    AUTO_JOB step = job_new_step(job);
    g_autofree char *name = g_strdup_printf("promotion %" PRId64, id);
    step.deadline = deadline;
    return lock_on_volume(&step, &job->home, name, lock);
}

bool promotion_is_at_work(const struct job *job, int64_t id)
{
    AUTO_HOLD *lock = NULL;
    AUTO_ERROR *error = lock_promotion(job, id, 0, &lock);
    return error_is(error, ERROR_TIMED_OUT);
}

/* Of another process's work, only what it sends to the store can be seen. */
static void show_other_process(const struct job *job, int64_t *sent_before)
{
    json_auto_t *reply = NULL;
    error_free(job_send(job, &job->home, request_new("status"), &reply));
    int64_t sent = number_in(json_object_get(reply, "status"), "bytes_sent");
    *sent_before = MIN(*sent_before, sent);
    job->show("sending in the background", sent - *sent_before, 0);
}

static struct error *await_turn(struct job *job, struct hold **lock)
{
    int64_t end = job->no_wait ? 0 : job_end_of_idling(job), sent_before = INT64_MAX;
    struct error *error = lock_promotion(job, job->id, 0, lock);
    job_reach(job, JOB_HAS_ID);
    while (error_is(error, ERROR_TIMED_OUT) && clock_steady() < end) {
        error_free(error);
        if (job->show)
            show_other_process(job, &sent_before);
        int64_t next = job->show ? MIN(end, clock_steady() + LOOK_INTERVAL) : end;
        error = lock_promotion(job, job->id, next, lock);
    }
    if (job->show)
        job->show(NULL, 0, 0);
    return error;
}

/* The volume may be mounted at another path by now, or be reached without a mount. */
static void move_names_home(const struct location *home, json_t *plan)
{
    static const char *const keys[][3] = {{"source", "source_inside", "source_at_home"},
                                          {"target", "target_inside", "target_at_home"},
                                          {"after", "after_inside", "after_at_home"}};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        g_autofree char *inside = flag_in(plan, keys[i][2]) ? text_in(plan, keys[i][1]) : NULL;
        g_autofree char *path = inside ? location_of_path(home, inside) : NULL;
        field_put_text(plan, keys[i][0], path);
    }
}

struct error *promotion_run(struct job *job, json_t *plan)
{
    json_auto_t *state = NULL;
    AUTO_HOLD *lock = NULL;
    AUTO_ERROR *busy = await_turn(job, &lock);
    AUTO_ERROR *so_far = job_look_up(job, &state);
    if (state && !error_is(so_far, ERROR_RETRYABLE))
        return g_steal_pointer(&so_far);
    if (state && error_is(busy, ERROR_TIMED_OUT))
        return job->no_wait
                   ? NULL
                   : error_wrap(g_steal_pointer(&so_far), "another process is still working on it");
    if (!state || busy)
        return error_reclassify(error_copy(state ? busy : so_far), ERROR_RETRYABLE);
    /* The process before may have hashed the source. */
    json_auto_t *stored = flag_in(plan, "unhashed") ? plan_of(state) : NULL;
    plan_take_fingerprint(plan, stored);
    return promotion_take_steps(job, plan, state);
}

bool operation_is_promotion(json_t *operation)
{
    g_autofree char *text = text_in(operation, "plan");
    return text != NULL;
}

struct error *promotion_check_heir(const struct job *job, json_t *operation)
{
    json_auto_t *plan = plan_of(operation);
    g_autofree char *source = text_in(plan, "source");
    if (flag_in(operation, "foreign"))
        return error_new(
            ERROR_RETRYABLE,
            "only the user who began it can take it up: run stagefs wait as that user");
    if (!source)
        return error_new(ERROR_DAMAGED, "the journal's plan for it is damaged");
    if (flag_in(plan, "confined") && !*job->home.top_inside)
        return error_new(
            ERROR_RETRYABLE,
            "it was begun where only a part of the mount is in sight: run stagefs wait there");
    if (origin_find(json_object_get(plan, "origin"), source) == ORIGIN_ELSEWHERE)
        return error_new(ERROR_RETRYABLE,
                         "it was begun where %s is on another filesystem: mount that as before, or "
                         "run stagefs wait there",
                         source);
    return NULL;
}

/* Waits for the process that is at work, if there is one, and for the store. */
static struct error *look_on(struct job *job, const struct error *refusal)
{
    json_auto_t *state = NULL;
    AUTO_HOLD *lock = NULL;
    AUTO_ERROR *busy = await_turn(job, &lock);
    hold_release(&lock);
    if (job->applied)
        error_free(job_await(job));
    struct error *so_far = job_look_up(job, &state);
    if (!error_is(so_far, ERROR_RETRYABLE) || error_is(busy, ERROR_TIMED_OUT))
        return so_far;
    return error_reword(so_far, "%s; %s", so_far->message, refusal->message);
}

struct error *promotion_resume(struct job *job, json_t *operation)
{
    if (!operation_is_promotion(operation))
        return job_await(job);
    AUTO_ERROR *refusal = promotion_check_heir(job, operation);
    if (refusal)
        return look_on(job, refusal);
    json_auto_t *plan = plan_of(operation);
    move_names_home(&job->home, plan);
    if (json_object_get(plan, "umask")) /* for the parents that it makes */
        umask(number_in(plan, "umask") & ACCESSPERMS);
    return promotion_run(job, plan);
}
