/* The states of a commit, the writer's schedule, and results that are written in groups. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/scope.h"
#include "base/sync.h"
#include "journal/backlog.h"
#include "publish/schedule.h"
#include "publish/write_group.h"
#include "remote/commit_state.h"
#include "tests/unit/journals.h"

static void refuses(struct journal *journal, struct record_head *head, enum record_state to)
{
    enum record_state before = head->state;
    AUTO_ERROR *error = commit_move(journal, head, to);
    assert_true(error_is(error, ERROR_DAMAGED));
    assert_int_equal(head->state, before);
}

static void a_commit_goes_only_forward_once_it_is_recorded(G_GNUC_UNUSED void **state)
{
    AUTO_STATE(directory);
    struct journal *journal;
    struct record_head head = {.number = 1};
    succeeds(journal_open(directory, &journal));
    refuses(journal, &head, RECORD_STORED);
    succeeds(commit_move(journal, &head, RECORD_PREPARED));
    refuses(journal, &head, RECORD_DONE);
    succeeds(commit_move(journal, &head, RECORD_ABANDONED));
    succeeds(commit_move(journal, &head, RECORD_PREPARED));
    assert_int_equal(head.state, 0);
    for (enum record_state to = RECORD_STORED; to <= RECORD_DONE; to++) {
        succeeds(commit_move(journal, &head, to));
        refuses(journal, &head, RECORD_ABANDONED);
        refuses(journal, &head, to - 1);
        assert_int_equal(head.state, to);
    }
    journal_close(journal);
    assert_rows(directory, "SELECT number, state FROM records", "1|3\n");
}

static void a_cycle_waits_for_a_pause_but_not_for_ever(G_GNUC_UNUSED void **state)
{
    struct schedule schedule = {0};
    struct workload workload = {1, 10 * SECOND, 10 * SECOND, .sweep_due = NEVER};
    assert_int_equal(schedule_next(&schedule, &workload), 10 * SECOND + 200 * MILLISECOND);
    workload.last_change = 20 * SECOND;
    assert_int_equal(schedule_next(&schedule, &workload), 12 * SECOND);
    workload.rest_until = 18 * SECOND;
    assert_int_equal(schedule_next(&schedule, &workload), 18 * SECOND);
    workload.has_queue = true;
    assert_int_equal(schedule_next(&schedule, &workload), 0);
}

static void parked_files_are_tried_ever_less_often(G_GNUC_UNUSED void **state)
{
    static const int64_t pauses[] = {15, 30, 60, 120, 240, 480, 600, 600};
    struct schedule schedule = {0};
    struct workload idle = {.sweep_due = NEVER};
    for (size_t i = 0; i < G_N_ELEMENTS(pauses); i++) {
        schedule_update(&schedule,
                        &(struct cycle_result){.tried_parked = true, .any_parked = true});
        assert_int_equal(schedule_next(&schedule, &idle), pauses[i] * SECOND);
    }
    schedule_update(&schedule, &(struct cycle_result){0});
    assert_int_equal(schedule_next(&schedule, &idle), NEVER);
}

struct tally {
    struct journal *journal;
    struct wakeup written;
};

static void add_up(void *context, void *item)
{
    struct tally *tally = context;
    int64_t sum = setting_number(tally->journal, "sum") + (int64_t)GPOINTER_TO_SIZE(item);
    setting_set_number(tally->journal, "sum", sum);
    wakeup_signal(&tally->written);
}

static void each_result_is_written_once_even_without_a_flush(G_GNUC_UNUSED void **state)
{
    AUTO_STATE(directory);
    struct tally tally = {.written = WAKEUP_INITIALIZER};
    succeeds(journal_open(directory, &tally.journal));
    struct write_group *group = write_group_new(tally.journal, add_up, &tally);
    succeeds(write_group_add(group, KEY(1)));
    assert_true(wakeup_wait(&tally.written, clock_steady() + 60 * SECOND));
    for (size_t item = 2; item <= 100; item++)
        succeeds(write_group_add(group, KEY(item)));
    succeeds(write_group_flush(group));
    write_group_free(group);
    journal_enter(tally.journal);
    assert_int_equal(setting_number(tally.journal, "sum"), 5050);
    succeeds(journal_leave(tally.journal, NULL));
    journal_close(tally.journal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_commit_goes_only_forward_once_it_is_recorded),
        cmocka_unit_test(a_cycle_waits_for_a_pause_but_not_for_ever),
        cmocka_unit_test(parked_files_are_tried_ever_less_often),
        cmocka_unit_test(each_result_is_written_once_even_without_a_flush),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
