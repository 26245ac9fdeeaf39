/* An inode's row is in one of these states. The trigger backlog_moved has the legal moves.
 *
 *   dirty     It has a change that no record on the store has.
 *   parked    The store has refused it, or it waits for one that was. Every cut takes it,
 *             unless it is shelved: see shelf.h.
 *   retried   A commit is trying it again. It counts as refused until that is done.
 *   owing     Only its mode is not right on the store.
 *
 * A row that is parked or retried may have a change and a mode debt too, and a dirty one a debt. */
#include "journal/backlog.h"

#include <errno.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/scope.h"
#include "journal/changed_names.h"
#include "journal/db.h"
#include "journal/former.h"
#include "journal/places.h"
#include "journal/references.h"
#include "journal/rows.h"
#include "journal/shelf.h"

/* The second half lets SQLite use the index backlog_held_up. */
#define IS(state) "state = '" state "' AND state != 'dirty' "
#define AWAITED "FROM backlog WHERE (cut IS NOT NULL OR state = 'parked') "

#define INODES_OF_CUT                                                                              \
    "SELECT ino FROM backlog WHERE cut <= ?1 UNION ALL SELECT ino FROM former_nodes WHERE since "  \
    "<= ?1 UNION ALL SELECT ino FROM backlog WHERE " IS("parked") "AND shelf IS NULL"

#define WITH_OTHER_CONTENT                                                                         \
    "SELECT DISTINCT ino FROM places p CROSS JOIN nodes n USING (ino) WHERE kind = 1 "             \
    "AND p.version != n.version AND nlink > 0 AND ino NOT IN (SELECT ino " AWAITED ") "

/* The setting that has the cut for which a commit was requested, until a record has that. */
#define REQUESTED "requested_cut"

#define IS_CLEAN "cut IS NULL AND mode_debt IS NULL "
#define UNPARK                                                                                     \
    "UPDATE backlog SET state = iif(cut IS NULL, 'owing', 'dirty'), path = NULL, cause = NULL, "   \
    "errnum = NULL, held = NULL, turn = NULL, removes = NULL, retried_in = NULL, "                 \
    "shelf = NULL WHERE "

struct changes {
    int64_t cut;         /* the number of the next cut */
    int64_t first, last; /* steady times; 0 while nothing is dirty */
    int64_t uncut;       /* inodes that have turned dirty since the last cut */
    struct wakeup *wakeup;
};

static struct changes *changes_of(struct journal *journal)
{
    return DB_MEMORY(journal, STATE_BACKLOG, struct changes);
}

int64_t backlog_next_cut(struct journal *journal)
{
    return changes_of(journal)->cut;
}

void backlog_open(struct journal *journal)
{
    changed_names_open(journal);
    int64_t waiting = DB_NUMBER(journal, "SELECT max(cut) FROM backlog");
    waiting = MAX(waiting, setting_number(journal, REQUESTED));
    waiting = MAX(waiting, DB_NUMBER(journal, "SELECT max(number) FROM cuts"));
    int64_t recorded = DB_NUMBER(journal, "SELECT cut FROM records ORDER BY number DESC");
    int64_t retried =
        DB_NUMBER(journal, "SELECT max(retried_in) FROM backlog WHERE " IS("retried"));
    int64_t since = waiting ? clock_steady() : 0;
    *changes_of(journal) =
        (struct changes){MAX(waiting, MAX(recorded, retried)) + 1, since, since, 0, NULL};
}

/* Returns whether the inode did not wait for that cut yet. */
static bool mark(struct journal *journal, int64_t ino, int64_t cut)
{
    struct backlog_mark *known = rows_mark(journal, ino);
    if (known && known->ino == ino && known->cut == cut)
        return false;
    former_keep_node(journal, ino);
    DB_RUN(journal,
           "INSERT OR FAIL INTO backlog (ino, state, cut) VALUES (?1, 'dirty', ?2) ON CONFLICT DO "
           "UPDATE SET cut = ?2, state = iif(state = 'owing', 'dirty', state) WHERE cut IS NOT ?2",
           INT(ino), INT(cut));
    if (known)
        *known = (struct backlog_mark){ino, cut};
    return sqlite3_changes(db_handle(journal)) > 0;
}

