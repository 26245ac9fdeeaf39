#include "journal/partial.h"

#include "base/scope.h"
#include "journal/changed_names.h"
#include "journal/db.h"
#include "journal/places.h"
#include "journal/tree.h"

static bool has_name(const GPtrArray *names, const struct entry *wanted)
{
    FOR_EACH(struct entry, entry, names)
        if (entry->parent == wanted->parent && g_str_equal(entry->name, wanted->name))
            return true;
    return false;
}

/* Of the names that are not in the item, that in the newest directory, which is the last to go
 * where old backups are deleted. */
static struct entry *find_other_name(struct journal *journal, const struct record_node *item)
{
    g_autoptr(GHashTable) parents = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct entry, entry, item->names)
        g_hash_table_add(parents, KEY(entry->parent));
    FOR_ROWS(row, journal,
             "SELECT parent, name, alias FROM entries WHERE ino = ? ORDER BY parent DESC",
             INT(item->node.ino))
        if (!g_hash_table_contains(parents, KEY(db_int(row, 0))) ||
            !DB_NUMBER(journal,
                       "SELECT 1 FROM changed_names WHERE ino = ? AND parent = ? AND name = ?",
                       INT(item->node.ino), INT(db_int(row, 0)), TEXT(db_text(row, 1))))
            return entry_new(db_int(row, 0), db_text(row, 1), db_text(row, 2), item->node.ino);
    return NULL;
}

/* The planner chooses among the item's names, so those get the one that has the place, or else one
 * that can take it over. */
static bool load_sole_place(struct journal *journal, struct record_node *item)
{
    g_ptr_array_extend_and_steal(item->places, places_of_inode(journal, item->node.ino));
    if (item->places->len != 1 || path_is_hidden(((struct place *)item->places->pdata[0])->path))
        return false;
    struct entry *entry =
        place_find_name(journal, item->places->pdata[0]) ?: find_other_name(journal, item);
    if (entry && has_name(item->names, entry))
        entry_free(entry);
    else if (entry)
        g_ptr_array_insert(item->names, 0, entry);
    return true;
}

static void add_places(struct journal *journal, const GPtrArray *names, GHashTable *paths,
                       GPtrArray *places)
{
    FOR_EACH(struct entry, entry, names) {
        g_autoptr(GPtrArray) found = places_of_name(journal, entry);
        FOR_EACH(struct place, place, found)
            if (g_hash_table_add(paths, g_strdup(place->path)))
                g_ptr_array_add(places, place_copy(place));
    }
}

/* Whether each name that is left out has one place with the inode's content, and nothing else is
 * left out. */
static bool is_rest_published(struct journal *journal, const struct record_node *item)
{
    FOR_EACH(struct place, place, item->places)
        if (place->version != item->node.version)
            return false;
    int64_t expected = item->node.nlink - item->names->len + item->places->len;
    return DB_NUMBER(journal,
                     "SELECT count(*) = ?3 AND sum(version = ?2) = ?3 FROM places WHERE ino = ?1",
                     INT(item->node.ino), INT(item->node.version), INT(expected));
}

/* One name that stays is taken along. It shows the rest of the commit that the content remains on
 * the store, and has the same time as all that are left out. */
static bool load_changed_places(struct journal *journal, struct record_node *item, bool sets_time)
{
    struct entry *witness = find_other_name(journal, item);
    if (!witness)
        return false;
    g_autoptr(GPtrArray) own = places_of_name(journal, witness);
    g_ptr_array_insert(item->names, 0, witness);
    if (own->len != 1 || (sets_time && ((struct place *)own->pdata[0])->mtime != item->node.mtime))
        return false;
    g_autoptr(GHashTable) paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    add_places(journal, item->names, paths, item->places);
    add_places(journal, item->unlinked, paths, item->places);
    item->more_places = true;
    return is_rest_published(journal, item);
}

bool partial_load(struct journal *journal, struct record_node *item, struct partial_rules rules)
{
    if (!changed_names_load(journal, item))
        return false;
    if (!S_ISREG(item->node.mode) ||
        (rules.record_links ? load_sole_place(journal, item)
                            : load_changed_places(journal, item, rules.sets_time)))
        return true;
    g_ptr_array_set_size(item->names, 0);
    g_ptr_array_set_size(item->unlinked, 0);
    g_ptr_array_set_size(item->places, 0);
    item->more_names = item->more_places = false;
    return false;
}
