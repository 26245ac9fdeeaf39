/* A text that is kept in compressed pieces. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/compress.h"
#include "base/packed_text.h"
#include "base/scope.h"

static void check_size(GRand *random, int size)
{
    g_autofree char *plain = g_malloc(size + 1), *found = g_malloc(size + 1);
    g_autoptr(packed_text_t) text = packed_text_new();
    for (int i = 0; i < size; i++)
        plain[i] = (char)g_rand_int_range(random, 0, 16);
    for (int done = 0, length; done < size; done += length) {
        length = g_rand_int_range(random, 0, size - done + 1);
        packed_text_append(text, plain + done, length);
    }
    assert_int_equal(packed_text_size(text), size);
    for (int i = 0; i < 20; i++) {
        int offset = i ? g_rand_int_range(random, 0, size + 1) : 0;
        int length = i ? g_rand_int_range(random, 0, size - offset + 1) : size;
        assert_null(packed_text_read(text, found, length, offset));
        assert_memory_equal(found, plain + offset, length);
    }
    g_autoptr(GPtrArray) pieces = packed_text_pieces(text);
    g_autoptr(GString) whole = g_string_new(NULL);
    FOR_EACH(GBytes, piece, pieces)
        assert_true(expand_bytes(g_bytes_get_data(piece, NULL), g_bytes_get_size(piece),
                                 PACKED_TEXT_PIECE, whole));
    assert_int_equal(whole->len, size);
    assert_memory_equal(whole->str, plain, size);
}

static void what_is_appended_comes_back(G_GNUC_UNUSED void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int pieces = 0; pieces <= 3; pieces++)
        for (int more = pieces ? -1 : 0; more <= 1; more++)
            check_size(random, pieces * (int)PACKED_TEXT_PIECE + more);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(what_is_appended_comes_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
