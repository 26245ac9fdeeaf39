#include "publish/stage_job.h"

#include "base/scope.h"
#include "content/layout.h"
#include "content/stager.h"
#include "journal/uploads.h"
#include "publish/multipart.h"
#include "publish/resume.h"
#include "publish/steps/lasting.h"
#include "publish/upload.h"
#include "remote/records.h"
#include "remote/retry.h"
#include "store/stamp.h"

static void member_free(void *pointer)
{
    struct stage_member *member = pointer;
    place_free(member->staged);
    error_free(member->error);
    g_free(member);
}

struct stage_job *stage_job_new(enum stage_job_kind kind)
{
    return NEW(struct stage_job, kind, .members = g_ptr_array_new_with_free_func(member_free));
}

void stage_job_free(void *pointer)
{
    struct stage_job *job = pointer;
    g_free(job->name);
    g_ptr_array_unref(job->members);
    g_free(job);
}

static struct place *staged_as(const struct place *wanted, const char *path, enum place_kind kind)
{
    struct place place = *wanted;
    place.path = (char *)path;
    place.kind = kind;
    place.hash_checked = false;
    return place_copy(&place);
}

/* An upload that arrives short or wrong, or that the store loses, gets two more tries before it
 * counts as refused. */
static struct error *judge_upload(const struct publish_parts *parts, const struct stage_job *job,
                                  unsigned attempts, struct error *error)
{
    if (!error || upload_outlasts(error))
        return error;
    struct error *kept = resume_give_up(parts, job->name, error);
    if (kept && !error_is(error, ERROR_NOT_WANTED))
        return error_first(kept, error);
    error_free(kept);
    bool spoiled = error_is(error, ERROR_DAMAGED) ||
                   (error_is(error, ERROR_ABSENT) && store_has(parts->store, STORE_OBJECTS));
    return spoiled && attempts < 3 ? error_reclassify(error, ERROR_RETRYABLE) : error;
}

/* The staged piece that holds the beginning of a spilled file, if nothing else needs it. */
static struct error *find_spilled_start(const struct version_source *source, struct place **piece)
{
    struct journal *journal = source->parts->journal;
    const struct version *version = &source->version;
    journal_enter_briefly(journal);
    g_autoptr(GArray) layout =
        content_resolve(source->parts->content, version->id, 0, version->size);
    const struct extent *first = layout && layout->len ? layout_at(layout, 0) : NULL;
    g_autoptr(GPtrArray) places = places_of_version(journal, first ? first->source : 0);
    const struct place *place = places->len == 1 ? places->pdata[0] : NULL;
    if (first && place && !place->ino && path_within(place->path, STORE_STAGE) &&
        first->source_start == 0 && first->size == place->size &&
        !version_is_needed(journal, place->version, version->id))
        *piece = place_copy(place);
    return journal_leave(journal, NULL);
}

/* Makes the staged file of that piece, and sets *name if that has worked. */
static struct error *complete_spilled(const struct version_source *source, char **name,
                                      struct store_item *stored)
{
    struct store *store = source->parts->store;
    g_autoptr(place_t) piece = NULL;
    TRY(find_spilled_start(source, &piece));
    if (!piece)
        return NULL;
    /* It is the only copy of its bytes, and a wrong append would destroy it. */
    TRY(store_try_again(store, STORE_APPENDS));
    AUTO_ERROR *error = upload_rest(source, piece->path, piece->size, stored);
    if (error)
        return upload_may_start_again(error) ? NULL : g_steal_pointer(&error);
    TRY(store_flush(store));
    *name = g_strdup(piece->path);
    return NULL;
}

