/* Listings and a reader's offsets that are too long for memory. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "fs/offsets.h"
#include "store/listing.h"

#define NAMES 20000
#define STRIDE 7919 /* has no factor in common with NAMES */

static char *name_of(int number)
{
    return g_strdup_printf("a-name-that-takes-some-room-on-the-shelf-%05d", number);
}

static void add(struct store_listing *listing, int number, enum store_type type)
{
    g_autofree char *name = name_of(number);
    assert_null(store_listing_add(listing, name, &(struct store_item){type, .size = number}));
}

static void expect_next(struct store_listing *listing, int number, enum store_type type)
{
    g_autofree char *name = name_of(number);
    g_autofree struct store_entry *entry = NULL;
    assert_null(store_listing_next(listing, &entry));
    assert_string_equal(entry->name, name);
    assert_int_equal(entry->item.type, type);
    assert_int_equal(entry->item.size, number);
}

static enum store_type type_of(struct store_listing *listing, int number)
{
    g_autofree char *name = name_of(number);
    struct store_item item;
    assert_null(store_listing_find(listing, name, &item));
    return item.type;
}

static void check_listing(const char *directory)
{
    g_autoptr(store_listing_t) listing = store_listing_new(directory);
    add(listing, 5, STORE_DIRECTORY);
    for (int i = 0; i < NAMES; i++)
        add(listing, i * STRIDE % NAMES, STORE_FILE);
    add(listing, 5, STORE_DIRECTORY);
    for (int number = 0; number < NAMES; number++) {
        if (number == 5)
            expect_next(listing, number, STORE_DIRECTORY);
        expect_next(listing, number, STORE_FILE);
        if (number % 31 == 5)
            assert_int_equal(type_of(listing, number), STORE_FILE);
    }
    struct store_entry *end;
    assert_null(store_listing_next(listing, &end));
    assert_null(end);
    assert_int_equal(type_of(listing, NAMES), STORE_NOTHING);
    assert_int_equal(type_of(listing, -1), STORE_NOTHING);
}

static void a_long_listing_comes_back_in_order(G_GNUC_UNUSED void **state)
{
    check_listing(g_get_tmp_dir());
}

static void it_stays_in_memory_if_the_disk_refuses(G_GNUC_UNUSED void **state)
{
    check_listing("/dev/null/nowhere");
}

static void a_reader_can_go_back_to_any_offset(G_GNUC_UNUSED void **state)
{
    struct offsets *offsets = offsets_new(g_get_tmp_dir());
    const char *found;
    for (int i = 0; i < NAMES; i++) {
        g_autofree char *name = name_of(i);
        assert_null(offsets_set(offsets, i, name));
    }
    assert_null(offsets_set(offsets, 15000, "another"));
    for (int i = 1; i < 200; i++) {
        g_autofree char *name = name_of(i * STRIDE % NAMES);
        assert_null(offsets_get(offsets, i * STRIDE % NAMES, &found));
        assert_string_equal(found, name);
    }
    assert_null(offsets_get(offsets, 15000, &found));
    assert_string_equal(found, "another");
    assert_int_equal(offsets_count(offsets), NAMES);
    offsets_free(offsets);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_long_listing_comes_back_in_order),
                                       cmocka_unit_test(it_stays_in_memory_if_the_disk_refuses),
                                       cmocka_unit_test(a_reader_can_go_back_to_any_offset)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
