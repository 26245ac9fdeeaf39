#include "base/log.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

static atomic_bool use_syslog, mark_levels;
static atomic_llong counts[LOG_DEBUG + 1];
static atomic_int threshold = LOG_NOTICE;

void log_to_syslog(void)
{
    openlog("stagefs", LOG_PID, LOG_DAEMON);
    use_syslog = true;
}

void log_detect_journal(void)
{
    struct stat stream;
    if (fstat(STDERR_FILENO, &stream))
        return;
    g_autofree char *identity =
        g_strdup_printf("%ju:%ju", (uintmax_t)stream.st_dev, (uintmax_t)stream.st_ino);
    mark_levels = g_strcmp0(identity, g_getenv("JOURNAL_STREAM")) == 0;
}

long long log_count(int level)
{
    return counts[level];
}

void log_set_level(int level)
{
    threshold = level;
}

void log_say(int level, const char *format, ...)
{
    counts[LOG_PRI(level)]++;
    if (level > threshold)
        return;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *raw = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *line = text_printable(raw);
    if (use_syslog)
        syslog(level, "%s", line);
    else if (mark_levels)
        fprintf(stderr, "<%d>%s\n", level, line);
    else
        fprintf(stderr, "stagefs: %s\n", line);
}

void log_error(int level, struct error *error)
{
    if (error)
        log_say(level, "%s", error->message);
    error_free(error);
}