/* `counts` is for an inode that did not wait for the next cut yet. */
static void note_change(struct changes *changes, bool counts)
{
    bool first = !changes->first;
    changes->uncut += counts;
    changes->last = clock_steady();
    if (first)
        changes->first = changes->last;
    if (changes->wakeup && (first || (counts && changes->uncut == DIRTY_SOME)))
        wakeup_signal(changes->wakeup);
}

void dirty_mark(struct journal *journal, int64_t ino)
{
    bool counts = mark(journal, ino, changes_of(journal)->cut);
    queue_count(journal, counts, 0);
    note_change(changes_of(journal), counts);
}

bool dirty_has(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(journal, "SELECT cut IS NOT NULL FROM backlog WHERE ino = ?", INT(ino));
}

void commit_request(struct journal *journal)
{
    setting_set_number(journal, REQUESTED, changes_of(journal)->cut);
    note_change(changes_of(journal), false);
}

void dirty_on_first(struct journal *journal, struct wakeup *wakeup)
{
    changes_of(journal)->wakeup = wakeup;
}

int64_t dirty_since(struct journal *journal)
{
    return changes_of(journal)->first;
}

int64_t dirty_latest(struct journal *journal)
{
    return changes_of(journal)->last;
}

int64_t dirty_uncut(struct journal *journal)
{
    return changes_of(journal)->uncut;
}

void dirty_forget_times(struct journal *journal)
{
    struct changes *changes = changes_of(journal);
    if (!journal_has_failed(journal)) /* which makes the backlog look empty */
        changes->first = changes->last = changes->uncut = 0;
}

GArray *backlog_inodes(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT ino " AWAITED "ORDER BY ino");
}

GArray *dirty_inodes(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT ino FROM backlog WHERE cut IS NOT NULL ORDER BY cut, ino");
}

int64_t dirty_end_cut(struct journal *journal)
{
    struct changes *changes = changes_of(journal);
    if (changes->wakeup)
        wakeup_signal(changes->wakeup);
    return changes->cut++;
}

GArray *dirty_cut(struct journal *journal, int64_t *cut)
{
    *cut = queue_oldest(journal).number;
    if (!*cut) {
        *cut = changes_of(journal)->cut++;
        dirty_forget_times(journal);
    }
    shelf_take_changed(journal, *cut);
    return DB_NUMBERS(journal, "SELECT DISTINCT ino FROM (" INODES_OF_CUT ") ORDER BY +ino",
                      INT(*cut));
}

void dirty_take_references(struct journal *journal, int64_t cut)
{
    DB_RUN(journal,
           "INSERT OR IGNORE INTO process_refs SELECT ?2, 0, version FROM cut_nodes WHERE ino IN "
           "(" INODES_OF_CUT ") AND version IS NOT NULL AND nlink > 0 AND tx IS NULL",
           INT(cut), INT(REFERENCE_CUT));
}

void dirty_clear(struct journal *journal, int64_t cut)
{
    changed_names_clear(journal, cut);
    queue_remove(journal, 0, cut);
    DB_RUN(journal, "UPDATE former_nodes SET since = NULL WHERE since <= ?", INT(cut));
    DB_RUN(journal, "DELETE FROM settings WHERE name = '" REQUESTED "' AND value <= ?", INT(cut));
    DB_RUN(journal, "DELETE FROM backlog WHERE cut <= ? AND state = 'dirty' AND mode_debt IS NULL",
           INT(cut));
    DB_RUN(journal,
           "UPDATE backlog SET cut = NULL, state = iif(state = 'dirty', 'owing', state) "
           "WHERE cut <= ? AND (state != 'dirty' OR mode_debt IS NOT NULL)",
           INT(cut));
}

