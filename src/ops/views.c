#include "ops/views.h"

#include "base/path.h"
#include "base/scope.h"
#include "journal/clones.h"

bool views_show(const GPtrArray *views, const char *path)
{
    if (!views)
        return true;
    FOR_EACH(char, view, views)
        if (path && path_within(path + (*path == '/'), view))
            return true;
    return false;
}

struct error *views_of(struct journal *journal, const GPtrArray *directories, GPtrArray **views)
{
    if (views_show(directories, ""))
        return NULL;
    *views = g_ptr_array_new_with_free_func(g_free);
    FOR_EACH(char, directory, directories)
        g_ptr_array_add(*views, g_strdup(directory));
    if (directories->len == 0)
        return NULL;
    journal_enter(journal);
    g_autoptr(GArray) ids = clone_ids(journal);
    for (unsigned i = 0; i < ids->len; i++) {
        struct clone clone;
        if (clone_get(journal, g_array_index(ids, int64_t, i), &clone) &&
            views_show(directories, clone.path))
            g_ptr_array_add(*views, clone_location(clone.id));
        g_free(clone.path);
    }
    return journal_leave(journal, NULL);
}

struct error *views_censor(const GPtrArray *views, struct error *error)
{
    return views ? error_reword(error, "not everything is on the store; the mount's owner can see "
                                       "why, where the whole mount is in sight")
                 : error;
}
