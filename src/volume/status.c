/* What a volume says about itself. */
#include <inttypes.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "base/text.h"
#include "format/lines.h"
#include "journal/attic.h"
#include "journal/backlog.h"
#include "journal/damage.h"
#include "journal/notices.h"
#include "journal/queue.h"
#include "journal/record.h"
#include "journal/rescues.h"
#include "ops/views.h"
#include "volume/volume.h"

#define MOST_LISTED 100
#define MOST_OLDER_RESCUES 1000
#define RECENT (86400 * SECOND)

static json_t *printable(const char *text)
{
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    g_autofree char *escaped = string ? NULL : text_printable(text);
    return string ? string : json_string(escaped);
}

static json_t *time_or_null(int64_t time)
{
    g_autofree char *text = time ? text_time(time) : NULL;
    return printable(text);
}

/* In seconds. A clock that was set back gives 0. */
static int64_t age_of(int64_t time)
{
    return time ? MAX(clock_wall() - time, 0) / SECOND : 0;
}

static void count_recent(void *count, const struct event *event)
{
    *(int64_t *)count += event->time > clock_wall() - RECENT;
}

static json_t *add_notice(json_t *notices, const struct event *event)
{
    return put_packed(list_add(notices), "{so so so so}", "op", printable(event->op), "time",
                      time_or_null(event->time), "path", printable(event->path), "detail",
                      printable(event->detail));
}

static bool is_printable(const char *text)
{
    g_autofree char *harmless = text_printable(text);
    return g_str_equal(harmless, text);
}

/* No quoting gets every byte through every shell on one line. A name that a terminal must not see
 * is left out, since `restore` takes a directory above it too. */
static char *quoted_location(const struct location *top, const char *path)
{
    static const char plain[] = G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "/._-";
    g_autofree char *inside = g_strdup(path + 1);
    while (!is_printable(inside))
        path_pop(inside);
    g_autofree char *location = location_of_path(top, inside);
    if (!location)
        return NULL;
    return location[strspn(location, plain)] ? g_shell_quote(location) : g_steal_pointer(&location);
}

/* The command that brings back what a killed writer has replaced, or NULL. */
static char *restore_command(const struct volume *volume, const struct sight *sight,
                             const struct event *event)
{
    struct location mountpoint = {.top = volume->config->mountpoint ?: "/", .top_inside = ""};
    struct journal *journal = volume->journal;
    struct node node;
    int64_t version = event->version ? rescued_version(journal, event) : 0;
    if (!version || volume->config->read_only || !event->path || event->path[0] != '/' ||
        (node_get(journal, tree_resolve(journal, event->path + 1), &node) &&
         node.version == version))
        return NULL;
    g_autofree char *location =
        quoted_location(sight->location ? sight->location : &mountpoint, event->path);
    return location ? g_strdup_printf("stagefs restore %s --event %" PRId64, location, event->seq)
                    : NULL;
}

struct notice_list {
    const struct volume *volume;
    const struct sight *sight;
    json_t *notices;
};

static void add_with_command(void *context, const struct event *event)
{
    const struct notice_list *list = context;
    if (!views_show(list->sight->views, event->path))
        return;
    g_autofree char *command = restore_command(list->volume, list->sight, event);
    put_readable(add_notice(list->notices, event), "restore", command);
}

static void add_if_lasting(void *context, const struct event *event)
{
    if (rescue_lasts(((const struct notice_list *)context)->volume->journal, event))
        add_with_command(context, event);
}

/* Newer notices must not crowd out the way to content that is still kept. */
static json_t *list_notices(const struct volume *volume, const struct sight *sight)
{
    struct notice_list list = {volume, sight, json_array()};
    rescue_notices_visit(volume->journal, MOST_LISTED, MOST_OLDER_RESCUES, add_if_lasting, &list);
    notices_visit(volume->journal, 0, MOST_LISTED, add_with_command, &list);
    return list.notices;
}

