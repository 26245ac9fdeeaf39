/* A file that is replaced all the time, while programs on a follower open and read it. */
#include <fcntl.h>
#include <inttypes.h>

#include "tests/core/steps.h"

#define READERS 2
#define READS 2
#define MOST_VERSIONS 400
#define HOT_FILLS 2000000
#define SLOW_READER (50 * MILLISECOND)
#define TWIN_SIZE 1100000

struct heat {
    const char *way, *path;
    int64_t size;
    struct daemon *follower;
    GHashTable *versions;
    unsigned threads, readers;
};

static void *read_often(void *argument)
{
    struct heat *heat = argument;
    struct call call = {DO_CAT, heat->path, .handle = ++heat->threads, .number = SLOW_READER};
    for (unsigned i = 0; i < READS; i++) {
        clock_sleep(scheduler_random(100 * MILLISECOND));
        struct answer answer = driver_call(heat->follower, call);
        REQUIRE(!answer.errnum, "G11: a follower cannot read %s: %s", heat->path, answer.message);
        REQUIRE(g_hash_table_contains(heat->versions, answer.data),
                "G9: a follower reads no whole version of %s", heat->path);
    }
    heat->readers--;
    return NULL;
}

static void replace(struct heat *heat)
{
    static int64_t fill = HOT_FILLS;
    bool by_directory = word_is(heat->way, "directory");
    const char *target = by_directory                   ? "hot-next/a"
                         : word_is(heat->way, "rename") ? "hot-next"
                                                        : "hot";
    int64_t size = heat->size + ++fill % 3 / 2;
    g_hash_table_add(heat->versions, bytes_of_noise(fill, size));
    if (by_directory)
        take_step("mkdir hot-next");
    bool is_written = take_step("write %s %" PRId64 " %" PRId64, target, fill, size);
    const struct name *name = model_find(&world.model.tree, target);
    if (is_written && name && name->data && !word_is(heat->way, "write"))
        take_step("apply %srename:hot-next:hot no-wait",
                  model_find(&world.model.tree, "hot") ? "remove:hot," : "");
    world_settle();
}

/* Two versions come first, so that the follower knows what to expect of a large file. The writer
 * rests only once the readers are done. */
static bool read_hot_file(char **words)
{
    NEED(!world.trouble && !world.may_have_parked && !world_has_full_disk() &&
         !(world.fault_at > world.calls && world.fate == FATE_COPY));
    NEED(!world.model.files[1].inode && !world.model.files[2].inode && !world.model.clone.id);
    NEED(!model_find(&world.model.tree, "hot") && !model_find(&world.model.tree, "hot-next"));
    struct heat heat = {words[0], word_is(words[0], "directory") ? "hot/a" : "hot",
                        word_number(words[1]), world_new_daemon(),
                        .versions = g_hash_table_new(NULL, NULL)};
    for (unsigned count = 0; count < 2 || !model_find(world_latest(), heat.path); count++)
        replace(&heat);
    struct answer answer = world_mount(heat.follower, "ro,cache_size=1G");
    REQUIRE(!answer.errnum, "G9: a follower cannot mount: %s", answer.message);
    heat.follower->distance = word_number(words[2]) * MILLISECOND;
    for (; heat.readers < READERS; heat.readers++)
        scheduler_spawn(read_often, &heat);
    for (unsigned count = 0; heat.readers > 0; count++) {
        REQUIRE(count < MOST_VERSIONS, "G11: a follower never gets to read %s", heat.path);
        replace(&heat);
    }
    scheduler_stop(&heat.follower->process);
    take_step("apply remove:hot no-wait");
    return true;
}

static struct daemon *mount_idle_follower(void)
{
    struct daemon *follower = world_new_daemon();
    struct answer answer = world_mount(follower, "ro,cache_size=1G,refresh=3600");
    REQUIRE(!answer.errnum, "G9: a follower cannot mount: %s", answer.message);
    driver_call(follower, (struct call){.verb = DO_OBSERVE});
    return follower;
}

static void publish_twin(const char *path, int64_t fill)
{
    take_step("write %s %" PRId64 " %d", path, fill, TWIN_SIZE);
    world_settle();
}

static int64_t second_on_store(const char *key)
{
    MEMORY_LOCKED(world.server);
    return memory_find(world.server, key)->mtime / SECOND;
}

/* Two versions of one size are written in the same second, and the follower knows the first. */
static bool read_twin(char **words)
{
    bool by_rename = word_is(words[0], "rename");
    publish_twin("other", 3); /* until the writer has seen an odd second, it backdates further */
    clock_sleep(SECOND - clock_wall() % SECOND + SECOND / 3);
    publish_twin("twin", 1);
    int64_t second = second_on_store("twin");
    struct daemon *follower = mount_idle_follower();
    publish_twin(by_rename ? "next" : "twin", 2);
    if (by_rename)
        take_step("rename next twin over");
    world_settle();
    REQUIRE(second_on_store("twin") == second, "the twins have different stamps");
    clock_sleep(word_number(words[1]) * MILLISECOND);
    struct answer answer = driver_call(follower, (struct call){DO_CAT, "twin", .handle = 1});
    REQUIRE(!answer.errnum, "G11: a follower cannot read a twin: %s", answer.message);
    REQUIRE(answer.data == bytes_of_noise(2, TWIN_SIZE), "G9: a follower reads the wrong twin");
    scheduler_stop(&follower->process);
    return true;
}

static int64_t round_trips_to_open(struct daemon *follower, const char *path)
{
    int64_t began = clock_steady();
    struct answer answer = driver_call(follower, (struct call){DO_OPEN, path, .number = O_RDONLY});
    REQUIRE(!answer.errnum, "G11: a follower cannot open %s: %s", path, answer.message);
    int64_t round_trips = (clock_steady() - began) / follower->distance;
    driver_call(follower, (struct call){.verb = DO_CLOSE});
    return round_trips;
}

/* The first open finds out what the store's stamps are like. */
static bool open_unchanged(char **words)
{
    bool is_busy = word_is(words[0], "busy");
    publish_twin("old", 1);
    clock_sleep(400 * SECOND);
    publish_twin("new", 2);
    struct daemon *follower = mount_idle_follower();
    follower->distance = SECOND;
    if (is_busy)
        publish_twin("other", 3);
    REQUIRE(round_trips_to_open(follower, "old") == 1, "opening an old file takes too long");
    REQUIRE(is_busy || round_trips_to_open(follower, "new") == 1,
            "opening a new file takes too long");
    scheduler_stop(&follower->process);
    return true;
}

const struct step_kind hot_steps[] = {
    {"read-hot", 1, "write|rename|directory 30|700|70000 0", read_hot_file},
    {"read-twin", 0, "write|rename 0|60000", read_twin},
    {"open-unchanged", 0, "idle|busy", open_unchanged},
    {0}};
