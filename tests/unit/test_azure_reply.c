#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/scope.h"
#include "store/azure/reply.h"

static struct error *error_of(int status, const char *code, const char *message)
{
    g_autofree char *text = g_markup_printf_escaped(
        "\xef\xbb\xbf<Error><Code>%s</Code><Message>%s</Message></Error>", code, message);
    g_autoptr(xml) document = xml_parse(text, strlen(text));
    return azure_reply_error(&(struct http_reply){.status = status}, document);
}

static void errors_are_classified(G_GNUC_UNUSED void **state)
{
    static const struct {
        int status;
        const char *code;
        enum error_code meaning;
    } examples[] = {
        {404, "BlobNotFound", ERROR_ABSENT},
        {403, "BlobNotFound", ERROR_DENIED},
        {404, "ContainerNotFound", ERROR_NO_BUCKET},
        {404, "ResourceNotFound", ERROR_PERMANENT},
        {404, "CannotVerifyCopySource", ERROR_PERMANENT},
        {404, "", ERROR_PERMANENT},
        {400, "InvalidBlockList", ERROR_ABSENT},
        {400, "Md5Mismatch", ERROR_DAMAGED},
        {409, "BlobAlreadyExists", ERROR_CONFLICT},
        {412, "ConditionNotMet", ERROR_CONFLICT},
        {412, "LeaseIdMissing", ERROR_PERMANENT},
        {409, "BlobImmutableDueToPolicy", ERROR_PERMANENT},
        {503, "ServerBusy", ERROR_BUSY},
        {500, "OperationTimedOut", ERROR_TIMED_OUT},
        {500, "InternalError", ERROR_RETRYABLE},
        {501, "APINotImplemented", ERROR_UNSUPPORTED},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        AUTO_ERROR *error = error_of(examples[i].status, examples[i].code, "");
        assert_int_equal(error_code_of(error), examples[i].meaning);
    }
}

static void messages_lose_ids_and_signatures(G_GNUC_UNUSED void **state)
{
    AUTO_ERROR *plain = error_of(400, "Odd", "Words.\nRequestId:1");
    AUTO_ERROR *echo = error_of(400, "Odd", "No /a?sv=1&sig=hush&sp=r");
    AUTO_ERROR *both = error_of(400, "Odd", "No source%3Fsig%3Dhush at /a?sig=hush");
    assert_string_equal(both->message, "Odd: No source%3F");
    assert_string_equal(plain->message, "Odd: Words.");
    assert_string_equal(echo->message, "Odd: No /a?sv=1&");
}

static void times_keep_their_nanoseconds(G_GNUC_UNUSED void **state)
{
    const int64_t times[] = {INT64_C(1600000001999999999), 1, -1, -5 * SECOND};
    int64_t found;
    for (size_t i = 0; i < G_N_ELEMENTS(times); i++) {
        g_autofree char *text = azure_format_mtime(times[i]);
        assert_true(azure_parse_mtime(text, &found));
        assert_int_equal(found, times[i]);
    }
    assert_true(azure_parse_mtime("1970-01-01T02:00:01.5+02:00", &found));
    assert_int_equal(found, 1500 * MILLISECOND);
    assert_false(azure_parse_mtime("1600000001.5", &found));
    assert_false(azure_parse_mtime("", &found));
}

#define BLOB(name, size, properties, metadata)                                                     \
    "<Blob>" name "<Properties><Etag>0x1</Etag><Content-Length>" size "</Content-Length>"          \
    "<Last-Modified>Thu, 01 Jan 1970 00:00:09 GMT</Last-Modified>" properties "</Properties>"      \
    "<Metadata>" metadata "</Metadata></Blob>"
#define FOLDER "<Hdi_isfolder>true</Hdi_isfolder>"

static void expect_page(const char *blobs, bool with_mtimes, const char *expected)
{
    g_autofree char *text = g_strconcat("<EnumerationResults><Blobs>", blobs,
                                        "</Blobs><NextMarker/></EnumerationResults>", NULL);
    g_autoptr(xml) document = xml_parse(text, strlen(text));
    AUTO_PAGE page = page_new("p/");
    const char *marker = NULL;
    AUTO_ERROR *error = azure_read_page(document, with_mtimes, &page, &marker);
    g_autoptr(GString) found = g_string_new(error ? error->message : "");
    FOR_EACH(const struct store_entry, entry, page.entries)
        if (entry->item.type == STORE_DIRECTORY)
            g_string_append_printf(found, "%s/ ", entry->name);
        else
            g_string_append_printf(found, "%s=%s@%" PRId64 " ", entry->name, entry->item.stamp.text,
                                   entry->item.mtime / SECOND);
    assert_string_equal(found->str, expected);
    assert_null(marker);
}

static void listings_are_read(G_GNUC_UNUSED void **state)
{
    const char *dated =
        BLOB("<Name>p/a%41+</Name>", "1", "", "<Mtime>1970-01-01T00:00:07Z</Mtime>");
    expect_page(dated, true, "a%41+=0x1@7 ");
    expect_page(dated, false, "a%41+=0x1@9 ");
    expect_page(BLOB("<Name Encoded='true'>p%2Fa%EF%BF%BF+</Name>", "1", "", ""), true,
                "a\xef\xbf\xbf+=0x1@9 ");
    expect_page("<BlobPrefix><Name Encoded='true'>p/%41/</Name></BlobPrefix>", true, "A/ ");
    expect_page(
        BLOB("<Name>p/a</Name>", "0", "", FOLDER) "<BlobPrefix><Name>p/a/</Name></BlobPrefix>",
        true, "a/ ");
    expect_page(BLOB("<Name>p/a</Name>", "0", "<ResourceType>directory</ResourceType>", ""), true,
                "a/ ");
    expect_page(BLOB("<Name>p/a</Name>", "1", "", FOLDER), true, "a=0x1@9 ");
    expect_page(BLOB("<Name>p/a</Name>", "-1", "", ""), true,
                "the server's listing has a blob without a size");
}

static void names_that_lead_elsewhere_are_dropped(G_GNUC_UNUSED void **state)
{
    static const char *const names[] = {"p/", "p/..", "q/a", "p/a/b", "p/a%00", "p/%2E%2E/", ""};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *blob =
            g_strdup_printf(BLOB("<Name Encoded='true'>%s</Name>", "0", "", ""), names[i]);
        expect_page(blob, true, "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_are_classified),
        cmocka_unit_test(messages_lose_ids_and_signatures),
        cmocka_unit_test(times_keep_their_nanoseconds),
        cmocka_unit_test(listings_are_read),
        cmocka_unit_test(names_that_lead_elsewhere_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
