/* What is written down about refused logins. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/io.h"
#include "store/logins.h"

#define ACCOUNT "account"
#define GUESSES 1000

static char *state_home, *folder, *path;

static struct login_mark mark_for(const char *password_file, char *password, char **command)
{
    struct store_config config = {"ftp://u@localhost", .password_file = password_file};
    struct address address = {.password = password};
    struct login_secret *secret = login_secret_new(&config, &address, command);
    struct login_mark mark = login_secret_mark(secret);
    login_secret_free(secret);
    return mark;
}

static struct login_mark mark_in_command(char *password)
{
    return mark_for(NULL, NULL, (char *[]){"sshpass", "-p", password, "ssh", NULL});
}

static struct login_mark mark_in_variable(char *password)
{
    g_setenv("STAGEFS_PASSWORD", password, TRUE);
    return mark_for(NULL, password, NULL);
}

static struct login_mark mark_in_pipe(char *password)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    g_autofree char *name = g_strdup_printf("/dev/fd/%d", ends[0]);
    struct login_mark mark = mark_for(name, password, NULL);
    close(ends[0]);
    close(ends[1]);
    return mark;
}

static void a_mark_follows_the_password_but_confirms_no_guess(G_GNUC_UNUSED void **state)
{
    struct login_mark (*const ways[])(char *) = {mark_in_command, mark_in_variable, mark_in_pipe};
    for (size_t way = 0; way < G_N_ELEMENTS(ways); way++) {
        g_autoptr(GHashTable) marks = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        for (int guess = 0; guess < GUESSES; guess++) {
            g_autofree char *password = g_strdup_printf("word-%d", guess);
            struct login_mark first = ways[way](password), second = ways[way](password);
            assert_string_equal(first.text, second.text);
            g_hash_table_add(marks, g_strdup(first.text));
        }
        assert_in_range(g_hash_table_size(marks), 128, 256);
    }
}

static void add_refusal(int64_t time)
{
    struct login_memory *memory = login_memory_new(ACCOUNT, LOGIN_WINDOW);
    login_memory_add(memory, (struct login_note){time, false, {"mark"}});
    login_memory_free(memory);
}

static void damage_hides_no_later_refusal(G_GNUC_UNUSED void **state)
{
    add_refusal(clock_wall());
    struct stat file;
    assert_int_equal(stat(path, &file), 0);
    assert_int_equal(file.st_mode & 077, 0);
    assert_int_equal(truncate(path, file.st_size + 100), 0);
    add_refusal(clock_wall());
    struct login_memory *memory = login_memory_new(ACCOUNT, LOGIN_WINDOW);
    assert_int_equal(login_memory_recall(memory)->len, 2);
    assert_int_equal(truncate(path, 1024 * MIB), 0);
    add_refusal(clock_wall());
    assert_int_equal(login_memory_recall(memory)->len, 1);
    login_memory_free(memory);
}

static void a_clock_that_is_set_back_makes_no_pause_longer(G_GNUC_UNUSED void **state)
{
    add_refusal(clock_wall() + LOGIN_WINDOW / 2);
    struct login_memory *memory = login_memory_new(ACCOUNT, LOGIN_WINDOW);
    const GArray *notes = login_memory_recall(memory);
    assert_int_equal(notes->len, 1);
    assert_true(g_array_index(notes, struct login_note, 0).time <= clock_wall());
    login_memory_free(memory);
}

static void no_trial_goes_beside_a_probe(G_GNUC_UNUSED void **state)
{
    struct store store = {.stall_timeout = 60 * SECOND};
    struct logins *logins = logins_new(&store, LOGIN_PER_REQUEST, NULL, NULL);
    struct login first = {0}, sent[4] = {0}, trial = {0}, *probe = NULL;
    assert_null(login_begin(logins, &first));
    login_accepted(&first);
    for (struct login *next = sent; !probe; next++) {
        assert_true(next < sent + G_N_ELEMENTS(sent));
        next->may_probe = true;
        assert_null(login_begin(logins, next));
        probe = next->is_probe ? next : NULL;
    }
    for (struct login *each = sent; each < probe; each++)
        error_free(login_refused(each, error_new(ERROR_DENIED, "401"), true));
    store.stall_timeout = 0;
    AUTO_ERROR *waits = login_begin(logins, &trial);
    assert_true(error_is(waits, ERROR_TIMED_OUT));
    error_free(login_refused(probe, error_new(ERROR_DENIED, "401"), false));
    AUTO_ERROR *paused = login_begin(logins, &trial);
    assert_true(error_is(paused, ERROR_LOGIN_REFUSED));
    logins_free(logins);
}

static int forget(G_GNUC_UNUSED void **state)
{
    return unlink(path);
}

int main(void)
{
    state_home = g_dir_make_tmp("stagefs-logins-XXXXXX", NULL);
    g_setenv("XDG_STATE_HOME", state_home, TRUE);
    folder = g_build_filename(state_home, "stagefs", "logins", NULL);
    path = g_build_filename(folder, sha256_of(ACCOUNT, strlen(ACCOUNT)).hex, NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mark_follows_the_password_but_confirms_no_guess),
        cmocka_unit_test_teardown(damage_hides_no_later_refusal, forget),
        cmocka_unit_test_teardown(a_clock_that_is_set_back_makes_no_pause_longer, forget),
        cmocka_unit_test(no_trial_goes_beside_a_probe),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    g_autofree char *between = g_path_get_dirname(folder);
    return failed | rmdir(folder) | rmdir(between) | rmdir(state_home);
}
