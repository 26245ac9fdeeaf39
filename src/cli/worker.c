#include "cli/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/scope.h"
#include "cli/progress.h"

/* For the worker to say by itself that the time is up, and why. */
#define LAST_WORD (250 * MILLISECOND)
/* For finding the paths, which is quick unless the store is away. */
#define TIME_TO_BEGIN (2 * SECOND)
/* For checking a source, which is quick unless that is large. A refusal within this time is the
 * answer of --no-wait itself. */
#define TIME_TO_CHECK SECOND

#define LIFELINE (STDERR_FILENO + 1)
#define MESSAGE_MAX (4 * PATH_MAX)

/* In memory that both processes share. The worker writes the rest before it sets an atomic. */
struct report {
    _Atomic enum job_stage stage;
    int64_t id;
    char top[PATH_MAX]; /* of the job's home */

    atomic_bool has_ended;
    bool applied, failed;
    enum error_code code, class;
    char message[MESSAGE_MAX]; /* or the remark */
};

static struct report *report;

struct worker {
    pid_t pid;
    int messages;    /* its standard error, on which a zero byte means news in the report */
    int lifeline[2]; /* a pipe: the kernel kills the worker when the command's end is closed */
};

static void worker_clear(struct worker *worker)
{
    scope_close(&worker->messages);
    scope_close(&worker->lifeline[1]);
    scope_close(&worker->lifeline[0]);
}

/* The worker's side. */

static void tell_stage(const struct job *job, enum job_stage stage)
{
    if (stage == JOB_HAS_ID) {
        report->id = job->id;
        g_strlcpy(report->top, job->home.top, sizeof report->top);
        (void)!chdir("/"); /* its paths are absolute by now, and it must keep no mount busy */
    }
    report->stage = MAX(report->stage, stage);
    fputc('\0', stderr);
}

static void tell_end(const struct job *job, const struct error *error)
{
    report->id = job->id;
    report->applied = job->applied;
    report->failed = error;
    report->code = error ? error_code_of(error) : 0;
    report->class = error ? error_class(error) : 0;
    g_strlcpy(report->message, error ? error->message : job->remark ?: "", sizeof report->message);
    report->has_ended = true;
}

/* Whoever reads the command's output waits for all who hold it. Either number may be -1. */
static void detach(int messages, int lifeline)
{
    int nothing = open("/dev/null", O_RDWR);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    dup2(messages < 0 ? nothing : messages, STDERR_FILENO);
    dup2(lifeline < 0 ? nothing : lifeline, LIFELINE);
    closefrom(LIFELINE + 1);
    signal(SIGPIPE, SIG_IGN);
    setsid();
}

/* It goes on for as long as there is anything to do, but waits for other programs no longer than
 * the command would have. */
static _Noreturn void work_watched(struct job *job, worker_function *work, void *context)
{
    job->idles_until = job->no_wait ? NEVER : job->deadline;
    job->deadline = NEVER;
    job->reached = tell_stage;
    tell_end(job, work(job, context));
    _exit(EXIT_SUCCESS);
}

/* The command's side. */

