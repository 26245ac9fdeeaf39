/* Runs a command on a private clone, and commits that if the command succeeds. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "ops/inventory.h"

enum { CANNOT_RUN = 126, NOT_FOUND = 127, SIGNALLED = 128 };

static int write_setting(const char *path, const char *text)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd < 0 || write(fd, text, strlen(text)) < 0 ? -1 : 0;
}

/* An ordinary user gets the right to mount from a user namespace, in which they stay themselves. */
static int enter_namespace(void)
{
    g_autofree char *user = g_strdup_printf("%u %u 1", geteuid(), geteuid());
    g_autofree char *group = g_strdup_printf("%u %u 1", getegid(), getegid());
    if (unshare(CLONE_NEWNS) == 0)
        return 0;
    return unshare(CLONE_NEWUSER | CLONE_NEWNS) || write_setting("/proc/self/setgroups", "deny") ||
           write_setting("/proc/self/uid_map", user) || write_setting("/proc/self/gid_map", group);
}

static struct error *enter_clone(const char *directory, const char *clone, bool relative)
{
    if (!relative && (enter_namespace() || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) ||
                      mount(clone, directory, NULL, MS_BIND, NULL)))
        return error_new(ERROR_PERMANENT,
                         "the command cannot have a mount namespace (%s). With --relative it runs "
                         "inside the clone, and "
                         "must not name %s by an absolute path",
                         g_strerror(errno), directory);
    const char *start = relative ? clone : directory;
    return chdir(start) || setenv("PWD", start, 1) ? error_system(errno, "%s", start) : NULL;
}

static void become_command(char **command, const char *directory, const char *clone, bool relative,
                           const sigset_t *mask)
{
    struct error *error = enter_clone(directory, clone, relative);
    if (error) {
        log_error(LOG_ERR, error);
        _exit(EXIT_FAILED);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(command[0], command);
    int status = errno == ENOENT ? NOT_FOUND : CANNOT_RUN;
    log_error(LOG_ERR, error_system(errno, "%s", command[0]));
    _exit(status);
}

/* Signals from the terminal reach the command by themselves; those from a process are passed on. */
static int run_command(char **command, const char *directory, const char *clone, bool relative)
{
    static const int passed[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                 SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t awaited, before;
    sigemptyset(&awaited);
    for (size_t i = 0; i < G_N_ELEMENTS(passed); i++)
        sigaddset(&awaited, passed[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &before);
    pid_t child = fork();
    if (child == 0)
        become_command(command, directory, clone, relative, &before);
    int status = W_EXITCODE(CANNOT_RUN, 0);
    for (siginfo_t got; child > 0 && waitpid(child, &status, WNOHANG) == 0;)
        if (sigwaitinfo(&awaited, &got) > 0 && got.si_signo != SIGCHLD && got.si_code <= 0)
            kill(child, got.si_signo);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED + WTERMSIG(status);
}

static struct error *run_in_clone(struct job *job, char **command, const char *directory,
                                  bool relative, bool dry_run)
{
    AUTO_CHANNEL holder = {.fd = -1};
    json_auto_t *clone = NULL;
    TRY(begin_temporary(directory, &holder, &clone));
    g_autofree char *location = text_in(clone, "clone"), *path = path_join(job->mount, location);
    int status = run_command(command, directory, path, relative);
    struct error *error =
        status ? error_new(ERROR_CANCELLED, "%s ended with status %d, so nothing is committed",
                           command[0], status)
               : NULL;
    error = error
                ? error
                : job_start(job, job->mount); /* --timeout is for the store, not for the command */
    error =
        error ? error : commit_clone(job, number_in(clone, "id"), path_name(command[0]), dry_run);
    end_temporary(&holder);
    if (!status)
        return error;
    log_error(LOG_ERR, job_report(job, error));
    fflush(stdout);
    _exit(status);
}

struct error *run_run(const struct command *command, char **words)
{
    AUTO_JOB job = {0};
    gboolean relative = FALSE, dry_run = FALSE;
    g_auto(GStrv) rest = NULL, own = g_strdupv(words);
    const GOptionEntry options[] = {
        FLAG_OPTION("dry-run", dry_run, "Print what would change, and commit nothing"),
        FLAG_OPTION("relative", relative,
                    "Use no mount namespace: only relative paths lead to the clone"),
        JOB_OPTIONS(job),
        {0}};
    size_t count = 0;
    while (words[count] && !g_str_equal(words[count], "--"))
        count++;
    for (char **word = own + count; *word; word++)
        g_clear_pointer(word, g_free);
    TRY(command_parse(command, own, options,
                      "The command starts in DIR and sees a private copy there.\n", 1, 1, &rest));
    if (!words[count] || !words[count + 1])
        return error_new(ERROR_USAGE, "usage: stagefs run [OPTION...] %s", command->arguments);
    g_autofree char *directory = path_resolve(rest[0]), *root = NULL;
    struct error *error = location_root(directory, &root);
    error = error ? error : job_start(&job, root);
    return job_report(
        &job, error ? error : run_in_clone(&job, words + count + 1, directory, relative, dry_run));
}
