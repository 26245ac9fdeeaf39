/* Checks the promises of store.h on the empty store that the environment names:
 *
 *   STAGEFS_TEST_URL      its address
 *   STAGEFS_TEST_OPTIONS  mount options and stall_ms=,
 *                         separated by commas
 *   STAGEFS_TEST_NO_DOTS  set for a server that lists no name which starts with a dot
 *
 * With --calls it makes single calls instead, one for each line of input, so that a test can script
 * the server in between. */
#include <errno.h>
#include <inttypes.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/io.h"
#include "base/lease.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "volume/config.h"

#define SOME_TIME (INT64_C(1600000001) * SECOND)
#define NOISE_SIZE (6 * MIB + 17)
#define MIN_PART (5 * MIB)
#define THREADS 40

static struct store *store;
static const struct store_ops *ops;
static char *noise;
static const struct store_item absent = {.type = STORE_NOTHING};
static const struct store_item stranger = {.type = STORE_FILE,
                                           .stamp = {"0123456789abcdef0123456789abcdef"}};

static const char *kind_name(const struct error *error)
{
    static const char *const names[] = {
        [ERROR_PERMANENT] = "permanent", [ERROR_RETRYABLE] = "retryable", [ERROR_ABSENT] = "absent",
        [ERROR_CONFLICT] = "conflict",   [ERROR_DAMAGED] = "damaged",     [ERROR_USAGE] = "usage"};
    return error ? names[error_class(error)] : "ok";
}

static void expect_outcome(struct error *outcome, const char *kind, int line)
{
    AUTO_ERROR *error = outcome;
    if (!g_str_equal(kind_name(error), kind))
        fail_msg("line %d: %s and not %s: %s", line, kind_name(error), kind,
                 error ? error->message : "");
}
#define EXPECT(kind, call) expect_outcome(call, #kind, __LINE__)
#define OK(call) EXPECT(ok, call)
#define CHECK(name) static void name(G_GNUC_UNUSED void **state)

static void need(enum store_capability capability)
{
    if (!store_has(store, capability))
        skip();
}

static bool lists_dot_names(void)
{
    return !g_getenv("STAGEFS_TEST_NO_DOTS");
}

static struct error *open_from_environment(struct store **opened)
{
    __attribute__((cleanup(config_clear))) struct config config;
    config = config_default();
    config.store.url = g_strdup(g_getenv("STAGEFS_TEST_URL") ?: "");
    g_auto(GStrv) options = g_strsplit(g_getenv("STAGEFS_TEST_OPTIONS") ?: "", ",", -1);
    for (char **option = options; *option; option++)
        if (g_str_has_prefix(*option, "stall_ms="))
            config.store.stall_timeout = atoi(strchr(*option, '=') + 1) * MILLISECOND;
        else
            TRY(config_parse(&config, *option));
    return store_open(&config.store, opened);
}

static struct error *put_if(const char *key, const char *text, const struct store_item *expect,
                            struct store_item *stored)
{
    struct store_source source = store_source_from_memory(text, strlen(text));
    return ops->put(store, key, &source, expect, stored);
}

static struct error *put(const char *key, const char *text)
{
    return put_if(key, text, NULL, NULL);
}

static struct error *put_noise(const char *key, int64_t size, struct store_item *stored)
{
    struct store_source source = store_source_from_memory(noise, size);
    return ops->put(store, key, &source, NULL, stored);
}

struct capture {
    GString *bytes;
    const struct store_item *seen;
    struct store_item seen_at_first_byte;
};

static struct error *capture_bytes(void *context, const void *data, size_t size)
{
    struct capture *capture = context;
    if (capture->seen && !capture->bytes->len)
        capture->seen_at_first_byte = *capture->seen;
    g_string_append_len(capture->bytes, data, (gssize)size);
    return NULL;
}

/* Fails unless the range holds the wanted bytes; with NULL, any will do. */
static struct error *get(const char *key, int64_t offset, int64_t size, const char *wanted,
                         size_t wanted_size, struct store_item *seen)
{
    g_autoptr(GString) bytes = g_string_new(NULL);
    struct capture capture = {.bytes = bytes, .seen = seen};
    TRY(ops->get(store, key, offset, size, &(struct store_sink){capture_bytes, &capture}, seen));
    if (seen && bytes->len && !store_same_file(seen, &capture.seen_at_first_byte))
        return error_new(ERROR_DAMAGED, "%s was described after its first byte", key);
    if (wanted && (bytes->len != wanted_size || memcmp(bytes->str, wanted, wanted_size) != 0))
        return error_new(ERROR_DAMAGED, "%s has %zu other bytes at %" PRId64, key, bytes->len,
                         offset);
    return NULL;
}

