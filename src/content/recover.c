#include "content/recover.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "content/cache.h"
#include "content/layout.h"
#include "content/slots.h"
#include "journal/backlog.h"
#include "journal/events.h"
#include "journal/notices.h"
#include "journal/tree.h"

static bool has_arrived(struct content *content, int64_t id)
{
    struct version version;
    g_autoptr(GBytes) sums = version_sums(content_journal(content), id);
    if (!version_get(content_journal(content), id, &version) || version.home != HOME_SPOOL || !sums)
        return true;
    AUTO_CLOSE int fd =
        openat(spool_folder(content_spool(content))->fd, file_name(id).text, O_RDONLY | O_CLOEXEC);
    g_autofree char *data = g_malloc(BLOCK_SIZE);
    for (int64_t block = 0; block < block_count(version.size); block++) {
        size_t length = block_length(version.size, block);
        AUTO_ERROR *error = io_read_at(fd, data, length, block * BLOCK_SIZE);
        if (error || !block_matches(sums, block, data, length))
            return false;
    }
    return true;
}

struct error *content_check_arrival(struct content *content, int64_t version, bool *arrived)
{
    journal_enter(content_journal(content));
    *arrived = has_arrived(content, version);
    return journal_leave(content_journal(content), NULL);
}

/* A seal may reach the disk before its bytes do. The journal then goes back to just before that
 * seal, which is still a prefix of what was done and includes everything that was flushed. */
static struct error *undo_torn_seals(struct content *content)
{
    journal_enter(content_journal(content));
    g_autoptr(GArray) seals = unflushed_list(content_journal(content));
    const struct unflushed *torn = NULL;
    for (unsigned i = 0; i < seals->len && !torn; i++)
        if (!has_arrived(content, g_array_index(seals, struct unflushed, i).version))
            torn = &g_array_index(seals, struct unflushed, i);
    TRY(journal_leave(content_journal(content), NULL));
    if (!torn)
        return NULL;
    log_say(LOG_WARNING, "the disk lost writes that were not flushed; going back to before them");
    return journal_rewind(content_journal(content), torn->wal_frames);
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
    return g_strdup_printf("%s/set-aside/%" PRId64 "-%.200s",
                           journal_directory(content_journal(content)), id, path_name(path));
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
    journal_enter(content_journal(content));
    g_autoptr(GArray) layout = content_resolve(content, file->version, 0, file->size);
    TRY(journal_leave(content_journal(content), NULL));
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

struct error *content_set_aside_layer(struct content *content, int64_t id, const char *name,
                                      char **result)
{
    struct version version;
    journal_enter(content_journal(content));
    version_get(content_journal(content), id, &version);
    g_autoptr(GArray) layout = content_resolve(content, id, 0, version.size);
    TRY(journal_leave(content_journal(content), NULL));
    g_autofree char *path = set_aside_path(content, id, name);
    if (make_parent(path))
        return error_system(errno, "set aside %s", path);
    if (version.home == HOME_SPOOL) {
        if (linkat(spool_folder(content_spool(content))->fd, file_name(id).text, AT_FDCWD, path,
                   0) &&
            errno != EEXIST)
            return errno == ENOENT ? NULL : error_system(errno, "set aside %s", path);
        *result = g_steal_pointer(&path);
        return NULL;
    }
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    bool any = false;
    for (unsigned i = 0; layout && i < layout->len; i++)
        if (layout_at(layout, i)->source == id)
            TRY(copy_readable(content, id, layout_at(layout, i), fd, &any));
    if (any ? fsync(fd) : unlink(path))
        return error_system(errno, "set aside %s", path);
    *result = any ? g_steal_pointer(&path) : NULL;
    return NULL;
}

static struct error *set_aside(struct content *content, struct draft_row *draft)
{
    struct journal *journal = content_journal(content);
    struct file_name name = file_name(draft->id);
    g_autofree char *path = tree_path(journal, draft->ino);
    g_autofree char *target = set_aside_path(content, draft->id, path ? path : "");
    g_autofree char *spilled = describe_spilled(journal, draft->id);
    struct stat status;
    if (path && fstatat(spool_folder(content_spool(content))->fd, name.text, &status, 0) == 0 &&
        (status.st_size > 0 || *spilled) &&
        (make_parent(target) ||
         renameat(spool_folder(content_spool(content))->fd, name.text, AT_FDCWD, target)))
        return error_system(errno, "set aside %s", target);
    if (path && access(target, F_OK) == 0) {
        notice_add(journal, "set-aside", 0, path,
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
    struct journal *journal = content_journal(content);
    g_autoptr(GPtrArray) drafts = draft_rows(journal);
    g_autoptr(GHashTable) interrupted = g_hash_table_new(g_int64_hash, g_int64_equal);
    FOR_EACH(struct draft_row, draft, drafts)
        if (!draft->set_aside)
            g_hash_table_add(interrupted, &draft->id);
    TRY(journal_commit(journal, NULL));
    slots_recover(spool_folder(content_spool(content)), interrupted);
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

static struct error *take_in_files(struct content *content, GArray *strays, GArray *published)
{
    struct journal *journal = content_journal(content);
    struct spool *spool = content_spool(content);
    struct cache *cache = content_cache(content);
    struct version version;
    g_autoptr(GArray) spooled = NULL, cached = NULL;
    TRY(folder_list(spool_folder(spool), &spooled));
    TRY(folder_list(cache_folder(cache), &cached));
    for (unsigned i = 0; i < spooled->len; i++) {
        const struct folder_entry *entry = &g_array_index(spooled, struct folder_entry, i);
        spool_add(spool, entry);
        if (!version_get(journal, entry->id, &version))
            g_array_append_val(strays, entry->id);
        else if (version.home == HOME_STORE)
            g_array_append_val(published, entry->id);
    }
    for (unsigned i = 0; i < cached->len; i++) {
        const struct folder_entry *entry = &g_array_index(cached, struct folder_entry, i);
        cache_add(cache, entry);
        if (!version_get(journal, entry->id, &version))
            cache_delete(cache, entry->id);
    }
    room_count(content_room(content), ROOM_JOURNAL, small_total(journal));
    return NULL;
}

/* Files beside a journal that has never numbered anything belong to one that was lost. */
static struct error *refuse_orphans(struct journal *journal, const GArray *strays)
{
    if (strays->len == 0 || setting_number(journal, "id_bound") > 0 ||
        setting_number(journal, "opened"))
        return NULL;
    return error_new(ERROR_DAMAGED,
                     "%s has a spool but has lost its journal.db. Move the directory aside, as the "
                     "spool may hold unpublished files, and mount with -o takeover to rebuild from "
                     "the store",
                     journal_directory(journal));
}

struct error *content_recover(struct content *content)
{
    struct journal *journal = content_journal(content);
    TRY(undo_torn_seals(content));
    g_autoptr(GArray) strays = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autoptr(GArray) published = g_array_new(FALSE, FALSE, sizeof(int64_t));
    journal_enter(journal);
    struct error *error =
        end_drafts(content) ?: take_in_files(content, strays, published) ?: refuse_orphans(journal, strays);
    setting_set_number(journal, "opened", clock_wall());
    TRY(journal_leave(journal, error));
    TRY(journal_sync(journal));
    for (unsigned i = 0; i < strays->len; i++)
        spool_delete(content_spool(content), g_array_index(strays, int64_t, i));
    for (unsigned i = 0; i < published->len; i++)
        cache_take_from_spool(content_cache(content), g_array_index(published, int64_t, i));
    return NULL;
}
