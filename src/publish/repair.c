/* Puts a file back that the store has lost or spoiled. The mirror forgets it, so the next commit
 * uploads it, and keeps whatever it finds under the name as a conflict. */
#include "publish/internal.h"

static struct error *read_all(struct content *content, const struct version *version)
{
    g_autofree char *block = g_malloc(BLOCK_SIZE);
    for (int64_t at = 0; at < version->size; at += BLOCK_SIZE)
        TRY(content_read(content, version->id, block, MIN(BLOCK_SIZE, version->size - at), at));
    return NULL;
}

/* With the journal's lock. Gives the place if a name in the tree still shows its content. */
static struct place *find_shown(struct journal *journal, const char *path, struct version *version)
{
    struct node node;
    g_autoptr(place_t) place = place_get(journal, path);
    bool shown = place && node_get(journal, place->ino, &node) && node.nlink > 0 &&
                 node.version == place->version && version_get(journal, node.version, version);
    return shown && *version->sha256.hex ? g_steal_pointer(&place) : NULL;
}

static void set_refused(struct journal *journal, const struct place *place, bool refused)
{
    version_set_refused(journal, place->version, refused);
    tree_announce(journal, place->ino, NULL);
}

static void forget(struct journal *journal, const struct place *place,
                   const struct version *version)
{
    g_autofree char *path = tree_path(journal, place->ino),
                    *absolute = g_strconcat("/", path, NULL);
    place_set_busy(journal, place->path, true);
    place_remove(journal, place->path);
    place_set_busy(journal, place->path, false);
    dirty_mark(journal, place->ino);
    event_add(journal, &(struct event){.op = "repair",
                                       .path = absolute,
                                       .ino = place->ino,
                                       .version = version->id,
                                       .size = version->size,
                                       .sha256 = version->sha256.hex});
}

struct error *publisher_repair(struct publisher *publisher, const char *path, int64_t *ino)
{
    struct journal *journal = publisher->journal;
    struct version version = {0}, now = {0};
    *ino = 0;
    journal_enter(journal);
    g_autoptr(place_t) place = find_shown(journal, path, &version);
    if (place && version.refused)
        set_refused(journal, place, false);
    TRY(journal_leave(journal, NULL));
    if (!place)
        return NULL;
    AUTO_ERROR *unreadable = read_all(publisher->content, &version);
    journal_enter(journal);
    /* A running commit has planned with the place. */
    while (publisher->committing && !unreadable)
        journal_wait(journal, &publisher->answered, NEVER);
    g_autoptr(place_t) still = unreadable ? NULL : find_shown(journal, path, &now);
    if (still && now.id == version.id) {
        forget(journal, still, &version);
        *ino = still->ino;
    } else if (version.refused) {
        set_refused(journal, place, true);
    }
    return journal_leave(
        journal, error_is(unreadable, ERROR_RETRYABLE) ? g_steal_pointer(&unreadable) : NULL);
}
