#include "ops/obstacles.h"

#include "base/path.h"

static char *name_of(const struct task *task, const char *own)
{
    return own && views_show(task->views, own) ? g_strconcat("/", own, NULL) : g_strdup("it");
}

struct error *obstacle_behind_refused(const struct task *task, const char *own)
{
    g_autofree char *name = name_of(task, own);
    return error_new(ERROR_PERMANENT,
                     "%s waits for another file, which the store has refused: see stagefs status",
                     name);
}

struct error *obstacle_of_parked(const struct task *task, const struct parked *own)
{
    if (parked_reason(own) == PARKED_FOR_OTHERS)
        return obstacle_behind_refused(task, own->path);
    return views_censor(
        views_show(task->views, own->path) ? NULL : task->views,
        error_new(ERROR_PERMANENT, "the store refused /%s: %s", own->path, own->cause));
}

/* A server may repeat the name in its reply. */
static char *reply_without_name(const struct error *problem)
{
    g_autofree char *path = g_regex_escape_string(error_subject(problem), -1),
                    *name = g_regex_escape_string(path_name(error_subject(problem)), -1);
    g_autofree char *pattern =
        g_strdup_printf("(?<![\\w.-])([^\\s'\"]*/)?(%s|%s)(?![\\w-])", path, name);
    g_autoptr(GRegex) mention = *name ? g_regex_new(pattern, G_REGEX_RAW, 0, NULL) : NULL;
    const char *reply = error_root_cause(problem);
    return mention ? g_regex_replace_literal(mention, reply, -1, 0, "...", 0, NULL)
                   : g_strdup(reply);
}

char *obstacle_describe(const struct task *task, const char *own, const char *state,
                        const struct error *problem, bool shared)
{
    g_autofree char *name = name_of(task, own);
    const char *subject = problem ? error_subject(problem) : NULL;
    if (!problem)
        return g_strdup_printf("%s %s", name, state);
    if (task->views && !(shared && views_show(task->views, subject)))
        return g_strdup_printf("%s %s; the mount's owner can see why, where the whole mount is in "
                               "sight",
                               name, state);
    if (!subject || shared)
        return g_strdup_printf("%s %s: %s", name, state, problem->message);
    g_autofree char *reply = reply_without_name(problem);
    return g_strdup_printf("%s %s, since it waits behind another file, which fails with: %s", name,
                           state, reply);
}

void obstacle_fit_progress(const struct task *task, json_t *status, bool own_files)
{
    AUTO_ERROR *problem = own_files && !task->views ? publisher_problem(task->publisher) : NULL;
    g_autofree char *reply = problem && error_subject(problem) ? reply_without_name(problem) : NULL;
    put_readable(status, "problem", reply);
    field_put_number(status, "bytes_read_back", task->store->bytes_read_back);
}
