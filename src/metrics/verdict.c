#include "metrics/verdict.h"

#include <inttypes.h>

#include "base/text.h"
#include "ops/message.h"

char *backlog_cause(json_t *status)
{
    int64_t parked = number_in(json_object_get(status, "backlog"), "parked");
    if (json_is_string(json_object_get(status, "problem")))
        return text_in(status, "problem");
    if (flag_in(status, "published"))
        return NULL;
    if (parked > 0)
        return g_strdup_printf("%" PRId64 " parked, since the store refused them", parked);
    return g_strdup(number_in(json_object_get(status, "settings"), "bwlimit")
                        ? "publishing is under way, within bwlimit"
                        : "publishing is under way");
}

enum verdict verdict_of(json_t *status, const struct limits *limits)
{
    json_t *backlog = json_object_get(status, "backlog");
    bool behind = !flag_in(status, "published");
    bool failing = json_is_string(json_object_get(status, "problem"));
    int64_t age = MAX(number_in(backlog, "age"), number_in(status, "problem_age"));
    if (flag_in(status, "refused") || number_in(backlog, "parked") > 0 ||
        ((behind || failing) && age >= limits->critical / SECOND))
        return VERDICT_CRITICAL;
    return failing || (behind && age >= limits->warning / SECOND) ||
                   number_in(status, "recent_notices") > 0
               ? VERDICT_WARNING
               : VERDICT_OK;
}

char *verdict_words(const char *path, json_t *status)
{
    json_t *backlog = json_object_get(status, "backlog");
    g_autofree char *cause = backlog_cause(status), *size = text_size(number_in(backlog, "bytes"));
    g_autofree char *age = text_duration(number_in(backlog, "age") * SECOND);
    GString *line = g_string_new(path);
    if (flag_in(status, "published"))
        g_string_append(line, ": everything is on the store");
    else
        g_string_append_printf(line, ": %" PRId64 " changes (%s) have waited for up to %s",
                               number_in(backlog, "inodes"), size, age);
    if (cause)
        g_string_append_printf(line, "; %s", cause);
    if (number_in(status, "recent_notices") > 0)
        g_string_append_printf(line, "; %" PRId64 " notices in the last day, see stagefs status",
                               number_in(status, "recent_notices"));
    return g_string_free(line, FALSE);
}

char *verdict_figures(json_t *status, const struct limits *limits)
{
    json_t *backlog = json_object_get(status, "backlog"), *cache = json_object_get(status, "cache");
    return g_strdup_printf("age=%" PRId64 "s;%" PRId64 ";%" PRId64 " backlog=%" PRId64
                           "B parked=%" PRId64 " cache=%" PRId64 "B;;;0;%" PRId64,
                           number_in(backlog, "age"), limits->warning / SECOND,
                           limits->critical / SECOND, number_in(backlog, "bytes"),
                           number_in(backlog, "parked"), number_in(cache, "used"),
                           number_in(cache, "limit"));
}
