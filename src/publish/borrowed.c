#include "publish/borrowed.h"

#include "base/scope.h"
#include "content/layout.h"
#include "journal/events.h"
#include "journal/notices.h"
#include "journal/tree.h"

static bool has_unpublished_name(struct journal *journal, bool record_links, int64_t ino)
{
    g_autoptr(GPtrArray) names = entries_of(journal, ino);
    unsigned placed = 0;
    FOR_EACH(struct entry, entry, names) {
        g_autofree char *parent = tree_stored_path(journal, entry->parent);
        g_autofree char *path = path_join(parent ?: "", entry_stored_name(entry));
        g_autoptr(place_t) place = place_get(journal, path);
        placed += place && place->ino == ino;
    }
    return placed < (record_links ? MIN(names->len, 1) : names->len);
}

static bool lies_only_under_real_names(struct journal *journal, int64_t id)
{
    struct version version;
    if (!version_get(journal, id, &version) || version.home != HOME_STORE)
        return false;
    g_autoptr(GPtrArray) places = places_of_version(journal, id);
    FOR_EACH(struct place, place, places)
        if (path_is_hidden(place->path))
            return false;
    return true;
}

static bool borrows(struct journal *journal, struct content *content, const struct node *node)
{
    g_autoptr(GArray) layout = content_resolve(content, node->version, 0, node->size);
    for (unsigned i = 0; layout && i < layout->len; i++)
        if (lies_only_under_real_names(journal, layout_at(layout, i)->source))
            return true;
    return false;
}

struct error *borrowed_find(const struct publish_parts *parts, int64_t ino,
                            struct borrowed *borrowed)
{
    struct journal *journal = parts->journal;
    struct node node;
    journal_enter(journal);
    bool at_risk = node_get(journal, ino, &node) && !node.tx &&
                   has_unpublished_name(journal, parts->options->record_links, ino) &&
                   borrows(journal, parts->content, &node);
    *borrowed = (struct borrowed){ino, at_risk ? node.version : 0, event_last(journal)};
    return journal_leave(journal, NULL);
}

struct error *borrowed_check(struct journal *journal, const struct borrowed *borrowed)
{
    struct node node;
    g_autofree char *lost = NULL;
    journal_enter(journal);
    if (!node_get(journal, borrowed->ino, &node) || !node.nlink ||
        node.version != borrowed->version)
        lost = notice_of_loss(journal, borrowed->event);
    return journal_leave(
        journal,
        lost ? error_new(ERROR_PERMANENT, "fsync: its content was changed or deleted on the store")
             : NULL);
}
