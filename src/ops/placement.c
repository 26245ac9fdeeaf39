#include "ops/placement.h"

#include <sys/stat.h>

#include "base/path.h"
#include "fs/batch.h"
#include "ops/views.h"

static struct error *were_public(struct journal *journal, struct journal *past, const char *path,
                                 bool *public)
{
    g_autoptr(GPtrArray) missing = g_ptr_array_new_with_free_func(g_free);
    journal_enter(journal);
    for (g_autofree char *above = g_strdup(path); path_pop(above) && !tree_resolve(journal, above);)
        g_ptr_array_add(missing, g_strdup(above));
    TRY(journal_leave(journal, NULL));
    *public = past || missing->len == 0;
    if (!past)
        return NULL;
    journal_enter(past);
    for (unsigned i = 0; i < missing->len; i++) {
        struct node node;
        *public &= node_get(past, tree_resolve(past, missing->pdata[i]), &node) &&
                   (node.mode & S_IROTH) && (node.mode & S_IXOTH);
    }
    return journal_leave(past, NULL);
}

struct error *place_restored(const struct task *task, const struct restore *restore, int64_t clone,
                             struct journal *past, int64_t *id)
{
    bool public = true;
    if (!restore->to)
        TRY(were_public(task->journal, past, restore->path, &public));
    char *target = (char *)(restore->to ? restore->to : restore->path);
    g_autofree char *location = clone_location(clone), *source = path_join(location, "item"),
                    *parent = path_parent(target), *path = g_strconcat("/", target, NULL);
    struct batch_item steps[] = {{.verb = BATCH_ABSENT, .path = target, .count = -1},
                                 {.verb = BATCH_MKDIR, .path = parent},
                                 {.verb = BATCH_RESTORE,
                                  .path = source,
                                  .to = target,
                                  .count = -1,
                                  .is_mounted = !views_show(task->views, parent)}};
    g_autoptr(GPtrArray) items = g_ptr_array_new();
    for (size_t i = restore->to ? 0 : 1; i < G_N_ELEMENTS(steps); i++)
        g_ptr_array_add(items, &steps[i]);
    struct batch batch = {.items = items,
                          .event = {.op = "restore", .path = path, .detail = restore->moment},
                          .umask = task->umask | (public ? 0 : S_IRWXG | S_IRWXO)};
    AUTO_OPERATION operation = {.kind = g_strdup("restore")};
    TRY(task_announce(task, &operation));
    TRY(fs_apply(task->fs, &task->actor, &batch, &operation));
    return task_conclude(task, &operation, id);
}
