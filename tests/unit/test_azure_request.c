/* Addresses, credentials and signatures. Nothing here makes a request. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "store/azure/sign.h"

#define KEY "aHVzaC1odXNo"
#define SAS "sv=2021-12-02&se=2030-01-02T03%3A04Z&sig=hush%2B"
#define DATE "x-ms-date: Fri, 26 Jun 2015 23:39:12 GMT"
#define AUTO_ADDRESS __attribute__((cleanup(azure_address_clear))) struct azure_address

static void expect_text(char *found, const char *expected)
{
    assert_string_equal(found, expected);
    g_free(found);
}

static void expect_usage(struct error *error, const char *words)
{
    assert_true(error_is(error, ERROR_USAGE));
    assert_non_null(strstr(error->message, words));
    assert_null(strstr(error->message, "hush"));
    error_free(error);
}

static char *url_of(const char *url, const char *endpoint, const char *secret)
{
    AUTO_ADDRESS address;
    g_autoptr(azure_credentials) credentials = NULL;
    assert_null(azure_address_parse(url, &address));
    assert_null(azure_credentials_parse(secret, &credentials));
    assert_null(azure_address_find_server(&address, endpoint, credentials));
    return azure_url(&address, "k+", NULL, credentials->sas);
}

static void addresses_lead_to_their_servers(G_GNUC_UNUSED void **state)
{
    static const char *const examples[][4] = {
        {"az://acc/box", NULL, KEY, "https://acc.blob.core.windows.net/box/k%2B"},
        {"AZ://Acc/$web//a b/", NULL, " ?" SAS "\n\n",
         "https://acc.blob.core.windows.net/%24web/a%20b/k%2B?" SAS},
        {"az://acc/box", NULL, "sv=1&sig=wrap\r\nped\r\n",
         "https://acc.blob.core.windows.net/box/k%2B?sv=1&sig=wrapped"},
        {"az://acc/box", NULL, "\"sv=1&sig=a+b\"",
         "https://acc.blob.core.windows.net/box/k%2B?sv=1&sig=a%2Bb"},
        {"az://acc/box", NULL, "accountname=acc; AccountKey=" KEY ";EndpointSuffix=example.cn",
         "https://acc.blob.example.cn/box/k%2B"},
        {"az://acc/box", NULL, "BlobEndpoint=https://files.example/;\nSharedAccessSignature=" SAS,
         "https://files.example/box/k%2B?" SAS},
        {"az://acc/box", NULL, "https://acc.blob.example/box?" SAS,
         "https://acc.blob.example/box/k%2B?" SAS},
        {"az://acc/box", "http://[::1]:9/", "BlobEndpoint=http://other;AccountKey=" KEY,
         "http://[::1]:9/acc/box/k%2B"},
        {"az://acc/box", "http://localhost:9/acc", KEY, "http://localhost:9/acc/box/k%2B"},
        {"az://devstoreaccount1/box", NULL, "UseDevelopmentStorage=true",
         "http://127.0.0.1:10000/devstoreaccount1/box/k%2B"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++)
        expect_text(url_of(examples[i][0], examples[i][1], examples[i][2]), examples[i][3]);
}

static void bad_addresses_are_not_repeated(G_GNUC_UNUSED void **state)
{
    static const char *const examples[][2] = {
        {"az://acc/box?sv=1&sig=hush", "process list"},
        {"az://acc/box/p?sig=hush", "process list"},
        {"az://acc:hush/x@box", "process list"},
        {"az://acc/box/AccountKey=hush", "process list"},
        {"az://hush.blob.core.windows.net/box", "no storage account"},
        {"az://", "no storage account"},
        {"az://hush", "no container"},
        {"az://acc/hush_Box", "no container"},
        {"az://acc/box/hush/../x", "prefix"},
        {"az://acc/box/hush.", "end in a dot"},
        {"az://acc/box/hush\\x", "backslash"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        AUTO_ADDRESS address;
        expect_usage(azure_address_parse(examples[i][0], &address), examples[i][1]);
    }
}

static void a_variables_name_is_no_part_of_a_sas(G_GNUC_UNUSED void **state)
{
    g_autoptr(azure_credentials) credentials = NULL;
    expect_usage(azure_credentials_parse("SAS_TOKEN=" SAS, &credentials), "copy it again");
}

static void expect_key(const char *piece, unsigned count, bool fits)
{
    g_autoptr(GString) key = g_string_new(NULL);
    while (count--)
        g_string_append(key, piece);
    AUTO_ERROR *error = azure_check_key(&(struct azure_address){.prefix = "p/"}, key->str);
    assert_true(fits ? !error : error_is(error, ERROR_NAME_TOO_LONG));
}

static void names_are_measured_in_characters_and_levels(G_GNUC_UNUSED void **state)
{
    expect_key("日本語日本語/", 146, true);
    expect_key("日本語日本語/", 147, false);
    expect_key("😀😀😀/", 147, false);
    expect_key("a/", 253, true);
    expect_key("a/", 254, false);
}

static struct error *find(const char *variable, const char *value)
{
    g_autoptr(azure_credentials) credentials = NULL;
    const char *origin;
    g_setenv(variable, value, TRUE);
    TRY(azure_credentials_find(NULL, "acc", &credentials, &origin));
    assert_string_equal(origin, variable);
    return NULL;
}

static void variables_have_an_order_and_an_account(G_GNUC_UNUSED void **state)
{
    const char *string = "AZURE_STORAGE_CONNECTION_STRING";
    g_unsetenv(string);
    g_unsetenv("AZURE_STORAGE_KEY");
    g_unsetenv("AZURE_STORAGE_ACCOUNT");
    expect_usage(find("AZURE_STORAGE_SAS_TOKEN", ""), "no key or SAS");
    expect_usage(find("AZURE_STORAGE_SAS_TOKEN", "sv=hush&sp=r"), "SAS_TOKEN: this is no");
    expect_usage(find("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hush hush"), "this is no");
    assert_null(find("AZURE_STORAGE_SAS_TOKEN", SAS));
    expect_usage(find("AZURE_STORAGE_KEY", "hush="), "this is no");
    assert_null(find("AZURE_STORAGE_KEY", KEY "\r\n"));
    expect_usage(find("AZURE_STORAGE_ACCOUNT", "other"), "ACCOUNT is for another account");
    expect_usage(find(string, "AccountName=hush"), "this is no");
    expect_usage(find(string, "AccountName=hush;AccountKey=" KEY), "another account");
    expect_usage(find(string, "BlobEndpoint=https://hush.blob.example;SharedAccessSignature=" SAS),
                 "another account");
    assert_null(find(string, "AccountName=acc;AccountKey=" KEY));
}

static void a_sas_expires(G_GNUC_UNUSED void **state)
{
    const int64_t end = INT64_C(1893553440) * SECOND;
    assert_false(azure_credentials_have_expired(&(azure_credentials){.sas = SAS}, end - SECOND));
    assert_true(
        azure_credentials_have_expired(&(azure_credentials){.sas = SAS}, end + 60 * SECOND));
    assert_true(azure_credentials_have_expired(&(azure_credentials){.sas = "se=2030-01-02"}, end));
    assert_false(azure_credentials_have_expired(&(azure_credentials){.sas = "si=a&sig=b"}, end));
}

static char *string_to_sign(struct azure_signing request, const char *const *lines)
{
    g_autoptr(GPtrArray) headers = g_ptr_array_new();
    for (; *lines; lines++)
        g_ptr_array_add(headers, (char *)*lines);
    request.headers = headers;
    return azure_string_to_sign("myaccount", &request);
}

/* From Microsoft's page "Authorize with Shared Key". */
static void the_documented_example_is_signed(G_GNUC_UNUSED void **state)
{
    struct azure_signing request = {"GET", "/mycontainer",
                                    .query = "restype=container&comp=metadata&timeout=20"};
    expect_text(string_to_sign(request, (const char *[]){"x-ms-version: 2015-02-21", DATE, NULL}),
                "GET\n\n\n\n\n\n\n\n\n\n\n\n"
                "x-ms-date:Fri, 26 Jun 2015 23:39:12 GMT\nx-ms-version:2015-02-21\n"
                "/myaccount/mycontainer\ncomp:metadata\nrestype:container\ntimeout:20");
}

static void headers_are_sorted_as_the_service_does(G_GNUC_UNUSED void **state)
{
    struct azure_signing request = {"PUT", "/c/a%20b", "comp=block&blockid=a%2B%3D", .length = 5};
    const char *headers[] = {"x-ms-meta-a1: 3",  "x-ms-meta-a_b: 2  2", "x-ms-meta-a: 1",
                             "if-none-match: *", "content-md5: m",      NULL};
    expect_text(string_to_sign(request, headers),
                "PUT\n\n\n5\nm\n\n\n\n\n*\n\n\nx-ms-meta-a:1\nx-ms-meta-a_b:2  2\nx-ms-meta-a1:3\n"
                "/myaccount/c/a%20b\nblockid:a+=\ncomp:block");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(addresses_lead_to_their_servers),
        cmocka_unit_test(bad_addresses_are_not_repeated),
        cmocka_unit_test(a_variables_name_is_no_part_of_a_sas),
        cmocka_unit_test(names_are_measured_in_characters_and_levels),
        cmocka_unit_test(variables_have_an_order_and_an_account),
        cmocka_unit_test(a_sas_expires),
        cmocka_unit_test(the_documented_example_is_signed),
        cmocka_unit_test(headers_are_sorted_as_the_service_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
