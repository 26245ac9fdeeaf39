#include "publish/repair.h"

#include "content/draft.h"
#include "journal/backlog.h"
#include "journal/changed_names.h"
#include "journal/events.h"
#include "journal/record.h"

/* With the journal's lock. Gives the place if a name in the tree still shows its content. */
static struct place *find_shown(struct journal *journal, const char *path, struct version *version)
{
    struct node node;
    g_autoptr(place_t) place = place_get(journal, path);
    bool shown = place && node_get(journal, place->ino, &node) && node.nlink > 0 &&
                 node.version == place->version && version_get(journal, node.version, version);
    return shown && *version->sha256.hex ? g_steal_pointer(&place) : NULL;
}

static void note_repair(struct journal *journal, const struct place *place,
                        const struct version *version)
{
    g_autofree char *path = tree_path(journal, place->ino),
                    *absolute = g_strconcat("/", path, NULL);
    place_set_busy(journal, place->path, true);
    place_set_busy(journal, place->path, false);
    version_set_refused(journal, version->id, false);
    tree_announce(journal, place->ino, NULL);
    dirty_mark(journal, place->ino);
    event_add(journal, &(struct event){.op = "repair",
                                       .path = absolute,
                                       .ino = place->ino,
                                       .version = version->id,
                                       .size = version->size,
                                       .sha256 = version->sha256.hex});
}

static struct error *copy_all(struct content *content, const struct version *version,
                              struct draft *draft)
{
    g_autofree char *block = g_malloc(BLOCK_SIZE);
    for (int64_t at = 0; at < version->size; at += BLOCK_SIZE) {
        size_t length = MIN(BLOCK_SIZE, version->size - at);
        TRY(content_read(content, version->id, block, length, at));
        TRY(content_write(content, draft, block, length, at));
    }
    return draft_prepare_seal(draft, NULL);
}

/* No commit may be planning with the place meanwhile. One that is unfinished would take the damaged
 * file for good again when it goes on. */
static struct error *seal_copy(const struct publish_parts *parts, struct requests *requests,
                               const struct place *place, struct draft *draft, bool *sealed)
{
    struct journal *journal = parts->journal;
    struct version version = {0};
    struct record_head head;
    requests_hold_back(requests);
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    g_autoptr(place_t) now = find_shown(journal, place->path, &version);
    *sealed = head.state == RECORD_DONE && now && now->version == place->version &&
              now->noted == place->noted;
    if (*sealed) {
        struct version copy = draft_seal(draft);
        if (version.home == HOME_STORE)
            version_lay_on_copy(journal, version.id, copy.id);
        changed_names_note_place(journal, place);
        place_remove(journal, place->path);
        note_repair(journal, place, &version);
    }
    struct error *error = journal_leave(journal, NULL);
    requests_let_go(requests);
    *sealed &= !error;
    return error;
}

static struct error *restore_copy(const struct publish_parts *parts, struct requests *requests,
                                  const struct place *place, const struct version *version,
                                  bool *done)
{
    journal_enter(parts->journal);
    struct draft *draft = draft_begin(parts->content, 0, 0, 0);
    version_set_refused(parts->journal, version->id, false);
    struct error *error = journal_leave(parts->journal, NULL);
    error = error ?: copy_all(parts->content, version, draft);
    error = error ?: seal_copy(parts, requests, place, draft, done);
    if (*done) {
        draft_finish(draft);
        return NULL;
    }
    draft_discard(draft, false);
    /* These two mean that there is no good copy. */
    error = error_ignore(error_ignore(error, ERROR_CONFLICT), ERROR_DAMAGED);
    journal_enter(parts->journal);
    version_set_refused(parts->journal, version->id, version->refused);
    return error_first(error, journal_leave(parts->journal, NULL));
}

static const enum repair_source sources[] = {[CONTENT_CACHED] = REPAIR_FROM_CACHE,
                                             [CONTENT_REMOTE] = REPAIR_FROM_STORE,
                                             [CONTENT_MIXED] = REPAIR_FROM_BOTH};

struct error *repair_file(const struct publish_parts *parts, struct requests *requests,
                          const char *path, enum repair_source furthest, int64_t *ino)
{
    struct journal *journal = parts->journal;
    struct version version = {0};
    bool done = false;
    journal_enter(journal);
    g_autoptr(place_t) place = find_shown(journal, path, &version);
    TRY(journal_leave(journal, NULL));
    enum content_location location;
    TRY(content_locate(parts->content, version.id, &location));
    if (!place || sources[location] > furthest)
        return NULL;
    TRY(restore_copy(parts, requests, place, &version, &done));
    *ino = done ? place->ino : 0;
    return NULL;
}
