#include "model/marker.h"

#include <fnmatch.h>
#include <glib.h>
#include <string.h>

#include "base/path.h"

#define LONGEST_GLOB 255
#define DIGITS "0123456789"
#define HEX DIGITS "abcdef"
#define WORD G_CSET_a_2_z G_CSET_A_2_Z DIGITS "_-"

struct pattern {
    const char *glob;
    enum marker_kind kind;
    const char *alphabet; /* of what the final "*" stands for; NULL for anything */
};

/* The alphabets keep out the files in users' own directories of these names, and programs'
 * temporary files. restic's have "-tmp-". */
static const struct pattern usual[] = {
    {"_SUCCESS", MARKER_FLAG, NULL},
    {"_DONE", MARKER_FLAG, NULL},
    {"_READY", MARKER_FLAG, NULL},
    {"_COMMITTED", MARKER_FLAG, NULL},
    {"*.done", MARKER_FLAG, NULL},
    {"*.ready", MARKER_FLAG, NULL},
    /* Delta Lake */
    {"_delta_log/*.json", MARKER_INDEX, NULL},
    {"_delta_log/*.parquet", MARKER_INDEX, NULL},
    {"_delta_log/[0-9]*.crc", MARKER_INDEX, NULL},
    {"_delta_log/_last_checkpoint", MARKER_INDEX, NULL},
    /* Iceberg */
    {"metadata/*.metadata.json", MARKER_INDEX, NULL},
    {"metadata/*.metadata.json.gz", MARKER_INDEX, NULL},
    {"metadata/version-hint.text", MARKER_INDEX, NULL},
    /* Hudi's timeline, before version 1 and since */
    {".hoodie/[0-9]*", MARKER_INDEX, NULL},
    {".hoodie/timeline/[0-9]*", MARKER_INDEX, NULL},
    /* restic, and borg 2 */
    {"snapshots/*", MARKER_INDEX, WORD},
    {"index/*", MARKER_INDEX, HEX},
    {"archives/*", MARKER_INDEX, HEX},
    /* borg 1, which commits in the last of its segments */
    {"index.*", MARKER_INDEX, DIGITS},
    {"data/[0-9]*/*", MARKER_INDEX, DIGITS},
    /* apt, whose pool lies beside "dists" unless the repository is flat */
    {"dists/*/InRelease", MARKER_INDEX, NULL},
    {"dists/*/Release", MARKER_INDEX, NULL},
    {"dists/*/Release.gpg", MARKER_INDEX, NULL},
    {"dists/*/*/InRelease", MARKER_INDEX, NULL},
    {"dists/*/*/Release", MARKER_INDEX, NULL},
    {"dists/*/*/Release.gpg", MARKER_INDEX, NULL},
    {"InRelease", MARKER_INDEX, NULL},
    {"Release", MARKER_INDEX, NULL},
    {"Release.gpg", MARKER_INDEX, NULL},
    /* yum */
    {"repodata/repomd.xml", MARKER_INDEX, NULL},
    {"repodata/repomd.xml.asc", MARKER_INDEX, NULL},
};

struct cursor {
    size_t index;
    const char *rest;
    struct pattern pattern;
    char glob[LONGEST_GLOB + 1];
};

/* Gives the usual patterns and then the user's. Those may come from a record, and be anything. */
static const struct pattern *next_pattern(struct cursor *cursor)
{
    if (cursor->index < G_N_ELEMENTS(usual))
        return &usual[cursor->index++];
    const char *end = cursor->rest ? strchr(cursor->rest, '\n') : NULL;
    if (!end)
        return NULL;
    g_strlcpy(cursor->glob, cursor->rest, MIN(end - cursor->rest, LONGEST_GLOB) + 1);
    cursor->rest = end + 1;
    cursor->pattern = (struct pattern){
        cursor->glob, strchr(cursor->glob, '/') ? MARKER_INDEX : MARKER_EITHER, NULL};
    return &cursor->pattern;
}

/* Whether the glob matches the last names of the path. */
static bool matches_end(const char *glob, const char *path)
{
    const char *start = path + strlen(path);
    for (unsigned names = path_depth(glob); start > path; start--)
        if (start[-1] == '/' && --names == 0)
            break;
    return fnmatch(glob, start, FNM_PATHNAME) == 0;
}

