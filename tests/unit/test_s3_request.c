/* URLs and signatures. Nothing here is sent. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/digest.h"
#include "store/s3/address.h"
#include "store/s3/sign.h"

static int clear_environment(G_GNUC_UNUSED void **state)
{
    return clearenv();
}

static void expect_url(struct store_config config, const char *key, const char *url)
{
    struct s3_address address;
    assert_null(s3_address_parse(&config, &(struct s3_profile){0}, &address));
    g_autofree char *host = s3_host(&address, &address.region), *path = s3_path(&address, key);
    g_autofree char *built = g_strconcat(address.scheme, "://", host, path, NULL);
    assert_string_equal(built, url);
    s3_address_clear(&address);
}

static void urls_follow_bucket_and_endpoint(G_GNUC_UNUSED void **state)
{
    static const char *const examples[][5] = {
        {"s3://b", NULL, NULL, "k", "https://b.s3.us-east-1.amazonaws.com/k"},
        {"s3://b", NULL, NULL, NULL, "https://b.s3.us-east-1.amazonaws.com/"},
        {"s3://b.c/p/", NULL, NULL, "k", "https://s3.us-east-1.amazonaws.com/b.c/p/k"},
        {"s3://b", NULL, "path", NULL, "https://s3.us-east-1.amazonaws.com/b"},
        {"s3://b/p q", "http://localhost:80/", NULL, "+%~ä",
         "http://localhost/b/p%20q/%2B%25~%C3%A4"},
        {"s3://b", "https://[::1]:9000/base/", NULL, "k", "https://[::1]:9000/base/b/k"},
        {"s3://b", "http://localhost:9000", "virtual", "k", "http://b.localhost:9000/k"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        const char *const *row = examples[i];
        expect_url((struct store_config){.url = row[0], .endpoint = row[1], .addressing = row[2]},
                   row[3], row[4]);
    }
}

static void variables_have_an_order(G_GNUC_UNUSED void **state)
{
    struct store_config config = {.url = "s3://b"};
    setenv("AWS_DEFAULT_REGION", "cn-north-1", 1);
    expect_url(config, "k", "https://b.s3.cn-north-1.amazonaws.com.cn/k");
    setenv("AWS_REGION", "eu-west-1", 1);
    expect_url(config, "k", "https://b.s3.eu-west-1.amazonaws.com/k");
    setenv("AWS_ENDPOINT_URL", "http://localhost:1", 1);
    expect_url(config, "k", "http://localhost:1/b/k");
    setenv("AWS_ENDPOINT_URL_S3", "http://localhost:2", 1);
    expect_url(config, "k", "http://localhost:2/b/k");
    config.endpoint = "http://localhost:3";
    expect_url(config, "k", "http://localhost:3/b/k");
}

static void bad_settings_are_not_repeated(G_GNUC_UNUSED void **state)
{
    static const struct store_config configs[] = {
        {.url = "s3://"},
        {.url = "s3://key:hush@b"},
        {.url = "s3://b/hush/../x"},
        {.url = "s3://b", .endpoint = "localhost:9000"},
        {.url = "s3://b", .endpoint = "http://key:hush@localhost"},
        {.url = "s3://b", .endpoint = "file:///hush"},
        {.url = "s3://b", .addressing = "other"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(configs); i++) {
        struct s3_address address;
        AUTO_ERROR *error = s3_address_parse(&configs[i], &(struct s3_profile){0}, &address);
        assert_true(error_is(error, ERROR_USAGE));
        assert_null(strstr(error->message, "hush"));
        s3_address_clear(&address);
    }
    assert_false(s3_region_parse("other.localhost/", &(struct s3_region){0}));
}

static void the_prefix_counts_towards_a_key(G_GNUC_UNUSED void **state)
{
    char key[S3_MAX_KEY + 1] = "";
    for (size_t i = 0; i < S3_MAX_KEY; i++)
        key[i] = i % 100 == 99 ? '/' : 'k';
    assert_null(s3_check_key(&(struct s3_address){.prefix = ""}, key));
    AUTO_ERROR *error = s3_check_key(&(struct s3_address){.prefix = "p/"}, key);
    assert_true(error_is(error, ERROR_NAME_TOO_LONG));
}

static void expect_signature(const char *path, const char *query, const char *header,
                             const char *ending)
{
    struct s3_credentials credentials = {.key_id = "AKIAIOSFODNN7EXAMPLE",
                                         .secret = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"};
    struct sha256 empty = sha256_of("", 0);
    struct s3_signing request = {.method = "GET",
                                 .host = "examplebucket.s3.amazonaws.com",
                                 .path = path,
                                 .query = query,
                                 .payload_sha256 = empty.hex,
                                 .region = "us-east-1",
                                 .time = INT64_C(1369353600) * SECOND};
    g_autoptr(GPtrArray) headers = g_ptr_array_new_with_free_func(g_free);
    if (header)
        g_ptr_array_add(headers, g_strdup(header));
    s3_sign(&credentials, &request, headers);
    assert_string_equal(strrchr(headers->pdata[headers->len - 1], '=') + 1, ending);
}

/* The example keys and requests that AWS publishes for Signature Version 4. */
static void signatures_match_the_published_ones(G_GNUC_UNUSED void **state)
{
    const char *ranged = "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41";
    expect_signature("/test.txt", "", "range: bytes=0-9", ranged);
    expect_signature("/test.txt", "", "range:    bytes=0-9", ranged);
    expect_signature("/", "lifecycle=", NULL,
                     "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
    expect_signature("/", "max-keys=2&prefix=J", NULL,
                     "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(urls_follow_bucket_and_endpoint, clear_environment),
        cmocka_unit_test_setup(variables_have_an_order, clear_environment),
        cmocka_unit_test_setup(bad_settings_are_not_repeated, clear_environment),
        cmocka_unit_test(the_prefix_counts_towards_a_key),
        cmocka_unit_test(signatures_match_the_published_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
