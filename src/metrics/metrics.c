#include "metrics/metrics.h"

#include <glib.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"

static const struct metric {
    const char *name;
    const char *group, *key; /* in the status; an object there gives one sample for each member */
    const char *help;
} metrics[] = {
    {"published", NULL, "published", "1 if the store has everything"},
    {"commit", NULL, "commit", "The newest commit that is done"},
    {"writing", NULL, "writing", "Open files whose new bytes are not sealed"},
    {"backlog_changes", "backlog", "inodes", "Inodes whose changes are not on the store"},
    {"backlog_files", "backlog", "files", "Files to upload"},
    {"backlog_bytes", "backlog", "bytes", "Bytes to upload"},
    {"backlog_age_seconds", "backlog", "age", "Age of the oldest change that is not on the store"},
    {"parked", "backlog", "parked", "Files whose steps the store has refused"},
    {"problem", NULL, "problem", "1 while the store cannot be reached or written"},
    {"problem_age_seconds", NULL, "problem_age", "How long that has been so"},
    {"refused", NULL, "refused", "1 if the problem will not go away by itself"},
    {"recent_notices", NULL, "recent_notices",
     "Conflicts, losses, damage and set-aside writes in a day"},
    {"errors_total", NULL, "errors", "Warnings and errors that the daemon has logged"},
    {"requests_total", NULL, "requests", "Requests to the store"},
    {"sent_bytes_total", NULL, "bytes_sent", "Content that commits have uploaded"},
    {"bwlimit_bytes_per_second", "settings", "bwlimit", "The limit of uploads, or 0"},
    {"cache_used_bytes", "cache", "used", "Local content"},
    {"cache_unpublished_bytes", "cache", "unpublished", "Local content that the store lacks"},
    {"cache_limit_bytes", "cache", "limit", "The limit of local content"},
};

static char *label_for(const char *mountpoint)
{
    g_autofree char *printable = text_printable(mountpoint);
    GString *label = g_string_new(printable);
    g_string_replace(label, "\\", "\\\\", 0);
    g_string_replace(label, "\"", "\\\"", 0);
    g_string_prepend(label, "mountpoint=\"");
    return g_string_free(g_string_append_c(label, '"'), FALSE);
}

static void add_heading(GString *text, const char *name, const char *help)
{
    g_string_append_printf(text, "# HELP stagefs_%s %s.\n# TYPE stagefs_%s %s\n", name, help, name,
                           g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

static void add_sample(GString *text, const char *name, const char *labels, int64_t value)
{
    g_string_append_printf(text, "stagefs_%s{%s} %" PRId64 "\n", name, labels, value);
}

static void add_metric(GString *text, const struct metric *metric, const char *label,
                       json_t *status)
{
    json_t *value = json_object_get(metric->group ? json_object_get(status, metric->group) : status,
                                    metric->key);
    add_heading(text, metric->name, metric->help);
    if (!json_is_object(value))
        add_sample(text, metric->name, label,
                   json_is_true(value) || json_is_string(value) ? 1 : json_integer_value(value));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        g_autofree char *labels =
            g_strdup_printf("%s,kind=\"%s\"", label, json_object_iter_key(at));
        add_sample(text, metric->name, labels, json_integer_value(json_object_iter_value(at)));
    }
}

char *metrics_text(const char *mountpoint, json_t *status)
{
    GString *text = g_string_new(NULL);
    g_autofree char *label = label_for(mountpoint);
    add_heading(text, "up", "1 while the volume is mounted and has a status");
    add_sample(text, "up", label, status != NULL);
    add_heading(text, "updated_timestamp_seconds", "When these figures were taken");
    add_sample(text, "updated_timestamp_seconds", label, clock_wall() / SECOND);
    for (size_t i = 0; status && i < G_N_ELEMENTS(metrics); i++)
        add_metric(text, &metrics[i], label, status);
    return g_string_free(text, FALSE);
}
