#include "ops/inbox_file.h"

#include <errno.h>

#include "journal/clones.h"
#include "ops/job_files.h"
#include "ops/local_tree.h"
#include "ops/lock.h"
#include "ops/program.h"
#include "ops/removal.h"

struct taking {
    struct job *job;
    struct inbox *inbox;
    struct private_copy *result;
    char *name, *path; /* of the file */
    struct location file, output;
    json_t *entry; /* with its hash */
    char *to;      /* where it goes, from the root; NULL for nowhere */

    /* The command gets a copy, so that it can neither harm the file nor see it change. */
    char *input; /* the directory that has it */
    struct hold *input_clone, *lock;
    struct workspace workspace;
};

static void drop_input(struct taking *self)
{
    hold_release(&self->input_clone);
    workspace_close(&self->workspace);
}

static void taking_clear(struct taking *self)
{
    drop_input(self);
    private_copy_end(self->result);
    hold_release(&self->lock);
    location_clear(&self->file);
    location_clear(&self->output);
    json_decref(self->entry);
    g_free(self->name);
    g_free(self->path);
    g_free(self->to);
    g_free(self->input);
}

static struct error *changed(const struct taking *self)
{
    return error_new(ERROR_SOURCE_CHANGED, "/%s has changed meanwhile", self->file.inside);
}

/* Sets the entry if the file is still the version that another one tells of. */
static struct error *look_again(struct taking *self, json_t *seen, bool fresh)
{
    json_auto_t *entries = NULL;
    TRY(job_list(self->job, &self->file, (struct export){.hashes = !fresh, .fresh = fresh},
                 &entries));
    json_t *entry = json_array_get(entries, 0);
    if (number_in(entry, "version") != number_in(seen, "version") || flag_in(entry, "writing"))
        return changed(self);
    self->entry = self->entry ?: json_incref(entry);
    return NULL;
}

static struct error *take_lock(struct taking *self)
{
    struct job at_once = job_new(self->job->access, 0);
    g_autofree char *name = g_strconcat("inbox /", self->file.inside, NULL);
    struct error *error = lock_on_volume(&at_once, &self->file, name, &self->lock);
    return error_is(error, ERROR_TIMED_OUT) ? error_recode(error, ERROR_SOURCE_CHANGED) : error;
}

static json_t *batch_about_file(const struct taking *self)
{
    json_auto_t *inventory = json_pack("[O]", self->entry);
    json_t *batch = json_array();
    inventory_add_conditions(inventory, self->file.inside, "closed", batch);
    return batch;
}

static struct error *download_input(struct taking *self)
{
    TRY(workspace_open(self->file.state, &self->workspace));
    self->input = g_strdup(self->workspace.path);
    g_autofree char *path = path_join(self->input, self->name);
    json_auto_t *copied = NULL;
    struct sink *sink = sink_to_path(path, true);
    TRY(sink->end(sink,
                  job_read(self->job, &self->file, (struct export){.bytes = true}, NULL, sink)));
    TRY(inventory_retake(path, NULL, &copied));
    return has_word(json_array_get(copied, 0), "hash", word_in(self->entry, "hash"))
               ? NULL
               : changed(self);
}

static struct error *clone_input(struct taking *self)
{
    int64_t clone;
    TRY(temporary_clone_begin(self->job, &self->file, true, &self->input_clone, &clone));
    self->input = location_of_clone(&self->file, clone);
    g_autofree char *location = clone_location(clone), *copy = path_join(location, self->name);
    json_t *batch = batch_about_file(self);
    batch_add(batch, "copy", self->file.inside, copy);
    return job_send(self->job, &self->file, json_pack("{ss so}", "op", "batch", "items", batch),
                    NULL);
}

/* The directory that lies inside the other is bound second, and needs its place in the first. */
static struct error *bind_both(const struct taking *self, struct program *program)
{
    const char *in = self->inbox->directory, *out = self->inbox->output;
    bool output_inside = path_within(out, in);
    program->start = out;
    program->binds[output_inside] = (struct bind){self->result->path, out};
    program->binds[!output_inside] = (struct bind){self->input, in};
    g_autofree char *place =
        output_inside ? g_strconcat(self->input, out + strlen(in), NULL) : NULL;
    return place && g_mkdir_with_parents(place, 0700) ? error_system(errno, "%s", place) : NULL;
}