static struct error *holds(const char *key, const char *text)
{
    return get(key, 0, -1, text, strlen(text), NULL);
}

static struct error *stat_only(const char *key)
{
    return ops->stat(store, key, &(struct store_item){0});
}

static struct error *list_only(const char *key)
{
    g_autoptr(GPtrArray) entries = NULL;
    return store_list(store, key, &entries);
}

static struct store_item listed(const char *directory, const char *name)
{
    g_autoptr(GPtrArray) entries = NULL;
    OK(store_list(store, directory, &entries));
    FOR_EACH(const struct store_entry, entry, entries)
        if (g_str_equal(entry->name, name))
            return entry->item;
    return absent;
}

static unsigned count_entries(const char *directory)
{
    g_autoptr(GPtrArray) entries = NULL;
    OK(store_list(store, directory, &entries));
    return entries->len;
}

/* stat, get and the root's listing all describe the file as `stored` does. */
static void expect_state(const char *key, const struct store_item *stored)
{
    struct store_item item, seen, entry = listed("", key);
    OK(ops->stat(store, key, &item));
    OK(get(key, 0, -1, NULL, 0, &seen));
    assert_true(*stored->stamp.text && !stamp_is_coarse(&stored->stamp));
    assert_string_equal(item.stamp.text, stored->stamp.text);
    assert_string_equal(seen.stamp.text, stored->stamp.text);
    assert_true(store_same_file(&item, stored) && store_same_file(&seen, stored));
    assert_true(store_same_file(&entry, stored));
}

CHECK(files_of_any_size_come_back)
{
    const int64_t sizes[] = {NOISE_SIZE, 70000, 1, 0};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        struct store_item stored;
        OK(put_noise("sized", sizes[i], &stored));
        assert_int_equal(stored.size, sizes[i]);
        OK(get("sized", 0, -1, noise, sizes[i], NULL));
        expect_state("sized", &stored);
    }
}

CHECK(line_ends_are_kept_after_a_listing)
{
    const char *text = "a\r\nb\nc\r";
    struct store_item stored;
    OK(list_only(""));
    OK(put_if("lines", text, NULL, &stored));
    OK(list_only(""));
    expect_state("lines", &stored);
    OK(holds("lines", text));
}

CHECK(ranges_end_with_the_file)
{
    const int64_t n = NOISE_SIZE;
    const int64_t ranges[][3] = {{0, 10, 10},   {5, 1, 1},      {MIB, MIB, MIB}, {n - 9, 4, 4},
                                 {n - 9, 9, 9}, {n - 9, 99, 9}, {n - 9, -1, 9},  {0, n + 1, n},
                                 {n, 5, 0},     {n, -1, 0},     {n + 7, 5, 0},   {3, 0, 0}};
    struct store_item stored, seen;
    OK(put_noise("ranges", n, &stored));
    for (size_t i = 0; i < G_N_ELEMENTS(ranges); i++) {
        const char *wanted = noise + MIN(ranges[i][0], n);
        OK(get("ranges", ranges[i][0], ranges[i][1], wanted, ranges[i][2], NULL));
        OK(get("ranges", ranges[i][0], ranges[i][1], wanted, ranges[i][2], &seen));
        assert_true(store_same_file(&seen, &stored));
    }
    OK(put("ranges", ""));
    OK(get("ranges", 0, 10, "", 0, &seen));
    assert_int_equal(seen.size, 0);
}

CHECK(missing_names_are_absent)
{
    OK(put("plain", "x"));
    const char *keys[] = {"missing", "no/such/parent", "plain/below"};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        EXPECT(absent, stat_only(keys[i]));
        EXPECT(absent, holds(keys[i], ""));
        EXPECT(absent, get(keys[i], 1, 1, NULL, 0, &(struct store_item){0}));
        OK(error_ignore(ops->remove(store, keys[i]), ERROR_ABSENT));
        if (store_has(store, STORE_DIRECTORIES))
            EXPECT(absent, list_only(keys[i]));
        else
            assert_int_equal(count_entries(keys[i]), 0);
    }
    OK(holds("plain", "x"));
    OK(ops->remove(store, "plain"));
    EXPECT(absent, stat_only("plain"));
}

