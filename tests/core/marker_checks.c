/* G5: what a direct reader may conclude from the markers on the store, at any moment. */
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "tests/core/world.h"

enum kind { PLAIN, FLAG, OWN, INDEX };

/* The names of the tests that can be markers. */
static enum kind kind_by_name(const char *path, const char **scope)
{
    const char *name = path_name(path), *above = *scope = path_above(path);
    if (g_str_equal(path_name(above), INDEXES) && !name[strspn(name, "0123456789abcdef")]) {
        *scope = path_above(above);
        return INDEX;
    }
    return g_str_equal(name, MARKER)                               ? FLAG
           : g_str_equal(name, "InRelease")                        ? INDEX
           : g_str_equal(name, OWN_MARKER) && world.has_own_marker ? OWN
                                                                   : PLAIN;
}

bool is_marker(const char *path)
{
    const char *scope;
    return kind_by_name(path, &scope) != PLAIN;
}

/* Those that the store has had with a tag, so that no direct reader has known them. */
static GHashTable *disguised_markers(void)
{
    static GHashTable *paths;
    return paths = paths ?: g_hash_table_new(g_str_hash, g_str_equal);
}

void markers_note_spelling(const char *path, const char *key)
{
    if (!g_str_equal(path, key) && is_marker(path) && !is_marker(key))
        g_hash_table_add(disguised_markers(), (char *)path);
}

static enum kind kind_of(const char *path, const char **scope)
{
    enum kind kind = kind_by_name(path, scope);
    return kind && g_hash_table_contains(disguised_markers(), path) ? PLAIN : kind;
}

static const struct model_tree *tree_at(unsigned index)
{
    return world.history->pdata[index];
}

/* The first tree that has this content there, or the length of the history. */
static unsigned first_with(const char *path, GBytes *data)
{
    unsigned index = 0;
    while (index < world.history->len && file_in(tree_at(index), path) != data)
        index++;
    return index;
}

static bool is_same(const struct name *first, const struct name *second)
{
    return first && second && first->inode == second->inode && first->seal == second->seal;
}

/* The first tree in which the name or a directory above it is not as in the one at `since`. */
static unsigned end_of(const char *path, unsigned since)
{
    unsigned end = since + 1, limit = *path ? end_of(path_above(path), since) : world.history->len;
    while (end < limit &&
           (!*path || is_same(model_find(tree_at(since), path), model_find(tree_at(end), path))))
        end++;
    return end;
}

static bool is_untouched(const char *path, unsigned since)
{
    return end_of(path, since) == world.history->len;
}

/* Whether another name gets this content, or has had it. Its steps then depend on that one's. */
static bool travels(const struct name *file)
{
    FOR_EACH(struct model_tree, tree, world.history)
        EACH_NAME(name, tree)
            if (name->data == file->data && name->path != file->path)
                return true;
    return false;
}

static bool comes_back(const struct name *file, unsigned since)
{
    for (unsigned i = since; i < world.history->len; i++)
        if (file_in(tree_at(i), file->path) == file->data)
            return true;
    return false;
}

/* Refused changes go with a lost state. A marker that is older than those may then move without
 * them. */
static bool may_outlive_parked(const struct name *marker)
{
    const struct name *oldest = model_find_inode(tree_at(0), marker->inode);
    return world.stops && world.may_have_parked && oldest && oldest->data == marker->data &&
           is_marker(oldest->path);
}

/* An index that is published moves along with its scope, which has all that it names. */
static bool may_ride_along(const struct name *marker, const char *scope, unsigned since)
{
    const struct name *directory = model_find(tree_at(since), scope);
    return directory && travels(marker) && model_find_inode(tree_at(since - 1), directory->inode) &&
           !is_same(directory, model_find(tree_at(since - 1), scope)) &&
           !memory_server_has(world.server, MEMORY_OBJECTS);
}

/* Of two published markers that are moved together, the one that was written first. Their
 * times decide, and an outside writer's comes from the store's clock. */
static bool is_older(const struct name *name, const struct name *marker)
{
    if (memory_server_has(world.server, MEMORY_CLOCK_BEHIND) &&
        g_hash_table_contains(world.theirs, marker->data))
        return false;
    const struct name *first = model_find_inode(tree_at(0), name->inode),
                      *second = model_find_inode(tree_at(0), marker->inode);
    return world.history->len == 2 && first && second &&
           path_above(first->path) == path_above(second->path) &&
           path_above(name->path) == path_above(marker->path) && is_same(first, name) &&
           is_same(second, marker) && g_str_equal(path_name(first->path), path_name(name->path)) &&
           g_str_equal(path_name(second->path), path_name(marker->path)) && name->seal &&
           name->seal < marker->seal && !name->mtime && !marker->mtime &&
           memory_server_has(world.server, MEMORY_OBJECTS) && !world.has_found_directories;
}

/* Of two markers that came at once, one with a narrower scope is the earlier. */
static bool is_earlier(const struct name *name, const struct name *marker, const char *scope,
                       unsigned since)
{
    const char *own;
    if (kind_of(name->path, &own) == PLAIN)
        return name_stays(name->path, since);
    return is_untouched(name->path, since) &&
           (is_untouched(name->path, since - 1) || path_depth(own) > path_depth(scope) ||
            (own == scope && is_older(name, marker)));
}

