#include "content/aside.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "content/layers.h"
#include "content/spool.h"
#include "journal/clones.h"
#include "journal/damage.h"
#include "journal/notices.h"
#include "journal/places.h"
#include "journal/tree.h"

static char *aside_path(const struct content *content, int64_t id, const char *path)
{
    return g_strdup_printf("%s/" SET_ASIDE "/%" PRId64 "-%.200s",
                           journal_directory(content->journal), id, path_name(path));
}

static int make_parent(const char *path)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return g_mkdir_with_parents(parent, 0700);
}

void aside_prepare(const struct content *content)
{
    g_autofree char *path = aside_path(content, 0, "");
    make_parent(path);
}

static struct error *create(const char *path, int *fd)
{
    *fd = make_parent(path) ? -1 : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return *fd < 0 ? error_system(errno, "set aside %s", path) : NULL;
}

/* Returns -1 if there is no such file. One that cannot be examined may hold anything. */
static int64_t spooled_size(const struct content *content, int64_t id)
{
    struct stat status;
    int spool = spool_folder(content->spool)->fd;
    return !fstatat(spool, file_name(id).text, &status, 0) ? status.st_size
           : errno == ENOENT                               ? -1
                                                           : INT64_MAX;
}

static struct error *move_from_spool(const struct content *content, int64_t id, const char *target)
{
    int spool = spool_folder(content->spool)->fd;
    return make_parent(target) || renameat(spool, file_name(id).text, AT_FDCWD, target)
               ? error_system(errno, "set aside %s", target)
               : NULL;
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

struct error *aside_draft(struct content *content, struct draft_row *draft, const char *why)
{
    struct journal *journal = content->journal;
    g_autofree char *path = clone_original_path(journal, draft->ino);
    g_autofree char *target = aside_path(content, draft->id, path ?: "");
    g_autofree char *spilled = describe_spilled(journal, draft->id);
    if (path && spooled_size(content, draft->id) >= (*spilled ? 0 : 1))
        TRY(move_from_spool(content, draft->id, target));
    if (path && access(target, F_OK) == 0) {
        notice_add(journal, "set-aside", 0, path, "%s; its bytes are at their offsets in %s%s", why,
                   target, spilled);
        draft->set_aside = g_steal_pointer(&target);
        draft_row_put(journal, draft);
    } else {
        extents_replace(journal, draft->id, NULL);
        draft_row_delete(journal, draft->id);
    }
    return NULL;
}

struct error *aside_unknown(struct content *content, int64_t id)
{
    g_autofree char *target = aside_path(content, id, "unknown");
    TRY(move_from_spool(content, id, target));
    notice_add(content->journal, "set-aside", 0, "",
               "the journal has no record of a write; its bytes are at their offsets in %s",
               target);
    return NULL;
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

/* Copies what comes from `source`, or from anywhere if that is 0. */
static struct error *copy_version(struct content *content, const struct version *version,
                                  int64_t source, const char *path, char **result)
{
    journal_enter(content->journal);
    g_autoptr(GArray) layout = content_resolve(content, version->id, 0, version->size);
    TRY(journal_leave(content->journal, NULL));
    AUTO_CLOSE int fd = -1;
    bool is_new = access(path, F_OK) != 0;
    TRY(create(path, &fd));
    bool any = false;
    struct error *error = NULL;
    for (unsigned i = 0; layout && i < layout->len && !error; i++)
        if (source ? layout_at(layout, i)->source == source : layout_at(layout, i)->source != 0)
            error = copy_readable(content, version->id, layout_at(layout, i), fd, &any);
    if (error_is(error, ERROR_STORE_FULL) && is_new) /* or it would keep the disk full */
        unlink(path);
    TRY(error);
    if (any ? fsync(fd) : unlink(path))
        return error_system(errno, "set aside %s", path);
    *result = any ? g_strdup(path) : NULL;
    return NULL;
}

struct error *content_set_aside(struct content *content, const struct place *file, char **result)
{
    g_autofree char *path = aside_path(content, file->version, file->path);
    return copy_version(content, &(struct version){.id = file->version, .size = file->size}, 0,
                        path, result);
}

struct error *content_set_aside_layer(struct content *content, int64_t id, const char *name,
                                      char **result)
{
    struct version version;
    journal_enter(content->journal);
    version_get(content->journal, id, &version);
    TRY(journal_leave(content->journal, NULL));
    g_autofree char *path = aside_path(content, id, name);
    if (version.home != HOME_SPOOL)
        return copy_version(content, &version, id, path, result);
    int spool = spool_folder(content->spool)->fd;
    if (make_parent(path) ||
        (linkat(spool, file_name(id).text, AT_FDCWD, path, 0) && errno != EEXIST))
        return errno == ENOENT ? NULL : error_system(errno, "set aside %s", path);
    *result = g_steal_pointer(&path);
    return NULL;
}

struct lost_files {
    struct content *content;
    struct journal *mended;
    struct layers *layers;
    const char *copy;
};

/* Returns whether the bytes were here. */
static bool copy_extent(const struct lost_files *lost, const struct extent *extent, int fd)
{
    g_autoptr(GBytes) small = small_get(lost->mended, extent->source);
    struct version source;
    version_get(lost->mended, extent->source, &source);
    if (small && (source.home == HOME_JOURNAL || (int64_t)g_bytes_get_size(small) == source.size)) {
        const void *data = g_bytes_get_region(small, 1, extent->source_start, extent->size);
        return data && pwrite(fd, data, extent->size, extent->start) == extent->size;
    }
    AUTO_CLOSE int spooled = openat(spool_folder(lost->content->spool)->fd,
                                    file_name(extent->source).text, O_RDONLY | O_CLOEXEC);
    off_t from = extent->source_start, to = extent->start;
    while (source.home == HOME_SPOOL && to < extent_end(extent) &&
           copy_file_range(spooled, &from, fd, &to, extent_end(extent) - to, 0) > 0) {
    }
    return to == extent_end(extent);
}

/* What lies on the store is left as holes, and the name says so. */
static struct error *join_layers(const struct lost_files *lost, const struct version *version,
                                 const char *target)
{
    g_autoptr(GArray) layout = layers_resolve(lost->layers, version->id, 0, version->size);
    g_autofree char *partial = g_strconcat(target, ".partial", NULL);
    AUTO_CLOSE int fd = -1;
    TRY(create(partial, &fd));
    bool whole = layout != NULL;
    for (unsigned i = 0; layout && i < layout->len; i++)
        whole &= !layout_at(layout, i)->source || copy_extent(lost, layout_at(layout, i), fd);
    TRY(journal_end_transaction(lost->mended, NULL));
    return ftruncate(fd, version->size) || (whole && rename(partial, target))
               ? error_system(errno, "set aside %s", target)
               : NULL;
}

/* With the mended journal's lock. A file that is one whole spool file is moved in a second pass,
 * since others may be built on it. */
static struct error *recover_file(const struct lost_files *lost, int64_t ino, bool second_pass)
{
    struct journal *journal = lost->content->journal;
    struct node node;
    struct version version;
    g_autofree char *path = tree_path(lost->mended, ino);
    bool found = node_get(lost->mended, ino, &node) &&
                 version_get(lost->mended, node.version, &version) && path && path_is_safe(path) &&
                 version.size >= 0 && version.size <= MAX_FILE_SIZE;
    TRY(journal_end_transaction(lost->mended, NULL));
    journal_enter(journal);
    bool is_lost = found && !version_get(journal, version.id, &(struct version){0});
    TRY(journal_leave(journal, NULL));
    if (!is_lost || second_pass != (version.whole && version.home == HOME_SPOOL))
        return NULL;
    g_autofree char *target = g_build_filename(lost->copy, "files", path, NULL);
    bool can_move = second_pass && spooled_size(lost->content, version.id) == version.size;
    return can_move ? move_from_spool(lost->content, version.id, target)
                    : join_layers(lost, &version, target);
}

struct error *aside_lost_files(struct content *content, const char *copy)
{
    struct lost_files lost = {.content = content, .copy = copy};
    TRY(journal_open_mended(copy, &lost.mended));
    lost.layers = layers_new(lost.mended);
    journal_enter(lost.mended);
    g_autoptr(GArray) inodes = inodes_with_local_content(lost.mended);
    struct error *error = journal_end_transaction(lost.mended, NULL);
    for (int pass = 1; pass <= 2; pass++)
        for (unsigned i = 0; i < inodes->len; i++)
            log_error(LOG_WARNING,
                      recover_file(&lost, g_array_index(inodes, int64_t, i), pass == 2));
    error = journal_leave(lost.mended, error);
    layers_free(lost.layers);
    journal_close_mended(lost.mended);
    if (syncfs(spool_folder(content->spool)->fd))
        error = error_first(error, error_system(errno, "flush %s", copy));
    return error;
}