CHECK(no_key_leads_out_of_the_root)
{
    EXPECT(permanent, put("../outside", "x"));
    EXPECT(permanent, stat_only("a/../../outside"));
    EXPECT(permanent, list_only(".."));
}

CHECK(listings_show_one_level)
{
    OK(store_make_path(store, "tree/inner"));
    OK(put("tree/inner/deep", "1"));
    const char *file = lists_dot_names() ? "tree/.hidden" : "tree/plain";
    OK(put(file, "22"));
    OK(put("tree-twin", "333"));
    for (int round = 0; round < 2; round++) {
        assert_int_equal(count_entries("tree"), 2);
        EXPECT(absent, stat_only("tree/inner/missing"));
    }
    assert_int_equal(listed("tree", "inner").type, STORE_DIRECTORY);
    assert_int_equal(listed("tree", path_name(file)).size, 2);
    EXPECT(absent, holds("tree", ""));
}

static void exercise_name(const char *name, bool may_be_refused)
{
    g_autofree char *directory = g_strconcat("odd/", name, NULL);
    g_autofree char *key = g_strconcat(directory, "/", name, NULL);
    const char *content = "more than five bytes";
    AUTO_ERROR *error = store_make_path(store, directory);
    /* lighttpd needs room in a name to upload to it. A mount uploads only to short ones. */
    if (!error && store_has(store, STORE_DIRECTORIES) && strlen(name) > 200)
        error = put("odd/short", content) ?: ops->rename(store, "odd/short", key);
    else if (!error)
        error = put(key, content);
    if (may_be_refused && error_is(error, ERROR_PERMANENT))
        return;
    OK(error_copy(error));
    OK(holds(key, content));
    OK(stat_only(key));
    if ((*name != '.' || lists_dot_names()) &&
        (listed("odd", name).type != STORE_DIRECTORY || listed(directory, name).type != STORE_FILE))
        fail_msg("\"%s\" is not listed under its name", name);
    if (store_has(store, STORE_DIRECTORIES)) {
        OK(ops->rename(store, key, "odd/moved"));
        AUTO_ERROR *refusal = ops->rename(store, "odd/moved", key);
        OK(may_be_refused && error_is(refusal, ERROR_PERMANENT) ? NULL : error_copy(refusal));
        OK(ops->remove(store, refusal ? "odd/moved" : key));
    } else {
        struct store_range whole = {.key = key, .size = (int64_t)strlen(content)};
        struct error *refusal;
        OK(ops->copy(store, &whole, "odd/moved", NULL, &(struct store_item){0}));
        OK(ops->remove_many(store, (const char *[]){key}, 1, &refusal));
        OK(refusal);
    }
    EXPECT(absent, stat_only(key));
}

CHECK(odd_names_work_or_are_refused)
{
    static const char *const usual[] = {
        "two  words", " leading",        "~",        "~root",     "-la",
        "a?[b]{c,d}", "a;type=a",        "100%25 %", "a+b&c=d#e", "a -> b",
        "<'\">",      "größe 日本",      "...",      "a:b|c",     "(5 bytes)",
        "Jan 1 2020", "20200101000000 x"};
    static const char *const rare[] = {"*",        "trailing ", "back\\slash", "latin\xe9",
                                       "byte\xff", "tab\there", "two\nlines",  "a\r\nDELE b"};
    for (size_t i = 0; i < G_N_ELEMENTS(usual); i++)
        exercise_name(usual[i], false);
    for (size_t i = 0; i < G_N_ELEMENTS(rare); i++)
        exercise_name(rare[i], true);
    g_autofree char *longest = g_strnfill(255, 'n');
    exercise_name(longest, false);
}

static struct error *refuse_to_read(G_GNUC_UNUSED void *context, void *buffer, size_t size,
                                    int64_t offset)
{
    memset(buffer, 'x', size);
    return offset + (int64_t)size > MIB ? error_new(ERROR_USAGE, "own words") : NULL;
}

static struct error *refuse_to_write(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const void *data,
                                     G_GNUC_UNUSED size_t size)
{
    return error_new(ERROR_USAGE, "own words");
}

static void expect_own_error(struct error *error)
{
    assert_non_null(error);
    assert_string_equal(error->message, "own words");
    EXPECT(usage, error);
}

