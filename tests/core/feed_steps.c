/* A consumer of `changes`, which keeps a cursor and a copy of the files. */
#include <string.h>

#include "base/digest.h"
#include "base/scope.h"
#include "ops/feed.h"
#include "ops/feed_record.h"
#include "remote/records.h"
#include "tests/core/steps.h"
#include "tests/support/memory_store.h"

static struct consumer {
    int64_t cursor;
    GHashTable *files; /* a path to its line; NULL once pruning has left it behind */
    json_t *lines;
} consumer;

struct poll {
    struct memory_server *server;
    const char *state; /* or NULL for the store alone */
    int64_t after;
    json_t *lines;
    struct error *error;
};

static struct error *take_row(void *lines, json_t *message)
{
    json_t *row = json_object_get(message, "row");
    if (!flag_in(row, "whole"))
        json_array_append(lines, row);
    json_decref(message);
    return NULL;
}

static struct store *open_store(struct memory_server *server)
{
    static const struct store_config config = {.url = "memory://store", .connections = 2};
    return memory_store_open(server, &config);
}

static void run_poll(void *argument)
{
    struct poll *poll = argument;
    struct task_observer observer = {.tell = take_row, .context = poll->lines};
    struct history history = {.store = open_store(poll->server), .observer = &observer};
    poll->error = (poll->state ? journal_open_to_read(poll->state, &history.journal) : NULL)
                      ?: feed_run(&history, "", poll->after, false);
    journal_close(history.journal);
    store_close(history.store);
}

/* NULL if history has been pruned beyond the cursor. */
static json_t *lines_after(int64_t after, struct memory_server *server, const char *state)
{
    struct poll poll = {server, state, after, json_array(), NULL};
    scheduler_call(g_new0(struct process, 1), run_poll, &poll);
    if (poll.error && strstr(poll.error->message, "has been pruned"))
        return NULL;
    REQUIRE(!poll.error, "the feed fails: %s", poll.error->message);
    return poll.lines;
}

static void consume(json_t *lines)
{
    int64_t after = consumer.cursor;
    consumer.files = lines ? consumer.files : NULL;
    FOR_ITEMS(line, lines) {
        char *path = (char *)word_in(line, "path") + 1;
        REQUIRE(number_in(line, "commit") >= MAX(after + 1, consumer.cursor) &&
                    has_word(line, "change", "added") !=
                        g_hash_table_contains(consumer.files, path),
                "a line of the feed does not follow the others: %s", json_dumps(line, 0));
        if (has_word(line, "change", "removed"))
            g_hash_table_remove(consumer.files, path);
        else
            g_hash_table_insert(consumer.files, path, line);
        consumer.cursor = number_in(line, "commit");
        json_array_append(consumer.lines, line);
    }
}

static bool poll_store(struct memory_server *server)
{
    if (!consumer.lines)
        consumer = (struct consumer){0, g_hash_table_new(g_str_hash, g_str_equal), json_array()};
    if (consumer.files)
        consume(lines_after(consumer.cursor, server, NULL));
    return consumer.files;
}

/* Only what was found on the store may lack a hash. */
static bool tells_of(json_t *line, GBytes *data)
{
    size_t size;
    const void *bytes = g_bytes_get_data(data, &size);
    return line && number_in(line, "size") == (int64_t)size &&
           (*word_in(line, "sha256") ? has_word(line, "sha256", sha256_of(bytes, size).hex)
                                     : g_hash_table_size(world.theirs) > 0);
}

static void require_files(const struct model_tree *tree, bool has_all, const char *what)
{
    EACH_NAME(name, tree) {
        json_t *line = g_hash_table_lookup(consumer.files, name->path);
        REQUIRE(!S_ISREG(name->mode) || tells_of(line, name->data),
                "the feed differs from %s: %s is %s, and not %s", what, name->path,
                bytes_describe(name->data), line ? json_dumps(line, 0) : "missing");
    }
    for (GList *link = g_hash_table_get_keys(consumer.files); has_all && link; link = link->next)
        REQUIRE(model_is_file(tree, g_intern_string(link->data)),
                "the feed differs from %s, which has no %s", what, (char *)link->data);
}

static bool is_between_commits(void)
{
    g_autoptr(GPtrArray) records = memory_server_keys(world.server, STORE_META "/log"),
                         notes = memory_server_keys(world.server, STORE_META "/done");
    FOR_EACH(char, key, notes) {
        g_autoptr(GBytes) note = memory_server_get(world.server, key);
        size_t size;
        const char *text = g_bytes_get_data(note, &size);
        if (!size || !g_strstr_len(text, (gssize)size, "{\"end\"") || text[size - 1] != '\n')
            return false;
    }
    return records->len == notes->len;
}

/* Also while files are parked or a directory is half moved, the feed has what the store has. */
static bool poll_feed(G_GNUC_UNUSED char **words)
{
    bool is_comparable = is_between_commits() && !world.is_racing &&
                         !world.may_have_deleted_early && g_hash_table_size(world.theirs) == 0 &&
                         g_hash_table_size(world.destroyed) == 0;
    g_autofree struct model_tree *files = files_on_store();
    if (poll_store(memory_server_copy(world.server)) && is_comparable)
        require_files(files, !records_links(), "the store");
    return true;
}

static void require_same_lines(json_t *lines, const char *source)
{
    REQUIRE(!lines || json_equal(lines, consumer.lines), "%s gives the feed %s, and polls gave %s",
            source, json_dumps(lines, 0), json_dumps(consumer.lines, 0));
}

static void describe_line(void *text, const struct fed_line *line)
{
    g_string_append_printf(text, "%s %s %d %s; ", line->change, line->path, (int)line->size,
                           line->sha256 ?: "");
}

static void require_same_by_record(const struct record *record)
{
    g_autoptr(GString) alone = g_string_new(NULL), replayed = g_string_new(NULL);
    if (!feed_record_visit(record, describe_line, alone))
        return;
    FOR_ITEMS(line, consumer.lines)
        if (number_in(line, "commit") == record->head.number)
            describe_line(replayed,
                          &(struct fed_line){0, word_in(line, "change"), word_in(line, "path"),
                                             number_in(line, "size"), word_in(line, "sha256")});
    REQUIRE(g_string_equal(alone, replayed), "record %d alone gives the feed %s and not %s",
            (int)record->head.number, alone->str, replayed->str);
}

/* Polls meet only those records without a tree that come right after their cursors. */
static void compare_records(void *server)
{
    struct store *store = open_store(server);
    for (int64_t number = 1; number <= consumer.cursor; number++) {
        g_autoptr(record_t) record = NULL;
        AUTO_ERROR *error = records_read(store, number, &record, NULL);
        if (record && !(error = records_read_note(store, record, NOTE_DONE)))
            require_same_by_record(record);
    }
    store_close(store);
}

static bool check_feed(G_GNUC_UNUSED char **words)
{
    faults_disarm();
    world_settle();
    struct memory_server *server = memory_server_copy(world.server);
    if (!poll_store(server))
        return true;
    require_files(world_latest(), true, "the model");
    require_same_lines(lines_after(0, server, world.writer->state), "the journal");
    scheduler_call(g_new0(struct process, 1), compare_records, server);
    return true;
}

const struct step_kind feed_steps[] = {
    {"poll-feed", 12, "", poll_feed}, {"check-feed", 0, "", check_feed}, {0}};
