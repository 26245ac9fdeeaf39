#include "ops/refresh.h"

#include "adopt/spot_check.h"
#include "journal/clones.h"
#include "tree/permissions.h"

static struct error *find_child(const struct task *task, const char *name, bool is_last, bool fresh,
                                struct reached *end)
{
    struct tree *tree = task->fs->tree;
    TRY(tree_read_child(tree, end->parent, name, &end->node));
    if (!fresh)
        TRY(listings_visit(task->listings, end->parent));
    else if ((is_last || !S_ISDIR(end->node.mode) || !end->node.ino) &&
             !spot_check_agrees(listings_adopter(task->listings), end->parent, name))
        TRY(listings_renew(task->listings, &end->parent, 1));
    return tree_read_child(tree, end->parent, name, &end->node);
}

static struct error *follow(const struct task *task, const char *path, bool fresh,
                            struct reached *end)
{
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    *end = (struct reached){0};
    TRY(tree_read_node(task->fs->tree, ROOT_INO, &end->node));
    for (char **name = names; *name && end->node.ino; name++) {
        if (!S_ISDIR(end->node.mode))
            return error_new(ERROR_NOT_DIRECTORY, "/%s: %s is %s", path, name[-1],
                             S_ISLNK(end->node.mode)
                                 ? "a symbolic link: name the directory that it leads to"
                                 : "no directory");
        end->parent = end->node.ino;
        TRY(find_child(task, *name, !name[1], fresh, end));
    }
    return NULL;
}

/* A guest must not even learn that a name in a closed directory is missing. */
struct error *reach_path(const struct task *task, const char *path, bool fresh, struct reached *end)
{
    struct error *error = follow(task, path, fresh, end);
    if (!task->guest)
        return error;
    struct journal *journal = tree_enter_to_read(task->fs->tree);
    return error_first(journal_leave(journal, check_way(journal, task->guest, path, WAY_TO_LOOK)),
                       error);
}

static struct error *find_subdirectories(const struct task *task, const GArray *level,
                                         bool unvisited, GArray *next)
{
    for (unsigned i = 0; i < level->len; i++) {
        struct journal *journal = tree_enter_to_read(task->fs->tree);
        for (int listed = !unvisited; listed <= 1; listed++) {
            g_autoptr(GArray) found =
                tree_subdirectories(journal, g_array_index(level, int64_t, i), listed);
            for (unsigned j = 0; j < found->len; j++)
                if (g_array_index(found, int64_t, j) != CLONES_INO)
                    g_array_append_val(next, g_array_index(found, int64_t, j));
        }
        TRY(journal_leave(journal, NULL));
    }
    return NULL;
}

static struct error *renew_levels(const struct task *task, const GArray *level, int depth,
                                  bool unvisited)
{
    g_autoptr(GArray) next = g_array_new(FALSE, FALSE, sizeof(int64_t));
    if (depth == 0 || level->len == 0)
        return NULL;
    TRY(listings_renew(task->listings, (const int64_t *)level->data, level->len));
    TRY(find_subdirectories(task, level, unvisited, next));
    return renew_levels(task, next, depth - 1, unvisited);
}

struct error *refresh_tree(const struct task *task, const char *path, int depth, bool unvisited,
                           struct reached *end)
{
    g_autoptr(GArray) top = g_array_new(FALSE, FALSE, sizeof(int64_t));
    if (task->read_only)
        TRY(remote_catch_up(task->remote, false));
    TRY(reach_path(task, path, true, end));
    if (end->node.ino && S_ISDIR(end->node.mode))
        g_array_append_val(top, end->node.ino);
    return views_censor(task->views, renew_levels(task, top, depth, unvisited));
}
