#include "journal/steps.h"

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/changed_names.h"
#include "journal/db.h"
#include "journal/queue.h"
#include "journal/rescues.h"
#include "journal/uploads.h"
#include "journal/versions.h"

static void place_result(struct journal *journal, const struct step *step, char *path)
{
    place_put(journal, &(struct place){.path = path,
                                       .kind = PLACE_FILE,
                                       .ino = step->ino,
                                       .version = step->from->version,
                                       .size = step->from->size,
                                       .mtime = step->mtime,
                                       .hash_checked = g_strcmp0(step->checked, "sha256") == 0 ||
                                                       g_strcmp0(step->checked, "readback") == 0,
                                       .stamp = step->stamp ? step->stamp : step->from->stamp});
    if (!path_within(path, ".stagefs/stage"))
        version_settle(journal, step->from->version);
}

static void mirror_success(struct journal *journal, const struct step *step)
{
    if (step->op == STEP_MKDIR) {
        place_put(journal, &(struct place){.path = step->to, .ino = step->ino});
    } else if (step->op == STEP_MOVE && step->from->kind == PLACE_DIRECTORY) {
        place_move_directory(journal, step->from->path, step->to);
    } else if (step->op == STEP_RELABEL) {
        place_result(journal, step, step->from->path);
    } else {
        if (step->op != STEP_COPY)
            place_remove(journal, step->from->path);
        if (step->op != STEP_DELETE)
            place_result(journal, step, step->to);
    }
    if (step->op == STEP_FINISH)
        upload_forget(journal, step->from);
}

/* The next commit plans these inodes again, from where their content then lies. */
static void carry_forward(struct journal *journal, const struct step *step)
{
    /* A copy that was to be kept out of sight changes no name, and so has no turn. */
    int64_t turn = step->op == STEP_COPY && path_is_hidden(step->to) ? 0 : step->turn;
    struct parked parked = {.path = (char *)step_path(step),
                            .cause = step->cause,
                            .errnum = step->errnum,
                            .turn = turn,
                            .removes =
                                step_destroys(step) && (!step->to || path_is_hidden(step->to))};
    /* The root stands for what a killed writer replaced, which has no inode any more. */
    bool rescues = step->from && rescue_is_pending(journal, step->from->version);
    int64_t inodes[] = {step->ino, step->from ? step->from->ino : 0,
                        step->replaces ? step->replaces->ino : 0, rescues ? ROOT_INO : 0};
    for (size_t i = 0; i < G_N_ELEMENTS(inodes); i++) {
        parked.ino = inodes[i];
        if (!parked.ino)
            continue;
        parked_add(journal, &parked);
        parked.cause = NULL;
    }
    if (step->to && step->ino)
        parked_note_turn(journal, step->ino, turn, step_brings_marker(step) ? step->to : NULL);
}

static void carry_contents_forward(struct journal *journal, const char *directory)
{
    g_autoptr(GPtrArray) places = places_in(journal, directory);
    FOR_EACH(struct place, place, places) {
        if (place->ino)
            parked_add(journal, &(struct parked){.ino = place->ino, .path = place->path});
        if (place->kind == PLACE_DIRECTORY)
            carry_contents_forward(journal, place->path);
    }
}

void step_conclude(struct journal *journal, int64_t record, size_t seq, const struct step *step)
{
    DB_RUN(journal, "REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", INT(record),
           INT((int64_t)seq), TEXT(step_op_names[step->op]),
           TEXT(step->from ? step->from->path : NULL), TEXT(step->to), INT(step->outcome),
           TEXT(step->stamp), TEXT(step->checked), TEXT(step->cause), ID(step->errnum));
    if (step->outcome == STEP_LOST && step->from) {
        carry_contents_forward(journal, step->from->path);
        place_remove(journal, step->from->path);
    }
    (step->outcome == STEP_DONE ? mirror_success : carry_forward)(journal, step);
    if (step->from && (path_within(step->from->path, ATTIC) ||
                       (step->to && path_within(step->to, ATTIC)) || step->op == STEP_DELETE))
        attic_note_change(journal, step->from->version, step->to && !path_within(step->to, ATTIC));
}

/* The directories that the record is known to have been planned with. */
static GHashTable *planned_directories(const struct record *record)
{
    GHashTable *inodes = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct record_node, item, record->nodes)
        FOR_EACH(struct entry, entry, item->names)
            g_hash_table_add(inodes, KEY(entry->parent));
    FOR_EACH(struct step, step, record->steps)
        if (step->op == STEP_MKDIR && step->ino)
            g_hash_table_add(inodes, KEY(step->ino));
    return inodes;
}

/* Whether it has no owner, or one that a listing may have found since the cut. */
static bool is_in_doubt(struct journal *journal, const char *directory, GHashTable *planned)
{
    g_autoptr(place_t) place = *directory ? place_get(journal, directory) : NULL;
    return place && (!place->ino || (place->ino >= FIRST_FOUND_ID &&
                                     !g_hash_table_contains(planned, KEY(place->ino))));
}

/* Returns false if one of the inode's names leads to the step's result. */
static bool revisit_if_nameless(struct journal *journal, const struct step *step)
{
    if (place_has_name(journal, &(struct place){.path = step->to, .ino = step->ino}))
        return false;
    /* A cut that waits may move that directory. But a name that has merely changed since is no
     * reason to give up a large move. */
    if (!dirty_has(journal, step->ino))
        queue_merge_all(journal);
    changed_names_note_all(journal, step->ino);
    dirty_mark(journal, step->ino);
    return true;
}

bool steps_revisit_orphans(struct journal *journal, const struct record *record)
{
    g_autoptr(GHashTable) planned = planned_directories(record);
    g_autoptr(GHashTable) owned = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    bool any = false;
    FOR_EACH(struct step, step, record->steps) {
        if (step->outcome != STEP_DONE || !step->to || !step->ino || path_is_hidden(step->to))
            continue;
        g_autofree char *directory = path_parent(step->to);
        if (g_hash_table_contains(owned, directory) || !is_in_doubt(journal, directory, planned)) {
            g_hash_table_add(owned, g_steal_pointer(&directory));
            continue;
        }
        any |= revisit_if_nameless(journal, step);
    }
    return any;
}

void steps_load_outcomes(struct journal *journal, int64_t record, GPtrArray *steps)
{
    FOR_ROWS(row, journal,
             "SELECT seq, outcome, stamp, checked, cause, errnum FROM steps "
             "WHERE record = ? AND seq >= 0 AND seq < ?",
             INT(record), INT(steps->len)) {
        struct step *step = steps->pdata[db_int(row, 0)];
        step->outcome = db_int(row, 1);
        step->stamp = g_strdup(db_text(row, 2));
        step->checked = g_strdup(db_text(row, 3));
        step->cause = g_strdup(db_text(row, 4));
        step->errnum = (int)db_int(row, 5);
    }
}

void steps_set_busy(struct journal *journal, const struct step *step, bool busy)
{
    place_set_busy(journal, step->to, busy);
    /* A copy and an unpacking leave their source as it is. */
    if (step->from && step->op != STEP_COPY && step->op != STEP_UNPACK)
        place_set_busy(journal, step->from->path, busy);
}
