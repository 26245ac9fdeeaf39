/* The backlog, references and caches, and what a call of SQLite's that fails does to them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <fcntl.h>

#include "base/clock.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/checkpoint.h"
#include "journal/clones.h"
#include "journal/damage.h"
#include "journal/invariants.h"
#include "journal/queue.h"
#include "journal/record.h"
#include "journal/references.h"
#include "journal/rescues.h"
#include "journal/snapshots.h"
#include "journals.h"

enum { DIRECTORY = 2, FILE_INO, BASE, LAYER, OTHER };

static char *state;
static struct journal *journal;
static int steps_left;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
int __real_sqlite3_step(sqlite3_stmt *statement);
int __wrap_sqlite3_step(sqlite3_stmt *statement);

int __wrap_sqlite3_step(sqlite3_stmt *statement)
{
    return steps_left > 0 && --steps_left == 0 ? SQLITE_IOERR : __real_sqlite3_step(statement);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void put_file(int64_t version)
{
    node_put(journal,
             &(struct node){.ino = FILE_INO, .mode = S_IFREG, .nlink = 1, .version = version});
}

static void add_version(int64_t id, int64_t base)
{
    version_add(journal,
                &(struct version){.id = id, .home = HOME_JOURNAL, .whole = !base, .base = base},
                NULL);
}

/* /d/file has the version BASE. Each test begins and ends inside the journal. */
static int open_journal(G_GNUC_UNUSED void **unused)
{
    state = g_dir_make_tmp("stagefs-XXXXXX", NULL);
    succeeds(journal_open(state, &journal));
    journal_enter(journal);
    journal_raise_id_bound(journal, 100);
    node_put(journal, &(struct node){.ino = ROOT_INO, .mode = S_IFDIR, .nlink = 3});
    node_put(journal, &(struct node){.ino = DIRECTORY, .mode = S_IFDIR, .nlink = 2});
    entry_put(journal, &(struct entry){ROOT_INO, DIRECTORY, "d", NULL}, false);
    entry_put(journal, &(struct entry){DIRECTORY, FILE_INO, "file", NULL}, false);
    add_version(BASE, 0);
    put_file(BASE);
    place_put(journal, &(struct place){.path = "d", .ino = DIRECTORY});
    dirty_mark(journal, FILE_INO);
    succeeds(journal_end_transaction(journal, NULL));
    return 0;
}

static int check_and_close(G_GNUC_UNUSED void **unused)
{
    g_autoptr(GPtrArray) violations = g_ptr_array_new_with_free_func(g_free);
    succeeds(journal_leave(journal, NULL));
    succeeds(journal_check(journal, violations));
    FOR_EACH(char, violation, violations)
        fail_msg("%s", violation);
    journal_close(journal);
    remove_state(&state);
    return 0;
}

static void assert_committed(const char *query, const char *expected)
{
    succeeds(journal_end_transaction(journal, NULL));
    assert_rows(state, query, expected);
}

static void assert_state(const char *expected)
{
    assert_committed("SELECT state, cut IS NOT NULL, cause FROM backlog WHERE ino = 2", expected);
}

static int64_t begin_commit(void)
{
    int64_t cut;
    g_array_unref(dirty_cut(journal, &cut));
    parked_release(journal, cut);
    return cut;
}

static void an_inode_moves_through_the_backlog(G_GNUC_UNUSED void **unused)
{
    parked_add(journal, &(struct parked){.ino = DIRECTORY, .path = "d", .cause = "first"});
    parked_add(journal, &(struct parked){.ino = DIRECTORY, .path = "d", .cause = "second"});
    assert_state("parked|0|first\n");
    int64_t cut = begin_commit();
    assert_state("retried|1|first\n");
    dirty_clear(journal, cut);
    assert_state("retried|0|first\n");
    mode_debt_set(journal, DIRECTORY, MODE_WAITS);
    parked_end_retry(journal, cut);
    assert_state("owing|0|\n");
    assert_true(backlog_is_empty(journal));
    dirty_mark(journal, DIRECTORY);
    cut = begin_commit();
    dirty_mark(journal, DIRECTORY);
    dirty_clear(journal, cut);
    assert_state("dirty|1|\n");
    cut = begin_commit();
    dirty_clear(journal, cut);
    mode_debt_set(journal, DIRECTORY, MODE_SETTLED);
    assert_state("");
    dirty_mark(journal, FILE_INO);
}

