#include "publish/stage_job.h"

#include "content/layout.h"
#include "publish/multipart.h"
#include "publish/upload.h"
#include "remote/records.h"
#include "remote/retry.h"
#include "store/stamp.h"

struct running {
    struct stage_job *job;
    struct store *store;
    struct uploader *uploader;
};

struct stage_job *stage_job_new(bool is_pack)
{
    struct stage_job *job = g_new0(struct stage_job, 1);
    job->wanted = g_ptr_array_new();
    job->is_pack = is_pack;
    return job;
}

static void job_reset(struct stage_job *job)
{
    for (unsigned i = 0; job->staged && i < job->wanted->len; i++) {
        place_free(job->staged[i]);
        error_free(job->errors[i]);
    }
    g_clear_pointer(&job->staged, g_free);
    g_clear_pointer(&job->errors, g_free);
}

void stage_job_free(void *pointer)
{
    struct stage_job *job = pointer;
    job_reset(job);
    g_free(job->name);
    g_ptr_array_unref(job->wanted);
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

/* An upload that arrives short or wrong gets two more tries before it counts as refused. */
static struct error *judge_upload(const struct running *running, unsigned attempt,
                                  struct error *error)
{
    if (error && !error_is(error, ERROR_RETRYABLE))
        error_free(running->store->ops->remove(running->store, running->job->name));
    return error_is(error, ERROR_DAMAGED) && attempt < 2 ? error_reclassify(error, ERROR_RETRYABLE)
                                                         : error;
}

/* The staged piece that holds the beginning of a spilled file, if nothing else needs it. */
static struct error *find_spilled_start(const struct version_source *source, struct place **piece)
{
    struct journal *journal = remote_journal(source->remote);
    const struct version *version = &source->version;
    journal_enter_briefly(journal);
    g_autoptr(GArray) layout = content_resolve(source->content, version->id, 0, version->size);
    const struct extent *first = layout && layout->len ? layout_at(layout, 0) : NULL;
    g_autoptr(GPtrArray) places = places_of_version(journal, first ? first->source : 0);
    const struct place *place = places->len == 1 ? places->pdata[0] : NULL;
    if (first && place && !place->ino && path_within(place->path, STORE_STAGE) &&
        first->source_start == 0 && first->size == place->size &&
        !version_is_needed(journal, place->version, version->id))
        *piece = place_copy(place);
    return journal_leave(journal, NULL);
}

/* Completes that piece into the staged file. Sets *stored unless the piece is not as it was left.
 */
static struct error *complete_piece(const struct version_source *source, const struct place *piece,
                                    bool spilled, struct store_item *stored)
{
    struct store *store = remote_store(source->remote);
    struct store_item found;
    TRY(spilled ? store_try_again(store, STORE_APPENDS) : NULL);
    TRY(store_look(store, piece->path, &found));
    if (found.size != piece->size || !store_has(store, STORE_APPENDS))
        return NULL;
    AUTO_ERROR *error = upload_rest(source, piece->path, piece->size, &found);
    if (error)
        return error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_STORE_FULL)
                   ? g_steal_pointer(&error)
                   : NULL;
    *stored = found;
    version_source_count(source, piece->size);
    return store_flush(store);
}

static struct error *stage_file(const struct running *running, const struct version_source *source,
                                unsigned attempt)
{
    struct stage_job *job = running->job;
    struct store_item stored = {.type = STORE_NOTHING};
    g_autoptr(place_t) piece = NULL;
    if (!source->version.whole && job->may_append)
        TRY(find_spilled_start(source, &piece));
    bool spilled = piece != NULL;
    piece =
        spilled ? piece : content_take_stream(source->content, source->version.id, source->sums);
    AUTO_ERROR *error = piece ? complete_piece(source, piece, spilled, &stored) : NULL;
    bool completed = !error && stored.type == STORE_FILE;
    if (piece && !spilled && !completed)
        error_free(running->store->ops->remove(running->store, piece->path));
    if (error && (spilled || !error_is(error, ERROR_DAMAGED)))
        return g_steal_pointer(&error);
    bool was_read = completed;
    if (!completed)
        TRY(judge_upload(running, attempt, upload_file(source, job->name, &stored, &was_read)));
    job->staged[0] =
        staged_as(job->wanted->pdata[0], completed ? piece->path : job->name, PLACE_FILE);
    job->staged[0]->stamp = stamp_to_text(&stored, stamp_tick(running->store, &stored));
    job->staged[0]->hash_checked = was_read;
    job->settles = completed && spilled;
    return NULL;
}

