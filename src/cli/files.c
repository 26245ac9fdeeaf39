/* The commands ls, cat, get and refresh. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "cli/operation.h"
#include "ops/get.h"
#include "ops/inventory.h"
#include "ops/job_files.h"

static char *moment;
static gboolean recursive, replace;

struct printer {
    struct sink sink;
    const struct job *job;
    bool has_top;
};

/* A symbolic link at the end is followed where there is a kernel to do that. */
static struct error *print_tree(const char *path, struct export what, struct sink sink)
{
    AUTO_JOB job = {0};
    struct printer printer = {sink, &job, false};
    TRY(job_start(&job, path));
    TRY(job_read(&job, &job.home, what, moment, &printer.sink));
    return printer.has_top ? NULL : error_no_entry(&job.home, moment);
}

static void print_as_json(json_t *entry, const char *path)
{
    const char *wrong = NULL;
    struct sha256 hash = field_hash((struct fields){entry, &wrong}, "hash");
    g_autofree char *target = text_in(entry, "target");
    json_auto_t *line = json_object();
    put_readable(line, "path", path);
    put_packed(line, "{ss sI}", "type", word_in(entry, "type"), "size", number_in(entry, "size"));
    put_time(line, "mtime", number_in(entry, "mtime"));
    put_packed(line, "{ss?}", "sha256", *hash.hex ? hash.hex : NULL);
    put_readable(line, "target", target);
    print_json(line);
}

static struct error *list_entry(struct sink *sink, json_t *entry)
{
    struct printer *printer = (struct printer *)sink;
    bool is_top = !printer->has_top;
    printer->has_top = true;
    if (is_top && has_word(entry, "type", "directory"))
        return NULL;
    g_autofree char *inside = inventory_path(printer->job->home.inside, entry),
                    *path = g_strconcat("/", inside, NULL), *harmless = text_printable(path),
                    *type = shown(entry, "type"), *target = shown(entry, "target"),
                    *time = text_time(number_in(entry, "mtime"));
    if (given.json)
        print_as_json(entry, path);
    else
        printf("%-9s %12" PRId64 " %s %s%s%s\n", type, number_in(entry, "size"), time, harmless,
               *target ? " -> " : "", target);
    return NULL;
}

static struct error *print_bytes(G_GNUC_UNUSED struct sink *sink, const void *data, size_t size)
{
    return fwrite(data, 1, size, stdout) == size ? NULL : error_system(errno, "standard output");
}

static struct error *run_ls(char **words)
{
    return print_tree(words[0], (struct export){.depth = recursive ? -1 : 1},
                      (struct sink){list_entry, sink_drop_bytes, NULL});
}

static struct error *require_file(struct sink *sink, json_t *entry)
{
    struct printer *printer = (struct printer *)sink;
    const char *path = printer->job->home.inside;
    g_autofree char *target = text_in(entry, "target");
    printer->has_top = true;
    if (target)
        return error_new(ERROR_INVALID, "/%s is a symbolic link to %s: name that", path, target);
    return has_word(entry, "type", "file")
               ? NULL
               : error_new(ERROR_INVALID, "/%s is no regular file: see stagefs ls and get", path);
}

static struct error *run_cat(char **words)
{
    return print_tree(words[0], (struct export){.bytes = true},
                      (struct sink){require_file, print_bytes, NULL});
}

static volatile sig_atomic_t interrupted;

static void note_signal(int number)
{
    interrupted = number;
}

/* The first signal lets it delete what it has begun. */
static struct error *run_get(char **words)
{
    AUTO_JOB job = {0};
    g_autofree char *target = path_resolve_parent(words[1]);
    struct sigaction once = {.sa_handler = note_signal, .sa_flags = SA_RESETHAND | SA_RESTART};
    TRY(job_start(&job, words[0]));
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    struct error *error =
        get_tree(&job, &(struct get){target, moment, replace, g_str_has_suffix(words[1], "/"),
                                     &interrupted});
    if (error && interrupted)
        raise(interrupted);
    return error;
}

static struct error *run_refresh(char **words)
{
    AUTO_JOB job = {0};
    TRY(job_start(&job, words[0]));
    return job_send(&job, &job.home, request_at("refresh", job.home.inside), NULL);
}

#define AT_OPTION VALUE_OPTION("at", moment, "As it was then", "SNAPSHOT|COMMIT|TIME")
#define PATH_HELP                                                                                  \
    "PATH is on a mount, or in a volume as NAME:PATH, or with --store in that store.\n"

const struct command file_commands[] = {
    {"ls", "PATH", "List a directory, with sizes, times and hashes", 1, 1, run_ls, PATH_HELP,
     OPTIONS(OPTION("recursive", 'R', NONE, recursive, "List all that lies below it", NULL),
             AT_OPTION, LINES_OPTION, TIMEOUT_OPTION),
     .words = {WORD_PLACE}, NEED_READER},
    {"cat", "PATH", "Print a file", 1, 1, run_cat, PATH_HELP, OPTIONS(AT_OPTION, TIMEOUT_OPTION),
     .words = {WORD_NAME}, NEED_READER},
    {"get", "PATH LOCAL", "Copy a file or a tree out, with its modes, times and attributes", 2, 2,
     run_get, PATH_HELP "LOCAL is a free name or a directory, which for a tree must be empty.\n",
     OPTIONS(AT_OPTION, FLAG_OPTION("replace", replace, "Let a file replace a local file"),
             TIMEOUT_OPTION),
     .words = {WORD_PLACE, WORD_LOCAL}, NEED_READER},
    {"refresh", "PATH", "Look at the store now, for what others have changed there", 1, 1,
     run_refresh, .options = OPTIONS(TIMEOUT_OPTION), .words = {WORD_PLACE}},
    {0}};
