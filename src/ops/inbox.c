#include "ops/inbox.h"

#include "base/log.h"
#include "base/scope.h"
#include "ops/job_files.h"
#include "ops/removal.h"

#define SHORTEST_PAUSE SECOND
#define LONGEST_PAUSE (30 * SECOND)
/* For a file that has stayed after a failure, unless it changes. */
#define PAUSE_AFTER_FAILURE (600 * SECOND)
#define SIGNAL_CHECK (100 * MILLISECOND)

struct watch {
    const struct job *job;
    struct inbox *inbox;
    struct private_copy result;
    json_t
        *files; /* the entries of the last look, each with the steady time at which it is "due" */
    struct error *outcome; /* the worst so far */
    bool is_missing;       /* the directory was at the last look */
};

static void watch_clear(struct watch *watch)
{
    private_copy_clear(&watch->result);
    json_decref(watch->files);
    error_free(watch->outcome);
}

static struct error *check_place(const struct job *job, const struct location *inbox,
                                 const char *option, const char *path)
{
    AUTO_LOCATION other = {0};
    TRY(path ? job_locate_any(job, path, &other) : NULL);
    if (path && g_strcmp0(other.daemon, inbox->daemon) != 0)
        return error_new(
            ERROR_USAGE,
            "%s must be on the inbox's volume, since only that can be one transaction: "
            "stagefs promote moves files on from there",
            option);
    return path && (g_str_equal(other.inside, inbox->inside) ||
                    path_within(other.inside, STORE_META))
               ? error_new(ERROR_USAGE,
                           "%s must be another directory than the inbox, and in no clone", option)
               : NULL;
}

static struct error *check_places(const struct job *job, const struct inbox *inbox)
{
    AUTO_LOCATION directory = {0};
    TRY(job_locate(job, inbox->directory, &directory));
    return check_place(job, &directory, "--output", inbox->output)
               ?: check_place(job, &directory, "--archive", inbox->archive)
               ?: check_place(job, &directory, "--failed", inbox->failed);
}

static struct error *make_output(const struct watch *watch)
{
    AUTO_LOCATION output = {0};
    json_auto_t *present = NULL;
    TRY(job_locate(watch->job, watch->inbox->output, &output));
    TRY(job_list(watch->job, &output, (struct export){0}, &present));
    if (json_array_size(present) > 0)
        return NULL;
    json_t *batch = json_array();
    batch_add(batch, "mkdir", output.inside, NULL);
    return job_send(watch->job, &output, json_pack("{ss so}", "op", "batch", "items", batch), NULL);
}

/* Clients and servers give an upload such a name until it is complete. */
static bool is_temporary(const char *name)
{
    static const char *const endings[] = {".part", ".partial", ".filepart", ".tmp"};
    g_autofree char *lower = g_ascii_strdown(name, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(endings); i++)
        if (g_str_has_suffix(lower, endings[i]))
            return true;
    return *name == '.';
}

static bool store_has_directories(const struct watch *watch, const struct location *directory)
{
    json_auto_t *facts = NULL;
    error_free(job_send(watch->job, directory, request_at("footprint", directory->inside), &facts));
    return !flag_in(facts, "flat");
}

/* It may come with the first delivery, and on an object store it goes with the last file. */
static struct error *check_directory(struct watch *watch, const struct location *directory,
                                     json_t *entry)
{
    bool was_missing = watch->is_missing;
    watch->is_missing = !entry && (!watch->inbox->once || !store_has_directories(watch, directory));
    if (watch->is_missing && !was_missing)
        log_say(LOG_WARNING, "the inbox /%s does not exist yet", directory->inside);
    return watch->is_missing || has_word(entry, "type", "directory")
               ? NULL
               : error_new(ERROR_NOT_FOUND, "the inbox /%s is no directory: make it",
                           directory->inside);
}

/* A file's time counts from the end of the listing that has first shown it as it is. */
static struct error *look(struct watch *watch)
{
    AUTO_LOCATION directory = {0};
    json_auto_t *entries = NULL;
    g_autoptr(GHashTable) known = entries_by_path(watch->files);
    TRY(job_locate(watch->job, watch->inbox->directory, &directory));
    TRY(job_list(watch->job, &directory, (struct export){.depth = 1, .fresh = true}, &entries));
    TRY(check_directory(watch, &directory, json_array_get(entries, 0)));
    json_auto_t *earlier = g_steal_pointer(&watch->files);
    watch->files = json_array();
    FOR_ITEMS(entry, entries) {
        g_autofree char *name = text_in(entry, "path");
        if (!has_word(entry, "type", "file") || flag_in(entry, "writing") || is_temporary(name))
            continue;
        json_t *before = g_hash_table_lookup(known, name);
        bool stays = number_in(before, "version") == number_in(entry, "version");
        field_put_number(entry, "due",
                         stays ? number_in(before, "due") : clock_steady() + watch->inbox->stable);
        field_put_number(entry, "pause", stays ? number_in(before, "pause") : 0);
        json_array_append(watch->files, entry);
    }
    return NULL;
}

static int by_age(const void *one, const void *other)
{
    int64_t first = number_in(*(json_t *const *)one, "mtime"),
            second = number_in(*(json_t *const *)other, "mtime");
    return (first > second) - (first < second);
}

static bool ends_work(const struct watch *watch, const struct error *error)
{
    return watch->inbox->signal || error_is(error, ERROR_CANNOT_RUN) ||
           error_is(error, ERROR_USAGE) || error_is(error, ERROR_DISCONNECTED) ||
           error_is(error, ERROR_DAEMON_DEAD) || error_is(error, ERROR_NOT_MOUNTED) ||
           error_is(error, ERROR_READ_ONLY) || error_is(error, ERROR_CLAIM_REFUSED);
}