bool dirty_any(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT 1 FROM backlog WHERE cut IS NOT NULL") ||
           setting_number(journal, REQUESTED) || queue_oldest(journal).number;
}

static bool is_published(struct journal *journal, const struct node *node)
{
    g_autoptr(GPtrArray) places = places_of_inode(journal, node->ino);
    FOR_EACH(struct place, place, places)
        if (place->version == node->version && !path_is_hidden(place->path))
            return true;
    return false;
}

/* Whether one of the inode's names belongs at this place. */
static bool is_named_by(struct journal *journal, const struct place *place)
{
    g_autoptr(GPtrArray) names = entries_of(journal, place->ino);
    FOR_EACH(struct entry, entry, names) {
        g_autofree char *parent = tree_stored_path(journal, entry->parent);
        g_autofree char *stored = path_join(parent ? parent : "", entry_stored_name(entry));
        if (g_str_equal(stored, place->path))
            return true;
    }
    return false;
}

bool backlog_is_in_place(struct journal *journal, int64_t ino)
{
    struct node node = {0};
    if (ino == ROOT_INO)
        return true;
    bool needs_places = node_get(journal, ino, &node) && (node.version || S_ISDIR(node.mode));
    g_autoptr(GPtrArray) places = places_of_inode(journal, ino);
    FOR_EACH(struct place, place, places)
        if (place->version != node.version || !is_named_by(journal, place))
            return false;
    return !needs_places || places->len == entries_count_of(journal, ino);
}

/* The records give a name no content but its inode's, so they have left this one out. */
static bool is_stand_in(struct journal *journal, const struct node *node, const struct place *place)
{
    return place->version != node->version && !is_named_by(journal, place);
}

GPtrArray *backlog_needed_stand_ins(struct journal *journal)
{
    GPtrArray *needed = places_new();
    g_autoptr(GArray) inodes = DB_NUMBERS(journal, WITH_OTHER_CONTENT);
    for (unsigned i = 0; i < inodes->len; i++) {
        struct node node;
        node_get(journal, g_array_index(inodes, int64_t, i), &node);
        g_autoptr(GPtrArray) places = places_of_inode(journal, node.ino);
        FOR_EACH(struct place, place, places)
            if (!path_is_hidden(place->path) && is_stand_in(journal, &node, place) &&
                version_is_needed(journal, place->version, 0))
                g_ptr_array_add(needed, place_copy(place));
    }
    return needed;
}

/* Needed content keeps its place, from which the next commit takes it to the attic. */
static void inherit_links_of(struct journal *journal, const struct node *node)
{
    g_autoptr(GPtrArray) places = places_of_inode(journal, node->ino);
    FOR_EACH(struct place, place, places)
        if (is_stand_in(journal, node, place) && !version_is_needed(journal, place->version, 0))
            place_remove(journal, place->path);
    changed_names_note_all(journal, node->ino);
    dirty_mark(journal, node->ino);
}

/* Those below it lie twice under one name in one inode. */
void backlog_inherit_moves(struct journal *journal)
{
    g_autoptr(GArray) directories = DB_NUMBERS(
        journal, "SELECT p.ino FROM places p CROSS JOIN places above ON above.id = p.parent "
                 "WHERE p.kind = 0 AND p.ino NOT IN (SELECT ino " AWAITED ") AND p.ino GROUP BY "
                 "p.ino HAVING count(DISTINCT ifnull(above.ino, 0) || '/' || p.name) > 1");
    for (unsigned i = 0; i < directories->len; i++)
        dirty_mark(journal, g_array_index(directories, int64_t, i));
    if (directories->len > 0)
        queue_cut(journal);
}

