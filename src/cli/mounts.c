/* The commands that mount and unmount, and those that check a volume beforehand. */
#include <errno.h>
#include <signal.h>

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "base/text.h"
#include "cli/command.h"
#include "control/unmount.h"
#include "daemon/daemon.h"
#include "store/logins.h"
#include "volume/catalog.h"
#include "volume/checkup.h"

static char **lists, *type;
static gboolean foreground, fake, lazy, force, ignored;

#define STORE_HELP                                                                                 \
    "STORE is a volume from stagefs.conf(5), /directory, s3://bucket[/prefix],\n"                  \
    "az://account/container[/prefix], or\n"                                                        \
    "SCHEME://user@host[:port]/path with ftp, ftps, ftpes, sftp, webdav or webdavs.\n"
#define LISTS_OPTION OPTION("options", 'o', FILENAME_ARRAY, lists, "Mount options", "OPTION,...")
#define LETTER_FLAG(name, letter, flag, help) OPTION(name, letter, NONE, flag, help, NULL)
#define HELPER_OPTIONS                                                                             \
    LETTER_FLAG("no-mtab", 'n', ignored, "Ignored"),                                               \
        LETTER_FLAG("verbose", 'v', ignored, "Ignored"),                                           \
        OPTION("types", 't', FILENAME, type, "Ignored", "TYPE")

static struct error *parse_mount(const struct command *command, char **typed, char ***words)
{
    struct command explained = *command;
    g_autofree char *listed = config_help(), *details = g_strconcat(STORE_HELP "\n", listed, NULL);
    explained.details = details;
    return command_parse(&explained, typed, words);
}

static struct error *run_mount(char **words)
{
    AUTO_CONFIG config = config_default();
    TRY(config_load(&config, words[0], (const char *const *)lists));
    /* What runs it in the foreground without a terminal may well run it again and again. */
    config.store.is_attended = !foreground || isatty(STDERR_FILENO);
    return daemon_mount(&config, words[1], foreground);
}

static struct error *unmount_and_report(const char *path, bool leniently)
{
    json_auto_t *synced = NULL;
    int64_t time;
    struct error *error =
        parse_timeout(&time) ?: unmount(the_client(), path, time, leniently, &synced);
    print_notices(stderr, json_object_get(synced, "conflicts"));
    return error;
}

static struct error *run_unmount(char **words)
{
    return unmount_and_report(words[0], false);
}

static void print_finding(enum grade grade, const char *topic, const char *words)
{
    static const char *const grades[] = {"ok", "note", "warning", "failed"};
    g_autofree char *text = text_printable(words);
    json_auto_t *finding =
        json_pack("{ss ss ss}", "grade", grades[grade], "topic", topic, "text", text);
    if (given.json)
        print_json(finding);
    else
        printf("%-9s%-10s%s\n", grades[grade], topic, text);
    fflush(stdout);
}

static struct error *run_doctor(char **words)
{
    AUTO_CONFIG config = config_default();
    TRY(config_load(&config, words[0], (const char *const *)lists));
    log_set_level(config.log_level);
    signal(SIGPIPE, SIG_IGN);
    config.store.is_attended = true;
    return error_reword(logins_give_up(checkup_run(&config, print_finding)),
                        "the store has failed a test");
}

/* The address is left out: a wrong one may hold a password. */
static struct error *print_volume(const struct named_volume *volume)
{
    AUTO_CONFIG config = config_default();
    TRY(named_volume_apply(volume, &config));
    g_autofree char *mountpoint = text_printable(config.mountpoint ? config.mountpoint : "-");
    g_autofree char *file = text_printable(volume->file);
    printf("%-15s %-30s %s\n", volume->name, mountpoint, file);
    return NULL;
}

static struct error *run_volumes(char **words)
{
    g_autoptr(GPtrArray) catalog = catalog_new();
    TRY(catalog_read(catalog));
    if (words[0]) {
        const struct named_volume *volume = catalog_find(catalog, words[0]);
        return volume ? print_volume(volume) : catalog_lacks(catalog, words[0]);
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

const struct command mount_commands[] = {
    {"mount", "STORE [MOUNTPOINT]", "Mount a named volume, a directory, a server or a bucket", 1, 2,
     run_mount, NULL,
     OPTIONS(LETTER_FLAG("foreground", 'f', foreground,
                         "Stay in the foreground and log to standard error"),
             SERVICE_OPTION, LISTS_OPTION),
     .parse = parse_mount},
    {"unmount", "MOUNTPOINT", "Publish what is left, and unmount", 1, 1, run_unmount,
     "Without --timeout it waits as long as the mount's drain= says, by default 30 s.\n"
     "What is left then stays in the journal, and the next mount publishes it.\n",
     .options = OPTIONS(TIMEOUT_OPTION), .words = {WORD_MOUNTPOINT}},
    {"doctor", "STORE", "Test a store, and say which guarantees it can keep", 1, 1, run_doctor,
     STORE_HELP "It writes and removes a few scratch files under .stagefs, unless ro is given.\n"
                "The volume may be mounted meanwhile.\n",
     .options = OPTIONS(LISTS_OPTION, LINES_OPTION)},
    {"volumes", "[NAME]", "List and check the named volumes", 0, 1, run_volumes,
     .details = "Prints each name, its mountpoint and its file. No store is contacted.\n"},
    {0}};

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

static struct error *run_mount_helper(char **words)
{
    const char *source;
    TRY(recover_name(words[0], words[1], &source));
    AUTO_CONFIG config = config_default();
    /* By this, `mount -a` knows that the line is mounted already. */
    TRY(config_set(&config, "fsname", source));
    TRY(config_load(&config, source, (const char *const *)lists));
    config.store.is_attended = isatty(STDERR_FILENO); /* an automount has no terminal */
    return fake ? NULL : daemon_mount(&config, words[1], false);
}

static struct error *run_umount_helper(char **words)
{
    if (!lazy && !force)
        return unmount_and_report(words[0], true);
    /* These are for a daemon that does not answer, so it is not asked. */
    execlp("umount", "umount", "-ic", !force ? "-l" : lazy ? "-lf" : "-f", "--", words[0], NULL);
    return error_system(errno, "run umount");
}

static struct error *run_daemon_helper(char **words)
{
    AUTO_CONFIG config = config_default();
    return config_load(&config, words[1], (const char *[]){words[2], NULL})
               ?: daemon_serve(&config, g_str_equal(words[0], "reader"));
}

static const GOptionEntry mount_helper_options[] = {
    LISTS_OPTION,
    LETTER_FLAG("fake", 'f', fake, "Only check the settings"),
    LETTER_FLAG("sloppy", 's', ignored, "Ignored"),
    HELPER_OPTIONS,
    {0}};

static const GOptionEntry umount_helper_options[] = {
    LETTER_FLAG("lazy", 'l', lazy, "Detach it now, and do not wait"),
    LETTER_FLAG("force", 'f', force, "Fail all calls, and do not wait"),
    LETTER_FLAG("read-only", 'r', ignored, "Ignored"),
    HELPER_OPTIONS,
    {0}};

const struct command helper_commands[] = {
    {"mount.stagefs", "STORE MOUNTPOINT", "Mount for mount(8)", 2, 2, run_mount_helper, STORE_HELP,
     .options = mount_helper_options},
    {"umount.fuse.stagefs", "MOUNTPOINT", "Unmount for umount(8)", 1, 1, run_umount_helper,
     .options = umount_helper_options},
    {UNMOUNTED_DAEMON, "writer|reader STORE OPTIONS", "Serve commands with no mount", 3, 3,
     .run = run_daemon_helper}};
