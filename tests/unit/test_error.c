/* Codes, classes and errnos. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/error.h"

/* An NFS server's ESTALE must not read as content that is gone for good, and so on. */
static void a_system_call_cannot_pose_as_one_of_our_outcomes(G_GNUC_UNUSED void **state)
{
    static const enum error_code ours[] = {
        ERROR_SOURCE_CHANGED, ERROR_VERSION_GONE, ERROR_NEEDS_LISTING, ERROR_OTHER_WRITER,
        ERROR_NOT_MOUNTED,    ERROR_IN_PROGRESS,  ERROR_CANCELLED,     ERROR_WRITERS_UNKNOWN};
    for (size_t i = 0; i < G_N_ELEMENTS(ours); i++) {
        AUTO_ERROR *own = error_plain(ours[i]);
        AUTO_ERROR *system = error_system(error_errno(own), "read");
        assert_true(error_is(own, ours[i]));
        assert_false(error_is(system, ours[i]));
        assert_int_equal(error_errno(system), error_errno(own));
    }
}

static void a_spent_quota_is_a_full_store(G_GNUC_UNUSED void **state)
{
    AUTO_ERROR *error = error_system(EDQUOT, "write");
    assert_true(error_is(error, ERROR_STORE_FULL) && error_is(error, ERROR_PERMANENT));
    assert_int_equal(error_errno(error), ENOSPC);
}

static void another_class_keeps_the_code_and_the_errno(G_GNUC_UNUSED void **state)
{
    AUTO_ERROR *first = error_reclassify(error_plain(ERROR_OTHER_WRITER), ERROR_RETRYABLE);
    AUTO_ERROR *copy = error_copy(first);
    assert_true(error_is(copy, ERROR_OTHER_WRITER) && error_is(copy, ERROR_RETRYABLE));
    assert_false(error_is(copy, ERROR_CONFLICT));
    assert_int_equal(error_errno(copy), EBUSY);

    AUTO_ERROR *absent = error_reclassify(error_posix(ENOENT), ERROR_RETRYABLE);
    assert_false(error_is(absent, ERROR_ABSENT));
}

static void another_code_keeps_only_the_message(G_GNUC_UNUSED void **state)
{
    AUTO_ERROR *error = error_recode(error_new(ERROR_ABSENT, "gone"), ERROR_SOURCE_CHANGED);
    assert_int_equal(error_class(error), ERROR_CONFLICT);
    assert_int_equal(error_errno(error), ESTALE);
    assert_string_equal(error_reword(error, "it is %s", error->message)->message, "it is gone");
}

static void context_hides_neither_the_subject_nor_the_root_cause(G_GNUC_UNUSED void **state)
{
    AUTO_ERROR *error = error_about(error_system(EIO, "write a: b"), "upload", "a: b");
    AUTO_ERROR *copy = error_copy(error_reword(error, "%s (wait)", error->message));
    error_recode(error_wrap(copy, "commit"), ERROR_BUSY);
    assert_string_equal(copy->message,
                        "commit: upload /a: b: write a: b: Input/output error (wait)");
    assert_string_equal(error_subject(copy), "a: b");
    assert_string_equal(error_root_cause(copy), "Input/output error (wait)");
    assert_string_equal(error_root_cause(error_reword(copy, "short")), "short");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_system_call_cannot_pose_as_one_of_our_outcomes),
        cmocka_unit_test(a_spent_quota_is_a_full_store),
        cmocka_unit_test(another_class_keeps_the_code_and_the_errno),
        cmocka_unit_test(another_code_keeps_only_the_message),
        cmocka_unit_test(context_hides_neither_the_subject_nor_the_root_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
