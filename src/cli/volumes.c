#include <stdio.h>

#include "base/log.h"
#include "base/scope.h"
#include "base/text.h"
#include "cli/command.h"
#include "volume/catalog.h"

/* The address is left out: a wrong one may hold a password. */
static struct error *print_volume(const struct named_volume *volume)
{
    AUTO_CONFIG config;
    config_init(&config);
    TRY(named_volume_apply(volume, &config));
    g_autofree char *mountpoint = text_printable(config.mountpoint ? config.mountpoint : "-");
    g_autofree char *file = text_printable(volume->file);
    printf("%-15s %-30s %s\n", volume->name, mountpoint, file);
    return NULL;
}

struct error *run_volumes(const struct command *command, char **words)
{
    g_auto(GStrv) rest = NULL;
    TRY(command_parse(command, words, (GOptionEntry[]){{0}},
                      "Prints each name, its mountpoint and its file. No store is contacted.\n", 0,
                      1, &rest));
    g_autoptr(GPtrArray) catalog = catalog_new();
    TRY(catalog_read(catalog));
    if (rest[0]) {
        const struct named_volume *volume = catalog_find(catalog, rest[0]);
        return volume ? print_volume(volume) : catalog_lacks(catalog, rest[0]);
    }
    struct error *last = NULL;
    FOR_EACH(struct named_volume, volume, catalog) {
        struct error *error =
            catalog_find(catalog, volume->name) == volume ? print_volume(volume) : NULL;
        if (error) {
            log_error(LOG_ERR, last);
            last = error;
        }
    }
    return last;
}
