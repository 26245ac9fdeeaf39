#include "publish/large_move.h"

#include <string.h>

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/queue.h"
#include "journal/record.h"
#include "journal/waiting.h"

enum pass { PASS_CHECK, PASS_COPY, PASS_MARKERS, PASS_DELETE, PASSES };

/* A walk meets a directory, its subdirectories, its files, and then the directory again. */
enum stop { AT_TOP, AT_DIRECTORY, AT_FILE, AT_DIRECTORY_END };

struct large_move {
    int64_t commit_size;
    int64_t cut, record; /* the latest part was taken for these */
    char *from, *to;

    enum pass pass;
    enum stop stop;
    char *path; /* of the latest place */
};

struct part {
    struct large_move *move;
    struct journal *side;
    const char *markers;
    GPtrArray *before, *after;
    int64_t count; /* of the places that this pass has taken */
};

struct large_move *large_move_new(int64_t commit_size)
{
    return NEW(struct large_move, .commit_size = commit_size);
}

void large_move_free(struct large_move *move)
{
    g_free(move->from);
    g_free(move->to);
    g_free(move->path);
    g_free(move);
}

static void replace_text(char **text, const char *with)
{
    g_free(*text);
    *text = g_strdup(with);
}

static struct place *arrive(struct large_move *move, struct place *place, enum stop stop)
{
    if (place)
        replace_text(&move->path, place->path);
    move->stop = stop;
    return place;
}

/* NULL if a directory has left the mirror meanwhile. */
static struct place *walk_on(struct large_move *move, struct journal *side)
{
    if (move->stop == AT_TOP)
        return arrive(move, place_get(side, move->from), AT_DIRECTORY);
    bool enters = move->stop == AT_DIRECTORY, in_files = move->stop == AT_FILE;
    g_autofree char *directory = enters ? g_strdup(move->path) : path_parent(move->path);
    const char *latest = enters ? "" : path_name(move->path);
    struct place *next = in_files ? NULL : place_after(side, directory, latest, true);
    if (next)
        return arrive(move, next, AT_DIRECTORY);
    next = place_after(side, directory, in_files ? latest : "", false);
    return arrive(move, next ?: place_get(side, directory), next ? AT_FILE : AT_DIRECTORY_END);
}

/* Whether the mirror alone tells what is to become of it. */
static bool is_settled(struct journal *side, const struct place *old, const char *to)
{
    struct node node;
    return node_get(side, old->ino, &node) && node.nlink > 0 && node.version == old->version &&
           (old->kind == PLACE_DIRECTORY ? node.listed : old->kind == PLACE_FILE) &&
           path_depth(to) < TREE_MAX_DEPTH;
}

static void add(struct part *part, const struct place *leaving, const struct place *arriving)
{
    if (leaving)
        g_ptr_array_add(part->before, place_copy(leaving));
    if (arriving)
        g_ptr_array_add(part->after, place_copy(arriving));
    part->count++;
}

/* Returns false if only an ordinary commit can deal with it. */
static bool visit(struct part *part, const struct place *old)
{
    const struct large_move *move = part->move;
    g_autofree char *to = g_strconcat(move->to, old->path + strlen(move->from), NULL);
    g_autoptr(place_t) copy = place_get(part->side, to);
    struct place wanted = {to, old->kind, old->ino, old->version, old->size, .mtime = old->mtime};
    bool is_file = move->stop == AT_FILE,
         is_marker = is_file && (marker_of(part->markers, to).kind ||
                                 marker_of(part->markers, old->path).kind);
    if (copy && (copy->ino != old->ino || copy->version != old->version))
        return false;
    switch (move->pass) {
    case PASS_CHECK:
        part->count += move->stop != AT_DIRECTORY_END;
        return is_settled(part->side, old, to);
    case PASS_COPY:
        if (!copy && !is_marker && move->stop != AT_DIRECTORY_END)
            add(part, is_file ? old : NULL, &wanted);
        return true;
    case PASS_MARKERS:
        if (is_marker)
            add(part, old, copy ? NULL : &wanted);
        return true;
    default:
        if (move->stop != AT_DIRECTORY)
            add(part, old, NULL);
        return copy != NULL;
    }
}

