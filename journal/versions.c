#include "journal/versions.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/db.h"
#include "journal/rows.h"

struct versions {
    int64_t uncounted; /* a version of this transaction: see version_add */
    int64_t epoch;
};

static struct versions *versions_of(struct journal *journal)
{
    return DB_MEMORY(journal, STATE_VERSIONS, struct versions);
}

static bool read_version(struct journal *journal, int64_t id, struct version *version)
{
    *version = (struct version){.id = id};
    FOR_ROWS(row, journal,
             "SELECT size, home, whole, base, base_size, refused, sha256, strict "
             "FROM contents WHERE id = ?",
             INT(id)) {
        *version = (struct version){.id = id,
                                    .size = db_int(row, 0),
                                    .home = db_int(row, 1),
                                    .whole = db_int(row, 2),
                                    .base = db_int(row, 3),
                                    .base_size = db_int(row, 4),
                                    .refused = db_int(row, 5),
                                    .strict = db_int(row, 7)};
        g_strlcpy(version->sha256.hex, db_text(row, 6) ?: "", sizeof version->sha256.hex);
        return true;
    }
    return false;
}

bool version_get(struct journal *journal, int64_t id, struct version *version)
{
    struct version *known = rows_version(journal, id);
    if (known && known->id == id) {
        *version = *known;
        return true;
    }
    bool found = read_version(journal, id, version);
    if (found && known)
        *known = *version;
    return found;
}

static struct db_value sums_value(GBytes *sums)
{
    if (!sums)
        return ID(0);
    size_t size = g_bytes_get_size(sums);
    return BLOB(size ? g_bytes_get_data(sums, NULL) : "", size);
}

void version_count_new(struct journal *journal)
{
    int64_t id = versions_of(journal)->uncounted;
    if (id)
        DB_RUN(journal, "UPDATE contents SET refs = 0 WHERE id = ? AND refs IS NULL", INT(id));
    versions_of(journal)->uncounted = 0;
}

void version_note_counted(struct journal *journal, int64_t id)
{
    if (versions_of(journal)->uncounted == id)
        versions_of(journal)->uncounted = 0;
}

/* A local version nearly always gets its inode in the same transaction. Until then its count is
 * NULL and not 0, which spares every seal the page of the index versions_unneeded. */
void version_add(struct journal *journal, const struct version *version, GBytes *sums)
{
    bool local = version->home != HOME_STORE;
    g_assert(version->whole ? !version->base : local); /* J6 */
    version_count_new(journal);
    DB_RUN(journal, "INSERT OR IGNORE INTO contents VALUES (?, ?, ?, ?, ?, ?, 0, 0, ?, ?, ?)",
           INT(version->id), INT(version->size), INT(version->home), INT(version->whole),
           ID(version->base), INT(version->base_size), local ? ID(0) : INT(0),
           TEXT(*version->sha256.hex ? version->sha256.hex : NULL), sums_value(sums));
    versions_of(journal)->uncounted = local ? version->id : 0;
}

GBytes *version_sums(struct journal *journal, int64_t id)
{
    FOR_ROWS(row, journal, "SELECT sums FROM contents WHERE id = ? AND sums IS NOT NULL", INT(id))
        return db_bytes(row, 0);
    return NULL;
}

void version_set_hashes(struct journal *journal, int64_t id, const struct sha256 *sha256,
                        GBytes *sums)
{
    DB_RUN(journal, "UPDATE contents SET sha256 = nullif(?, ''), sums = ? WHERE id = ?",
           TEXT(sha256->hex), sums_value(sums), INT(id));
}

void version_grow(struct journal *journal, int64_t id, int64_t size, GBytes *sums)
{
    DB_RUN(journal, "UPDATE contents SET size = ?, sums = ? WHERE id = ?", INT(size),
           sums_value(sums), INT(id));
}

void version_set_refused(struct journal *journal, int64_t id, bool refused)
{
    DB_RUN(journal, "UPDATE contents SET refused = ? WHERE id = ?", INT(refused), INT(id));
}

void version_set_strict(struct journal *journal, int64_t id)
{
    DB_RUN(journal, "UPDATE contents SET strict = 1 WHERE id = ?", INT(id));
}

void version_delete(struct journal *journal, int64_t id)
{
    DB_RUN(journal, "DELETE FROM contents WHERE id = ?", INT(id));
    versions_of(journal)->epoch++;
}

void version_settle(struct journal *journal, int64_t id)
{
    struct version version;
    if (!version_get(journal, id, &version) || version.home == HOME_STORE)
        return;
    if (version.whole) {
        DB_RUN(journal, "UPDATE contents SET home = 0 WHERE id = ?", INT(id));
        return;
    }
    DB_RUN(journal, "UPDATE contents SET home = 0, whole = 1, base = NULL WHERE id = ?", INT(id));
    extents_replace(journal, id, NULL);
    versions_of(journal)->epoch++;
}

void version_lay_on_copy(struct journal *journal, int64_t id, int64_t copy)
{
    DB_RUN(journal,
           "UPDATE contents SET home = 1, whole = 0, base = ?, base_size = size WHERE id = ?",
           INT(copy), INT(id));
    versions_of(journal)->epoch++;
}

int64_t versions_epoch(struct journal *journal)
{
    return versions_of(journal)->epoch;
}

GHashTable *versions_on_store_by_hash(struct journal *journal)
{
    GHashTable *table = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    FOR_ROWS(row, journal,
             "SELECT sha256, version FROM versions WHERE sha256 IS NOT NULL AND on_store "
             "AND version NOT IN (SELECT version FROM doomed)")
        g_hash_table_insert(table, g_strdup(db_text(row, 0)), KEY(db_int(row, 1)));
    return table;
}

