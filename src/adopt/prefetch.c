#include "adopt/prefetch.h"

#include "base/log.h"
#include "base/scope.h"
#include "journal/clones.h"

#define OPENS_FOR_A_WALK 3
#define WALK_TIMEOUT (5 * SECOND)
#define FILES_PER_OPEN 64
#define MAX_FILES_AHEAD 2048
#define MAX_DIRECTORIES_AHEAD 256
#define MAX_BYTES_AHEAD (64 * MIB)

struct prefetcher {
    struct tree *tree;
    struct content *content;
    struct listings *listings;

    pthread_mutex_t lock;
    int64_t time, opens;
    int64_t last_read, last_read_parent; /* directories that were opened */
    GQueue directories;                  /* still to be fetched */
    GHashTable *seen;
    int64_t current; /* the directory that is being fetched, and how far */
    char *after;
    GHashTable *ahead; /* versions that were fetched and not opened, with their bytes */
    int64_t bytes_ahead, allowance;
};

struct prefetcher *prefetcher_new(struct tree *tree, struct content *content,
                                  struct listings *listings)
{
    return NEW(struct prefetcher, .tree = tree, .content = content, .listings = listings,
               .lock = PTHREAD_MUTEX_INITIALIZER, .seen = g_hash_table_new(NULL, NULL),
               .ahead = g_hash_table_new(NULL, NULL));
}

static void reset(struct prefetcher *walk)
{
    g_queue_clear(&walk->directories);
    g_clear_pointer(&walk->after, g_free);
    g_hash_table_remove_all(walk->seen);
    g_hash_table_remove_all(walk->ahead);
    walk->opens = walk->current = walk->bytes_ahead = walk->allowance = 0;
}

void prefetcher_free(struct prefetcher *walk)
{
    reset(walk);
    g_hash_table_unref(walk->seen);
    g_hash_table_unref(walk->ahead);
    g_free(walk);
}

static void queue_directory(struct prefetcher *walk, int64_t directory, bool first)
{
    if (directory && g_hash_table_add(walk->seen, KEY(directory)))
        (first ? g_queue_push_head : g_queue_push_tail)(&walk->directories, KEY(directory));
}

static bool has_room(const struct prefetcher *walk)
{
    return walk->allowance > 0 && g_hash_table_size(walk->ahead) < MAX_FILES_AHEAD &&
           walk->bytes_ahead < MIN(MAX_BYTES_AHEAD, content_usage(walk->content).limit / 8);
}

/* Takes the first queued directory that is listed; the others are being listed. */
static bool enter_next_directory(struct prefetcher *walk, struct journal *journal)
{
    for (GList *link = walk->directories.head; link; link = link->next) {
        struct node node;
        int64_t directory = (int64_t)GPOINTER_TO_SIZE(link->data);
        if (node_get(journal, directory, &node) && !node.listed)
            continue;
        g_queue_delete_link(&walk->directories, link);
        walk->current = directory;
        walk->after = g_strdup("");
        return true;
    }
    return false;
}

static void consider(struct prefetcher *walk, const struct node *node, GArray *versions)
{
    if (S_ISDIR(node->mode) && walk->directories.length < MAX_DIRECTORIES_AHEAD) {
        queue_directory(walk, node->ino, false);
        listings_start_first(walk->listings, node->ino);
    } else if (node->version && node->size > 0) {
        int64_t bytes = MIN(node->size, BLOCK_SIZE);
        g_hash_table_insert(walk->ahead, KEY(node->version), KEY(bytes));
        walk->bytes_ahead += bytes;
        walk->allowance--;
        g_array_append_val(versions, node->version);
    }
}

/* Goes as far ahead as the allowance does. */
static void advance(struct prefetcher *walk, struct journal *journal, GArray *versions)
{
    while (has_room(walk) && (walk->after || enter_next_directory(walk, journal))) {
        g_autofree char *after = g_steal_pointer(&walk->after);
        g_autoptr(GPtrArray) entries = entries_in(journal, walk->current, after, 8);
        struct node node;
        FOR_EACH(struct entry, entry, entries)
            if (entry->ino != CLONES_INO && node_get(journal, entry->ino, &node))
                consider(walk, &node, versions);
        if (entries->len > 0)
            walk->after = g_strdup(((struct entry *)entries->pdata[entries->len - 1])->name);
    }
}

/* The walk follows its reader into a directory that it has not got to yet. */
static void follow_reader(struct prefetcher *walk, struct journal *journal, int64_t file)
{
    int64_t directory = tree_parent(journal, file);
    walk->allowance = MIN(walk->allowance + FILES_PER_OPEN, MAX_FILES_AHEAD);
    if (g_queue_remove(&walk->directories, KEY(directory)))
        g_queue_push_head(&walk->directories, KEY(directory));
    queue_directory(walk, directory, true);
    /* Siblings come only once the reader has shown that it reads directories, or many files. */
    int64_t parent = tree_parent(journal, directory);
    if (parent == walk->last_read_parent || walk->opens > 8 * OPENS_FOR_A_WALK)
        queue_directory(walk, parent, false);
}

/* Returns whether this open is part of a walk. */
static bool count_open(struct prefetcher *walk, int64_t version, bool remote)
{
    void *bytes = NULL;
    bool foreseen = g_hash_table_steal_extended(walk->ahead, KEY(version), NULL, &bytes);
    walk->bytes_ahead -= (int64_t)GPOINTER_TO_SIZE(bytes);
    if (!remote && !foreseen)
        return false;
    walk->time = clock_steady();
    return ++walk->opens >= OPENS_FOR_A_WALK;
}

static struct error *choose(struct prefetcher *walk, const struct node *opened, GArray *versions)
{
    enum content_location location = CONTENT_MIXED;
    if (opened)
        TRY(content_locate(walk->content, opened->version, &location));
    LOCKED(&walk->lock);
    if (clock_steady() - walk->time > WALK_TIMEOUT)
        reset(walk);
    bool follows = opened && count_open(walk, opened->version, location == CONTENT_REMOTE);
    if (!follows && !has_room(walk))
        return NULL;
    struct journal *journal = tree_enter_to_read(walk->tree);
    if (follows)
        follow_reader(walk, journal, opened->ino);
    advance(walk, journal, versions);
    return journal_leave(journal, NULL);
}

void prefetcher_note_open(struct prefetcher *walk, const struct node *file)
{
    g_autoptr(GArray) versions = g_array_new(FALSE, FALSE, sizeof(int64_t));
    struct error *error = choose(walk, file, versions);
    for (unsigned i = 0; i < versions->len && !error; i++)
        content_prefetch(walk->content, g_array_index(versions, int64_t, i));
    log_error(LOG_WARNING, error);
}

void prefetcher_note_reading(struct prefetcher *walk, int64_t directory, int64_t parent)
{
    LOCKED(&walk->lock);
    if (parent == walk->last_read)
        walk->last_read_parent = parent;
    walk->last_read = directory;
}
