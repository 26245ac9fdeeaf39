#include "fuse/fate.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/scope.h"

/* Fields of /proc/PID/stat, counted from the one after the name, and a bit of the first. */
enum { STAT_FLAGS = 6, STAT_EXIT_CODE = 49, PF_SIGNALED = 0x400 };

static bool read_proc(uint32_t pid, const char *name, char *text, size_t room)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/%s", pid, name);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, text, room - 1);
    text[MAX(size, 0)] = '\0';
    return size > 0;
}

/* The /proc of another namespace has other processes under the same numbers. */
static void *check_proc_is_ours(G_GNUC_UNUSED void *nothing)
{
    g_autofree char *self = g_file_read_link("/proc/self", NULL);
    return GINT_TO_POINTER(self && g_ascii_strtoll(self, NULL, 10) == getpid());
}

/* Whoever may not trace a process sees 0 for its exit code, and may not follow its links either. */
static bool hides_exit_code(uint32_t pid)
{
    char path[64], target[1];
    snprintf(path, sizeof path, "/proc/%u/exe", pid);
    return readlink(path, target, sizeof target) < 0 && errno == EACCES;
}

/* The kernel ends the other threads of a process that exits by a signal too, so the flag proves
 * nothing. It serves only where the exit code is hidden, and then errs towards keeping. */
static enum fate fate_of_exiting(uint32_t pid)
{
    char text[2048];
    const char *name_end = read_proc(pid, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    g_auto(GStrv) fields = name_end && name_end[1] ? g_strsplit(name_end + 2, " ", -1) : NULL;
    if (!fields || g_strv_length(fields) <= STAT_EXIT_CODE)
        return FATE_UNSEEN;
    int code = (int)g_ascii_strtoll(fields[STAT_EXIT_CODE], NULL, 10);
    if (WIFSIGNALED(code) && WTERMSIG(code) == SIGPIPE)
        return FATE_BROKEN_PIPE;
    bool signalled = g_ascii_strtoull(fields[STAT_FLAGS], NULL, 10) & PF_SIGNALED;
    return WIFSIGNALED(code) || (signalled && !code && hides_exit_code(pid)) ? FATE_KILLED
                                                                             : FATE_EXITING;
}

/* A thread that exits gives up its memory before its files. That is asked first because it is
 * cheap, and because "stat" may wait for an exec, which may be waiting for this very request. */
enum fate fate_of(uint32_t pid)
{
    static GOnce proc_is_ours = G_ONCE_INIT;
    char memory[8];
    if (!pid || !g_once(&proc_is_ours, check_proc_is_ours, NULL) ||
        !read_proc(pid, "statm", memory, sizeof memory))
        return FATE_UNSEEN;
    return memory[0] == '0' ? fate_of_exiting(pid) : FATE_ALIVE;
}
