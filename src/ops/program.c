#include "ops/program.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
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

/* One bind may hide the source of the next, so all are opened first. */
static int bind_all(const struct program *program)
{
    char sources[PROGRAM_BINDS][32];
    int failed = enter_namespace() || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL);
    for (int i = 0; !failed && i < PROGRAM_BINDS && program->binds[i].from; i++)
        g_snprintf(sources[i], sizeof sources[i], "/proc/self/fd/%d",
                   open(program->binds[i].from, O_PATH | O_CLOEXEC));
    for (int i = 0; !failed && i < PROGRAM_BINDS && program->binds[i].from; i++)
        failed = mount(i ? sources[i] : program->binds[i].from, program->binds[i].to, NULL, MS_BIND,
                       NULL);
    return failed;
}

static struct error *enter(const struct program *program)
{
    if (program->binds[0].from && bind_all(program))
        return error_new(ERROR_PERMANENT,
                         "the command cannot have a mount namespace (%s). With --relative it runs "
                         "inside the clone, and must not name %s by an absolute path",
                         g_strerror(errno), program->start);
    return chdir(program->start) || setenv("PWD", program->start, 1)
               ? error_system(errno, "%s", program->start)
               : NULL;
}

/* Returns the status with which to exit, if it does return. */
static int become(const struct program *program, const sigset_t *mask)
{
    struct error *error = enter(program);
    if (error) {
        log_error(LOG_ERR, error);
        return EXIT_FAILURE;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    execvp(program->words[0], program->words);
    int status = errno == ENOENT ? NOT_FOUND : CANNOT_RUN;
    log_error(LOG_ERR, error_system(errno, "%s", program->words[0]));
    return status;
}

/* Signals from the terminal reach the program by themselves; those from a process are passed on. */
static int await_end(pid_t child, const sigset_t *awaited, int *last_signal)
{
    int status = W_EXITCODE(CANNOT_RUN, 0);
    for (siginfo_t got; child > 0 && waitpid(child, &status, WNOHANG) == 0;) {
        if (sigwaitinfo(awaited, &got) <= 0 || got.si_signo == SIGCHLD)
            continue;
        *last_signal = got.si_signo;
        if (got.si_code <= 0)
            kill(child, got.si_signo);
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNALLED + WTERMSIG(status);
}

struct program_end program_run(const struct program *program)
{
    static const int passed[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                 SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    struct program_end end = {0};
    sigset_t awaited, before;
    int failures[2] = {-1, -1};
    sigemptyset(&awaited);
    for (size_t i = 0; i < G_N_ELEMENTS(passed); i++)
        sigaddset(&awaited, passed[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &before);
    pid_t child = pipe2(failures, O_CLOEXEC | O_NONBLOCK) ? -1 : fork();
    if (child == 0) {
        int status = become(program, &before);
        _exit(write(failures[1], "", 1) == 1 ? status : CANNOT_RUN);
    }
    end.status = await_end(child, &awaited, &end.signal);
    end.began = child > 0 && read(failures[0], &(char){0}, 1) != 1;
    scope_close(&failures[0]);
    scope_close(&failures[1]);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return end;
}
