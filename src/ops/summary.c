#include "ops/summary.h"

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"
#include "journal/queries.h"
#include "ops/views.h"

#define MOST_BARS 96
#define MOST_ACTORS 10000
#define SHOWN 12
/* A burst is this many overwrites and deletions by one command and user, with no longer pause. */
#define LEAST_BURST 10
#define BURST_PAUSE (10 * SECOND)

enum effect { ADDED, OVERWRITTEN, DELETED, RENAMED, OTHER, EFFECTS };

struct tally {
    char *name, *example;
    int64_t uid, first, last, bytes;
    int64_t counts[EFFECTS];
};

struct summary {
    const GPtrArray *views;
    int64_t count, start, width; /* of the bars */
    int64_t bars[MOST_BARS + 1][EFFECTS];
    GHashTable *unwritten; /* inodes that were created, and have no content yet */
    GHashTable *commands, *users, *open_bursts;
    GPtrArray *bursts;
};

static void tally_free(void *pointer)
{
    struct tally *tally = pointer;
    g_free(tally->name);
    g_free(tally->example);
    g_free(tally);
}

static enum effect effect_of(struct summary *summary, const struct event *event)
{
    void *ino = GSIZE_TO_POINTER(event->ino);
    if (g_str_equal(event->op, "create"))
        g_hash_table_add(summary->unwritten, ino);
    if (g_str_equal(event->op, "write"))
        return g_hash_table_remove(summary->unwritten, ino) ? OTHER : OVERWRITTEN;
    if (g_strv_contains(
            (const char *[]){"create", "mkdir", "symlink", "mknod", "link", "found", NULL},
            event->op))
        return ADDED;
    if (g_strv_contains((const char *[]){"unlink", "rmdir", "outside-delete", NULL}, event->op)) {
        g_hash_table_remove(summary->unwritten, ino);
        return g_strcmp0(event->detail, "replaced") == 0 ? OVERWRITTEN : DELETED;
    }
    if (g_str_equal(event->op, "outside-write"))
        return OVERWRITTEN;
    return g_strv_contains((const char *[]){"rename", "exchange", NULL}, event->op) ? RENAMED
                                                                                    : OTHER;
}

static const char *command_of(const struct event *event)
{
    return event->has_actor ? event->actor.command : "(not through the mount)";
}

static struct tally *count_in(GHashTable *table, const char *key, const struct event *event,
                              enum effect effect)
{
    struct tally *tally = g_hash_table_lookup(table, key);
    if (!tally && g_hash_table_size(table) >= MOST_ACTORS)
        return NULL;
    if (!tally) {
        tally = NEW(struct tally, .name = text_printable(command_of(event)),
                    .example = text_printable(event->path ? event->path : ""),
                    .uid = event->has_actor ? (int64_t)event->actor.uid : -1, .first = event->time);
        g_hash_table_insert(table, g_strdup(key), tally);
    }
    tally->last = event->time;
    tally->counts[effect]++;
    tally->bytes += g_str_equal(event->op, "write") ? event->size : 0;
    return tally;
}

static int64_t total_of(const struct tally *tally)
{
    int64_t total = 0;
    for (int effect = 0; effect < EFFECTS; effect++)
        total += tally->counts[effect];
    return total;
}

static int busiest_first(const void *a, const void *b)
{
    int64_t first = total_of(*(struct tally *const *)a),
            second = total_of(*(struct tally *const *)b);
    return (first < second) - (first > second);
}

static gboolean end_burst(G_GNUC_UNUSED void *key, void *value, void *context)
{
    GPtrArray *bursts = ((struct summary *)context)->bursts;
    struct tally *tally = value;
    if (total_of(tally) < LEAST_BURST)
        return TRUE;
    g_ptr_array_add(bursts, g_memdup2(tally, sizeof *tally));
    tally->name = tally->example = NULL;
    g_ptr_array_sort(bursts, busiest_first);
    g_ptr_array_set_size(bursts, MIN(bursts->len, SHOWN));
    return TRUE;
}

