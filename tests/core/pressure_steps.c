/* A state disk that is full, a cache that is smaller than its backlog, and the way out of both. */
#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "format/record.h"
#include "tests/core/full_disk.h"
#include "tests/core/steps.h"

/* The longest pause after a failure, and then a commit. */
#define LONGEST_RECOVERY (700 * SECOND)
#define MORE_THAN_HALF_A_CACHE 2200000

/* Another program leaves so many bytes. A restart finds the disk as full as it was. */
static bool fill_disk(char **words)
{
    NEED(world.has_full_disks && !world_has_full_disk());
    full_disk_fill(world.writer->state, word_number(words[0]));
    return true;
}

static bool free_disk(G_GNUC_UNUSED char **words)
{
    NEED(world_has_full_disk());
    full_disk_free();
    return true;
}

static void restart_with_cache(const char *size)
{
    world.options = g_strconcat(world.options, ",cache_size=", size, NULL);
    take_step("stop restart 0");
}

/* The store is down again when the writer has its smaller cache. */
static bool shrink_cache(char **words)
{
    NEED(!world.trouble && !world.model.clone.id);
    restart_with_cache("1G");
    take_step("outage 9000");
    take_step("write %s %s %d", words[0], words[2], MORE_THAN_HALF_A_CACHE);
    take_step("write %s 1%s %d", words[1], words[2], MORE_THAN_HALF_A_CACHE);
    check_mount(false); /* a kill in the moment after a close may still set its bytes aside */
    restart_with_cache("4M");
    return take_step("outage 3000");
}

static bool is_on_store(void)
{
    g_autofree struct model_tree *files = files_on_store();
    g_autofree char *difference = compare_files(world_latest(), files);
    return !difference;
}

/* Nobody asks for anything, and the store gets it all. Then sync succeeds. */
static bool end_pressure(G_GNUC_UNUSED char **words)
{
    NEED(world.trouble || world.may_have_parked || world_has_full_disk());
    faults_disarm();
    faults_mend();
    full_disk_free();
    world.is_left_alone = true;
    for (int64_t waited = 0; !is_on_store(); waited = 2 * waited + SECOND) {
        REQUIRE(waited < LONGEST_RECOVERY, "G11: the volume does not recover by itself%s",
                compare_files(world_latest(), files_on_store()));
        clock_sleep(waited + SECOND);
    }
    world.is_left_alone = false;
    world_settle();
    return true;
}

/* For scripts: whether the store has all files, although nobody has asked for that. */
static bool expect_all_published(char **words)
{
    REQUIRE(is_on_store() == word_is(words[0], "yes"), "the store has %s",
            word_is(words[0], "yes") ? "not got everything" : "got everything already");
    return true;
}

/* For scripts: no record has more inodes or more steps. */
static bool expect_records_within(char **words)
{
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, STORE_META "/log");
    FOR_EACH(char, key, keys) {
        g_autoptr(record_t) record = NULL;
        if (!g_str_has_suffix(key, ".jsonl")) /* a successor's mark */
            continue;
        REQUIRE(!record_decode(memory_server_get(world.server, key), &record), "%s is damaged",
                key);
        REQUIRE(MAX(record->nodes->len, record->steps->len) <= word_number(words[0]),
                "%s has %u inodes and %u steps", key, record->nodes->len, record->steps->len);
    }
    REQUIRE(keys->len > 0, "the store has no records");
    return true;
}

/* For scripts: no note tells of a step that was held back. */
static bool expect_none_held_back(G_GNUC_UNUSED char **words)
{
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, STORE_META "/done");
    FOR_EACH(char, key, keys) {
        size_t size;
        const char *text = g_bytes_get_data(memory_server_get(world.server, key), &size);
        REQUIRE(!g_strstr_len(text, size, "it waits"), "%s tells of a step that waits", key);
    }
    return true;
}

/* So many small files in a directory. */
static bool write_many(char **words)
{
    static int64_t fill = 1000;
    for (int64_t i = 0; i < word_number(words[1]); i++)
        take_step("write %s/%" PRId64 " %" PRId64 " 30", words[0], i, fill++);
    return true;
}

/* Later steps meet a move of several commits while it is under way, or a fault does. */
static bool move_many(char **words)
{
    const char *path = word_path(words[0]), *to = word_path(words[1]);
    NEED(strstr(world.options, "commit_size") && memory_server_has(world.server, MEMORY_OBJECTS));
    NEED(*path && model_is_directory(&world.model.tree, path) && !path_within(to, path) &&
         !model_find(&world.model.tree, to) &&
         model_is_directory(&world.model.tree, path_above(to)));
    take_step("write-many %s 4", path);
    take_step("sync");
    if (!word_is(words[2], "nothing"))
        take_step("fault %s %s", words[2], words[3]);
    take_step("rename %s %s over", path, to);
    return true;
}

