#include "journal/references.h"

#include "base/clock.h"
#include "journal/db.h"
#include "journal/versions.h"

#define HELD_BY_PROCESS(id) "EXISTS (SELECT 1 FROM process_refs WHERE version = " id ")"

struct error *references_open(struct journal *journal)
{
    return db_script(journal, "CREATE TEMP TABLE process_refs (kind INTEGER, holder INTEGER, "
                              "version INTEGER, PRIMARY KEY (kind, holder, version)) WITHOUT ROWID;"
                              "CREATE INDEX process_refs_by_version ON process_refs (version)");
}

void reference_take(struct journal *journal, enum reference_kind kind, int64_t holder,
                    int64_t version)
{
    if (version)
        DB_RUN(journal, "INSERT OR IGNORE INTO process_refs VALUES (?, ?, ?)", INT(kind),
               INT(holder), INT(version));
}

void references_drop(struct journal *journal, enum reference_kind kind, int64_t holder)
{
    DB_RUN(journal, "DELETE FROM process_refs WHERE kind = ? AND holder = ?", INT(kind),
           INT(holder));
}

void references_drop_all(struct journal *journal)
{
    DB_RUN(journal, "DELETE FROM process_refs");
}

bool references_exist(struct journal *journal, enum reference_kind kind)
{
    return DB_NUMBER(journal, "SELECT 1 FROM process_refs WHERE kind = ?", INT(kind));
}

void reference_set_attic(struct journal *journal, int64_t version, int64_t until)
{
    DB_RUN(journal, "DELETE FROM refs WHERE version = ? AND kind = 'attic'", INT(version));
    if (until)
        DB_RUN(journal,
               "INSERT INTO refs (version, kind, holder, until) "
               "SELECT id, 'attic', 0, ? FROM contents WHERE id = ?",
               INT(until), INT(version));
}

/* It goes up through the layers, and looks for a reference that is neither a layer's nor the
 * attic's. What has extents but is no version is a draft. */
static bool is_needed(struct journal *journal, int64_t version, int64_t replacement, int64_t gone)
{
    return DB_NUMBER(
        journal,
        "WITH RECURSIVE above (id) AS (SELECT ?1 WHERE ?1 != ?2 "
        "UNION SELECT c.id FROM above CROSS JOIN contents c ON base = above.id WHERE c.id != ?2 "
        "UNION SELECT version FROM above CROSS JOIN extents ON source = above.id "
        "WHERE source != version AND version != ?2) "
        "SELECT 1 FROM above LEFT JOIN contents c USING (id) WHERE coalesce(c.refs > "
        "(SELECT count(*) FROM contents WHERE base = c.id) + "
        "(SELECT count(*) FROM extents WHERE source = c.id AND source != version) + "
        "(SELECT count(*) FROM former_nodes WHERE ino = ?3 AND version = c.id) + "
        "(SELECT count(*) FROM refs WHERE version = c.id AND kind = 'attic'), id != ?1) "
        "OR " HELD_BY_PROCESS("above.id"),
        INT(version), INT(replacement), INT(gone));
}

bool version_is_needed(struct journal *journal, int64_t version, int64_t replacement)
{
    return is_needed(journal, version, replacement, 0);
}

bool version_is_needed_without(struct journal *journal, int64_t version, int64_t deleted)
{
    return is_needed(journal, version, 0, deleted);
}

#define EXPIRED "FROM refs WHERE kind = 'attic' AND until <= ?"
#define UNNEEDED "SELECT id FROM contents WHERE refs = 0 AND NOT " HELD_BY_PROCESS("id")

/* A clock that is ahead does no harm here: a place in the attic has its time in its name too. */
static void end_expired(struct journal *journal)
{
    int64_t now = clock_wall() / SECOND;
    if (DB_NUMBER(journal, "SELECT 1 " EXPIRED, INT(now)))
        DB_RUN(journal, "DELETE " EXPIRED, INT(now));
}

GArray *versions_unneeded(struct journal *journal)
{
    end_expired(journal);
    return DB_NUMBERS(journal, UNNEEDED " AND EXISTS (SELECT 1 FROM places WHERE "
                                        "version = contents.id AND NOT coalesce(ino, 0))");
}

int64_t versions_delete_garbage(struct journal *journal, GArray *deleted)
{
    end_expired(journal);
    g_autoptr(GArray) pending = DB_NUMBERS(
        journal, UNNEEDED " AND NOT EXISTS (SELECT 1 FROM places WHERE version = contents.id)");
    int64_t freed = 0;
    for (unsigned i = 0; i < pending->len; i++) {
        struct version version;
        int64_t id = g_array_index(pending, int64_t, i);
        if (!DB_NUMBER(journal,
                       UNNEEDED " AND id = ?1 AND NOT EXISTS "
                                "(SELECT 1 FROM places WHERE version = ?1)",
                       INT(id)) ||
            !version_get(journal, id, &version))
            continue;
        freed += small_delete(journal, id);
        version_delete(journal, id);
        g_array_append_val(deleted, id);
        if (version.base)
            g_array_append_val(pending, version.base);
    }
    return freed;
}
