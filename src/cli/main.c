#include <fcntl.h>
#include <locale.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/path.h"
#include "cli/command.h"

static const struct command *const tables[] = {mount_commands,  status_commands, file_commands,
                                               change_commands, inbox_commands,  history_commands,
                                               feed_commands,   audit_commands,  recovery_commands};

static void print_usage(FILE *stream)
{
    fputs("Usage: stagefs COMMAND [OPTION...]\n\n", stream);
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        for (const struct command *command = tables[i]; command->name; command++)
            fprintf(stream, "  %-10s%s\n", command->name, command->summary);
    fputs("\nEach command takes --help.\n"
          "Exit status: 0 done, 1 failed, 2 usage, 3 a check failed, 4 applied but never done,\n"
          "75 not yet (try again).\n",
          stream);
}

static struct error *resolve_words(const struct command *command, char **words)
{
    struct stores *stores = &the_client()->stores;
    int64_t timeout = NEVER;
    error_free(parse_timeout(&timeout)); /* the command says so in its own way */
    stores->given = given.volume;
    stores->options = given.store;
    stores->deadline = deadline_after(timeout);
    for (size_t i = 0; i < G_N_ELEMENTS(command->words) && words[i]; i++)
        TRY(word_resolve(&words[i], command->words[i]));
    return NULL;
}

/* What is not on the store yet is left to a daemon that goes on in the background. */
static struct error *execute(const struct command *command, char **typed)
{
    g_auto(GStrv) words = NULL;
    struct stores *stores = &the_client()->stores;
    stores->need = command->need;
    struct error *error = (command->parse ?: command_parse)(command, typed, &words)
                              ?: resolve_words(command, words) ?: command->run(words);
    stores_leave(stores, !given.no_wait && !error_is(error, ERROR_RETRYABLE));
    return error;
}

static struct error *run(char **words)
{
    const char *name = g_str_equal(words[0], "umount") ? "unmount" : words[0];
    if (g_strv_contains((const char *[]){"--help", "-h", "help", NULL}, name)) {
        print_usage(stdout);
        return NULL;
    }
    if (g_strv_contains((const char *[]){"--version", "-V", NULL}, name)) {
        puts(PACKAGE_STRING);
        return NULL;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        for (const struct command *command = tables[i]; command->name; command++)
            if (g_str_equal(name, command->name))
                return execute(command, words);
    /* This is how mount.fuse3 calls a filesystem: SOURCE MOUNTPOINT -o OPTIONS. */
    if (g_strv_length(words) == 4 && g_str_equal(words[2], "-o"))
        return execute(&helper_commands[MOUNT_HELPER], words - 1);
    return error_new(ERROR_USAGE, "\"%.40s\" is no command: see stagefs --help", name);
}

/* A file that got the number of a closed stream would be written over with messages, or be replaced
 * when the daemon leaves the terminal. What stands in for it still fails when it is used. */
static void fill_closed_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int count, char **words)
{
    fill_closed_streams();
    setlocale(LC_CTYPE, "");
    json_object_seed(0); /* before any thread starts */
    if (count < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    const char *program = path_name(words[0]);
    struct error *error =
        g_str_has_prefix(program, "mount.")      ? execute(&helper_commands[MOUNT_HELPER], words)
        : g_str_has_prefix(program, "umount.")   ? execute(&helper_commands[UMOUNT_HELPER], words)
        : g_str_equal(program, UNMOUNTED_DAEMON) ? execute(&helper_commands[DAEMON_HELPER], words)
                                                 : run(words + 1);
    if (!error && (fflush(stdout) || ferror(stdout)))
        error = error_new(ERROR_PERMANENT, "the output could not be written");
    int status = exit_status_of(error);
    if (given.service && status == EXIT_FAILED && error_is(error, ERROR_NOT_LOGGED_IN))
        status = EXIT_NO_LOGIN;
    log_error(LOG_ERR, error);
    return status;
}
