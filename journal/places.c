#include "journal/places.h"

#include <limits.h>

#include "base/clock.h"
#include "base/scope.h"
#include "journal/changed_names.h"
#include "journal/db.h"
#include "journal/facts.h"
#include "journal/record.h"
#include "journal/tree.h"

#define ROOT_PLACE 1
#define SELECT_PLACES                                                                              \
    "SELECT parent, name, kind, ino, version, size, mtime, stamp, pack_offset, upload, target, "   \
    "noted, checked FROM places "

static void cache_put(GHashTable *cache, void *key, void *value)
{
    if (g_hash_table_size(cache) >= MOST_CACHED_PATHS)
        g_hash_table_remove_all(cache);
    g_hash_table_insert(cache, key, value);
}

static int64_t subdirectory_id(struct journal *journal, int64_t parent, const char *name,
                               bool create)
{
    int64_t id =
        DB_NUMBER(journal, "SELECT id FROM places WHERE parent = ? AND name = ? AND kind = 0",
                  INT(parent), TEXT(name));
    if (id || !create)
        return id;
    DB_RUN(journal, "REPLACE INTO places (parent, name, kind) VALUES (?, ?, 0)", INT(parent),
           TEXT(name));
    return subdirectory_id(journal, parent, name, false);
}

static int64_t directory_id(struct journal *journal, const char *path, bool create)
{
    if (!*path)
        return ROOT_PLACE;
    GHashTable *ids = db_numbers_by_path(journal, CACHE_PLACE_IDS);
    int64_t id = (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(ids, path));
    if (id)
        return id;
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    id = ROOT_PLACE;
    for (char **name = names; id && *name; name++)
        id = subdirectory_id(journal, id, *name, create);
    if (id)
        cache_put(ids, g_strdup(path), KEY(id));
    return id;
}

static int64_t parent_id(struct journal *journal, const char *path, bool create)
{
    g_autofree char *parent = path_parent(path);
    return *path ? directory_id(journal, parent, create) : 0;
}

/* NULL if the journal fails, since callers cut a known directory off a path. */
static const char *directory_path(struct journal *journal, int64_t id)
{
    GHashTable *paths = db_paths_by_number(journal, CACHE_PLACE_PATHS);
    const char *known = g_hash_table_lookup(paths, KEY(id));
    if (known || id <= ROOT_PLACE)
        return known ? known : "";
    char *path = g_strdup("");
    int64_t at = id;
    for (int depth = 0; at > ROOT_PLACE && depth <= 2 * TREE_MAX_DEPTH; depth++) {
        FOR_ROWS(row, journal, "SELECT parent, name FROM places WHERE id = ?", INT(at)) {
            g_autofree char *below = path;
            path = path_join(db_text(row, 1), below);
            at = db_int(row, 0);
        }
    }
    if (at != ROOT_PLACE) {
        db_fail_damaged(journal, "a directory of the store has no parent");
        g_free(path);
        return NULL;
    }
    cache_put(paths, KEY(id), path);
    return path;
}

static GPtrArray *collect(struct journal *journal, sqlite3_stmt *row)
{
    GPtrArray *places = places_new();
    while (db_next(journal, row)) {
        const char *above = directory_path(journal, db_int(row, 0));
        if (!above)
            continue;
        g_ptr_array_add(places,
                        NEW(struct place, path_join(above, db_text(row, 1)), db_int(row, 2),
                            db_int(row, 3), db_int(row, 4), db_int(row, 5), db_int(row, 6),
                            g_strdup(db_text(row, 7)), db_int(row, 8), g_strdup(db_text(row, 9)),
                            g_strdup(db_text(row, 10)), db_int(row, 11),
                            g_strcmp0(db_text(row, 12), "sha256") == 0, .sharers = 0));
    }
    return places;
}

struct place *place_get(struct journal *journal, const char *path)
{
    int64_t parent = parent_id(journal, path, false);
    g_autoptr(GPtrArray) found =
        collect(journal, DB_QUERY(journal, SELECT_PLACES "WHERE parent = ? AND name = ?",
                                  INT(parent), TEXT(path_name(path))));
    return found->len ? g_ptr_array_steal_index(found, 0) : NULL;
}

