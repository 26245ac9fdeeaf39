/* Reads of open files. What needs the store is fetched outside of the file's turn. */
#include "content/layout.h"
#include "fs/files.h"

static struct error *read_once(struct handle *handle, char *buffer, size_t *size, int64_t offset)
{
    g_autoptr(GArray) rest = NULL;
    TRY(files_read_local(handle, buffer, size, offset, &rest));
    for (unsigned i = 0; i < rest->len; i++) {
        const struct extent *extent = layout_at(rest, i);
        TRY(content_read(files_fs_of(handle)->content, extent->source,
                         buffer + extent->start - offset, extent->size, extent->source_start));
    }
    return NULL;
}

static struct error *explain_read(const struct handle *handle, struct error *error)
{
    const struct fs *fs = files_fs_of(handle);
    struct journal *journal = tree_enter_to_read(fs->tree);
    int64_t ino = inodes_number(fs->inodes, fs_handle_inode(handle));
    g_autofree char *path = event_path_of(journal, ino);
    if (error_is(error, ERROR_SOURCE_CHANGED))
        listings_distrust(fs->listings, tree_parent(journal, ino));
    else
        error = error_recode(error, ERROR_PERMANENT);
    return error_wrap(journal_leave(journal, error), "read %s", path ? path : "an unlinked file");
}

struct error *fs_read(struct handle *handle, void *buffer, size_t *size, int64_t offset)
{
    size_t wanted = *size;
    struct error *error = read_once(handle, buffer, size, offset);
    /* A writer may have sealed the next version in the meantime. */
    for (int attempt = 1; attempt < 8 && error_is(error, ERROR_VERSION_GONE); attempt++) {
        error_free(error);
        *size = wanted;
        error = read_once(handle, buffer, size, offset);
    }
    return !error || error_is(error, ERROR_INTERRUPTED) ? error : explain_read(handle, error);
}