static void assert_left_by_sweep(const char *expected)
{
    g_autoptr(GArray) deleted = g_array_new(FALSE, FALSE, sizeof(int64_t));
    succeeds(journal_end_transaction(journal, NULL));
    versions_delete_garbage(journal, deleted);
    assert_committed("SELECT group_concat(id) FROM contents", expected);
}

static void each_kind_of_reference_keeps_a_layer_and_its_base(G_GNUC_UNUSED void **unused)
{
    add_version(LAYER, BASE);
    put_file(LAYER);
    assert_true(version_is_needed(journal, BASE, 0));
    assert_false(version_is_needed(journal, BASE, LAYER));
    add_version(OTHER, 0);
    put_file(OTHER);
    for (enum reference_kind kind = 0; kind <= REFERENCE_CUT; kind++) {
        assert_false(version_is_needed(journal, BASE, 0));
        reference_take(journal, kind, 1, LAYER);
        reference_take(journal, kind, 2, LAYER);
        references_drop(journal, kind, 1);
        assert_true(version_is_needed(journal, BASE, 0));
        assert_left_by_sweep("4,5,6\n");
        references_drop(journal, kind, 2);
    }
    int64_t rescue = rescue_put(journal, &(struct rescue){.ino = FILE_INO, .version = LAYER});
    assert_true(version_is_needed(journal, BASE, 0));
    assert_left_by_sweep("4,5,6\n");
    rescue_delete(journal, rescue);
    reference_set_attic(journal, LAYER, clock_wall() / SECOND + 1000);
    assert_false(version_is_needed(journal, BASE, 0));
    assert_left_by_sweep("4,5,6\n");
    reference_set_attic(journal, LAYER, 1);
    assert_left_by_sweep("6\n");
}

static void a_version_that_nothing_takes_is_garbage(G_GNUC_UNUSED void **unused)
{
    add_version(LAYER, 0);
    add_version(OTHER, 0);
    assert_left_by_sweep("4\n");
}

static void cached_rows_follow_statements_and_rollbacks(G_GNUC_UNUSED void **unused)
{
    struct node node;
    struct version version;
    assert_true(node_get(journal, FILE_INO, &node) && version_get(journal, BASE, &version));
    tree_unlink_all(journal, FILE_INO);
    version_set_refused(journal, BASE, true);
    dirty_mark(journal, DIRECTORY);
    assert_true(node_get(journal, FILE_INO, &node) && node.nlink == 0);
    assert_true(version_get(journal, BASE, &version) && version.refused);
    error_free(journal_end_transaction(journal, error_plain(ERROR_CANCELLED)));
    assert_true(node_get(journal, FILE_INO, &node) && node.nlink == 1);
    assert_true(version_get(journal, BASE, &version) && !version.refused);
    dirty_mark(journal, DIRECTORY);
    assert_state("dirty|1|\n");
}

/* Only a follower has names that the writer has never heard of. */
static void a_record_removes_what_was_found_below_a_directory(G_GNUC_UNUSED void **unused)
{
    g_autoptr(record_t) record = record_new();
    struct record_node *gone = record_node_new(DIRECTORY);
    gone->gone = true;
    g_ptr_array_add(record->nodes, gone);
    record->head = (struct record_head){.number = 1, .state = RECORD_DONE};
    record_apply(journal, record, false);
    assert_committed("SELECT ino FROM nodes WHERE nlink > 0; SELECT * FROM entries", "1\n");
}

/* Goes through every cache, and describes what it has read. */
static char *read_and_change(void)
{
    struct node node;
    struct version version;
    g_autoptr(GArray) deleted = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autofree char *path = tree_path(journal, FILE_INO);
    g_autoptr(place_t) directory = place_get(journal, "d");
    place_put(journal, &(struct place){.path = "d/e/f", .kind = PLACE_FILE, .version = BASE});
    g_autoptr(GPtrArray) places = places_of_version(journal, BASE);
    node_get(journal, tree_resolve(journal, "d/file"), &node);
    version_get(journal, node.version, &version);
    add_version(LAYER, BASE);
    put_file(LAYER);
    dirty_mark(journal, DIRECTORY);
    add_version(OTHER, 0);
    reference_take(journal, REFERENCE_CUT, 1, OTHER);
    versions_delete_garbage(journal, deleted);
    return g_strdup_printf("%s %d %s %d %d %u", path, directory != NULL,
                           places->len ? ((struct place *)places->pdata[0])->path : "",
                           version.whole, journal_new_id(journal) >= 100, deleted->len);
}

#define EVERYTHING                                                                                 \
    "SELECT * FROM nodes; SELECT * FROM contents; SELECT name FROM places; SELECT * FROM backlog"

