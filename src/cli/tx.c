/* Transactions of many steps. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "cli/operation.h"
#include "store/store.h"

/* One that lies in another bind mount is left out. */
static void print_clone(const struct location *volume, json_t *clone, bool json, bool whole)
{
    g_autofree char *inside = text_in(clone, "path"),
                    *original = location_of_path(volume, inside ? inside : ""),
                    *directory = location_of_clone(volume, number_in(clone, "id"));
    if (!original)
        return;
    field_put_text(clone, "clone", directory);
    field_put_text(clone, "path", original);
    g_autofree char *began = shown(clone, "began"), *path = shown(clone, "path"),
                    *shown_directory = shown(clone, "clone");
    if (json)
        print_json(clone);
    else if (whole)
        printf("%" PRId64 "\t%s\t%s\t%s\n", number_in(clone, "id"), began, path, shown_directory);
    else
        puts(directory);
}

/* A transaction is named by its directory, or by a path on its mount and its id. */
static struct error *identify(const char *inside, const char *given, int64_t *id)
{
    const char *prefix = STORE_META "/tx-";
    if (!given && !g_str_has_prefix(inside, prefix))
        return error_new(ERROR_USAGE,
                         "name the directory that stagefs tx begin has printed, or add an id");
    return parse_id(given ? given : inside + strlen(prefix), id);
}

static struct error *run_verb(struct job *job, const struct waiting *waiting, char **rest)
{
    json_auto_t *reply = NULL;
    int64_t id = 0;
    if (g_str_equal(rest[0], "begin")) {
        TRY(job_send(job, &job->home, request_at("tx-begin", job->home.inside), &reply));
        print_clone(&job->home, reply, waiting->json, false);
        return NULL;
    }
    if (g_str_equal(rest[0], "list")) {
        TRY(job_send(job, &job->home, request_new("tx-list"), &reply));
        json_t *list = json_object_get(reply, "transactions");
        FOR_ITEMS(clone, list)
            print_clone(&job->home, clone, waiting->json, true);
        return NULL;
    }
    TRY(identify(job->home.inside, rest[2], &id));
    return job_report(job, waiting,
                      g_str_equal(rest[0], "abort")
                          ? job_send(job, &job->home, request_about("tx-abort", id), NULL)
                          : transaction_merge(job, id, NULL, waiting->dry_run));
}

struct error *run_tx(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    AUTO_WAITING waiting = {0};
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("dry-run", waiting.dry_run, "Print what a commit would change"),
        JOB_OPTIONS(waiting),
        {0}};
    TRY(command_parse(
        command, words, options,
        "  clone=$(stagefs tx begin DIR)     a private copy of DIR, which outlives a restart\n"
        "  stagefs tx commit \"$clone\"        or abort; or name it as PATH ID\n"
        "  stagefs tx list PATH\n",
        2, 3, &rest));
    if (!g_strv_contains((const char *[]){"begin", "commit", "abort", "list", NULL}, rest[0]))
        return error_new(ERROR_USAGE, "usage: stagefs tx %s", command->arguments);
    g_autofree char *directory = path_resolve(rest[1]);
    struct error *error = job_start(&job, &waiting, directory);
    if (!error)
        return run_verb(&job, &waiting, rest);
    bool has_outcome = g_str_equal(rest[0], "commit") || g_str_equal(rest[0], "abort");
    return has_outcome ? job_report(&job, &waiting, error) : error;
}
