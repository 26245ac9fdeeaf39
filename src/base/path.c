#include "base/path.h"

#include <glib.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/digest.h"

char *path_join(const char *directory, const char *name)
{
    return g_strconcat(directory, *directory && *name ? "/" : "", name, NULL);
}

char *path_parent(const char *path)
{
    char *parent = g_strdup(path);
    path_pop(parent);
    return parent;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

unsigned path_depth(const char *path)
{
    unsigned depth = *path != '\0';
    for (; *path; path++)
        depth += *path == '/';
    return depth;
}

bool path_pop(char *path)
{
    char *slash = strrchr(path, '/');
    *(slash ? slash : path) = '\0';
    return slash != NULL;
}

bool path_within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return length == 0 ||
           (strncmp(path, directory, length) == 0 && (path[length] == '\0' || path[length] == '/'));
}

static bool segment_is_safe(const char *name, size_t length)
{
    return length > 0 && length <= NAME_MAX && (length > 2 || strncmp(name, "..", length) != 0);
}

bool path_name_is_safe(const char *name)
{
    return !strchr(name, '/') && segment_is_safe(name, strlen(name));
}

bool path_is_safe(const char *path)
{
    for (;;) {
        const char *end = strchrnul(path, '/');
        if (!segment_is_safe(path, end - path))
            return false;
        if (!*end)
            return true;
        path = end + 1;
    }
}

/* HFS+ overlooks these when it compares names. */
static bool is_invisible(gunichar letter)
{
    return g_unichar_type(letter) == G_UNICODE_FORMAT;
}

char *path_fold_form(const char *path)
{
    if (!g_utf8_validate(path, -1, NULL))
        return g_strdup(path);
    g_autofree char *plain = g_utf8_normalize(path, -1, G_NORMALIZE_NFKD);
    GString *visible = g_string_new(NULL);
    for (const char *at = plain; *at; at = g_utf8_next_char(at))
        if (!is_invisible(g_utf8_get_char(at)))
            g_string_append_unichar(visible, g_utf8_get_char(at));
    return g_string_free(visible, FALSE);
}

char *path_fold(const char *path)
{
    if (g_str_is_ascii(path) || !g_utf8_validate(path, -1, NULL))
        return g_ascii_strdown(path, -1);
    /* Windows compares capitals, which makes twins that folding alone does not. */
    g_autofree char *plain = path_fold_form(path);
    g_autoptr(GString) capitals = g_string_new(NULL);
    for (const char *at = plain; *at; at = g_utf8_next_char(at))
        g_string_append_unichar(capitals, g_unichar_toupper(g_utf8_get_char(at)));
    g_autofree char *folded = g_utf8_casefold(capitals->str, -1);
    return path_fold_form(folded);
}

char *path_with_suffix(const char *path, const char *suffix)
{
    const char *name = path_name(path);
    if (strlen(name) + strlen(suffix) <= NAME_MAX)
        return g_strconcat(path, suffix, NULL);
    const char *cut = g_utf8_find_prev_char(name, name + 200) ?: name;
    return g_strdup_printf("%.*s-%.16s%s", (int)(cut - path), path,
                           sha256_of(name, strlen(name)).hex, suffix);
}

char *path_in_volume(const char *label, const char *inside)
{
    return g_strconcat(VOLUME_PREFIX, label, *inside ? "/" : "", inside, NULL);
}

char *path_volume_label(const char *path, const char **inside)
{
    if (!g_str_has_prefix(path, VOLUME_PREFIX))
        return NULL;
    const char *label = path + strlen(VOLUME_PREFIX), *end = strchrnul(label, '/');
    if (inside)
        *inside = end + (*end == '/');
    return g_strndup(label, end - label);
}

char *path_resolve(const char *path)
{
    char resolved[PATH_MAX];
    if (g_str_has_prefix(path, VOLUME_PREFIX))
        return g_strdup(path);
    if (realpath(path, resolved))
        return g_strdup(resolved);
    /* ".." is left to the kernel as far as the path exists, because it may follow a link. */
    g_autofree char *name = g_path_get_basename(path), *trimmed = g_strdup(path);
    for (size_t length = strlen(trimmed); length > 1 && trimmed[length - 1] == '/';)
        trimmed[--length] = '\0';
    g_autofree char *parent = g_path_get_dirname(trimmed);
    if (g_str_equal(parent, trimmed))
        return g_canonicalize_filename(path, NULL);
    g_autofree char *above = path_resolve(parent);
    return g_canonicalize_filename(name, above);
}

char *path_resolve_parent(const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    if (!path_name_is_safe(name) || g_str_has_suffix(path, "/") ||
        g_str_has_prefix(path, VOLUME_PREFIX))
        return path_resolve(path);
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *above = path_resolve(parent);
    return g_build_filename(above, name, NULL);
}
