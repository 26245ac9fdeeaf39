/* The commands of docs/transactions.md. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "cli/operation.h"
#include "cli/worker.h"
#include "control/batch_text.h"
#include "control/location.h"
#include "model/command.h"
#include "ops/promotion.h"
#include "ops/promotion_plan.h"
#include "ops/put.h"
#include "ops/removal.h"
#include "ops/run.h"

static struct promote_options wanted;
static char *key, *manifest;
static gboolean relative, moves;

/* --replace=HEX is the short way to say --replace-sha256. */
static struct error *parse_promote(const struct command *command, char **typed, char ***words)
{
    g_auto(GStrv) spelled = g_strdupv(typed);
    for (char **word = spelled; *word; word++) {
        g_autofree char *brief = g_str_has_prefix(*word, "--replace=") ? *word : NULL;
        *word = brief ? g_strconcat("--replace-sha256", strchr(brief, '='), NULL) : *word;
    }
    return command_parse(command, spelled, words);
}

static struct error *promote(struct job *job, void *context)
{
    char **words = context;
    json_auto_t *plan = NULL;
    g_autofree char *source = job_path(job, words[0]), *target = job_path(job, words[1]),
                    *after = wanted.after ? job_path(job, wanted.after) : NULL;
    struct promote_options options = wanted;
    options.after = after;
    return promotion_plan(job, &options, source, target, &plan) ?: promotion_run(job, plan);
}

static struct error *run_promote(char **words)
{
    AUTO_JOB job = {0};
    return job_report(&job, word_resolve(&wanted.after, WORD_NAME) ?: job_start(&job, NULL)
                                ?: promotion_read_manifest(manifest, &wanted.manifest)
                                ?: worker_run(&job, promote, words));
}

static struct error *put(struct job *job, const char *source, const char *target)
{
    struct sha256 hash;
    if (moves)
        return error_new(ERROR_USAGE,
                         "--move needs a file or a tree, and a target outside of clones");
    if (wanted.sha256 && !sha256_parse(wanted.sha256, &hash))
        return error_new(ERROR_USAGE, "--sha256 takes 64 hexadecimal digits");
    g_autofree char *path = g_str_equal(source, "-") ? NULL : path_resolve_parent(source);
    TRY(job_start(job, NULL) ?: job_locate(job, target, &job->home));
    return put_in_one_batch(job,
                            &(struct put){path, wanted.sha256 ? hash.hex : NULL, wanted.replace});
}

/* As cp does, it copies what a link leads to. What can be read only once, such as /dev/stdin or a
 * shell's <(COMMAND), becomes standard input. */
static struct error *follow_source(char **word)
{
    struct stat status;
    if (g_str_equal(*word, "-") || lstat(*word, &status) || S_ISREG(status.st_mode) ||
        S_ISDIR(status.st_mode))
        return NULL;
    g_autofree char *typed = *word;
    *word = path_resolve(typed);
    if (lstat(*word, &status) == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)))
        return NULL;
    g_free(*word);
    *word = g_strdup("-");
    AUTO_CLOSE int stream = open(typed, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    return stream < 0 || dup2(stream, STDIN_FILENO) < 0 ? error_system(errno, "%s", typed) : NULL;
}

/* This comes before the words are resolved, which drops a slash at the end. */
static struct error *parse_put(const struct command *command, char **typed, char ***result)
{
    TRY(command_parse(command, typed, result));
    char **words = *result;
    if (!g_str_has_suffix(words[1], "/") || g_file_test(words[0], G_FILE_TEST_IS_DIR))
        return NULL;
    if (g_str_equal(words[0], "-"))
        return error_new(ERROR_USAGE, "standard input has no name: add one to %s", words[1]);
    g_autofree char *directory = words[1];
    words[1] = g_strconcat(directory, path_name(words[0]), NULL);
    return NULL;
}

static struct error *run_put(char **words)
{
    AUTO_JOB job = {0};
    struct error *error = moves ? NULL : follow_source(&words[0]);
    if (error)
        return job_report(&job, error);
    wanted.keep = !moves;
    wanted.spares_directory = true;
    bool into_clone = strstr(words[1], "/" STORE_META "/tx-") || strstr(words[1], "/" CLONE_ALIAS);
    return g_str_equal(words[0], "-") || into_clone
               ? job_report(&job, put(&job, words[0], words[1]))
               : run_promote(words);
}

