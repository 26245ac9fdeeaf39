/* Reading directories. An offset stands for "after this name", so inserts and deletes neither
 * repeat nor skip other entries. */
#include "adopt/prefetch.h"
#include "base/scope.h"
#include "fs/fs.h"
#include "fs/offsets.h"
#include "fs/reverts.h"
#include "journal/clones.h"

#define ENTRIES_AT_ONCE 64
#define DOTS 2

struct cursor {
    const struct fs *fs;
    int64_t ino;
    bool visited;
    int64_t end;           /* the offset at which a read has found no more names, or 0 */
    struct offsets *names; /* those handed out so far; the one at index i has offset i + DOTS */
};

struct cursors {
    pthread_mutex_t lock;
    GHashTable *open;
};

static void cursor_free(void *cursor)
{
    offsets_free(((struct cursor *)cursor)->names);
    g_free(cursor);
}

struct cursors *cursors_new(void)
{
    return NEW(struct cursors, PTHREAD_MUTEX_INITIALIZER,
               g_hash_table_new_full(NULL, NULL, cursor_free, NULL));
}

void cursors_free(struct cursors *cursors)
{
    g_hash_table_unref(cursors->open);
    g_free(cursors);
}

static struct error *visit(struct cursor *cursor)
{
    const struct fs *fs = cursor->fs;
    reverts_await(fs);
    struct journal *journal = tree_enter_to_read(fs->tree);
    int64_t parent = tree_parent(journal, cursor->ino);
    TRY(journal_leave(journal, NULL));
    prefetcher_note_reading(listings_prefetcher(fs->listings), cursor->ino, parent);
    TRY(listings_visit(fs->listings, cursor->ino));
    cursor->visited = true;
    return NULL;
}

struct error *fs_open_directory(const struct fs *fs, int64_t id, bool lazily,
                                struct cursor **result)
{
    struct cursor cursor = {.fs = fs, .ino = id};
    if (!lazily)
        TRY(visit(&cursor));
    cursor.names = offsets_new(journal_directory(fs->journal));
    *result = g_memdup2(&cursor, sizeof cursor);
    LOCKED(&fs->cursors->lock);
    g_hash_table_add(fs->cursors->open, *result);
    return NULL;
}

void fs_close_directory(struct cursor *cursor)
{
    struct cursors *cursors = cursor->fs->cursors;
    LOCKED(&cursors->lock);
    g_hash_table_remove(cursors->open, cursor);
}

struct reading {
    struct cursor *cursor;
    struct journal *journal;
    int64_t offset;
    bool count_lookups;
    bool (*take)(void *context, const char *name, const struct fs_entry *entry, int64_t next);
    void *context;
    struct error *error;
};

static bool offer(struct reading *reading, const char *name, int64_t ino)
{
    const struct fs *fs = reading->cursor->fs;
    struct fs_entry entry;
    if (!node_get(reading->journal, ino, &entry.node))
        return false;
    entry.id = inodes_describe(fs->inodes, &entry.node);
    if (!reading->take(reading->context, name, &entry, reading->offset + 1))
        return false;
    if (reading->offset++ < DOTS)
        return true;
    if (reading->count_lookups)
        inodes_count_lookup(fs->inodes, ino);
    reading->error = offsets_set(reading->cursor->names, reading->offset - 1 - DOTS, name);
    return !reading->error;
}

/* The names that follow the first `count` of those that were handed out. */
static struct error *next_entries(const struct reading *reading, int64_t count, GPtrArray **entries)
{
    const char *after = "";
    if (count > 0)
        TRY(offsets_get(reading->cursor->names, count - 1, &after));
    *entries = entries_in(reading->journal, reading->cursor->ino, after, ENTRIES_AT_ONCE);
    return NULL;
}

/* An NFS server opens the directory anew for each piece, and brings the offset of an earlier open.
 * That can only be taken for a position. */
static struct error *skip_to_offset(const struct reading *reading)
{
    struct offsets *names = reading->cursor->names;
    for (bool more = true; more && (int64_t)offsets_count(names) < reading->offset - DOTS;) {
        g_autoptr(GPtrArray) entries = NULL;
        TRY(next_entries(reading, (int64_t)offsets_count(names), &entries));
        more = entries->len == ENTRIES_AT_ONCE;
        FOR_EACH(struct entry, entry, entries)
            if (entry->ino != CLONES_INO)
                TRY(offsets_set(names, offsets_count(names), entry->name));
    }
    return NULL;
}

static void read_entries(struct reading *reading)
{
    struct cursor *cursor = reading->cursor;
    struct journal *journal = reading->journal;
    int64_t parent = tree_parent(journal, cursor->ino);
    /* A reader asks once more after the last name, and must not get one that was renamed since. */
    if (cursor->end && reading->offset == cursor->end)
        return;
    cursor->end = 0;
    if ((reading->offset == 0 && !offer(reading, ".", cursor->ino)) ||
        (reading->offset == 1 && !offer(reading, "..", parent ?: cursor->ino)))
        return;
    for (bool more = reading->offset - DOTS <= (int64_t)offsets_count(cursor->names); more;) {
        g_autoptr(GPtrArray) entries = NULL;
        if ((reading->error = next_entries(reading, reading->offset - DOTS, &entries)))
            return;
        more = entries->len == ENTRIES_AT_ONCE; /* a hidden name may be read and skipped again */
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
    if (!cursor->visited)
        TRY(visit(cursor));
    struct journal *journal = tree_enter_to_read(cursor->fs->tree);
    struct reading reading = {cursor, journal, MAX(offset, 0), count_lookups, take, context, NULL};
    if (!(reading.error = skip_to_offset(&reading)))
        read_entries(&reading);
    return journal_leave(journal, reading.error);
}
