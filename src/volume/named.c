/* From a store as it was typed, which may be a volume's name, to settings. */
#include <string.h>

#include "base/scope.h"
#include "volume/catalog.h"
#include "volume/nearest.h"

static bool is_path(const struct volume_line *line)
{
    return g_str_equal(line->key, "store")
               ? !strstr(line->value, "://")
               : g_str_equal(line->key, "mountpoint") || config_takes_path(line->key);
}

static struct error *unknown_key(const char *key)
{
    struct nearest nearest = {.typed = key};
    nearest_offer(&nearest, "store");
    nearest_offer(&nearest, "mountpoint");
    config_offer_names(&nearest);
    return error_new(ERROR_USAGE, "unknown key \"%.64s\": the nearest is \"%s\"", key,
                     nearest.best);
}

static struct error *set_once(char **field, const char *key, const char *value)
{
    if (*field)
        return error_new(ERROR_USAGE,
                         "this volume has a %s already: is a line with [NAME] missing?", key);
    *field = g_strdup(value);
    return NULL;
}

static struct error *apply_line(const struct volume_line *line, struct config *config)
{
    g_autofree char *value = is_path(line) && g_str_has_prefix(line->value, "~/")
                                 ? g_build_filename(g_get_home_dir(), line->value + 2, NULL)
                                 : g_strdup(line->value);
    if (is_path(line) && *value != '/')
        return error_new(ERROR_USAGE, "%s must %sstart with / or ~/", line->key,
                         g_str_equal(line->key, "store") ? "be an address with :// or " : "");
    if (g_str_equal(line->key, "store"))
        return set_once((char **)&config->store.url, line->key, value);
    if (g_str_equal(line->key, "mountpoint"))
        return set_once(&config->mountpoint, line->key, value);
    if (!*line->key)
        return error_new(ERROR_USAGE, "expected KEY = VALUE");
    AUTO_ERROR *error = config_set(config, line->key, value);
    return error_is(error, ERROR_UNKNOWN_SETTING) ? unknown_key(line->key)
                                                  : g_steal_pointer(&error);
}

struct error *named_volume_apply(const struct named_volume *volume, struct config *config)
{
    config->volume = g_strdup(volume->name);
    FOR_EACH(struct volume_line, line, volume->lines)
        TRY(error_wrap(apply_line(line, config), "%s:%d", volume->file, line->number));
    return config->store.url ? NULL
                             : error_new(ERROR_USAGE, "%s: [%s] needs a line store = ADDRESS",
                                         volume->file, volume->name);
}

static bool may_be_name(const char *source)
{
    return g_ascii_isalnum(*source) && !strchr(source, '/');
}

bool config_is_volume(const char *source)
{
    if (!may_be_name(source))
        return false;
    g_autoptr(GPtrArray) catalog = catalog_new();
    AUTO_ERROR *error = catalog_read(catalog);
    return error || g_str_has_suffix(source, ":") || catalog_find(catalog, source);
}

struct error *config_load(struct config *config, const char *source, const char *const *lists)
{
    g_autoptr(GPtrArray) catalog = catalog_new();
    if (may_be_name(source))
        TRY(catalog_read(catalog));
    const struct named_volume *volume = catalog_find(catalog, source);
    if (volume)
        TRY(named_volume_apply(volume, config));
    else
        config->store.url = g_strdup(source);
    for (; lists && *lists; lists++)
        TRY(config_parse(config, *lists));
    if (volume || !may_be_name(source))
        return NULL;
    bool is_directory = config->create || g_file_test(source, G_FILE_TEST_EXISTS);
    /* With "@" it is an address without its scheme, which may hold a password. */
    if (!is_directory && strchr(source, '@'))
        return error_new(ERROR_USAGE, "the address needs a scheme, as in sftp://user@host/path");
    return is_directory && !g_str_has_suffix(source, ":") ? NULL : catalog_lacks(catalog, source);
}