static void follow_burst(struct summary *summary, const char *user, const struct event *event,
                         enum effect effect)
{
    g_autofree char *key = g_strconcat(user, " ", command_of(event), NULL);
    struct tally *open = g_hash_table_lookup(summary->open_bursts, key);
    if (open && event->time / 2 - open->last / 2 > BURST_PAUSE / 2 &&
        end_burst(NULL, open, summary))
        g_hash_table_remove(summary->open_bursts, key);
    count_in(summary->open_bursts, key, event, effect);
}

static void take_in(void *context, const struct event *event)
{
    struct summary *summary = context;
    if (!views_show(summary->views, event->path))
        return;
    enum effect effect = effect_of(summary, event);
    int64_t bar = (event->time / MILLISECOND - summary->start) / summary->width;
    g_autofree char *user =
        event->has_actor ? g_strdup_printf("%u", event->actor.uid) : g_strdup("");
    summary->count++;
    summary->bars[CLAMP(bar, 0, MOST_BARS)][effect]++;
    count_in(summary->commands, command_of(event), event, effect);
    count_in(summary->users, user, event, effect);
    if (effect == OVERWRITTEN || effect == DELETED)
        follow_burst(summary, user, event, effect);
}

static json_t *encode_counts(const int64_t counts[EFFECTS])
{
    return json_pack("[IIIII]", counts[ADDED], counts[OVERWRITTEN], counts[DELETED],
                     counts[RENAMED], counts[OTHER]);
}

static json_t *encode_busiest(GPtrArray *tallies)
{
    json_t *list = json_array();
    g_ptr_array_sort(tallies, busiest_first);
    for (unsigned i = 0; i < MIN(tallies->len, SHOWN); i++) {
        const struct tally *tally = tallies->pdata[i];
        json_array_append_new(list, json_pack("{ss ss sI sI sI sI so}", "command", tally->name,
                                              "example", tally->example, "uid", tally->uid, "first",
                                              tally->first / MILLISECOND, "last",
                                              tally->last / MILLISECOND, "bytes", tally->bytes,
                                              "counts", encode_counts(tally->counts)));
    }
    return list;
}

static json_t *encode_table(GHashTable *table)
{
    g_autoptr(GPtrArray) tallies = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, table);
    for (void *tally; g_hash_table_iter_next(&iterator, NULL, &tally);)
        g_ptr_array_add(tallies, tally);
    return encode_busiest(tallies);
}

/* A round number of seconds, in milliseconds. */
static int64_t bar_width(int64_t span)
{
    static const int64_t seconds[] = {1, 5, 15, 60, 300, 900, 3600, 10800, 21600, 86400};
    for (size_t i = 0; i < G_N_ELEMENTS(seconds); i++)
        if (span < seconds[i] * 1000 * MOST_BARS)
            return seconds[i] * 1000;
    return (span / MOST_BARS / 86400000 + 1) * 86400000;
}

static GHashTable *tallies_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, tally_free);
}

json_t *summarize_history(struct journal *journal, const GPtrArray *views)
{
    int64_t first = 0, last = 0;
    events_span(journal, &first, &last);
    g_autoptr(GHashTable) unwritten = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) commands = tallies_new(), users = tallies_new(), open = tallies_new();
    g_autoptr(GPtrArray) bursts = g_ptr_array_new_with_free_func(tally_free);
    int64_t width = bar_width(last / MILLISECOND - first / MILLISECOND);
    struct summary summary = {.start = first / MILLISECOND / width * width,
                              .width = width,
                              .views = views,
                              .unwritten = unwritten,
                              .commands = commands,
                              .users = users,
                              .open_bursts = open,
                              .bursts = bursts};
    events_visit(journal, 0, INT64_MAX, take_in, &summary);
    g_hash_table_foreach_remove(open, end_burst, &summary);
    json_t *bars = json_array();
    for (int64_t bar = 0; bar <= MIN((last / MILLISECOND - summary.start) / width, MOST_BARS);
         bar++)
        json_array_append_new(bars, encode_counts(summary.bars[bar]));
    return json_pack("{sI s{sI sI so} so so so}", "count", summary.count, "activity", "start",
                     summary.start, "width", width, "bars", bars, "commands",
                     encode_table(commands), "users", encode_table(users), "bursts",
                     encode_busiest(bursts));
}
