#include "ops/promotion_steps.h"

#include "base/path.h"
#include "journal/clones.h"
#include "journal/operations.h"
#include "ops/aside.h"
#include "ops/deletion.h"
#include "ops/job_transfer.h"
#include "ops/origin.h"
#include "ops/promotion_source.h"
#include "ops/removal.h"
#include "ops/writers.h"
#include "store/store.h"

struct promotion {
    struct job *job;
    json_t *plan, *items;
    char *source, *target;
    struct location from, to; /* `from` is empty for a source on another filesystem */
    bool placed;              /* its own batch has put the target there */
    bool has_old_cause;       /* the journal tells why an earlier try has stopped */
    bool out_of_reach; /* the source's filesystem is no more, so its path is another file's */
};

static void promotion_clear(struct promotion *promotion)
{
    g_free(promotion->source);
    g_free(promotion->target);
    location_clear(&promotion->from);
    location_clear(&promotion->to);
}

static bool is_within_mount(const struct promotion *promotion)
{
    return g_strcmp0(promotion->from.daemon, promotion->to.daemon) == 0;
}

/* Whether the source goes with the batch that places the target. One in a clone does not. */
static bool is_rename(const struct promotion *promotion)
{
    return is_within_mount(promotion) && !flag_in(promotion->plan, "keep") &&
           !g_str_has_prefix(promotion->from.inside, STORE_META "/tx-");
}

static struct error *find_as_planned(const struct promotion *promotion, const char *path,
                                     const char *key, struct location *location)
{
    g_autofree char *planned = text_in(promotion->plan, key);
    struct error *error = job_locate_any(promotion->job, path, location);
    if (error)
        return error_is(error, ERROR_DAEMON_DEAD) ? error_reclassify(error, ERROR_RETRYABLE)
                                                  : error;
    if (!planned || g_strcmp0(planned, location->inside) == 0)
        return NULL;
    if (location->inside && flag_in(promotion->plan, "blind"))
        return error_new(ERROR_PERMANENT,
                         "%s leads through a link or a mount that could not be seen at the start: "
                         "run the command again",
                         path);
    return error_new(ERROR_RETRYABLE, "%s is no longer /%s of its mount: mount that as before",
                     path, planned);
}

static struct error *find_ends(struct promotion *promotion)
{
    TRY(find_as_planned(promotion, promotion->target, "target_inside", &promotion->to));
    if (g_strcmp0(promotion->to.daemon, promotion->job->home.daemon) != 0)
        return error_new(ERROR_RETRYABLE,
                         "%s is no longer on the mount that has begun this: run stagefs wait where "
                         "it is",
                         promotion->target);
    return find_as_planned(promotion, promotion->source, "source_inside", &promotion->from);
}

static bool is_tree(json_t *inventory)
{
    return has_word(json_array_get(inventory, 0), "type", "directory");
}

static struct error *check_replacement(const struct promotion *promotion, json_t *present,
                                       const char *difference)
{
    g_autofree char *expected = text_in(promotion->plan, "replace_hash"),
                    *found = text_in(json_array_get(present, 0), "hash");
    if (flag_in(promotion->plan, "spares_directory") && is_tree(present) &&
        !is_tree(promotion->items))
        return error_new(ERROR_CONFLICT,
                         "/%s is a directory: name the file, or end the path with a slash",
                         promotion->to.inside);
    if (!*promotion->to.inside)
        return error_new(ERROR_CONFLICT, "the target is the volume's root: name a path below it");
    if (expected && g_strcmp0(expected, found) != 0)
        return error_new(ERROR_CONFLICT, "%s is not what it may replace: expected %s, found %s",
                         promotion->target, expected, found ? found : "no file");
    if (json_array_size(present) > 0 && !flag_in(promotion->plan, "replace"))
        return error_new(ERROR_CONFLICT, "the target exists, and only --replace replaces it: %s",
                         difference);
    return NULL;
}

static struct error *move_in(const struct promotion *promotion, json_t *present, const char *op,
                             const char *from)
{
    json_t *batch = json_array();
    g_autofree char *parent = path_parent(promotion->to.inside);
    inventory_add_conditions(promotion->items, from, "strict", batch);
    inventory_add_conditions(present, promotion->to.inside, NULL, batch);
    batch_add(batch, json_array_size(present) ? "remove" : "absent", promotion->to.inside, NULL);
    batch_add(batch, "mkdir", parent, NULL);
    batch_add(batch, op, from, promotion->to.inside);
    json_t *request = batch_request("promote", promotion->to.inside, batch);
    field_put_number(request, "id", promotion->job->id);
    field_put_text(request, "key", promotion->source);
    return job_apply(promotion->job, &promotion->to, request);
}

/* Refused before anything changes, an unfinished file never shows under its final name, and the
 * next run needs no --replace. The check that counts comes when the source is deleted. */
