/* Puts a file back that the store has lost or spoiled. Its bytes are first copied into the spool,
 * where nothing evicts them. Only then does the mirror forget the file, so that the next commit
 * uploads it, and keeps whatever it finds under the name as a conflict. */
#include "content/draft.h"
#include "publish/internal.h"

/* With the journal's lock. Gives the place if a name in the tree still shows its content. */
static struct place *find_shown(struct journal *journal, const char *path, struct version *version)
{
    struct node node;
    g_autoptr(place_t) place = place_get(journal, path);
    bool shown = place && node_get(journal, place->ino, &node) && node.nlink > 0 &&
                 node.version == place->version && version_get(journal, node.version, version);
    return shown && *version->sha256.hex ? g_steal_pointer(&place) : NULL;
}

/* Takes the journal's lock at a moment when no commit is planning with the place. Returns whether
 * that is still as it was. */
static bool enter_between_commits(struct publisher *publisher, const struct place *place,
                                  struct version *version)
{
    journal_enter(publisher->journal);
    while (publisher->committing)
        journal_wait(publisher->journal, &publisher->answered, NEVER);
    g_autoptr(place_t) now = find_shown(publisher->journal, place->path, version);
    return now && now->version == place->version && now->noted == place->noted;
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

static struct error *seal_copy(struct publisher *publisher, const struct place *place,
                               struct draft *draft, bool *sealed)
{
    struct journal *journal = publisher->journal;
    struct version version = {0};
    if ((*sealed = enter_between_commits(publisher, place, &version))) {
        struct version copy = draft_seal(draft);
        if (version.home == HOME_STORE)
            version_lay_on_copy(journal, version.id, copy.id);
        place_remove(journal, place->path);
        note_repair(journal, place, &version);
    }
    struct error *error = journal_leave(journal, NULL);
    *sealed &= !error;
    return error;
}

static struct error *set_refused(struct journal *journal, int64_t version, bool refused)
{
    journal_enter(journal);
    version_set_refused(journal, version, refused);
    return journal_leave(journal, NULL);
}

static struct error *restore_copy(struct publisher *publisher, const struct place *place,
                                  const struct version *version, bool *done)
{
    journal_enter(publisher->journal);
    struct draft *draft = draft_begin(publisher->content, 0, 0, 0);
    version_set_refused(publisher->journal, version->id, false);
    struct error *error = journal_leave(publisher->journal, NULL);
    error = error ? error : copy_all(publisher->content, version, draft);
    error = error ? error : seal_copy(publisher, place, draft, done);
    if (*done) {
        draft_finish(draft);
        return NULL;
    }
    draft_discard(draft, false);
    error = error_ignore(error_ignore(error, ERROR_CONFLICT),
                         ERROR_DAMAGED); /* there is no good copy */
    return error_first(error, set_refused(publisher->journal, version->id, version->refused));
}

static const enum repair_source sources[] = {[CONTENT_CACHED] = REPAIR_FROM_CACHE,
                                             [CONTENT_REMOTE] = REPAIR_FROM_STORE,
                                             [CONTENT_MIXED] = REPAIR_FROM_BOTH};

struct error *publisher_repair(struct publisher *publisher, const char *path,
                               enum repair_source furthest, int64_t *ino)
{
    struct version version = {0};
    bool done = false;
    journal_enter(publisher->journal);
    g_autoptr(place_t) place = find_shown(publisher->journal, path, &version);
    TRY(journal_leave(publisher->journal, NULL));
    enum content_location location;
    TRY(content_locate(publisher->content, version.id, &location));
    if (!place || sources[location] > furthest)
        return NULL;
    TRY(restore_copy(publisher, place, &version, &done));
    *ino = done ? place->ino : 0;
    return NULL;
}
