#include "control/queries.h"

#include "ops/message.h"
#include "ops/trees.h"

static struct error *answer_log(const struct history *history, const char *path, json_t *query,
                                json_t *reply)
{
    g_autofree char *command = text_in(query, "program"), *op = text_in(query, "event"),
                    *sha256 = text_in(query, "sha256"), *rooted = g_strconcat("/", path, NULL);
    struct event_filter filter = {.after = number_in(query, "after"),
                                  .since = number_in(query, "since"),
                                  .until = number_in(query, "until"),
                                  .uid = number_in(query, "uid"),
                                  .command = command,
                                  .op = op,
                                  .sha256 = sha256,
                                  .path = rooted};
    int64_t searched = number_in(query, "searched");
    TRY(history_log(history, filter, &searched));
    field_put_number(reply, "searched", searched);
    return NULL;
}

struct error *query_answer(const struct history *history, json_t *query, json_t *reply)
{
    g_autofree char *what = text_in(query, "what") ?: g_strdup(""), *path = text_in(query, "path"),
                    *at = text_in(query, "at"), *until = text_in(query, "to");
    if (g_str_equal(what, "snapshots"))
        return history_snapshots(history);
    if (g_str_equal(what, "report"))
        return history_report(history, MAX(number_in(query, "events"), 0), reply);
    if (g_str_equal(what, "show") && json_object_get(query, "commit")) {
        g_autofree char *commit = text_in(query, "commit");
        return history_show(history, commit ? commit : "", reply);
    }

    if (path && g_str_equal(what, "log"))
        return answer_log(history, path, query, reply);
    if (path && g_str_equal(what, "manifest"))
        return tree_manifest(history, path, at, flag_in(query, "stored"));
    if (path && at && until && g_str_equal(what, "diff"))
        return tree_diff(history, path, at, until);
    return error_new(ERROR_USAGE, "that is no question about history");
}
