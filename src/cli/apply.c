#include "base/path.h"
#include "cli/operation.h"
#include "control/batch_text.h"

static struct error *apply(struct job *job, const char *file, const char *key)
{
    g_autofree char *text = NULL;
    json_auto_t *items = NULL;
    TRY(io_read_typed_up_to(file, BATCH_MAX_SIZE, &text));
    TRY(batch_read_lines(text, &items));
    json_t *request = request_at("batch", job->home.inside);
    json_object_set(request, "items", items);
    field_put_text(request, "key", key);
    TRY(job_apply(job, &job->home, request));
    return job_await(job);
}

struct error *run_apply(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    AUTO_WAITING waiting = {0};
    g_autofree char *key = NULL;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("key", key, "Do nothing if a batch with this key was applied", "KEY"),
        JOB_OPTIONS(waiting),
        {0}};
    TRY(command_parse(
        command, words, options,
        "FILE, or standard input, has one JSON object on each line. Paths are below PATH.\n"
        "  {\"op\": \"present\", \"path\": \"new\", \"sha256\": \"HEX\"}\n"
        "  {\"op\": \"absent\", \"path\": \"lock\"}\n"
        "  {\"op\": \"mkdir\", \"path\": \"a/b\"}\n"
        "  {\"op\": \"rename\", \"path\": \"new\", \"to\": \"a/b/c\"}     also copy and exchange\n"
        "  {\"op\": \"remove\", \"path\": \"old\", \"recursive\": true}\n",
        1, 2, &rest));
    g_autofree char *directory = path_resolve(rest[0]);
    return job_report(&job, &waiting,
                      job_start(&job, &waiting, directory)
                          ?: apply(&job, rest[1] ? rest[1] : "-", key));
}
