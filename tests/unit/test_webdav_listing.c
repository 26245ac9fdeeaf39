#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "store/curl/lateness.h"
#include "store/webdav/reply.h"

#define DOCUMENT(text) "<multistatus xmlns='DAV:'>" text "</multistatus>"
#define NAME(text) DOCUMENT("<response><href>/a</href>" text "</response>")
#define PROPERTIES(status, text)                                                                   \
    "<propstat><prop>" text "</prop><status>HTTP/1.1 " status "</status></propstat>"

static struct error *keep(void *item, const xml *entry)
{
    struct webdav_response response;
    TRY(webdav_parse_response(entry, &response));
    *(struct store_item *)item = response.item;
    return NULL;
}

static struct error *parse_bytewise(const char *text, struct store_item *item)
{
    g_autoptr(xml_reader) parser = xml_reader_new(&webdav_multistatus, keep, item);
    for (; *text; text++)
        TRY(xml_feed(parser, text, 1));
    return xml_finish(parser);
}

static void only_properties_that_were_found_count(G_GNUC_UNUSED void **state)
{
    static const char text[] =
        NAME(PROPERTIES("200 OK", "<getcontentlength> 7 </getcontentlength>"
                                  "<getetag xmlns='other'>e</getetag>")
                 PROPERTIES("404 No", "<resourcetype><collection/></resourcetype>")
                     PROPERTIES("200", "<getlastmodified>Sun, 13 Sep 2020 12:26:41 GMT"
                                       "</getlastmodified>"));
    struct store_item item = {0};
    assert_null(parse_bytewise(text, &item));
    assert_int_equal(item.type, STORE_FILE);
    assert_int_equal(item.size, 7);
    assert_int_equal(item.mtime, 1600000001 * SECOND);
    assert_string_equal(item.stamp.text, "1600000001");
    assert_null(
        parse_bytewise(NAME(PROPERTIES("200", "<getcontentlength>-1</getcontentlength>")), &item));
    assert_int_equal(item.type, STORE_OTHER);
}

static void a_file_that_is_still_being_processed_is_a_file(G_GNUC_UNUSED void **state)
{
    struct store_item item = {0};
    assert_null(
        parse_bytewise(NAME(PROPERTIES("425", "<getcontentlength>7</getcontentlength>")), &item));
    assert_int_equal(item.type, STORE_FILE);
    assert_string_equal(item.stamp.text, "*"); /* it has neither ETag nor time */
}

static void the_grace_for_a_reply_follows_the_server(G_GNUC_UNUSED void **state)
{
    struct lateness lateness = {0};
    int64_t first = lateness_grace(&lateness, 16 * MIB);
    assert_int_equal(first / SECOND, 4);
    assert_int_equal(lateness_grace(&lateness, INT64_MAX), 600 * SECOND);
    lateness_note_timeout(&lateness, 100, 0);
    for (int parallel = 0; parallel < 3; parallel++)
        lateness_note_timeout(&lateness, 16 * MIB, first);
    lateness_note_reply(&lateness, 100, 0);
    lateness_note_reply(&lateness, 16 * MIB, 2 * first);
    assert_int_equal(lateness_grace(&lateness, 16 * MIB), 4 * first);
    lateness_note_reply(&lateness, 16 * MIB, first / 4);
    assert_int_equal(lateness_grace(&lateness, 16 * MIB), first);
    for (int i = 0; i < 40; i++)
        lateness_note_timeout(&lateness, MIB, lateness_grace(&lateness, MIB));
    assert_int_equal(lateness_grace(&lateness, INT64_MAX), 4 * 3600 * SECOND);
}

static void other_documents_are_refused(G_GNUC_UNUSED void **state)
{
    static const char *const texts[] = {
        "",
        "<html/>",
        "<multistatus/>",
        DOCUMENT("<response/>"),
        "<!DOCTYPE multistatus [<!ENTITY a 'b'>]>" DOCUMENT(""),
        DOCUMENT("<a><a><a><a><a><a><a><a><a><a><a><a><a><a><a><a/></a></a></a></a></a></a></a>"
                 "</a></a></a></a></a></a></a></a>")};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        AUTO_ERROR *error = parse_bytewise(texts[i], &(struct store_item){0});
        assert_true(error_is(error, ERROR_PERMANENT));
    }
}

static void an_etag_has_one_spelling(G_GNUC_UNUSED void **state)
{
    assert_string_equal(webdav_stamp("W/\"7-5f\"", 0).text, "7-5f");
    assert_string_equal(webdav_stamp("\"7-5f\"", 0).text, "7-5f");
    assert_string_equal(webdav_stamp("7-5f", 0).text, "7-5f");
    assert_string_equal(webdav_stamp("\"a*\"", 0).text, sha256_of("a*", 2).hex);
    g_autofree char *endless = g_strnfill(80, 'e');
    assert_string_equal(webdav_stamp(endless, 0).text, sha256_of(endless, 80).hex);
}

static void an_href_has_one_spelling(G_GNUC_UNUSED void **state)
{
    static const char *const examples[][2] = {{"https://localhost:1//a%20b/c+d/", "a b|c+d"},
                                              {"/a://b", "a:|b"},
                                              {"/100%/a%2Fb", "100%|a/b"},
                                              {"http://localhost", ""}};
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        g_auto(GStrv) names = webdav_href_names(examples[i][0]);
        g_autofree char *joined = g_strjoinv("|", names);
        assert_string_equal(joined, examples[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_properties_that_were_found_count),
        cmocka_unit_test(a_file_that_is_still_being_processed_is_a_file),
        cmocka_unit_test(the_grace_for_a_reply_follows_the_server),
        cmocka_unit_test(other_documents_are_refused),
        cmocka_unit_test(an_etag_has_one_spelling),
        cmocka_unit_test(an_href_has_one_spelling)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
