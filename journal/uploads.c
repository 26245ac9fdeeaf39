#include "journal/uploads.h"

#include "journal/damage.h"
#include "journal/db.h"
#include "journal/tree.h"

#define SELECT_UPLOADS "SELECT name, version, id, key, checked FROM uploads u "

void upload_remember(struct journal *journal, const struct place *upload)
{
    DB_RUN(journal,
           "INSERT INTO uploads (name, version, id, key, checked) VALUES (?1, ?2, ?3, ?4, ?5) "
           "ON CONFLICT (name) DO UPDATE SET checked = ?5",
           TEXT(upload->path), INT(upload->version), TEXT(upload->upload), TEXT(upload->target),
           INT(upload->hash_checked));
}

void upload_remember_file(struct journal *journal, const char *name, int64_t version)
{
    upload_remember(journal, &(struct place){.path = (char *)name, .version = version});
}

static struct place *upload_of(sqlite3_stmt *row)
{
    return place_copy(&(struct place){.path = (char *)db_text(row, 0),
                                      .version = db_int(row, 1),
                                      .upload = (char *)db_text(row, 2),
                                      .target = (char *)db_text(row, 3),
                                      .hash_checked = db_int(row, 4)});
}

struct place *upload_get(struct journal *journal, const char *name)
{
    FOR_ROWS(row, journal, SELECT_UPLOADS "WHERE name = ?", TEXT(name))
        return upload_of(row);
    return NULL;
}

char *upload_name_for(struct journal *journal, int64_t version)
{
    return DB_TEXT(journal, "SELECT name FROM uploads WHERE version = ? ORDER BY reached DESC",
                   INT(version));
}

int64_t upload_count_try(struct journal *journal, const char *name, int64_t reached)
{
    DB_RUN(journal,
           "UPDATE uploads SET tries = iif(reached = ?1, tries + 1, 0), reached = ?1 "
           "WHERE name = ?2",
           INT(reached), TEXT(name));
    return DB_NUMBER(journal, "SELECT tries FROM uploads WHERE name = ?", TEXT(name));
}

int64_t upload_reached(struct journal *journal, const char *name)
{
    return DB_NUMBER(journal, "SELECT reached FROM uploads WHERE name = ?", TEXT(name));
}

void upload_note_part(struct journal *journal, const char *id, unsigned number, const char *tag)
{
    DB_RUN(journal, "REPLACE INTO upload_parts VALUES (?, ?, ?)", TEXT(id), INT(number), TEXT(tag));
}

char *upload_part_tag(struct journal *journal, const char *id, unsigned number)
{
    return DB_TEXT(journal, "SELECT tag FROM upload_parts WHERE upload = ? AND number = ?",
                   TEXT(id), INT(number));
}

void upload_forget_file(struct journal *journal, const char *name)
{
    DB_RUN(journal, "DELETE FROM uploads WHERE name = ? AND id IS NULL", TEXT(name));
}

void upload_close(struct journal *journal, const char *name)
{
    DB_RUN(journal, "UPDATE uploads SET name = NULL, version = NULL WHERE name = ?", TEXT(name));
}

void upload_forget_name(struct journal *journal, const char *name)
{
    g_autoptr(place_t) upload = upload_get(journal, name);
    if (upload)
        upload_forget(journal, upload);
}

void upload_forget(struct journal *journal, const struct place *upload)
{
    if (!upload->upload) {
        upload_forget_file(journal, upload->path);
        return;
    }
    DB_RUN(journal, "DELETE FROM uploads WHERE id = ?", TEXT(upload->upload));
    DB_RUN(journal, "DELETE FROM upload_parts WHERE upload = ?", TEXT(upload->upload));
}

/* Content that the store has is uploaded once more only for a name that waits for a copy. */
#define IS_ON_ITS_WAY                                                                              \
    "(EXISTS (SELECT 1 FROM drafts WHERE id = u.version AND set_aside IS NULL) "                   \
    "OR EXISTS (SELECT 1 FROM contents c WHERE c.id = u.version AND iif(home != 0, "               \
    "refs IS NOT 0 OR EXISTS (SELECT 1 FROM process_refs WHERE version = c.id), "                  \
    "EXISTS (SELECT 1 FROM backlog CROSS JOIN nodes n USING (ino) WHERE n.version = c.id))))"

/* A damaged journal may have lost the row that made a stream the only copy of its bytes. */
GPtrArray *uploads_abandoned(struct journal *journal, bool closed_too)
{
    GPtrArray *uploads = places_new();
    FOR_ROWS(row, journal,
             SELECT_UPLOADS
             "WHERE iif(name IS NOT NULL, NOT " IS_ON_ITS_WAY ", ? AND id NOT IN "
             "(SELECT p.upload FROM places m CROSS JOIN places s CROSS JOIN places p "
             "WHERE m.parent = 1 AND m.name = '.stagefs' AND s.parent = m.id "
             "AND s.name = 'stage' AND p.parent = s.id AND p.kind = 3))",
             INT(closed_too))
        g_ptr_array_add(uploads, upload_of(row));
    g_autofree char *damaged = uploads->len ? journal_damaged_copy(journal) : NULL;
    for (unsigned i = uploads->len; damaged && i-- > 0;)
        if (!((struct place *)uploads->pdata[i])->upload)
            g_ptr_array_remove_index(uploads, i);
    return uploads;
}

bool upload_may_be_asked_for(struct journal *journal, int64_t id)
{
    return DB_NUMBER(journal,
                     "SELECT 1 FROM drafts WHERE id = ?1 UNION ALL "
                     "SELECT 1 FROM process_refs WHERE version = ?1 UNION ALL "
                     "SELECT 1 FROM contents WHERE id = ?1 AND refs > "
                     "(SELECT count(*) FROM nodes WHERE nlink = 0 AND version = ?1)",
                     INT(id));
}

/* The references to the version `c` other than those of layers, which can read it where it is. */
#define DIRECT_REFERENCES                                                                          \
    "c.refs - (SELECT count(*) FROM contents WHERE base = c.id) - "                                \
    "(SELECT count(*) FROM extents WHERE source = c.id AND source != version)"

bool upload_serves_others(struct journal *journal, int64_t version, int64_t ino, int64_t last_event)
{
    if (!ino)
        return DB_NUMBER(journal, "SELECT refs FROM contents WHERE id = ?", INT(version)) > 0;
    struct node node;
    bool is_its_own = node_get(journal, ino, &node) && node.version == version;
    return DB_NUMBER(journal, "SELECT " DIRECT_REFERENCES " > ? FROM contents c WHERE id = ?",
                     INT(is_its_own), INT(version)) ||
           DB_NUMBER(journal, "SELECT 1 FROM operation_changes WHERE ino = ? AND abs(event) <= ?",
                     INT(ino), INT(last_event));
}