static void a_call_that_fails_changes_nothing_and_is_reported(G_GNUC_UNUSED void **unused)
{
    g_autofree char *before = sql_on(state, EVERYTHING);
    for (int step = 1;; step++) {
        steps_left = step;
        g_autofree char *read = read_and_change();
        AUTO_ERROR *error = journal_end_transaction(journal, NULL);
        bool fired = steps_left == 0;
        steps_left = 0;
        assert_int_equal(error != NULL, fired);
        if (!fired) {
            assert_true(step > 20);
            assert_string_equal(read, "d/file 1 d/e/f 1 1 0");
            assert_state("dirty|1|\n");
            return;
        }
        assert_rows(state, EVERYTHING, before);
        assert_false(version_is_needed(journal, OTHER, 0));
        error_free(journal_end_transaction(journal, NULL));
    }
}

static void a_failed_read_is_no_damage(G_GNUC_UNUSED void **unused)
{
    place_put(journal,
              &(struct place){.path = "d/e", .kind = PLACE_FILE, .ino = FILE_INO, .version = BASE});
    succeeds(journal_end_transaction(journal, NULL));
    assert_true(dirty_any(journal));
    steps_left = 2; /* the query for the directory's name */
    g_ptr_array_unref(places_of_inode(journal, FILE_INO));
    AUTO_ERROR *failure = journal_end_transaction(journal, NULL);
    assert_non_null(failure);
    assert_false(journal_is_corrupt(journal));
}

/* Gives a second journal, in which the page of the table of extended attributes is spoiled. */
static struct journal *open_corrupt(const char *directory)
{
    struct journal *other;
    succeeds(journal_open(directory, &other));
    journal_close(other);
    g_autofree char *page =
        sql_on(directory, "SELECT (rootpage - 1) * page_size FROM "
                          "sqlite_schema, pragma_page_size WHERE name = 'xattrs'");
    g_free(sql_on(directory, "PRAGMA wal_checkpoint(TRUNCATE)"));
    g_autofree char *path = g_build_filename(directory, "journal.db", NULL);
    AUTO_CLOSE int file = open(path, O_WRONLY);
    assert_int_equal(pwrite(file, "\xff", 1, g_ascii_strtoll(page, NULL, 10)), 1);
    succeeds(journal_open(directory, &other));
    assert_false(journal_is_corrupt(other));
    return other;
}

static void damage_that_a_side_connection_meets_is_the_journals(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(directory);
    struct journal *other = open_corrupt(directory), *side;
    succeeds(journal_open_side(other, &side));
    journal_enter(side);
    assert_null(xattr_get(side, ROOT_INO, "user.name"));
    AUTO_ERROR *error = journal_leave(side, NULL);
    journal_close(side);
    assert_true(error_is(error, ERROR_DAMAGED) && journal_is_corrupt(other));
    journal_close(other);
}

static void damage_that_an_export_meets_is_the_journals(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(directory);
    struct journal *other = open_corrupt(directory);
    g_autofree char *path = g_build_filename(directory, "checkpoint", NULL);
    struct export *export;
    atomic_bool cancelled = false;
    journal_enter(other);
    succeeds(journal_leave(other, export_begin(other, path, false, &export)));
    AUTO_ERROR *error = export_finish(export, &cancelled);
    assert_true(error_is(error, ERROR_DAMAGED) && journal_is_corrupt(other));
    journal_close(other);
}

static void a_request_for_a_commit_lasts_until_its_cut_is_recorded(G_GNUC_UNUSED void **unused)
{
    int64_t first, second;
    g_array_unref(dirty_cut(journal, &first));
    dirty_clear(journal, first);
    commit_request(journal);
    g_autoptr(GArray) inodes = dirty_cut(journal, &first);
    assert_int_equal(inodes->len, 0);
    commit_request(journal);
    g_array_unref(dirty_cut(journal, &second));
    dirty_clear(journal, first);
    assert_true(dirty_any(journal) && !backlog_is_empty(journal));
    dirty_clear(journal, second);
    assert_true(!dirty_any(journal) && backlog_is_empty(journal));
    dirty_mark(journal, FILE_INO); /* no record has really taken it */
}

