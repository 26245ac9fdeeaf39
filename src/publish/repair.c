#include "publish/repair.h"

#include "content/draft.h"
#include "journal/backlog.h"
#include "journal/events.h"

struct repair {
    struct journal *journal;
    struct content *content;
    struct writer_machine *writer;
};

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
        TRY(draft_write(draft, block, length, at));
    }
    return draft_prepare_seal(draft, NULL);
}

/* No commit may be planning with the place meanwhile. */
static struct error *seal_copy(const struct repair *repair, const struct place *place,
                               struct draft *draft, bool *sealed)
{
    struct journal *journal = repair->journal;
    struct version version = {0};
    writer_hold_back(repair->writer);
    journal_enter(journal);
    g_autoptr(place_t) now = find_shown(journal, place->path, &version);
    *sealed = now && now->version == place->version && now->noted == place->noted;
    if (*sealed) {
        struct version copy = draft_seal(draft);
        if (version.home == HOME_STORE)
            version_lay_on_copy(journal, version.id, copy.id);
        place_remove(journal, place->path);
        note_repair(journal, place, &version);
    }
    struct error *error = journal_leave(journal, NULL);
    writer_let_go(repair->writer);
    *sealed &= !error;
    return error;
}

static struct error *set_refused(struct journal *journal, int64_t version, bool refused)
{
    journal_enter(journal);
    version_set_refused(journal, version, refused);
    return journal_leave(journal, NULL);
}

static struct error *restore_copy(const struct repair *repair, const struct place *place,
                                  const struct version *version, bool *done)
{
    journal_enter(repair->journal);
    struct draft *draft = draft_begin(repair->content, 0, 0, 0);
    version_set_refused(repair->journal, version->id, false);
    struct error *error = journal_leave(repair->journal, NULL);
    error = error ? error : copy_all(repair->content, version, draft);
    error = error ? error : seal_copy(repair, place, draft, done);
    if (*done) {
        draft_finish(draft);
        return NULL;
    }
    draft_discard(draft, false);
    error = error_ignore(error_ignore(error, ERROR_CONFLICT),
                         ERROR_DAMAGED); /* there is no good copy */
    return error_first(error, set_refused(repair->journal, version->id, version->refused));
}

static const enum repair_source sources[] = {[CONTENT_CACHED] = REPAIR_FROM_CACHE,
                                             [CONTENT_REMOTE] = REPAIR_FROM_STORE,
                                             [CONTENT_MIXED] = REPAIR_FROM_BOTH};

struct error *repair_file(struct journal *journal, struct content *content,
                          struct writer_machine *writer, const char *path,
                          enum repair_source furthest, int64_t *ino)
{
    struct version version = {0};
    bool done = false;
    journal_enter(journal);
    g_autoptr(place_t) place = find_shown(journal, path, &version);
    TRY(journal_leave(journal, NULL));
    enum content_location location;
    TRY(content_locate(content, version.id, &location));
    if (!place || sources[location] > furthest)
        return NULL;
    TRY(restore_copy(&(struct repair){journal, content, writer}, place, &version, &done));
    *ino = done ? place->ino : 0;
    return NULL;
}
