/* Checkpoints of a volume that does not have everything on the store. */
#include <string.h>

#include "base/scope.h"
#include "tests/core/steps.h"

#define FIRST_RECORD STORE_META "/log/000000000001/record.jsonl"

static const struct model_tree *observe_cold(struct memory_server *server)
{
    struct daemon *reader = world_new_daemon();
    reader->server = server;
    reader->plan = faults_plan(reader);
    struct answer answer = driver_call(reader, (struct call){DO_MOUNT, .path = "ro"});
    REQUIRE(!answer.errnum, "G7: the volume cannot be mounted: %s", answer.message);
    const struct model_tree *tree = observe_on(reader, NULL, false);
    answer = driver_call(reader, (struct call){.verb = DO_CHECK});
    REQUIRE(!answer.errnum, "a new mount's journal breaks an invariant: %s", answer.message);
    scheduler_stop(&reader->process);
    return tree;
}

static void require_same_as_by_records(void)
{
    struct memory_server *with = memory_server_copy(world.server),
                         *without = memory_server_copy(world.server);
    g_autoptr(GPtrArray) keys = memory_server_keys(without, STORE_META "/checkpoint");
    FOR_EACH(char, key, keys)
        if (strstr(key, "-full-"))
            memory_server_put(without, key, NULL);
    /* Else a checkpoint that cannot be loaded would be passed over. */
    g_autoptr(GBytes) first = memory_server_get(with, FIRST_RECORD);
    if (first)
        memory_server_put(with, FIRST_RECORD, bytes_of_text("damaged"));
    const struct model_tree *expected = observe_cold(without), *found = observe_cold(with);
    REQUIRE(found->count == expected->count, "G7: a checkpoint has other names than its records");
    EACH_NAME(name, expected) {
        const struct name *other = model_find(found, name->path);
        REQUIRE(other && other->mode == name->mode && other->size == name->size &&
                    other->links == name->links && other->data == name->data &&
                    other->note == name->note && other->acl == name->acl,
                "G7: %s differs between a checkpoint and its records", name->path);
    }
}

/* Unlike the step "gc", it leaves the trouble as it is. These two must not be in its way. */
static bool checkpoint(G_GNUC_UNUSED char **words)
{
    NEED((world.trouble == TROUBLE_NAME || world.trouble == TROUBLE_LARGE) &&
         !world_has_full_disk());
    bool was_armed = world.calls < world.fault_at || world.refused_call;
    struct answer answer = world_ask((struct call){DO_GC, .path = "checkpoint"});
    REQUIRE(answer.errnum <= 0 || was_armed, "G11: no checkpoint is written: %s", answer.message);
    if (answer.errnum) /* the next replaces one that was uploaded and never announced */
        take_step("gc checkpoint");
    require_same_as_by_records();
    return true;
}

const struct step_kind checkpoint_steps[] = {{"checkpoint", 16, "", checkpoint}, {0}};
