#include <locale.h>
#include <signal.h>
#include <stdio.h>

#include "base/log.h"
#include "base/path.h"
#include "cli/command.h"

static const struct command commands[] = {
    {"mount", "STORE [MOUNTPOINT]", "Mount a named volume, a directory, a server or a bucket",
     run_mount},
    {"unmount", "MOUNTPOINT", "Publish what is left, and unmount", run_unmount},
    {"sync", "PATH", "Wait until the store has everything under its real names", run_sync},
    {"status", "PATH [ID]", "Say what is not on the store yet and why, or how far an operation is",
     run_status},
    {"set", "PATH OPTION=VALUE...", "Change bwlimit or log_level while mounted", run_set},
    {"doctor", "STORE", "Test a store, and say which guarantees it can keep", run_doctor},
    {"volumes", "[NAME]", "List and check the named volumes", run_volumes},
    {"promote", "SOURCE TARGET", "Move a file or a tree to its final name, checked by SHA-256",
     run_promote},
    {"remove", "FILE --after PATH", "Delete a file once a copy of it is on a store", run_remove},
    {"run", "DIR -- COMMAND...", "Run a command, and keep all of its changes or none", run_run},
    {"tx", "begin|commit|abort|list PATH [ID]", "The same for scripts of many steps", run_tx},
    {"apply", "PATH [FILE]", "Make a batch of conditional changes, all or none", run_apply},
    {"wait", "PATH ID", "Wait for an operation that was started with --no-wait", run_wait},
    {"log", "SOURCE", "List who changed what, and when", run_log},
    {"show", "SOURCE COMMIT", "Show a commit's events, and its steps on the store", run_show},
    {"diff", "SOURCE A B", "List what differs between two moments", run_diff},
    {"manifest", "SOURCE", "Print the tree in sha256sum's format", run_manifest},
    {"verify", "SOURCE", "Check the history, and the store against it", run_verify},
    {"report", "SOURCE", "Write the history as one HTML page", run_report},
    {"snapshot", "create|list|delete PATH [NAME]", "Keep the present tree under a name",
     run_snapshot},
    {"restore", "PATH --at MOMENT", "Bring back a file or a tree as it was", run_restore},
    {"gc", "PATH", "Free what has expired in the attic or was left in staging", run_gc},
    {"salvage", "MOUNTPOINT DIRECTORY", "Copy out the files that are not on the store",
     run_salvage},
};

static void print_usage(FILE *stream)
{
    fputs("Usage: stagefs COMMAND [OPTION...]\n\n", stream);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\nEach command takes --help.\n"
          "Exit status: 0 done, 1 failed, 2 usage, 3 a check failed, 75 not yet (try again).\n",
          stream);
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
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (g_str_equal(name, commands[i].name))
            return commands[i].run(&commands[i], words);
    /* This is how mount.fuse3 calls a filesystem: SOURCE MOUNTPOINT -o OPTIONS. */
    if (g_strv_length(words) == 4 && g_str_equal(words[2], "-o"))
        return run_mount_helper(words - 1);
    return error_new(ERROR_USAGE, "\"%.40s\" is no command: see stagefs --help", name);
}

int main(int count, char **words)
{
    setlocale(LC_CTYPE, "");
    json_object_seed(0); /* before any thread starts */
    if (count < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    const char *program = path_name(words[0]);
    struct error *error = g_str_has_prefix(program, "mount.")    ? run_mount_helper(words)
                          : g_str_has_prefix(program, "umount.") ? run_umount_helper(words)
                                                                 : run(words + 1);
    if (!error && (fflush(stdout) || ferror(stdout)))
        error = error_new(ERROR_PERMANENT, "the output could not be written");
    int status = exit_status_of(error);
    log_error(LOG_ERR, error);
    return status;
}
