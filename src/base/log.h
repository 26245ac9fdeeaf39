/* One-line messages, on standard error or in the system log. Any thread may call. */
#pragma once

#include <syslog.h>

#include "base/error.h"

void log_to_syslog(void);

/* If standard error is systemd's journal, marks each line with its level. */
void log_detect_journal(void);

/* Drops messages that are less urgent than level. The default is LOG_NOTICE. */
void log_set_level(int level);

void log_say(int level, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Logs and frees an error that nobody can act on. NULL is fine. */
void log_error(int level, struct error *error);

/* How many messages of a level there have been, the dropped ones too. */
long long log_count(int level);