static struct error *stage_object(const struct running *running,
                                  const struct version_source *source, unsigned attempt)
{
    struct stage_job *job = running->job;
    const struct place *wanted = job->wanted->pdata[0];
    struct store_item stored = {0};
    bool checked = true; /* by the store, part by part */
    if (wanted->size > PRELOAD_SIZE || job->alone)
        TRY(multipart_is_checked(source, &checked));
    bool in_place = job->alone && checked;
    g_autoptr(place_t) staged = staged_as(wanted, job->name, in_place ? PLACE_UPLOAD : PLACE_FILE);
    if (in_place) {
        TRY(multipart_send(source, wanted->path, staged));
    } else {
        TRY(judge_upload(running, attempt, upload_object(source, job->name, checked, &stored)));
        staged->stamp = g_strdup(stored.stamp.text);
    }
    job->staged[0] = g_steal_pointer(&staged);
    return NULL;
}

static struct error *stage_one(void *context, unsigned attempt)
{
    const struct running *running = context;
    const struct place *wanted = running->job->wanted->pdata[0];
    AUTO_SOURCE source;
    TRY(version_source_open(running->uploader, wanted->version,
                            stamp_safe_time(running->store, wanted->mtime), &source));
    return (store_has(running->store, STORE_DIRECTORIES) ? stage_file
                                                         : stage_object)(running, &source, attempt);
}

struct pack {
    char *data;
    int64_t size;
    bool needs_readback;
};

static struct error *add_to_pack(const struct running *running, unsigned index, struct pack *pack)
{
    struct stage_job *job = running->job;
    const struct place *wanted = job->wanted->pdata[index];
    AUTO_SOURCE source;
    TRY(version_source_open(running->uploader, wanted->version, 0, &source));
    /* Progress counts it when it gets its own name. */
    TRY(source.source.peek(&source, pack->data + pack->size, wanted->size, 0));
    g_autofree char *path = g_strdup_printf("%s+%u", job->name, index);
    job->staged[index] = staged_as(wanted, path, PLACE_PACKED);
    job->staged[index]->pack_offset = pack->size;
    pack->size += wanted->size;
    pack->needs_readback |= source.needs_readback;
    return NULL;
}

static struct error *stage_pack(void *context, unsigned attempt)
{
    const struct running *running = context;
    struct stage_job *job = running->job;
    g_autofree char *data = g_malloc(job->size + 1);
    struct pack pack = {.data = data};
    for (unsigned i = 0; i < job->wanted->len; i++) {
        g_clear_pointer(&job->staged[i], place_free);
        error_free(job->errors[i]);
        job->errors[i] = add_to_pack(running, i, &pack);
        if (error_is(job->errors[i], ERROR_RETRYABLE))
            return g_steal_pointer(&job->errors[i]);
    }
    if (pack.size == 0)
        return NULL;
    struct sha256 hash = sha256_of(data, pack.size);
    struct store_source source = store_source_from_memory(data, pack.size);
    source.sha256 = hash.hex;
    struct error *error = put_hidden(running->store, job->name, &source, &(struct store_item){0});
    if (!error && pack.needs_readback)
        error = read_back(running->store, job->name, hash.hex);
    return judge_upload(running, attempt, error);
}

struct error *stage_job_run(struct stage_job *job, struct remote *remote, struct uploader *uploader)
{
    job_reset(job);
    job->staged = g_new0(struct place *, job->wanted->len);
    job->errors = g_new0(struct error *, job->wanted->len);
    AUTO_ERROR *error = retry_for_commit(remote, job->is_pack ? stage_pack : stage_one,
                                         &(struct running){job, remote_store(remote), uploader});
    if (error_is(error, ERROR_RETRYABLE))
        return error_wrap(g_steal_pointer(&error), "upload /%s",
                          ((struct place *)job->wanted->pdata[0])->path);
    for (unsigned i = 0; i < job->wanted->len; i++)
        job->errors[i] = error_first(job->errors[i], error_copy(error));
    return NULL;
}
