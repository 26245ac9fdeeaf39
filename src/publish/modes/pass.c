#include "publish/modes/pass.h"

#include "base/acl.h"
#include "base/log.h"
#include "base/scope.h"
#include "journal/modes.h"
#include "journal/places.h"
#include "journal/record.h"
#include "journal/tree.h"
#include "publish/modes/policy.h"
#include "remote/retry.h"

#define DIRECTORIES_AT_ONCE 32
#define ROOT_MODE_AT_FIRST 0755

static struct error *move_pass(const struct publish_parts *parts, int64_t position)
{
    journal_enter(parts->journal);
    mode_pass_move(parts->journal, position);
    return journal_leave(parts->journal, NULL);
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
struct error *mode_pass_begin(const struct publish_parts *parts)
{
    struct store *store = parts->store;
    struct store_item meta = {.type = STORE_NOTHING};
    if (store_has(store, STORE_SETS_MODES))
        TRY(store_look(store, STORE_META, &meta));
    if (meta.type != STORE_DIRECTORY)
        return NULL;
    journal_enter(parts->journal);
    int64_t position = mode_pass_position(parts->journal);
    bool is_new = !record_head_get(parts->journal, 0, &(struct record_head){0});
    TRY(journal_leave(parts->journal, NULL));
    bool over = position == MODE_PASS_OVER, begun = !over && position != MODE_PASS_UNKNOWN;
    if (!meta.has_mode && !is_new && !over && !begun)
        TRY(look_in_root(store, &meta));
    bool open = meta.has_mode ? meta.mode & (over ? 007 : 077) : !over, closed = true;
    bool due = !is_new && (open || begun || (meta.mode & S_ISVTX));
    if (due && position <= 0)
        TRY(move_pass(parts, MODE_PASS_DUE));
    if (open || due)
        TRY(set_meta_mode(store, due ? 01700 : 0700, &closed));
    if (!closed)
        return move_pass(parts, MODE_PASS_BLOCKED);
    return due || over ? NULL : move_pass(parts, MODE_PASS_OVER);
}

/* Every change through the mount sets the ctime, and none sets the access time along with it. */
static bool is_as_found(const struct node *node)
{
    return node->ino >= FIRST_FOUND_ID && node->ctime == node->atime && node->ctime == node->mtime;
}

/* Sets *known unless the name is to be left alone. */
static struct error *wanted_at(const struct publish_parts *parts, const char *path,
                               enum store_type type, struct access *access, bool *known)
{
    struct journal *journal = parts->journal;
    struct node node;
    journal_enter(journal);
    g_autoptr(place_t) place = *path ? place_get(journal, path) : NULL;
    int64_t ino = place ? place->ino : *path ? 0 : ROOT_INO;
    g_autoptr(GBytes) acl = xattr_get(journal, ino, XATTR_ACL_ACCESS);
    *known = node_get(journal, ino, &node) && !is_as_found(&node) &&
             type == (S_ISDIR(node.mode) ? STORE_DIRECTORY : STORE_FILE) &&
             (*path || acl || (node.mode & ACCESSPERMS) != ROOT_MODE_AT_FIRST);
    if (*known) {
        *access = wanted_access(parts->store, &node, acl, ino >= FIRST_FOUND_ID ? path : NULL);
        access->uid = ACCESS_ANY_ID;
        access->mode &= ~S_IRWXU;
    }
    return journal_leave(journal, NULL);
}

static struct error *try_to_close(const struct publish_parts *parts, const char *path,
                                  struct store_item *item)
{
    struct access access;
    bool known;
    TRY(wanted_at(parts, path, item->type, &access, &known));
    /* Rights to write were given on the store, as for an inbox, and show nothing. */
    if (!known || !store_has(parts->store, STORE_SETS_MODES) || !access_is_exceeded(&access, item))
        return NULL;
    return restrict_or_warn(parts->store, path, &access, item);
}

static struct error *close_name(const struct publish_parts *parts, const char *path,
                                struct store_item item)
{
    struct retry retry = {parts->remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry))
        retry.error = try_to_close(parts, path, &item);
    return retry.error;
}

struct directory {
    const struct publish_parts *parts;
    const char *path;
    GPtrArray *entries;
};

static struct error *close_entry(void *context, size_t index)
{
    const struct directory *directory = context;
    const struct store_entry *entry = directory->entries->pdata[index];
    g_autofree char *path = path_join(directory->path, entry->name);
    return close_name(directory->parts, path, entry->item);
}

/* Listings may be cut short, so what the mirror has beyond one is asked for by itself. */
static struct error *list_whole(const struct publish_parts *parts, const char *path,
                                GPtrArray *entries)
{
    struct store *store = parts->store;
    g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) found = NULL;
    TRY(store_list(store, path, &found));
    g_ptr_array_extend_and_steal(entries, g_steal_pointer(&found));
    FOR_EACH(struct store_entry, entry, entries)
        g_hash_table_add(listed, entry->name);
    journal_enter(parts->journal);
    g_autoptr(GPtrArray) places = places_in(parts->journal, path);
    TRY(journal_leave(parts->journal, NULL));
    FOR_EACH(struct place, place, places) {
        struct store_item item;
        if (!place->ino || g_hash_table_contains(listed, path_name(place->path)))
            continue;
        TRY(store_look(store, place->path, &item));
        store_entries_add(entries, path_name(place->path), &item);
    }
    return NULL;
}

struct slice {
    const struct publish_parts *parts;
    GArray *inodes;
};

static struct error *close_directory(void *context, size_t index)
{
    const struct slice *slice = context;
    const struct publish_parts *parts = slice->parts;
    journal_enter(parts->journal);
    g_autoptr(GPtrArray) places =
        places_of_inode(parts->journal, g_array_index(slice->inodes, int64_t, index));
    TRY(journal_leave(parts->journal, NULL));
    FOR_EACH(struct place, place, places) {
        g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
        struct store_item root;
        if (!*place->path)
            TRY(store_look(parts->store, "", &root) ?: close_name(parts, "", root));
        struct error *error = list_whole(parts, place->path, entries);
        if (error_is(error, ERROR_RETRYABLE))
            return error;
        log_error(LOG_WARNING, error_ignore(error, ERROR_ABSENT));
        TRY(pool_for(parts->remote->workers, entries->len, close_entry,
                     &(struct directory){parts, place->path, entries}));
    }
    return NULL;
}

struct error *mode_pass_continue(const struct publish_parts *parts)
{
    journal_enter(parts->journal);
    g_autoptr(GArray) inodes = mode_pass_next(parts->journal, DIRECTORIES_AT_ONCE);
    TRY(journal_leave(parts->journal, NULL));
    if (!store_has(parts->store, STORE_SETS_MODES))
        return move_pass(parts, MODE_PASS_BLOCKED);
    TRY(remote_confirm_volume(parts->remote, true));
    TRY(pool_for(parts->remote->workers, inodes->len, close_directory,
                 &(struct slice){parts, inodes}));
    TRY(store_flush(parts->store));
    /* A disk that has gone looks like directories that need nothing. */
    TRY(remote_confirm_volume(parts->remote, false));
    if (inodes->len == DIRECTORIES_AT_ONCE)
        return move_pass(parts, g_array_index(inodes, int64_t, inodes->len - 1));
    TRY(set_meta_mode(parts->store, 0700, &(bool){false}));
    log_say(LOG_NOTICE, "the pass that closes private files on %s is done", parts->store->name);
    return move_pass(parts, MODE_PASS_OVER);
}
