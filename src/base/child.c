#include "base/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/scope.h"
#include "base/text.h"

#define KEPT_ERRORS 4096
#define MAX_LAST_ERRORS 500

static int spawn(char *const *words, int channel, int error_pipe, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, channel, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, error_pipe, STDERR_FILENO);
    posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    posix_spawn_file_actions_addchdir_np(&actions, "/");

    posix_spawnattr_t settings;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&settings);
    posix_spawnattr_setsigmask(&settings, &none);
    posix_spawnattr_setsigdefault(&settings, &all);
    posix_spawnattr_setflags(&settings,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    int failure = posix_spawnp(pid, words[0], &actions, &settings, words, environ);
    posix_spawnattr_destroy(&settings);
    posix_spawn_file_actions_destroy(&actions);
    return failure;
}

struct error *child_start(char *const *words, struct child *child)
{
    int channel[2] = {-1, -1}, error_pipe[2] = {-1, -1};
    pid_t pid = 0;
    int failure = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) ||
                          pipe2(error_pipe, O_CLOEXEC) || fcntl(channel[0], F_SETFL, O_NONBLOCK)
                      ? errno
                      : spawn(words, channel[1], error_pipe[1], &pid);
    scope_close(&channel[1]);
    scope_close(&error_pipe[1]);
    *child = (struct child){failure ? 0 : pid, channel[0], error_pipe[0], g_string_new(NULL)};
    if (!failure)
        return NULL;
    child_clear(child);
    struct error *error = error_system(failure, "run %s", words[0]);
    if (!error_is(error, ERROR_RETRYABLE))
        error_recode(error, ERROR_CANNOT_RUN);
    return error;
}

static void collect_errors(struct child *child)
{
    char text[KEPT_ERRORS];
    ssize_t size = read(child->error_pipe, text, sizeof text);
    if (size == 0 || (size < 0 && errno != EINTR)) {
        close(child->error_pipe);
        child->error_pipe = -1;
    }
    for (ssize_t i = 0; i < size; i++)
        if (text[i] && text[i] != '\r')
            g_string_append_c(child->errors, text[i]);
    if (child->errors->len > KEPT_ERRORS)
        g_string_erase(child->errors, 0, (gssize)child->errors->len - KEPT_ERRORS);
}

/* One wait. `fd` may be -1. */
static bool watch(struct child *child, int fd, int64_t deadline)
{
    struct pollfd watched[] = {{.fd = fd, .events = POLLIN},
                               {.fd = child->error_pipe, .events = POLLIN}};
    struct timespec rest = clock_to_timespec(MAX(deadline - clock_steady(), 0));
    if (ppoll(watched, 2, deadline == NEVER ? NULL : &rest, NULL) > 0 && watched[1].revents)
        collect_errors(child);
    return watched[0].revents;
}

bool child_await_output(struct child *child, int64_t deadline)
{
    while (!watch(child, child->channel, deadline))
        if (clock_steady() >= deadline)
            return false;
    return true;
}

/* The child is not reaped here, so that its id stays ours until child_clear. */
int child_await_exit(struct child *child, int64_t deadline)
{
    siginfo_t end = {0};
    while (waitid(P_PID, child->pid, &end, WEXITED | WNOHANG | WNOWAIT) == 0 && !end.si_pid &&
           clock_steady() < deadline)
        watch(child, -1, clock_steady() + 2 * MILLISECOND);
    /* A pipe holds 64 KiB. */
    for (int i = 0; i < 65536 / KEPT_ERRORS; i++)
        watch(child, -1, 0);
    return end.si_pid && end.si_code == CLD_EXITED ? end.si_status : -1;
}

char *child_last_errors(const struct child *child)
{
    g_autofree char *text = g_strstrip(g_strdup(child->errors->str));
    char *start = text;
    if (strlen(text) > MAX_LAST_ERRORS) {
        start += strlen(text) - MAX_LAST_ERRORS;
        start = strchr(start, '\n') ?: start;
    }
    return text_printable(g_strchug(g_strdelimit(start, "\n\t", ' ')));
}

void child_kill(const struct child *child)
{
    if (child->pid > 0)
        kill(-child->pid, SIGKILL);
}

void child_clear(struct child *child)
{
    child_kill(child);
    while (child->pid > 0 && waitpid(child->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    scope_close(&child->channel);
    scope_close(&child->error_pipe);
    g_string_free(child->errors, TRUE);
    *child = (struct child){.channel = -1, .error_pipe = -1};
}
