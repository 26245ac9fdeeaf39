/* Closes .stagefs, and once, whatever else lies on the store more openly than the mount shows it.
 *
 * While that pass is due, .stagefs has the sticky bit, so that a mount without local state knows.
 */
#include "base/acl.h"
#include "journal/modes.h"
#include "publish/fencing.h"
#include "publish/internal.h"
#include "publish/modes.h"

#define DIRECTORIES_AT_ONCE 32
/* Then changes that wait get their turn, and after the second time, so does a sync. */
#define SHORT_SLICE (2 * SECOND)
#define LONG_SLICE (10 * SECOND)
#define ROOT_MODE_AT_FIRST 0755

static struct error *move_pass(struct publisher *publisher, int64_t position)
{
    journal_enter(publisher->journal);
    mode_pass_move(publisher->journal, position);
    return journal_leave(publisher->journal, NULL);
}

/* Sets *taken unless the store refuses or ignores it. */
static struct error *set_meta_mode(struct store *store, unsigned mode, bool *taken)
{
    struct store_item meta;
    AUTO_ERROR *error = store->ops->set_mode(store, STORE_META, mode, NULL)
                            ?: store->ops->stat(store, STORE_META, &meta);
    if (error_is(error, ERROR_RETRYABLE))
        return g_steal_pointer(&error);
    *taken = !error && !(meta.has_mode && meta.mode & 077);
    if (!*taken)
        log_say(store_has(store, STORE_MIRRORS_MODES) ? LOG_WARNING : LOG_INFO,
                "private files may be readable on %s (%s): see stagefs doctor", store->name,
                error ? error->message : "it ignores modes");
    return NULL;
}

/* Some FTP servers tell modes only in listings. */
static struct error *look_in_root(struct store *store, struct store_item *meta)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(store_list(store, "", &entries));
    FOR_EACH(struct store_entry, entry, entries)
        if (g_str_equal(entry->name, STORE_META))
            *meta = entry->item;
    return NULL;
}

/* Once the pass is over, rights for the group are somebody's choice, as for a follower's account.
 */
struct error *mode_pass_begin(struct publisher *publisher)
{
    struct store *store = publisher->store;
    struct store_item meta = {.type = STORE_NOTHING};
    if (store_has(store, STORE_SETS_MODES))
        TRY(store_look(store, STORE_META, &meta));
    if (meta.type != STORE_DIRECTORY)
        return NULL;
    journal_enter(publisher->journal);
    int64_t position = mode_pass_position(publisher->journal);
    bool is_new = !record_head_get(publisher->journal, 0, &(struct record_head){0});
    TRY(journal_leave(publisher->journal, NULL));
    bool over = position == MODE_PASS_OVER, begun = !over && position != MODE_PASS_UNKNOWN;
    if (!meta.has_mode && !is_new && !over && !begun)
        TRY(look_in_root(store, &meta));
    bool open = meta.has_mode ? meta.mode & (over ? 007 : 077) : !over, closed = true;
    bool due = !is_new && (open || begun || (meta.mode & S_ISVTX));
    if (due && position <= 0)
        TRY(move_pass(publisher, MODE_PASS_DUE));
    if (open || due)
        TRY(set_meta_mode(store, due ? 01700 : 0700, &closed));
    if (!closed)
        return move_pass(publisher, MODE_PASS_BLOCKED);
    return due || over ? NULL : move_pass(publisher, MODE_PASS_OVER);
}

/* Every change through the mount sets the ctime, and none sets the access time along with it. */
static bool is_as_found(const struct node *node)
{
    return node->ino >= FIRST_FOUND_ID && node->ctime == node->atime && node->ctime == node->mtime;
}

/* Sets *known unless the name is to be left alone. */
static struct error *wanted_at(struct publisher *publisher, const char *path, enum store_type type,
                               struct access *access, bool *known)
{
    struct journal *journal = publisher->journal;
    struct node node;
    journal_enter(journal);
    g_autoptr(place_t) place = *path ? place_get(journal, path) : NULL;
    int64_t ino = place ? place->ino : *path ? 0 : ROOT_INO;
    g_autoptr(GBytes) acl = xattr_get(journal, ino, XATTR_ACL_ACCESS);
    *known = node_get(journal, ino, &node) && !is_as_found(&node) &&
             type == (S_ISDIR(node.mode) ? STORE_DIRECTORY : STORE_FILE) &&
             (*path || acl || (node.mode & ACCESSPERMS) != ROOT_MODE_AT_FIRST);
    if (*known) {
        *access = wanted_access(publisher->store, &node, acl, ino >= FIRST_FOUND_ID ? path : NULL);
        access->uid = ACCESS_ANY_ID;
        access->mode &= ~S_IRWXU;
    }
    return journal_leave(journal, NULL);
}

struct name {
    struct publisher *publisher;
    const char *path;
    struct store_item item;
};

