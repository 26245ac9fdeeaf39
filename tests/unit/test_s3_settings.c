/* Profiles and the addresses of roles. Nothing here is sent, and no file is read. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "store/s3/address.h"
#include "store/s3/role.h"

#define CHECK(name) static void name(G_GNUC_UNUSED void **state)
#define AUTO_PROFILE __attribute__((cleanup(s3_profile_clear))) struct s3_profile
#define LONG_NAME "123456789012_AdministratorAccess_for_the_backups_of_"

static int clear_environment(G_GNUC_UNUSED void **state)
{
    return clearenv();
}

static struct s3_profile configured(const char *name, const char *text)
{
    struct s3_profile profile = {.name = g_strdup(name)};
    assert_null(s3_profile_parse(text, &profile.config));
    return profile;
}

CHECK(profiles_are_read_as_people_write_them)
{
    const char *text = "# a comment\n[profile " LONG_NAME "a]\nregion = a\n"
                       "[ Profile  '" LONG_NAME "b' ] ; a comment\n"
                       "  s3 =\n    region = nested\n\n    # why\n    addressing_style = path\n"
                       "  Region='b'\n  credential_process = 'sh' -c 'x ; y'\n  empty =\n"
                       "[profile " LONG_NAME "c]\nregion = c";
    AUTO_PROFILE profile = configured(LONG_NAME "b", text);
    assert_string_equal(s3_profile_get(&profile, "region"), "b");
    assert_string_equal(s3_profile_get(&profile, "s3.addressing_style"), "path");
    assert_string_equal(s3_profile_get(&profile, "credential_process"), "'sh' -c 'x ; y'");
    assert_null(s3_profile_get(&profile, "empty"));
    AUTO_PROFILE other = configured(LONG_NAME, text);
    assert_false(s3_profile_exists(&other));
}

CHECK(bad_lines_are_named_and_not_repeated)
{
    g_autofree char *token = g_strnfill(S3_MAX_PROFILE_LINE, 't');
    g_autofree char *too_long = g_strconcat("[a]\nhush=", token, NULL);
    const char *examples[][2] = {
        {"[a]\n\nhush\n", "line 3"}, {"key = hush\n", "line 1"}, {too_long, "16384 bytes"}};
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        AUTO_ERROR *error = s3_profile_parse(examples[i][0], &(GHashTable *){NULL});
        assert_true(error && strstr(error->message, examples[i][1]));
        assert_null(strstr(error->message, "hush"));
    }
}

static void expect_place(const struct store_config *config, const struct s3_profile *profile,
                         const char *expected)
{
    struct s3_address address;
    assert_null(s3_address_parse(config, profile, &address));
    g_autofree char *host = s3_host(&address, &address.region);
    g_autofree char *place = g_strconcat(host, " ", address.region.name, NULL);
    assert_string_equal(place, expected);
    s3_address_clear(&address);
}

CHECK(options_beat_variables_and_those_a_profile)
{
    const char *text = "[profile a]\nendpoint_url = http://localhost:1\nregion = one\n"
                       "[profile b]\nendpoint_url = http://localhost:1\nservices = own\n"
                       "s3 =\n addressing_style = virtual\n"
                       "[services own]\ns3 =\n endpoint_url = http://localhost:2\n";
    AUTO_PROFILE a = configured("a", text);
    AUTO_PROFILE b = configured("b", text);
    struct store_config config = {.url = "s3://b"};
    expect_place(&config, &a, "localhost:1 one");
    expect_place(&config, &b, "b.localhost:2 us-east-1");
    setenv("AWS_ENDPOINT_URL", "http://localhost:3", 1);
    setenv("AWS_REGION", "three", 1);
    expect_place(&config, &a, "localhost:3 three");
    config.region = "four";
    expect_place(&config, &a, "localhost:3 four");
}

static bool finds_role(const char *kind)
{
    struct s3_role role;
    AUTO_ERROR *error = s3_role_find(kind, &role);
    s3_role_clear(&role);
    return !error;
}

CHECK(a_role_needs_a_private_way_to_its_keys)
{
    assert_false(finds_role("container") || finds_role("other"));
    const char *accepted[] = {"http://127.0.0.9:1/k", "http://[::1]/k", "https://keys.invalid/k"};
    const char *refused[] = {"http://keys.invalid/k", "http://127.0.0.1.invalid/",
                             "http://localhost@keys.invalid/", "file:///k", "localhost/k"};
    for (size_t i = 0; i < G_N_ELEMENTS(accepted); i++) {
        setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", accepted[i], 1);
        assert_true(finds_role("container"));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++) {
        setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", refused[i], 1);
        assert_false(finds_role("container"));
    }
    setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://localhost:1", 1);
    assert_true(finds_role("instance"));
    setenv("AWS_EC2_METADATA_DISABLED", "True", 1);
    assert_false(finds_role("instance"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(profiles_are_read_as_people_write_them),
        cmocka_unit_test(bad_lines_are_named_and_not_repeated),
        cmocka_unit_test_setup(options_beat_variables_and_those_a_profile, clear_environment),
        cmocka_unit_test_setup(a_role_needs_a_private_way_to_its_keys, clear_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
