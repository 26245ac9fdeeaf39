#include "journal/attic.h"

#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/doomed.h"
#include "journal/references.h"
#include "journal/rescues.h"
#include "journal/versions.h"

#define UNTIL "-until-"
#define HASH_DIGITS 16
#define ATTIC_ID                                                                                   \
    "(SELECT a.id FROM places m, places a WHERE m.parent = 1 AND m.name = '.stagefs' "             \
    "AND a.parent = m.id AND a.name = 'attic')"

struct place *attic_place(struct journal *journal, const struct place *content, int64_t until)
{
    struct version version;
    version_get(journal, content->version, &version);
    g_autofree char *path = g_strdup_printf(ATTIC "/%.*s-%" PRId64 UNTIL "%" PRId64, HASH_DIGITS,
                                            *version.sha256.hex ? version.sha256.hex : "unread",
                                            journal_new_id(journal), until);
    return place_copy(&(struct place){.path = path,
                                      .kind = PLACE_FILE,
                                      .version = content->version,
                                      .size = content->size,
                                      .mtime = content->mtime});
}

int64_t attic_until(const struct place *place)
{
    const char *until = path_within(place->path, ATTIC) ? strstr(place->path, UNTIL) : NULL;
    return until ? g_ascii_strtoll(until + strlen(UNTIL), NULL, 10) : 0;
}

/* A file that waits for its name with this content will take it out of the attic. A rescue that is
 * still pending then puts it back. Such a file is not in the backlog while its steps run, so the
 * inodes are searched, but only if the count of references says that one may have the version. */
static bool awaits_name(struct journal *journal, int64_t version)
{
    return DB_NUMBER(journal,
                     "SELECT 1 FROM contents c CROSS JOIN nodes n WHERE c.id = ?1 "
                     "AND c.refs > (SELECT count(*) FROM refs WHERE version = ?1) "
                     "AND n.version = ?1 AND nlink > 0 AND tx IS NULL AND NOT EXISTS "
                     "(SELECT 1 FROM places p WHERE p.ino = n.ino AND p.version = ?1)",
                     INT(version));
}

/* The file may also have that content only at a cut in the queue. */
static bool is_rescue_in_danger(struct journal *journal, int64_t version)
{
    return rescue_is_pending(journal, version) &&
           (awaits_name(journal, version) ||
            DB_NUMBER(journal, "SELECT 1 FROM former_nodes WHERE since IS NOT NULL AND version = ?",
                      INT(version)));
}

void attic_note_change(struct journal *journal, int64_t version, bool is_leaving)
{
    g_autoptr(GPtrArray) places = places_of_version_in(journal, version, ATTIC);
    bool lies_elsewhere =
        DB_NUMBER(journal, "SELECT 1 FROM places WHERE version = ? AND parent IS NOT " ATTIC_ID,
                  INT(version));
    int64_t until = places->len && !lies_elsewhere ? INT64_MAX : 0;
    /* It is due for a look as soon as any of its places may go. */
    FOR_EACH(struct place, place, places) {
        int64_t own = attic_until(place);
        until = MIN(until, own);
        if (own && !is_leaving && !is_rescue_in_danger(journal, version))
            rescues_end(journal, version, own);
    }
    reference_set_attic(journal, version, until);
}

void attic_mark_duplicates(struct journal *journal)
{
    g_autoptr(GArray) inodes = DB_NUMBERS(
        journal, "SELECT named.ino FROM places copy CROSS JOIN places named USING (version) "
                 "WHERE copy.parent = " ATTIC_ID " AND copy.name GLOB '*" UNTIL "0' "
                 "AND named.ino IS NOT NULL");
    for (unsigned i = 0; i < inodes->len; i++)
        dirty_mark(journal, g_array_index(inodes, int64_t, i));
}

struct place *attic_find(struct journal *journal, const char *sha256)
{
    g_autofree char *name =
        DB_TEXT(journal,
                "SELECT name FROM places p CROSS JOIN contents c ON c.id = p.version "
                "WHERE parent = " ATTIC_ID " AND name > substr(?1, 1, ?2) "
                "AND name < substr(?1, 1, ?2) || '.' AND kind = 1 AND sha256 = ?1 "
                "AND c.id NOT IN (SELECT version FROM doomed)",
                TEXT(sha256), INT(HASH_DIGITS));
    g_autofree char *path = name ? path_join(ATTIC, name) : NULL;
    return path ? place_get(journal, path) : NULL;
}

bool version_is_at_hand(struct journal *journal, int64_t id)
{
    struct version version;
    if (!version_get(journal, id, &version))
        return false;
    return version.home == HOME_STORE ? version_has_place(journal, id) && !doom_of(journal, id)
                                      : doom_of(journal, id) < DOOM_GIVEN_UP;
}

GPtrArray *places_with_content(struct journal *journal, int64_t id)
{
    struct version version;
    GPtrArray *places = places_of_version(journal, id);
    g_autoptr(place_t) twin = version_get(journal, id, &version) && *version.sha256.hex
                                  ? attic_find(journal, version.sha256.hex)
                                  : NULL;
    if (twin && twin->version != id)
        g_ptr_array_add(places, g_steal_pointer(&twin));
    return places;
}

int64_t attic_bytes(struct journal *journal)
{
    return DB_NUMBER(journal,
                     "SELECT sum(size) FROM places WHERE parent = " ATTIC_ID
                     " AND version NOT IN (SELECT version FROM doomed WHERE doom = ?)",
                     INT(DOOM_DELETED));
}