static unsigned count_records(void)
{
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, STORE_META "/log");
    return keys->len;
}

static void *sync_and_check(void *has_ended)
{
    struct answer answer = driver_call(world.writer, (struct call){DO_SYNC, .number = PATIENCE});
    REQUIRE(!answer.errnum, "G3: sync fails: %s", answer.message);
    REQUIRE(is_on_store(), "G10: sync succeeds before the store has everything");
    *(bool *)has_ended = true;
    return NULL;
}

/* For scripts: a sync outlasts the trouble, and two records later a mode changes. */
static bool chmod_during_sync(char **words)
{
    bool has_ended = false;
    unsigned records = count_records();
    scheduler_spawn(sync_and_check, &has_ended);
    clock_sleep(SECOND);
    faults_mend();
    while (count_records() < records + 2)
        clock_sleep(MILLISECOND);
    take_step("chmod %s 0700", words[0]);
    while (!has_ended)
        clock_sleep(MILLISECOND);
    return true;
}

/* For scripts: a large move gets so many commits, and then the store takes no more records. */
static bool halt_move(char **words)
{
    unsigned last = count_records() + word_number(words[2]);
    take_step("rename %s %s over", words[0], words[1]);
    while (count_records() < last)
        clock_sleep(MILLISECOND);
    world.trouble = TROUBLE_RECORDS;
    clock_sleep(SECOND);
    return true;
}

/* For scripts: the store is mended, until the writer is about to change something within a path. */
static bool halt_at(char **words)
{
    faults_mend();
    world.halts_at = word_path(words[0]);
    for (int seconds = 0; world.halts_at; seconds++) {
        REQUIRE(seconds < 100, "nothing changes within %s", words[0]);
        clock_sleep(SECOND);
    }
    clock_sleep(SECOND);
    return true;
}

/* For scripts: an outside writer deletes what the second directory has just as the first has it. */
static bool delete_duplicates(char **words)
{
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, words[1]);
    FOR_EACH(char, key, keys) {
        g_autofree char *original = g_strconcat(words[0], key + strlen(words[1]), NULL);
        GBytes *data = memory_server_get(world.server, original);
        if (data && g_bytes_equal(data, memory_server_get(world.server, key)))
            memory_server_put(world.server, key, NULL);
    }
    return true;
}

/* For scripts: an outside writer deletes a directory whose files all lie in another too. */
static bool delete_copies(char **words)
{
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, words[0]);
    FOR_EACH(char, key, keys)
        memory_server_put(world.server, key, NULL);
    return keys->len > 0;
}

/* The same, and a listing sees that before the move goes on. */
static bool delete_spare(char **words)
{
    world.is_racing = true;
    NEED(delete_copies(words));
    clock_sleep(2 * SECOND);
    check_mount(false);
    world_settle();
    world.is_racing = false;
    return true;
}

/* For scripts: an outside writer deletes a directory with all that is in it. */
static bool remove_outside(char **words)
{
    MEMORY_LOCKED(world.server);
    g_autoptr(GPtrArray) keys = memory_below(world.server, words[0]);
    FOR_EACH(char, key, keys)
        memory_remove(world.server, key);
    memory_remove(world.server, words[0]);
    return true;
}

const struct step_kind pressure_steps[] = {
    {"move-many", 12, "DIRECTORY NAME nothing|nothing|lose|refuse|restart|forget|replace CALL",
     move_many},
    {"fill-disk", 12, "0|0|0|20000|1000000|30000000", fill_disk},
    {"free-disk", 3, "", free_disk},
    {"shrink-cache", 1, "NAME NAME FILL", shrink_cache},
    {"end-pressure", 6, "", end_pressure},
    {"expect-all-published", 0, "ANSWER", expect_all_published},
    {"expect-records-within", 0, "COUNT", expect_records_within},
    {"expect-none-held-back", 0, "", expect_none_held_back},
    {"chmod-during-sync", 0, "NAME", chmod_during_sync},
    {"halt-move", 0, "DIRECTORY NAME COUNT", halt_move},
    {"halt-at", 0, "NAME", halt_at},
    {"delete-duplicates", 0, "DIRECTORY DIRECTORY", delete_duplicates},
    {"delete-copies", 0, "DIRECTORY", delete_copies},
    {"remove-outside", 0, "DIRECTORY", remove_outside},
    {"delete-spare", 0, "DIRECTORY", delete_spare},
    {"write-many", 0, "DIRECTORY COUNT", write_many},
    {0}};
