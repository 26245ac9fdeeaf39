/* Puts new content on the store, out of sight, and checks it.
 *
 * A store that renames gets one staged file for each name. On any other, a copy costs as much as an
 * upload, so small files wait together in packs. Large ones wait as staged objects.
 *
 * An unfinished upload under the real name would save the copy, but it is fragile: MinIO destroys
 * one whose client dies while finishing it. It is used only for a commit's sole file, where losing
 * it together with the machine still leaves a prefix of what was done. */
#include "content/layout.h"
#include "content/readback.h"
#include "journal/snapshots.h"
#include "publish/internal.h"
#include "publish/multipart.h"
#include "store/stamp.h"

#define LARGEST_PACKED (256 * KIB)
#define PACK_SIZE (4 * MIB)
#define PACK_MEMBERS 2048

/* One request's worth of files. The arrays run side by side. */
struct job {
    struct publisher *publisher;
    bool is_pack;
    bool may_append; /* no earlier job has the same version, and so the same spilled piece */
    bool alone;      /* nothing else in the commit touches a file */
    bool settles;    /* the staged file is now the only whole copy */
    int64_t size;
    GPtrArray *wanted;
    struct place **staged;
    struct error **errors;
    char *name;
};

static void job_reset(struct job *job)
{
    for (unsigned i = 0; job->staged && i < job->wanted->len; i++) {
        place_free(job->staged[i]);
        error_free(job->errors[i]);
    }
    g_clear_pointer(&job->staged, g_free);
    g_clear_pointer(&job->errors, g_free);
}

static void job_free(void *pointer)
{
    struct job *job = pointer;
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
static struct error *judge_upload(const struct job *job, unsigned attempt, struct error *error)
{
    struct store *store = job->publisher->store;
    if (error && !error_is(error, ERROR_RETRYABLE))
        error_free(store->ops->remove(store, job->name));
    if (error_is(error, ERROR_DAMAGED) && attempt < 2)
        error_reclassify(error, ERROR_RETRYABLE);
    return error;
}

/* For an upload in one piece, or in parts that the store has checked. */
static bool must_read_back(struct publisher *publisher, int64_t version)
{
    if (store_has(publisher->store, STORE_CHECKS_HASH))
        return publisher->options.readback;
    return uploads_lack_proof(publisher) || wants_readback(publisher, version);
}

static struct error *send_whole(const struct version_source *source, const char *key, bool preload,
                                struct store_item *stored)
{
    AUTO_SOURCE whole;
    version_source_slice(source, 0, source->version.size, &whole);
    TRY(preload ? version_source_preload(&whole) : NULL);
    return put_hidden(source->publisher->store, key, &whole.source, stored);
}

/* The checksums of the blocks find damage as well as the SHA-256 does, and cost far less. */
static struct error *read_back_whole(const struct version_source *source, const char *key)
{
    bool asked = wants_readback(source->publisher, source->version.id);
    return read_back_upload(source->publisher->content, key, source->sums, source->version.size,
                            asked ? source->source.sha256 : NULL);
}

/* Writes a file from `start` on, by appending; what comes before is on the store already. */
static struct error *send_from(const struct version_source *source, const char *key, int64_t start,
                               struct store_item *stored)
{
    struct store *store = source->publisher->store;
    do {
        AUTO_SOURCE rest;
        AUTO_SOURCE chunk;
        int64_t size = source->version.size - start;
        version_source_slice(source, start, size, &rest);
        version_source_slice(source, start,
                             version_source_may_fetch(&rest) ? MIN(size, PRELOAD_SIZE) : size,
                             &chunk);
        TRY(version_source_preload(&chunk));
        TRY(start ? store->ops->append(store, key, &chunk.source, stored)
                  : put_hidden(store, key, &chunk.source, stored));
        start += chunk.source.size;
        if (stored->size != start)
            return error_new(ERROR_DAMAGED, "the store kept only a part of %s", key);
    } while (start < source->version.size);
    return read_back_whole(source, key);
}

static struct error *send_at_once(const struct version_source *source, const char *key,
                                  struct store_item *stored, bool *was_read)
{
    *was_read = must_read_back(source->publisher, source->version.id);
    TRY(send_whole(source, key, source->version.size <= PRELOAD_SIZE, stored));
    return *was_read ? read_back_whole(source, key) : NULL;
}

/* Bytes that must be fetched first go in chunks, so that no upload waits for a download. */
static struct error *send_file(const struct version_source *source, const char *key,
                               struct store_item *stored, bool *was_read)
{
    struct store *store = source->publisher->store;
    if (source->version.size <= PRELOAD_SIZE || !version_source_may_fetch(source))
        return send_at_once(source, key, stored, was_read);
    TRY(store_try(store, STORE_APPENDS));
    if (store_has(store, STORE_APPENDS)) {
        struct error *error = send_from(source, key, 0, stored);
        *was_read = true;
        if (!error || error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_STORE_FULL) ||
            stored->type != STORE_FILE)
            return error;
        error_free(error);
    }
    return send_at_once(source, key, stored, was_read);
}

