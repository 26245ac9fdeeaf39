#include "volume/reader.h"

#include "base/scope.h"
#include "journal/record.h"
#include "ops/inventory.h"
#include "ops/local_tree.h"
#include "remote/checkpoint_files.h"

/* A store that has lost commits stays refused: it may be an old copy, or a disk that is away. */
static bool is_left_behind(const struct volume *volume)
{
    struct checkpoint_name base = {0};
    struct record_head head;
    journal_enter(volume->journal);
    record_head_get(volume->journal, 0, &head);
    AUTO_ERROR *error =
        journal_leave(volume->journal, NULL) ?: checkpoint_find_base(volume->store, &base);
    return !error && base.commit >= head.number;
}

/* Commands take turns by the directory itself, and look for a daemon by its lock. */
static struct error *forget(const char *directory)
{
    g_autoptr(GPtrArray) names = NULL;
    TRY(directory_names(directory, &names));
    FOR_EACH(char, name, names) {
        g_autofree char *path = path_join(directory, name);
        if (!g_str_equal(name, "lock"))
            local_remove(path);
    }
    return NULL;
}

struct error *reader_open(struct volume *volume, const struct config *config)
{
    AUTO_ERROR *error = volume_open(volume, config);
    if (!error_is(error, ERROR_WRONG_VOLUME) || !is_left_behind(volume))
        return g_steal_pointer(&error);
    volume_close(volume);
    return forget(config->journal) ?: volume_open(volume, config);
}
