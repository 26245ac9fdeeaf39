#include "ops/run.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"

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

static struct error *enter_clone(const struct run *run, const char *clone)
{
    const char *directory = run->directory;
    if (!run->relative && (enter_namespace() || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) ||
                           mount(clone, directory, NULL, MS_BIND, NULL)))
        return error_new(ERROR_PERMANENT,
                         "the command cannot have a mount namespace (%s). With --relative it runs "
                         "inside the clone, and must not name %s by an absolute path",
                         g_strerror(errno), directory);
    const char *start = run->relative ? clone : directory;
    return chdir(start) || setenv("PWD", start, 1) ? error_system(errno, "%s", start) : NULL;
}

static void become_command(const struct run *run, const char *clone, const sigset_t *mask)
{
    struct error *error = enter_clone(run, clone);
    if (error) {
        log_error(LOG_ERR, error);
        _exit(EXIT_FAILURE);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(run->command[0], run->command);
    int status = errno == ENOENT ? NOT_FOUND : CANNOT_RUN;
    log_error(LOG_ERR, error_system(errno, "%s", run->command[0]));
    _exit(status);
}

/* Signals from the terminal reach the command by themselves; those from a process are passed on. */
static int run_command(const struct run *run, const char *clone)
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
        become_command(run, clone, &before);
    int status = W_EXITCODE(CANNOT_RUN, 0);
    for (siginfo_t got; child > 0 && waitpid(child, &status, WNOHANG) == 0;)
        if (sigwaitinfo(&awaited, &got) > 0 && got.si_signo != SIGCHLD && got.si_code <= 0)
            kill(child, got.si_signo);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED + WTERMSIG(status);
}

struct error *run_in_clone(struct job *job, const struct run *run, int *status)
{
    AUTO_HOLD *holder = NULL;
    int64_t clone;
    job->deadline = NEVER;
    TRY(job_locate(job, run->directory, &job->home));
    TRY(temporary_clone_begin(job, &job->home, false, &holder, &clone));
    g_autofree char *path = location_of_clone(&job->home, clone);
    *status = run_command(run, path);
    if (*status)
        return error_new(ERROR_CANCELLED, "%s ended with status %d, so nothing is committed",
                         run->command[0], *status);
    /* The clone has gone with a daemon that has died, so that is a failure for good. */
    g_autofree char *top = g_strdup(job->home.top);
    TRY(job_locate(job, top, &job->home));
    job->deadline = deadline_after(job->timeout);
    return transaction_merge(job, clone, path_name(run->command[0]), run->dry_run);
}