void backlog_inherit_links(struct journal *journal)
{
    g_autoptr(GArray) inodes =
        DB_NUMBERS(journal, WITH_OTHER_CONTENT
                   /* A checkpoint does not say what is parked, and later records may lack it. */
                   "UNION SELECT p.ino FROM places m CROSS JOIN places s ON s.parent = m.id "
                   "CROSS JOIN places p ON p.parent = s.id CROSS JOIN nodes n ON n.ino = p.ino "
                   "WHERE m.parent = 1 AND m.name = '.stagefs' AND s.name = 'stage' AND nlink > 0 "
                   "AND p.ino NOT IN (SELECT ino " AWAITED ") "
                   /* A parked file is recorded if another has brought its content to the store. */
                   "UNION SELECT ino FROM nodes n WHERE version IS NOT NULL AND nlink > 0 "
                   "AND tx IS NULL AND NOT EXISTS (SELECT 1 FROM places WHERE ino = n.ino) "
                   "AND ino NOT IN (SELECT ino " AWAITED ")");
    for (unsigned i = 0; i < inodes->len; i++) {
        struct node node;
        node_get(journal, g_array_index(inodes, int64_t, i), &node);
        inherit_links_of(journal, &node);
    }
}

const char *backlog_state_of(struct journal *journal, const struct node *node)
{
    if (DB_NUMBER(journal, "SELECT state = 'parked' FROM backlog WHERE ino = ?", INT(node->ino)))
        return "parked";
    g_autoptr(GPtrArray) places = places_of_inode(journal, node->ino);
    FOR_EACH(struct place, place, places)
        if (place->version == node->version && is_named_by(journal, place))
            return "published";
    return node->ino == ROOT_INO ? "published" : "pending";
}

GArray *backlog_unpublished(struct journal *journal)
{
    GArray *inodes = backlog_inodes(journal);
    for (unsigned i = inodes->len; i-- > 0;) {
        struct node node;
        node_get(journal, g_array_index(inodes, int64_t, i), &node);
        if (!node.nlink || !(node.version || S_ISLNK(node.mode)) || is_published(journal, &node))
            g_array_remove_index_fast(inodes, i);
    }
    return inodes;
}

struct backlog backlog_measure(struct journal *journal)
{
    struct backlog backlog = {.inodes = DB_NUMBER(journal, "SELECT count(*) " AWAITED)};
    backlog.inodes = backlog.inodes ?: dirty_any(journal);
    FOR_ROWS(
        row, journal,
        "SELECT count(*), sum(n.size) FROM (SELECT ino " AWAITED ") "
        "CROSS JOIN nodes n USING (ino) WHERE nlink > 0 AND version IS NOT NULL AND NOT EXISTS "
        "(SELECT 1 FROM places p WHERE p.version = n.version AND p.kind = 1)") {
        backlog.files = db_int(row, 0);
        backlog.bytes = db_int(row, 1);
    }
    return backlog;
}

bool backlog_is_empty(struct journal *journal)
{
    return !dirty_any(journal) && !parked_any(journal);
}

/* A record ends where a cut does, so one event can stand for all that wait for the same cut. */
void backlog_note_own_change(struct journal *journal, int64_t event)
{
    int64_t *noted_for = DB_MEMORY(journal, CACHE_OWN_CHANGE, int64_t),
            cut = changes_of(journal)->cut;
    if (*noted_for != cut)
        setting_set_number(journal, "own_change", event);
    *noted_for = cut;
}

bool backlog_has_own_changes(struct journal *journal, int64_t last_event)
{
    return setting_number(journal, "own_change") > last_event ||
           DB_NUMBER(journal, "SELECT 1 FROM drafts WHERE set_aside IS NULL "
                              "UNION ALL SELECT 1 FROM backlog WHERE " IS("parked") "AND held");
}

enum parked_reason parked_reason(const struct parked *parked)
{
    return parked->errnum == ENOSPC      ? PARKED_FOR_SPACE
           : parked->errnum == ENOMEDIUM ? PARKED_FOR_RESTORE
           : parked->errnum              ? PARKED_REFUSED
                                         : PARKED_FOR_OTHERS;
}

