#include "fuse/caller.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/scope.h"

#define SLOTS 64

/* Fields of /proc/PID/stat, counted from the one after the name, and bits of the first. */
enum { STAT_FLAGS = 6, STAT_EXIT_CODE = 49, PF_FORKNOEXEC = 0x40, PF_SIGNALED = 0x400 };

/* Names are read anew for each request, since exec changes them; an open file makes that cheap. */
static struct slot {
    pid_t thread, process;
    int thread_name, process_name;
} slots[SLOTS];
static pthread_mutex_t slots_lock = PTHREAD_MUTEX_INITIALIZER;

static int open_proc(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return open(path, O_RDONLY | O_CLOEXEC);
}

struct status {
    char text[4096];
};

static bool read_proc(pid_t pid, const char *name, char *text, size_t room)
{
    AUTO_CLOSE int fd = open_proc(pid, name);
    ssize_t size = read(fd, text, room - 1);
    text[MAX(size, 0)] = '\0';
    return size > 0;
}

static uint64_t status_field(const struct status *status, const char *label, unsigned base)
{
    const char *field = strstr(status->text, label);
    return field ? g_ascii_strtoull(field + strlen(label), NULL, base) : 0;
}

static void fill_slot(struct slot *slot, pid_t thread)
{
    if (slot->thread) {
        scope_close(&slot->thread_name);
        scope_close(&slot->process_name);
    }
    struct status status;
    read_proc(thread, "status", status.text, sizeof status.text);
    pid_t process = (pid_t)status_field(&status, "\nTgid:", 10);
    process = process ? process : thread;
    *slot = (struct slot){thread, process, process == thread ? -1 : open_proc(thread, "comm"),
                          open_proc(process, "comm")};
}

/* Fails once the thread has ended, even if another has its number by now. */
static bool read_slot(const struct slot *slot, struct actor *actor)
{
    char name[sizeof actor->command + 1];
    if (slot->thread_name >= 0 && pread(slot->thread_name, name, sizeof name, 0) <= 0)
        return false;
    ssize_t size = pread(slot->process_name, name, sizeof name - 1, 0);
    name[size > 0 ? size - (name[size - 1] == '\n') : 0] = '\0';
    g_strlcpy(actor->command, name, sizeof actor->command);
    actor->pid = slot->process;
    return size > 0;
}

struct actor caller_of(fuse_req_t request)
{
    const struct fuse_ctx *context = fuse_req_ctx(request);
    struct actor actor = {.uid = context->uid, .gid = context->gid};
    if (context->pid <= 0)
        return actor;
    LOCKED(&slots_lock);
    struct slot *slot = &slots[context->pid % SLOTS];
    if (slot->thread != context->pid || !read_slot(slot, &actor)) {
        fill_slot(slot, context->pid);
        read_slot(slot, &actor);
    }
    return actor;
}

bool caller_has_signal(pid_t thread)
{
    struct status status;
    read_proc(thread, "status", status.text, sizeof status.text);
    return (status_field(&status, "\nSigPnd:", 16) | status_field(&status, "\nShdPnd:", 16)) &
           ~status_field(&status, "\nSigBlk:", 16);
}

/* The /proc of another namespace has other processes under the same numbers. */
static void *check_proc_is_ours(G_GNUC_UNUSED void *nothing)
{
    g_autofree char *self = g_file_read_link("/proc/self", NULL);
    return GINT_TO_POINTER(self && g_ascii_strtoll(self, NULL, 10) == getpid());
}

static bool proc_is_ours(void)
{
    static GOnce once = G_ONCE_INIT;
    return g_once(&once, check_proc_is_ours, NULL);
}

GArray *caller_groups(fuse_req_t request)
{
    g_autofree gid_t *groups = g_new(gid_t, NGROUPS_MAX);
    int count = proc_is_ours() ? fuse_req_getgroups(request, NGROUPS_MAX, groups) : -1;
    return count < 0 ? NULL
                     : g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(gid_t)), groups,
                                           MIN(count, NGROUPS_MAX));
}

/* Whoever may not trace a process sees 0 for its exit code, and may not follow its links either. */
static bool hides_exit_code(pid_t pid)
{
    char path[64], target[1];
    snprintf(path, sizeof path, "/proc/%d/exe", pid);
    return readlink(path, target, sizeof target) < 0 && errno == EACCES;
}

/* NULL unless it has all that are used here. */
static char **stat_fields(pid_t pid)
{
    char text[2048];
    const char *name_end = read_proc(pid, "stat", text, sizeof text) ? strrchr(text, ')') : NULL;
    g_auto(GStrv) fields = name_end && name_end[1] ? g_strsplit(name_end + 2, " ", -1) : NULL;
    return fields && g_strv_length(fields) > STAT_EXIT_CODE ? g_steal_pointer(&fields) : NULL;
}

static bool has_flag(char **fields, unsigned flag)
{
    return fields && (g_ascii_strtoull(fields[STAT_FLAGS], NULL, 10) & flag);
}

/* The kernel ends the other threads of a process that exits by a signal too, so the flag proves
 * nothing. It serves only where the exit code is hidden, and then errs towards keeping. */
static enum fate fate_of_exiting(pid_t pid)
{
    g_auto(GStrv) fields = stat_fields(pid);
    if (!fields)
        return FATE_UNSEEN;
    int code = (int)g_ascii_strtoll(fields[STAT_EXIT_CODE], NULL, 10);
    if (WIFSIGNALED(code) && WTERMSIG(code) == SIGPIPE)
        return FATE_BROKEN_PIPE;
    if (WIFSIGNALED(code))
        return FATE_KILLED;
    return has_flag(fields, PF_SIGNALED) && !code && hides_exit_code(pid) ? FATE_SEEMS_KILLED
                                                                          : FATE_EXITING;
}

/* A thread that exits gives up its memory before its files. That is asked first because it is
 * cheap, and because "stat" may wait for an exec, which may be waiting for this very request. */
enum fate fate_of(uint32_t pid)
{
    char memory[8];
    if (!pid || !proc_is_ours() || !read_proc((pid_t)pid, "statm", memory, sizeof memory))
        return FATE_UNSEEN;
    return memory[0] == '0' ? fate_of_exiting((pid_t)pid) : FATE_ALIVE;
}

/* Every thread but the first has the flag of a fork, so that is asked of the process. */
struct closer closer_of(fuse_req_t request, bool with_kin)
{
    struct closer closer = {caller_of(request), .fate = fate_of(fuse_req_ctx(request)->pid)};
    struct status status;
    pid_t process = (pid_t)closer.actor.pid;
    if (!with_kin || closer.fate == FATE_UNSEEN)
        return closer;
    read_proc(process, "status", status.text, sizeof status.text);
    closer.parent = status_field(&status, "\nPPid:", 10);
    g_auto(GStrv) fields = closer.fate == FATE_KILLED ? stat_fields(process) : NULL;
    closer.is_mere_fork = has_flag(fields, PF_FORKNOEXEC);
    return closer;
}
