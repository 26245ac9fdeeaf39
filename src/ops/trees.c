#include "ops/trees.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/scope.h"
#include "journal/queries.h"
#include "journal/tree.h"
#include "ops/replay.h"

struct listing {
    const struct history *history;
    const char *top;
    struct journal *journal;
    int64_t unhashed;
};

static struct error *open_moment(struct listing *listing, const char *moment, struct past *past)
{
    const struct history *history = listing->history;
    int64_t commit;
    TRY(moment_resolve(history->journal, moment, &commit));
    struct log_source source = {history->store, .stash = history->stash};
    TRY(past_open_from(history->journal, source, commit, history->observer, past));
    listing->journal = past->journal;
    journal_enter(past->journal);
    g_autoptr(GPtrArray) parked = unrecorded_paths(past->journal, listing->top);
    TRY(journal_leave(past->journal, NULL));
    FOR_EACH(char, path, parked) {
        json_t *row = json_object();
        g_autofree char *warning = g_strdup_printf(
            "%s was parked at \"%.64s\", and counts as the store had it", path, moment);
        field_put_text(row, "warning", warning);
        TRY(observer_tell(history->observer, "row", row));
    }
    return NULL;
}

static void emit_checksum(void *context, const struct file_row *file)
{
    struct listing *listing = context;
    if (!file->version || !path_within(file->path + 1, listing->top))
        return;
    listing->unhashed += !file->sha256;
    if (!file->sha256)
        return;
    const char *rest = file->path + 1 + strlen(listing->top);
    json_t *row = json_object();
    field_put_text(row, "name", *rest ? rest + (*rest == '/') : path_name(file->path));
    field_put_text(row, "sha256", file->sha256);
    error_free(observer_tell(listing->history->observer, "row", row));
}

struct error *tree_manifest(const struct history *history, const char *top, const char *moment,
                            bool stored)
{
    AUTO_PAST past = {0};
    struct listing listing = {history, top, .journal = history->journal};
    if (moment)
        TRY(open_moment(&listing, moment, &past));
    journal_enter(listing.journal);
    (stored ? stored_files_visit : files_visit)(listing.journal, emit_checksum, &listing);
    TRY(journal_leave(listing.journal, NULL));
    return listing.unhashed
               ? error_new(ERROR_PERMANENT,
                           "%" PRId64 " files are left out, as they have no hash yet: read them "
                           "once through the mount, and sync",
                           listing.unhashed)
               : NULL;
}

struct facts {
    int64_t version;
    struct sha256 content, attributes;
};

/* The old tree goes through a file, since it may not fit in the daemon's memory. */
struct diff {
    struct listing listing;
    FILE *old; /* facts and a path for each file */
    bool has_next;
    struct facts next; /* the first that the new tree has not come to */
    char *next_path;
    size_t room;
};

static void take_facts(struct journal *journal, const struct file_row *file, struct facts *facts)
{
    g_autofree char *text = g_strdup_printf(
        "%" PRIo64 " %" PRId64 ":%" PRId64 " %" PRIx64 " %s", file->mode, file->uid, file->gid,
        xattrs_fingerprint(journal, file->ino, XATTRS_ACLS), file->target ? file->target : "");
    facts->version = file->version;
    g_strlcpy(facts->content.hex, file->sha256 ? file->sha256 : "", sizeof facts->content.hex);
    facts->attributes = sha256_of(text, strlen(text));
}

/* Equal versions have equal content, even where only one side knows its hash. */
static const char *difference_of(const struct facts *old, const struct facts *new)
{
    if (!old || !new)
        return old ? "removed" : "added";
    if (old->version != new->version &&
        (!*old->content.hex || !g_str_equal(old->content.hex, new->content.hex)))
        return "changed";
    return g_str_equal(old->attributes.hex, new->attributes.hex) ? NULL : "metadata";
}

static const char *hash_of(const struct facts *facts)
{
    return facts && *facts->content.hex ? facts->content.hex : NULL;
}

static void emit_difference(const struct diff *diff, const char *path, const struct facts *old,
                            const struct facts *new)
{
    const char *what = difference_of(old, new);
    if (!what || ferror(diff->old))
        return;
    json_t *row = json_pack("{ss}", "what", what);
    put_readable(row, "old_sha256", hash_of(old));
    put_readable(row, "sha256", hash_of(new));
    put_readable(row, "path", path);
    error_free(observer_tell(diff->listing.history->observer, "row", row));
}

static void write_old(void *context, const struct file_row *file)
{
    const struct diff *diff = context;
    struct facts facts = {0};
    if (!path_within(file->path + 1, diff->listing.top))
        return;
    take_facts(diff->listing.journal, file, &facts);
    fwrite(&facts, sizeof facts, 1, diff->old);
    fwrite(file->path, strlen(file->path) + 1, 1, diff->old);
}

static void read_old(struct diff *diff)
{
    diff->has_next = fread(&diff->next, sizeof diff->next, 1, diff->old) == 1 &&
                     getdelim(&diff->next_path, &diff->room, '\0', diff->old) > 0;
}

/* Up to a path, or with NULL all that are left. */
static void emit_removed(struct diff *diff, const char *path)
{
    for (; diff->has_next && (!path || strcmp(diff->next_path, path) < 0); read_old(diff))
        emit_difference(diff, diff->next_path, &diff->next, NULL);
}

static void compare_new(void *context, const struct file_row *file)
{
    struct diff *diff = context;
    struct facts facts;
    if (!path_within(file->path + 1, diff->listing.top))
        return;
    emit_removed(diff, file->path);
    take_facts(diff->listing.journal, file, &facts);
    bool in_both = diff->has_next && g_str_equal(diff->next_path, file->path);
    emit_difference(diff, file->path, in_both ? &diff->next : NULL, &facts);
    if (in_both)
        read_old(diff);
}

static struct error *visit_moment(struct diff *diff, const char *moment,
                                  void (*visit)(void *context, const struct file_row *file))
{
    AUTO_PAST past = {0};
    TRY(open_moment(&diff->listing, moment, &past));
    journal_enter(past.journal);
    files_visit(past.journal, visit, diff);
    return journal_leave(past.journal, NULL);
}

static struct error *cannot_spill(int errnum)
{
    return error_new(ERROR_PERMANENT, "cannot keep a list of files in %s: %s", g_get_tmp_dir(),
                     g_strerror(errnum));
}

static struct error *compare_moments(struct diff *diff, const char *from, const char *to)
{
    TRY(visit_moment(diff, from, write_old));
    if (fseek(diff->old, 0, SEEK_SET) || ferror(diff->old))
        return cannot_spill(errno);
    read_old(diff);
    TRY(visit_moment(diff, to, compare_new));
    emit_removed(diff, NULL);
    return ferror(diff->old) ? cannot_spill(EIO) : NULL;
}

struct error *tree_diff(const struct history *history, const char *top, const char *from,
                        const char *to)
{
    g_autofree char *name = g_build_filename(g_get_tmp_dir(), "stagefs-XXXXXX", NULL);
    int fd = mkostemp(name, O_CLOEXEC);
    struct diff diff = {.listing = {.history = history, .top = top},
                        .old = fd < 0 ? NULL : fdopen(fd, "w+")};
    if (!diff.old)
        return cannot_spill(errno);
    unlink(name);
    struct error *error = compare_moments(&diff, from, to);
    fclose(diff.old);
    free(diff.next_path);
    return error;
}
