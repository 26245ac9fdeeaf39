#include "fs/fading.h"

#include "base/acl.h"
#include "fs/internal.h"

/* For a check that has read the old mode to get to its second question. FUSE does not tell. */
#define GRACE (200 * MILLISECOND)

static bool has_acl(struct fs *fs, int64_t ino)
{
    g_autoptr(GBytes) acl = xattr_get(fs->journal, ino, XATTR_ACL_ACCESS);
    return acl != NULL;
}

void fading_note(struct fs *fs, int64_t ino)
{
    int64_t now = clock_steady();
    if (has_acl(fs, ino))
        g_hash_table_insert(fs->fading, KEY(ino), g_memdup2(&now, sizeof now));
}

void fading_forget(struct fs *fs, int64_t ino)
{
    g_hash_table_remove(fs->fading, KEY(ino));
}

bool acl_is_fading(struct fs *fs, int64_t ino)
{
    return g_hash_table_contains(fs->fading, KEY(ino));
}

static gboolean has_kept_its_acl(void *ino, G_GNUC_UNUSED void *noted, void *fs)
{
    return has_acl(fs, (int64_t)GPOINTER_TO_SIZE(ino));
}

static void let_kernel_catch_up(struct fs *fs, int64_t pause)
{
    error_free(journal_leave(fs->journal, NULL));
    await_kernel(fs);
    g_usleep(pause / (MILLISECOND / 1000));
    journal_enter(fs->journal);
}

void fading_finish(struct fs *fs)
{
    int64_t began = clock_steady();
    g_hash_table_foreach_remove(fs->fading, has_kept_its_acl, fs);
    if (g_hash_table_size(fs->fading) == 0)
        return;
    let_kernel_catch_up(fs, GRACE);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, fs->fading);
    for (void *ino, *noted; g_hash_table_iter_next(&iterator, &ino, &noted);) {
        if (*(int64_t *)noted > began)
            continue;
        g_hash_table_iter_remove(&iterator);
        if (fs->listener.stale)
            fs->listener.stale(fs->listener.context, (int64_t)GPOINTER_TO_SIZE(ino), NULL);
    }
    let_kernel_catch_up(fs, 0);
}
