/* Transactions of many steps, and what run shares with them. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>

#include "base/path.h"
#include "journal/clones.h"
#include "ops/inventory.h"
#include "store/store.h"

struct error *begin_temporary(const char *path, struct channel *holder, json_t **clone)
{
    g_autofree char *inside = NULL;
    TRY(client_connect(path, holder, &inside));
    json_t *request = json_pack("{ss sb}", "op", "tx-begin", "temporary", true);
    field_put_text(request, "path", inside);
    TRY(channel_send(holder, request));
    return client_await(holder, NULL, NULL, clone);
}

struct error *begin_scratch_space(const struct job *job, const char *control,
                                  struct channel *holder, json_t **clone)
{
    json_t *request =
        json_pack("{ss ss sb sb}", "op", "tx-begin", "path", "", "temporary", true, "empty", true);
    return job_hold(job, control, request, holder, clone);
}

void end_temporary(struct channel *holder)
{
    shutdown(holder->fd, SHUT_WR);
    error_free(client_await(holder, NULL, NULL, NULL));
}

void print_changes(FILE *stream, json_t *changes)
{
    for (size_t i = 0; i < json_array_size(changes); i++) {
        json_t *change = json_array_get(changes, i);
        g_autofree char *what = shown(change, "what"), *path = shown(change, "path"),
                        *to = shown(change, "to");
        g_autofree char *detail = shown(change, "detail");
        fprintf(stream, "%-10s%s%s%s%s%s\n", what, path, *to ? " -> " : "", to, *detail ? ": " : "",
                detail);
    }
}

struct error *commit_clone(struct job *job, int64_t id, const char *command, bool dry_run)
{
    json_auto_t *reply = NULL;
    json_t *request = request_about("tx-commit", id);
    field_put_flag(request, "dry_run", dry_run);
    field_put_text(request, "command", command);
    struct error *error = job_apply(job, job->mount, request, &reply);
    json_t *changes = json_object_get(reply, "changes");
    job->details = json_pack("{sO*}", "changes", error || dry_run ? changes : NULL);
    if (!job->json)
        print_changes(dry_run ? stdout : stderr, changes);
    if (dry_run || (error && (job->applied || !error_is(error, ERROR_CONFLICT))))
        return error;
    job->id = id;
    if (!error)
        return job_await(job);
    g_autofree char *location = clone_location(id);
    return error_wrap(error, "nothing is committed, and transaction %" PRId64 " is kept in %s/%s",
                      id, job->mount, location);
}

static void print_clone(const char *root, json_t *clone, bool json, bool whole)
{
    g_autofree char *location = text_in(clone, "clone"), *inside = text_in(clone, "path");
    g_autofree char *directory = path_join(root, location),
                    *original = path_join(root, inside ? inside : "");
    field_put_text(clone, "clone", directory);
    field_put_text(clone, "path", original);
    json_object_del(clone, "exit");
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

static struct error *run_verb(struct job *job, char **rest, const char *directory,
                              const char *inside, bool dry_run)
{
    json_auto_t *reply = NULL;
    int64_t id = 0;
    if (g_str_equal(rest[0], "begin")) {
        TRY(job_call(job, directory, request_at_path("tx-begin"), &reply));
        print_clone(job->mount, reply, job->json, false);
        return NULL;
    }
    if (g_str_equal(rest[0], "list")) {
        TRY(job_call(job, job->mount, request_about("tx-list", 0), &reply));
        json_t *list = json_object_get(reply, "transactions");
        for (size_t i = 0; i < json_array_size(list); i++)
            print_clone(job->mount, json_array_get(list, i), job->json, true);
        return NULL;
    }
    TRY(identify(inside, rest[2], &id));
    return job_report(job, g_str_equal(rest[0], "abort")
                               ? job_call(job, job->mount, request_about("tx-abort", id), NULL)
                               : commit_clone(job, id, NULL, dry_run));
}

struct error *run_tx(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    gboolean dry_run = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("dry-run", dry_run, "Print what a commit would change"), JOB_OPTIONS(job), {0}};
    TRY(command_parse(
        command, words, options,
        "  clone=$(stagefs tx begin DIR)     a private copy of DIR, which outlives a restart\n"
        "  stagefs tx commit \"$clone\"        or abort; or name it as PATH ID\n"
        "  stagefs tx list PATH\n",
        2, 3, &rest));
    if (!g_strv_contains((const char *[]){"begin", "commit", "abort", "list", NULL}, rest[0]))
        return error_new(ERROR_USAGE, "usage: stagefs tx %s", command->arguments);
    g_autofree char *directory = path_resolve(rest[1]), *root = NULL;
    AUTO_LOCATION location = {0};
    struct error *error = location_find(directory, &location) ?: location_root(directory, &root);
    bool has_outcome = g_str_equal(rest[0], "commit") || g_str_equal(rest[0], "abort");
    if (error)
        return has_outcome ? job_report(&job, error) : error;
    TRY(job_start(&job, root));
    return run_verb(&job, rest, directory, location.inside, dry_run);
}