/* Goes on with the pass up to its end, or until it has taken so many places. */
static bool walk(struct part *part, int64_t limit)
{
    struct large_move *move = part->move;
    for (part->count = 0; part->count < limit;) {
        g_autoptr(place_t) place = walk_on(move, part->side);
        if (!place || !visit(part, place))
            return false;
        if (move->stop == AT_DIRECTORY_END && g_str_equal(place->path, move->from)) {
            move->stop = AT_TOP;
            move->pass++;
            break;
        }
    }
    return true;
}

/* Where the store takes two spellings for one name, deleting the old files would delete the new. */
static bool overlap(const char *from, const char *to, bool folds)
{
    g_autofree char *first = folds ? path_fold(from) : g_strdup(from),
                    *second = folds ? path_fold(to) : g_strdup(to);
    return path_within(first, second) || path_within(second, first);
}

/* A move that has begun is large however little is left of it. */
static bool begin(struct part *part, const struct record_node *item, const struct cut *cut)
{
    struct large_move *move = part->move;
    const char *from = NULL, *to = NULL;
    FOR_EACH(struct place, place, cut->after)
        to = place->ino == item->node.ino ? place->path : to;
    unsigned others = 0;
    FOR_EACH(struct place, place, item->places) {
        if (g_strcmp0(place->path, to) != 0) {
            from = place->path;
            others++;
        }
    }
    if (!to || others != 1 || overlap(from, to, cut->rules.folds_case))
        return false;
    replace_text(&move->from, from);
    replace_text(&move->to, to);
    move->pass = PASS_CHECK;
    move->stop = AT_TOP;
    return walk(part, INT64_MAX) && (item->places->len > 1 || part->count > move->commit_size);
}

static void note_operation(void *found, G_GNUC_UNUSED const struct operation_change *change)
{
    *(bool *)found = true;
}

/* The directory's line, if all other inodes of the cut are directories that stay where they are. An
 * operation would be taken for done with the first record. */
static const struct record_node *sole_change(struct journal *side, const struct cut *cut,
                                             int64_t directory, int64_t last_recorded)
{
    const struct record_node *found = NULL;
    bool has_operation = false;
    if (cut->takes_snapshot || queue_oldest(side).number != cut->number || parked_any(side))
        return NULL;
    FOR_EACH(struct record_node, item, cut->nodes) {
        if (item->node.ino == directory)
            found = item;
        else if (item->gone || !S_ISDIR(item->node.mode) ||
                 (item->places->len != 1 && item->node.ino != ROOT_INO))
            return NULL;
    }
    unrecorded_changes_visit(side, last_recorded, cut->last_event, note_operation, &has_operation);
    return has_operation ? NULL : found;
}

bool large_move_take_part(struct large_move *move, struct journal *side, int64_t directory,
                          struct cut *cut)
{
    struct record_head head;
    g_autoptr(GPtrArray) before = places_new();
    g_autoptr(GPtrArray) after = places_new();
    struct part part = {move, side, cut->markers, before, after, 0};
    record_head_get(side, 0, &head);
    /* A part that has got no record must be taken again. */
    bool goes_on = move->cut == cut->number && move->record == head.number;
    move->cut = 0;
    const struct record_node *item = sole_change(side, cut, directory, head.last_event);
    if (!item || !(goes_on || begin(&part, item, cut)))
        return false;
    enum pass pass;
    do {
        /* Only one commit can put the markers in their order, which is not that of the walk. */
        if ((pass = move->pass) == PASSES ||
            !walk(&part, pass == PASS_MARKERS ? INT64_MAX : move->commit_size))
            return false;
    } while (part.count == 0);
    move->cut = cut->number;
    move->record = head.number + 1;
    g_ptr_array_set_size(cut->before, 0);
    g_ptr_array_set_size(cut->after, 0);
    g_ptr_array_extend_and_steal(cut->before, g_steal_pointer(&before));
    g_ptr_array_extend_and_steal(cut->after, g_steal_pointer(&after));
    cut->rules.keeps_sources = pass == PASS_COPY;
    cut->is_part = true;
    return true;
}
