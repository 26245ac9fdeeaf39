#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/scope.h"
#include "store/s3/list.h"
#include "store/s3/reply.h"

static xml *parse(const char *text)
{
    return xml_parse(text, strlen(text));
}

static xml *parse_nested(unsigned depth)
{
    g_autoptr(GString) text = g_string_new(NULL);
    while (depth--)
        g_string_append(g_string_prepend(text, "<a>"), "</a>");
    return parse(text->str);
}

static void xml_is_whole_and_bounded(G_GNUC_UNUSED void **state)
{
    g_autoptr(xml) document = parse(" \n<?xml version='1.0'?><s:a><b> &lt;&#x41;</b></s:a>");
    assert_true(xml_is(document, "a"));
    assert_string_equal(xml_text(document, "b"), " <A");
    assert_string_equal(xml_text(document, "c"), "");
    assert_null(parse("<a><b>cut</b>"));
    assert_null(parse("<!DOCTYPE a [<!ENTITY e 'x'>]><a>&e;</a>"));
    g_autoptr(xml) deepest = parse_nested(XML_MAX_DEPTH);
    assert_non_null(deepest);
    assert_null(parse_nested(XML_MAX_DEPTH + 1));
}

static void errors_are_classified(G_GNUC_UNUSED void **state)
{
    static const struct {
        int status;
        const char *code;
        enum error_code meaning;
    } examples[] = {
        {404, "NoSuchKey", ERROR_ABSENT},
        {403, "NoSuchKey", ERROR_DENIED},
        {404, "NoSuchBucket", ERROR_NO_BUCKET},
        {404, "", ERROR_PERMANENT},
        {200, "PreconditionFailed", ERROR_CONFLICT},
        {200, "Unheard", ERROR_RETRYABLE},
        {409, "", ERROR_RETRYABLE},
        {429, "", ERROR_BUSY},
        {403, "InvalidObjectState", ERROR_ARCHIVED},
        {502, "", ERROR_RETRYABLE},
        {400, "RequestTimeout", ERROR_TIMED_OUT},
        {501, "NotImplemented", ERROR_UNSUPPORTED},
        {507, "", ERROR_STORE_FULL},
        {400, "XMinioAdminBucketQuotaExceeded", ERROR_STORE_FULL},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        g_autofree char *text = g_strdup_printf("<Error><Code>%s</Code></Error>", examples[i].code);
        g_autoptr(xml) document = parse(text);
        AUTO_ERROR *error = s3_reply_error(examples[i].status, document);
        assert_int_equal(error_code_of(error), examples[i].meaning);
    }
}

static void stamps_are_exact_and_printable(G_GNUC_UNUSED void **state)
{
    struct stamp stamp;
    assert_null(etag_parse("\"abc-2\"", &stamp));
    assert_string_equal(stamp.text, "abc-2");
    g_autofree char *too_long = g_strnfill(sizeof stamp.text, 'a');
    const char *refused[] = {NULL, "\"\"", "a*", "a\r\nb", "\"a\"b", too_long};
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++) {
        AUTO_ERROR *error = etag_parse(refused[i], &stamp);
        assert_non_null(error);
    }
}

static void times_survive_as_metadata(G_GNUC_UNUSED void **state)
{
    static const struct {
        int64_t time;
        const char *text;
    } examples[] = {{100 * SECOND, "100"}, {SECOND + 1, "1.000000001"}, {-SECOND / 2, "-0.5"}};
    int64_t time;
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        g_autofree char *text = s3_format_mtime(examples[i].time);
        assert_string_equal(text, examples[i].text);
        assert_true(s3_parse_mtime(text, &time));
        assert_int_equal(time, examples[i].time);
    }
    assert_false(s3_parse_mtime("2024-01-15", &time));
}

static void expect_names(const char *elements, const char *expected)
{
    g_autofree char *text = g_strconcat("<Page>", elements, "</Page>", NULL);
    g_autoptr(xml) page = parse(text);
    AUTO_PAGE listing = page_new("p/");
    const char *token;
    AUTO_ERROR *error = s3_listing_add_page(&listing, page, false, &token);
    g_autoptr(GString) names = g_string_new(error ? "refused" : "");
    FOR_EACH(const struct store_entry, entry, listing.entries)
        g_string_append_printf(names, entry->item.type == STORE_FILE ? "%s," : "%s/,", entry->name);
    assert_string_equal(names->str, expected);
}

#define OBJECT(key, size)                                                                          \
    "<Contents><Key>" key "</Key><Size>" size "</Size><ETag>e</ETag></Contents>"
#define PREFIX(key) "<CommonPrefixes><Prefix>" key "</Prefix></CommonPrefixes>"
#define ENCODED "<EncodingType>url</EncodingType>"

static void pages_become_entries(G_GNUC_UNUSED void **state)
{
    expect_names(OBJECT("p%2Fa+b%2B", "1") ENCODED, "a b+,");
    expect_names(OBJECT("p/a+b%2B", "1"), "a+b%2B,");
    expect_names(OBJECT("p/", "0") OBJECT("p/d_$folder$", "0") PREFIX("p/d/"), "d/,");
    expect_names(OBJECT("p/d_$folder$", "1"), "d_$folder$,");
    expect_names(OBJECT("q/a", "1") OBJECT("p/a/b", "1") PREFIX("p/../") PREFIX("p//"), "");
    expect_names(OBJECT("p/a%00b", "1") ENCODED, "");
    expect_names("<Contents><Key>p/a</Key><Size>1</Size><ETag/></Contents>", "a,");
    expect_names(OBJECT("p/a", "-1"), "refused");
    expect_names("<IsTruncated>true</IsTruncated>", "refused");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(xml_is_whole_and_bounded),
        cmocka_unit_test(errors_are_classified),
        cmocka_unit_test(stamps_are_exact_and_printable),
        cmocka_unit_test(times_survive_as_metadata),
        cmocka_unit_test(pages_become_entries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
