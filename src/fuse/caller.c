#include "fuse/caller.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/scope.h"

#define SLOTS 64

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

static void read_status(pid_t thread, struct status *status)
{
    AUTO_CLOSE int fd = open_proc(thread, "status");
    ssize_t size = read(fd, status->text, sizeof status->text - 1);
    status->text[MAX(size, 0)] = '\0';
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
    read_status(thread, &status);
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
    read_status(thread, &status);
    return (status_field(&status, "\nSigPnd:", 16) | status_field(&status, "\nShdPnd:", 16)) &
           ~status_field(&status, "\nSigBlk:", 16);
}
