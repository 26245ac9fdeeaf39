#include "store/s3/cleaner.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "base/sync.h"
#include "store/s3/list.h"
#include "store/s3/operations.h"

/* One line for each folder that may be in the queue: the start of its name's SHA-256. */
#define LIST_KEY STORE_META "/emptied"
#define DIGITS 16
#define LARGEST_LIST (64 * MIB)

/* Version 4.18 comes within 15 s of a deletion, and later ones within 150 s. */
#define SHORTEST_WAIT (20 * SECOND)
#define LONGEST_WAIT (200 * SECOND)
/* A folder that is deleted from again within this time is not noted anew. */
#define STILL_NOTED (10 * SECOND)
#define POLL (250 * MILLISECOND)

struct folder {
    int64_t noted; /* by clock_steady */
    bool is_kept;  /* it has had an object or a marker since the last deletion */
};

struct s3_cleaner {
    /* Only the thread whose turn it is changes these or `folders`, or makes requests about them. */
    struct semaphore turn;
    bool has_unsaved;                /* folders that the store's list lacks */
    char *sentinel;                  /* a folder that was emptied after all the others */
    int64_t sentinel_since, safe_at; /* by clock_steady; safe_at is 0 while the sentinel is there */

    /* Other threads read these, to see that they need no turn. */
    atomic_bool is_loaded; /* the store's list has been read */
    pthread_mutex_t lock;
    GHashTable *folders; /* by their digits */
    GHashTable *own;     /* the folders in .stagefs that have got their marker */
};

struct s3_cleaner *s3_cleaner_new(void)
{
    return NEW(struct s3_cleaner, .turn = SEMAPHORE_INITIALIZER(1),
               .lock = PTHREAD_MUTEX_INITIALIZER,
               .folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
               .own = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL));
}

void s3_cleaner_free(struct s3_cleaner *cleaner)
{
    g_hash_table_unref(cleaner->folders);
    g_hash_table_unref(cleaner->own);
    g_free(cleaner->sentinel);
    g_free(cleaner);
}

static char *digits_of(const char *path)
{
    struct sha256 hash = sha256_of(path, strlen(path));
    return g_strndup(hash.hex, DIGITS);
}

static gboolean is_past(G_GNUC_UNUSED void *digits, void *folder, G_GNUC_UNUSED void *context)
{
    return clock_steady() - ((struct folder *)folder)->noted > LONGEST_WAIT;
}

/* With the lock. */
static struct folder *find_queued(const struct s3_cleaner *cleaner, const char *path)
{
    g_autofree char *digits = digits_of(path);
    struct folder *folder = g_hash_table_lookup(cleaner->folders, digits);
    return folder && !is_past(digits, folder, NULL) ? folder : NULL;
}

static bool is_queued(struct s3_cleaner *cleaner, const char *path)
{
    LOCKED(&cleaner->lock);
    return find_queued(cleaner, path);
}

/* Both times are the server's, so this machine's clock does not matter. */
static int64_t age_of(const struct http_reply *head)
{
    int64_t now = http_time(http_header(head, "date"));
    int64_t written = http_time(http_header(head, "last-modified"));
    return written > 0 && now > written ? now - written : 0;
}

static struct error *load_list(struct s3_store *s3)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    if (cleaner->is_loaded)
        return NULL;
    ACQUIRED(&cleaner->turn);
    if (cleaner->is_loaded)
        return NULL;
    AUTO_CALL head = {.key = LIST_KEY};
    g_autoptr(GBytes) list = NULL;
    TRY(error_ignore(s3_head(s3, &head, &(struct store_item){0}), ERROR_ABSENT));
    if (http_succeeded(&head.reply) && age_of(&head.reply) <= LONGEST_WAIT)
        TRY(store_get_bytes(&s3->store, LIST_KEY, LARGEST_LIST, &list));
    size_t size = 0;
    const char *text = list ? g_bytes_get_data(list, &size) : NULL;
    int64_t noted = clock_steady() - age_of(&head.reply);
    LOCKED(&cleaner->lock);
    for (size_t at = 0; at + DIGITS <= size; at += DIGITS + 1)
        g_hash_table_insert(cleaner->folders, g_strndup(text + at, DIGITS),
                            NEW(struct folder, .noted = noted));
    cleaner->is_loaded = true;
    return NULL;
}

static GString *spell_list(struct s3_cleaner *cleaner)
{
    GString *text = g_string_new(NULL);
    LOCKED(&cleaner->lock);
    g_hash_table_foreach_remove(cleaner->folders, is_past, NULL);
    GHashTableIter each;
    g_hash_table_iter_init(&each, cleaner->folders);
    for (void *digits; g_hash_table_iter_next(&each, &digits, NULL);)
        g_string_append_printf(text, "%s\n", (char *)digits);
    return text;
}

static void note_folders_above(struct s3_cleaner *cleaner, const char *key)
{
    g_autofree char *path = g_strdup(key);
    g_clear_pointer(&cleaner->sentinel, g_free);
    LOCKED(&cleaner->lock);
    while (path_pop(path)) {
        struct folder *known = find_queued(cleaner, path);
        if (known && clock_steady() - known->noted < STILL_NOTED) {
            known->is_kept = false;
            continue;
        }
        g_hash_table_insert(cleaner->folders, digits_of(path),
                            NEW(struct folder, .noted = clock_steady()));
        cleaner->has_unsaved = true;
    }
}

