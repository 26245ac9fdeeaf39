#include "volume/past.h"

#include "ops/workspace.h"
#include "volume/volume.h"

struct error *past_export(const struct config *config, const char *at, int64_t deadline,
                          const struct task_observer *observer, const struct export *what,
                          struct sink *sink)
{
    AUTO_WORKSPACE workspace = {0};
    g_autofree char *store = NULL, *state = NULL;
    TRY(volume_identify(config, &store, &state) ?: workspace_open(state, &workspace));
    struct config then = *config;
    then.at = (char *)at;
    then.journal = workspace.path;
    then.read_only = true;
    then.sign_key = NULL;
    then.store.is_attended = false;
    then.timeout = CLAMP(deadline - clock_steady(), 0, config->timeout);
    struct export once = *what;
    once.fresh = false;
    struct volume volume;
    struct error *error = volume_open(&volume, &then);
    if (!error) {
        struct task task = volume_task(&volume);
        task.observer = observer;
        task.deadline = deadline;
        error = export_tree(&task, &once, sink);
    }
    volume_close(&volume);
    return error;
}