/* The staged piece that holds the beginning of a spilled file, if nothing else needs it. */
static struct error *find_spilled_start(struct publisher *publisher, const struct version *version,
                                        struct place **piece)
{
    journal_enter(publisher->journal);
    g_autoptr(GArray) layout = content_resolve(publisher->content, version->id, 0, version->size);
    const struct extent *first = layout && layout->len ? layout_at(layout, 0) : NULL;
    g_autoptr(GPtrArray) places = places_of_version(publisher->journal, first ? first->source : 0);
    const struct place *place = places->len == 1 ? places->pdata[0] : NULL;
    if (first && place && !place->ino && path_within(place->path, STORE_STAGE) &&
        first->source_start == 0 && first->size == place->size &&
        !version_is_needed(publisher->journal, place->version, version->id))
        *piece = place_copy(place);
    return journal_leave(publisher->journal, NULL);
}

/* Completes that piece into the staged file. Sets *stored unless the piece is not as it was left.
 */
static struct error *complete_piece(struct publisher *publisher,
                                    const struct version_source *source, const struct place *piece,
                                    bool spilled, struct store_item *stored)
{
    struct store *store = publisher->store;
    struct store_item found;
    TRY(spilled ? store_try_again(store, STORE_APPENDS) : NULL);
    TRY(store_look(store, piece->path, &found));
    if (found.size != piece->size || !store_has(store, STORE_APPENDS))
        return NULL;
    AUTO_ERROR *error = send_from(source, piece->path, piece->size, &found);
    if (error)
        return error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_STORE_FULL)
                   ? g_steal_pointer(&error)
                   : NULL;
    *stored = found;
    publisher->bytes_sent += piece->size;
    return store_flush(store);
}

static struct error *stage_file(struct job *job, const struct version_source *source,
                                unsigned attempt)
{
    struct publisher *publisher = job->publisher;
    struct store_item stored = {.type = STORE_NOTHING};
    g_autoptr(place_t) piece = NULL;
    if (!source->version.whole && job->may_append)
        TRY(find_spilled_start(publisher, &source->version, &piece));
    bool spilled = piece != NULL;
    piece =
        spilled ? piece : content_take_stream(publisher->content, source->version.id, source->sums);
    AUTO_ERROR *error = piece ? complete_piece(publisher, source, piece, spilled, &stored) : NULL;
    bool completed = !error && stored.type == STORE_FILE;
    if (piece && !spilled && !completed)
        error_free(publisher->store->ops->remove(publisher->store, piece->path));
    if (error && (spilled || !error_is(error, ERROR_DAMAGED)))
        return g_steal_pointer(&error);
    bool was_read = completed;
    if (!completed)
        TRY(judge_upload(job, attempt, send_file(source, job->name, &stored, &was_read)));
    job->staged[0] =
        staged_as(job->wanted->pdata[0], completed ? piece->path : job->name, PLACE_FILE);
    job->staged[0]->stamp = stamp_to_keep(&stored, stamp_tick(publisher->store, &stored));
    job->staged[0]->hash_checked = was_read;
    job->settles = completed && spilled;
    return NULL;
}

