#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "store/address.h"

static void addresses_are_taken_apart(G_GNUC_UNUSED void **state)
{
    static const char *const examples[][4] = {
        {"ftp://localhost", "ftp://localhost", "", "ftp://localhost/"},
        {"FTP://u@localhost:21/a//b/./", "ftp://localhost", "a/b", "ftp://u@localhost/a/b"},
        {"ftp://u@localhost:2121//a", "ftp://localhost:2121", "/a", "ftp://u@localhost:2121//a"},
        {"ftp://u@localhost/%2Fa%20b", "ftp://localhost", "/a b", "ftp://u@localhost//a b"},
        {"FTPES://u@localhost:21", "ftp://localhost", "", "ftpes://u@localhost/"},
        {"ftps://u@localhost:990", "ftps://localhost", "", "ftps://u@localhost/"},
        {"ftps://u@localhost:21", "ftps://localhost:21", "", "ftps://u@localhost:21/"},
        {"ftp://u@localhost//", "ftp://localhost", "/", "ftp://u@localhost//"},
        {"webdav://-a.localhost:/~/a", "http://-a.localhost", "~/a", "webdav://-a.localhost/~/a"},
        {"ftp://u@x@[::1]:99/a#b?", "ftp://[::1]:99", "a#b?", "ftp://u%40x@[::1]:99/a%23b%3F"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        struct address address;
        assert_null(address_parse(examples[i][0], &address));
        assert_string_equal(address.origin, examples[i][1]);
        assert_string_equal(address.path, examples[i][2]);
        assert_string_equal(address.name, examples[i][3]);
        address_clear(&address);
    }
}

static void bad_addresses_are_not_repeated(G_GNUC_UNUSED void **state)
{
    static const char *const urls[] = {"ftp://u:hush@localhost/",
                                       "ftp://u:hush/x@localhost/",
                                       "ftp://u:hush@x@localhost",
                                       "ftp:///hush",
                                       "ftp://]/hush",
                                       "ftp://a`b/hush",
                                       "ftp://localhost:99999/hush",
                                       "ftp://localhost/hush%0d%0a",
                                       "ftp://hush%0a@localhost/",
                                       "ftp://localhost/hush%",
                                       "ftp://localhost/hush%00"};
    for (size_t i = 0; i < G_N_ELEMENTS(urls); i++) {
        struct address address;
        AUTO_ERROR *error = address_parse(urls[i], &address);
        assert_true(error_is(error, ERROR_USAGE));
        assert_null(strstr(error->message, "hush"));
        address_clear(&address);
    }
}

static void netrc_entries_match_host_and_user(G_GNUC_UNUSED void **state)
{
    const char *text = "# machine localhost login ann password comment\n"
                       "macdef init\nmachine localhost login ann password macro\n\n"
                       "machine other.localhost login ann password elsewhere\n"
                       "machine LOCALHOST\n  password #1 login ann\n"
                       "machine localhost login bob account machine password \"a \\\"b\\\"\"\n"
                       "default login eve password fallback";
    static const char *const examples[][3] = {{"ftp://localhost", "ann", "#1"},
                                              {"ftp://bob@localhost", "bob", "a \"b\""},
                                              {"ftp://third.localhost", "eve", "fallback"},
                                              {"ftp://joe@localhost", "joe", NULL}};
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        struct address address;
        assert_null(address_parse(examples[i][0], &address));
        assert_int_equal(address_netrc_login(text, &address), examples[i][2] != NULL);
        assert_string_equal(address.user, examples[i][1]);
        assert_int_equal(g_strcmp0(address.password, examples[i][2]), 0);
        address_clear(&address);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(addresses_are_taken_apart),
                                       cmocka_unit_test(bad_addresses_are_not_repeated),
                                       cmocka_unit_test(netrc_entries_match_host_and_user)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