GArray *extents_of(struct journal *journal, int64_t version)
{
    GArray *extents = g_array_new(FALSE, FALSE, sizeof(struct extent));
    FOR_ROWS(row, journal,
             "SELECT start, size, source, source_start FROM extents WHERE version = ? "
             "ORDER BY start",
             INT(version)) {
        struct extent extent = {db_int(row, 0), db_int(row, 1), db_int(row, 2), db_int(row, 3)};
        g_array_append_val(extents, extent);
    }
    return extents;
}

void extents_replace(struct journal *journal, int64_t version, const GArray *extents)
{
    DB_RUN(journal, "DELETE FROM extents WHERE version = ?", INT(version));
    for (unsigned i = 0; extents && i < extents->len; i++) {
        const struct extent *extent = &g_array_index(extents, struct extent, i);
        g_assert(i == 0 || extent[-1].start + extent[-1].size <= extent->start); /* J6 */
        DB_RUN(journal, "INSERT INTO extents VALUES (?, ?, ?, ?, ?)", INT(version),
               INT(extent->start), INT(extent->size), INT(extent->source),
               INT(extent->source_start));
    }
}

static XXH64_canonical_t sum_of(const void *data, size_t size)
{
    XXH64_canonical_t sum;
    XXH64_canonicalFromHash(&sum, XXH3_64bits(data, size));
    return sum;
}

/* SQLite has no checksums of its own. A row from format 1 has its version's, if it is all of that.
 */
GBytes *small_get(struct journal *journal, int64_t version)
{
    FOR_ROWS(row, journal,
             "SELECT data, coalesce(sum, (SELECT sums FROM contents WHERE id = version AND whole "
             "AND size = length(data))) FROM small WHERE version = ?",
             INT(version)) {
        g_autoptr(GBytes) data = db_bytes(row, 0);
        const void *known = sqlite3_column_blob(row, 1);
        XXH64_canonical_t sum = sum_of(g_bytes_get_data(data, NULL), g_bytes_get_size(data));
        if (!known || (sqlite3_column_bytes(row, 1) == SUM_SIZE && !memcmp(known, &sum, SUM_SIZE)))
            return g_steal_pointer(&data);
        log_say(LOG_WARNING, "%s is damaged: the bytes of version %" PRId64 " fail their checksum",
                db_path(journal), version);
    }
    return NULL;
}

void small_put(struct journal *journal, int64_t version, const void *data, size_t size)
{
    XXH64_canonical_t sum = sum_of(data, size);
    DB_RUN(journal, "REPLACE INTO small VALUES (?, ?, ?)", INT(version), BLOB(&sum, SUM_SIZE),
           BLOB(data, size));
}

int64_t small_size(struct journal *journal, int64_t version)
{
    return DB_NUMBER(journal, "SELECT length(data) FROM small WHERE version = ?", INT(version));
}

int64_t small_delete(struct journal *journal, int64_t version)
{
    int64_t size = small_size(journal, version);
    if (size > 0)
        DB_RUN(journal, "DELETE FROM small WHERE version = ?", INT(version));
    return size;
}

int64_t small_evict(struct journal *journal, int64_t wanted)
{
    g_autoptr(GArray) oldest =
        DB_NUMBERS(journal, "SELECT version FROM small CROSS JOIN contents ON id = version "
                            "WHERE home = 0 ORDER BY version LIMIT 1024");
    int64_t freed = 0;
    for (unsigned i = 0; i < oldest->len && freed < wanted; i++)
        freed += small_delete(journal, g_array_index(oldest, int64_t, i));
    return freed;
}

int64_t small_total(struct journal *journal)
{
    int64_t noted = setting_number(journal, "small_total");
    small_note_total(journal, 0);
    return noted ? noted : DB_NUMBER(journal, "SELECT sum(length(data)) FROM small");
}

void small_note_total(struct journal *journal, int64_t total)
{
    setting_set_number(journal, "small_total", total);
}

void draft_row_put(struct journal *journal, const struct draft_row *draft)
{
    DB_RUN(journal, "REPLACE INTO drafts VALUES (?, ?, ?)", INT(draft->id), INT(draft->ino),
           TEXT(draft->set_aside));
}

void draft_row_delete(struct journal *journal, int64_t id)
{
    DB_RUN(journal, "DELETE FROM drafts WHERE id = ?", INT(id));
}

static void draft_row_free(void *draft)
{
    g_free(((struct draft_row *)draft)->set_aside);
    g_free(draft);
}

GPtrArray *draft_rows(struct journal *journal)
{
    GPtrArray *drafts = g_ptr_array_new_with_free_func(draft_row_free);
    FOR_ROWS(row, journal, "SELECT id, ino, set_aside FROM drafts")
        g_ptr_array_add(drafts, NEW(struct draft_row, db_int(row, 0), db_int(row, 1),
                                    g_strdup(db_text(row, 2))));
    return drafts;
}

void retired_add(struct journal *journal, int64_t id)
{
    DB_RUN(journal, "INSERT OR IGNORE INTO retired VALUES (?)", INT(id));
}

void retired_delete(struct journal *journal, int64_t id)
{
    DB_RUN(journal, "DELETE FROM retired WHERE id = ?", INT(id));
}

bool retired_has(struct journal *journal, int64_t id)
{
    return DB_NUMBER(journal, "SELECT 1 FROM retired WHERE id = ?", INT(id));
}

GArray *retired_list(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT id FROM retired");
}

GArray *inodes_with_local_content(struct journal *journal)
{
    return DB_NUMBERS(
        journal, "SELECT ino FROM nodes CROSS JOIN contents c ON c.id = version WHERE home != 0");
}