/* An upload that can go on keeps its name. Any other gets a new one for each try. */
static struct error *leave_name(const struct publish_parts *parts, struct stage_job *job)
{
    g_autoptr(place_t) begun = NULL;
    TRY(resume_find(parts, job->name, &begun));
    if (begun)
        return NULL;
    AUTO_ERROR *error = parts->store->ops->remove(parts->store, job->name);
    if (error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    g_free(job->name);
    job->name = upload_new_name(parts);
    return NULL;
}

static struct error *stage_file(struct stage_job *job, const struct version_source *source,
                                unsigned attempts)
{
    const struct publish_parts *parts = source->parts;
    struct stage_member *member = job->members->pdata[0];
    struct store_item stored = {.type = STORE_NOTHING};
    g_autofree char *spilled = NULL;
    int64_t acknowledged = 0;
    bool was_read = true;
    if (job->kind != STAGE_COPY) {
        TRY(stager_hand_over(parts->content->stager, &job->need, &job->name, &acknowledged));
        TRY(source->version.whole ? NULL : complete_spilled(source, &spilled, &stored));
    }
    if (!spilled)
        TRY(judge_upload(parts, job, attempts,
                         upload_file(source, &job->name, acknowledged, &stored, &was_read)));
    member->staged = staged_as(member->wanted, spilled ?: job->name, PLACE_FILE);
    member->staged->stamp = stamp_to_text(&stored, stamp_tick(parts->store, &stored));
    member->staged->hash_checked = was_read;
    job->settles = spilled != NULL;
    return NULL;
}

static struct error *stage_object(struct stage_job *job, const struct version_source *source,
                                  unsigned attempts)
{
    struct stage_member *member = job->members->pdata[0];
    const char *real_name = job->kind == STAGE_SOLE_FILE ? member->wanted->path : NULL;
    member->staged = staged_as(member->wanted, job->name, PLACE_FILE);
    return judge_upload(source->parts, job, attempts,
                        multipart_stage(source, real_name, member->staged));
}

static struct error *stage_pack(const struct publish_parts *parts, struct stage_job *job,
                                unsigned attempts)
{
    g_autofree char *data = g_malloc(job->size + 1);
    int64_t size = 0;
    bool needs_readback = false;
    for (unsigned i = 0; i < job->members->len; i++) {
        struct stage_member *member = job->members->pdata[i];
        AUTO_SOURCE source;
        /* Progress counts it when it gets its own name. */
        member->error = version_source_open(parts, member->wanted->version, 0, &source)
                            ?: source.source.peek(&source, data + size, member->wanted->size, 0);
        if (error_is(member->error, ERROR_RETRYABLE))
            return g_steal_pointer(&member->error);
        if (member->error)
            continue;
        g_autofree char *path = g_strdup_printf("%s+%u", job->name, i);
        member->staged = staged_as(member->wanted, path, PLACE_PACKED);
        member->staged->pack_offset = size;
        size += member->wanted->size;
        needs_readback |= source.needs_readback;
    }
    if (size == 0)
        return NULL;
    struct sha256 hash = sha256_of(data, size);
    struct store_source source = store_source_from_memory(data, size);
    source.sha256 = hash.hex;
    struct error *error = put_hidden(parts->store, job->name, &source, &(struct store_item){0});
    if (!error && needs_readback)
        error = read_back(parts->store, job->name, hash.hex);
    return judge_upload(parts, job, attempts, error);
}

static struct error *try_job(const struct publish_parts *parts, struct stage_job *job,
                             unsigned attempts)
{
    FOR_EACH(struct stage_member, member, job->members) {
        g_clear_pointer(&member->staged, place_free);
        g_clear_pointer(&member->error, error_free);
    }
    TRY(attempts > 1 ? leave_name(parts, job) : NULL);
    if (job->kind == STAGE_PACK)
        return stage_pack(parts, job, attempts);
    const struct place *wanted = ((struct stage_member *)job->members->pdata[0])->wanted;
    AUTO_SOURCE source;
    TRY(version_source_open_for(parts, &job->need, stamp_safe_time(parts->store, wanted->mtime),
                                &source));
    return (store_has(parts->store, STORE_DIRECTORIES) ? stage_file : stage_object)(job, &source,
                                                                                    attempts);
}

/* A journal that fails counts as progress. */
static int64_t reached_by(struct journal *journal, const struct stage_job *job, int64_t before)
{
    journal_enter_briefly(journal);
    int64_t reached = upload_reached(journal, job->name);
    AUTO_ERROR *error = journal_leave(journal, NULL);
    return error ? before + 1 : reached;
}

/* Whether it gets no further while the store takes other files, as behind a proxy that drops large
 * requests. It is tried again for that, which may replace the error. */
static bool fails_alone(const struct publish_parts *parts, struct stage_job *job,
                        struct retry *retry)
{
    int64_t since = parts->progress->uploads_failing_since, reached = -1;
    for (int turn = 0; lasting_is_suspected(parts->store, retry->error, since); turn++) {
        int64_t before = reached;
        reached = reached_by(parts->journal, job, before);
        AUTO_ERROR *doubt = lasting_try_other_name(parts->store);
        if (doubt || (turn > 0 && reached != before))
            return false;
        if (turn == FAILURES_IN_TURN)
            return true;
        error_free(retry->error);
        retry->error = try_job(parts, job, ++retry->attempts);
    }
    return false;
}

struct error *stage_job_run(const struct publish_parts *parts, struct stage_job *job)
{
    TRY(need_begin(&job->need));
    struct retry retry = {parts->remote, .kind = RETRY_FOR_COMMIT};
    while (retry_next(&retry))
        retry.error = try_job(parts, job, retry.attempts);
    job->keeps_failing = fails_alone(parts, job, &retry);
    if (job->keeps_failing)
        retry.error = error_wrap(error_reclassify(retry.error, ERROR_PERMANENT),
                                 "the store works, but keeps failing for this content");
    if (error_is(retry.error, ERROR_RETRYABLE) || error_is(retry.error, ERROR_NOT_WANTED))
        return error_about(retry.error, "upload",
                           ((struct stage_member *)job->members->pdata[0])->wanted->path);
    job->is_refused = retry.error != NULL;
    FOR_EACH(struct stage_member, member, job->members)
        member->error = member->error ?: error_copy(retry.error);
    error_free(retry.error);
    return NULL;
}
