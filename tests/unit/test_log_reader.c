/* What the reader of a store's log downloads, and when. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/io.h"
#include "remote/log_reader.h"
#include "tests/support/memory_store.h"
#include "tests/support/plain_record.h"

static struct memory_server *server;
static struct store *store;
static const struct store_ops *real;
static struct store_ops watched;
static atomic_llong added, stored_bytes, received_bytes;
static bool grows; /* by two records for each download */

static void put(char *key, GBytes *text)
{
    memory_server_put(server, key, text);
    stored_bytes += (int64_t)g_bytes_get_size(text);
    g_bytes_unref(text);
    g_free(key);
}

static void add_record(size_t size)
{
    g_autoptr(record_t) record = record_new();
    g_autofree char *detail = g_strnfill(size, 'x');
    record->head = (struct record_head){atomic_fetch_add(&added, 1) + 1,
                                        1,
                                        "0123456789abcdef",
                                        "0123456789abcdef",
                                        "test",
                                        .lease = RECORD_USUAL_LEASE,
                                        .id_bound = 2,
                                        .last_event = 1};
    record_add_event(record, &(struct event){1, 1, "apply", "/", .detail = detail});
    put(records_key(record->head.number), record_encode_plain(record, &(struct sha256){0}));
    put(records_note_key(&record->head, NOTE_DONE), note_encode(record, &(struct sha256){0}));
}

static struct error *count_bytes(void *context, const void *data, size_t size)
{
    const struct store_sink *sink = context;
    TRY(sink->write(sink->context, data, size));
    received_bytes += (int64_t)size;
    return NULL;
}

static struct error *watched_get(struct store *self, const char *key, int64_t offset, int64_t size,
                                 const struct store_sink *sink, struct store_item *seen)
{
    for (int i = 0; grows && i < 2; i++)
        add_record(1);
    return real->get(self, key, offset, size, &(struct store_sink){count_bytes, (void *)sink},
                     seen);
}

static int open_store(G_GNUC_UNUSED void **state)
{
    server = memory_server_new("objects");
    store = memory_store_open(server, &(struct store_config){.url = "memory://", .connections = 1});
    watched = *(real = store->ops);
    watched.get = watched_get;
    store->ops = &watched;
    added = 0;
    stored_bytes = 0;
    received_bytes = 0;
    grows = false;
    return 0;
}

static int close_store(G_GNUC_UNUSED void **state)
{
    store_close(store);
    memory_server_free(server);
    return 0;
}

static bool take(struct log_reader *reader, int64_t number)
{
    AUTO_LOG_ENTRY entry = {0};
    AUTO_ERROR *error = log_reader_take(reader, number, &entry);
    assert_string_equal(error ? error->message : "", "");
    assert_true(!entry.record ||
                (entry.record->head.number == number && entry.record->head.state == RECORD_DONE));
    return entry.record;
}

static void large_records_wait_for_their_turn(G_GNUC_UNUSED void **state)
{
    for (int i = 0; i < 12; i++)
        add_record(i % 4 ? 5 * MIB : 1);
    g_autoptr(log_reader_t) reader = log_reader_new((struct log_source){.store = store}, added);
    assert_true(take(reader, 1));
    assert_in_range(received_bytes, 25 * MIB, 36 * MIB);
    for (int64_t number = 2; number <= added; number++)
        assert_true(take(reader, number));
    assert_false(take(reader, added + 1));
    assert_int_equal(received_bytes, stored_bytes);
}

static void no_writer_outruns_a_reader(G_GNUC_UNUSED void **state)
{
    for (int i = 0; i < 20; i++)
        add_record(1);
    grows = true;
    g_autoptr(log_reader_t) reader = log_reader_new((struct log_source){.store = store}, 0);
    int64_t number = 1;
    while (take(reader, number))
        assert_in_range(number++, 1, 1000);
    assert_true(number > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(large_records_wait_for_their_turn, open_store, close_store),
        cmocka_unit_test_setup_teardown(no_writer_outruns_a_reader, open_store, close_store),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
