#include "ops/repair.h"

#include "base/log.h"

static struct error *check_published(struct journal *journal, int64_t ino, bool *published)
{
    struct node node;
    journal_enter(journal);
    *published = node_get(journal, ino, &node) && node.nlink > 0 &&
                 g_str_equal(backlog_state_of(journal, &node), "published");
    return journal_leave(journal, NULL);
}

static struct error *repair_from(const struct task *task, json_t *findings,
                                 enum repair_source source, int64_t *inodes)
{
    for (size_t i = 0; i < json_array_size(findings); i++) {
        g_autofree char *path = text_in(json_array_get(findings, i), "path");
        g_autofree char *what = text_in(json_array_get(findings, i), "what");
        TRY(task_check(task));
        if (!inodes[i] && path && g_strcmp0(what, "archived") != 0)
            TRY(publisher_repair(task->publisher, path, source, &inodes[i]));
    }
    return NULL;
}

/* These go first, before a download can evict them. Publishing frees the room of their copies. */
static struct error *repair_what_is_cached(const struct task *task, json_t *findings,
                                           int64_t *inodes)
{
    TRY(repair_from(task, findings, REPAIR_FROM_CACHE, inodes));
    TRY(repair_from(task, findings, REPAIR_FROM_BOTH, inodes));
    log_error(LOG_DEBUG, task_publish(task)); /* the last one, after the rest, gives the outcome */
    return content_sweep(task->content);
}

struct error *repair(const struct task *task, json_t *report)
{
    json_auto_t *findings = json_incref(json_object_get(report, "findings"));
    g_autofree int64_t *inodes = g_new0(int64_t, json_array_size(findings) + 1);
    content_guard_cache(task->content, true);
    struct error *error = repair_what_is_cached(task, findings, inodes);
    content_guard_cache(task->content, false);
    TRY(error);
    TRY(repair_from(task, findings, REPAIR_FROM_STORE, inodes));
    TRY(task_publish(task));
    put_packed(report, "{s[] s[]}", "findings", "repaired");
    for (size_t i = 0; i < json_array_size(findings); i++) {
        bool done;
        TRY(check_published(task->journal, inodes[i], &done));
        json_array_append(json_object_get(report, done ? "repaired" : "findings"),
                          json_array_get(findings, i));
    }
    return NULL;
}