CHECK(errors_of_source_and_sink_come_back_as_they_are)
{
    struct sha256 hash = sha256_of("", 0);
    struct store_source source = {.read = refuse_to_read, .size = 2 * MIB, .sha256 = hash.hex};
    expect_own_error(ops->put(store, "broken", &source, NULL, NULL));
    if (store_has(store, STORE_OBJECTS))
        EXPECT(absent, stat_only("broken"));
    const int64_t sizes[] = {1, NOISE_SIZE};
    for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
        OK(put_noise("unwanted", sizes[i], NULL));
        struct store_sink sink = {.write = refuse_to_write};
        expect_own_error(ops->get(store, "unwanted", 0, -1, &sink, NULL));
        OK(get("unwanted", 0, -1, noise, sizes[i], NULL));
    }
}

CHECK(times_are_set)
{
    const int64_t now = clock_wall() / SECOND * SECOND, day = 86400 * SECOND;
    const int64_t times[] = {SOME_TIME, now - 150 * day, now - 200 * day, now + 30 * day};
    if (!store_has(store, STORE_OBJECTS))
        need(STORE_SETS_TIME);
    for (size_t i = 0; i < G_N_ELEMENTS(times); i++) {
        struct store_source source = store_source_from_memory("x", 1);
        struct store_item stored, item;
        source.mtime = times[i];
        OK(ops->put(store, "dated", &source, NULL, &stored));
        expect_state("dated", &stored);
        OK(ops->stat(store, "dated", &item));
        assert_int_equal(item.mtime, times[i]);
    }
}

CHECK(set_time_changes_the_stamp)
{
    need(STORE_SETS_TIME);
    struct store_item before, after;
    OK(put_if("touched file", "x", NULL, &before));
    OK(ops->set_time(store, "touched file", SOME_TIME));
    OK(ops->stat(store, "touched file", &after));
    assert_int_equal(after.mtime, SOME_TIME);
    assert_false(store_same_file(&before, &after));
    EXPECT(absent, ops->set_time(store, "missing", SOME_TIME));
}

CHECK(directories_are_made_and_removed)
{
    need(STORE_DIRECTORIES);
    struct store_item item;
    EXPECT(absent, ops->mkdir(store, "made/inner"));
    EXPECT(absent, put("made/file", "x"));
    OK(ops->mkdir(store, "made"));
    OK(ops->stat(store, "made", &item));
    assert_int_equal(item.type, STORE_DIRECTORY);
    assert_int_equal(count_entries("made"), 0);
    const char *file = lists_dot_names() ? "made/.file" : "made/file";
    OK(put(file, "x"));
    EXPECT(conflict, ops->mkdir(store, "made"));
    EXPECT(conflict, ops->mkdir(store, file));
    EXPECT(conflict, ops->rmdir(store, "made"));
    EXPECT(permanent, ops->remove(store, "made"));
    OK(ops->remove(store, file));
    OK(ops->rmdir(store, "made"));
    EXPECT(absent, ops->rmdir(store, "made"));
    EXPECT(absent, list_only("made"));
}

CHECK(files_are_renamed)
{
    need(STORE_DIRECTORIES);
    struct store_item stored;
    OK(put_if("first", "1", NULL, &stored));
    EXPECT(absent, ops->rename(store, "first", "no/parent"));
    OK(ops->rename(store, "first", "second"));
    EXPECT(absent, ops->rename(store, "first", "third"));
    expect_state("second", &stored);
    OK(put("first", "new"));
    bool replaces = store_has(store, STORE_RENAMES_OVER);
    expect_outcome(ops->rename(store, "first", "second"), replaces ? "ok" : "conflict", __LINE__);
    OK(holds("second", replaces ? "new" : "1"));
}

CHECK(a_full_directory_is_never_replaced)
{
    need(STORE_DIRECTORIES);
    OK(ops->mkdir(store, "mine"));
    OK(ops->mkdir(store, "theirs"));
    OK(put("mine/record", "mine"));
    OK(put("theirs/record", "theirs"));
    OK(ops->rename(store, "theirs", "taken"));
    EXPECT(conflict, ops->rename(store, "mine", "taken"));
    EXPECT(conflict, ops->rename(store, "mine/record", "taken"));
    OK(holds("taken/record", "theirs"));
    OK(holds("mine/record", "mine"));
}

/* A store that fails its trial is never asked to append. */
static void need_appends(void)
{
    need(STORE_DIRECTORIES);
    OK(store_try(store, STORE_APPENDS));
    need(STORE_APPENDS);
}

