#include "store/s3/cleaner.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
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
    bool is_saved; /* in the store's list */
    bool is_kept;  /* it has had an object or a marker since the last deletion */
};

struct s3_cleaner {
    pthread_mutex_t lock;
    GHashTable *folders;             /* NULL until the store's list has been read */
    GHashTable *own;                 /* the folders in .stagefs that have got their marker */
    char *sentinel;                  /* a folder that was emptied after all the others */
    int64_t sentinel_since, safe_at; /* by clock_steady; safe_at is 0 while the sentinel is there */
};

struct s3_cleaner *s3_cleaner_new(void)
{
    struct s3_cleaner *cleaner = g_new(struct s3_cleaner, 1);
    *cleaner =
        (struct s3_cleaner){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .own = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return cleaner;
}

void s3_cleaner_free(struct s3_cleaner *cleaner)
{
    g_clear_pointer(&cleaner->folders, g_hash_table_unref);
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

static struct folder *find_queued(const struct s3_cleaner *cleaner, const char *path)
{
    g_autofree char *digits = digits_of(path);
    struct folder *folder = g_hash_table_lookup(cleaner->folders, digits);
    return folder && !is_past(digits, folder, NULL) ? folder : NULL;
}

static void add_folder(struct s3_cleaner *cleaner, char *digits, struct folder folder)
{
    g_hash_table_insert(cleaner->folders, digits, g_memdup2(&folder, sizeof folder));
}

static struct error *put_marker(struct s3_store *s3, const char *folder)
{
    g_autofree char *marker = g_strconcat(folder, "/", NULL);
    return s3_put_directly(s3, marker, "", NULL);
}

/* Both times are the server's, so this machine's clock does not matter. */
static struct error *age_of_list(struct s3_store *s3, int64_t *age)
{
    AUTO_CALL call = {.kind = STORE_STAT, .method = "HEAD", .key = LIST_KEY};
    AUTO_ERROR *error = s3_perform(s3, &call);
    if (call.reply.status == 404) {
        *age = INT64_MAX;
        return NULL;
    }
    TRY(g_steal_pointer(&error));
    int64_t now = http_header_time(&call.reply, "date");
    int64_t written = http_header_time(&call.reply, "last-modified");
    *age = written > 0 && now > written ? now - written : 0;
    return NULL;
}

static struct error *load_list(struct s3_store *s3)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    g_autoptr(GBytes) list = NULL;
    int64_t age = 0;
    if (cleaner->folders)
        return NULL;
    TRY(age_of_list(s3, &age));
    if (age <= LONGEST_WAIT)
        TRY(store_get_bytes(&s3->store, LIST_KEY, LARGEST_LIST, &list));
    cleaner->folders = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    size_t size = 0;
    const char *text = list ? g_bytes_get_data(list, &size) : NULL;
    for (size_t at = 0; at + DIGITS <= size; at += DIGITS + 1)
        add_folder(cleaner, g_strndup(text + at, DIGITS),
                   (struct folder){.noted = clock_steady() - age, .is_saved = true});
    return NULL;
}

static struct error *save_list(struct s3_store *s3)
{
    g_autoptr(GString) text = g_string_new(NULL);
    GHashTableIter each;
    g_hash_table_foreach_remove(s3->cleaner->folders, is_past, NULL);
    g_hash_table_iter_init(&each, s3->cleaner->folders);
    for (void *digits; g_hash_table_iter_next(&each, &digits, NULL);)
        g_string_append_printf(text, "%s\n", (char *)digits);
    TRY(s3_put_directly(s3, LIST_KEY, text->str, NULL));
    g_hash_table_iter_init(&each, s3->cleaner->folders);
    for (void *folder; g_hash_table_iter_next(&each, NULL, &folder);)
        ((struct folder *)folder)->is_saved = true;
    return NULL;
}

/* Returns whether the store's list has them all. */
static bool note_folders_above(struct s3_cleaner *cleaner, const char *key)
{
    g_autofree char *path = g_strdup(key);
    bool are_saved = true;
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        struct folder *known = find_queued(cleaner, path);
        if (known && known->is_saved && clock_steady() - known->noted < STILL_NOTED) {
            known->is_kept = false;
            continue;
        }
        add_folder(cleaner, digits_of(path), (struct folder){.noted = clock_steady()});
        are_saved = false;
    }
    return are_saved;
}

struct error *s3_cleaner_before_delete(struct s3_store *s3, const char *const *keys, size_t count)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    bool are_saved = true;
    if (!s3->is_seaweedfs)
        return NULL;
    LOCKED(&cleaner->lock);
    TRY(load_list(s3));
    for (size_t i = 0; i < count; i++) {
        if (path_within(keys[i], STORE_META))
            continue;
        are_saved &= note_folders_above(cleaner, keys[i]);
        g_clear_pointer(&cleaner->sentinel, g_free);
    }
    return are_saved ? NULL : save_list(s3);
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

static struct error *ask_whether_queued(struct s3_store *s3, const char *key, bool *is_queued)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    LOCKED(&cleaner->lock);
    TRY(load_list(s3));
    if (cleaner->sentinel && cleaner->safe_at && clock_steady() >= cleaner->safe_at)
        g_hash_table_remove_all(cleaner->folders);
    if (!(*is_queued = find_queued(cleaner, key)))
        return NULL;
    if (cleaner->sentinel)
        return cleaner->safe_at ? NULL : watch_sentinel(s3);
    log_say(LOG_NOTICE, "/%s waits until SeaweedFS has cleaned up the directory of that name", key);
    return make_sentinel(s3);
}

static struct error *await_cleaner(struct s3_store *s3, const char *key)
{
    for (bool is_queued = true;; clock_sleep(POLL)) {
        TRY(s3->store.cancelled ? store_cancellation() : ask_whether_queued(s3, key, &is_queued));
        if (!is_queued)
            return NULL;
    }
}

static struct error *keep_folder(struct s3_store *s3, const char *path)
{
    struct folder *folder = find_queued(s3->cleaner, path);
    bool has_object = false;
    if (!folder || folder->is_kept)
        return NULL;
    TRY(s3_holds_an_object(s3, path, &has_object));
    TRY(has_object ? NULL : put_marker(s3, path));
    folder->is_kept = true;
    return NULL;
}

/* The top comes first, since a folder that is deleted takes new ones below it along. */
static struct error *keep_folders_above(struct s3_store *s3, const char *key)
{
    LOCKED(&s3->cleaner->lock);
    for (const char *slash = strchr(key, '/'); slash; slash = strchr(slash + 1, '/')) {
        g_autofree char *path = g_strndup(key, slash - key);
        TRY(keep_folder(s3, path));
    }
    return NULL;
}

/* Folders such as staging are emptied and filled all the time, so their markers stay. */
static struct error *keep_own_folder(struct s3_store *s3, const char *key)
{
    struct s3_cleaner *cleaner = s3->cleaner;
    const char *slash = strchr(key + strlen(STORE_META "/"), '/');
    if (!slash)
        return NULL;
    g_autofree char *path = g_strndup(key, slash - key);
    LOCKED(&cleaner->lock);
    if (g_hash_table_contains(cleaner->own, path))
        return NULL;
    TRY(put_marker(s3, path));
    g_hash_table_add(cleaner->own, g_steal_pointer(&path));
    return NULL;
}

struct error *s3_cleaner_before_write(struct s3_store *s3, const char *key)
{
    if (!s3->is_seaweedfs)
        return NULL;
    if (g_str_has_prefix(key, STORE_META "/"))
        return keep_own_folder(s3, key);
    TRY(await_cleaner(s3, key));
    return keep_folders_above(s3, key);
}
