/* A file that is replaced all the time, while programs on a follower open and read it. */
#include <inttypes.h>

#include "tests/core/steps.h"

#define READERS 2
#define READS 2
#define MOST_VERSIONS 400
#define HOT_FILLS 2000000
#define SLOW_READER (50 * MILLISECOND)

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

const struct step_kind hot_steps[] = {
    {"read-hot", 1, "write|rename|directory 30|700|70000 0", read_hot_file}, {0}};
