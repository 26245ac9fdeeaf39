#include "publish/staging.h"

#include <inttypes.h>

#include "base/scope.h"
#include "publish/checks.h"
#include "publish/stage_job.h"
#include "publish/write_group.h"

#define LARGEST_PACKED (256 * KIB)
#define PACK_SIZE (4 * MIB)
#define PACK_MEMBERS 2048

struct staging {
    struct remote *remote;
    struct uploader *uploader;
    const struct publish_options *options;
    GHashTable *refusals; /* version to the error of staging it */
};

static void free_error(void *error)
{
    error_free(error);
}

struct staging *staging_new(struct remote *remote, struct uploader *uploader,
                            const struct publish_options *options)
{
    return NEW(struct staging, remote, uploader, options,
               g_hash_table_new_full(NULL, NULL, NULL, free_error));
}

void staging_free(struct staging *staging)
{
    g_hash_table_unref(staging->refusals);
    g_free(staging);
}

void staging_forget_refusals(struct staging *staging)
{
    g_hash_table_remove_all(staging->refusals);
}

char *stage_new_name(const struct remote *remote)
{
    return g_strdup_printf(STORE_STAGE "/%s-%" PRId64, remote_writer(remote),
                           journal_new_id(remote_journal(remote)));
}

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

static struct stage_job *add_job(GPtrArray *jobs, bool is_pack)
{
    g_ptr_array_add(jobs, stage_job_new(is_pack));
    return jobs->pdata[jobs->len - 1];
}

static void divide(const struct staging *staging, struct cut *cut, GPtrArray *jobs)
{
    g_autoptr(GPtrArray) missing = plan_missing(cut->before, cut->after, &cut->rules);
    g_autoptr(GHashTable) versions = g_hash_table_new(NULL, NULL);
    /* A member of a pack is sent again under its real name, where a check would come too late. */
    bool packs =
        !cut->rules.renames && !uploads_lack_proof(remote_store(staging->remote), staging->options);
    struct stage_job *pack = NULL;
    FOR_EACH(struct place, wanted, missing) {
        const struct error *refusal = g_hash_table_lookup(staging->refusals, KEY(wanted->version));
        bool packed = packs && wanted->size <= LARGEST_PACKED;
        if (refusal) {
            cut_hold(cut, wanted, error_copy(refusal));
            continue;
        }
        if (packed && (!pack || pack->size >= PACK_SIZE || pack->wanted->len >= PACK_MEMBERS))
            pack = add_job(jobs, true);
        struct stage_job *job = packed ? pack : add_job(jobs, false);
        g_ptr_array_add(job->wanted, wanted);
        job->size += wanted->size;
        /* A snapshot needs content that can be read, and an unfinished upload cannot. */
        job->alone = missing->len == 1 && !staging->options->readback && !cut->takes_snapshot &&
                     wanted->size > LARGEST_PACKED && is_only_file(cut, wanted);
        job->may_append = g_hash_table_add(versions, KEY(wanted->version));
    }
}

static struct error *name_jobs(const struct remote *remote, const GPtrArray *jobs)
{
    journal_enter(remote_journal(remote));
    FOR_EACH(struct stage_job, job, jobs)
        job->name = stage_new_name(remote);
    return journal_leave(remote_journal(remote), NULL);
}

/* What a crash keeps from the mirror is swept away and staged again. */
static void note_staged(void *journal, void *item)
{
    const struct stage_job *job = item;
    for (unsigned i = 0; i < job->wanted->len; i++)
        if (!job->errors[i])
            place_put(journal, job->staged[i]);
    if (job->settles)
        version_settle(journal, job->staged[0]->version);
}

struct uploads {
    const struct staging *staging;
    struct stage_job **jobs;
    struct write_group *results;
};

static struct error *run_job(void *context, size_t index)
{
    const struct uploads *uploads = context;
    TRY(stage_job_run(uploads->jobs[index], uploads->staging->remote, uploads->staging->uploader));
    return write_group_add(uploads->results, uploads->jobs[index]);
}

static struct error *run_jobs(const struct staging *staging, void **jobs, size_t count)
{
    g_autoptr(write_group_t) results = write_group_new(remote_journal(staging->remote), note_staged,
                                                       remote_journal(staging->remote));
    struct error *error = pool_for(remote_workers(staging->remote), count, run_job,
                                   &(struct uploads){staging, (struct stage_job **)jobs, results});
    return error_first(error, write_group_flush(results));
}

static bool found_no_room(const struct stage_job *job)
{
    return error_is(job->errors[0], ERROR_STORE_FULL);
}

static int smallest_first(const void *a, const void *b)
{
    int64_t first = (*(struct stage_job *const *)a)->size,
            second = (*(struct stage_job *const *)b)->size;
    return (first > second) - (first < second);
}

/* A file that does not fit fills the store for a moment, and must not take down others that do. */
static struct error *retry_without_crowding(const struct staging *staging, const GPtrArray *jobs)
{
    g_autoptr(GPtrArray) refused = g_ptr_array_new();
    FOR_EACH(struct stage_job, job, jobs)
        if (found_no_room(job))
            g_ptr_array_add(refused, job);
    g_ptr_array_sort(refused, smallest_first);
    for (unsigned i = 0; i + 1 < refused->len; i++) {
        TRY(run_jobs(staging, &refused->pdata[i], 1));
        if (found_no_room(refused->pdata[i]))
            break;
    }
    return NULL;
}

static void add_to_cut(struct staging *staging, struct stage_job *job, unsigned i, struct cut *cut)
{
    const struct place *wanted = job->wanted->pdata[i];
    if (!job->errors[i]) {
        g_hash_table_add(cut->staged, job->staged[i]->path);
        g_ptr_array_add(cut->before, g_steal_pointer(&job->staged[i]));
        return;
    }
    if (!error_is(job->errors[i], ERROR_SOURCE_CHANGED))
        g_hash_table_insert(staging->refusals, KEY(wanted->version), error_copy(job->errors[i]));
    cut_hold(cut, wanted, g_steal_pointer(&job->errors[i]));
}

struct error *staging_run(struct staging *staging, struct cut *cut)
{
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(stage_job_free);
    divide(staging, cut, jobs);
    TRY(name_jobs(staging->remote, jobs));
    TRY(run_jobs(staging, jobs->pdata, jobs->len));
    TRY(retry_without_crowding(staging, jobs));
    FOR_EACH(struct stage_job, job, jobs)
        for (unsigned i = 0; i < job->wanted->len; i++)
            add_to_cut(staging, job, i, cut);
    return NULL;
}
