#include "tests/core/run.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/scope.h"
#include "tests/core/compiled.h"
#include "tests/core/disk.h"
#include "tests/core/heap.h"

#define MOST_AT_ONCE 64
#define MOST_CPU_SECONDS 120

static struct slot {
    pid_t pid;
    char *name, *directory;
    uint64_t *result;
    char **notes; /* gets what a failure would print */
} slots[MOST_AT_ONCE];
static uint64_t *results; /* one for each slot, shared with the runs */

static unsigned running, failed;
static off_t last_note;

bool run_is_verbose(void)
{
    return g_getenv("STAGEFS_CORE_VERBOSE");
}

static void print_line(const char *prefix, const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    fprintf(stderr, "%s%s\n", prefix, text);
}

void run_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    last_note = lseek(STDERR_FILENO, 0, SEEK_CUR);
    print_line("", format, arguments);
    va_end(arguments);
}

void run_take_back(void)
{
    if (run_is_verbose() || ftruncate(STDERR_FILENO, last_note))
        run_note("(skipped)");
    else
        lseek(STDERR_FILENO, last_note, SEEK_SET);
}

void run_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("BROKEN: ", format, arguments);
    va_end(arguments);
    _exit(1);
}

static char *log_path(const struct slot *slot)
{
    return g_build_filename(slot->directory, "log", NULL);
}

static void report(const struct slot *slot, int status)
{
    g_autofree char *path = log_path(slot), *log = NULL;
    g_file_get_contents(path, &log, NULL, NULL);
    if (slot->notes) {
        *slot->notes = g_steal_pointer(&log);
        return;
    }
    fprintf(stderr, "\n%sFAILED%s%s: replay it with STAGEFS_CORE_RUN='%s'\n", log ?: "",
            WIFSIGNALED(status) ? " by the signal " : "",
            WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "", slot->name);
    failed++;
}

static void finish_one(void)
{
    int status;
    pid_t pid = wait(&status);
    for (struct slot *slot = slots; slot < slots + MOST_AT_ONCE; slot++) {
        if (slot->pid != pid)
            continue;
        if (status != 0)
            report(slot, status);
        if (slot->result)
            *slot->result = results[slot - slots];
        if (g_getenv("STAGEFS_CORE_KEEP"))
            fprintf(stderr, "kept %s\n", slot->directory);
        else
            disk_remove(slot->directory);
        g_free(slot->name);
        g_free(slot->directory);
        *slot = (struct slot){0};
        running--;
    }
}

static G_NORETURN void be_run(run_function *run, const struct slot *slot)
{
    static const int caught_by_cmocka[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
    for (size_t i = 0; i < G_N_ELEMENTS(caught_by_cmocka); i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    heap_start_afresh();
    g_setenv("TMPDIR", slot->directory, TRUE);
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    setrlimit(RLIMIT_CPU, &(struct rlimit){MOST_CPU_SECONDS, MOST_CPU_SECONDS + 1});
    umask(022);
    if (chdir(slot->directory))
        _exit(1);
    if (!run_is_verbose())
        dup2(open(log_path(slot), O_WRONLY | O_CREAT, 0600), STDERR_FILENO);
    results[slot - slots] = run(slot->name);
    _exit(0);
}

char *run_make_directory(void)
{
    const char *memory = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    char *directory = g_build_filename(memory, "stagefs-core-XXXXXX", NULL);
    if (!g_mkdtemp(directory))
        g_error("%s: %s", directory, g_strerror(errno));
    return directory;
}

static struct slot *start(run_function *run, const char *name)
{
    if (!results)
        results = mmap(NULL, MOST_AT_ONCE * sizeof *results, PROT_READ | PROT_WRITE,
                       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    while (running >= MIN(g_get_num_processors(), MOST_AT_ONCE))
        finish_one();
    struct slot *slot = slots;
    while (slot->pid)
        slot++;
    *slot = (struct slot){0, g_strdup(name), run_make_directory(), NULL, NULL};
    results[slot - slots] = 0;
    compiled_update();
    fflush(NULL);
    slot->pid = fork();
    if (slot->pid < 0)
        g_error("fork: %s", g_strerror(errno));
    if (slot->pid == 0)
        be_run(run, slot);
    running++;
    return slot;
}

void run_start(run_function *run, const char *name, uint64_t *result)
{
    start(run, name)->result = result;
}

char *run_quietly(run_function *run, const char *name)
{
    static char *notes;
    start(run, name)->notes = &notes;
    while (running > 0)
        finish_one();
    return g_steal_pointer(&notes);
}

unsigned runs_failed(void)
{
    return failed;
}

unsigned runs_finish(void)
{
    while (running > 0)
        finish_one();
    unsigned count = failed;
    failed = 0;
    return count;
}
