/* A journal of format 1 becomes a new one's equal, or stays as it was. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "journals.h"

#define SCHEMA "PRAGMA user_version; SELECT type, name, sql FROM sqlite_schema ORDER BY name;"
#define EVERYTHING SCHEMA "SELECT * FROM nodes; SELECT * FROM settings; PRAGMA integrity_check"

static const char rows[] = "INSERT INTO contents (id, size, home, whole) VALUES (3, 0, 1, 1);"
                           "INSERT INTO nodes (ino, mode, nlink, size, version) "
                           "VALUES (1, 16877, 2, 0, NULL), (2, 33188, 1, 0, 3);"
                           "INSERT INTO entries (parent, name, ino) VALUES (1, 'file', 2);"
                           "INSERT INTO settings VALUES ('scratch a/b', 'a/b');";

static void make_format_1(const char *state, const char *more)
{
    g_autofree char *schema = NULL;
    assert_true(g_file_get_contents(COMPAT "/format-1/schema.sql", &schema, NULL, NULL));
    g_autofree char *script =
        g_strconcat("PRAGMA synchronous = OFF; PRAGMA page_size = 2048; PRAGMA journal_mode = WAL;"
                    "BEGIN; PRAGMA application_id = 1400129139; PRAGMA user_version = 1;",
                    schema, rows, more, "; COMMIT", NULL);
    g_free(sql_on(state, script));
}

static void open_and_close(const char *state)
{
    struct journal *journal = NULL;
    succeeds(journal_open(state, &journal));
    journal_close(journal);
}

static void a_migrated_journal_has_the_schema_of_a_new_one(G_GNUC_UNUSED void **unused)
{
    /* Later releases of format 1 added the index whenever they opened a journal. */
    const char *additions[] = {
        "",
        "CREATE INDEX IF NOT EXISTS entries_nested ON entries (parent) WHERE name = '.stagefs'"};
    AUTO_STATE(new);
    open_and_close(new);
    g_autofree char *wanted = sql_on(new, SCHEMA);
    for (size_t i = 0; i < G_N_ELEMENTS(additions); i++) {
        AUTO_STATE(old);
        make_format_1(old, additions[i]);
        open_and_close(old);
        assert_rows(old, SCHEMA, wanted);
        assert_rows(old, "SELECT path, version FROM files; SELECT * FROM scratch",
                    "/file|3\na/b\n");
    }
}

static void assert_migrates(const char *old_rows, const char *query, const char *expected)
{
    AUTO_STATE(state);
    make_format_1(state, old_rows);
    open_and_close(state);
    assert_rows(state, query, expected);
}

static void the_backlog_becomes_one_table(G_GNUC_UNUSED void **unused)
{
    assert_migrates(
        "INSERT INTO dirty VALUES (1, 7), (2, 8), (3, 7);"
        "INSERT INTO retried VALUES (3, 'c', 'old', 1, 1, 7), (4, 'd', 'old', 1, 0, 7);"
        "INSERT INTO parked VALUES (4, 'd', 'new', 28, 1);"
        "INSERT INTO settings VALUES ('mode_debt:2', 1), ('mode_debt:15', 2)",
        "SELECT ino, state, cut, mode_debt, path, cause, errnum, held, tied, retried_in, shelf "
        "FROM backlog; SELECT name FROM settings WHERE name GLOB 'mode*'",
        "1|dirty|7||||||||\n2|dirty|8|1|||||||\n3|retried|7||c|old|1|1||7|\n"
        "4|parked|||d|new|28|1|||\n15|owing||2|||||||\n");
}

static void the_unfinished_record_gets_its_cut(G_GNUC_UNUSED void **unused)
{
    assert_migrates("INSERT INTO records (number, state) VALUES (1, 3), (2, 0);"
                    "INSERT INTO settings VALUES ('prepared_cut', 7)",
                    "SELECT number, cut FROM records", "1|\n2|7\n");
}

static void rescues_and_the_attic_become_references(G_GNUC_UNUSED void **unused)
{
    assert_migrates("UPDATE contents SET kept_until = 50;"
                    "INSERT INTO nodes (ino, mode, nlink, rdev, atime, mtime, version, tx) VALUES "
                    "(8, 32768, 1, 2, 99, 5, 3, 1), (9, 32768, 1, 2, 98, 6, 3, 20)",
                    "SELECT * FROM refs; SELECT refs FROM contents; SELECT max(ino) FROM nodes",
                    "3|attic|0|50|||\n3|rescue|8|99|2|5|\n3|rescue|9|98|2|6|20\n4\n2\n");
}