/* Trouble that may pass need not, and each try runs the command again. */
static void put_off(json_t *entry, bool may_pass)
{
    int64_t pause = may_pass
                        ? CLAMP(2 * number_in(entry, "pause"), SHORTEST_PAUSE, PAUSE_AFTER_FAILURE)
                        : PAUSE_AFTER_FAILURE;
    field_put_number(entry, "pause", pause);
    field_put_number(entry, "due", clock_steady() + pause);
}

static void note_outcome(struct watch *watch, enum error_code code)
{
    if (error_is(watch->outcome, ERROR_LOST) || (watch->outcome && code == ERROR_RETRYABLE))
        return;
    error_free(watch->outcome);
    watch->outcome = error_new(code, "not every file is done");
}

/* One file's trouble does not hold up the others. */
static struct error *try_file(struct watch *watch, json_t *entry)
{
    AUTO_JOB job = job_new_step(watch->job);
    struct error *error = inbox_process(&job, watch->inbox, entry, &watch->result);
    bool must_end = ends_work(watch, error), is_arriving = error_is(error, ERROR_SOURCE_CHANGED) ||
                                                           error_is(error, ERROR_OPEN_FOR_WRITING);
    if (!error || must_end)
        return job_judge(&job, error);
    if (is_arriving && !job.applied) {
        log_error(LOG_NOTICE, error);
        return NULL;
    }
    if (!error_is(error, ERROR_CANCELLED)) /* else what is applied is the move to --failed */
        error = job_judge(&job, error);
    bool may_pass = error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_CONFLICT);
    put_off(entry, may_pass || error_is(error, ERROR_NOT_LOGGED_IN));
    note_outcome(watch, error_is(error, ERROR_LOST) ? ERROR_LOST
                        : may_pass                  ? ERROR_RETRYABLE
                                                    : ERROR_PERMANENT);
    log_error(LOG_ERR, error);
    return NULL;
}

/* The oldest comes first, as a later delivery may correct an earlier one. */
static struct error *look_and_take(struct watch *watch)
{
    g_autoptr(GPtrArray) due = g_ptr_array_new();
    int64_t began = clock_steady();
    TRY(look(watch));
    FOR_ITEMS(entry, watch->files)
        if (number_in(entry, "due") <= began)
            g_ptr_array_add(due, entry);
    g_ptr_array_sort(due, by_age);
    TRY(due->len > 0 ? make_output(watch) : NULL);
    FOR_EACH(json_t, entry, due)
        TRY(try_file(watch, entry));
    return NULL;
}

static struct error *rest(const struct inbox *inbox, int64_t time)
{
    int64_t end = deadline_after(time);
    for (int64_t left; !inbox->signal && (left = end - clock_steady()) > 0;)
        clock_sleep(MIN(left, SIGNAL_CHECK));
    return inbox->signal ? error_new(ERROR_INTERRUPTED, "a signal has come") : NULL;
}

/* What an earlier run has committed, just before it was killed, may not be on the store yet. */
static struct error *await_earlier_runs(const struct watch *watch)
{
    AUTO_JOB job = job_new(watch->job->access, watch->job->timeout);
    json_auto_t *nothing = json_array();
    TRY(job_locate(&job, watch->inbox->directory, &job.home));
    return verify_copy(&job, &job.home, nothing, 0);
}

/* Such a file is out of the inbox in the volume, so no later run comes across it. */
static struct error *find_parked(const struct watch *watch)
{
    const struct inbox *inbox = watch->inbox;
    const char *places[] = {inbox->output, inbox->archive, inbox->failed};
    json_auto_t *reply = NULL;
    AUTO_LOCATION place = {0};
    TRY(job_locate(watch->job, inbox->directory, &place));
    TRY(job_send(watch->job, &place, request_new("status"), &reply));
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        TRY(places[i] ? job_locate(watch->job, places[i], &place) : NULL);
        FOR_ITEMS(parked, json_object_get(json_object_get(reply, "status"), "parked")) {
            const char *path = word_in(parked, "path");
            if (*path && path_within(path + 1, place.inside))
                return error_new(ERROR_RETRYABLE, "%s is not on the store: %s", path,
                                 word_in(parked, "cause"));
        }
    }
    return NULL;
}

static struct error *run_once(struct watch *watch)
{
    TRY(await_earlier_runs(watch) ?: look(watch));
    if (json_array_size(watch->files) > 0)
        TRY(rest(watch->inbox, watch->inbox->stable) ?: look_and_take(watch));
    return g_steal_pointer(&watch->outcome) ?: find_parked(watch);
}

struct error *inbox_run(const struct job *job, struct inbox *inbox)
{
    AUTO_JOB patient = job_new_step(job);
    patient.deadline = NEVER;
    __attribute__((cleanup(watch_clear))) struct watch watch = {&patient, .inbox = inbox};
    TRY(check_places(job, inbox));
    if (inbox->once)
        return run_once(&watch);
    for (;;) {
        struct error *error = look_and_take(&watch);
        bool may_pass = error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_NOT_LOGGED_IN);
        if (error && (ends_work(&watch, error) || !may_pass))
            return error;
        log_error(LOG_WARNING, error);
        TRY(rest(inbox, CLAMP(inbox->stable / 2, SHORTEST_PAUSE, LONGEST_PAUSE)));
    }
}
