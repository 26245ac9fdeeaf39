#include <inttypes.h>
#include <stdio.h>

#include "cli/command.h"
#include "control/archive.h"

static void print_report(const struct archive *archive, json_t *report)
{
    json_t *repaired = json_object_get(report, "repaired"),
           *findings = json_object_get(report, "findings");
    g_autofree char *head = shown(report, "head");
    FOR_ITEMS(finding, repaired) {
        g_autofree char *path = shown(finding, "path");
        printf("%-10s%s\n", "repaired", path);
    }
    print_changes(stdout, findings);
    if (json_array_size(findings) > 0)
        return;
    printf("%s whole, up to commit %" PRId64 " with the hash %s\n",
           archive->location.top || archive->store ? "History and store are"
                                                   : "The journal's history is",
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
    TRY(archive_open(the_client(), rest[0], settings, &archive));
    TRY(archive_verify(&archive, &(struct verification){deep, repair, head, key}, &report));
    if (json)
        print_json(report);
    else
        print_report(&archive, report);
    size_t failed = json_array_size(json_object_get(report, "findings"));
    return failed ? error_new(ERROR_DAMAGED, "%zu checks have failed", failed) : NULL;
}