/* Every new file meets every pattern, and fnmatch is slow in a multibyte locale. */
static bool may_end_alike(const char *glob, const char *name)
{
    if (!*glob || !*name)
        return false;
    char end = glob[strlen(glob) - 1];
    return end == name[strlen(name) - 1] || end == '*' || end == '?' || end == ']';
}

static bool matches(const struct pattern *pattern, const char *path, const char *name)
{
    const char *last = path_name(pattern->glob);
    if (!may_end_alike(last, name) || fnmatch(last, name, 0) != 0)
        return false;
    const char *rest = pattern->alphabet ? name + strlen(last) - 1 : NULL;
    if (rest && (!*rest || rest[strspn(rest, pattern->alphabet)] || strstr(rest, "-tmp-")))
        return false;
    return matches_end(pattern->glob, path);
}

struct marker marker_of(const char *globs, const char *path)
{
    struct marker found = {MARKER_NONE, 0, false};
    struct cursor cursor = {.rest = globs};
    const char *name = path_name(path);
    for (const struct pattern *pattern; (pattern = next_pattern(&cursor));)
        if (matches(pattern, path, name) && (int)path_depth(pattern->glob) > found.levels)
            found = (struct marker){pattern->kind, (int)path_depth(pattern->glob),
                                    strpbrk(path_name(pattern->glob), "*?[") != NULL};
    return found;
}

char *marker_scope(const char *path, int levels)
{
    char *scope = g_strdup(path);
    while (levels-- > 0)
        path_pop(scope);
    return scope;
}

bool markers_reach_into(const char *globs, const char *directory)
{
    struct cursor cursor = {.rest = globs};
    for (const struct pattern *pattern; (pattern = next_pattern(&cursor));) {
        g_autofree char *start = g_strdup(pattern->glob);
        while (path_pop(start))
            if (matches_end(start, directory))
                return true;
    }
    return false;
}

/* Gives the "]" that ends the set, or NULL. One that comes first is a member. */
static const char *end_of_set(const char *opening)
{
    const char *first = opening + 1 + (opening[1] == '!' || opening[1] == '^');
    return *first ? strchr(first + 1, ']') : NULL;
}

/* fnmatch would take these for plain text, or match nothing. */
static const char *fault_of_name(const char *name)
{
    if (!path_name_is_safe(name))
        return "it must be names between single slashes, without \".\" or \"..\", and without a "
               "slash at either end: it matches the end of a file's path";
    for (const char *at = name; *at; at++) {
        if (at[0] == '*' && at[1] == '*')
            return "** is not supported: a glob matches at any depth, so write one * for each name";
        if (*at == '[' && !(at = end_of_set(at)))
            return "a [ has no ]: write [[] for the character itself";
        if (*at == '\\' && !*++at)
            return "a name ends in a backslash";
    }
    return NULL;
}

static const char *fault_of(const char *glob)
{
    if (!*glob)
        return "expected a glob, such as MANIFEST or commits/*.json";
    if (strlen(glob) > LONGEST_GLOB || strchr(glob, '\n'))
        return "it must be one line of at most " G_STRINGIFY(LONGEST_GLOB) " bytes";
    const char *fault = NULL;
    g_auto(GStrv) names = g_strsplit(glob, "/", -1);
    for (char **name = names; *name && !fault; name++)
        fault = fault_of_name(*name);
    return fault;
}

static bool append(char **globs, const char *glob)
{
    g_auto(GStrv) known = g_strsplit(*globs ?: "", "\n", -1);
    if (g_strv_contains((const char *const *)known, glob))
        return true;
    char *longer = g_strconcat(*globs ?: "", glob, "\n", NULL);
    bool fits = strlen(longer) <= MARKER_GLOBS_MAX;
    g_free(fits ? *globs : longer);
    *globs = fits ? longer : *globs;
    return fits;
}

struct error *marker_globs_add(char **globs, const char *glob)
{
    const char *fault = fault_of(glob);
    if (!fault && !append(globs, glob))
        fault = "all globs together may have " G_STRINGIFY(MARKER_GLOBS_MAX) " bytes";
    return fault ? error_new(ERROR_USAGE, "%s", fault) : NULL;
}

char *marker_globs_join(const char *first, const char *others)
{
    char *globs = g_strdup(first ?: "");
    g_auto(GStrv) lines = g_strsplit(others ?: "", "\n", -1);
    for (char **line = lines; *line; line++)
        if (!fault_of(*line))
            append(&globs, *line);
    return globs;
}
