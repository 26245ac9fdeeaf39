/* The program under the names by which mount(8) and umount(8) call it. */
#include <unistd.h>

#include "base/path.h"
#include "cli/command.h"
#include "volume/config.h"

#define IGNORED_FLAG(name, letter, variable)                                                       \
    {                                                                                              \
        name, letter, 0, G_OPTION_ARG_NONE, &(variable), "Ignored", NULL                           \
    }
#define TYPE_OPTION(variable)                                                                      \
    {                                                                                              \
        "types", 't', 0, G_OPTION_ARG_FILENAME, &(variable), "Ignored", "TYPE"                     \
    }

/* If the working directory has an entry with a volume's name, mount(8) passes that entry's path in
 * place of the name. Guessing could put the files on the wrong store. */
static struct error *recover_name(const char *source, const char *mountpoint, const char **meant)
{
    const char *name = path_name(source);
    *meant = source;
    if (*source != '/' || !g_file_test(name, G_FILE_TEST_EXISTS))
        return NULL;
    g_autofree char *entry = path_resolve(name);
    if (!g_str_equal(entry, source) || !config_is_volume(name))
        return NULL;
    *meant = name;
    return g_str_equal(source, mountpoint)
               ? NULL
               : error_new(ERROR_USAGE,
                           "this may be the directory %s or the volume %s: write \"%s:\" for the "
                           "volume, or rename the volume",
                           source, name, name);
}

struct error *run_mount_helper(char **words)
{
    static const struct command helper = {"mount.stagefs", "STORE MOUNTPOINT", "Mount for mount(8)",
                                          NULL};
    gboolean fake = FALSE, ignored = FALSE;
    g_autofree char *type = NULL;
    g_auto(GStrv) lists = NULL, rest = NULL;
    const GOptionEntry options[] = {
        MOUNT_OPTIONS(lists),
        {"fake", 'f', 0, G_OPTION_ARG_NONE, &fake, "Only check the settings", NULL},
        IGNORED_FLAG("sloppy", 's', ignored),
        IGNORED_FLAG("no-mtab", 'n', ignored),
        IGNORED_FLAG("verbose", 'v', ignored),
        TYPE_OPTION(type),
        {0}};
    TRY(command_parse(&helper, words, options, STORE_HELP, 2, 2, &rest));
    const char *source;
    TRY(recover_name(rest[0], rest[1], &source));
    AUTO_CONFIG config;
    config_init(&config);
    /* By this, `mount -a` knows that the line is mounted already. */
    TRY(config_set(&config, "fsname", source));
    TRY(config_load(&config, source, (const char *const *)lists));
    return fake ? NULL : mount_volume(&config, rest[1], false);
}

struct error *run_umount_helper(char **words)
{
    static const struct command helper = {"umount.fuse.stagefs", "MOUNTPOINT",
                                          "Unmount for umount(8)", NULL};
    gboolean lazy = FALSE, force = FALSE, ignored = FALSE;
    g_autofree char *type = NULL;
    g_auto(GStrv) rest = NULL;
    const GOptionEntry options[] = {
        {"lazy", 'l', 0, G_OPTION_ARG_NONE, &lazy, "Detach it now, and do not wait", NULL},
        {"force", 'f', 0, G_OPTION_ARG_NONE, &force, "Fail all calls, and do not wait", NULL},
        IGNORED_FLAG("read-only", 'r', ignored),
        IGNORED_FLAG("no-mtab", 'n', ignored),
        IGNORED_FLAG("verbose", 'v', ignored),
        TYPE_OPTION(type),
        {0}};
    TRY(command_parse(&helper, words, options, NULL, 1, 1, &rest));
    if (!lazy && !force)
        return unmount_volume(rest[0], NULL, true);
    /* These are for a daemon that does not answer, so it is not asked. */
    execlp("umount", "umount", "-ic", !force ? "-l" : lazy ? "-lf" : "-f", "--", rest[0], NULL);
    return error_system(errno, "run umount");
}