static const char *remedy(const struct parked *parked)
{
    if (parked_reason(parked) == PARKED_FOR_OTHERS)
        return "mend the refused files, then run stagefs sync";
    if (parked_reason(parked) == PARKED_FOR_SPACE)
        return FULL_STORE_REMEDY "; then run stagefs sync";
    if (parked_reason(parked) == PARKED_FOR_RESTORE)
        return "restore the archived object that the cause names, and run stagefs sync once it is "
               "restored";
    return "mend the cause on the store, or rename or delete the file here, then run stagefs sync";
}

static json_t *list_parked(struct journal *journal, const GPtrArray *views)
{
    json_t *list = json_array();
    g_autoptr(GPtrArray) parked = parked_list(journal, MOST_LISTED);
    FOR_EACH(struct parked, item, parked) {
        if (!views_show(views, item->path))
            continue;
        g_autofree char *path = g_strconcat("/", item->path, NULL);
        put_packed(list_add(list), "{so so ss}", "path", printable(path), "cause",
                   printable(item->cause), "remedy", remedy(item));
    }
    return list;
}

static json_t *count_requests(const struct store *store)
{
    static const char *const names[STORE_REQUEST_KINDS] = {"get",  "put",    "list", "stat",
                                                           "move", "delete", "other"};
    json_t *requests = json_object();
    for (int kind = 0; kind < STORE_REQUEST_KINDS; kind++)
        json_object_set_new(requests, names[kind], json_integer(store->requests[kind]));
    return requests;
}

static void note_first_time(void *time, const struct event *event)
{
    *(int64_t *)time = *(int64_t *)time ? *(int64_t *)time : event->time;
}

/* A parked file's events may be in a commit that is done, so its own time counts too. */
static int64_t oldest_change(struct journal *journal, const struct record_head *head)
{
    struct record_head done = *head;
    struct node node;
    int64_t since = 0;
    if (head->state != RECORD_DONE && head->number > 1)
        record_head_get(journal, head->number - 1, &done);
    events_visit(journal, done.last_event, done.last_event + 100, note_first_time, &since);
    /* The first commit of a large move has all its events. */
    if (!since && queue_oldest(journal).number && dirty_since(journal))
        since = clock_wall() - (clock_steady() - dirty_since(journal));
    g_autoptr(GPtrArray) parked = parked_list(journal, MOST_LISTED);
    FOR_EACH(struct parked, item, parked)
        if (node_get(journal, item->ino, &node) && (!since || node.ctime < since))
            since = node.ctime;
    return since;
}

/* With the journal's lock. */
static json_t *describe_backlog(struct volume *volume, const struct record_head *head,
                                const struct publish_status *publishing, bool published)
{
    struct journal *journal = volume->journal;
    struct backlog backlog =
        volume->config->read_only ? (struct backlog){0} : backlog_measure(journal);
    int64_t since = published ? 0 : oldest_change(journal, head);
    int64_t steps =
        head->state == RECORD_DONE ? 0 : publishing->steps_total - publishing->steps_done;
    return json_pack("{sI sI sI sI sI so sI}", "inodes", backlog.inodes, "files", backlog.files,
                     "bytes", backlog.bytes, "steps", MAX(steps, 0), "parked",
                     parked_count(journal), "since", time_or_null(since), "age", age_of(since));
}

static void put_problem(json_t *status, const struct publish_status *publishing, bool names)
{
    const char *problem = publishing->problem;
    int64_t since = problem ? publishing->problem_since : 0;
    put_packed(status, "{so so sI sb}", "problem",
               printable(problem && !names ? "ask the mount's owner" : problem), "problem_since",
               time_or_null(since), "problem_age", age_of(since), "refused", publishing->refused);
}

static json_t *describe_settings(const struct volume *volume)
{
    return json_pack("{sI sI sf}", "bwlimit", (json_int_t)volume->store->uploads.limit,
                     "connections", (json_int_t)volume->store->connections, "drain",
                     (double)volume->config->drain / SECOND);
}

