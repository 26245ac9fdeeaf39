/* The redo log. Closing a journal that has no flusher commits nothing, just as a kill. */
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/resource.h>

#include <cmocka.h>

#include "journal/damage.h"
#include "journal/redo.h"
#include "journal/references.h"
#include "journal/tree.h"
#include "journal/versions.h"
#include "journals.h"

/* Each operation adds one letter, so one that is replayed twice or left out shows. */
static void append(struct journal *journal, const char *letter)
{
    DB_RUN(journal,
           "INSERT INTO settings VALUES ('word', ?1) ON CONFLICT DO UPDATE SET value = value || ?1",
           TEXT(letter));
}

static void defer(struct journal *journal, const char *letter)
{
    journal_enter_briefly(journal);
    append(journal, letter);
    succeeds(journal_leave(journal, NULL));
}

/* SQLite has "a", and the log "b" and "c". */
static struct journal *open_with_entries(const char *state)
{
    struct journal *journal;
    succeeds(journal_open(state, &journal));
    defer(journal, "a");
    defer(journal, "b");
    defer(journal, "c");
    assert_rows(state, "SELECT value FROM settings WHERE name = 'word'", "a\n");
    return journal;
}

static void assert_word(struct journal *journal, const char *expected)
{
    journal_enter_briefly(journal);
    g_autofree char *word = setting_text(journal, "word");
    succeeds(journal_leave(journal, NULL));
    assert_string_equal(word, expected);
}

static void assert_reopens_with(const char *state, const char *expected)
{
    struct journal *journal;
    succeeds(journal_open_to_read(state, &journal));
    assert_word(journal, expected);
    journal_close(journal);
    succeeds(journal_open(state, &journal));
    assert_word(journal, expected);
    journal_close(journal);
}

static GBytes *load(const char *state, const char *name)
{
    g_autofree char *path = g_build_filename(state, name, NULL);
    char *data;
    size_t size;
    assert_true(g_file_get_contents(path, &data, &size, NULL));
    return g_bytes_new_take(data, size);
}

static void save(const char *state, const char *name, GBytes *bytes, size_t cut)
{
    g_autofree char *path = g_build_filename(state, name, NULL);
    assert_true(g_file_set_contents(path, g_bytes_get_data(bytes, NULL),
                                    (gssize)(g_bytes_get_size(bytes) - cut), NULL));
}

static void entries_count_once_after_a_kill(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    journal_close(open_with_entries(state));
    assert_reopens_with(state, "abc");
    assert_reopens_with(state, "abc");
}

static void a_torn_entry_leaves_a_prefix(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    journal_close(open_with_entries(state));
    g_autoptr(GBytes) log = load(state, REDO_LOG);
    save(state, REDO_LOG, log, 1);
    assert_reopens_with(state, "ab");
}

static void a_rollback_undoes_only_its_own_operation(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_enter_briefly(journal);
    append(journal, "x");
    error_free(journal_leave(journal, error_plain(ERROR_CANCELLED)));
    assert_word(journal, "abc");
    defer(journal, "d");
    journal_close(journal);
    assert_reopens_with(state, "abcd");
}

/* Returns the limit from before. */
static rlim_t limit_files(rlim_t size)
{
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, before.rlim_max}), 0);
    return before.rlim_cur;
}

/* The limit leaves room for the redo log, but not for SQLite's. */
static void a_failed_commit_keeps_the_entries_and_takes_no_more(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    rlim_t usual = limit_files(4 * KIB);
    journal_enter(journal);
    journal_leave_unused(journal);
    journal_enter_briefly(journal);
    append(journal, "x");
    AUTO_ERROR *refusal = journal_leave(journal, NULL);
    limit_files(usual);
    assert_non_null(refusal);
    assert_word(journal, "abc");
    defer(journal, "d");
    journal_close(journal);
    assert_reopens_with(state, "abcd");
}

/* The redo log has reached the disk, but not the commit before its entries. */
static void entries_of_a_later_state_are_left_out(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal;
    succeeds(journal_open(state, &journal));
    defer(journal, "a");
    g_autoptr(GBytes) earlier = load(state, "journal.db-wal");
    journal_enter(journal);
    append(journal, "b");
    succeeds(journal_leave(journal, NULL));
    defer(journal, "c");
    defer(journal, "d");
    assert_true(journal_has_deferred(journal));
    journal_close(journal);
    save(state, "journal.db-wal", earlier, 0);
    assert_reopens_with(state, "a");
}

static void other_connections_see_all_once_anybody_enters(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_enter(journal);
    assert_rows(state, "SELECT value FROM settings WHERE name = 'word'", "abc\n");
    assert_false(journal_try_enter(journal));
    journal_leave_unused(journal);
    journal_close(journal);
}