static struct error *close_name(void *context, G_GNUC_UNUSED unsigned number)
{
    struct name *name = context;
    struct store *store = name->publisher->store;
    struct access access;
    bool known;
    TRY(wanted_at(name->publisher, name->path, name->item.type, &access, &known));
    /* Rights to write were given on the store, as for an inbox, and show nothing. */
    if (!known || !store_has(store, STORE_SETS_MODES) || !access_is_exceeded(&access, &name->item))
        return NULL;
    struct error *error = access_restrict(store, name->path, &access, &name->item);
    if (error_is(error, ERROR_RETRYABLE))
        return error;
    log_error(LOG_WARNING, error_ignore(error, ERROR_ABSENT));
    return NULL;
}

struct directory {
    struct publisher *publisher;
    const char *path;
    GPtrArray *entries;
};

static struct error *close_entry(void *context, size_t index)
{
    const struct directory *directory = context;
    const struct store_entry *entry = directory->entries->pdata[index];
    g_autofree char *path = path_join(directory->path, entry->name);
    return with_leased_retries(directory->publisher, close_name,
                               &(struct name){directory->publisher, path, entry->item});
}

/* Listings may be cut short, so what the mirror has beyond one is asked for by itself. */
static struct error *list_whole(struct publisher *publisher, const char *path, GPtrArray *entries)
{
    struct store *store = publisher->store;
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    TRY(store->ops->list(store, path, entries));
    FOR_EACH(struct store_entry, entry, entries)
        g_hash_table_add(listed, entry->name);
    journal_enter(publisher->journal);
    g_autoptr(GPtrArray) places = places_in(publisher->journal, path);
    TRY(journal_leave(publisher->journal, NULL));
    FOR_EACH(struct place, place, places) {
        struct store_item item;
        if (!place->ino || g_hash_table_contains(listed, path_name(place->path)))
            continue;
        TRY(store_look(store, place->path, &item));
        TRY(store_listing_add(entries, path_name(place->path), &item));
    }
    return NULL;
}

struct batch {
    struct publisher *publisher;
    GArray *inodes;
};

static struct error *close_directory(void *context, size_t index)
{
    const struct batch *batch = context;
    struct publisher *publisher = batch->publisher;
    journal_enter(publisher->journal);
    g_autoptr(GPtrArray) places =
        places_of_inode(publisher->journal, g_array_index(batch->inodes, int64_t, index));
    TRY(journal_leave(publisher->journal, NULL));
    FOR_EACH(struct place, place, places) {
        g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
        struct name root = {publisher, "", {0}};
        if (!*place->path)
            TRY(store_look(publisher->store, "", &root.item)
                    ?: with_leased_retries(publisher, close_name, &root));
        struct error *error = list_whole(publisher, place->path, entries);
        if (error_is(error, ERROR_RETRYABLE))
            return error;
        log_error(LOG_WARNING, error_ignore(error, ERROR_ABSENT));
        TRY(pool_for(publisher->workers, entries->len, close_entry,
                     &(struct directory){publisher, place->path, entries}));
    }
    return NULL;
}

static struct error *close_next_batch(struct publisher *publisher, int64_t spent, bool *more)
{
    journal_enter(publisher->journal);
    bool awaited = dirty_any(publisher->journal) || publisher->pressed || publisher->stopping;
    *more =
        mode_pass_is_running(publisher->journal) && spent < (awaited ? SHORT_SLICE : LONG_SLICE);
    if (*more)
        content_note_progress(publisher->content);
    g_autoptr(GArray) inodes =
        *more ? mode_pass_next(publisher->journal, DIRECTORIES_AT_ONCE) : NULL;
    TRY(journal_leave(publisher->journal, NULL));
    if (!inodes)
        return NULL;
    if (!store_has(publisher->store, STORE_SETS_MODES))
        return move_pass(publisher, MODE_PASS_BLOCKED);
    TRY(publisher_confirm_volume(publisher, true));
    TRY(pool_for(publisher->workers, inodes->len, close_directory,
                 &(struct batch){publisher, inodes}));
    TRY(store_flush(publisher->store));
    /* A disk that has gone looks like directories that need nothing. */
    TRY(publisher_confirm_volume(publisher, false));
    if (inodes->len == DIRECTORIES_AT_ONCE)
        return move_pass(publisher, g_array_index(inodes, int64_t, inodes->len - 1));
    TRY(set_meta_mode(publisher->store, 0700, &(bool){false}));
    log_say(LOG_NOTICE, "the pass that closes private files on %s is done", publisher->store->name);
    return move_pass(publisher, MODE_PASS_OVER);
}

struct error *mode_pass_continue(struct publisher *publisher)
{
    bool more = true;
    for (int64_t began = clock_steady(); more;)
        TRY(close_next_batch(publisher, clock_steady() - began, &more));
    return NULL;
}