static struct error *run_command(struct taking *self)
{
    bool binds = !self->inbox->relative && !self->file.label;
    g_autofree char *argument = binds ? g_strdup(self->path) : path_join(self->input, self->name);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_addv(builder, (const char **)self->inbox->command);
    g_strv_builder_add(builder, argument);
    g_auto(GStrv) words = g_strv_builder_end(builder);
    struct program program = {words, .start = self->result->path};
    TRY(binds ? bind_both(self, &program) : NULL);
    struct program_end end = {.signal = self->inbox->signal};
    if (!end.signal)
        end = program_run(&program);
    drop_input(self);
    if (end.signal)
        self->inbox->signal = end.signal;
    if (self->inbox->signal)
        return error_new(ERROR_INTERRUPTED, "/%s stays, since a signal has come",
                         self->file.inside);
    if (!end.began)
        return error_new(ERROR_CANNOT_RUN, "%s could not be started", words[0]);
    return end.status
               ? error_new(ERROR_CANCELLED, "/%s: %s ended with status %d, so there is no result",
                           self->file.inside, words[0], end.status)
               : NULL;
}

/* An earlier file of that name stays as it is. */
static struct error *choose_name(struct taking *self, const char *directory)
{
    g_autofree char *usual = path_join(directory, self->name);
    g_autoptr(GDateTime) now = g_date_time_new_now_utc();
    g_autofree char *suffix = g_date_time_format(now, ".%Y%m%dT%H%M%S.%fZ");
    AUTO_LOCATION target = {0};
    json_auto_t *present = NULL;
    TRY(job_locate(self->job, usual, &target));
    TRY(job_list(self->job, &target, (struct export){.fresh = true}, &present));
    self->to = json_array_size(present) ? path_with_suffix(target.inside, suffix)
                                        : g_strdup(target.inside);
    return NULL;
}

/* The items that take the file out of the inbox: into a directory, or with NULL away. */
static struct error *plan_move(struct taking *self, const char *directory, json_t **batch)
{
    TRY(directory ? choose_name(self, directory) : NULL);
    TRY(look_again(self, self->entry, true));
    g_autofree char *parent = self->to ? path_parent(self->to) : NULL;
    *batch = batch_about_file(self);
    if (self->to) {
        batch_add(*batch, "mkdir", parent, NULL);
        batch_add(*batch, "absent", self->to, NULL);
    }
    batch_add(*batch, self->to ? "rename" : "remove", self->file.inside, self->to);
    return NULL;
}

/* A conflict makes the clone a lasting one, but the file is still there for another try. */
static struct error *commit(struct taking *self)
{
    json_auto_t *batch = NULL;
    TRY(private_copy_collect(self->job, &self->output, self->result));
    TRY(plan_move(self, self->inbox->archive, &batch));
    json_t *request =
        put_packed(request_about("tx-commit", self->result->clone), "{sO}", "items", batch);
    field_put_text(request, "command", path_name(self->inbox->command[0]));
    struct error *error = job_apply(self->job, &self->output, request);
    if (error_is(error, ERROR_CONFLICT) && !self->job->applied)
        error_free(job_send(self->job, &self->output,
                            request_about("tx-abort", self->result->clone), NULL));
    return error_wrap(error, "/%s", self->file.inside);
}

static struct error *set_aside(struct taking *self)
{
    json_t *batch = NULL;
    TRY(plan_move(self, self->inbox->failed, &batch));
    json_t *request = json_pack("{ss so}", "op", "batch", "items", batch);
    field_put_text(request, "about", self->file.inside);
    return job_apply(self->job, &self->file, request);
}

static struct error *conclude(struct taking *self, const char *outcome)
{
    private_copy_end(self->result);
    hold_release(&self->lock);
    self->job->deadline = deadline_after(self->job->timeout);
    TRY(error_wrap(job_await(self->job), "/%s is taken, but that is not on the store",
                   self->file.inside));
    self->inbox->report(outcome, self->file.inside, self->to);
    return NULL;
}

struct error *inbox_process(struct job *job, struct inbox *inbox, json_t *seen,
                            struct private_copy *result)
{
    __attribute__((cleanup(taking_clear))) struct taking self = {job, inbox, result,
                                                                 .name = text_in(seen, "path")};
    self.path = path_join(inbox->directory, self.name);
    job->deadline = NEVER;
    TRY(job_locate(job, self.path, &self.file) ?: job_locate(job, inbox->output, &self.output));
    TRY(take_lock(&self) ?: look_again(&self, seen, false));
    TRY(private_copy_begin(job, &self.output, result));
    TRY(self.file.label ? download_input(&self) : clone_input(&self));
    AUTO_ERROR *failure = run_command(&self);
    if (!failure)
        return commit(&self) ?: conclude(&self, "done");
    /* It may have failed just because the file was replaced. */
    if (error_is(failure, ERROR_CANCELLED))
        TRY(inbox->failed ? set_aside(&self) ?: conclude(&self, "failed")
                          : look_again(&self, seen, true));
    return g_steal_pointer(&failure);
}
