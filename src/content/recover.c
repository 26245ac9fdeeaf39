/* What happens to local content at start-up, after a clean end, a crash or a power cut alike. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "content/internal.h"
#include "journal/backlog.h"
#include "journal/events.h"
#include "journal/tree.h"

static bool has_arrived(struct content *content, int64_t id)
{
    struct version version;
    g_autoptr(GBytes) sums = version_sums(content->journal, id);
    if (!version_get(content->journal, id, &version) || version.home != HOME_SPOOL || !sums)
        return true;
    AUTO_CLOSE int fd = openat(content->spool_fd, blob_name(id).text, O_RDONLY | O_CLOEXEC);
    g_autofree char *data = g_malloc(BLOCK_SIZE);
    for (int64_t block = 0; block < block_count(version.size); block++) {
        size_t length = block_length(version.size, block);
        AUTO_ERROR *error = io_read_at(fd, data, length, block * BLOCK_SIZE);
        if (error || !block_matches(sums, block, data, length))
            return false;
    }
    return true;
}

/* A seal may reach the disk before its bytes do. The journal then goes back to just before that
 * seal, which is still a prefix of what was done and includes everything that was flushed. */
static struct error *undo_torn_seals(struct content *content)
{
    journal_enter(content->journal);
    g_autoptr(GArray) seals = unflushed_list(content->journal);
    const struct unflushed *torn = NULL;
    for (unsigned i = 0; i < seals->len && !torn; i++)
        if (!has_arrived(content, g_array_index(seals, struct unflushed, i).version))
            torn = &g_array_index(seals, struct unflushed, i);
    TRY(journal_leave(content->journal, NULL));
    if (!torn)
        return NULL;
    log_say(LOG_WARNING, "the disk lost writes that were not flushed; going back to before them");
    return journal_rewind(content->journal, torn->wal_frames);
}

static void remove_unborn(struct journal *journal, int64_t ino)
{
    struct node node;
    if (node_get(journal, ino, &node) && node_is_unborn(&node))
        tree_unlink_all(journal, ino);
}

static char *describe_spilled(struct journal *journal, int64_t draft)
{
    g_autoptr(GArray) extents = extents_of(journal, draft);
    g_autoptr(GPtrArray) places =
        places_of_version(journal, extents->len ? layout_at(extents, 0)->source : 0);
    if (places->len == 0)
        return g_strdup("");
    return g_strdup_printf(
        "; earlier bytes stay on the store, from %s on, until you delete that file",
        ((struct place *)places->pdata[0])->path);
}

static char *set_aside_path(const struct content *content, int64_t id, const char *path)
{
    return g_strdup_printf("%s/set-aside/%" PRId64 "-%.200s", journal_directory(content->journal),
                           id, path_name(path));
}

static int make_parent(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return g_mkdir_with_parents(parent, 0700);
}

static struct error *copy_readable(struct content *content, int64_t id, const struct extent *extent,
                                   int fd, bool *any)
{
    g_autofree char *data = g_malloc(BLOCK_SIZE);
    for (int64_t at = extent->start; at < extent_end(extent); at += BLOCK_SIZE) {
        size_t size = MIN(BLOCK_SIZE, extent_end(extent) - at);
        AUTO_ERROR *error = content_read(content, id, data, size, at);
        if (error)
            return error_is(error, ERROR_SOURCE_CHANGED) ? NULL : g_steal_pointer(&error);
        TRY(io_write_at(fd, data, size, at));
        *any = true;
    }
    return NULL;
}

struct error *content_set_aside(struct content *content, const struct place *file, char **result)
{
    journal_enter(content->journal);
    g_autoptr(GArray) layout = content_resolve(content, file->version, 0, file->size);
    TRY(journal_leave(content->journal, NULL));
    g_autofree char *path = set_aside_path(content, file->version, file->path);
    AUTO_CLOSE int fd = make_parent(path) ? -1 : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(errno, "set aside %s", path);
    bool any = false;
    for (unsigned i = 0; layout && i < layout->len; i++)
        if (layout_at(layout, i)->source)
            TRY(copy_readable(content, file->version, layout_at(layout, i), fd, &any));
    if (any ? fsync(fd) : unlink(path))
        return error_system(errno, "set aside %s", path);
    *result = any ? g_steal_pointer(&path) : NULL;
    return NULL;
}