static struct error *start(struct worker *worker, struct job *job, worker_function *work,
                           void *context)
{
    int messages[2];
    report = mmap(NULL, sizeof *report, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (report == MAP_FAILED || pipe(worker->lifeline) || pipe(messages))
        return error_system(errno, "go on in the background");
    AUTO_CLOSE int theirs = messages[1];
    worker->messages = messages[0];
    pid_t child = worker->pid = fork();
    if (child == 0) {
        detach(theirs, worker->lifeline[0]);
        work_watched(job, work, context);
    }
    int watched = worker->lifeline[0];
    if (child < 0 || fcntl(watched, F_SETOWN, child) || fcntl(watched, F_SETSIG, SIGKILL) ||
        fcntl(watched, F_SETFL, O_ASYNC))
        return error_system(errno, "go on in the background");
    return NULL;
}

/* Passes its messages on until it has news, or the time has come. Returns false once it is gone. */
static bool hear(const struct worker *worker, int64_t until)
{
    char bytes[4096];
    int64_t wait = CLAMP(until - clock_steady(), 0, 60 * SECOND);
    struct pollfd watched = {.fd = worker->messages, .events = POLLIN};
    if (poll(&watched, 1, (int)(wait / MILLISECOND) + 1) <= 0)
        return true;
    ssize_t size = read(worker->messages, bytes, sizeof bytes), kept = 0;
    for (ssize_t i = 0; i < size; i++)
        if (bytes[i])
            bytes[kept++] = bytes[i];
    fwrite(bytes, 1, kept, stderr);
    return size != 0;
}

/* When the command stops watching a worker that is at this stage. */
static int64_t end_of_watch(const struct job *job, int64_t began, enum job_stage stage)
{
    int64_t timed_out = job->deadline == NEVER ? NEVER : job->deadline + LAST_WORD;
    switch (stage) {
    case JOB_STARTED:
        return MAX(job->no_wait ? 0 : timed_out, began + TIME_TO_BEGIN);
    case JOB_LOCATED:
        return MAX(timed_out, began + TIME_TO_BEGIN);
    case JOB_HAS_ID:
        return job->blind ? 0 : MAX(job->no_wait ? 0 : timed_out, began + TIME_TO_CHECK);
    default:
        return job->no_wait ? 0 : timed_out;
    }
}

/* For a worker that has ended: whether all that --no-wait has to tell is the id. */
static bool is_pending(void)
{
    return report->stage == JOB_UNDER_WAY ||
           (report->stage == JOB_HAS_ID && report->class == ERROR_RETRYABLE);
}

static struct error *take_end(struct job *job)
{
    job->id = report->id;
    job->applied = report->applied;
    if (report->failed)
        return error_reclassify(error_new(report->code, "%s", report->message), report->class);
    job_remark(job, *report->message ? report->message : NULL);
    return NULL;
}

/* The worker has not told its end, so the journal says how far it is. */
static struct error *ask_journal(struct job *job, const char *why)
{
    json_auto_t *operation = NULL;
    struct error *error = job_locate(job, report->top, &job->home) ?: job_look_up(job, &operation);
    if (operation && !error_is(error, ERROR_RETRYABLE))
        return error;
    return error_wrap(error_recode(error, ERROR_RETRYABLE), "%s", why);
}

static struct error *watch(struct job *job, worker_function *work, void *context)
{
    __attribute__((cleanup(worker_clear))) struct worker worker = {0, -1, {-1, -1}};
    int64_t began = clock_steady(), until;
    bool lives = true;
    TRY(start(&worker, job, work, context));
    while (lives && clock_steady() < (until = end_of_watch(job, began, report->stage)))
        lives = hear(&worker, until);
    if (report->has_ended) /* until it is gone, a daemon without a mount counts it as a command */
        waitpid(worker.pid, NULL, 0);
    if (report->has_ended && !(job->no_wait && is_pending()))
        return take_end(job);
    progress_erase();
    if (report->stage < JOB_HAS_ID)
        return error_new(lives ? ERROR_TIMED_OUT : ERROR_INTERRUPTED, "%s",
                         lives ? "it could not be begun in time: the store may be slow to list a "
                                 "directory. Run the command again"
                               : "its process was killed: run the command again");
    fcntl(worker.lifeline[0], F_SETFL, 0);
    job->id = report->id;
    if (job->no_wait)
        return NULL;
    return ask_journal(job, lives ? "the time is up, and it goes on in the background"
                                  : "its process was killed");
}

struct error *worker_run(struct job *job, worker_function *work, void *context)
{
    if (!job->no_wait && job->deadline == NEVER)
        return work(job, context);
    AUTO_ERROR *error = watch(job, work, context);
    if (!job->no_wait || !error_is(error, ERROR_TIMED_OUT) || report->stage != JOB_STARTED)
        return g_steal_pointer(&error);
    job->blind = true;
    return watch(job, work, context);
}

struct error *worker_leave(const struct job *job, worker_function *work, void *context)
{
    pid_t child = fork();
    if (child != 0)
        return child < 0 ? error_system(errno, "go on in the background") : NULL;
    struct job own = *job;
    own.no_wait = true;
    detach(-1, -1);
    _exit(chdir("/") || work(&own, context));
}