CHECK(append_creates_and_extends)
{
    need_appends();
    struct store_source source = store_source_from_memory("abc", 3);
    struct store_item stored;
    OK(ops->append(store, "grown", &source, NULL));
    OK(ops->append(store, "grown", &source, &stored));
    OK(holds("grown", "abcabc"));
    expect_state("grown", &stored);
}

CHECK(a_failed_append_keeps_what_was_there)
{
    need_appends();
    struct store_source source = {.read = refuse_to_read, .size = 2 * MIB};
    OK(put("half grown", "start"));
    expect_own_error(ops->append(store, "half grown", &source, NULL));
    /* The server may still be writing what it has received. */
    struct error *error = NULL;
    for (unsigned attempt = 0; attempt == 0 || (attempt < 6 && error_is(error, ERROR_RETRYABLE));
         attempt++) {
        error_free(error);
        g_usleep(clock_backoff(attempt) / 1000);
        error = get("half grown", 0, 5, "start", 5, NULL);
    }
    OK(error);
}

static struct error *race_for_name(void *winners, size_t index)
{
    g_autofree char *own = g_strdup_printf("racer-%zu", index);
    struct error *error = ops->rename(store, own, "prize");
    if (error_is(error, ERROR_RETRYABLE)) {
        error_free(error);
        error = ops->rename(store, own, "prize");
    }
    *(atomic_int *)winners += !error;
    g_autofree char *record = g_strconcat(error ? own : "prize", "/record", NULL);
    TRY(error_ignore(error, ERROR_CONFLICT));
    return holds(record, own);
}

CHECK(one_of_many_directories_wins_a_name)
{
    need(STORE_SPARES_FULL_DIRECTORY);
    const unsigned count = 8;
    for (unsigned i = 0; i < count; i++) {
        g_autofree char *own = g_strdup_printf("racer-%u", i);
        g_autofree char *record = g_strconcat(own, "/record", NULL);
        OK(ops->mkdir(store, own));
        OK(put(record, own));
    }
    atomic_int winners = 0;
    struct pool *pool = pool_new(count);
    struct error *error = pool_for(pool, count, race_for_name, &winners);
    pool_free(pool);
    OK(error);
    assert_int_equal(winners, 1);
}

CHECK(a_wrong_hash_is_refused)
{
    need(STORE_CHECKS_HASH);
    struct store_source source = store_source_from_memory("sent", 4);
    struct sha256 hash = sha256_of("meant", 5);
    source.sha256 = hash.hex;
    OK(put("hashed", "old"));
    EXPECT(damaged, ops->put(store, "hashed", &source, NULL, NULL));
    OK(holds("hashed", "old"));
}

CHECK(put_honours_its_condition)
{
    need(STORE_PUTS_IF);
    struct store_item stored;
    OK(put_if("guarded", "1", &absent, &stored));
    EXPECT(conflict, put_if("guarded", "2", &absent, NULL));
    EXPECT(conflict, put_if("guarded", "2", &stranger, NULL));
    OK(holds("guarded", "1"));
    OK(put_if("guarded", "3", &stored, NULL));
    OK(holds("guarded", "3"));
}

CHECK(copies_keep_content_and_time)
{
    need(STORE_OBJECTS);
    struct store_source source = store_source_from_memory("copied", 6);
    struct store_item stored, copy;
    source.mtime = SOME_TIME + 1500;
    OK(ops->put(store, "original", &source, NULL, &stored));
    struct store_range from = {.key = "original", .stamp = stored.stamp, .size = 6};
    OK(ops->copy(store, &from, "copy", NULL, &copy));
    expect_state("copy", &copy);
    OK(store_try(store, STORE_COPIES_IF));
    if (store_has(store, STORE_COPIES_IF))
        EXPECT(conflict, ops->copy(store, &from, "copy", &absent, &copy));
    OK(get("copy", 0, -1, "copied", 6, &copy));
    assert_int_equal(copy.mtime, source.mtime);
    from.stamp = stranger.stamp;
    EXPECT(conflict, ops->copy(store, &from, "copy", NULL, &copy));
    EXPECT(absent, ops->copy(store, &(struct store_range){.key = "missing"}, "copy", NULL, &copy));
}