static void forget_directories(struct journal *journal)
{
    db_forget(journal, CACHE_PLACE_IDS);
    db_forget(journal, CACHE_PLACE_PATHS);
}

/* The row at a path, and whether it is a directory. */
static int64_t locate(struct journal *journal, int64_t parent, const char *path, bool *directory)
{
    *directory = false;
    FOR_ROWS(row, journal, "SELECT id, kind FROM places WHERE parent = ? AND name = ?", INT(parent),
             TEXT(path_name(path))) {
        *directory = db_int(row, 1) == PLACE_DIRECTORY;
        return db_int(row, 0);
    }
    return 0;
}

static void remove_tree(struct journal *journal, int64_t id)
{
    DB_RUN(journal,
           "WITH RECURSIVE below (id) AS (VALUES (?) UNION "
           "SELECT p.id FROM places p, below WHERE p.parent = below.id) "
           "DELETE FROM places WHERE id IN below",
           INT(id));
    forget_directories(journal);
}

void place_remove(struct journal *journal, const char *path)
{
    bool directory;
    int64_t id = locate(journal, parent_id(journal, path, false), path, &directory);
    if (id == ROOT_PLACE)
        return;
    if (directory)
        remove_tree(journal, id);
    else if (id)
        DB_RUN(journal, "DELETE FROM places WHERE id = ?", INT(id));
}

void place_put(struct journal *journal, const struct place *place)
{
    if (!*place->path)
        return;
    bool directory;
    int64_t parent = parent_id(journal, place->path, true);
    int64_t id = locate(journal, parent, place->path, &directory);
    if (directory && place->kind != PLACE_DIRECTORY)
        remove_tree(journal, id);
    DB_RUN(journal, "REPLACE INTO places VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", ID(id),
           INT(parent), TEXT(path_name(place->path)), INT(place->kind), ID(place->ino),
           ID(place->version), INT(place->size), INT(place->mtime), TEXT(place->stamp),
           ID(place->pack_offset), TEXT(place->upload), TEXT(place->target), INT(clock_wall()),
           TEXT(place->hash_checked ? "sha256" : NULL));
}

void place_refine_stamp(struct journal *journal, const struct place *place, const char *stamp)
{
    int64_t parent = parent_id(journal, place->path, false);
    DB_RUN(journal, "UPDATE places SET stamp = ? WHERE parent = ? AND name = ? AND version = ?",
           TEXT(stamp), INT(parent), TEXT(path_name(place->path)), INT(place->version));
    changed_names_note_place(journal, place);
}

void place_note_seen(struct journal *journal, const struct place *place)
{
    int64_t parent = parent_id(journal, place->path, false);
    DB_RUN(journal,
           "UPDATE places SET noted = ?, checked = NULL WHERE parent = ? AND name = ? AND "
           "version = ?",
           INT(clock_wall()), INT(parent), TEXT(path_name(place->path)), INT(place->version));
}

void place_move_directory(struct journal *journal, const char *from, const char *to)
{
    if (path_within(to, from) || path_within(from, to))
        return;
    place_remove(journal, to);
    int64_t source = parent_id(journal, from, false), target = parent_id(journal, to, true);
    DB_RUN(journal, "UPDATE places SET parent = ?, name = ? WHERE parent = ? AND name = ?",
           INT(target), TEXT(path_name(to)), INT(source), TEXT(path_name(from)));
    forget_directories(journal);
}

GPtrArray *places_of_inode(struct journal *journal, int64_t ino)
{
    return collect(journal, DB_QUERY(journal, SELECT_PLACES "WHERE ino = ?", INT(ino)));
}

GPtrArray *places_of_version(struct journal *journal, int64_t version)
{
    return collect(
        journal, DB_QUERY(journal, SELECT_PLACES "WHERE version = ? ORDER BY kind", INT(version)));
}

GPtrArray *places_in(struct journal *journal, const char *directory)
{
    int64_t id = directory_id(journal, directory, false);
    return collect(journal, DB_QUERY(journal, SELECT_PLACES "WHERE parent = ?", ID(id)));
}

