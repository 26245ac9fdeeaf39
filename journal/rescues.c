#include "journal/rescues.h"

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/doomed.h"
#include "journal/notices.h"
#include "journal/queries.h"
#include "journal/versions.h"

int64_t rescue_put(struct journal *journal, const struct rescue *rescue)
{
    int64_t id = rescue->id ? rescue->id : journal_new_id(journal);
    DB_RUN(journal,
           "INSERT INTO refs VALUES (?1, 'rescue', ?2, ?3, ?4, ?5, ?6) "
           "ON CONFLICT DO UPDATE SET until = ?3, ino = ?4, mtime = ?5, clone = ?6",
           INT(rescue->version), INT(id), INT(rescue->until), INT(rescue->ino), INT(rescue->mtime),
           ID(rescue->clone));
    return id;
}

void rescue_renew(struct journal *journal, int64_t ino, int64_t id)
{
    struct version version;
    if (version_get(journal, id, &version))
        rescue_put(journal, &(struct rescue){.ino = ino,
                                             .version = id,
                                             .size = version.size,
                                             .mtime = rescued_mtime(journal, id),
                                             .until = rescue_end()});
}

void rescue_delete(struct journal *journal, int64_t id)
{
    DB_RUN(journal, "DELETE FROM refs WHERE kind = 'rescue' AND holder = ?", INT(id));
}

#define SELECT_RESCUES(until)                                                                      \
    "SELECT holder, ino, version, size, mtime, " until ", clone FROM refs "                        \
    "CROSS JOIN contents ON id = version WHERE kind = 'rescue' "

static GArray *collect(struct journal *journal, sqlite3_stmt *row)
{
    GArray *rescues = g_array_new(FALSE, FALSE, sizeof(struct rescue));
    while (db_next(journal, row)) {
        struct rescue rescue = {db_int(row, 0), db_int(row, 1), db_int(row, 2), db_int(row, 3),
                                db_int(row, 4), db_int(row, 5), db_int(row, 6)};
        g_array_append_val(rescues, rescue);
    }
    return rescues;
}

GArray *rescues_of(struct journal *journal, int64_t clone)
{
    static const char query[] =
        SELECT_RESCUES("max(until)") "AND until > 0 AND clone IS ? GROUP BY ino, version";
    return collect(journal, DB_QUERY(journal, query, ID(clone)));
}

#define OF_VERSION "FROM refs WHERE version = ?1 AND kind = 'rescue' AND clone IS NULL "

bool rescue_is_pending(struct journal *journal, int64_t version)
{
    return DB_NUMBER(journal, "SELECT 1 " OF_VERSION "AND until > 0", INT(version));
}

void rescues_end(struct journal *journal, int64_t version, int64_t until)
{
    DB_RUN(journal, "DELETE " OF_VERSION "AND until BETWEEN 1 AND ?2", INT(version), INT(until));
}

void rescue_tell(struct journal *journal, const struct actor *actor, int64_t ino, int64_t id,
                 bool as_notice, const char *detail)
{
    struct version version;
    g_autofree char *path = tree_path(journal, ino);
    if (!path)
        return;
    g_autofree char *absolute = g_strconcat("/", path, NULL);
    version_get(journal, id, &version);
    struct event event = {.op = as_notice ? RESCUE_NOTICE : RESCUE_QUIET,
                          .path = absolute,
                          .ino = ino,
                          .has_actor = actor != NULL,
                          .actor = actor ? *actor : (struct actor){0},
                          .version = id,
                          .size = version.size,
                          .sha256 = version.sha256.hex,
                          .detail = detail};
    event_add(journal, &event);
    replaced_put(journal, &event);
    if (as_notice)
        notice_put(journal, &event);
    commit_request(journal);
}

static void keep_unproven(struct journal *journal, struct rescue rescue)
{
    struct node file;
    g_autofree char *path = tree_path(journal, rescue.ino);
    if (!path || !node_get(journal, rescue.ino, &file) || file.tx || file.version == rescue.version)
        return;
    rescue.until = rescue_end();
    rescue_put(journal, &rescue);
    rescue_tell(journal, NULL, file.ino, rescue.version, false, RESCUE_UNPROVEN);
}

void rescues_end_idle(struct journal *journal)
{
    g_autoptr(GArray) idle =
        collect(journal, DB_QUERY(journal, SELECT_RESCUES("until") "AND until = 0"));
    for (unsigned i = 0; i < idle->len; i++)
        keep_unproven(journal, g_array_index(idle, struct rescue, i));
    DB_RUN(journal, "DELETE FROM refs WHERE kind = 'rescue' AND until = 0");
}

int64_t rescued_version(struct journal *journal, const struct event *event)
{
    if (version_is_at_hand(journal, event->version))
        return event->version;
    g_autoptr(place_t) twin = event->sha256 ? attic_find(journal, event->sha256) : NULL;
    if (twin || doom_of(journal, event->version) != DOOM_PLANNED)
        return twin ? twin->version : 0;
    /* The commit under way may be putting equal content in its place. */
    return DB_NUMBER(journal,
                     "SELECT version FROM versions WHERE sha256 = ? AND on_store "
                     "AND version NOT IN (SELECT version FROM doomed)",
                     TEXT(event->sha256));
}

int64_t rescued_mtime(struct journal *journal, int64_t version)
{
    return DB_NUMBER(
        journal, "SELECT mtime " OF_VERSION "UNION ALL SELECT mtime FROM places WHERE version = ?1",
        INT(version));
}

bool rescue_lasts(struct journal *journal, const struct event *event)
{
    int64_t version = rescued_version(journal, event);
    if (!version)
        return false;
    g_autoptr(GPtrArray) places = places_of_version(journal, version);
    FOR_EACH(struct place, place, places)
        if (attic_until(place))
            return true;
    return rescue_is_pending(journal, version);
}

void replaced_put(struct journal *journal, const struct event *event)
{
    DB_RUN(journal,
           "INSERT INTO replaced VALUES (?1, ?2, ?3, nullif(?4, ''), "
           "(SELECT version FROM nodes WHERE ino = ?2))",
           INT(event->seq), INT(event->ino), INT(event->version), TEXT(event->sha256));
}

void replaced_note_leftover(struct journal *journal, int64_t ino, int64_t version)
{
    DB_RUN(journal, "UPDATE replaced SET leftover = ? WHERE ino = ?", INT(version), INT(ino));
}

/* For a row that starts with a version and its hash. */
static struct event content_in(sqlite3_stmt *row)
{
    return (struct event){.version = db_int(row, 0), .sha256 = db_text(row, 1)};
}

int64_t oldest_rescue_commit(struct journal *journal)
{
    FOR_ROWS(row, journal, "SELECT version, sha256, event FROM replaced ORDER BY event") {
        struct event content = content_in(row);
        if (rescue_lasts(journal, &content))
            return commit_of_event(journal, db_int(row, 2));
    }
    return 0;
}

int64_t rescued_before(struct journal *journal, int64_t ino, int64_t version)
{
    FOR_ROWS(row, journal,
             "SELECT version, sha256, leftover FROM replaced r JOIN notices USING (event) "
             "WHERE r.ino = ? ORDER BY event DESC LIMIT 1",
             INT(ino)) {
        struct event content = content_in(row);
        int64_t kept = rescued_version(journal, &content);
        if (db_int(row, 2) == version && kept != version && rescue_lasts(journal, &content))
            return kept;
    }
    return 0;
}