void parked_add(struct journal *journal, const struct parked *parked)
{
    DB_RUN(
        journal,
        "INSERT INTO backlog (ino, state, path, cause, errnum, held, turn, removes) "
        "VALUES (?1, 'parked', ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET state = 'parked', "
        "path = ?2, cause = ?3, errnum = ?4, held = iif(state = 'parked', held, ?5), turn = ?6, "
        "removes = ?7, retried_in = NULL WHERE state != 'parked' OR cause IS NULL",
        INT(parked->ino), TEXT(parked->path), TEXT(parked->cause), INT(parked->errnum),
        INT(parked->held), ID(parked->turn), ID(parked->removes));
    /* A deletion that waits for a copy to the attic leaves the cause to that, but has the turn. */
    if (parked->removes)
        DB_RUN(
            journal,
            "UPDATE backlog SET turn = ?, removes = 1 WHERE ino = ? AND path = ? AND turn IS NULL",
            ID(parked->turn), INT(parked->ino), TEXT(parked->path));
}

void parked_note_turn(struct journal *journal, int64_t ino, int64_t turn, const char *marker)
{
    if (!turn)
        return;
    DB_RUN(journal, "UPDATE backlog SET turn = min(ifnull(turn, ?1), ?1) WHERE ino = ?2", INT(turn),
           INT(ino));
    if (marker)
        DB_RUN(journal,
               "REPLACE INTO parked_markers SELECT ino, ?, ?, NULL FROM backlog "
               "WHERE ino = ? AND state = 'parked'",
               TEXT(marker), INT(turn), INT(ino));
}

void parked_release(struct journal *journal, int64_t cut)
{
    DB_RUN(journal,
           "UPDATE backlog SET state = 'retried', tied = NULL, retried_in = ?1, cut = "
           "coalesce(cut, ?1) "
           "WHERE " IS("parked") "AND shelf IS NULL",
           INT(cut));
    DB_RUN(journal,
           "UPDATE parked_markers SET retried_in = ?1 WHERE ino IN "
           "(SELECT ino FROM backlog WHERE " IS("retried") "AND retried_in = ?1)",
           INT(cut));
}

void parked_end_retry(struct journal *journal, int64_t cut)
{
    DB_RUN(journal, "DELETE FROM parked_markers WHERE retried_in <= ?", INT(cut));
    DB_RUN(journal, "DELETE FROM backlog WHERE " IS("retried") "AND retried_in <= ? AND " IS_CLEAN,
           INT(cut));
    DB_RUN(journal, UNPARK IS("retried") "AND retried_in <= ?", INT(cut));
}

void parked_clear(struct journal *journal, int64_t ino)
{
    DB_RUN(journal,
           "DELETE FROM parked_markers WHERE ino = "
           "(SELECT ino FROM backlog WHERE ino = ? AND state = 'parked')",
           INT(ino));
    DB_RUN(journal, "DELETE FROM backlog WHERE ino = ? AND state = 'parked' AND " IS_CLEAN,
           INT(ino));
    DB_RUN(journal, UNPARK "ino = ? AND state = 'parked'", INT(ino));
}

bool parked_any(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT 1 FROM backlog WHERE " IS("parked"));
}

bool parked_any_retried(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT 1 FROM backlog WHERE " IS("retried"));
}

GArray *parked_unshelved(struct journal *journal)
{
    return DB_NUMBERS(journal, "SELECT ino FROM backlog WHERE " IS("parked") "AND shelf IS NULL");
}

bool parked_for_space(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT 1 FROM backlog WHERE " IS("parked") "AND errnum = ?",
                     INT(ENOSPC));
}

int64_t parked_count(struct journal *journal)
{
    return DB_NUMBER(journal, "SELECT count(*) FROM backlog WHERE " IS("parked"));
}

GArray *parked_inodes(struct journal *journal, bool only_held)
{
    return DB_NUMBERS(journal, "SELECT ino FROM backlog WHERE " IS("parked") "AND (held OR NOT ?)",
                      INT(only_held));
}

