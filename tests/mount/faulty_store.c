/* Puts the fault filter on the store of stagefs-faulty, and steers it by a file.
 *
 * The file $STAGEFS_FAULTS holds one rule, read anew at each call: "ACTION CALL KEY N". It applies
 * to calls of that name ("*" for any) whose keys contain the glob KEY; with N above 0, only to
 * the Nth of them since the rule changed. Each such call adds a line to $STAGEFS_FAULTS.log.
 *
 * ACTION names an enum fault, or is "stall", which waits until the rule changes.
 *
 * The calls "fsync", "fdatasync", "syncfs" and "sync_file_range" are the system's, with a local
 * path as their key, whose end a "$" matches. They take none, fail, full and stall, and wipe, which
 * fails and turns the file's last page into zeros. "read" and "write" are those of base/io.h, and
 * take the same. "*" leaves them all out. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/scope.h"
#include "tests/support/fault_filter.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
struct error *__real_store_open(const struct store_config *config, struct store **store);
struct error *__wrap_store_open(const struct store_config *config, struct store **store);
struct error *__real_io_read_at(int fd, void *buffer, size_t size, int64_t offset);
struct error *__wrap_io_read_at(int fd, void *buffer, size_t size, int64_t offset);
struct error *__real_io_write_at(int fd, const void *buffer, size_t size, int64_t offset);
struct error *__wrap_io_write_at(int fd, const void *buffer, size_t size, int64_t offset);
/* NOLINTEND(bugprone-reserved-identifier) */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

struct rule {
    char action[16], call[16], key[256];
    char nth[16];
};

static struct rule read_rule(void)
{
    struct rule rule = {0};
    g_autofree char *text = NULL;
    if (g_file_get_contents(g_getenv("STAGEFS_FAULTS"), &text, NULL, NULL) &&
        sscanf(text, "%15s %15s %255s %15s", rule.action, rule.call, rule.key, rule.nth) != 4)
        abort();
    return rule;
}

/* The rule if it fires for this call, else an empty one. */
static struct rule consult(const char *call, const char *key, const char *other)
{
    static struct rule current;
    static int64_t count;
    LOCKED(&lock);
    struct rule rule = read_rule();
    count = memcmp(&rule, &current, sizeof rule) == 0 ? count : 0;
    current = rule;
    g_autofree char *glob = g_strdup_printf("*%s*", rule.key);
    if (fnmatch(rule.call, call, 0) || (fnmatch(glob, key, 0) && fnmatch(glob, other, 0)))
        return (struct rule){0};
    g_autofree char *path = g_strconcat(g_getenv("STAGEFS_FAULTS"), ".log", NULL);
    FILE *log = fopen(path, "ae");
    if (!log || fprintf(log, "%s %s %s\n", call, key, other) < 0 || fclose(log))
        abort();
    int64_t nth = g_ascii_strtoll(rule.nth, NULL, 10);
    /* A refusal lasts for the same call, since a refused rename gets a second try. */
    static char *refused;
    g_autofree char *identity = g_strjoin(" ", call, key, other, NULL);
    if (++count == nth && g_str_equal(rule.action, "refuse")) {
        g_free(refused);
        refused = g_strdup(identity);
    }
    bool again = count > nth && g_str_equal(call, "rename") && g_strcmp0(refused, identity) == 0;
    return count == nth || nth == 0 || again ? rule : (struct rule){0};
}

static bool is(const struct rule *rule, const char *action)
{
    return g_str_equal(rule->action, action);
}

static enum fault before(G_GNUC_UNUSED void *context, const struct store_call *call)
{
    if (call->is_nested)
        return FAULT_NONE;
    struct rule rule = consult(call->name, call->key, call->other);
    for (struct rule now = rule; is(&now, "stall") && memcmp(&now, &rule, sizeof now) == 0;
         now = read_rule()) {
        if (call->store->cancelled)
            return FAULT_CANCEL;
        g_usleep(20000);
    }
    return fault_named(rule.action);
}

static void after(G_GNUC_UNUSED void *context, const struct store_call *call)
{
    if (call->fault == FAULT_DIE)
        raise(SIGKILL);
}

/* The descriptor may be one that only reads. Closing another would drop the process's locks. */
static void wipe_last_page(const char *link)
{
    static const char zeros[4096];
    int fd = open(link, O_WRONLY | O_CLOEXEC);
    if (pwrite(fd, zeros, sizeof zeros, lseek(fd, 0, SEEK_END) - (off_t)sizeof zeros) < 0)
        abort();
}

static bool disk_fails(const char *call, int fd)
{
    struct rule rule = read_rule();
    if (!g_str_equal(rule.call, call))
        return false;
    g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd);
    g_autofree char *path = g_file_read_link(link, NULL);
    g_autofree char *anchored = g_strconcat(path ?: "", "$", NULL);
    rule = consult(call, path ?: "", g_str_has_suffix(rule.key, "$") ? anchored : "");
    for (struct rule now = rule; is(&now, "stall"); now = read_rule())
        g_usleep(20000);
    if (is(&rule, "wipe"))
        wipe_last_page(link);
    errno = is(&rule, "full") ? ENOSPC : EIO;
    return is(&rule, "fail") || is(&rule, "full") || is(&rule, "wipe");
}

int fsync(int fd)
{
    return disk_fails("fsync", fd) ? -1 : (int)syscall(SYS_fsync, fd);
}

int fdatasync(int fildes)
{
    return disk_fails("fdatasync", fildes) ? -1 : (int)syscall(SYS_fdatasync, fildes);
}

int syncfs(int fd)
{
    return disk_fails("syncfs", fd) ? -1 : (int)syscall(SYS_syncfs, fd);
}

/* It only starts what a flush finishes, so it may do nothing. */
int sync_file_range(int fd, G_GNUC_UNUSED off64_t offset, G_GNUC_UNUSED off64_t count,
                    G_GNUC_UNUSED unsigned flags)
{
    return disk_fails("sync_file_range", fd) ? -1 : 0;
}

struct error *__wrap_store_open(const struct store_config *config, struct store **store)
{
    TRY(__real_store_open(config, store));
    fault_filter_add(*store, (struct fault_plan){before, after, NULL, NULL, NULL});
    return NULL;
}

struct error *__wrap_io_read_at(int fd, void *buffer, size_t size, int64_t offset)
{
    return disk_fails("read", fd) ? error_system(errno, "read")
                                  : __real_io_read_at(fd, buffer, size, offset);
}

struct error *__wrap_io_write_at(int fd, const void *buffer, size_t size, int64_t offset)
{
    return disk_fails("write", fd) ? error_system(errno, "write")
                                   : __real_io_write_at(fd, buffer, size, offset);
}