static struct error *refuse_open_source(const struct promotion *promotion)
{
    AUTO_ERROR *error =
        writers_check((struct tree){promotion->source, promotion->items}, promotion->source);
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

/* A cache that is full because the store is away will have room again. */
static struct error *explain_lack_of_room(const struct job *job, struct error *error)
{
    json_auto_t *reply = NULL;
    error_free(job_send(job, &job->home, request_new("status"), &reply));
    if (!*word_in(json_object_get(reply, "status"), "problem"))
        return error;
    AUTO_ERROR *obstacle = job_send(job, &job->home, request_about("operation-get", job->id), NULL);
    return obstacle ? error_reword(error_recode(error, ERROR_RETRYABLE),
                                   "the cache is full, and %s", obstacle->message)
                    : error;
}

/* The copy is made in a temporary clone, so that nobody sees it half done. */
static struct error *import(const struct promotion *promotion, json_t *present)
{
    AUTO_HOLD *holder = NULL;
    int64_t clone;
    if (promotion->has_old_cause)
        TRY(job_record(promotion->job, "retryable", NULL, NULL));
    TRY(temporary_clone_begin(promotion->job, &promotion->to, true, &holder, &clone));
    g_autofree char *location = clone_location(clone), *scratch = path_join(location, "item");
    g_autofree char *directory = location_of_clone(&promotion->to, clone),
                    *path = path_join(directory, "item");
    struct error *error = job_copy(promotion->job, promotion->items, promotion->source, path);
    if (error_is(error, ERROR_STORE_FULL))
        return explain_lack_of_room(promotion->job, error);
    if (error_is(error, ERROR_ABSENT))
        error_recode(error, ERROR_SOURCE_CHANGED);
    error = error ? error : move_in(promotion, present, "copy", scratch);
    return error_is(error, ERROR_SOURCE_CHANGED)
               ? error_wrap(error, "%s has changed", promotion->source)
               : error;
}

/* Refuses an overlap before anything changes. The proof that counts comes just before the source is
 * deleted, so missing evidence is no obstacle yet. */
static struct error *refuse_overlap(const struct promotion *promotion, struct tree other)
{
    struct job without_waiting = job_new(promotion->job->access, 0);
    AUTO_ERROR *error = check_apart(
        &without_waiting, (struct tree){promotion->source, promotion->items}, other, NULL);
    return error_is(error, ERROR_USAGE) ? g_steal_pointer(&error) : NULL;
}

static struct error *await_other_copy(struct promotion *promotion)
{
    g_autofree char *after = text_in(promotion->plan, "after");
    struct tree copy = {after, promotion->items};
    AUTO_LOCATION location = {0};
    if (!after || flag_in(promotion->plan, "gone") || promotion->out_of_reach)
        return NULL;
    TRY(find_as_planned(promotion, after, "after_inside", &location));
    TRY(find_ends(promotion));
    TRY(await_safe_copy(promotion->job, copy, promotion->job->applied ? NULL : promotion->source,
                        false));
    return flag_in(promotion->plan, "keep") ? NULL : refuse_overlap(promotion, copy);
}

static struct error *place_target(struct promotion *promotion)
{
    json_auto_t *present = NULL;
    TRY(job_take(promotion->job, promotion->target, &present));
    g_autofree char *difference =
        inventory_difference(promotion->items, present, COMPARE_ALL, promotion->target);
    if (difference)
        TRY(check_replacement(promotion, present, difference));
    bool exists = json_array_size(present) > 0;
    bool at_risk = flag_in(promotion->plan, "keep")
                       ? exists && difference
                       : exists || json_array_size(promotion->items) > 1;
    if (at_risk && !flag_in(promotion->plan, "gone") &&
        (!is_within_mount(promotion) || !difference ||
         link_replaces_content(promotion->items, present)))
        TRY(refuse_overlap(promotion, (struct tree){promotion->target, present}));
    if (!difference)
        return NULL;
    promotion->placed = true;
    if (!flag_in(promotion->plan, "keep") && !is_rename(promotion))
        TRY(refuse_open_source(promotion));
    return is_within_mount(promotion)
               ? move_in(promotion, present, is_rename(promotion) ? "rename" : "copy",
                         promotion->from.inside)
               : import(promotion, present);
}

/* The operation whose batch has put the target there, or 0. */
static int64_t placer_of(const struct promotion *promotion)
{
    return promotion->placed ? promotion->job->id : number_in(promotion->plan, "placed_by");
}

static bool is_superseded(const struct promotion *promotion)
{
    json_auto_t *state = NULL;
    json_t *request = request_about("operation-get", placer_of(promotion));
    error_free(job_send(promotion->job, &promotion->to, request, &state));
    return json_object_get(state, "superseded");
}

/* Sets *superseded if a later change has replaced the published target before the check. */
static struct error *check_target(const struct promotion *promotion, bool *superseded)
{
    struct job *job = promotion->job;
    int64_t began = number_in(promotion->plan, "began");
    if (placer_of(promotion))
        TRY(job_send(job, &job->home, request_about("operation-await", placer_of(promotion)),
                     NULL));
    AUTO_ERROR *error = verify_copy(job, &promotion->to, promotion->items, began);
    bool replaced = error && placer_of(promotion) && is_superseded(promotion);
    if (!replaced && !error_is(error, ERROR_TARGET_CHANGED))
        return g_steal_pointer(&error);
    /* Only a check that began after that change can tell it from damage, and only a second one can
     * tell damage on the store from damage on the way. */
    AUTO_ERROR *again = verify_copy(job, &promotion->to, promotion->items, began);
    *superseded = replaced && error_is(again, ERROR_TARGET_CHANGED);
    return *superseded ? NULL : g_steal_pointer(&again);
}

/* The version that was meant has arrived. So a source that is newer by now is no failure, and
 * neither is one that no later try could prove to be closed. */
static struct error *drop_source(const struct promotion *promotion, bool *superseded)
{
    AUTO_JOB job = job_new_step(promotion->job);
    struct deletion deletion = {.source = promotion->source,
                                .copy = {promotion->target, promotion->items},
                                .copy_is_new =
                                    placer_of(promotion) && !flag_in(promotion->plan, "replace"),
                                .assume_closed = flag_in(promotion->plan, "assume_closed")};
    AUTO_ERROR *error = flag_in(promotion->plan, "gone") ? await_deletion(&job, promotion->source)
                                                         : delete_source(&job, &deletion);
    bool changed = error_is(error, ERROR_SOURCE_CHANGED);
    bool unproven = error_is(error, ERROR_WRITERS_UNKNOWN);
    *superseded = error && !changed && error_is(error, ERROR_CONFLICT) && placer_of(promotion) &&
                  is_superseded(promotion);
    if (error && !changed && !unproven && !*superseded)
        return error_wrap(error_copy(error), "%sits source remains",
                          error_is(error, ERROR_TARGET_CHANGED) ? "" : "the target is safe, but ");
    const char *how = error ? error->message : job.remark;
    const char *why =
        unproven ? "the source stays: " : "the source has changed since, so it stays: ";
    g_autofree char *remark = how ? g_strconcat(why, how, NULL) : NULL;
    job_remark(promotion->job, remark);
    return NULL;
}

/* For a promotion that has got its id first. From here on, the journal knows what is meant. */
static struct error *take_source(struct promotion *promotion)
{
    struct job *job = promotion->job;
    TRY(find_ends(promotion));
    TRY(promotion_take_source(job, promotion->plan));
    return job_record(job, job->applied ? OUTCOME_PUBLISHED : "retryable", NULL, promotion->plan);
}

static struct error *reach_target(struct promotion *promotion)
{
    struct job *job = promotion->job;
    if (promotion->out_of_reach && !job->applied)
        return error_new(ERROR_SOURCE_CHANGED, "%s was in memory, and is gone since the restart",
                         promotion->source);
    if (flag_in(promotion->plan, "unhashed"))
        TRY(take_source(promotion));
    promotion->items = json_object_get(promotion->plan, "items");
    job_reach(job, JOB_UNDER_WAY);
    if (!promotion->placed)
        TRY(await_other_copy(promotion));
    TRY(find_ends(promotion));
    return job->applied ? NULL : place_target(promotion);
}

static struct error *run_steps(struct promotion *promotion)
{
    struct job *job = promotion->job;
    bool superseded = false;
    TRY(reach_target(promotion));
    struct error *error = check_target(promotion, &superseded);
    if (promotion->out_of_reach)
        return error;
    if (error || superseded) /* a deletion that was interrupted will not go on */
        TRY(error_first(error, aside_recover(job, promotion->source, NULL)));
    if (!job->applied) {
        job->applied = true; /* the target is in the volume, though another has put it there */
        TRY(job_record(job, OUTCOME_PUBLISHED, NULL, NULL));
    }
    /* A file that has the source's name after the move is another one. */
    if (flag_in(promotion->plan, "keep") || (promotion->placed && is_rename(promotion)))
        return NULL;
    if (!superseded)
        TRY(drop_source(promotion, &superseded));
    if (superseded)
        job_remark(job, "the target has been changed since, so the source stays");
    return NULL;
}

/* No later try could get past these: the target is not what was placed, it is the source itself, or
 * the mount publishes no more. */
static struct error *judge(const struct job *job, struct error *error)
{
    bool hopeless = error_is(error, ERROR_TARGET_CHANGED) || error_is(error, ERROR_USAGE) ||
                    error_is(error, ERROR_CLAIM_REFUSED);
    return job_judge(job, job->applied && hopeless ? error_recode(error, ERROR_LOST) : error);
}

/* An outcome that is not in the journal is not final, since another process would go on from here.
 */
struct error *promotion_take_steps(struct job *job, json_t *plan, json_t *state)
{
    char *source = text_in(plan, "source");
    __attribute__((cleanup(promotion_clear))) struct promotion promotion = {
        .job = job,
        .plan = plan,
        .source = source,
        .target = text_in(plan, "target"),
        .placed = flag_in(state, "placed"),
        .has_old_cause = json_object_get(state, "cause"),
        .out_of_reach = origin_find(json_object_get(plan, "origin"), source) == ORIGIN_GONE};
    struct error *error = judge(job, run_steps(&promotion));
    struct error *unrecorded =
        job_record(job, outcome_of(error), error ? error->message : job->remark, NULL);
    return unrecorded ? error_recode(error_first(error, unrecorded), ERROR_RETRYABLE) : error;
}
