#include "volume/catalog.h"

#include <ini.h>
#include <string.h>

#include "base/io.h"
#include "base/scope.h"
#include "ops/inventory.h"
#include "volume/nearest.h"

#define SYSTEM_FILE "/etc/stagefs.conf"
#define MAX_LINE 4096
#define MAX_VOLUMES 1000

struct parser {
    GPtrArray *catalog;
    const char *file, *rest;
    int line;
    bool new_section;
    struct error *error;
};

static void free_line(void *pointer)
{
    struct volume_line *line = pointer;
    g_free(line->key);
    g_free(line->value);
    g_free(line);
}

static void free_volume(void *pointer)
{
    struct named_volume *volume = pointer;
    g_free(volume->name);
    g_free(volume->file);
    g_ptr_array_unref(volume->lines);
    g_free(volume);
}

GPtrArray *catalog_new(void)
{
    return g_ptr_array_new_with_free_func(free_volume);
}

static int fail(struct parser *parser, struct error *error)
{
    parser->error =
        error_first(parser->error, error_wrap(error, "%s:%d", parser->file, parser->line));
    return 0;
}

static void cut_comment(char *line)
{
    char *end = line;
    while (*end && !(strchr("#;", *end) && (end == line || end[-1] == ' ')))
        end++;
    *end = '\0';
}

/* inih alone would take an indented line for more of the last value, a comment after "#" for part
 * of a value, and the rest of a long line for a new one. */
static char *next_line(char *buffer, int size, void *context)
{
    struct parser *parser = context;
    if (!*parser->rest || parser->error)
        return NULL;
    size_t length = strcspn(parser->rest, "\n");
    g_autofree char *line = g_strdelimit(g_strndup(parser->rest, length), "\t", ' ');
    parser->rest += length + (parser->rest[length] == '\n');
    parser->line++;
    cut_comment(g_strchug(line));
    parser->new_section |= *line == '[';
    bool is_flag = *line && *line != '[' && !line[strcspn(line, "=:")];
    if (g_snprintf(buffer, size, "%s%s", line, is_flag ? "=" : "") < size)
        return buffer;
    fail(parser, error_new(ERROR_USAGE, "the line is longer than %d bytes", size - 1));
    return NULL;
}

static struct error *begin_volume(struct parser *parser, const char *section)
{
    g_autofree char *name = g_strstrip(g_ascii_strdown(section, -1));
    if (!*section)
        return error_new(ERROR_USAGE, "a line such as [nas] must come first");
    if (!g_ascii_isalnum(*name) || strlen(section) > MAX_VOLUME_NAME ||
        name[strspn(name, G_CSET_a_2_z G_CSET_DIGITS "-_.")])
        return error_new(ERROR_USAGE,
                         "the name [%s] above is not valid: expected up to %d letters, digits "
                         "and - _ .",
                         name, MAX_VOLUME_NAME);
    if (parser->catalog->len >= MAX_VOLUMES)
        return error_new(ERROR_USAGE, "there are more than %d volumes", MAX_VOLUMES);
    FOR_EACH(struct named_volume, other, parser->catalog)
        if (g_str_equal(other->name, name) && g_str_equal(other->file, parser->file))
            return error_new(ERROR_USAGE, "[%s] is in this file twice: rename one", name);
    g_ptr_array_add(parser->catalog,
                    NEW(struct named_volume, g_steal_pointer(&name), g_strdup(parser->file),
                        g_ptr_array_new_with_free_func(free_line)));
    return NULL;
}

static char *unquoted(const char *value)
{
    bool quoted = (*value == '"' || *value == '\'') && value[1] &&
                  strchr(value + 1, *value) == value + strlen(value) - 1;
    return quoted ? g_strndup(value + 1, strlen(value) - 2) : g_strdup(value);
}

static int take_line(void *context, const char *section, const char *key, const char *value)
{
    struct parser *parser = context;
    struct error *error = parser->new_section ? begin_volume(parser, section) : NULL;
    if (error)
        return fail(parser, error);
    parser->new_section = false;
    struct named_volume *volume = parser->catalog->pdata[parser->catalog->len - 1];
    g_ptr_array_add(volume->lines, NEW(struct volume_line, parser->line, g_ascii_strdown(key, -1),
                                       unquoted(value ? value : "")));
    return 1;
}

struct error *catalog_parse(GPtrArray *catalog, const char *file, const char *text)
{
    struct parser parser = {.catalog = catalog, .file = file, .rest = text, .new_section = true};
#if HAVE_DECL_INI_MAX_LINE
    ini_max_line = MAX(ini_max_line, MAX_LINE + 1);
#endif
    int wrong = ini_parse_stream(next_line, &parser, take_line, &parser);
    if (!wrong || (parser.error && wrong == parser.line))
        return parser.error;
    /* The line is not repeated, since it may hold a secret. */
    return error_first(error_new(ERROR_USAGE, "%s:%d: expected [NAME] or KEY = VALUE", file, wrong),
                       parser.error);
}

static struct error *read_file(GPtrArray *catalog, const char *file)
{
    g_autofree char *text = NULL;
    TRY(io_read_typed(file, &text));
    return catalog_parse(catalog, file, text);
}

struct error *catalog_read(GPtrArray *catalog)
{
    const char *chosen = g_getenv("STAGEFS_CONFIG");
    if (chosen && *chosen)
        return error_wrap(read_file(catalog, chosen), "STAGEFS_CONFIG");
    g_autofree char *folder = g_build_filename(g_get_user_config_dir(), "stagefs", NULL);
    g_autoptr(GPtrArray) names = NULL, files = g_ptr_array_new_with_free_func(g_free);
    error_free(directory_names(folder, &names));
    FOR_EACH(char, name, names)
        if (*name != '.' && g_str_has_suffix(name, ".conf"))
            g_ptr_array_add(files, g_build_filename(folder, name, NULL));
    /* A file that root keeps to itself is no reason to stop other users. */
    if (access(SYSTEM_FILE, R_OK) == 0)
        g_ptr_array_add(files, g_strdup(SYSTEM_FILE));
    FOR_EACH(char, file, files)
        TRY(read_file(catalog, file));
    return NULL;
}

const struct named_volume *catalog_find(const GPtrArray *catalog, const char *name)
{
    g_autofree char *bare = g_strndup(name, strlen(name) - g_str_has_suffix(name, ":"));
    FOR_EACH(struct named_volume, volume, catalog)
        if (g_ascii_strcasecmp(volume->name, bare) == 0)
            return volume;
    return NULL;
}

struct error *catalog_lacks(const GPtrArray *catalog, const char *name)
{
    struct nearest nearest = {.typed = name};
    FOR_EACH(struct named_volume, volume, catalog)
        nearest_offer(&nearest, volume->name);
    if (nearest.best)
        return error_new(ERROR_USAGE, "there is no volume \"%.64s\": the nearest is \"%s\"", name,
                         nearest.best);
    return error_new(ERROR_USAGE,
                     "there is no volume \"%.64s\": none is defined in a file that this user can "
                     "read, see stagefs.conf(5)",
                     name);
}