void parked_tie(struct journal *journal, int64_t ino)
{
    DB_RUN(journal, "UPDATE backlog SET tied = 1 WHERE ino = ?", INT(ino));
}

bool parked_is_recorded(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(journal, "SELECT NOT held FROM backlog WHERE ino = ?", INT(ino));
}

/* A row without a cause is that of a file which the step was to replace. The root's stands for a
 * rescue, which changes no name. */
void parked_visit_turns(struct journal *journal, name_change_visitor *visit, void *context)
{
    FOR_ROWS(row, journal,
             "WITH taken AS NOT MATERIALIZED (SELECT ino, path, turn, removes, cause, held, "
             "ino IN (SELECT ino FROM operation_changes) AS bound FROM backlog "
             "WHERE state IN ('parked', 'retried') AND state != 'dirty' AND shelf IS NULL "
             "AND path != '' AND ino != ?2) "
             "SELECT ino, path, ifnull(turn, ?1), removes, cause IS NOT NULL AND nlink > 0, held, "
             "bound FROM taken LEFT JOIN nodes USING (ino) WHERE turn OR nlink "
             "UNION ALL SELECT ino, m.path, m.turn, 0, 1, held, bound "
             "FROM taken CROSS JOIN parked_markers m USING (ino) ORDER BY 3, 5",
             INT(TURN_LONG_AGO), INT(ROOT_INO)) {
        struct name_change change = {
            .path = db_text(row, 1), .ino = db_int(row, 0), .turn = db_int(row, 2)};
        change.kind = db_int(row, 3) ? NAME_REMOVED : db_int(row, 4) ? NAME_FILLED : NAME_LEFT;
        change.origin = !db_int(row, 5)  ? ORIGIN_STEP
                        : db_int(row, 6) ? ORIGIN_TRANSACTION
                                         : ORIGIN_CALL;
        visit(context, &change);
    }
}

static void parked_free(void *pointer)
{
    struct parked *parked = pointer;
    g_free(parked->path);
    g_free(parked->cause);
    g_free(parked);
}

GPtrArray *parked_list(struct journal *journal, int limit)
{
    GPtrArray *list = g_ptr_array_new_with_free_func(parked_free);
    FOR_ROWS(row, journal,
             "SELECT ino, path, cause, errnum, held FROM backlog WHERE state != 'dirty' "
             "AND cause IS NOT NULL ORDER BY errnum = 0, path LIMIT ?",
             INT(limit)) {
        struct parked *parked =
            NEW(struct parked, db_int(row, 0), g_strdup(db_text(row, 1)), g_strdup(db_text(row, 2)),
                (int)db_int(row, 3), .held = db_int(row, 4));
        g_ptr_array_add(list, parked);
    }
    return list;
}

void mode_debt_set(struct journal *journal, int64_t ino, enum mode_debt debt)
{
    if (debt) {
        DB_RUN(journal,
               "INSERT INTO backlog (ino, state, mode_debt) VALUES (?1, 'owing', ?2) "
               "ON CONFLICT DO UPDATE SET mode_debt = ?2",
               INT(ino), INT(debt));
        return;
    }
    DB_RUN(journal, "DELETE FROM backlog WHERE ino = ? AND state = 'owing'", INT(ino));
    DB_RUN(journal, "UPDATE backlog SET mode_debt = NULL WHERE ino = ?", INT(ino));
}

GArray *mode_debts(struct journal *journal, enum mode_debt least)
{
    return DB_NUMBERS(journal,
                      "SELECT ino FROM backlog INDEXED BY backlog_in_debt "
                      "WHERE mode_debt IS NOT NULL AND mode_debt >= ?",
                      INT(least));
}

void mode_debts_park(struct journal *journal)
{
    DB_RUN(journal, "UPDATE backlog INDEXED BY backlog_in_debt SET state = 'parked', path = '', "
                    "cause = NULL, errnum = 0, held = 0, retried_in = NULL "
                    "WHERE mode_debt IS NOT NULL AND state != 'parked'");
}