struct error *volume_status(struct volume *volume, const struct sight *sight, json_t **result)
{
    struct journal *journal = volume->journal;
    struct publish_status publishing = publisher_status(volume->publisher);
    g_autofree char *problem = publishing.problem;
    struct content_usage cache = content_usage(volume->content);
    const char *role = volume->config->read_only ? "follower"
                       : publishing.fenced       ? "fenced"
                                                 : "writer";
    struct record_head head;
    AUTO_ERROR *unsealed = fs_settle(volume->fs);
    if (unsealed && !problem)
        problem = publishing.problem = g_strdup(unsealed->message);
    int64_t writing = inodes_count_unsealed(volume->fs->inodes);
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    bool published = volume->config->read_only ||
                     (!unsealed && head.state == RECORD_DONE && backlog_is_empty(journal));
    int64_t recent = 0;
    notices_visit(journal, 0, MOST_LISTED, count_recent, &recent);
    json_auto_t *status =
        json_pack("{ss sb sI so sI sI s{sI sI sI} so so}", "role", role, "published", published,
                  "commit", head.number - (head.state != RECORD_DONE), "backlog",
                  describe_backlog(volume, &head, &publishing, published), "recent_notices", recent,
                  "bytes_sent", publishing.bytes_sent, "cache", "used", cache.used, "unpublished",
                  cache.unpublished, "limit", cache.limit, "requests",
                  count_requests(volume->store), "settings", describe_settings(volume));
    put_packed(status, "{sI s{sI sI}}", "writing", writing, "errors", "error", log_count(LOG_ERR),
               "warning", log_count(LOG_WARNING));
    put_problem(status, &publishing, sight && !sight->views);
    if (sight)
        put_packed(status, "{sI so so}", "attic_bytes", attic_bytes(journal), "parked",
                   list_parked(journal, sight->views), "notices", list_notices(volume, sight));
    if (sight && !sight->views)
        put_packed(status, "{so so so}", "store", printable(volume->store->name), "mountpoint",
                   printable(volume->config->mountpoint), "state",
                   printable(journal_directory(journal)));
    TRY(journal_leave(journal, NULL));
    *result = json_incref(status);
    return NULL;
}

struct conflicts {
    const char *view;
    json_t *notices;
    int64_t damage; /* the event that tells of flushed changes that the journal has lost */
};

static void add_conflict(void *context, const struct event *event)
{
    const struct conflicts *conflicts = context;
    if ((g_str_equal(event->op, "conflict") || g_str_equal(event->op, "lost") ||
         event->seq == conflicts->damage) &&
        (!*conflicts->view || (event->path && path_within(event->path + 1, conflicts->view))) &&
        json_array_size(conflicts->notices) < MOST_LISTED)
        add_notice(conflicts->notices, event);
}

/* Each view has a mark of its own, since callers may share some of their views only. */
static void take_conflicts(struct journal *journal, const char *view, json_t *notices)
{
    size_t before = json_array_size(notices);
    g_autofree char *mark = g_strconcat("reported", *view ? " /" : "", view, NULL);
    int64_t to_all = setting_number(journal, "reported"), to_these = setting_number(journal, mark);
    notices_visit(journal, MAX(to_all, to_these), -1, add_conflict,
                  &(struct conflicts){view, notices, damage_notice(journal)});
    if (json_array_size(notices) > before)
        setting_set_number(journal, mark, event_last(journal));
}

struct error *volume_take_conflicts(struct volume *volume, const GPtrArray *views, json_t **notices)
{
    *notices = json_array();
    journal_enter(volume->journal);
    for (unsigned i = 0; i < (views ? views->len : 1); i++)
        take_conflicts(volume->journal, views ? views->pdata[i] : "", *notices);
    return journal_leave(volume->journal, NULL);
}

struct error *volume_unpublished(struct volume *volume, const GPtrArray *views, json_t *paths)
{
    journal_enter(volume->journal);
    g_autoptr(GArray) inodes = backlog_unpublished(volume->journal);
    for (unsigned i = 0; i < inodes->len; i++) {
        g_autofree char *path = tree_path(volume->journal, g_array_index(inodes, int64_t, i));
        if (views_show(views, path))
            field_put_text(list_add(paths), "path", path);
    }
    return journal_leave(volume->journal, NULL);
}
