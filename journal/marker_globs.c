#include "journal/marker_globs.h"

#include "base/path.h"
#include "journal/backlog.h"
#include "journal/db.h"

#define SETTING "markers"

struct cached_globs {
    bool known;
    char text[MARKER_GLOBS_MAX + 1];
};

const char *marker_globs(struct journal *journal)
{
    struct cached_globs *cached = DB_MEMORY(journal, CACHE_MARKER_GLOBS, struct cached_globs);
    if (!cached->known) {
        cached->known = true;
        g_autofree char *text = setting_text(journal, SETTING);
        g_strlcpy(cached->text, text ?: "", sizeof cached->text);
    }
    return cached->text;
}

void marker_globs_set(struct journal *journal, const char *globs)
{
    if (g_str_equal(marker_globs(journal), globs ?: ""))
        return;
    setting_set_text(journal, SETTING, globs ?: "");
    db_forget(journal, CACHE_MARKER_GLOBS);
}

void marker_globs_update(struct journal *journal, const char *own)
{
    if (g_str_equal(marker_globs(journal), own ?: ""))
        return;
    g_autofree char *earlier = g_strdup(marker_globs(journal));
    g_autofree char *globs = marker_globs_join(own, backlog_is_empty(journal) ? NULL : earlier);
    marker_globs_set(journal, globs);
}

struct marker marker_in(struct journal *journal, int64_t directory, const char *name)
{
    g_autofree char *above = tree_path(journal, directory);
    g_autofree char *path = path_join(above ?: "", name);
    return marker_of(marker_globs(journal), path);
}
