/* What a reader of the tree sees while somebody holds the journal. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "journals.h"
#include "tree/tree.h"

#define FILE_INO 7

static void put_file(struct journal *journal, int64_t size)
{
    node_put(journal, &(struct node){.ino = FILE_INO, .mode = S_IFREG, .nlink = 1, .size = size});
    entry_put(journal, &(struct entry){ROOT_INO, FILE_INO, "f", NULL}, false);
}

static struct tree *open_with_file(const char *state, bool follower)
{
    struct journal *journal;
    struct tree *tree;
    succeeds(journal_open(state, &journal));
    succeeds(tree_open(journal, NULL, follower, &tree));
    stale_attach(tree_stale(tree), true);
    journal_enter(journal);
    put_file(journal, 1);
    succeeds(journal_leave(journal, NULL));
    return tree;
}

static void close_all(struct tree *tree)
{
    struct journal *journal = tree_journal(tree);
    tree_close(tree);
    journal_close(journal);
}

static int64_t size_by_name(struct tree *tree)
{
    struct node node;
    succeeds(tree_read_child(tree, ROOT_INO, "f", &node));
    return node.size;
}

static int64_t size_by_id(struct tree *tree, int64_t id)
{
    struct node node;
    succeeds(tree_read_node(tree, inodes_number(tree_inodes(tree), id), &node));
    return node.size;
}

/* With one thread, a reader that waited for the journal would never return. */
static void a_reader_sees_the_last_commit(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct tree *tree = open_with_file(state, false);
    struct journal *journal = tree_journal(tree);
    journal_enter(journal);
    put_file(journal, 2);
    assert_int_equal(size_by_name(tree), 1);
    succeeds(journal_end_transaction(journal, NULL));
    assert_int_equal(size_by_name(tree), 2);
    succeeds(journal_leave(journal, NULL));
    close_all(tree);
}

static void what_is_looked_up_during_a_change_is_dropped_after_it(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct tree *tree = open_with_file(state, false);
    struct journal *journal = tree_journal(tree);
    journal_enter(journal);
    tree_announce(journal, FILE_INO, NULL);
    put_file(journal, 2);
    inodes_count_lookup(tree_inodes(tree), FILE_INO);
    succeeds(journal_leave(journal, NULL));
    stale_add(tree_stale(tree), ROOT_INO, NULL);
    g_autofree struct stale_item *first = stale_next(tree_stale(tree));
    assert_int_equal(first->id, FILE_INO);
    close_all(tree);
}

static void a_followers_old_id_keeps_the_old_file(G_GNUC_UNUSED void **unused)
{
    AUTO_STATE(state);
    struct tree *tree = open_with_file(state, true);
    struct journal *journal = tree_journal(tree);
    struct node file = {.ino = FILE_INO};
    for (int commits = 0; commits < 2; commits++) {
        journal_enter(journal);
        tree_announce(journal, FILE_INO, NULL);
        put_file(journal, 2);
        inodes_count_lookup(tree_inodes(tree), FILE_INO);
        error_free(journal_leave(journal, commits ? NULL : error_plain(ERROR_CANCELLED)));
        assert_int_equal(inodes_describe(tree_inodes(tree), &file) != FILE_INO, commits);
        assert_int_equal(size_by_name(tree), 1 + commits);
        assert_int_equal(size_by_id(tree, FILE_INO), 1);
    }
    close_all(tree);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reader_sees_the_last_commit),
        cmocka_unit_test(what_is_looked_up_during_a_change_is_dropped_after_it),
        cmocka_unit_test(a_followers_old_id_keeps_the_old_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
