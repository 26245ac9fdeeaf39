/* A rescue is a row of `nodes`, whose triggers count its reference. It has the file's inode number
 * in `rdev`, where a regular file has 0, and its end in `atime`. */
#include "journal/rescues.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/queries.h"
#include "journal/versions.h"

/* No clone has this id, and what belongs to a clone is in no record and no checkpoint. */
#define NO_CLONE ROOT_INO
#define NOTICES                                                                                    \
    "history INDEXED BY history_notices WHERE op IN ('conflict', 'set-aside', 'damage', 'lost') "
#define RESCUE_NOTICES NOTICES "AND op || '' = '" RESCUE_NOTICE "' AND version IS NOT NULL "

int64_t rescue_put(struct journal *journal, const struct rescue *rescue)
{
    struct node node = {.ino = rescue->id ? rescue->id : journal_new_id(journal),
                        .mode = S_IFREG,
                        .nlink = 1,
                        .rdev = rescue->ino,
                        .size = rescue->size,
                        .atime = rescue->until,
                        .mtime = rescue->mtime,
                        .version = rescue->version,
                        .tx = rescue->clone ? rescue->clone : NO_CLONE};
    node_put(journal, &node);
    return node.ino;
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
    node_delete(journal, id);
}

GArray *rescues_of(struct journal *journal, int64_t clone)
{
    GArray *rescues = g_array_new(FALSE, FALSE, sizeof(struct rescue));
    FOR_ROWS(row, journal,
             "SELECT ino, rdev, version, size, mtime, max(atime) FROM nodes WHERE tx = ? "
             "AND mode = 32768 AND rdev != 0 AND atime > 0 GROUP BY rdev, version",
             INT(clone ? clone : NO_CLONE)) {
        struct rescue rescue = {db_int(row, 0), db_int(row, 1), db_int(row, 2), db_int(row, 3),
                                db_int(row, 4), db_int(row, 5), clone};
        g_array_append_val(rescues, rescue);
    }
    return rescues;
}

bool rescue_is_pending(struct journal *journal, int64_t version)
{
    return DB_NUMBER(journal, "SELECT 1 FROM nodes WHERE tx = ? AND version = ? AND atime > 0",
                     INT(NO_CLONE), INT(version));
}

void rescues_end(struct journal *journal, int64_t version, int64_t until)
{
    DB_RUN(journal, "DELETE FROM nodes WHERE tx = ? AND version = ? AND atime BETWEEN 1 AND ?",
           INT(NO_CLONE), INT(version), INT(until));
}

static void keep_unproven(struct journal *journal, int64_t id)
{
    struct node rescue, file;
    struct version version;
    node_get(journal, id, &rescue);
    g_autofree char *path = tree_path(journal, rescue.rdev);
    if (!path || !node_get(journal, rescue.rdev, &file) || file.tx ||
        file.version == rescue.version || !version_get(journal, rescue.version, &version))
        return;
    g_autofree char *absolute = g_strconcat("/", path, NULL);
    rescue.atime = rescue_end();
    node_put(journal, &rescue);
    event_add(journal, &(struct event){.op = RESCUE_QUIET,
                                       .path = absolute,
                                       .ino = file.ino,
                                       .version = version.id,
                                       .size = version.size,
                                       .sha256 = version.sha256.hex,
                                       .detail = RESCUE_UNPROVEN});
    dirty_mark(journal, ROOT_INO); /* so that a commit follows */
}

void rescues_end_idle(struct journal *journal)
{
    g_autoptr(GArray) idle =
        DB_NUMBERS(journal, "SELECT ino FROM nodes WHERE tx = ? AND atime = 0", INT(NO_CLONE));
    for (unsigned i = 0; i < idle->len; i++)
        keep_unproven(journal, g_array_index(idle, int64_t, i));
    DB_RUN(journal, "DELETE FROM nodes WHERE tx = ? AND atime = 0", INT(NO_CLONE));
}

int64_t rescued_version(struct journal *journal, const struct event *event)
{
    struct version version;
    if (version_get(journal, event->version, &version) &&
        (version.home != HOME_STORE || version_has_place(journal, version.id)))
        return version.id;
    g_autoptr(place_t) twin = event->sha256 ? attic_find(journal, event->sha256) : NULL;
    return twin ? twin->version : 0;
}

int64_t rescued_mtime(struct journal *journal, int64_t version)
{
    return DB_NUMBER(journal,
                     "SELECT mtime FROM nodes WHERE tx = ?1 AND version = ?2 "
                     "UNION ALL SELECT mtime FROM places WHERE version = ?2",
                     INT(NO_CLONE), INT(version));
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

struct search {
    struct journal *journal;
    int64_t seq, version;
};

static void take_first_lasting(void *context, const struct event *event)
{
    struct search *search = context;
    if (!search->seq && rescue_lasts(search->journal, event))
        *search =
            (struct search){search->journal, event->seq, rescued_version(search->journal, event)};
}

int64_t oldest_rescue_commit(struct journal *journal)
{
    struct search search = {.journal = journal};
    db_visit_events(journal,
                    DB_QUERY(journal, "SELECT * FROM history WHERE version IS NOT NULL AND op IN "
                                      "('" RESCUE_NOTICE "', '" RESCUE_QUIET "') ORDER BY seq"),
                    take_first_lasting, &search);
    return search.seq ? commit_of_event(journal, search.seq) : 0;
}

void rescue_notices_visit(struct journal *journal, int skipped, int limit, event_visitor *visit,
                          void *context)
{
    db_visit_events(journal,
                    DB_QUERY(journal,
                             "SELECT * FROM history WHERE seq IN (SELECT max(seq) AS last "
                             "FROM " RESCUE_NOTICES "GROUP BY version, path HAVING last <= "
                             "(SELECT seq FROM " NOTICES "ORDER BY seq DESC LIMIT 1 OFFSET ?) "
                             "ORDER BY last DESC LIMIT ?) ORDER BY seq",
                             INT(skipped), INT(limit)),
                    visit, context);
}

int64_t rescued_before(struct journal *journal, int64_t ino, int64_t version)
{
    struct search notice = {.journal = journal};
    db_visit_events(
        journal,
        DB_QUERY(journal, "SELECT * FROM " RESCUE_NOTICES "AND ino = ? ORDER BY seq DESC LIMIT 1",
                 INT(ino)),
        take_first_lasting, &notice);
    if (!notice.seq || notice.version == version)
        return 0;
    bool rewritten = DB_NUMBER(journal,
                               "SELECT detail IS NOT ? FROM history WHERE seq > ? AND op = 'write' "
                               "AND ino = ? AND version = ? ORDER BY seq DESC LIMIT 1",
                               TEXT(WRITE_OF_KILLED), INT(notice.seq), INT(ino), INT(version));
    return rewritten ? 0 : notice.version;
}