struct error *s3_cleaner_before_delete(struct s3_store *s3, const char *const *keys, size_t count)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    while (count && path_within(keys[count - 1], STORE_META))
        count--;
    /* The sentinel is deleted during a turn, so our own keys must take none. */
    if (!s3->quirks.is_seaweedfs || !count)
        return NULL;
    TRY(load_list(s3));
    ACQUIRED(&cleaner->turn);
    for (size_t i = 0; i < count; i++)
        if (!path_within(keys[i], STORE_META))
            note_folders_above(cleaner, keys[i]);
    if (!cleaner->has_unsaved)
        return NULL;
    g_autoptr(GString) text = spell_list(cleaner);
    TRY(s3_put_directly(s3, LIST_KEY, text->str, NULL));
    cleaner->has_unsaved = false;
    return NULL;
}

static struct error *make_sentinel(struct s3_store *s3)
{
    g_autofree char *folder = store_scratch_key(&s3->store, ""), *file = path_join(folder, "file");
    TRY(s3_put_directly(s3, file, "", NULL));
    /* The cleaner passes a folder over if it hears of the upload only after the deletion. */
    clock_sleep(POLL);
    TRY(s3_remove(&s3->store, file));
    s3->cleaner->sentinel = g_steal_pointer(&folder);
    s3->cleaner->sentinel_since = clock_steady();
    s3->cleaner->safe_at = 0;
    return NULL;
}

/* The queue is in order, so the cleaner takes the sentinel last. The time after that is for its
 * next pass, to which it leaves parents, and for other filers, which have queues of their own. */
static struct error *watch_sentinel(struct s3_store *s3)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    g_autofree char *marker = g_strconcat(cleaner->sentinel, "/", NULL);
    struct store_item found;
    TRY(store_look(&s3->store, marker, &found));
    int64_t took = clock_steady() - cleaner->sentinel_since;
    if (found.type == STORE_NOTHING)
        cleaner->safe_at = cleaner->sentinel_since + MAX(SHORTEST_WAIT, took + took / 3);
    return NULL;
}

/* Takes one step towards the moment at which the cleaner has passed all folders. */
static struct error *follow_cleaner(struct s3_store *s3, const char *key)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    ACQUIRED(&cleaner->turn);
    if (!cleaner->sentinel) {
        log_say(LOG_NOTICE, "/%s waits until SeaweedFS has cleaned up the directory of that name",
                key);
        return make_sentinel(s3);
    }
    if (!cleaner->safe_at)
        return watch_sentinel(s3);
    LOCKED(&cleaner->lock);
    if (clock_steady() >= cleaner->safe_at)
        g_hash_table_remove_all(cleaner->folders);
    return NULL;
}

static bool is_kept(struct s3_cleaner *cleaner, const char *path)
{
    LOCKED(&cleaner->lock);
    const struct folder *folder = find_queued(cleaner, path);
    return !folder || folder->is_kept;
}

static struct error *put_marker(struct s3_store *s3, const char *folder)
{
    g_autofree char *marker = g_strconcat(folder, "/", NULL);
    return s3_put_directly(s3, marker, "", NULL);
}

static struct error *keep_folder(struct s3_store *s3, const char *path)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    if (is_kept(cleaner, path))
        return NULL;
    ACQUIRED(&cleaner->turn);
    if (is_kept(cleaner, path))
        return NULL;
    bool has_object = false;
    TRY(s3_holds_an_object(s3, path, &has_object));
    TRY(has_object ? NULL : put_marker(s3, path));
    LOCKED(&cleaner->lock);
    struct folder *folder = find_queued(cleaner, path);
    if (folder)
        folder->is_kept = true;
    return NULL;
}

static bool is_marked(struct s3_cleaner *cleaner, const char *path)
{
    LOCKED(&cleaner->lock);
    return g_hash_table_contains(cleaner->own, path);
}

/* Our own folders, such as staging, are emptied and filled all the time, so each gets a marker.
 * This takes no turn: a request during one may renew the lease, and that may write a note. */
static struct error *keep_own_folder(struct s3_store *s3, const char *key)
{
    const char *slash = strchr(key + strlen(STORE_META "/"), '/');
    g_autofree char *path = slash ? g_strndup(key, slash - key) : NULL;
    if (!path || is_marked(s3->cleaner, path))
        return NULL;
    TRY(put_marker(s3, path));
    LOCKED(&s3->cleaner->lock);
    g_hash_table_add(s3->cleaner->own, g_steal_pointer(&path));
    return NULL;
}

struct error *s3_cleaner_before_write(struct s3_store *s3, const char *key)
{
    if (!s3->quirks.is_seaweedfs)
        return NULL;
    if (g_str_has_prefix(key, STORE_META "/"))
        return keep_own_folder(s3, key);
    TRY(load_list(s3));
    for (; is_queued(s3->cleaner, key); clock_sleep(POLL))
        TRY(s3->store.cancelled ? store_cancellation() : follow_cleaner(s3, key));
    /* The top comes first, since a folder that is deleted takes new ones below it along. */
    for (const char *slash = strchr(key, '/'); slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *path = g_strndup(key, slash - key);
        TRY(keep_folder(s3, path));
    }
    return NULL;
}
