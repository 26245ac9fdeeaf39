#include "ops/access.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "journal/clones.h"
#include "model/command.h"
#include "store/store.h"

struct location location_unmounted(const char *daemon, const char *label, const char *inside,
                                   const char *state)
{
    return (struct location){.daemon = g_strdup(daemon),
                             .inside = g_strdup(inside),
                             .top = path_in_volume(label, ""),
                             .top_inside = g_strdup(""),
                             .existing = path_in_volume(label, inside),
                             .label = g_strdup(label),
                             .state = g_strdup(state)};
}

void location_clear(struct location *location)
{
    g_free(location->daemon);
    g_free(location->inside);
    g_free(location->top);
    g_free(location->top_inside);
    g_free(location->existing);
    g_free(location->label);
    g_free(location->state);
    *location = (struct location){0};
}

void location_copy(struct location *to, const struct location *from)
{
    struct location copy = {g_strdup(from->daemon),   g_strdup(from->inside),
                            g_strdup(from->top),      g_strdup(from->top_inside),
                            g_strdup(from->existing), g_strdup(from->label),
                            g_strdup(from->state)};
    location_clear(to);
    *to = copy;
}

char *location_of_clone(const struct location *location, int64_t id)
{
    g_autofree char *clones = g_build_filename(location->top, STORE_META, NULL);
    bool closed = *location->top_inside || (eaccess(clones, X_OK) && errno == EACCES);
    g_autofree char *name =
        closed ? g_strdup_printf(CLONE_ALIAS "%" PRId64, id) : clone_location(id);
    return g_build_filename(location->top, name, NULL);
}

char *location_of_path(const struct location *location, const char *inside)
{
    return path_within(inside, location->top_inside)
               ? g_build_filename(location->top, inside + strlen(location->top_inside), NULL)
               : NULL;
}

void hold_release(struct hold **hold)
{
    if (*hold)
        (*hold)->release(*hold);
    *hold = NULL;
}
