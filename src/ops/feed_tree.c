#include "ops/feed_tree.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/fed.h"
#include "journal/places.h"
#include "remote/player.h"
#include "tree/spelling.h"

static bool is_shown(const struct place *place)
{
    return !path_is_hidden(place->path) &&
           (place->kind == PLACE_DIRECTORY || (place->kind == PLACE_FILE && place->version));
}

/* The tree has lost the name of what the store has refused to move or to delete. */
static char *true_path(struct journal *journal, const struct fed_name *above,
                       const struct place *place)
{
    g_autoptr(entry_t) entry = place_find_name(journal, place);
    g_autofree char *original = entry ? NULL : spelling_original(path_name(place->path));
    return g_strconcat(above->path, "/", entry ? entry->name : original, NULL);
}

/* What a name without a place of its own leads to. Under links=copy it has none only because the
 * store has refused it. */
static struct place *find_link_content(struct journal *journal, const struct entry *entry,
                                       const char *key)
{
    struct node node;
    g_autoptr(GPtrArray) own = places_of_name(journal, entry);
    if (own->len > 0 || !node_get(journal, entry->ino, &node) ||
        (parked_is_recorded(journal, node.ino) && fed_may_be_refused(journal, key)))
        return NULL;
    g_autoptr(GPtrArray) places = places_of_inode(journal, node.ino);
    const struct place *found = NULL;
    FOR_EACH(struct place, place, places)
        if (is_shown(place) && (!found || place->version == node.version))
            found = place;
    return found ? place_copy(found) : NULL;
}

static void add_link(struct journal *journal, const struct fed_name *above,
                     const struct entry *entry)
{
    g_autofree char *key = path_join(above->key, entry_stored_name(entry)),
                    *path = g_strconcat(above->path, "/", entry->name, NULL);
    g_autoptr(place_t) content = find_link_content(journal, entry, key);
    if (content)
        fed_add(journal,
                &(struct fed_name){key, path, entry->ino, content->version, content->size});
}

static void add_place(struct journal *journal, const struct fed_name *above,
                      const struct place *place, GQueue *unfilled)
{
    if (!is_shown(place))
        return;
    bool is_file = place->kind == PLACE_FILE;
    g_autoptr(fed_name_t) name =
        NEW(struct fed_name, g_strdup(place->path), true_path(journal, above, place), place->ino,
            is_file ? place->version : 0, is_file ? place->size : 0);
    fed_add(journal, name);
    if (!is_file)
        g_queue_push_head(unfilled, g_steal_pointer(&name));
}

static void add_places_in(struct journal *journal, const struct fed_name *directory,
                          GQueue *unfilled)
{
    enum { PAGE = 1024 };
    g_autofree char *after = g_strdup("");
    for (bool more = true; more;) {
        g_autoptr(GPtrArray) places = places_in_after(journal, directory->key, after, PAGE);
        FOR_EACH(struct place, place, places)
            add_place(journal, directory, place, unfilled);
        if ((more = places->len == PAGE)) {
            g_free(after);
            after = g_strdup(path_name(((struct place *)places->pdata[PAGE - 1])->path));
        }
    }
}

/* Adds all that lies below the directories. */
static void fill(struct journal *journal, GQueue *unfilled)
{
    while (!g_queue_is_empty(unfilled)) {
        g_autoptr(fed_name_t) directory = g_queue_pop_head(unfilled);
        add_places_in(journal, directory, unfilled);
        g_autoptr(GPtrArray) links = fed_links_in(journal, directory->ino, NULL);
        FOR_EACH(struct entry, entry, links)
            add_link(journal, directory, entry);
    }
}

static struct error *take_stock(struct journal *journal)
{
    GQueue unfilled = G_QUEUE_INIT;
    TRY(fed_create(journal));
    struct fed_name *root = NEW(struct fed_name, g_strdup(""), g_strdup(""), .ino = ROOT_INO);
    fed_add(journal, root);
    g_queue_push_head(&unfilled, root);
    fill(journal, &unfilled);
    return journal_end_transaction(journal, NULL) ?: fed_watch(journal);
}

struct error *feed_tree_begin(struct journal *scratch)
{
    journal_enter(scratch);
    return journal_leave(scratch, take_stock(scratch));
}

/* The keys that a record may change. Both sets own them. */
struct suspects {
    struct journal *journal;
    GHashTable *keys;
    GHashTable *stepped; /* a directory among these may have other files below it */
};

static void suspect_links(const struct suspects *suspects, int64_t ino)
{
    g_autoptr(GPtrArray) names = entries_of(suspects->journal, ino);
    for (unsigned i = 0; names->len > 1 && i < names->len; i++) {
        const struct entry *entry = names->pdata[i];
        g_autoptr(GPtrArray) directories = places_of_inode(suspects->journal, entry->parent);
        FOR_EACH(struct place, directory, directories)
            g_hash_table_add(suspects->keys, path_join(directory->path, entry_stored_name(entry)));
    }
}