static struct error *set_aside(struct content *content, struct draft_row *draft)
{
    struct journal *journal = content->journal;
    struct blob_name name = blob_name(draft->id);
    g_autofree char *path = tree_path(journal, draft->ino);
    g_autofree char *target = set_aside_path(content, draft->id, path ? path : "");
    g_autofree char *spilled = describe_spilled(journal, draft->id);
    struct stat status;
    if (path && fstatat(content->spool_fd, name.text, &status, 0) == 0 &&
        (status.st_size > 0 || *spilled) &&
        (make_parent(target) || renameat(content->spool_fd, name.text, AT_FDCWD, target)))
        return error_system(errno, "set aside %s", target);
    if (path && access(target, F_OK) == 0) {

        event_notice(journal, "set-aside", path,
                     "a write was interrupted; its bytes are at their offsets in %s%s", target,
                     spilled);
        draft->set_aside = g_steal_pointer(&target);
        draft_row_put(journal, draft);
    }
    remove_unborn(journal, draft->ino);
    return NULL;
}

static struct error *end_drafts(struct content *content)
{
    struct journal *journal = content->journal;
    g_autoptr(GPtrArray) drafts = draft_rows(journal);
    FOR_EACH(struct draft_row, draft, drafts) {
        if (!draft->set_aside)
            TRY(set_aside(content, draft));
        if (draft->set_aside && access(draft->set_aside, F_OK) == 0)
            continue;
        extents_replace(journal, draft->id, NULL);
        draft_row_delete(journal, draft->id);
    }
    return NULL;
}

static void count_file(struct content *content, const char *name, GPtrArray *strays)
{
    struct version version;
    struct stat status;
    int64_t id = g_ascii_strtoll(name, NULL, 10);
    if (fstatat(content->spool_fd, name, &status, 0) || !S_ISREG(status.st_mode))
        return;
    if (version_get(content->journal, id, &version) && g_str_equal(name, blob_name(id).text))
        blob_add(content, id, version.home != HOME_SPOOL,
                 MIN(status.st_blocks * 512, status.st_size));
    else
        g_ptr_array_add(strays, g_strdup(name));
}

static struct error *count_spool(struct content *content, GPtrArray *strays)
{
    DIR *directory = fdopendir(dup(content->spool_fd));
    if (!directory)
        return error_system(errno, "list %s/spool", journal_directory(content->journal));
    for (const struct dirent *entry; (entry = readdir(directory));)
        count_file(content, entry->d_name, strays);
    closedir(directory);
    content->small_bytes = small_total(content->journal);
    return NULL;
}

/* Files beside a journal that has never numbered anything belong to one that was lost. */
static struct error *refuse_orphans(struct content *content, const GPtrArray *strays)
{
    if (strays->len == 0 || setting_number(content->journal, "id_bound") > 0 ||
        setting_number(content->journal, "opened"))
        return NULL;
    return error_new(ERROR_DAMAGED,
                     "%s has a spool but has lost its journal.db. Move the directory aside, as the "
                     "spool may hold unpublished files, and mount with -o takeover to rebuild from "
                     "the store",
                     journal_directory(content->journal));
}

struct error *content_recover(struct content *content)
{
    TRY(undo_torn_seals(content));
    g_autoptr(GPtrArray) strays = g_ptr_array_new_with_free_func(g_free);
    journal_enter(content->journal);
    slots_recover(content);
    struct error *error = end_drafts(content);
    error = error ? error : count_spool(content, strays);
    error = error ? error : refuse_orphans(content, strays);
    setting_set_number(content->journal, "opened", clock_wall());
    TRY(journal_leave(content->journal, error));
    TRY(content_flush(content));
    FOR_EACH(char, name, strays)
        unlinkat(content->spool_fd, name, 0);
    return NULL;
}