CHECK(markers_are_directories_and_batches_remove_them)
{
    need(STORE_OBJECTS);
    if (store_has(store, STORE_WRITES_IN_PLACE)) /* its directories are real */
        skip();
    OK(put("marked/", ""));
    OK(put("marked/new/", ""));
    OK(put("marked/old_$folder$", ""));
    assert_int_equal(count_entries("marked"), 2);
    assert_int_equal(listed("marked", "new").type, STORE_DIRECTORY);
    assert_int_equal(listed("marked", "old").type, STORE_DIRECTORY);
    const char *keys[] = {"../refused", "marked/new/", "marked/old/", "marked/", "missing"};
    struct error *refusals[G_N_ELEMENTS(keys)];
    OK(ops->remove_many(store, keys, G_N_ELEMENTS(keys), refusals));
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        expect_outcome(refusals[i], i ? "ok" : "permanent", __LINE__);
    assert_int_equal(listed("", "marked").type, STORE_NOTHING);
}

CHECK(parts_are_hidden_until_they_are_finished)
{
    need(STORE_OBJECTS);
    struct store_item base, stored = {.type = STORE_FILE, .size = NOISE_SIZE};
    struct stamp tags[2];
    g_autofree char *id = NULL;
    OK(put_noise("base", NOISE_SIZE, &base));
    OK(ops->upload_begin(store, "joined", SOME_TIME, &id));
    struct store_upload upload = {"joined", id};
    struct store_range start = {.key = "base", .stamp = stranger.stamp, .size = MIN_PART};
    struct store_source rest = store_source_from_memory(noise + MIN_PART, NOISE_SIZE - MIN_PART);
    struct store_source first = store_source_from_memory(noise, MIN_PART);
    struct error *refusal = ops->upload_part(store, &upload, 1, NULL, &start, &tags[0]);
    bool copies = !error_is(refusal, ERROR_UNSUPPORTED);
    expect_outcome(refusal, copies ? "conflict" : "permanent", __LINE__);
    start.stamp = base.stamp;
    OK(ops->upload_part(store, &upload, 2, &rest, NULL, &tags[1]));
    OK(ops->upload_part(store, &upload, 1, copies ? NULL : &first, &start, &tags[0]));
    EXPECT(absent, stat_only("joined"));
    OK(store_try(store, STORE_FINISHES_IF));
    if (store_has(store, STORE_FINISHES_IF)) {
        OK(put("joined", "in the way"));
        /* That may have destroyed the parts. */
        OK(ops->upload_part(store, &upload, 1, NULL, &start, &tags[0]));
        OK(ops->upload_part(store, &upload, 2, &rest, NULL, &tags[1]));
        EXPECT(conflict, ops->upload_finish(store, &upload, tags, 2, &absent, &stored));
    }
    OK(ops->upload_finish(store, &upload, tags, 2, NULL, &stored));
    expect_state("joined", &stored);
    OK(get("joined", 0, -1, noise, NOISE_SIZE, &stored));
    assert_int_equal(stored.mtime, SOME_TIME);
}

/* It fails to, and leaves any helper the time to go ahead. */
static struct error *renew_slowly(G_GNUC_UNUSED void *context)
{
    clock_sleep(50 * MILLISECOND);
    return NULL;
}

