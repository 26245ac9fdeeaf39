#include "publish/staging.h"

#include "base/scope.h"
#include "content/stager.h"
#include "journal/uploads.h"
#include "publish/checks.h"
#include "publish/resume.h"
#include "publish/stage_job.h"
#include "publish/upload.h"
#include "publish/write_group.h"

#define LARGEST_PACKED (256 * KIB)
#define PACK_SIZE (4 * MIB)
#define PACK_MEMBERS 2048

static bool is_only_file(const struct cut *cut, const struct place *file)
{
    FOR_EACH(struct place, place, cut->after)
        if (place != file && place->kind != PLACE_DIRECTORY)
            return false;
    FOR_EACH(struct place, place, cut->before)
        if (place->ino && place->kind != PLACE_DIRECTORY && !g_str_equal(place->path, file->path))
            return false;
    return true;
}

static void add_member(struct stage_job *job, const struct place *wanted)
{
    g_ptr_array_add(job->members, NEW(struct stage_member, .wanted = wanted));
    job->size += wanted->size;
}

static void divide(const struct publish_parts *parts, GHashTable *refusals, struct cut *cut,
                   GPtrArray *jobs)
{
    g_autoptr(GPtrArray) missing = plan_missing(cut->before, cut->after, &cut->rules);
    g_autoptr(GHashTable) versions = g_hash_table_new(NULL, NULL);
    /* A member of a pack is sent again under its real name, where a check would come too late. */
    bool packs = !cut->rules.renames && !uploads_lack_proof(parts) &&
                 !store_has(parts->store, STORE_WRITES_IN_PLACE);
    /* A snapshot needs content that can be read, and an unfinished upload cannot. */
    bool alone = missing->len == 1 && !parts->options->readback && !cut->takes_snapshot &&
                 is_only_file(cut, missing->pdata[0]);
    struct stage_job *pack = NULL;
    FOR_EACH(struct place, wanted, missing) {
        const struct error *refusal = g_hash_table_lookup(refusals, KEY(wanted->version));
        if (refusal) {
            cut_hold(cut, wanted, error_copy(refusal));
            continue;
        }
        bool small = wanted->size <= LARGEST_PACKED;
        enum stage_job_kind kind = small && packs    ? STAGE_PACK
                                   : !small && alone ? STAGE_SOLE_FILE
                                   : g_hash_table_add(versions, KEY(wanted->version)) ? STAGE_FILE
                                                                                      : STAGE_COPY;
        struct stage_job *job = kind == STAGE_PACK ? pack : NULL;
        if (!job || job->size >= PACK_SIZE || job->members->len >= PACK_MEMBERS)
            g_ptr_array_add(jobs, job = stage_job_new(kind));
        pack = kind == STAGE_PACK ? job : pack;
        add_member(job, wanted);
    }
}

static bool may_have_row(const struct stage_job *job)
{
    return job->kind == STAGE_SOLE_FILE || (job->kind != STAGE_PACK && job->size >= STREAM_STEP);
}

/* What a crash keeps from the mirror is staged again, or goes on from its row as an upload. */
static void note_staged(void *journal, void *item)
{
    const struct stage_job *job = item;
    FOR_EACH(struct stage_member, member, job->members) {
        if (member->error)
            continue;
        place_put(journal, member->staged);
        if (member->staged->kind == PLACE_UPLOAD)
            upload_close(journal, member->staged->path);
        else if (may_have_row(job))
            upload_forget_name(journal, member->staged->path);
        if (job->settles)
            version_settle(journal, member->staged->version);
    }
}

struct uploads {
    const struct publish_parts *parts;
    struct stage_job **jobs;
    struct write_group *results;
    atomic_bool has_staged;
};

static struct error *run_job(void *context, size_t index)
{
    struct uploads *uploads = context;
    struct stage_job *job = uploads->jobs[index];
    TRY(stage_job_run(uploads->parts, job));
    job->need.cut->unstaged -= job->size;
    uploads->has_staged |= !((struct stage_member *)job->members->pdata[0])->error;
    return write_group_add(uploads->results, job);
}

static struct error *run_jobs(const struct publish_parts *parts, void **jobs, size_t count)
{
    struct write_group *results = write_group_new(parts->journal, note_staged, parts->journal);
    struct uploads uploads = {parts, (struct stage_job **)jobs, results, false};
    struct error *error = pool_for(parts->remote->workers, count, run_job, &uploads);
    struct error *unnoted = write_group_flush(results);
    write_group_free(results);
    if (error && !unnoted && uploads.has_staged) /* the next try has less to do */
        content_note_progress(parts->content);
    return error_first(error, unnoted);
}

static bool found_no_room(const struct stage_job *job)
{
    return error_is(((struct stage_member *)job->members->pdata[0])->error, ERROR_STORE_FULL);
}

static int smallest_first(const void *a, const void *b)
{
    int64_t first = (*(struct stage_job *const *)a)->size,
            second = (*(struct stage_job *const *)b)->size;
    return (first > second) - (first < second);
}

