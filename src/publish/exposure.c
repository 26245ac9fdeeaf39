/* Files whose bytes lie only under another name on the store, where an outside writer may replace
 * them without knowing: a rename, a link or a shared copy that is not published yet. */
#include "content/layout.h"
#include "publish/internal.h"

static bool has_unpublished_name(struct publisher *publisher, int64_t ino)
{
    g_autoptr(GPtrArray) names = entries_of(publisher->journal, ino);
    unsigned placed = 0;
    FOR_EACH(struct entry, entry, names) {
        g_autofree char *parent = tree_stored_path(publisher->journal, entry->parent);
        g_autofree char *path = path_join(parent ?: "", entry_stored_name(entry));
        g_autoptr(place_t) place = place_get(publisher->journal, path);
        placed += place && place->ino == ino;
    }
    return placed < (publisher->options.record_links ? MIN(names->len, 1) : names->len);
}

static bool lies_only_under_real_names(struct journal *journal, int64_t id)
{
    struct version version;
    if (!version_get(journal, id, &version) || version.home != HOME_STORE)
        return false;
    g_autoptr(GPtrArray) places = places_of_version(journal, id);
    FOR_EACH(struct place, place, places)
        if (path_within(place->path, STORE_META))
            return false;
    return true;
}

static bool borrows(struct publisher *publisher, const struct node *node)
{
    g_autoptr(GArray) layout = content_resolve(publisher->content, node->version, 0, node->size);
    for (unsigned i = 0; layout && i < layout->len; i++)
        if (lies_only_under_real_names(publisher->journal, layout_at(layout, i)->source))
            return true;
    return false;
}

struct error *publisher_find_exposure(struct publisher *publisher, int64_t ino,
                                      struct exposure *exposure)
{
    struct node node;
    journal_enter(publisher->journal);
    bool exposed = node_get(publisher->journal, ino, &node) && !node.tx && !publisher->problem &&
                   has_unpublished_name(publisher, ino) && borrows(publisher, &node);
    *exposure = (struct exposure){ino, exposed ? node.version : 0, event_last(publisher->journal)};
    return journal_leave(publisher->journal, NULL);
}

static void note_loss(void *lost, const struct event *event)
{
    *(bool *)lost |= g_str_equal(event->op, "lost");
}

struct error *publisher_check_exposure(struct publisher *publisher, const struct exposure *exposure)
{
    struct node node;
    bool lost = false;
    journal_enter(publisher->journal);
    if (!node_get(publisher->journal, exposure->ino, &node) || !node.nlink ||
        node.version != exposure->version)
        notices_visit(publisher->journal, exposure->event, -1, note_loss, &lost);
    return journal_leave(
        publisher->journal,
        lost ? error_new(ERROR_PERMANENT, "fsync: its content was changed or deleted on the store")
             : NULL);
}
