/* A volume's status in Prometheus's text format. */
#pragma once

#include <jansson.h>

/* `status` is what volume_status gives, or NULL for a volume that is not mounted. */
char *metrics_text(const char *mountpoint, json_t *status);
