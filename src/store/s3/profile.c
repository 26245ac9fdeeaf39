#include "store/s3/profile.h"

#include <ini.h>
#include <string.h>

#include "base/io.h"
#include "store/s3/address.h"

/* inih cuts long section names short and knows no nesting, so the reader of lines follows both. */
struct parser {
    const char *rest;
    GHashTable *values;
    char *section, *parent;
    size_t parent_indent;
    bool is_nested, line_too_long;
};

static void enter_section(struct parser *parser, const char *line)
{
    g_autofree char *title = g_strstrip(g_strndup(line + 1, strcspn(line + 1, "]")));
    size_t kind_length = strcspn(title, " \t");
    g_autofree char *kind = g_ascii_strdown(title, (gssize)kind_length);
    g_autofree char *name = g_shell_unquote(g_strchug(title + kind_length), NULL);
    bool has_kind = g_str_equal(kind, "profile") || g_str_equal(kind, "services");
    g_free(parser->section);
    if (has_kind && name && *name)
        parser->section = g_strconcat(kind, " ", name, NULL);
    else if (g_ascii_strcasecmp(title, "default") == 0)
        parser->section = g_strdup("default");
    else
        parser->section = g_strstrip(g_strndup(line + 1, strcspn(line + 1, "]")));
    g_hash_table_insert(parser->values, g_strconcat(parser->section, "\n", NULL), g_strdup(""));
    g_clear_pointer(&parser->parent, g_free);
}

static char *next_line(char *line, int room, void *context)
{
    struct parser *parser = context;
    size_t indent = strspn(parser->rest, " \t"), length = strcspn(parser->rest + indent, "\n");
    parser->line_too_long = length > S3_MAX_PROFILE_LINE || length >= (size_t)room;
    if (!*parser->rest || parser->line_too_long)
        return NULL;
    *(char *)mempcpy(line, parser->rest + indent, length) = '\0';
    parser->rest += indent + length + (parser->rest[indent + length] == '\n');
    if (*line == '[')
        enter_section(parser, line);
    parser->is_nested = parser->parent && indent > parser->parent_indent;
    if (!parser->is_nested && !strchr("#;", *line))
        parser->parent_indent = indent;
    return line;
}

/* Values that were copied from a shell script keep its quotes. */
static char *without_quotes(const char *value)
{
    size_t length = strlen(value);
    bool quoted = length > 1 && strchr("\"'", *value) && value[length - 1] == *value;
    return quoted ? g_strndup(value + 1, length - 2) : g_strdup(value);
}

static int take_setting(void *context, G_GNUC_UNUSED const char *section, const char *name,
                        const char *value)
{
    struct parser *parser = context;
    if (!parser->section)
        return false;
    g_autofree char *lower = g_ascii_strdown(name, -1);
    char *key = g_strconcat(parser->section, "\n", parser->is_nested ? parser->parent : "",
                            parser->is_nested ? "." : "", lower, NULL);
    bool is_command = g_str_equal(lower, "credential_process");
    g_hash_table_insert(parser->values, key, is_command ? g_strdup(value) : without_quotes(value));
    if (!parser->is_nested) {
        g_free(parser->parent);
        parser->parent = *value ? NULL : g_steal_pointer(&lower);
    }
    return true;
}

/* No message repeats a line, which may hold a secret. */
struct error *s3_profile_parse(const char *text, GHashTable **values)
{
    g_autoptr(GHashTable) found = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    struct parser parser = {.rest = text, .values = found};
    bool had_inline_comments = ini_allow_inline_comments;
    ini_allow_inline_comments = false; /* a command may hold a semicolon */
    ini_max_line = MAX(ini_max_line, S3_MAX_PROFILE_LINE + 1);
    int wrong_line = ini_parse_stream(next_line, &parser, take_setting, &parser);
    ini_allow_inline_comments = had_inline_comments;
    g_free(parser.section);
    g_free(parser.parent);
    if (wrong_line)
        return error_new(ERROR_USAGE, "line %d is neither a [profile] nor a name = value below one",
                         wrong_line);
    if (parser.line_too_long)
        return error_new(ERROR_USAGE, "a line is longer than the limit of %d bytes",
                         S3_MAX_PROFILE_LINE);
    *values = g_steal_pointer(&found);
    return NULL;
}

/* Absolute, because the daemon leaves its directory and reads the file again later. */
static char *find_file(const char *variable, const char *usual)
{
    const char *path = s3_variable(variable) ?: usual;
    return g_str_has_prefix(path, "~/") ? g_build_filename(g_get_home_dir(), path + 2, NULL)
                                        : g_canonicalize_filename(path, NULL);
}

void s3_profile_init(struct s3_profile *profile, const char *name)
{
    *profile = (struct s3_profile){
        .name = g_strdup(name),
        .credentials_path = find_file("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        .config_path = find_file("AWS_CONFIG_FILE", "~/.aws/config")};
}

void s3_profile_clear(struct s3_profile *profile)
{
    g_free(profile->name);
    g_free(profile->credentials_path);
    g_free(profile->config_path);
    g_clear_pointer(&profile->credentials, g_hash_table_unref);
    g_clear_pointer(&profile->config, g_hash_table_unref);
    *profile = (struct s3_profile){0};
}

static struct error *read_file(const char *path, GHashTable **values)
{
    g_autofree char *text = NULL;
    g_clear_pointer(values, g_hash_table_unref);
    TRY(error_ignore(io_read_typed(path, &text), ERROR_ABSENT));
    return error_wrap(s3_profile_parse(text ?: "", values), "%s", path);
}

struct error *s3_profile_read(struct s3_profile *profile)
{
    TRY(read_file(profile->credentials_path, &profile->credentials));
    return read_file(profile->config_path, &profile->config);
}

static const char *look_up(GHashTable *values, const char *kind, const char *name, const char *key)
{
    g_autofree char *whole = values ? g_strconcat(kind, name, "\n", key, NULL) : NULL;
    const char *value = values ? g_hash_table_lookup(values, whole) : NULL;
    return value && (*value || !*key) ? value : NULL;
}

/* People mix the two files' titles up, and either can only mean the one thing. */
static const char *look_up_profile(GHashTable *values, const char *name, const char *key)
{
    return look_up(values, "profile ", name, key) ?: look_up(values, "", name, key);
}

const char *s3_profile_get_from_credentials(const struct s3_profile *profile, const char *key)
{
    return look_up_profile(profile->credentials, profile->name, key);
}

const char *s3_profile_get(const struct s3_profile *profile, const char *key)
{
    return s3_profile_get_from_credentials(profile, key)
               ?: look_up_profile(profile->config, profile->name, key);
}

bool s3_profile_exists(const struct s3_profile *profile)
{
    return s3_profile_get(profile, "");
}

const char *s3_profile_endpoint(const struct s3_profile *profile)
{
    const char *services = s3_profile_get(profile, "services");
    const char *own =
        services ? look_up(profile->config, "services ", services, "s3.endpoint_url") : NULL;
    return own ?: s3_profile_get(profile, "s3.endpoint_url") ?: s3_profile_get(profile, "endpoint_url");
}
