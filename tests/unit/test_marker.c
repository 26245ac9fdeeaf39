/* Which paths are markers, with which scopes, and which globs a user may give. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>
#include <glib.h>

#include "model/marker.h"

#define HASH "73d04e6125cf3c28a299cc2f3cca3b78ceac396e4fcf9575e34536b26782413c"

/* A NULL scope is for a path that is no marker. */
static void expect(const char *globs, const char *path, const char *scope)
{
    struct marker marker = marker_of(globs, path);
    g_autofree char *found = marker.kind ? marker_scope(path, marker.levels) : NULL;
    if (g_strcmp0(found, scope) != 0)
        fail_msg("%s has the scope %s, and not %s", path, found ?: "(none)", scope ?: "(none)");
}

static void the_usual_markers_have_their_formats_roots_as_scopes(G_GNUC_UNUSED void **state)
{
    static const char *const names[] = {
        "_SUCCESS",
        "orders.csv.done",
        "_delta_log/00000000000000000001.json",
        "_delta_log/00000000000000000001.crc",
        "_delta_log/00000000000000000010.checkpoint.0000000001.0000000002.parquet",
        "_delta_log/_last_checkpoint",
        "metadata/v3.metadata.json",
        "metadata/00003-8a1c.gz.metadata.json",
        "metadata/version-hint.text",
        ".hoodie/20240117010349000.commit",
        ".hoodie/timeline/20250117010349000_20250117010350000.deltacommit",
        ("snapshots/" HASH),
        ("index/" HASH),
        ("archives/" HASH),
        "snapshots/first-1",
        "index.17",
        "data/0/17",
        "InRelease",
        "dists/stable/InRelease",
        "dists/stable/updates/Release.gpg",
        "repodata/repomd.xml"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *nested = g_strconcat("a/b/", names[i], NULL);
        expect(NULL, names[i], "");
        expect(NULL, nested, "a/b");
    }
}

static void what_only_looks_like_one_is_none(G_GNUC_UNUSED void **state)
{
    static const char *const names[] = {"snapshots/beach.jpg",
                                        "snapshots/20240101.jpg",
                                        ("snapshots/" HASH "-tmp-123"),
                                        ("my-snapshots/" HASH),
                                        (HASH),
                                        "index.html",
                                        "data/2027/1.csv",
                                        "index.3f2a.js",
                                        "index.",
                                        "._SUCCESS.crc",
                                        "_delta_log/00000000000000000001.json#1",
                                        "_delta_log/.00000000000000000001.json.crc",
                                        "_delta_log/_sidecars/3a0d.parquet",
                                        "1.json",
                                        "metadata/snap-1.avro",
                                        ".hoodie/hoodie.properties",
                                        ".repodata/repomd.xml"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        expect(NULL, names[i], NULL);
}

static void a_glob_matches_the_end_of_a_path(G_GNUC_UNUSED void **state)
{
    g_autofree char *globs = NULL;
    static const char *const given[] = {"*.ok", "log/*/[0-9]?", "*.ok", "jobs/*.ok", "[[]x\\*"};
    for (size_t i = 0; i < G_N_ELEMENTS(given); i++)
        assert_null(marker_globs_add(&globs, given[i]));
    assert_string_equal(globs, "*.ok\nlog/*/[0-9]?\njobs/*.ok\n[[]x\\*\n");
    expect(globs, "a/b/.ok", "a/b");
    expect(globs, "a/jobs/1.ok", "a");
    expect(globs, "a/log/x/1y", "a");
    expect(globs, "a/log/x/y/1y", NULL);
    expect(globs, "x/1y", NULL);
    expect(globs, "[x*", "");
    assert_true(markers_reach_into(globs, "a/log/x"));
    assert_false(markers_reach_into(globs, "a/log/x/y"));
}

static void a_bad_glob_is_refused_with_its_fault(G_GNUC_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"", "expected a glob"}, {"/a", "slash"},      {"a/", "slash"},       {"a//b", "slash"},
        {"../a", "\"..\""},      {"**/a", "**"},       {"a[0-9", "has no ]"}, {"a[]", "has no ]"},
        {"[a/b]", "has no ]"},   {"a\\", "backslash"}, {"a\nb", "one line"}};
    g_autofree char *globs = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        AUTO_ERROR *error = marker_globs_add(&globs, cases[i][0]);
        assert_true(error_is(error, ERROR_USAGE));
        assert_non_null(strstr(error->message, cases[i][1]));
    }
    assert_null(globs);
    AUTO_ERROR *error = NULL;
    for (int i = 0; i < MARKER_GLOBS_MAX && !error; i++) {
        g_autofree char *glob = g_strdup_printf("%d", i);
        error = marker_globs_add(&globs, glob);
    }
    assert_non_null(error);
    assert_in_range(strlen(globs), MARKER_GLOBS_MAX - 8, MARKER_GLOBS_MAX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_usual_markers_have_their_formats_roots_as_scopes),
        cmocka_unit_test(what_only_looks_like_one_is_none),
        cmocka_unit_test(a_glob_matches_the_end_of_a_path),
        cmocka_unit_test(a_bad_glob_is_refused_with_its_fault),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
