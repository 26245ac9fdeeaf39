/* Judges a volume's status as a Nagios plugin does. Pure functions of what volume_status gives. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* The values are the plugin's exit statuses. */
enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_CRITICAL, VERDICT_UNKNOWN };

/* The ages from which a backlog or an outage counts. */
struct limits {
    int64_t warning, critical;
};

enum verdict verdict_of(json_t *status, const struct limits *limits);
char *verdict_words(const char *path, json_t *status);
char *verdict_figures(json_t *status, const struct limits *limits);

/* Why not everything is on the store, or NULL if it is and the store works. */
char *backlog_cause(json_t *status);