static void a_clone_keeps_its_first_fingerprints(G_GNUC_UNUSED void **unused)
{
    assert_migrates("INSERT INTO clone_nodes (ino, origin, xattrs_set) VALUES (10, 2, 0), "
                    "(11, 2, 1), (12, 2, x'ffffffffffffffff0000000000000000')",
                    "SELECT ino, acls, xattrs FROM clone_nodes", "10||\n11|0|0\n12|-1|0\n");
}

static void events_of_format_1_become_facts(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    make_format_1(
        state, "INSERT INTO history (seq, op, path, ino, command, version, sha256, detail) VALUES "
               "(1, 'apply', '/', NULL, 'sh', NULL, 'abc', 'key'),"
               "(2, 'set-aside', '/file', 2, 'sh', 9, 'def', 'killed'),"
               "(3, 'checkpoint', '/', NULL, NULL, NULL, NULL, "
               "'000000000007-full-' || hex(zeroblob(32)) || '.sqlite.zst'),"
               "(4, 'rename', '/a', 5, 'sh', NULL, NULL, NULL), (5, 'promote', '/a', NULL, 'sh', "
               "NULL, NULL, NULL),"
               "(6, 'unlink', '/a/b', 6, 'sh', NULL, NULL, NULL), (7, 'promote', '/a/b', NULL, "
               "'sh', NULL, NULL, NULL),"
               "(8, 'snapshot', '/', NULL, 'sh', NULL, NULL, 'name'),"
               "(9, 'outside-delete', '/a/b', 7, NULL, NULL, NULL, NULL);"
               "INSERT INTO operations (id, plan, first_event, last_event) VALUES (20, '', 4, 5), "
               "(21, '', 6, 7)");
    open_and_close(state);
    assert_rows(state, "SELECT * FROM batch_keys", "1|key|abc\n");
    assert_rows(state, "SELECT event, path FROM notices; SELECT * FROM replaced",
                "2|/file\n2|2|9|def|3\n");
    assert_rows(state, "SELECT event, record, is_base FROM checkpoints", "3|7|0\n");
    assert_rows(state, "SELECT event, name, creates FROM snapshot_requests", "8|name|1\n");
    assert_rows(state, "SELECT operation, ino, moves FROM operation_changes", "20|5|1\n21|6|0\n");
    assert_rows(state, "SELECT * FROM promotion_targets", "20|a|1\n21|a/b|0\n");
    assert_rows(state, "SELECT value FROM settings WHERE name = 'own_change'", "8\n");
}

static int steps_left;
static bool kills;

static int count_step(G_GNUC_UNUSED void *context)
{
    if (--steps_left == 0 && kills)
        raise(SIGKILL);
    return steps_left == 0;
}

static int watch_connection(sqlite3 *db)
{
    sqlite3_progress_handler(db, 1, count_step, NULL);
    return SQLITE_OK;
}

/* Whether the fault at that step of SQLite's has ended the attempt. */
static bool open_with_fault(const char *state, int step)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        struct journal *journal;
        steps_left = step;
        sqlite3_auto_extension((void (*)(void))watch_connection);
        _exit(journal_open(state, &journal) != NULL);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) || (kills && WTERMSIG(status) == SIGKILL));
    return status != 0;
}

static void sweep_faults(void)
{
    AUTO_STATE(state);
    make_format_1(state, "");
    g_autofree char *before = sql_on(state, EVERYTHING);
    int faults = 0;
    for (int step = 1; open_with_fault(state, step); step += 7 + step / 16, faults++) {
        g_autofree char *after = sql_on(state, EVERYTHING);
        if (g_str_has_prefix(after, "2\n"))
            break; /* it came after the commit */
        assert_string_equal(after, before);
    }
    assert_true(faults > 50);
    open_and_close(state);
    assert_rows(state, "PRAGMA user_version; SELECT path FROM files", "2\n/file\n");
}

static void a_failed_migration_leaves_format_1(G_GNUC_UNUSED void **unused)
{
    kills = false;
    sweep_faults();
}

static void a_killed_migration_leaves_format_1(G_GNUC_UNUSED void **unused)
{
    kills = true;
    sweep_faults();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_migrated_journal_has_the_schema_of_a_new_one),
        cmocka_unit_test(the_backlog_becomes_one_table),
        cmocka_unit_test(the_unfinished_record_gets_its_cut),
        cmocka_unit_test(rescues_and_the_attic_become_references),
        cmocka_unit_test(a_clone_keeps_its_first_fingerprints),
        cmocka_unit_test(events_of_format_1_become_facts),
        cmocka_unit_test(a_failed_migration_leaves_format_1),
        cmocka_unit_test(a_killed_migration_leaves_format_1),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
