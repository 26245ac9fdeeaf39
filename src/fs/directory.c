/* Reading directories. An offset stands for "after this name", so inserts and deletes neither
 * repeat nor skip other entries. */
#include "fs/internal.h"

#define BATCH 64
#define DOTS 2

struct cursor {
    struct fs *fs;
    int64_t ino;
    int64_t end;      /* the offset at which a read has found no more names, or 0 */
    GPtrArray *names; /* those handed out so far; the one at index i has offset i + DOTS */
};

struct error *fs_open_directory(struct fs *fs, int64_t id, struct cursor **cursor)
{
    journal_enter(fs->journal);
    walk_note_reading(fs, id);
    TRY(journal_leave(fs->journal, listing_visit(fs, id)));
    *cursor = g_new(struct cursor, 1);
    **cursor = (struct cursor){fs, id, 0, g_ptr_array_new_with_free_func(g_free)};
    return NULL;
}

void fs_close_directory(struct cursor *cursor)
{
    g_ptr_array_unref(cursor->names);
    g_free(cursor);
}

struct reading {
    struct cursor *cursor;
    int64_t offset;
    bool count_lookups;
    bool (*take)(void *context, const char *name, const struct fs_entry *entry, int64_t next);
    void *context;
};

static bool offer(struct reading *reading, const char *name, int64_t ino)
{
    struct fs *fs = reading->cursor->fs;
    struct node node;
    struct fs_entry entry;
    if (!node_get(fs->journal, ino, &node))
        return false;
    entry_describe(fs, &node, &entry);
    if (!reading->take(reading->context, name, &entry, reading->offset + 1))
        return false;
    if (reading->offset++ < DOTS)
        return true;
    if (reading->count_lookups)
        entry_count(fs, &entry);
    GPtrArray *names = reading->cursor->names;
    size_t index = reading->offset - 1 - DOTS;
    if (index == names->len)
        g_ptr_array_add(names, NULL);
    g_free(names->pdata[index]);
    names->pdata[index] = g_strdup(name);
    return true;
}

static void read_entries(struct reading *reading)
{
    struct cursor *cursor = reading->cursor;
    struct journal *journal = cursor->fs->journal;
    int64_t parent = tree_parent(journal, cursor->ino);
    /* A reader asks once more after the last name, and must not get one that was renamed since. */
    if (cursor->end && reading->offset == cursor->end)
        return;
    cursor->end = 0;
    if ((reading->offset == 0 && !offer(reading, ".", cursor->ino)) ||
        (reading->offset == 1 && !offer(reading, "..", parent ? parent : cursor->ino)))
        return;
    for (bool more = reading->offset - DOTS <= cursor->names->len; more;) {
        const char *after =
            reading->offset == DOTS ? "" : cursor->names->pdata[reading->offset - 1 - DOTS];
        g_autoptr(GPtrArray) entries = entries_in(journal, cursor->ino, after, BATCH);
        more = entries->len == BATCH; /* the hidden name is read again, and skipped again */
        FOR_EACH(struct entry, entry, entries)
            if (entry->ino != CLONES_INO && !offer(reading, entry->name, entry->ino))
                return;
    }
    cursor->end = reading->offset;
}

struct error *fs_read_directory(struct cursor *cursor, int64_t offset, bool count_lookups,
                                bool (*take)(void *context, const char *name,
                                             const struct fs_entry *entry, int64_t next),
                                void *context)
{
    journal_enter(cursor->fs->journal);
    read_entries(&(struct reading){cursor, MAX(offset, 0), count_lookups, take, context});
    return journal_leave(cursor->fs->journal, NULL);
}