static void check_arrival(const struct model_tree *files, const struct name *marker, unsigned since)
{
    const char *scope;
    enum kind kind = kind_of(marker->path, &scope);
    if (may_outlive_parked(marker) || (kind == INDEX && may_ride_along(marker, scope, since)))
        return;
    EACH_NAME(name, tree_at(since))
        REQUIRE(!S_ISREG(name->mode) || !path_within(name->path, scope) ||
                    file_in(files, name->path) == name->data || may_be_only_recorded(name) ||
                    !is_earlier(name, marker, scope, since),
                "G5: a marker is on the store before an earlier file: %s, %s", marker->path,
                name->path);
    bool is_renewed = end_of(scope, 0) <= since;
    EACH_NAME(old, tree_at(0))
        REQUIRE(!S_ISREG(old->mode) || !path_within(old->path, scope) ||
                    file_in(files, old->path) != old->data || !(kind == FLAG || is_renewed) ||
                    comes_back(old, since) || travels(old) || file_in(tree_at(since), old->path) ||
                    file_in(world_latest(), old->path),
                "G5: a new marker stands beside an old file: %s, %s", marker->path, old->path);
}

/* A flag that the program has removed is gone before its scope changes, and so is any marker of a
 * directory that has been replaced. */
static void check_old_marker(const struct model_tree *files, const struct name *marker)
{
    const char *scope;
    enum kind kind = kind_of(marker->path, &scope);
    unsigned end = end_of(marker->path, 0);
    if (end == world.history->len || comes_back(marker, end) || world.may_have_parked)
        return;
    bool is_replaced = end_of(scope, 0) == end && model_is_directory(tree_at(end), scope);
    if (!is_replaced && (kind != FLAG || file_in(tree_at(end), marker->path) || travels(marker)))
        return;
    EACH_NAME(file, files) {
        unsigned since = first_with(file->path, file->data);
        REQUIRE(!path_within(file->path, scope) || since < end || since == world.history->len ||
                    is_marker(file->path),
                "G5: an old marker stands beside a new file: %s, %s", marker->path, file->path);
    }
}

/* An old marker then stays until the last new one has come, which waits for replacements. */
static bool may_skip_marker(void)
{
    for (unsigned i = 1; i < world.history->len; i++)
        EACH_NAME(name, tree_at(i))
            if (is_marker(name->path) && !is_untouched(name->path, i) &&
                !is_same(name, model_find(tree_at(i - 1), name->path)))
                return true;
    return false;
}

/* A transaction that touches a marker gives it a new turn, as one that writes it does. */
static bool is_touched_by_transaction(const struct name *marker, unsigned since)
{
    for (unsigned i = since; i < world.history->len; i++) {
        const struct name *before = model_find(tree_at(i - 1), marker->path),
                          *after = model_find(tree_at(i), marker->path);
        if (is_made_by_transaction(tree_at(i)) && before && after && before->mtime != after->mtime)
            return true;
    }
    return false;
}

/* For a published file that has left the store, or has other content there. */
static void check_destruction(const struct model_tree *files, const struct name *old)
{
    unsigned end = end_of(old->path, 0);
    if (end == world.history->len || !is_untouched(path_above(old->path), 0) || travels(old) ||
        model_is_directory(world_latest(), old->path) || is_marker(old->path))
        return;
    const char *scope;
    EACH_NAME(marker, tree_at(end - 1)) {
        enum kind kind = S_ISREG(marker->mode) ? kind_of(marker->path, &scope) : PLAIN;
        REQUIRE(
            !kind || !path_within(old->path, scope) || (kind == FLAG && world.may_have_parked) ||
                file_in(files, marker->path) == marker->data ||
                !is_untouched(marker->path, end - 1) || may_be_only_recorded(marker) ||
                is_touched_by_transaction(marker, end),
            "G5: a file has gone before an earlier marker came: %s, %s", old->path, marker->path);
    }
    EACH_NAME(marker, tree_at(0))
        REQUIRE(!S_ISREG(marker->mode) || !kind_of(marker->path, &scope) ||
                    !path_within(old->path, scope) ||
                    file_in(files, marker->path) != marker->data ||
                    file_in(tree_at(end - 1), marker->path) || comes_back(marker, end) ||
                    file_in(world_latest(), marker->path) || travels(marker) ||
                    (file_in(world_latest(), old->path) && may_skip_marker()),
                "G5: a file has gone before a marker that was deleted first: %s, %s", old->path,
                marker->path);
}

/* Whether a content that it has had since gets another name, and so is gathered. */
static bool is_moved_aside(const char *path)
{
    FOR_EACH(struct model_tree, tree, world.history)
        if (travels(model_find(tree, path)))
            return true;
    return false;
}

/* The others leave for a transaction that replaces their scope's content. */
static void check_missing_marker(const struct name *marker)
{
    const char *scope;
    bool is_always_there = kind_of(marker->path, &scope) == INDEX;
    FOR_EACH(struct model_tree, tree, world.history)
        is_always_there &= file_in(tree, marker->path) != NULL;
    REQUIRE(!is_always_there || !is_untouched(path_above(marker->path), 0) ||
                is_moved_aside(marker->path) ||
                memory_server_has(world.server, MEMORY_NO_OVERWRITE),
            "G5: a marker that was only rewritten is missing: %s", marker->path);
}

void check_markers(const struct model_tree *files)
{
    EACH_NAME(file, files) {
        const char *scope;
        unsigned since =
            kind_of(file->path, &scope) ? first_with(file->path, file->data) : UINT_MAX;
        if (since == 0)
            check_old_marker(files, model_find(tree_at(0), file->path));
        else if (since < world.history->len)
            check_arrival(files, model_find(tree_at(since), file->path), since);
    }
    if (world.may_have_deleted_early)
        return;
    EACH_NAME(old, tree_at(0)) {
        if (!S_ISREG(old->mode) || file_in(files, old->path) == old->data ||
            may_be_only_recorded(old))
            continue;
        check_destruction(files, old);
        if (!file_in(files, old->path))
            check_missing_marker(old);
    }
}
