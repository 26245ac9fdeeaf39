/* One-line messages, on standard error or in the system log. */
#pragma once

#include <syslog.h>

#include "base/error.h"

void log_to_syslog(void);

/* Drops messages that are less urgent than level. The default is LOG_NOTICE. */
void log_set_level(int level);

void log_say(int level, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Logs and frees an error that nobody can act on. NULL is fine. */
void log_error(int level, struct error *error);
