/* Renames on a filesystem that cannot refuse a taken name by itself, as NFS. */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/io.h"

static int look_fails_with;

/* These two take the place of the C library's. */
int renameat2(G_GNUC_UNUSED int from_directory, G_GNUC_UNUSED const char *from,
              G_GNUC_UNUSED int to_directory, G_GNUC_UNUSED const char *to,
              G_GNUC_UNUSED unsigned flags)
{
    errno = EINVAL;
    return -1;
}

int fstatat(G_GNUC_UNUSED int directory, G_GNUC_UNUSED const char *name,
            G_GNUC_UNUSED struct stat *status, G_GNUC_UNUSED int flags)
{
    errno = look_fails_with;
    return errno ? -1 : 0;
}

static int rename_after_look(const char *from, const char *to, int outcome)
{
    look_fails_with = outcome;
    return io_rename_new(AT_FDCWD, from, AT_FDCWD, to, false) ? errno : 0;
}

static void only_a_name_that_is_known_to_be_free_is_taken(G_GNUC_UNUSED void **state)
{
    g_autofree char *from = NULL;
    close(g_file_open_tmp(NULL, &from, NULL));
    g_autofree char *to = g_strconcat(from, ".new", NULL);
    assert_int_equal(rename_after_look(from, to, 0), EEXIST);
    assert_int_equal(rename_after_look(from, to, ESTALE), ESTALE);
    assert_int_equal(rename_after_look(from, to, ENOENT), 0);
    assert_int_equal(unlink(to), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_name_that_is_known_to_be_free_is_taken)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
