/* What uploads send and leave on the store. Outages, stops and deletions meet them by themselves.
 */
#include <inttypes.h>

#include "base/io.h"
#include "tests/core/steps.h"

#define REWRITTEN (3 * MIB)

static bool expect_sent(char **words)
{
    REQUIRE(world.bytes_sent >= word_number(words[0]) && world.bytes_sent <= word_number(words[1]),
            "%" PRId64 " bytes were sent", world.bytes_sent);
    return true;
}

static bool expect_published(char **words)
{
    g_autoptr(GBytes) bytes = memory_server_get(world.server, words[0]);
    REQUIRE(bytes, "G11: %s has not reached the store", words[0]);
    return true;
}

static int64_t bytes_in_parts(void)
{
    MEMORY_LOCKED(world.server);
    g_autoptr(GList) parts = g_hash_table_get_values(memory_parts(world.server));
    int64_t total = 0;
    for (const GList *part = parts; part; part = part->next)
        total += (int64_t)g_bytes_get_size(part->data);
    return total;
}

/* In staging, the attic and unfinished uploads. */
static bool expect_room(char **words)
{
    int64_t total = bytes_in_parts();
    for (const char *const *name = (const char *const[]){"stage", "attic", NULL}; *name; name++) {
        g_autoptr(GPtrArray) keys = memory_server_keys(world.server, path_below(STORE_META, *name));
        for (unsigned i = 0; i < keys->len; i++) {
            g_autoptr(GBytes) bytes = memory_server_get(world.server, keys->pdata[i]);
            total += (int64_t)g_bytes_get_size(bytes);
        }
    }
    REQUIRE(total <= word_number(words[0]), "G11: %" PRId64 " bytes lie out of sight", total);
    return true;
}

/* The server forgets all uploads, or changes a byte in each that has a name. */
static bool spoil_uploads(char **words)
{
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, STORE_STAGE);
    for (unsigned i = 0; i < keys->len; i++) {
        size_t size;
        char *bytes = g_bytes_unref_to_data(memory_server_get(world.server, keys->pdata[i]), &size);
        if (size < MIB)
            continue;
        bytes[size / 2] ^= 1;
        memory_server_put(world.server, keys->pdata[i],
                          word_is(words[0], "lost") ? NULL : g_bytes_new_take(bytes, size));
    }
    MEMORY_LOCKED(world.server);
    g_hash_table_remove_all(memory_parts(world.server));
    return true;
}

/* Patches the beginning of an open file again and again, and now and then a place that no later
 * patch covers, which keeps its piece in use. */
static bool rewrite(char **words)
{
    int64_t handle = word_number(words[0]), count = word_number(words[1]);
    NEED(world.model.files[handle].inode);
    for (int64_t i = 0; i < count; i++) {
        take_step("pwrite %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, handle, i % 2 * REWRITTEN,
                  2 + i, REWRITTEN);
        take_step("pwrite %" PRId64 " %" PRId64 " 1 700", handle, 2 * REWRITTEN + i * 1000);
    }
    return true;
}

/* Writes files of that size while none is published, until one gets ENOSPC. */
static bool fill_cache(char **words)
{
    world.may_fill_cache = true;
    for (unsigned stops = world.stops, i = 0; world.stops == stops; i++) {
        REQUIRE(i < 30, "the cache does not fill up");
        take_step("write %u %u %s", i, 2 + i, words[0]);
    }
    world.may_fill_cache = false;
    return true;
}

const struct step_kind upload_steps[] = {{"rewrite", 0, "1|2 COUNT", rewrite},
                                         {"fill-cache", 0, "SIZE", fill_cache},
                                         {"spoil-uploads", 0, "lost|changed", spoil_uploads},
                                         {"expect-sent", 0, "LEAST MOST", expect_sent},
                                         {"expect-published", 0, "NAME", expect_published},
                                         {"expect-room", 0, "MOST", expect_room},
                                         {0}};
