#include "journal/notices.h"

#include "base/log.h"
#include "journal/backlog.h"
#include "journal/db.h"

/* In the shape of history's rows. */
#define SELECT_NOTICES                                                                             \
    "SELECT event, time, op, path, NULL, notices.ino, NULL, NULL, NULL, version, NULL, sha256, "   \
    "detail FROM notices LEFT JOIN replaced USING (event) "

void notice_put(struct journal *journal, const struct event *event)
{
    DB_RUN(journal, "INSERT INTO notices VALUES (?, ?, ?, ?, ?, ?)", INT(event->seq),
           INT(event->time), TEXT(event->op), TEXT(event->path), ID(event->ino),
           TEXT(event->detail));
}

void notice_add(struct journal *journal, const char *op, int64_t ino, const char *path,
                const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *absolute = g_strconcat("/", path, NULL);
    log_say(LOG_WARNING, "%s: %s: %s", op, absolute, detail);
    struct event event = {.op = op, .path = absolute, .ino = ino, .detail = detail};
    event_add(journal, &event);
    notice_put(journal, &event);
    commit_request(journal);
}

void notices_visit(struct journal *journal, int64_t after, int limit, event_visitor *visit,
                   void *context)
{
    events_visit_rows(journal,
                      DB_QUERY(journal,
                               "SELECT * FROM (" SELECT_NOTICES "WHERE event > ? "
                               "ORDER BY event DESC LIMIT ?) ORDER BY event",
                               INT(after), INT(limit)),
                      visit, context);
}

void rescue_notices_visit(struct journal *journal, int skipped, int limit, event_visitor *visit,
                          void *context)
{
    static const char query[] = SELECT_NOTICES
        "WHERE event IN (SELECT max(event) AS last FROM replaced JOIN notices USING (event) "
        "GROUP BY version, path "
        "HAVING last <= (SELECT event FROM notices ORDER BY event DESC LIMIT 1 OFFSET ?) "
        "ORDER BY last DESC LIMIT ?) ORDER BY event";
    events_visit_rows(journal, DB_QUERY(journal, query, INT(skipped), INT(limit)), visit, context);
}

char *notice_of_loss(struct journal *journal, int64_t after)
{
    return DB_TEXT(journal,
                   "SELECT path FROM notices WHERE event > ? AND op = 'lost' ORDER BY event",
                   INT(after));
}
