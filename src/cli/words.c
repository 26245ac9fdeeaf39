#include "cli/words.h"

#include <string.h>

#include "base/path.h"
#include "cli/command.h"
#include "control/location.h"
#include "volume/catalog.h"

static bool exists(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

/* What was a valid path before there were names still is one. A dead mount counts as a mount. */
static bool is_path(const char *word, enum word kind)
{
    AUTO_LOCATION location = {0};
    if (strchr(word, ':'))
        return strstr(word, "://") ? kind == WORD_SOURCE : exists(word);
    if (kind == WORD_FILE || kind == WORD_SOURCE || strchr(word, '/'))
        return true;
    AUTO_ERROR *error = (kind == WORD_NAME ? location_find : location_find_mount)(word, &location);
    return !error || error_is(error, ERROR_DAEMON_DEAD);
}

/* Sets *label unless the word names no volume. */
static struct error *find_label(const char *word, enum word kind, char **label)
{
    g_autoptr(GPtrArray) catalog = catalog_new();
    g_autofree char *name = g_strndup(word, strcspn(word, ":"));
    if (!g_ascii_isalnum(*name) || strchr(name, '/') || is_path(word, kind) ||
        (kind == WORD_SOURCE && !word[strlen(name) + 1]))
        return NULL;
    TRY(catalog_read(catalog));
    const struct named_volume *volume = catalog_find(catalog, name);
    *label = volume ? g_strdup(volume->name) : NULL;
    return !volume && g_str_has_suffix(word, ":") && kind != WORD_NAME
               ? catalog_lacks(catalog, name)
               : NULL;
}

static void replace(char **word, char *path)
{
    g_free(*word);
    *word = path;
}

static struct error *resolve_in(char **word, enum word kind, const char *label, const char *typed)
{
    g_autofree char *rooted = g_strconcat("/", typed + strspn(typed, "/"), NULL),
                    *inside = g_canonicalize_filename(rooted, "/"), *mountpoint = NULL;
    TRY(stores_add(&the_client()->stores, label, &mountpoint));
    if (!mountpoint && kind == WORD_MOUNTPOINT)
        return error_new(ERROR_NOT_FOUND,
                         "%s is not mounted on a mountpoint that its settings name", label);
    replace(word,
            mountpoint ? path_join(mountpoint, inside + 1) : path_in_volume(label, inside + 1));
    return NULL;
}

struct error *word_resolve(char **word, enum word kind)
{
    g_autofree char *label = NULL;
    if (!*word || kind == WORD_PLAIN)
        return NULL;
    if (given.volume && kind != WORD_LOCAL)
        return resolve_in(word, kind, "", *word);
    TRY(kind == WORD_LOCAL ? NULL : find_label(*word, kind, &label));
    const char *colon = strchrnul(*word, ':');
    if (label)
        return resolve_in(word, kind, label, colon + (*colon == ':'));
    if (g_str_has_prefix(*word, VOLUME_PREFIX))
        replace(word, g_strconcat("./", *word, NULL));
    return NULL;
}

char *word_of_path(const char *path)
{
    const char *inside;
    g_autofree char *label = path_volume_label(path, &inside);
    return label ? g_strconcat(label, *label ? ":/" : "/", inside, NULL) : g_strdup(path);
}