/* A file that does not fit fills the store for a moment, and must not take down others that do. */
static struct error *retry_without_crowding(const struct publish_parts *parts,
                                            const GPtrArray *jobs)
{
    g_autoptr(GPtrArray) refused = g_ptr_array_new();
    FOR_EACH(struct stage_job, job, jobs)
        if (found_no_room(job))
            g_ptr_array_add(refused, job);
    g_ptr_array_sort(refused, smallest_first);
    for (unsigned i = 0; i + 1 < refused->len; i++) {
        TRY(run_jobs(parts, &refused->pdata[i], 1));
        if (found_no_room(refused->pdata[i]))
            break;
    }
    return NULL;
}

static void add_to_cut(GHashTable *refusals, struct stage_member *member, struct cut *cut)
{
    if (!member->error) {
        g_hash_table_add(cut->staged, member->staged->path);
        g_ptr_array_add(cut->before, g_steal_pointer(&member->staged));
        return;
    }
    /* A lost file is given up. Lost content without a name stays, and must not be read for ever. */
    if (!error_is(member->error, ERROR_SOURCE_CHANGED) || !member->wanted->ino)
        g_hash_table_insert(refusals, KEY(member->wanted->version), error_copy(member->error));
    cut_hold(cut, member->wanted, g_steal_pointer(&member->error));
}

/* That of an upload which has begun, or a new one. */
static char *name_for(const struct publish_parts *parts, const struct stage_job *job)
{
    const struct place *wanted = ((struct stage_member *)job->members->pdata[0])->wanted;
    bool may_have_begun = may_have_row(job) && job->kind != STAGE_COPY;
    return (may_have_begun ? upload_name_for(parts->journal, wanted->version) : NULL)
               ?: upload_new_name(parts);
}

static struct error *prepare_jobs(const struct publish_parts *parts, const GPtrArray *jobs,
                                  struct cut_needs *needs)
{
    journal_enter(parts->journal);
    FOR_EACH(struct stage_job, job, jobs) {
        const struct place *wanted = ((struct stage_member *)job->members->pdata[0])->wanted;
        job->name = name_for(parts, job);
        job->need = (struct need){needs, wanted->ino, .version = wanted->version};
        needs->unstaged += job->size;
    }
    return journal_leave(parts->journal, NULL);
}

/* The store may have objected to the size of a pack, or to one member: each gets its own try. */
static struct error *split_refused_packs(const struct publish_parts *parts, GPtrArray *jobs,
                                         struct cut_needs *needs)
{
    g_autoptr(GPtrArray) singles = g_ptr_array_new();
    for (unsigned i = jobs->len; i-- > 0;) {
        const struct stage_job *pack = jobs->pdata[i];
        if (!pack->is_refused || pack->members->len == 1 || found_no_room(pack))
            continue;
        FOR_EACH(struct stage_member, member, pack->members) {
            g_ptr_array_add(singles, stage_job_new(STAGE_PACK));
            add_member(singles->pdata[singles->len - 1], member->wanted);
        }
        g_ptr_array_remove_index(jobs, i);
    }
    if (singles->len == 0)
        return NULL;
    g_ptr_array_extend(jobs, singles, NULL, NULL);
    return prepare_jobs(parts, singles, needs) ?: run_jobs(parts, singles->pdata, singles->len);
}

/* What has been parked for failing must not hold up each of its retries as long again. */
static void note_failures(struct progress *progress, const struct cut *cut, const GPtrArray *jobs,
                          const struct error *error)
{
    bool fails =
        error_is(error, ERROR_RETRYABLE) || (progress->uploads_failing_since && cut->held->len > 0);
    FOR_EACH(struct stage_job, job, jobs)
        fails |= job->keeps_failing;
    progress->uploads_failing_since = fails ? progress->uploads_failing_since ?: clock_steady() : 0;
}

struct error *staging_run(const struct publish_parts *parts, GHashTable *refusals, struct cut *cut)
{
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(stage_job_free);
    divide(parts, refusals, cut, jobs);
    TRY(resume_clear_abandoned(parts, false)); /* they may take the room that is needed */
    struct cut_needs needs = {parts->content, cut->last_event, .keeps_all = cut->takes_snapshot,
                              .dropped_before = parts->progress->dropped_cuts,
                              .next_look = clock_steady() + NEED_INTERVAL};
    TRY(prepare_jobs(parts, jobs, &needs));
    struct error *error = run_jobs(parts, jobs->pdata, jobs->len);
    error = error ?: split_refused_packs(parts, jobs, &needs);
    error = error ?: retry_without_crowding(parts, jobs);
    parts->progress->dropped_cuts = error ? needs.dropped_before + needs.dropped : 0;
    note_failures(parts->progress, cut, jobs, error);
    TRY(error);
    FOR_EACH(struct stage_job, job, jobs)
        FOR_EACH(struct stage_member, member, job->members)
            add_to_cut(refusals, member, cut);
    return NULL;
}