static void delete_without_lease(const char *key, const char *victim)
{
    const char *keys[THREADS];
    struct error *refusals[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        keys[i] = key;
    OK(put(victim, ""));
    lease_bind(&(struct lease){.renew = renew_slowly});
    struct error *outcome = ops->remove_many(store, keys, THREADS, refusals);
    lease_bind(NULL);
    EXPECT(retryable, outcome);
    OK(holds(victim, ""));
}

CHECK(no_batch_deletes_without_its_lease)
{
    need(STORE_OBJECTS);
    delete_without_lease("fenced", "fenced");
    delete_without_lease("marked/", "marked_$folder$");
}

CHECK(an_aborted_upload_is_absent)
{
    need(STORE_OBJECTS);
    struct store_source source = store_source_from_memory("x", 1);
    struct stamp tag;
    g_autofree char *id = NULL;
    OK(ops->upload_begin(store, STORE_STAGE "/aborted", 0, &id));
    struct store_upload upload = {STORE_STAGE "/aborted", id};
    OK(ops->upload_part(store, &upload, 1, &source, NULL, &tag));
    OK(ops->upload_abort(store, &upload));
    OK(ops->upload_abort(store, &upload));
    EXPECT(absent, ops->upload_finish(store, &upload, &tag, 1, NULL, &(struct store_item){0}));
}

static struct error *write_and_read(G_GNUC_UNUSED void *context, size_t index)
{
    g_autofree char *key = g_strdup_printf("crowd/inner/%zu", index);
    struct error *error = index < THREADS ? store_make_path(store, "crowd/inner") : NULL;
    /* rclone locks a name while it works on it. */
    for (unsigned attempt = 0; error_is(error, ERROR_BUSY) && attempt < 6; attempt++) {
        error_free(error);
        clock_sleep(clock_backoff(attempt));
        error = store_make_path(store, "crowd/inner");
    }
    TRY(error);
    TRY(put(key, key));
    return index % 8 ? NULL : holds(key, key);
}

CHECK(many_threads_fill_a_directory_past_one_page)
{
    /* S3 lists 1,000 keys at a time. The others fill their buffers much sooner. */
    const unsigned count = store_has(store, STORE_OBJECTS) ? 1010 : 300;
    long long puts_before = store->requests[STORE_PUT];
    struct pool *pool = pool_new(THREADS);
    struct error *error = pool_for(pool, count, write_and_read, NULL);
    pool_free(pool);
    OK(error);
    assert_int_equal(store->requests[STORE_PUT] - puts_before, count);
    assert_int_equal(count_entries("crowd/inner"), count);
}

CHECK(calls_need_no_connect_and_end_when_cancelled)
{
    struct store *other;
    struct store_item item;
    OK(put("shared", "x"));
    OK(open_from_environment(&other));
    OK(ops->stat(other, "shared", &item));
    other->cancelled = true;
    EXPECT(retryable, ops->stat(other, "shared", &item));
    store_close(other);
}

static int run_checks(void)
{
    const struct CMUnitTest checks[] = {
        cmocka_unit_test(calls_need_no_connect_and_end_when_cancelled),
        cmocka_unit_test(files_of_any_size_come_back),
        cmocka_unit_test(line_ends_are_kept_after_a_listing),
        cmocka_unit_test(ranges_end_with_the_file),
        cmocka_unit_test(missing_names_are_absent),
        cmocka_unit_test(no_key_leads_out_of_the_root),
        cmocka_unit_test(listings_show_one_level),
        cmocka_unit_test(odd_names_work_or_are_refused),
        cmocka_unit_test(errors_of_source_and_sink_come_back_as_they_are),
        cmocka_unit_test(times_are_set),
        cmocka_unit_test(set_time_changes_the_stamp),
        cmocka_unit_test(directories_are_made_and_removed),
        cmocka_unit_test(files_are_renamed),
        cmocka_unit_test(a_full_directory_is_never_replaced),
        cmocka_unit_test(append_creates_and_extends),
        cmocka_unit_test(a_failed_append_keeps_what_was_there),
        cmocka_unit_test(one_of_many_directories_wins_a_name),
        cmocka_unit_test(a_wrong_hash_is_refused),
        cmocka_unit_test(put_honours_its_condition),
        cmocka_unit_test(copies_keep_content_and_time),
        cmocka_unit_test(markers_are_directories_and_batches_remove_them),
        cmocka_unit_test(parts_are_hidden_until_they_are_finished),
        cmocka_unit_test(no_batch_deletes_without_its_lease),
        cmocka_unit_test(an_aborted_upload_is_absent),
        cmocka_unit_test(many_threads_fill_a_directory_past_one_page),
    };
    cmocka_set_skip_filter(g_getenv("STAGEFS_TEST_SKIP"));
    return cmocka_run_group_tests(checks, NULL, NULL);
}

static struct error *list_stamps(const char *key, GString *out)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(store_list(store, key, &entries));
    FOR_EACH(const struct store_entry, entry, entries)
        g_string_append_printf(out, "%s=%s ", entry->name, entry->item.stamp.text);
    return NULL;
}

static struct error *put_dated(const char *key, int64_t size, const struct store_item *expect,
                               struct store_item *stored)
{
    struct store_source source = store_source_from_memory(noise, MIN(size, NOISE_SIZE));
    source.mtime = SOME_TIME;
    return ops->put(store, key, &source, expect, stored);
}

static struct error *look_to_renew(G_GNUC_UNUSED void *context)
{
    const struct lease *lease = lease_bind(NULL);
    struct error *error = store_look(store, "lease", &(struct store_item){0});
    lease_bind(lease);
    return error;
}

