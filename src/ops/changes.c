#include "ops/changes.h"

#include "base/scope.h"
#include "ops/guests.h"

/* Tells a repeated batch from another under the same key, however its lines were spelled. */
static struct sha256 hash_items(const GPtrArray *items)
{
    g_autoptr(GString) text = g_string_new(NULL);
    FOR_EACH(struct batch_item, item, items)
        g_string_append_printf(text, "%d %d %s %s%c%s%c", item->verb, item->recursive,
                               item->sha256.hex, item->path, 0, item->to ? item->to : "", 0);
    return sha256_of(text->str, text->len);
}

static struct batch batch_of(const struct task *task, const struct change *change, const char *op,
                             const struct sha256 *hash)
{
    return (struct batch){.items = change->items,
                          .event = {.op = op,
                                    .detail = change->detail,
                                    .sha256 = g_str_equal(op, "apply") ? hash->hex : NULL},
                          .umask = task->umask,
                          .fresh = change->fresh,
                          .guest = task->guest,
                          .is_promotion = change->operation != 0};
}

struct error *change_apply(const struct task *task, const struct change *change, int64_t *id)
{
    const char *kind = change->kind ? change->kind : "apply";
    AUTO_OPERATION operation = {0};
    bool foreign = false;
    if (change->operation)
        TRY(operation_find_own(task, change->operation, NULL, &operation, &foreign));
    else
        operation = (struct operation){.kind = g_strdup(kind), .key = g_strdup(change->name)};
    if (change->operation && !operation.plan)
        return error_new(ERROR_USAGE, "only a promotion takes a batch");
    if (task->guest && (operation.last_event || operation_is_published(&operation)))
        return error_new(ERROR_USAGE, "that promotion has been applied already");
    if (foreign)
        return error_new(ERROR_NOT_PERMITTED, "only the user who has begun it can go on with it");
    TRY(task_announce(task, &operation));
    struct sha256 hash = hash_items(change->items);
    g_autofree char *path = g_strconcat("/", change->about, NULL);
    struct batch batch = batch_of(task, change, kind, &hash);
    batch.event.path = path;
    TRY(fs_apply(task->fs, &task->actor, &batch, &operation));
    return task_conclude(task, &operation, id);
}

struct error *change_find_merge(const struct task *task, int64_t clone, int64_t *id)
{
    AUTO_OPERATION operation = {0};
    TRY(error_ignore(operation_find_own(task, clone, NULL, &operation, &(bool){false}),
                     ERROR_NOT_FOUND));
    return g_strcmp0(operation.kind, "commit") == 0 ? task_conclude(task, &operation, id) : NULL;
}

struct error *change_merge(const struct task *task, int64_t clone, const struct change *change,
                           bool dry_run, json_t *changes, int64_t *id)
{
    AUTO_OPERATION operation = {.id = clone, .kind = g_strdup("commit")};
    g_autoptr(GPtrArray) differences = NULL;
    if (!dry_run)
        TRY(task_announce(task, &operation));
    struct sha256 hash = hash_items(change->items);
    /* Records carry a key only in an "apply". */
    struct batch batch = batch_of(task, change, change->detail ? "apply" : "commit", &hash);
    struct error *error =
        fs_merge(task->fs, &task->actor, clone, &batch, dry_run ? NULL : &operation, &differences);
    FOR_EACH(struct difference, difference, differences)
        if (dry_run || g_str_equal(difference->what, "conflict"))
            field_put_text(changes_add(changes, difference->what, difference->path), "to",
                           difference->to);
    return error || dry_run ? error : task_conclude(task, &operation, id);
}

void clone_describe(const struct clone *clone, json_t *object)
{
    field_put_number(object, "id", clone->id);
    put_packed(object, "{sI}", "uid", (json_int_t)clone->uid);
    put_time(object, "began", clone->began);
    field_put_text(object, "path", clone->path);
}

struct error *clones_list(const struct task *task, json_t *list)
{
    journal_enter(task->journal);
    g_autoptr(GArray) ids = clone_ids(task->journal);
    for (unsigned i = 0; i < ids->len; i++) {
        struct clone clone;
        if (clone_get(task->journal, g_array_index(ids, int64_t, i), &clone) &&
            views_show(task->views, clone.path) && (!task->guest || clone.uid == task->guest->uid))
            clone_describe(&clone, list_add(list));
        g_free(clone.path);
    }
    return journal_leave(task->journal, NULL);
}
