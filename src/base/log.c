#include "base/log.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/text.h"

static atomic_bool use_syslog;
static atomic_int threshold = LOG_NOTICE;

void log_to_syslog(void)
{
    openlog("stagefs", LOG_PID, LOG_DAEMON);
    use_syslog = true;
}

void log_set_level(int level)
{
    threshold = level;
}

void log_say(int level, const char *format, ...)
{
    if (level > threshold)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line = text_printable(raw);
    if (use_syslog)
        syslog(level, "%s", line);
    else
        fprintf(stderr, "stagefs: %s\n", line);
}

void log_error(int level, struct error *error)
{
    if (error)
        log_say(level, "%s", error->message);
    error_free(error);
}
