#include "ops/job_files.h"

#include "ops/local_tree.h"

static json_t *request_for(const struct job *job, const char *op, const struct location *volume)
{
    json_t *request =
        request_within(op, job->deadline == NEVER ? NEVER : MAX(job->deadline - clock_steady(), 0));
    field_put_text(request, "path", volume->inside);
    return request;
}

/* A mount lists as often as its options say, but nobody else keeps an unmounted volume fresh. */
struct error *job_read(const struct job *job, const struct location *volume, struct export what,
                       const char *at, struct sink *sink)
{
    json_auto_t *request = request_for(job, "export", volume);
    put_packed(request, "{si sb sb sb}", "depth", what.depth, "bytes", what.bytes, "hashes",
               what.hashes, "fresh", what.fresh || volume->label);
    field_put_text(request, "at", at);
    return job->access->read(job->access, volume, request, sink);
}

struct error *job_list(const struct job *job, const struct location *volume, struct export what,
                       json_t **entries)
{
    struct sink *sink = sink_to_list(*entries = json_array());
    return sink->end(sink, job_read(job, volume, what, NULL, sink));
}

struct error *job_locate_unmounted(const struct job *job, const char *path,
                                   struct location *location)
{
    return g_str_has_prefix(path, VOLUME_PREFIX) ? job_locate(job, path, location) : NULL;
}

struct error *job_write(const struct job *job, const char *path, struct sink **sink)
{
    AUTO_LOCATION volume = {0};
    TRY(job_locate_unmounted(job, path, &volume));
    json_auto_t *request = request_for(job, "import", &volume);
    if (volume.label)
        return job->access->write(job->access, &volume, request, sink);
    *sink = sink_to_path(path, false);
    return NULL;
}