static void a_failed_read_gives_no_part_of_a_path(G_GNUC_UNUSED void **unused)
{
    struct place place = {.path = "d/e/f/g", .kind = PLACE_FILE, .version = BASE};
    for (int nth = 1;; nth++) {
        place_put(journal, &place);
        steps_left = nth;
        g_autoptr(GPtrArray) places = places_of_version(journal, BASE);
        bool has_failed = steps_left == 0;
        steps_left = 0;
        error_free(journal_end_transaction(journal, error_plain(ERROR_CANCELLED)));
        FOR_EACH(struct place, found, places)
            assert_string_equal(found->path, place.path);
        if (!has_failed) {
            assert_true(nth > 3 && places->len == 1);
            return;
        }
    }
}

static void own_changes_are_known_by_the_event_that_ends_a_cut(G_GNUC_UNUSED void **unused)
{
    int64_t cut;
    struct event own = {.op = "mkdir", .has_actor = true}, found = {.op = "found"};
    event_add(journal, &own);
    event_add(journal, &own);
    assert_true(backlog_has_own_changes(journal, 0));
    g_array_unref(dirty_cut(journal, &cut));
    event_add(journal, &found);
    assert_false(backlog_has_own_changes(journal, 2));
    succeeds(journal_end_transaction(journal, NULL));
    event_add(journal, &own);
    error_free(journal_end_transaction(journal, error_plain(ERROR_CONFLICT)));
    assert_false(backlog_has_own_changes(journal, 2));
    event_add(journal, &own);
    assert_true(backlog_has_own_changes(journal, 2));
}

static void a_snapshot_is_taken_again_only_after_a_change(G_GNUC_UNUSED void **unused)
{
    struct event request = {.op = "snapshot"};
    event_add(journal, &request);
    snapshot_request(journal, "s", true, &request);
    snapshots_follow_requests(journal, 0);
    int64_t first = tree_resolve(journal, ".stagefs/snapshots/s/d/file");
    assert_true(first > SNAPSHOTS_INO);
    snapshots_follow_requests(journal, 0);
    assert_int_equal(tree_resolve(journal, ".stagefs/snapshots/s/d/file"), first);
    event_add(journal, &(struct event){.op = "write"});
    snapshots_follow_requests(journal, 0);
    assert_true(tree_resolve(journal, ".stagefs/snapshots/s/d/file") > first);
}

static int64_t request_snapshot(bool create)
{
    struct event request = {.op = create ? "snapshot" : "snapshot-delete", .detail = "s"};
    event_add(journal, &request);
    snapshot_request(journal, "s", create, &request);
    return request.seq;
}

static void
a_withdrawal_adds_events_that_belong_in_its_snapshots_record(G_GNUC_UNUSED void **unused)
{
    int64_t first = request_snapshot(true);
    snapshots_follow_requests(journal, 0);
    assert_true(snapshot_withdraw(journal, first, "late"));
    assert_committed("SELECT op FROM history", "snapshot\nsnapshot-refused\nsnapshot-delete\n");
    assert_true(snapshots_split_at(journal, first) && !snapshots_split_at(journal, first + 2));
    assert_false(snapshot_event(journal, "s") || snapshot_is_wanted(journal, "s"));

    int64_t second = request_snapshot(true);
    request_snapshot(false);
    int64_t third = request_snapshot(true);
    assert_true(snapshot_withdraw(journal, second, "late"));
    snapshots_follow_requests(journal, 0);
    assert_int_equal(snapshot_event(journal, "s"), third);
}

static void move_file(const char *from, const char *to, int64_t version)
{
    g_autoptr(GBytes) value = g_bytes_new(to, strlen(to));
    entry_delete(journal, DIRECTORY, from);
    entry_put(journal, &(struct entry){DIRECTORY, FILE_INO, (char *)to, NULL}, false);
    xattr_set(journal, FILE_INO, "user.name", value);
    add_version(version, 0);
    put_file(version);
    dirty_mark(journal, FILE_INO);
}

static void assert_next_commit(const char *expected)
{
    assert_committed(
        "SELECT e.name, version, CAST(value AS TEXT) FROM cut_entries e JOIN cut_nodes "
        "USING (ino) LEFT JOIN cut_xattrs USING (ino) WHERE parent = 2",
        expected);
}

static void merged_cuts_give_up_only_what_no_other_needs(G_GNUC_UNUSED void **unused)
{
    queue_cut(journal);
    int64_t first = queue_newest(journal).number;
    move_file("file", "second", LAYER);
    queue_cut(journal);
    move_file("second", "third", OTHER);
    queue_cut(journal);
    move_file("third", "file", OTHER + 1);
    assert_next_commit("file|4|\n");
    queue_merge(journal, first + 1, first + 1);
    assert_committed("SELECT id FROM contents WHERE refs = 0", "5\n");
    assert_next_commit("file|4|\n");
    dirty_clear(journal, first);
    assert_next_commit("third|6|third\n");
    int64_t cut;
    g_autoptr(GArray) inodes = dirty_cut(journal, &cut);
    assert_true(cut == first + 2 && inodes->len == 1);
    queue_merge_all(journal);
    assert_next_commit("file|7|file\n");
    assert_committed("SELECT id FROM contents WHERE refs > 0", "7\n");
}