static struct error *stage_object(struct job *job, struct version_source *source, unsigned attempt)
{
    const struct place *wanted = job->wanted->pdata[0];
    struct store_item stored = {0};
    bool in_parts = wanted->size > PRELOAD_SIZE;
    bool checked = true; /* by the store, part by part */
    if (in_parts || job->alone)
        TRY(upload_is_checked(job->publisher, source, &checked));
    bool in_place = job->alone && checked;
    g_autoptr(place_t) staged = staged_as(wanted, job->name, in_place ? PLACE_UPLOAD : PLACE_FILE);
    if (in_place) {
        TRY(stage_upload(job->publisher, source, wanted->path, staged));
    } else {
        struct error *error = in_parts ? upload_in_parts(job->publisher, source, job->name, &stored)
                                       : send_whole(source, job->name, true, &stored);
        if (!error && (!checked || must_read_back(job->publisher, wanted->version)))
            error = read_back_whole(source, job->name);
        TRY(judge_upload(job, attempt, error));
        staged->stamp = g_strdup(stored.stamp.text);
    }
    job->staged[0] = g_steal_pointer(&staged);
    return NULL;
}

static struct error *stage_one(void *context, unsigned attempt)
{
    struct job *job = context;
    const struct place *wanted = job->wanted->pdata[0];
    AUTO_SOURCE source;
    TRY(version_source_open(job->publisher, wanted->version,
                            stamp_safe_time(job->publisher->store, wanted->mtime), &source));
    return store_has(job->publisher->store, STORE_DIRECTORIES)
               ? stage_file(job, &source, attempt)
               : stage_object(job, &source, attempt);
}

static struct error *add_to_pack(struct job *job, unsigned index, char *pack, int64_t *size)
{
    const struct place *wanted = job->wanted->pdata[index];
    AUTO_SOURCE source;
    TRY(version_source_open(job->publisher, wanted->version, 0, &source));
    source.counted = wanted->size; /* progress counts it when it gets its own name */
    TRY(source.source.read(&source, pack + *size, wanted->size, 0));
    g_autofree char *path = g_strdup_printf("%s+%u", job->name, index);
    job->staged[index] = staged_as(wanted, path, PLACE_PACKED);
    job->staged[index]->pack_offset = *size;
    *size += wanted->size;
    return NULL;
}

static struct error *stage_pack(void *context, unsigned attempt)
{
    struct job *job = context;
    g_autofree char *pack = g_malloc(job->size + 1);
    int64_t size = 0;
    for (unsigned i = 0; i < job->wanted->len; i++) {
        g_clear_pointer(&job->staged[i], place_free);
        error_free(job->errors[i]);
        job->errors[i] = add_to_pack(job, i, pack, &size);
        if (error_is(job->errors[i], ERROR_RETRYABLE))
            return g_steal_pointer(&job->errors[i]);
    }
    struct sha256 hash = sha256_of(pack, size);
    struct store_source source = store_source_from_memory(pack, size);
    source.sha256 = hash.hex;
    if (size == 0)
        return NULL;
    struct store *store = job->publisher->store;
    struct error *error = put_hidden(store, job->name, &source, &(struct store_item){0});
    if (!error && must_read_back(job->publisher, ((struct place *)job->wanted->pdata[0])->version))
        error = read_back(store, job->name, hash.hex);
    return judge_upload(job, attempt, error);
}

static struct error *run_job(void *jobs, size_t index)
{
    struct job *job = ((GPtrArray *)jobs)->pdata[index];
    struct journal *journal = job->publisher->journal;
    job_reset(job);
    job->staged = g_new0(struct place *, job->wanted->len);
    job->errors = g_new0(struct error *, job->wanted->len);
    AUTO_ERROR *error = with_retries(job->publisher, job->is_pack ? stage_pack : stage_one, job);
    if (error_is(error, ERROR_RETRYABLE))
        return error_wrap(g_steal_pointer(&error), "upload /%s",
                          ((struct place *)job->wanted->pdata[0])->path);
    journal_enter(journal);
    for (unsigned i = 0; i < job->wanted->len; i++) {
        job->errors[i] = error_first(job->errors[i], error_copy(error));
        if (!job->errors[i])
            place_put(journal, job->staged[i]);
    }
    if (job->settles)
        version_settle(journal, job->staged[0]->version);
    return journal_leave(journal, NULL);
}

