#include <inttypes.h>
#include <stdio.h>

#include "cli/archive.h"
#include "inspect/audit.h"
#include "journal/record.h"

static struct error *collect_findings(const struct archive *archive, bool deep, const char *head,
                                      json_t *findings)
{
    json_auto_t *reply = NULL;
    if (deep && !archive->mount && !archive->store)
        return error_new(ERROR_USAGE, EINVAL, "--deep reads the store: name that, or a mount");
    if (!archive->mount)
        return audit(archive->journal, archive->store, deep, head, findings);
    json_t *request = json_pack("{ss sb}", "op", "audit", "deep", deep);
    field_put_hash(request, "head", head);
    TRY(client_call(archive->mount, request, &reply));
    json_array_extend(findings, json_object_get(reply, "findings"));
    return NULL;
}

struct error *run_verify(const struct command *command, char **words)
{
    g_autofree char *settings = NULL, *wanted = NULL;
    gboolean deep = FALSE, json = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        FLAG_OPTION("deep", deep, "Download and hash every file"),
        VALUE_OPTION("head", wanted,
                     "A record's hash from an earlier verify, which must be in the chain", "HASH"),
        FLAG_OPTION("json", json, "Print one JSON object"),
        STORE_OPTIONS(settings),
        {0}};
    TRY(command_parse(command, words, options, ARCHIVE_HELP, 1, 1, &rest));
    struct sha256 hash;
    if (wanted && !sha256_parse(wanted, &hash))
        return error_new(ERROR_USAGE, EINVAL,
                         "--head takes the 64 digits that verify has printed before");
    AUTO_ARCHIVE archive;
    json_auto_t *report = json_pack("{s[]}", "findings");
    json_t *findings = json_object_get(report, "findings");
    struct record_head head;
    TRY(archive_open(rest[0], settings, &archive));
    journal_enter(archive.journal);
    if (record_head_get(archive.journal, 0, &head) && head.state == RECORD_PREPARED)
        record_head_get(archive.journal, head.number - 1, &head);
    TRY(journal_leave(archive.journal, NULL));
    TRY(collect_findings(&archive, deep, wanted ? hash.hex : NULL, findings));
    field_put_number(report, "commit", head.number);
    put_readable(report, "head", head.hash.hex);
    g_autofree char *shown_head = shown(report, "head");
    if (json)
        print_json(report);
    else if (json_array_size(findings) > 0)
        print_changes(stdout, findings);
    else
        printf("%s whole, up to commit %" PRId64 " with the hash %s\n",
               archive.mount || archive.store ? "History and store are"
                                              : "The journal's history is",
               head.number, shown_head);
    return json_array_size(findings)
               ? error_new(ERROR_DAMAGED, EIO, "%zu checks have failed", json_array_size(findings))
               : NULL;
}
