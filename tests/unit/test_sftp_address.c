/* SFTP addresses and the command that they make. Nothing here is run. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "store/sftp/call.h"
#include "store/sftp/ssh.h"

static void addresses_have_one_spelling(G_GNUC_UNUSED void **state)
{
    static const char *const examples[][4] = {
        {"sftp://nas", "sftp://nas/", "./k", " -s -- nas sftp"},
        {"SFTP://nas/~/a//b/", "sftp://nas/a/b", "a/b/k", "=no -s -- nas sftp"},
        {"sftp://nas/./~/a/b", "sftp://nas/~/a/b", "~/a/b/k", " -s -- nas sftp"},
        {"sftp://nas/~/~/a/b", "sftp://nas/~/a/b", "~/a/b/k", " -s -- nas sftp"},
        {"sftp://nas//", "sftp://nas//", "/k", " -s -- nas sftp"},
        {"sftp://u@nas:22/%2Fa%20b", "sftp://u@nas:22//a b", "/a b/k", "-l u -p 22 -s -- nas sftp"},
        {"sftp://a@b.c@[::1]/-x", "sftp://a%40b.c@[::1]/-x", "-x/k", "-l a@b.c -s -- ::1 sftp"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        struct address address;
        g_auto(GStrv) command = NULL;
        struct store_config config = {.url = examples[i][0], .ssh_command = "my\\ ssh -i 'a b'"};
        assert_null(ssh_command_for(&config, &address, &command));
        g_autofree char *path = sftp_path(&address, "k");
        g_autofree char *line = g_strjoinv(" ", command);
        assert_string_equal(address.name, examples[i][1]);
        assert_string_equal(path, examples[i][2]);
        assert_true(g_str_has_suffix(line, examples[i][3]));
        assert_string_equal(command[0], "my ssh");
        assert_string_equal(command[2], "a b");
        address_clear(&address);
    }
}

static void nothing_becomes_an_option_or_is_repeated(G_GNUC_UNUSED void **state)
{
    static const struct store_config configs[] = {
        {.url = "sftp://-ohush/"},
        {.url = "sftp://u@-hush/"},
        {.url = "sftp://%2Dhush/"},
        {.url = "sftp://-hush@nas/"},
        {.url = "sftp://%2Dhush@nas/"},
        {.url = "sftp://a%20hush@nas/"},
        {.url = "sftp://$(hush)@nas/"},
        {.url = "sftp://`hush`/"},
        {.url = "sftp://u:hush@nas/"},
        {.url = "sftp://nas:hush/"},
        {.url = "sftp://nas:0/"},
        {.url = "sftp://nas:65536/"},
        {.url = "sftp://nas:/hush"},
        {.url = "sftp://@nas/"},
        {.url = "sftp:///hush"},
        {.url = "sftp://nas/hush%00"},
        {.url = "sftp://nas/", .ssh_command = "ssh 'hush"},
        {.url = "sftp://nas/", .ssh_command = " "},
        {.url = "sftp://nas/", .password_file = "/hush"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(configs); i++) {
        struct address address;
        g_auto(GStrv) command = NULL;
        AUTO_ERROR *error = ssh_command_for(&configs[i], &address, &command);
        if (!error_is(error, ERROR_USAGE) || strstr(error->message, "hush"))
            fail_msg("%s: %s", configs[i].url, error ? error->message : "accepted");
        address_clear(&address);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_have_one_spelling),
        cmocka_unit_test(nothing_becomes_an_option_or_is_repeated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
