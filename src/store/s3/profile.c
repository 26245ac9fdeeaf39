#include "store/s3/profile.h"

#include <string.h>

#include "base/io.h"
#include "store/s3/address.h"

/* inih cuts long section names short and knows no nesting. */
struct parser {
    GHashTable *values;
    GString *section, *parent; /* the parent is "name." below a setting with no value, else "" */
    size_t parent_indent;
};

static bool enter_section(struct parser *parser, char *title)
{
    char *end = strchr(title, ']');
    if (!end)
        return false;
    *end = '\0';
    size_t kind_length = strcspn(g_strstrip(title), " \t");
    g_autofree char *kind = g_ascii_strdown(title, (gssize)kind_length);
    g_autofree char *name =
        g_shell_unquote(title + kind_length + strspn(title + kind_length, " \t"), NULL);
    if ((g_str_equal(kind, "profile") || g_str_equal(kind, "services")) && name && *name)
        g_string_printf(parser->section, "%s %s\n", kind, name);
    else
        g_string_printf(parser->section, "%s\n",
                        g_ascii_strcasecmp(title, "default") ? title : kind);
    g_hash_table_insert(parser->values, g_strdup(parser->section->str), g_strdup(""));
    g_string_truncate(parser->parent, 0);
    return true;
}

/* Values that were copied from a shell script keep its quotes. */
static char *without_quotes(const char *value)
{
    size_t length = strlen(value);
    bool quoted = length > 1 && strchr("\"'", *value) && value[length - 1] == *value;
    return quoted ? g_strndup(value + 1, length - 2) : g_strdup(value);
}

static bool take_setting(struct parser *parser, char *line, size_t indent)
{
    char *value = line, *name = strsep(&value, "=:");
    if (!value || !parser->section->len)
        return false;
    g_autofree char *lower = g_ascii_strdown(g_strchomp(name), -1);
    g_strchug(value);
    bool is_nested = parser->parent->len && indent > parser->parent_indent;
    g_hash_table_insert(
        parser->values,
        g_strconcat(parser->section->str, is_nested ? parser->parent->str : "", lower, NULL),
        g_str_equal(lower, "credential_process") ? g_strdup(value) : without_quotes(value));
    if (!is_nested) {
        g_string_printf(parser->parent, "%s%s", *value ? "" : lower, *value ? "" : ".");
        parser->parent_indent = indent;
    }
    return true;
}

/* No message repeats a line, which may hold a secret. */
struct error *s3_profile_parse(const char *text, GHashTable **values)
{
    g_autoptr(GHashTable) found = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GString) section = g_string_new(NULL), parent = g_string_new(NULL);
    struct parser parser = {.values = found, .section = section, .parent = parent};
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (int i = 0; lines[i]; i++) {
        size_t indent = strspn(lines[i], " \t");
        char *line = g_strstrip(lines[i]);
        if (strlen(line) > S3_MAX_PROFILE_LINE)
            return error_new(ERROR_USAGE, "a line is longer than the limit of %d bytes",
                             S3_MAX_PROFILE_LINE);
        if (!*line || strchr("#;", *line))
            continue;
        if (*line == '[' ? !enter_section(&parser, line + 1) : !take_setting(&parser, line, indent))
            return error_new(ERROR_USAGE,
                             "line %d is neither a [profile] nor a name = value below one", i + 1);
    }
    *values = g_steal_pointer(&found);
    return NULL;
}

/* Absolute, because the daemon leaves its directory and reads the file again later. */
static char *find_file(const char *variable, const char *usual)
{
    const char *path = location_variable(variable) ?: usual;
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
    const char *for_s3 = own ?: s3_profile_get(profile, "s3.endpoint_url");
    return for_s3 ?: s3_profile_get(profile, "endpoint_url");
}