static struct error *run_remove(char **words)
{
    AUTO_JOB job = {0};
    if (!wanted.after)
        return error_new(ERROR_USAGE, "usage: stagefs remove FILE --after PATH");
    TRY(word_resolve(&wanted.after, WORD_NAME));
    g_autofree char *file = path_resolve_parent(words[0]),
                    *copy = path_resolve_parent(wanted.after);
    return job_report(&job, job_start(&job, NULL)
                                ?: remove_after(&job, file, copy, wanted.assume_closed));
}

static struct error *run_run(char **words)
{
    AUTO_JOB job = {0};
    g_autofree char *directory = path_resolve(words[0]);
    struct run run = {given.program, directory, relative, given.dry_run};
    int status = 0;
    struct error *error =
        job_report(&job, job_start(&job, NULL) ?: run_in_clone(&job, &run, &status));
    if (!status)
        return error;
    log_error(LOG_ERR, error);
    fflush(stdout);
    stores_leave(&the_client()->stores, true);
    _exit(status);
}

/* One that lies in another bind mount is left out. */
static void print_clone(const struct location *volume, json_t *clone, bool whole)
{
    g_autofree char *inside = text_in(clone, "path"),
                    *source = location_of_path(volume, inside ? inside : ""),
                    *copy = location_of_clone(volume, number_in(clone, "id"));
    if (!source)
        return;
    g_autofree char *original = word_of_path(source), *directory = word_of_path(copy);
    field_put_text(clone, "clone", directory);
    field_put_text(clone, "path", original);
    g_autofree char *began = shown(clone, "began"), *path = shown(clone, "path"),
                    *shown_directory = shown(clone, "clone");
    if (given.json)
        print_json(clone);
    else if (whole)
        printf("%" PRId64 "\t%s\t%s\t%s\n", number_in(clone, "id"), began, path, shown_directory);
    else
        puts(directory);
}

/* A transaction is named by its directory, or by a path on its mount and its id. */
static struct error *identify(const char *inside, const char *number, int64_t *id)
{
    const char *prefix = STORE_META "/tx-";
    if (!number && !g_str_has_prefix(inside, prefix))
        return error_new(ERROR_USAGE,
                         "name the directory that stagefs tx begin has printed, or add an id");
    return parse_id(number ? number : inside + strlen(prefix), id);
}

static struct error *run_tx(char **words)
{
    AUTO_JOB job = {0};
    json_auto_t *reply = NULL;
    int64_t id = 0;
    bool begins = g_str_equal(words[0], "begin"), aborts = g_str_equal(words[0], "abort");
    if (begins || g_str_equal(words[0], "list")) {
        TRY(job_start(&job, words[1]));
        TRY(job_send(&job, &job.home,
                     begins ? request_at("tx-begin", job.home.inside) : request_new("tx-list"),
                     &reply));
        if (begins)
            print_clone(&job.home, reply, false);
        FOR_ITEMS(clone, json_object_get(reply, "transactions"))
            print_clone(&job.home, clone, true);
        return NULL;
    }
    if (!aborts && !g_str_equal(words[0], "commit"))
        return error_new(ERROR_USAGE, "usage: stagefs tx begin|commit|abort|list PATH [ID]");
    struct error *error = job_start(&job, words[1]);
    if (error)
        return job_report(&job, error);
    TRY(identify(job.home.inside, words[2], &id));
    return job_report(&job, aborts ? job_send(&job, &job.home, request_about("tx-abort", id), NULL)
                                   : transaction_merge(&job, id, NULL, given.dry_run));
}

static struct error *apply(struct job *job, const char *file)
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

static struct error *run_apply(char **words)
{
    AUTO_JOB job = {0};
    return job_report(&job, job_start(&job, words[0]) ?: apply(&job, words[1] ? words[1] : "-"));
}

static struct error *run_wait(char **words)
{
    AUTO_JOB job = {0};
    json_auto_t *operation = NULL;
    TRY(job_start(&job, NULL));
    TRY(parse_id(words[1], &job.id));
    AUTO_ERROR *state = job_find(&job, words[0], &operation);
    if (!operation)
        return g_steal_pointer(&state);
    return job_report(&job, error_is(state, ERROR_RETRYABLE) ? job_resume(&job, operation)
                                                             : g_steal_pointer(&state));
}

#define ASSUME_CLOSED_OPTION                                                                       \
    FLAG_OPTION("assume-closed", wanted.assume_closed,                                             \
                "Delete a source even if the kernel will not say whether it is being written")

