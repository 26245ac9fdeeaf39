#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "store/ftp/reply.h"

static const struct ftp_reply *hear(const char *text)
{
    static struct ftp_reply reply;
    reply.text = reply.text ? g_string_truncate(reply.text, 0) : g_string_new(NULL);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++)
        ftp_reply_add_line(&reply, *line, strlen(*line));
    return &reply;
}

static void only_the_last_line_has_the_code(G_GNUC_UNUSED void **state)
{
    assert_int_equal(hear("226-first\r\n 550 second")->code, 0);
    assert_int_equal(hear("226-first\r\n226 last\r")->code, 226);
    assert_string_equal(hear("150 earlier\r\n226 later\r")->text->str, "226 later\n");
}

static void refusals_are_classified(G_GNUC_UNUSED void **state)
{
    static const struct {
        const char *text;
        enum error_code meaning;
    } examples[] = {
        {"421 Timeout.", ERROR_RETRYABLE},
        {"425 No data connection", ERROR_RETRYABLE},
        {"450 Busy", ERROR_RETRYABLE},
        {"503 RNFR required first.", ERROR_RETRYABLE},
        {"451 Rename failure: Permission denied", ERROR_DENIED},
        {"550 No such file or directory", ERROR_UNEXPLAINED},
        {"452 Later", ERROR_STORE_FULL},
        {"552 No", ERROR_STORE_FULL},
        {"451 Error during write to file", ERROR_STORE_FULL},
        {"550 Quota exceeded", ERROR_STORE_FULL},
        {"451 Failure writing to local file.", ERROR_STORE_FULL},
        {"550 /disk full: failed", ERROR_UNEXPLAINED},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        AUTO_ERROR *error = ftp_reply_error(hear(examples[i].text), "/disk full");
        assert_string_equal(error->message, examples[i].text);
        assert_int_equal(error_code_of(error), examples[i].meaning);
    }
}

static void a_name_cannot_pose_as_a_reason(G_GNUC_UNUSED void **state)
{
    assert_true(ftp_reply_says_missing(hear("550 /a: No such file or directory"), "/a"));
    assert_false(ftp_reply_says_missing(hear("550 /a: no such file or directory: I/O error"),
                                        "/a: no such file or directory"));
}

static void words_cannot_steer_a_terminal(G_GNUC_UNUSED void **state)
{
    AUTO_ERROR *error = ftp_reply_error(hear("550-a\n550 \033[2J"), "");
    assert_string_equal(error->message, "550-a 550 \\x1b[2J");
}

static void sizes(G_GNUC_UNUSED void **state)
{
    assert_int_equal(ftp_reply_size(hear("213 5000000000")), 5000000000);
    assert_int_equal(ftp_reply_size(hear("150 Opening for a (1 bytes) (22 bytes).")), 22);
    assert_int_equal(ftp_reply_size(hear("213 12 apples")), -1);
    assert_int_equal(ftp_reply_size(hear("213 99999999999999999999")), -1);
    assert_int_equal(ftp_reply_size(hear("550 12")), -1);
}

static void features(G_GNUC_UNUSED void **state)
{
    const struct ftp_reply *reply = hear("211-Features\n MFMTX\n mlst Type*;size*;\n211 End");
    g_autofree char *facts = ftp_reply_feature(reply, "MLST");
    assert_string_equal(facts, " type*;size*;");
    assert_null(ftp_reply_feature(reply, "MFMT"));
    g_autofree char *none = ftp_reply_feature(hear("211-Features\n211-MLST\n211 End"), "MLST");
    assert_string_equal(none, "");
}

static void directories(G_GNUC_UNUSED void **state)
{
    g_autofree char *path = ftp_reply_directory(hear("257 \"/a \"\"b\"\"\" is \"it\""));
    assert_string_equal(path, "/a \"b\"");
    assert_null(ftp_reply_directory(hear("257 \"/open")));
    assert_null(ftp_reply_directory(hear("550 \"/a\"")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_last_line_has_the_code),
        cmocka_unit_test(refusals_are_classified),
        cmocka_unit_test(a_name_cannot_pose_as_a_reason),
        cmocka_unit_test(words_cannot_steer_a_terminal),
        cmocka_unit_test(sizes),
        cmocka_unit_test(features),
        cmocka_unit_test(directories),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
