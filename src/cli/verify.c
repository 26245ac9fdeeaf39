#include <inttypes.h>
#include <stdio.h>

#include "base/signature.h"
#include "cli/progress.h"
#include "control/archive.h"
#include "journal/record.h"
#include "ops/audit.h"

static struct error *show_progress(void *meter, json_t *status)
{
    meter_show(meter, status);
    return NULL;
}

static struct error *audit_here(const struct archive *archive, struct audit_options *options,
                                json_t *report)
{
    struct meter meter = meter_new();
    options->progress = show_progress;
    options->context = &meter;
    struct error *error = audit(archive->journal, archive->store, options, report);
    meter_erase(&meter);
    return error;
}

static struct error *audit_by_daemon(const char *mount, const struct audit_options *options,
                                     bool repair, json_t *report)
{
    json_auto_t *reply = NULL;
    json_auto_t *request =
        json_pack("{ss sb sb}", "op", "audit", "deep", options->deep, "repair", repair);
    g_autoptr(GBytes) key = options->key ? key_to_bytes(options->key) : NULL;
    field_put_hash(request, "head", options->head);
    field_put_bytes(request, "key", key);
    AUTO_CHANNEL channel = {.fd = -1};
    TRY(client_connect(mount, &channel, NULL));
    TRY(call_with_progress(&channel, request, &reply));
    json_object_del(reply, "exit");
    json_object_update(report, reply);
    return NULL;
}

struct error *archive_verify(const struct archive *archive, const struct verification *what,
                             json_t **report)
{
    struct sha256 hash;
    struct record_head head;
    g_autoptr(EVP_PKEY) key = NULL;
    if (what->head && !sha256_parse(what->head, &hash))
        return error_new(ERROR_USAGE, "--head takes the 64 digits that verify has printed before");
    if (what->deep && !archive->mount && !archive->store)
        return error_new(ERROR_USAGE, "--deep reads the store: name that, or a mount");
    if (what->repair && !archive->mount)
        return error_new(ERROR_USAGE, "--repair writes to the store: mount it, and name the mount");
    if (what->key)
        TRY(key_load(what->key, false, &key));
    journal_enter(archive->journal);
    if (record_head_get(archive->journal, 0, &head) && head.state == RECORD_PREPARED)
        record_head_get(archive->journal, head.number - 1, &head);
    TRY(journal_leave(archive->journal, NULL));
    *report = json_object();
    field_put_number(*report, "commit", head.number);
    put_readable(*report, "head", head.hash.hex);
    struct audit_options options = {
        .deep = what->deep, .head = what->head ? hash.hex : NULL, .key = key};
    return archive->mount ? audit_by_daemon(archive->mount, &options, what->repair, *report)
                          : audit_here(archive, &options, *report);
}

static void print_report(const struct archive *archive, json_t *report)
{
    json_t *repaired = json_object_get(report, "repaired"),
           *findings = json_object_get(report, "findings");
    g_autofree char *head = shown(report, "head");
    for (size_t i = 0; i < json_array_size(repaired); i++) {
        g_autofree char *path = shown(json_array_get(repaired, i), "path");
        printf("%-10s%s\n", "repaired", path);
    }
    print_changes(stdout, findings);
    if (json_array_size(findings) > 0)
        return;
    printf("%s whole, up to commit %" PRId64 " with the hash %s\n",
           archive->mount || archive->store ? "History and store are" : "The journal's history is",
           number_in(report, "commit"), head);
    if (number_in(report, "signed_from"))
        printf("The key has signed every record from commit %" PRId64 " on\n",
               number_in(report, "signed_from"));
}

struct error *run_verify(const struct command *command, char **words)
{
    g_autofree char *settings = NULL, *head = NULL, *key = NULL;
    gboolean deep = FALSE, repair = FALSE, json = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("deep", deep, "Download and hash every file"),
        VALUE_OPTION("head", head,
                     "A record's hash from an earlier verify, which must be in the chain", "HASH"),
        VALUE_OPTION("key", key, "The public Ed25519 key that must have signed the records",
                     "FILE"),
        FLAG_OPTION("repair", repair,
                    "Upload missing and changed files again, from the cache or the attic"),
        FLAG_OPTION("json", json, "Print one JSON object"),
        STORE_OPTIONS(settings),
        {0}};
    TRY(command_parse(command, words, options, ARCHIVE_HELP, 1, 1, &rest));
    AUTO_ARCHIVE archive = {0};
    json_auto_t *report = NULL;
    TRY(archive_open(rest[0], settings, &archive));
    TRY(archive_verify(&archive, &(struct verification){deep, repair, head, key}, &report));
    if (json)
        print_json(report);
    else
        print_report(&archive, report);
    size_t failed = json_array_size(json_object_get(report, "findings"));
    return failed ? error_new(ERROR_DAMAGED, "%zu checks have failed", failed) : NULL;
}
