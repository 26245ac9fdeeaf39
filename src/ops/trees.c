#include "ops/trees.h"

#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "journal/unrecorded.h"
#include "journal/xattrs.h"
#include "ops/message.h"
#include "ops/replay.h"

struct listing {
    const struct history *history;
    const char *top;
    struct journal *journal;
    int64_t unhashed;
    GQueue old; /* struct facts, which the new tree has not come to yet */
};

static struct error *open_moment(struct listing *listing, const char *moment, struct past *past)
{
    const struct history *history = listing->history;
    int64_t commit;
    TRY(moment_resolve(history->journal, moment, &commit));
    TRY(past_open(history->journal, history->store, commit, past));
    listing->journal = past->journal;
    journal_enter(past->journal);
    g_autoptr(GPtrArray) parked = unrecorded_paths(past->journal, listing->top);
    TRY(journal_leave(past->journal, NULL));
    FOR_EACH(char, path, parked) {
        json_t *row = json_object();
        g_autofree char *warning = g_strdup_printf(
            "%s was parked at \"%.64s\", and counts as the store had it", path, moment);
        field_put_text(row, "warning", warning);
        history->emit(history->context, row);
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
    listing->history->emit(listing->history->context, row);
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
    struct sha256 content;
    char attributes[33]; /* half of a hash */
    char path[];
};

static struct facts *facts_of(struct journal *journal, const struct file_row *file)
{
    g_autofree char *text = g_strdup_printf(
        "%" PRIo64 " %" PRId64 ":%" PRId64 " %" PRIx64 " %s", file->mode, file->uid, file->gid,
        xattrs_fingerprint(journal, file->ino, XATTRS_ACLS), file->target ? file->target : "");
    size_t size = strlen(file->path) + 1;
    struct facts *facts = g_malloc(sizeof *facts + size);
    facts->version = file->version;
    g_strlcpy(facts->content.hex, file->sha256 ? file->sha256 : "", sizeof facts->content.hex);
    g_strlcpy(facts->attributes, sha256_of(text, strlen(text)).hex, sizeof facts->attributes);
    memcpy(facts->path, file->path, size);
    return facts;
}

/* Equal versions have equal content, even where only one side knows its hash. */
static const char *difference_of(const struct facts *old, const struct facts *new)
{
    if (!old || !new)
        return old ? "removed" : "added";
    if (old->version != new->version &&
        (!*old->content.hex || !g_str_equal(old->content.hex, new->content.hex)))
        return "changed";
    return g_str_equal(old->attributes, new->attributes) ? NULL : "metadata";
}

/* Frees both. */
static void emit_difference(const struct history *history, struct facts *old, struct facts *new)
{
    const char *what = difference_of(old, new);
    if (what) {
        json_t *row = json_pack("{ss}", "what", what);
        put_readable(row, "old_sha256", old && *old->content.hex ? old->content.hex : NULL);
        put_readable(row, "sha256", new &&*new->content.hex ? new->content.hex : NULL);
        put_readable(row, "path", (old ? old : new)->path);
        history->emit(history->context, row);
    }
    g_free(old);
    g_free(new);
}

static void note_old(void *context, const struct file_row *file)
{
    struct listing *listing = context;
    if (path_within(file->path + 1, listing->top))
        g_queue_push_tail(&listing->old, facts_of(listing->journal, file));
}

static int compare_next(struct listing *listing, const char *path)
{
    const struct facts *next = g_queue_peek_head(&listing->old);
    return next ? strcmp(next->path, path) : 1;
}

static void compare_new(void *context, const struct file_row *file)
{
    struct listing *listing = context;
    if (!path_within(file->path + 1, listing->top))
        return;
    while (compare_next(listing, file->path) < 0)
        emit_difference(listing->history, g_queue_pop_head(&listing->old), NULL);
    emit_difference(listing->history,
                    compare_next(listing, file->path) == 0 ? g_queue_pop_head(&listing->old) : NULL,
                    facts_of(listing->journal, file));
}

static struct error *visit_moment(struct listing *listing, const char *moment,
                                  void (*visit)(void *context, const struct file_row *file))
{
    AUTO_PAST past = {0};
    TRY(open_moment(listing, moment, &past));
    journal_enter(past.journal);
    files_visit(past.journal, visit, listing);
    return journal_leave(past.journal, NULL);
}

struct error *tree_diff(const struct history *history, const char *top, const char *from,
                        const char *to)
{
    struct listing listing = {.history = history, .top = top};
    struct error *error = visit_moment(&listing, from, note_old);
    error = error ? error : visit_moment(&listing, to, compare_new);
    while (!error && listing.old.length > 0)
        emit_difference(history, g_queue_pop_head(&listing.old), NULL);
    g_queue_clear_full(&listing.old, g_free);
    return error;
}