static void suspect_inode(const struct suspects *suspects, int64_t ino)
{
    g_autoptr(GPtrArray) places = places_of_inode(suspects->journal, ino);
    FOR_EACH(struct place, place, places)
        g_hash_table_add(suspects->keys, g_strdup(place->path));
    fed_keys_of(suspects->journal, ino, suspects->keys);
    suspect_links(suspects, ino);
}

static void suspect_step(const struct suspects *suspects, const char *key)
{
    g_hash_table_add(suspects->keys, g_strdup(key));
    g_hash_table_add(suspects->stepped, g_strdup(key));
}

static void add_parked(struct journal *journal, GHashTable *inodes)
{
    g_autoptr(GArray) parked = parked_unshelved(journal);
    for (unsigned i = 0; i < parked->len; i++)
        g_hash_table_add(inodes, KEY(g_array_index(parked, int64_t, i)));
}

static void find_suspects(const struct suspects *suspects, const struct record *record,
                          GHashTable *inodes)
{
    FOR_EACH(struct record_node, item, record->nodes) {
        g_hash_table_add(inodes, KEY(item->node.ino));
        FOR_EACH(struct place, place, item->places)
            g_hash_table_add(suspects->keys, g_strdup(place->path));
    }
    FOR_EACH(struct step, step, record->steps) {
        g_hash_table_add(inodes, KEY(step->ino));
        if (step->from) {
            g_hash_table_add(inodes, KEY(step->from->ino));
            suspect_step(suspects, step->from->path);
        }
        if (step->replaces)
            g_hash_table_add(inodes, KEY(step->replaces->ino));
        if (step->to)
            suspect_step(suspects, step->to);
    }
    g_hash_table_remove(inodes, KEY(0));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, inodes);
    for (void *ino; g_hash_table_iter_next(&iterator, &ino, NULL);)
        suspect_inode(suspects, (int64_t)GPOINTER_TO_SIZE(ino));
}

/* Nearly every record has a directory whose time has changed, and nothing else. */
static bool is_same_directory(struct journal *journal, const struct fed_name *above,
                              const struct place *place)
{
    if (!place || place->kind != PLACE_DIRECTORY)
        return false;
    g_autoptr(fed_name_t) known = fed_get(journal, place->path);
    g_autofree char *path = true_path(journal, above, place);
    return known && !known->version && known->ino == place->ino && g_str_equal(known->path, path);
}

/* The nearest directory above a key that is known. Cuts the key to the name in there, since the
 * mirror makes missing parents by itself. */
static struct fed_name *find_above(struct journal *journal, char *key)
{
    for (; *key; path_pop(key)) {
        g_autofree char *parent = path_parent(key);
        g_autoptr(fed_name_t) above = fed_get(journal, parent);
        if (above && !above->version)
            return g_steal_pointer(&above);
    }
    return NULL;
}

/* Looks at a key anew. If it has done so for all below it too, that goes into `renewed`. */
static void renew(const struct suspects *suspects, const char *suspect, GHashTable *renewed)
{
    struct journal *journal = suspects->journal;
    GQueue unfilled = G_QUEUE_INIT;
    g_autofree char *key = g_strdup(suspect);
    g_autoptr(fed_name_t) above = find_above(journal, key);
    g_autoptr(place_t) place = place_get(journal, key);
    if (!above || (!g_hash_table_contains(suspects->stepped, key) &&
                   is_same_directory(journal, above, place)))
        return;
    fed_remove(journal, key);
    if (place)
        add_place(journal, above, place, &unfilled);
    g_autoptr(GPtrArray) links = place ? NULL : fed_links_in(journal, above->ino, path_name(key));
    if (links && links->len > 0)
        add_link(journal, above, links->pdata[0]);
    fill(journal, &unfilled);
    g_hash_table_add(renewed, g_steal_pointer(&key));
}

static bool is_within_any(const char *key, GHashTable *directories)
{
    g_autofree char *above = g_strdup(key);
    while (!g_hash_table_contains(directories, above))
        if (!path_pop(above))
            return false;
    return true;
}

static GHashTable *key_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

/* Directories come before what they hold. */
static void renew_all(const struct suspects *suspects)
{
    g_autoptr(GHashTable) renewed = key_set_new();
    g_autoptr(GList) keys =
        g_list_sort(g_hash_table_get_keys(suspects->keys), (GCompareFunc)g_strcmp0);
    for (const GList *link = keys; link; link = link->next)
        if (!path_is_hidden(link->data) && !is_within_any(link->data, renewed))
            renew(suspects, link->data, renewed);
}

struct error *feed_tree_apply(struct journal *scratch, const struct record *record)
{
    g_autoptr(GHashTable) inodes = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) keys = key_set_new();
    g_autoptr(GHashTable) stepped = key_set_new();
    struct suspects suspects = {scratch, keys, stepped};
    journal_enter(scratch);
    add_parked(scratch, inodes); /* a record may end their wait without a line for them */
    player_apply(scratch, record);
    find_suspects(&suspects, record, inodes);
    renew_all(&suspects);
    fed_end_commit(scratch, record->head.number);
    return journal_leave(scratch, NULL);
}
