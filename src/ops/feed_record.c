/* Steps say what leaves and reaches each name on the store. They do not show the files below a
 * directory that moves, links that are only recorded, true spellings, outside changes, or what has
 * left a full store early. So the events must prove that none of these is involved. */
#include "ops/feed_record.h"

#include "base/scope.h"

struct evidence {
    GHashTable *paths;   /* that events name, without their first slash */
    GHashTable *births;  /* the inodes that events make */
    GHashTable *unlinks; /* an inode to how many names it has lost */
    GHashTable *nodes;   /* an inode to its struct record_node */
    GHashTable *hashes;  /* a version to its SHA-256 */
    GTree *changes;      /* a path to its struct change */
};

struct change {
    const struct place *before, *after; /* NULL for no file */
};

static bool take_event(const struct evidence *evidence, const struct event *event)
{
    static const char *const makers[] = {"create", "mkdir", "symlink", "mknod", NULL};
    static const char *const harmless[] = {"checkpoint", "prune", NULL};
    const char *paths[] = {event->path, event->to};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        if (paths[i] && *paths[i] == '/')
            g_hash_table_add(evidence->paths, (char *)paths[i] + 1);
    if (g_strv_contains(makers, event->op))
        g_hash_table_add(evidence->births, KEY(event->ino));
    if (g_str_equal(event->op, "unlink")) {
        size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(evidence->unlinks, KEY(event->ino)));
        g_hash_table_insert(evidence->unlinks, KEY(event->ino), KEY(count + 1));
    }
    return event->has_actor ? !g_str_equal(event->op, "link")
                            : g_strv_contains(harmless, event->op);
}

static bool has_one_plain_name(const struct record_node *item)
{
    return !item->more_names && item->names->len == 1 &&
           !((struct entry *)item->names->pdata[0])->alias;
}

/* It is new, or has had one name, under which earlier records have it too. */
static bool take_node(const struct evidence *evidence, struct record_node *item)
{
    int64_t ino = item->node.ino;
    size_t unlinks = GPOINTER_TO_SIZE(g_hash_table_lookup(evidence->unlinks, KEY(ino)));
    const struct place *place = item->places->len == 1 ? item->places->pdata[0] : NULL;
    g_hash_table_insert(evidence->nodes, KEY(ino), item);
    if (ino == ROOT_INO)
        return true;
    if (!item->gone && !has_one_plain_name(item))
        return false;
    if (item->places->len == 0)
        return g_hash_table_contains(evidence->births, KEY(ino));
    if (!place || path_is_hidden(place->path))
        return false;
    return place->kind == PLACE_DIRECTORY ||
           (place->version < FIRST_FOUND_ID && unlinks == (item->gone ? 1 : 0));
}

/* Only the first step at a path knows what was there before the commit. */
static void note_change(const struct evidence *evidence, const char *path, struct change change)
{
    struct change *known = g_tree_lookup(evidence->changes, path);
    if (known)
        known->after = change.after;
    else if (!path_is_hidden(path))
        g_tree_insert(evidence->changes, (char *)path, g_memdup2(&change, sizeof change));
}

static bool is_accounted_for(const struct evidence *evidence, const struct place *place)
{
    return !place || path_is_hidden(place->path) ||
           (place->kind == PLACE_FILE && g_hash_table_contains(evidence->nodes, KEY(place->ino)));
}

static bool take_step(const struct evidence *evidence, const struct step *step)
{
    const struct place *from = step->from;
    if (step->outcome != STEP_DONE)
        return false;
    if (step->op == STEP_MKDIR)
        return g_hash_table_contains(evidence->births, KEY(step->ino));
    if (from->kind == PLACE_DIRECTORY) {
        const struct record_node *item = g_hash_table_lookup(evidence->nodes, KEY(from->ino));
        return step->op == STEP_DELETE && item && item->gone;
    }
    if (step->op != STEP_RELABEL && step->op != STEP_COPY)
        note_change(evidence, from->path, (struct change){.before = from});
    if (step->op != STEP_RELABEL && step->op != STEP_DELETE)
        note_change(evidence, step->to, (struct change){step->replaces, from});
    return is_accounted_for(evidence, from) && is_accounted_for(evidence, step->replaces);
}

static bool take_record(const struct evidence *evidence, const struct record *record)
{
    FOR_EACH(struct event, event, record->events)
        if (!take_event(evidence, event))
            return false;
    FOR_EACH(struct record_node, item, record->nodes)
        if (!take_node(evidence, item))
            return false;
    FOR_EACH(struct step, step, record->steps)
        if (!take_step(evidence, step))
            return false;
    FOR_EACH(struct record_version, item, record->versions)
        if (*item->version.sha256.hex)
            g_hash_table_insert(evidence->hashes, KEY(item->version.id), item->version.sha256.hex);
    return true;
}

static bool is_no_change(const struct change *change)
{
    return (change->before ? change->before->version : 0) ==
           (change->after ? change->after->version : 0);
}

/* The record lacks the hash of what is replaced, so only another size proves other content. */
static bool are_changes_sure(const struct evidence *evidence)
{
    for (GTreeNode *node = g_tree_node_first(evidence->changes); node;
         node = g_tree_node_next(node)) {
        const struct change *change = g_tree_node_value(node);
        const struct place *before = change->before, *after = change->after;
        if (!is_no_change(change) &&
            (!g_hash_table_contains(evidence->paths, g_tree_node_key(node)) ||
             (after && !g_hash_table_contains(evidence->hashes, KEY(after->version))) ||
             (after && before && after->size == before->size)))
            return false;
    }
    return true;
}

static struct fed_line line_of(const struct evidence *evidence, const struct change *change)
{
    if (!change->after)
        return (struct fed_line){.change = "removed"};
    return (struct fed_line){
        .change = change->before ? "changed" : "added",
        .size = change->after->size,
        .sha256 = g_hash_table_lookup(evidence->hashes, KEY(change->after->version))};
}

static int by_path(const void *a, const void *b, G_GNUC_UNUSED void *nothing)
{
    return g_strcmp0(a, b);
}

bool feed_record_visit(const struct record *record, void (*visit)(void *, const struct fed_line *),
                       void *context)
{
    g_autoptr(GHashTable)
        paths = g_hash_table_new(g_str_hash, g_str_equal),
        births = g_hash_table_new(NULL, NULL), unlinks = g_hash_table_new(NULL, NULL),
        nodes = g_hash_table_new(NULL, NULL), hashes = g_hash_table_new(NULL, NULL);
    g_autoptr(GTree) changes = g_tree_new_full(by_path, NULL, NULL, g_free);
    struct evidence evidence = {paths, births, unlinks, nodes, hashes, changes};
    if (record->nodes->len + record->steps->len == 0)
        return true;
    if (!take_record(&evidence, record) || !are_changes_sure(&evidence))
        return false;
    for (int stays = 0; stays <= 1; stays++)
        for (GTreeNode *node = g_tree_node_first(changes); node; node = g_tree_node_next(node)) {
            const struct change *change = g_tree_node_value(node);
            if (is_no_change(change) || (change->after != NULL) != stays)
                continue;
            g_autofree char *path = g_strconcat("/", (char *)g_tree_node_key(node), NULL);
            struct fed_line line = line_of(&evidence, change);
            line.commit = record->head.number;
            line.path = path;
            visit(context, &line);
        }
    return true;
}