static void values_come_back_as_they_were(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_enter_briefly(journal);
    DB_RUN(journal,
           "INSERT INTO settings VALUES ('all', json_array(?, ?, ?, ?, hex(?), typeof(?)))",
           INT(INT64_MIN), ID(0), TEXT(NULL), TEXT(""), BLOB("\0\377", 2), BLOB("", 0));
    reference_take(journal, REFERENCE_HANDLE, 1, 5);
    succeeds(journal_leave(journal, NULL));
    journal_close(journal);
    succeeds(journal_open(state, &journal));
    journal_enter(journal);
    assert_false(version_is_needed(journal, 5, 0));
    succeeds(journal_leave(journal, NULL));
    assert_rows(state, "SELECT value FROM settings WHERE name = 'all'",
                "[-9223372036854775808,null,null,\"\",\"00FF\",\"blob\"]\n");
    journal_close(journal);
}

static void a_long_log_is_committed(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    static const char bytes[64 * KIB];
    struct journal *journal = open_with_entries(state);
    for (int64_t version = 1; version <= 200; version++) {
        journal_enter_briefly(journal);
        DB_RUN(journal, "INSERT INTO small (version, data) VALUES (?, ?)", INT(version),
               BLOB(bytes, sizeof bytes));
        succeeds(journal_leave(journal, NULL));
    }
    journal_close(journal);
    g_autoptr(GBytes) log = load(state, REDO_LOG);
    assert_true(g_bytes_get_size(log) <= MIB);
    assert_reopens_with(state, "abc");
    assert_rows(state, "SELECT count(*) FROM small", "200\n");
}

static void many_rows_are_committed(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_enter_briefly(journal);
    DB_RUN(journal, "WITH n (id) AS (VALUES (1) UNION ALL SELECT id + 1 FROM n LIMIT 20000) "
                    "INSERT INTO retired SELECT id FROM n");
    succeeds(journal_leave(journal, NULL));
    assert_false(journal_has_deferred(journal));
    journal_close(journal);
}

/* The entry changes more pages than SQLite's cache holds. */
static void a_replay_needs_no_room_on_the_disk(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_enter_briefly(journal);
    DB_RUN(journal, "INSERT INTO small (version, data) VALUES (1, zeroblob(6000000))");
    succeeds(journal_leave(journal, NULL));
    rlim_t usual = limit_files(4 * KIB);
    journal_enter(journal);
    g_autofree char *word = setting_text(journal, "word");
    struct error *error = journal_leave(journal, NULL);
    limit_files(usual);
    succeeds(error);
    assert_string_equal(word, "abc");
    journal_close(journal);
}

static void a_new_process_has_the_functions_that_entries_call(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_enter_briefly(journal);
    entries_fold_all(journal);
    succeeds(journal_leave(journal, NULL));
    journal_close(journal);
    assert_reopens_with(state, "abc");
}

/* The copy is too large for SQLite's cache, and no temporary file takes it. */
static void a_reader_replays_without_room_on_any_disk(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_enter_briefly(journal);
    DB_RUN(journal, "INSERT INTO small (version, data) VALUES (1, zeroblob(3000000))");
    succeeds(journal_leave(journal, db_commit_deferred(journal)));
    defer(journal, "d");
    defer(journal, "e");
    journal_close(journal);
    rlim_t usual = limit_files(4 * KIB);
    struct error *error = journal_open_to_read(state, &journal);
    limit_files(usual);
    succeeds(error);
    assert_word(journal, "abcde");
    journal_close(journal);
}

static void a_mended_journal_opens_without_entries_that_fail(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_enter_briefly(journal);
    retired_add(journal, 1);
    succeeds(journal_leave(journal, NULL));
    journal_close(journal);
    assert_rows(state, "DROP TABLE retired", "");
    g_autoptr(GBytes) nothing = g_bytes_new("", 1);
    save(state, "journal.db-wal", nothing, 0);
    succeeds(journal_open_mended(state, &journal));
    assert_word(journal, "a");
    journal_close_mended(journal);
    g_autoptr(GBytes) log = load(state, REDO_LOG);
    assert_true(g_bytes_get_size(log) > 0);
}

static void a_log_that_is_mended_in_part_is_not_opened(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct journal *journal = open_with_entries(state);
    journal_close(journal);
    rlim_t usual = limit_files(4 * KIB);
    AUTO_ERROR *error = journal_open_mended(state, &journal);
    limit_files(usual);
    assert_non_null(error);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(entries_count_once_after_a_kill),
        cmocka_unit_test(a_torn_entry_leaves_a_prefix),
        cmocka_unit_test(a_rollback_undoes_only_its_own_operation),
        cmocka_unit_test(a_failed_commit_keeps_the_entries_and_takes_no_more),
        cmocka_unit_test(entries_of_a_later_state_are_left_out),
        cmocka_unit_test(other_connections_see_all_once_anybody_enters),
        cmocka_unit_test(values_come_back_as_they_were),
        cmocka_unit_test(a_long_log_is_committed),
        cmocka_unit_test(a_mended_journal_opens_without_entries_that_fail),
        cmocka_unit_test(a_log_that_is_mended_in_part_is_not_opened),
        cmocka_unit_test(a_replay_needs_no_room_on_the_disk),
        cmocka_unit_test(many_rows_are_committed),
        cmocka_unit_test(a_new_process_has_the_functions_that_entries_call),
        cmocka_unit_test(a_reader_replays_without_room_on_any_disk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
