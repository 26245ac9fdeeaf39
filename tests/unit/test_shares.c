/* What guests get of the daemon, and what their groups give them where those are unknown. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "control/shares.h"
#include "tests/unit/journals.h"
#include "tree/permissions.h"

static const struct guest anna = {.uid = 4001, .gid = 4001}, ben = {.uid = 4002, .gid = 4002};
static const struct peer as_anna = {.actor.uid = 4001, .guest = &anna},
                         as_ben = {.actor.uid = 4002, .guest = &ben}, as_root = {.is_owner = true};

static struct error *give_up(G_GNUC_UNUSED void *context)
{
    return error_new(ERROR_INTERRUPTED, "it would wait");
}

static const struct caller impatient = {.check = give_up};

static bool goes(struct error *error)
{
    error_free(error);
    return !error;
}

static bool can_lock(struct shares *shares, const struct peer *peer, const char *name)
{
    struct share *share = share_new(shares, peer);
    bool locked = goes(share_lock(share, &impatient, peer->guest, name, NEVER));
    share_free(share);
    return locked;
}

static void a_lock_is_its_users_own(G_GNUC_UNUSED void **state)
{
    struct shares *shares = shares_new(NEVER / 2);
    struct share *promotion = share_new(shares, &as_anna), *deletion = share_new(shares, &as_anna);
    succeeds(share_lock(promotion, &impatient, &anna, "promotion 7", NEVER));
    succeeds(share_lock(deletion, &impatient, &anna, "deletion", NEVER));
    assert_false(can_lock(shares, &as_anna, "promotion 7"));
    assert_true(can_lock(shares, &as_ben, "promotion 7"));
    assert_true(can_lock(shares, &as_root, "promotion 7"));
    assert_false(can_lock(shares, &as_ben, "deletion") || can_lock(shares, &as_root, "deletion"));
    share_free(promotion);
    share_free(deletion);
    assert_true(can_lock(shares, &as_ben, "deletion"));
    shares_free(shares);
}

static void an_overdue_lock_is_taken_between_its_holders_changes(G_GNUC_UNUSED void **state)
{
    struct shares *shares = shares_new(0);
    struct share *holder = share_new(shares, &as_anna), *change = share_new(shares, &as_anna);
    succeeds(share_lock(holder, &impatient, &anna, "deletion", NEVER));
    succeeds(share_begin_change(change));
    assert_false(can_lock(shares, &as_root, "deletion"));
    share_end_request(change);
    assert_false(can_lock(shares, &as_ben, "deletion"));
    assert_true(can_lock(shares, &as_root, "deletion"));
    assert_false(goes(share_begin_change(change)));
    share_free(holder);
    succeeds(share_begin_change(change));
    share_free(change);
    shares_free(shares);
}

static void a_guest_uses_up_only_their_own_share(G_GNUC_UNUSED void **state)
{
    struct shares *shares = shares_new(0);
    GPtrArray *taken = g_ptr_array_new_with_free_func((GDestroyNotify)share_free);
    unsigned large = 0;
    for (struct share *share; taken->len < 100 && (share = share_new(shares, &as_anna));) {
        g_ptr_array_add(taken, share);
        large += goes(share_await_large_message(share, &impatient));
    }
    assert_int_equal(taken->len, 64);
    assert_int_equal(large, 2);
    g_ptr_array_add(taken, share_new(shares, &as_ben));
    succeeds(share_await_large_message(taken->pdata[64], &impatient));
    assert_true(can_lock(shares, &as_root, "any"));
    g_ptr_array_unref(taken);
    shares_free(shares);
}

static void unknown_groups_give_the_fewest_rights(G_GNUC_UNUSED void **state)
{
    char *directory = g_dir_make_tmp("stagefs-XXXXXX", NULL);
    struct journal *journal = NULL;
    g_autoptr(GArray) none = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    struct guest known = {.uid = 4001, .gid = 4001, .groups = none};
    struct node barred = {.ino = 2, .mode = S_IFREG | 0616, .gid = 4100};
    succeeds(journal_open(directory, &journal));
    journal_enter(journal);
    assert_true(guest_may(journal, &known, &barred, R_OK | W_OK));
    assert_false(guest_may(journal, &anna, &barred, R_OK) ||
                 guest_may(journal, &anna, &barred, X_OK));
    barred.mode = S_IFREG | 0644;
    assert_true(guest_may(journal, &anna, &barred, R_OK));
    succeeds(journal_leave(journal, NULL));
    journal_close(journal);
    remove_state(&directory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lock_is_its_users_own),
        cmocka_unit_test(an_overdue_lock_is_taken_between_its_holders_changes),
        cmocka_unit_test(a_guest_uses_up_only_their_own_share),
        cmocka_unit_test(unknown_groups_give_the_fewest_rights)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