/* From now on, each call of this thread renews a lease by a request. */
static struct error *bind_lease(void)
{
    static struct lease lease = {.renewed = 1, .length = NEVER, .renew = look_to_renew};
    lease_bind(&lease);
    return NULL;
}

/* Lines are: connect; probe; lease; stat, list, mkdir, rmdir or remove KEY; put, create or append
 * KEY SIZE; get KEY OFFSET SIZE; rename KEY TO; copy or copy-new KEY TO SIZE; batch KEY. */
static struct error *make_call(const char *line, GString *out, struct store_item *item)
{
    char verb[16] = "", key[256] = "", word[256] = "";
    int64_t size = -1;
    sscanf(line, "%15s %255s %255s %" SCNd64, verb, key, word, &size);
    struct capture capture = {.bytes = out};
    struct store_sink sink = {capture_bytes, &capture};
    struct error *refusal = NULL;
    if (g_str_equal(verb, "connect"))
        return ops->connect(store);
    if (g_str_equal(verb, "probe"))
        return store_probe(store);
    if (g_str_equal(verb, "lease"))
        return bind_lease();
    if (g_str_equal(verb, "stat"))
        return ops->stat(store, key, item);
    if (g_str_equal(verb, "list"))
        return list_stamps(key, out);
    if (g_str_equal(verb, "mkdir"))
        return ops->mkdir(store, key);
    if (g_str_equal(verb, "rmdir"))
        return ops->rmdir(store, key);
    if (g_str_equal(verb, "append")) {
        struct store_source source = store_source_from_memory(noise, MIN(atoll(word), NOISE_SIZE));
        return ops->append(store, key, &source, item);
    }
    if (g_str_equal(verb, "remove"))
        return ops->remove(store, key);
    if (g_str_equal(verb, "put") || g_str_equal(verb, "create"))
        return put_dated(key, atoll(word), *verb == 'c' ? &absent : NULL, item);
    if (g_str_equal(verb, "get"))
        return ops->get(store, key, atoll(word), size, &sink, &(struct store_item){0});
    if (g_str_equal(verb, "rename"))
        return ops->rename(store, key, word);
    if (g_str_has_prefix(verb, "copy"))
        return ops->copy(store, &(struct store_range){.key = key, .size = size}, word,
                         g_str_equal(verb, "copy-new") ? &absent : NULL, item);
    if (g_str_equal(verb, "batch"))
        return ops->remove_many(store, (const char *[]){key}, 1, &refusal) ?: refusal;
    return error_new(ERROR_USAGE, "unknown call %s", verb);
}

/* Prints "KIND ERRNO TEXT". */
static bool report(struct error *outcome, const char *result)
{
    AUTO_ERROR *error = outcome;
    printf("%s %d %s\n", kind_name(error), error ? error_errno(error) : 0,
           error ? error->message : result);
    fflush(stdout);
    return !error;
}

static void cancel(G_GNUC_UNUSED int number)
{
    store->cancelled = true;
}

static void serve_call(void *text)
{
    g_autofree char *line = text;
    g_autoptr(GString) out = g_string_new(NULL);
    struct store_item item = {0};
    struct error *error = make_call(line, out, &item);
    report(error, out->len ? out->str : item.stamp.text);
}

/* A line that starts with "&" runs beside the next ones. */
static int serve_calls(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = cancel, .sa_flags = SA_RESTART}, NULL);
    struct pool *pool = pool_new(THREADS);
    for (char line[1024]; fgets(line, sizeof line, stdin);)
        if (*line == '&')
            pool_submit(pool, serve_call, g_strdup(line + 1), false);
        else
            serve_call(g_strdup(line));
    pool_free(pool);
    return 0;
}

int main(int count, char **arguments)
{
    signal(SIGPIPE, SIG_IGN);
    if (!report(open_from_environment(&store), "opened"))
        return 1;
    ops = store->ops;
    noise = g_malloc(NOISE_SIZE);
    for (uint64_t i = 0, state = 1; i < NOISE_SIZE; i++)
        noise[i] = (char)((state = state * UINT64_C(6364136223846793005) + 1) >> 56);
    int status = 1;
    if (count > 1 && g_str_equal(arguments[1], "--calls")) {
        status = serve_calls();
    } else if (report(ops->connect(store) ?: store_probe(store), "probed")) {
        printf("capabilities %#x\n", store->capabilities);
        status = run_checks();
    }
    store_close(store);
    g_free(noise);
    return status;
}
