/* The commands manifest and diff, which look at whole trees. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "base/text.h"
#include "control/archive.h"
#include "journal/queries.h"
#include "journal/unrecorded.h"
#include "journal/xattrs.h"

struct listing {
    char *top; /* only what lies below it counts */
    int64_t unhashed;
    struct journal *journal;
    GTree *files; /* path to a description that changes with the file */
};

static struct error *open_past(const struct archive *present, const char *moment,
                               struct archive *past)
{
    TRY(archive_open_at(present, moment, past));
    journal_enter(past->journal);
    g_autoptr(GPtrArray) parked = unrecorded_paths(past->journal, present->inside);
    FOR_EACH(char, path, parked)
        log_say(LOG_WARNING, "%s was parked at \"%.64s\", and counts as the store had it", path,
                moment);
    return journal_leave(past->journal, NULL);
}

static void print_checksum(void *context, const struct file_row *file)
{
    struct listing *listing = context;
    if (!file->version || !path_within(file->path + 1, listing->top))
        return;
    listing->unhashed += !file->sha256;
    const char *rest = file->path + 1 + strlen(listing->top);
    g_autoptr(GString) name = g_string_new(*rest ? rest + (*rest == '/') : path_name(file->path));
    bool escaped = g_string_replace(name, "\\", "\\\\", 0) +
                   g_string_replace(name, "\n", "\\n", 0) + g_string_replace(name, "\r", "\\r", 0);
    g_autofree char *harmless = isatty(STDOUT_FILENO) ? text_printable(name->str) : NULL;
    if (file->sha256)
        printf("%s%s  %s\n", escaped ? "\\" : "", file->sha256, harmless ? harmless : name->str);
}

struct error *run_manifest(const struct command *command, char **words)
{
    g_autofree char *settings = NULL, *moment = NULL;
    gboolean stored = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        VALUE_OPTION("at", moment, "The tree as it was then", "SNAPSHOT|COMMIT|TIME"),
        FLAG_OPTION("stored", stored,
                    "The names as the store has them: escaped ones, and one for links=record"),
        STORE_OPTIONS(settings),
        {0}};
    TRY(command_parse(command, words, options, ARCHIVE_HELP, 1, 1, &rest));
    AUTO_ARCHIVE present = {0};
    AUTO_ARCHIVE past = {0};
    TRY(archive_open_tree(rest[0], settings, &present));
    if (moment)
        TRY(open_past(&present, moment, &past));
    struct journal *journal = moment ? past.journal : present.journal;
    struct listing listing = {.top = present.inside ? present.inside : ""};
    journal_enter(journal);
    (stored ? stored_files_visit : files_visit)(journal, print_checksum, &listing);
    TRY(journal_leave(journal, NULL));
    if (listing.unhashed)
        return error_new(ERROR_LOST,
                         "%" PRId64 " files are left out, as they have no hash yet: read them once "
                         "through the mount, and sync",
                         listing.unhashed);
    return NULL;
}

static void describe(void *context, const struct file_row *file)
{
    const struct listing *listing = context;
    if (!path_within(file->path + 1, listing->top))
        return;
    /* Equal versions have equal content, even where only one side knows its hash. */
    json_t *facts = json_pack("{sI}", "version", file->version);
    g_autofree char *attributes =
        g_strdup_printf("%" PRIo64 " %" PRId64 ":%" PRId64 " %" PRIx64 " %s", file->mode, file->uid,
                        file->gid, xattrs_fingerprint(listing->journal, file->ino, XATTRS_ACLS),
                        file->target ? file->target : "");
    field_put_text(facts, "attributes", attributes);
    field_put_text(facts, "sha256", file->sha256);
    g_tree_insert(listing->files, g_strdup(file->path), facts);
}

static int by_name(const void *a, const void *b, G_GNUC_UNUSED void *context)
{
    return strcmp(a, b);
}

static void release(void *facts)
{
    json_decref(facts);
}

static struct error *load_tree(const struct archive *present, const char *moment, GTree **files)
{
    AUTO_ARCHIVE past = {0};
    struct listing listing = {.top = present->inside ? present->inside : "",
                              .files = *files = g_tree_new_full(by_name, NULL, g_free, release)};
    TRY(open_past(present, moment, &past));
    listing.journal = past.journal;
    journal_enter(past.journal);
    files_visit(past.journal, describe, &listing);
    return journal_leave(past.journal, NULL);
}

static bool agree(json_t *a, json_t *b, const char *key)
{
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static void print_difference(const char *path, json_t *old, json_t *new, bool json)
{
    const char *what = !old                                                        ? "added"
                       : !new                                                      ? "removed"
                       : !agree(old, new, "version") && !agree(old, new, "sha256") ? "changed"
                       : !agree(old, new, "attributes")                            ? "metadata"
                                                                                   : NULL;
    if (!what)
        return;
    json_auto_t *line =
        json_pack("{ss sO* sO*}", "what", what, "old_sha256", json_object_get(old, "sha256"),
                  "sha256", json_object_get(new, "sha256"));
    g_autofree char *harmless = text_printable(path);
    put_readable(line, "path", path);
    if (json)
        print_json(line);
    else
        printf("%-10s%s\n", what, harmless);
}

struct error *run_diff(const struct command *command, char **words)
{
    g_autofree char *settings = NULL;
    gboolean json = FALSE;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {FLAG_OPTION("json", json, "Print one JSON object on each line"),
                                    STORE_OPTIONS(settings),
                                    {0}};
    TRY(command_parse(command, words, options,
                      ARCHIVE_HELP "A and B are snapshots, commit numbers or times, such as now.\n",
                      3, 3, &rest));
    AUTO_ARCHIVE archive = {0};
    g_autoptr(GTree) old = NULL, new = NULL;
    TRY(archive_open_tree(rest[0], settings, &archive));
    TRY(load_tree(&archive, rest[1], &old));
    TRY(load_tree(&archive, rest[2], &new));
    for (GTreeNode *a = g_tree_node_first(old), *b = g_tree_node_first(new); a || b;) {
        int order = !a ? 1 : !b ? -1 : strcmp(g_tree_node_key(a), g_tree_node_key(b));
        print_difference(g_tree_node_key(order <= 0 ? a : b),
                         order <= 0 ? g_tree_node_value(a) : NULL,
                         order >= 0 ? g_tree_node_value(b) : NULL, json);
        a = order <= 0 ? g_tree_node_next(a) : a;
        b = order >= 0 ? g_tree_node_next(b) : b;
    }
    return NULL;
}