GPtrArray *places_in_after(struct journal *journal, const char *directory, const char *after,
                           int limit)
{
    const char *query = SELECT_PLACES "WHERE parent = ? AND name > ? ORDER BY name LIMIT ?";
    int64_t id = directory_id(journal, directory, false);
    return collect(journal, DB_QUERY(journal, query, ID(id), TEXT(after), INT(limit)));
}

struct place *place_after(struct journal *journal, const char *directory, const char *after,
                          bool of_directories)
{
    const char *query =
        SELECT_PLACES "WHERE parent = ? AND name > ? AND (kind = 0) = ? ORDER BY name LIMIT 1";
    int64_t id = directory_id(journal, directory, false);
    g_autoptr(GPtrArray) found =
        collect(journal, DB_QUERY(journal, query, ID(id), TEXT(after), INT(of_directories)));
    return found->len ? g_ptr_array_steal_index(found, 0) : NULL;
}

GPtrArray *places_of_version_in(struct journal *journal, int64_t version, const char *directory)
{
    int64_t id = directory_id(journal, directory, false);
    return collect(journal, DB_QUERY(journal, SELECT_PLACES "WHERE version = ? AND parent = ?",
                                     INT(version), ID(id)));
}

GPtrArray *places_of_name(struct journal *journal, const struct entry *entry)
{
    const char *query = SELECT_PLACES "WHERE parent IN (SELECT id FROM places WHERE ino = ?) "
                                      "AND name = ? AND +ino = ?";
    return collect(journal, DB_QUERY(journal, query, INT(entry->parent),
                                     TEXT(entry_stored_name(entry)), INT(entry->ino)));
}

GPtrArray *places_beside(struct journal *journal, const struct place *place)
{
    const char *query = SELECT_PLACES
        "WHERE parent IN (SELECT b.id FROM places a CROSS JOIN places b USING (ino) "
        "WHERE a.id = ?1 AND b.id != ?1) AND name = ?2 AND +ino = ?3 AND +version IS ?4";
    return collect(journal,
                   DB_QUERY(journal, query, INT(parent_id(journal, place->path, false)),
                            TEXT(path_name(place->path)), INT(place->ino), ID(place->version)));
}

struct entry *place_find_name(struct journal *journal, const struct place *place)
{
    int64_t above = parent_id(journal, place->path, false);
    int64_t parent = DB_NUMBER(journal, "SELECT ino FROM places WHERE id = ?", INT(above));
    /* A cut asks too, and for it `entries` may be a view, where no index can be named. */
    const char *query =
        "SELECT parent, name, alias, ino FROM entries WHERE ino = ?1 AND parent = ?2 "
        "AND name = ?3 AND alias IS NULL UNION ALL "
        "SELECT parent, name, alias, ino FROM entries WHERE ino = ?1 AND parent = ?2 "
        "AND alias = ?3 LIMIT 1";
    g_autoptr(GPtrArray) found =
        entries_from(journal, DB_QUERY(journal, query, INT(place->ino), INT(parent),
                                       TEXT(path_name(place->path))));
    return found->len ? g_ptr_array_steal_index(found, 0) : NULL;
}

bool place_has_name(struct journal *journal, const struct place *place)
{
    g_autoptr(entry_t) entry = place_find_name(journal, place);
    return entry != NULL;
}

GPtrArray *places_left_behind(struct journal *journal)
{
    return collect(journal,
                   DB_QUERY(journal, SELECT_PLACES
                            "INDEXED BY places_by_version WHERE version IN (SELECT id FROM "
                            "contents WHERE refs = 0 UNION ALL SELECT version FROM former_nodes "
                            "WHERE ino NOT IN (SELECT ino FROM nodes) UNION ALL "
                            "SELECT base FROM contents WHERE base IS NOT NULL UNION ALL "
                            "SELECT version FROM refs WHERE kind = 'attic') AND ino"));
}

