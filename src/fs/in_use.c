#include "fs/in_use.h"

#define RELEASE_TRIES 6

struct error *error_open_for_writing(const char *path)
{
    return error_new(ERROR_OPEN_FOR_WRITING,
                     "/%s is open for writing: try again once its writer has closed it", path);
}

struct error *change_once_closed(struct fs *fs, struct error *(*change)(void *, struct needs *),
                                 void *context)
{
    for (unsigned tries = 1;; tries++) {
        AUTO_ERROR *error = change_atomically(fs, change, context);
        if (!error_is(error, ERROR_OPEN_FOR_WRITING) || tries == RELEASE_TRIES)
            return g_steal_pointer(&error);
        g_usleep(5000U << tries);
    }
}

struct error *check_no_run_below(struct fs *fs, const struct node *node)
{
    g_autoptr(GArray) ids = S_ISDIR(node->mode) ? clone_ids(fs->journal) : NULL;
    for (unsigned i = 0; ids && i < ids->len; i++) {
        struct clone clone;
        struct clone_origin first;
        clone_get(fs->journal, g_array_index(ids, int64_t, i), &clone);
        g_autofree char *path = clone.path;
        if (clone.temporary && clone_origin_get(fs->journal, clone.root, &first) &&
            lies_below(fs, first.origin, node->ino))
            return error_new(ERROR_IN_USE,
                             "stagefs run is at work in /%s: try again once it has ended", path);
    }
    return NULL;
}