static const GOptionEntry promote_options[] = {
    VALUE_OPTION("sha256", wanted.sha256, "The source must have this hash", "HEX"),
    VALUE_OPTION("size", wanted.size, "The source must have this size", "BYTES"),
    VALUE_OPTION("mtime", wanted.mtime, "and this modification time", "TIME"),
    VALUE_OPTION("manifest", manifest, "The tree must have just the files of this sha256sum output",
                 "FILE"),
    FLAG_OPTION("replace", wanted.replace, "Replace a target that has other content"),
    VALUE_OPTION("replace-sha256", wanted.replace_sha256,
                 "Replace the target only if it has this hash", "HEX"),
    FLAG_OPTION("keep-source", wanted.keep, "Leave the source"),
    ASSUME_CLOSED_OPTION,
    VALUE_OPTION("after", wanted.after,
                 "First wait until this path has the same content on its store", "PATH"),
    JOB_OPTIONS,
    {0}};

static const GOptionEntry put_options[] = {
    FLAG_OPTION("replace", wanted.replace, "Replace a target that has other content"),
    FLAG_OPTION("move", moves, "Delete LOCAL once the store has it, as promote does"),
    VALUE_OPTION("sha256", wanted.sha256, "LOCAL must have this hash", "HEX"),
    ASSUME_CLOSED_OPTION,
    JOB_OPTIONS,
    {0}};

static const GOptionEntry run_options[] = {
    FLAG_OPTION("dry-run", given.dry_run, "Print what would change, and commit nothing"),
    FLAG_OPTION("relative", relative,
                "Use no mount namespace: only relative paths lead to the clone"),
    JOB_OPTIONS,
    {0}};

const struct command change_commands[] = {
    {"promote", "SOURCE TARGET", "Move a file or a tree to its final name, checked by SHA-256", 2,
     2, run_promote,
     "TARGET is on a stagefs mount, and SOURCE anywhere. It is safe to run again.\n",
     promote_options, parse_promote, .words = {WORD_FILE, WORD_NAME}},
    {"put", "LOCAL PATH", "Copy a file, a tree or standard input in, checked by SHA-256", 2, 2,
     run_put,
     "LOCAL is - for standard input. PATH is the final name, and is there whole or not at all.\n"
     "If it ends with a slash, a file goes into that directory under its own name.\n",
     put_options, parse_put, .words = {WORD_LOCAL, WORD_NAME}},
    {"remove", "FILE --after PATH", "Delete a file once a copy of it is on a store", 1, 1,
     run_remove,
     .options = OPTIONS(VALUE_OPTION("after", wanted.after, "The copy, on a stagefs mount", "PATH"),
                        ASSUME_CLOSED_OPTION, WAITING_OPTIONS),
     .words = {WORD_FILE}},
    {"run", "DIR -- COMMAND...", "Run a command, and keep all of its changes or none", 1, 1,
     run_run, "The command starts in DIR and sees a private copy there.\n", run_options,
     command_parse_with_program, .words = {WORD_PLACE}},
    {"tx", "begin|commit|abort|list PATH [ID]", "The same for scripts of many steps", 2, 3, run_tx,
     "  clone=$(stagefs tx begin DIR)     a private copy of DIR, which outlives a restart\n"
     "  stagefs tx commit \"$clone\"        or abort; or name it as PATH ID\n"
     "  stagefs tx list PATH\n",
     .options = OPTIONS(FLAG_OPTION("dry-run", given.dry_run, "Print what a commit would change"),
                        JOB_OPTIONS),
     .words = {WORD_PLAIN, WORD_PLACE}},
    {"apply", "PATH [FILE]", "Make a batch of conditional changes, all or none", 1, 2, run_apply,
     "FILE, or standard input, has one JSON object on each line. Paths are below PATH.\n"
     "  {\"op\": \"present\", \"path\": \"new\", \"sha256\": \"HEX\"}\n"
     "  {\"op\": \"absent\", \"path\": \"lock\"}\n"
     "  {\"op\": \"mkdir\", \"path\": \"a/b\"}\n"
     "  {\"op\": \"rename\", \"path\": \"new\", \"to\": \"a/b/c\"}     also copy and exchange\n"
     "  {\"op\": \"remove\", \"path\": \"old\", \"recursive\": true}\n",
     .options =
         OPTIONS(VALUE_OPTION("key", key, "Do nothing if a batch with this key was applied", "KEY"),
                 JOB_OPTIONS),
     .words = {WORD_PLACE}},
    {"wait", "PATH ID", "Wait for an operation that was started with --no-wait", 2, 2, run_wait,
     "An operation that was interrupted goes on from where it was.\n",
     .options = OPTIONS(WAITING_OPTIONS), .words = {WORD_PLACE}, NEED_OWN_STATE},
    {0}};
