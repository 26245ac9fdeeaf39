#include "publish/rescue.h"

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/former.h"
#include "journal/notices.h"
#include "journal/rescues.h"

/* A killed writer's draft may not be sealed yet, or a crash may have set it aside. */
static bool is_still_in_file(struct journal *journal, const struct rescue *rescue)
{
    struct node node;
    return node_get(journal, rescue->ino, &node) && node.nlink && node.version == rescue->version;
}

/* An earlier commit may have staged it, or put it in the attic while its writer still lived. */
static void take_nameless_copies(struct journal *journal, struct cut *cut, int64_t version)
{
    g_autoptr(GPtrArray) places = places_of_version(journal, version);
    FOR_EACH(struct place, place, places) {
        if (place->ino)
            continue;
        g_ptr_array_add(cut->before, place_copy(place));
        cut->reuses_stage |= path_within(place->path, STORE_STAGE);
    }
}

static int64_t end_of(struct journal *journal, const struct rescue *rescue, int64_t keep)
{
    int64_t until = MAX(rescue->until, rescue_end());
    until = MAX(until, (clock_wall() + keep) / SECOND + 1);
    g_autoptr(GPtrArray) places = places_of_version(journal, rescue->version);
    FOR_EACH(struct place, place, places)
        until = MAX(until, attic_until(place));
    return until;
}

/* What was to leave a full cache need not go twice. */
static void drop_evacuees(struct cut *cut, GHashTable *rescued)
{
    for (unsigned i = cut->after->len; i-- > 0;) {
        const struct place *place = cut->after->pdata[i];
        if (!place->ino && !attic_until(place) &&
            g_hash_table_contains(rescued, KEY(place->version)))
            g_ptr_array_remove_index(cut->after, i);
    }
}

void cut_want_rescues(struct journal *journal, struct cut *cut, int64_t keep)
{
    g_autoptr(GArray) rescues = rescues_of(journal, 0);
    g_autoptr(GHashTable) rescued = g_hash_table_new(NULL, NULL);
    for (unsigned i = 0; i < rescues->len; i++) {
        const struct rescue *rescue = &g_array_index(rescues, struct rescue, i);
        struct place content = {
            .version = rescue->version, .size = rescue->size, .mtime = rescue->mtime};
        if (is_still_in_file(journal, rescue)) {
            rescues_end(journal, rescue->version, clock_wall() / SECOND);
        } else if (former_has_version(journal, rescue->ino, rescue->version)) {
            continue; /* a later cut replaces it */
        } else if (g_hash_table_add(rescued, KEY(rescue->version))) {
            g_ptr_array_add(cut->after,
                            attic_place(journal, &content, end_of(journal, rescue, keep)));
            take_nameless_copies(journal, cut, rescue->version);
        }
    }
    drop_evacuees(cut, rescued);
}

GPtrArray *cut_withdraw_rescues(struct cut *cut)
{
    GPtrArray *rescues = places_new();
    for (unsigned i = cut->after->len; i-- > 0;)
        if (attic_until(cut->after->pdata[i]))
            g_ptr_array_add(rescues, g_ptr_array_steal_index(cut->after, i));
    return rescues;
}

static char *path_of_rescued(struct journal *journal, int64_t version)
{
    g_autoptr(GArray) rescues = rescues_of(journal, 0);
    char *path = NULL;
    for (unsigned i = 0; i < rescues->len && !path; i++)
        if (g_array_index(rescues, struct rescue, i).version == version)
            path = tree_path(journal, g_array_index(rescues, struct rescue, i).ino);
    return path ?: g_strdup("");
}

/* The content has no inode that could be parked, so the root stands for it. */
static void report_refusal(struct journal *journal, const struct held *held)
{
    int64_t version = held->wanted->version;
    g_autofree char *path = path_of_rescued(journal, version);
    g_autofree char *cause =
        g_strconcat("the content that a killed writer replaced: ", held->cause->message, NULL);
    if (!held_is_lost(held)) {
        parked_add(journal,
                   &(struct parked){ROOT_INO, path, cause, error_errno(held->cause), .held = true});
        return;
    }
    notice_add(journal, "lost", 0, path, "%s%s%s", cause,
               held->remains ? "; what is left of it is at its offsets in " : "",
               held->remains ? held->remains : "");
    rescues_end(journal, version, INT64_MAX);
}

static void postpone(const struct publish_parts *parts, struct cut *cut, const struct place *place)
{
    FOR_EACH(struct held, held, cut->held)
        if (g_str_equal(held->wanted->path, place->path))
            report_refusal(parts->journal, held);
    if (cut->held->len == 0) { /* nothing is parked, so nothing else would bring another commit */
        commit_request(parts->journal);
        parts->progress->followups |= FOLLOWUP_COMMIT;
    }
}

void cut_admit_rescues(const struct publish_parts *parts, struct cut *cut, const GPtrArray *rescues)
{
    if (rescues->len == 0)
        return;
    FOR_EACH(struct place, place, rescues)
        g_ptr_array_add(cut->after, place_copy(place));
    g_autoptr(GPtrArray) missing = plan_missing(cut->before, cut->after, &cut->rules);
    FOR_EACH(struct place, place, missing) {
        if (attic_until(place)) {
            postpone(parts, cut, place);
            g_ptr_array_remove(cut->after, place);
        }
    }
}