static struct job *add_job(struct publisher *publisher, GPtrArray *jobs, bool is_pack)
{
    struct job *job = g_new(struct job, 1);
    *job = (struct job){.publisher = publisher,
                        .is_pack = is_pack,
                        .wanted = g_ptr_array_new(),
                        .name = new_stage_name(publisher)};
    g_ptr_array_add(jobs, job);
    return job;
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

/* A snapshot needs content that can be read, and an unfinished upload cannot. */
static bool takes_snapshot(struct journal *journal, const struct cut *cut)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    g_autoptr(GArray) snapshots = snapshots_between(journal, head.last_event, cut->last_event);
    return snapshots->len > 0;
}

static struct error *divide(struct publisher *publisher, struct cut *cut, GPtrArray *jobs)
{
    g_autoptr(GPtrArray) missing = plan_missing(cut->before, cut->after, &cut->rules);
    g_autoptr(GHashTable) versions = g_hash_table_new(NULL, NULL);
    /* A member of a pack is sent again under its real name, where a check would come too late. */
    bool packs = !cut->rules.renames && !uploads_lack_proof(publisher);
    struct job *pack = NULL;
    journal_enter(publisher->journal);
    FOR_EACH(struct place, wanted, missing) {
        const struct error *refusal =
            g_hash_table_lookup(publisher->refusals, KEY(wanted->version));
        bool packed = packs && wanted->size <= LARGEST_PACKED;
        if (refusal) {
            cut_hold(cut, wanted, error_copy(refusal));
            continue;
        }
        if (packed && (!pack || pack->size >= PACK_SIZE || pack->wanted->len >= PACK_MEMBERS))
            pack = add_job(publisher, jobs, true);
        struct job *job = packed ? pack : add_job(publisher, jobs, false);
        g_ptr_array_add(job->wanted, wanted);
        job->size += wanted->size;
        job->alone = missing->len == 1 && !publisher->options.readback &&
                     wanted->size > LARGEST_PACKED && is_only_file(cut, wanted) &&
                     !takes_snapshot(publisher->journal, cut);
        job->may_append = g_hash_table_add(versions, KEY(wanted->version));
    }
    return journal_leave(publisher->journal, NULL);
}

static bool found_no_room(const struct job *job)
{
    return error_is(job->errors[0], ERROR_STORE_FULL);
}

static int smallest_first(const void *a, const void *b)
{
    int64_t first = (*(struct job *const *)a)->size, second = (*(struct job *const *)b)->size;
    return (first > second) - (first < second);
}

/* A file that does not fit fills the store for a moment, and must not take down others that do. */
static struct error *retry_without_crowding(const GPtrArray *jobs)
{
    g_autoptr(GPtrArray) refused = g_ptr_array_new();
    FOR_EACH(struct job, job, jobs)
        if (found_no_room(job))
            g_ptr_array_add(refused, job);
    g_ptr_array_sort(refused, smallest_first);
    for (unsigned i = 0; i + 1 < refused->len; i++) {
        TRY(run_job(refused, i));
        if (found_no_room(refused->pdata[i]))
            break;
    }
    return NULL;
}

struct error *stage_missing(struct publisher *publisher, struct cut *cut)
{
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(job_free);
    TRY(divide(publisher, cut, jobs));
    TRY(pool_for(publisher->workers, jobs->len, run_job, jobs));
    TRY(retry_without_crowding(jobs));
    FOR_EACH(struct job, job, jobs) {
        for (unsigned i = 0; i < job->wanted->len; i++) {
            const struct place *wanted = job->wanted->pdata[i];
            if (job->errors[i]) {
                if (!error_is(job->errors[i], ERROR_SOURCE_CHANGED))
                    g_hash_table_insert(publisher->refusals, KEY(wanted->version),
                                        error_copy(job->errors[i]));
                cut_hold(cut, wanted, g_steal_pointer(&job->errors[i]));
                continue;
            }
            g_hash_table_add(cut->staged, job->staged[i]->path);
            g_ptr_array_add(cut->before, g_steal_pointer(&job->staged[i]));
        }
    }
    return NULL;
}
