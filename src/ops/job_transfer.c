#include "ops/job_transfer.h"

#include "base/meter.h"
#include "ops/inventory.h"
#include "ops/job_files.h"
#include "ops/local_tree.h"

/* A short transfer is no waiting, so even --timeout 0 lets it end. */
#define LEAST_TIME (250 * MILLISECOND)

struct transfer {
    const struct job *job;
    const char *doing;
    int64_t total, done, deadline;
    struct meter meter;
    const struct meter *outer;
};

static struct error *advance(void *context, int64_t bytes)
{
    struct transfer *self = context;
    self->done += bytes;
    if (self->job->show)
        self->job->show(self->doing, self->done, self->total);
    return clock_steady() < self->deadline
               ? NULL
               : error_new(ERROR_TIMED_OUT, "the time is up while %s it", self->doing);
}

static void transfer_begin(struct transfer *self, const struct job *job, const char *doing,
                           json_t *inventory)
{
    *self = (struct transfer){job, doing, inventory_bytes(inventory),
                              .deadline = MAX(job->deadline, clock_steady() + LEAST_TIME),
                              .meter = {advance, self}};
    self->outer = meter_bind(&self->meter);
}

static struct error *transfer_end(const struct transfer *self, struct error *error)
{
    meter_bind(self->outer);
    if (self->job->show && self->done)
        self->job->show(NULL, 0, 0);
    return error;
}

static struct error *take(const struct job *job, const char *path, json_t *earlier,
                          json_t **inventory)
{
    AUTO_LOCATION volume = {0};
    json_auto_t *entries = NULL;
    TRY(job_locate_unmounted(job, path, &volume));
    if (!volume.label)
        return inventory_retake(path, earlier, inventory);
    struct export all = {.depth = -1, .hashes = earlier != INVENTORY_UNHASHED};
    return job_list(job, &volume, all, &entries) ?: inventory_of_entries(entries, path, inventory);
}

struct error *job_glance(const struct job *job, const char *path, json_t **inventory)
{
    return take(job, path, INVENTORY_UNHASHED, inventory);
}

struct error *job_retake(const struct job *job, const char *path, json_t *earlier,
                         json_t **inventory)
{
    struct transfer transfer;
    json_auto_t *sizes = NULL;
    if (job->show)
        TRY(job_glance(job, path, &sizes));
    transfer_begin(&transfer, job, "hashing", sizes);
    return transfer_end(&transfer, take(job, path, earlier, inventory));
}

struct error *job_take(const struct job *job, const char *path, json_t **inventory)
{
    return job_retake(job, path, NULL, inventory);
}

struct error *job_copy(const struct job *job, json_t *inventory, const char *from, const char *to)
{
    AUTO_LOCATION source = {0};
    struct transfer transfer;
    struct sink *sink = NULL;
    struct export all = {.depth = -1, .bytes = true};
    TRY(job_locate_unmounted(job, from, &source) ?: job_write(job, to, &sink));
    transfer_begin(&transfer, job, "copying", inventory);
    struct error *error =
        source.label ? job_read(job, &source, all, NULL, sink) : local_send(inventory, from, sink);
    return transfer_end(&transfer, sink->end(sink, error));
}

struct error *job_copy_input(const struct job *job, json_t *entry, const char *to)
{
    struct transfer transfer;
    struct sink *sink = NULL;
    TRY(job_write(job, to, &sink));
    transfer_begin(&transfer, job, "copying", NULL);
    struct error *error =
        sink->entry(sink, entry) ?: sink_pour(sink, STDIN_FILENO, "standard input");
    return transfer_end(&transfer, sink->end(sink, error));
}

/* Not every way to a volume tells inode numbers. */
static bool looks_alike(json_t *one, json_t *other)
{
    return one && has_word(one, "type", word_in(other, "type")) &&
           number_in(one, "size") == number_in(other, "size") &&
           number_in(one, "mtime") == number_in(other, "mtime") &&
           (number_in(one, "ino") == number_in(other, "ino") || !number_in(one, "ino") ||
            !number_in(other, "ino"));
}

bool glance_matches(json_t *expected, json_t *found, bool whole)
{
    g_autoptr(GHashTable) known = entries_by_path(expected);
    FOR_ITEMS(item, found) {
        g_autofree char *path = inventory_path("", item);
        if (!looks_alike(g_hash_table_lookup(known, path), item))
            return false;
    }
    return !whole || json_array_size(found) == json_array_size(expected);
}