GPtrArray *places_stamped_early(struct journal *journal, int64_t margin, bool all_own)
{
    g_autoptr(GArray) ids = facts_stamped_early(journal, margin, all_own);
    GPtrArray *places = places_new();
    for (unsigned i = 0; i < ids->len; i++)
        g_ptr_array_extend_and_steal(
            places, collect(journal, DB_QUERY(journal, SELECT_PLACES "WHERE id = ?",
                                              INT(g_array_index(ids, int64_t, i)))));
    return places;
}

GPtrArray *places_sample_beyond_ascii(struct journal *journal)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) places =
        collect(journal, DB_QUERY(journal, SELECT_PLACES "WHERE name GLOB '*[^ -~]*' "
                                                         "ORDER BY id * 40503 % 65521 LIMIT 64"));
    FOR_EACH(struct place, place, places)
        g_ptr_array_add(paths, g_strdup(place->path));
    FOR_ROWS(row, journal,
             "SELECT target FROM steps WHERE record = (SELECT max(record) FROM steps) "
             "AND target GLOB '*[^ -~]*' LIMIT 8")
        g_ptr_array_add(paths, g_strdup(db_text(row, 0)));
    return paths;
}

int64_t places_count_in(struct journal *journal, const char *directory, int64_t limit)
{
    int64_t id = directory_id(journal, directory, false);
    return DB_NUMBER(journal,
                     "SELECT count(*) FROM (SELECT 1 FROM places WHERE parent = ? LIMIT ?)", ID(id),
                     INT(limit));
}

char *places_longest_below(struct journal *journal, const char *directory)
{
    FOR_ROWS(row, journal,
             "WITH RECURSIVE below (id, parent, name, kind, bytes) AS (VALUES (?, 0, '', 0, 0) "
             "UNION ALL SELECT p.id, p.parent, p.name, p.kind, "
             "bytes + 1 + length(CAST(p.name AS BLOB)) FROM below CROSS JOIN places p "
             "ON p.parent = below.id WHERE below.kind = 0 AND bytes < ?) "
             "SELECT parent, name, max(bytes) FROM below",
             ID(directory_id(journal, directory, false)), INT(TREE_MAX_DEPTH * (NAME_MAX + 1))) {
        const char *above = db_int(row, 0) ? directory_path(journal, db_int(row, 0)) : NULL;
        if (!above)
            break;
        g_autofree char *path = path_join(above, db_text(row, 1));
        return g_strdup(path + strlen(directory) + 1);
    }
    return NULL;
}

bool version_has_place(struct journal *journal, int64_t version)
{
    return DB_NUMBER(journal, "SELECT 1 FROM places WHERE version = ?", INT(version));
}

bool version_is_published(struct journal *journal, int64_t version)
{
    FOR_ROWS(row, journal, "SELECT parent FROM places WHERE version = ?", INT(version)) {
        const char *above = directory_path(journal, db_int(row, 0));
        if (above && !path_is_hidden(above))
            return true;
    }
    return false;
}

bool pack_has_members(struct journal *journal, const char *pack)
{
    int64_t parent = parent_id(journal, pack, false);
    return DB_NUMBER(
        journal, "SELECT 1 FROM places WHERE parent = ?1 AND name > ?2 || '+' AND name < ?2 || ','",
        INT(parent), TEXT(path_name(pack)));
}

char *scratch_own_prefix(struct journal *journal)
{
    struct record_head head;
    record_head_get(journal, 0, &head);
    return g_strconcat(SCRATCH_PREFIX, head.volume, "-", NULL);
}

void scratch_remember(struct journal *journal, const char *key)
{
    DB_RUN(journal, "REPLACE INTO scratch VALUES (?)", TEXT(key));
}

void scratch_forget(struct journal *journal, const char *key)
{
    DB_RUN(journal, "DELETE FROM scratch WHERE key = ?", TEXT(key));
}

GPtrArray *scratch_remembered(struct journal *journal)
{
    GPtrArray *keys = g_ptr_array_new_with_free_func(g_free);
    FOR_ROWS(row, journal, "SELECT key FROM scratch")
        g_ptr_array_add(keys, g_strdup(db_text(row, 0)));
    return keys;
}