static void a_snapshot_has_the_tree_of_its_cut(G_GNUC_UNUSED void **unused)
{
    struct node copy;
    queue_cut(journal);
    move_file("file", "second", LAYER);
    request_snapshot(true);
    queue_cut(journal);
    move_file("second", "third", OTHER);
    snapshots_follow_requests(journal, 0);
    assert_false(snapshot_event(journal, "s"));
    dirty_clear(journal, queue_oldest(journal).number);
    snapshots_follow_requests(journal, 0);
    assert_true(node_get(journal, tree_resolve(journal, ".stagefs/snapshots/s/d/second"), &copy));
    g_autoptr(GBytes) value = xattr_get(journal, copy.ino, "user.name");
    assert_true(copy.version == LAYER && g_bytes_get_size(value) == strlen("second"));
    assert_false(tree_resolve(journal, ".stagefs/snapshots/s/d/third"));
}

/* Exports the journal, changes the checkpoint by a script, and imports it into a new journal. */
static struct error *import_after(const char *script)
{
    AUTO_STATE(exported);
    AUTO_STATE(fresh);
    g_autofree char *path = g_build_filename(exported, "journal.db", NULL);
    struct export *export;
    atomic_bool cancelled = false;
    struct journal *other;
    succeeds(export_begin(journal, path, false, &export));
    succeeds(export_finish(export, &cancelled));
    assert_rows(exported, script, "");
    succeeds(journal_open(fresh, &other));
    journal_enter(other);
    struct error *error = journal_leave(other, checkpoint_import(other, path, 1));
    assert_false(journal_is_corrupt(other));
    assert_rows(fresh, "SELECT count(*) FROM nodes", error ? "0\n" : "3\n");
    journal_close(other);
    return error;
}

static void a_checkpoint_is_imported_whole_or_refused_with_its_fault(G_GNUC_UNUSED void **unused)
{
    static const char *const cases[][2] = {
        {"PRAGMA user_version = 2", "upgrade"},
        {"CREATE VIEW more AS SELECT 1", "plain tables"},
        {"DROP TABLE xattrs", "xattrs"},
        {"UPDATE nodes SET size = -1", "an inode"},
        {"UPDATE entries SET name = '..'", "a name"},
        {"UPDATE contents SET sha256 = 'short'", "a content"},
        {"UPDATE places SET kind = 9", "a place"},
        {"UPDATE settings SET value = -1 WHERE name = 'id_bound'", "history"},
        {"UPDATE records SET number = 2", "commit 1"},
    };
    record_head_put(journal, &(struct record_head){.number = 1, .state = RECORD_DONE});
    succeeds(journal_end_transaction(journal, NULL));
    succeeds(import_after(""));
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        AUTO_ERROR *error = import_after(cases[i][0]);
        assert_true(error && strstr(error->message, cases[i][1]));
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_journal, check_and_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(an_inode_moves_through_the_backlog),
        TEST(merged_cuts_give_up_only_what_no_other_needs),
        TEST(a_snapshot_has_the_tree_of_its_cut),
        TEST(a_failed_read_is_no_damage),
        TEST(damage_that_a_side_connection_meets_is_the_journals),
        TEST(damage_that_an_export_meets_is_the_journals),
        TEST(a_failed_read_gives_no_part_of_a_path),
        TEST(a_request_for_a_commit_lasts_until_its_cut_is_recorded),
        TEST(own_changes_are_known_by_the_event_that_ends_a_cut),
        TEST(a_snapshot_is_taken_again_only_after_a_change),
        TEST(a_withdrawal_adds_events_that_belong_in_its_snapshots_record),
        TEST(a_checkpoint_is_imported_whole_or_refused_with_its_fault),
        TEST(each_kind_of_reference_keeps_a_layer_and_its_base),
        TEST(a_version_that_nothing_takes_is_garbage),
        TEST(cached_rows_follow_statements_and_rollbacks),
        TEST(a_record_removes_what_was_found_below_a_directory),
        TEST(a_call_that_fails_changes_nothing_and_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
