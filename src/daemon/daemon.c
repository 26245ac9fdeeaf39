#include "daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/patience.h"
#include "base/scope.h"
#include "control/server.h"
#include "control/unmount.h"
#include "daemon/utab.h"
#include "fuse/session.h"
#include "metrics/exporter.h"
#include "ops/lock.h"
#include "store/logins.h"
#include "volume/reader.h"

#define RELEASE_TIME (10 * SECOND)
/* A daemon without a mount has this mark on its state directory. No operation has it as its id. */
#define UNMOUNTED_MARK 0

/* Only the second ends the drain: at shutdown, SIGTERM may come just after an unmount. */
static volatile sig_atomic_t signals;

static void count_signal(G_GNUC_UNUSED int number)
{
    signals++;
}

static struct error *prepare_mountpoint(const char *mountpoint)
{
    struct statfs filesystem;
    struct stat status;
    while (is_stagefs_mountpoint(mountpoint)) {
        if (statfs(mountpoint, &filesystem) == 0 || (errno != ENOTCONN && errno != ECONNABORTED))
            return error_new(ERROR_MOUNT_BUSY, "a stagefs is mounted on %s already", mountpoint);
        TRY(error_wrap(detach(mountpoint, true), "clear the dead mount"));
    }
    if (stat(mountpoint, &status))
        return errno == ENOENT
                   ? error_new(ERROR_NOT_FOUND, "the mountpoint %s does not exist: create it",
                               mountpoint)
                   : error_system(errno, "mountpoint %s", mountpoint);
    if (!S_ISDIR(status.st_mode))
        return error_new(ERROR_NOT_DIRECTORY, "the mountpoint %s is not a directory", mountpoint);
    return NULL;
}

static void prepare_process(void)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    /* Buffers of a block or a request are to be reused, not mapped and zeroed each time. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 16 * MIB);
    mallopt(M_TOP_PAD, MIB);
    mallopt(M_ARENA_MAX, 4);
}

/* Without NOTIFY_SOCKET, nothing is sent. */
static struct error *notified(int result)
{
    return result < 0 ? error_system(-result, "notify systemd") : NULL;
}

static bool leave_terminal(void)
{
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    log_to_syslog();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    return chdir("/") == 0;
}

/* Lets the parent return, and leaves the terminal. The process group must stay until now: autofs
 * lets no other one near a mountpoint while that is being mounted. */
static struct error *announce_ready(int parent)
{
    if (parent < 0)
        return notified(sd_notify(0, "READY=1\nSTATUS=Mounted"));
    setsid();
    AUTO_CLOSE int pipe = parent;
    return !leave_terminal() || write(pipe, "", 1) != 1 ? error_system(errno, "detach") : NULL;
}

static struct error *drain(struct volume *volume, int64_t time)
{
    if (volume->config->read_only)
        return NULL;
    logins_urge(volume->store->logins, LOGIN_HURRIES); /* the end of a pause would come too late */
    int64_t request = publisher_request(volume->publisher), deadline = clock_steady() + time;
    AUTO_ERROR *error = NULL;
    do {
        error_free(error);
        error = publisher_await(volume->publisher, request,
                                MIN(deadline, clock_steady() + 100 * MILLISECOND));
    } while (error_is(error, ERROR_IN_PROGRESS) && signals < 2 && clock_steady() < deadline);
    bool out_of_time = error_is(error, ERROR_IN_PROGRESS);
    volume_stop(volume, out_of_time ? 0 : clock_steady() + RELEASE_TIME);
    struct task task = volume_task(volume);
    g_autofree char *backlog = task_describe_backlog(&task);
    if (!backlog)
        return NULL;
    struct publish_status status = publisher_status(volume->publisher);
    g_free(status.problem);
    if (status.fenced)
        return error_new(ERROR_IN_USE, "%s were not published: %s", backlog,
                         error ? error->message : "");
    return error_new(ERROR_UNPUBLISHED,
                     "%s stay in the journal, and the next mount publishes them (%s)", backlog,
                     error ? error->message : "they came late");
}

static struct error *wind_down(struct volume *volume, struct server *server, int64_t time)
{
    server_close_door(server);
    unsigned interrupted = fs_end_handles(volume->fs);
    if (interrupted)
        log_say(LOG_WARNING,
                "%u files were still being written; the next mount sets those bytes aside",
                interrupted);
    struct error *unsealed = error_wrap(error_reclassify(fs_settle(volume->fs), ERROR_PERMANENT),
                                        "not everything is on the store");
    return error_first(unsealed, drain(volume, time));
}

static struct error *serve(struct volume *volume, struct server *server, struct session **session,
                           int parent)
{
    const struct config *config = volume->config;
    struct session_options options = {volume->store->name, config->mountpoint,
                                      server_for_mount(server), config->fuse_options};
    TRY(session_mount(volume, &options, session));
    server_open_door(server, session_daemon(*session));
    utab_add(config->mountpoint);
    log_error(LOG_ERR, announce_ready(parent));
    log_say(LOG_INFO, "%s is mounted on %s", volume->store->name, config->mountpoint);
    bool signalled;
    struct error *error = session_serve(*session, &signalled);
    signals = signalled;
    signal(SIGINT, count_signal);
    signal(SIGTERM, count_signal);
    utab_remove(config->mountpoint);
    int64_t time = server_drain_time(server);
    if (parent < 0)
        log_error(LOG_WARNING,
                  notified(sd_notifyf(
                      0, "STOPPING=1\nSTATUS=Publishing what is left\nEXTEND_TIMEOUT_USEC=%" PRId64,
                      (time + 3 * RELEASE_TIME) / 1000)));
    return error_first(error, wind_down(volume, server, time));
}

/* The one that a command has left behind is still publishing, and then ends by itself. */
static void await_unmounted_daemon(const struct config *config)
{
    g_autofree char *store = NULL, *state = NULL;
    error_free(volume_identify(config, &store, &state));
    AUTO_CLOSE int directory = state && !config->at ? open(state, O_RDONLY | O_CLOEXEC) : -1;
    if (directory < 0 || !directory_is_marked(directory, UNMOUNTED_MARK))
        return;
    log_say(LOG_NOTICE, "waiting for the commands without a mount that use %s", state);
    int64_t deadline = clock_steady() + config->drain;
    while (directory_is_marked(directory, UNMOUNTED_MARK) && clock_steady() < deadline)
        clock_sleep(20 * MILLISECOND);
}

static struct error *run_daemon(const struct config *config, int parent)
{
    struct volume volume = {0};
    struct exporter *exporter = NULL;
    struct server *server = NULL;
    struct session *session = NULL;
    prepare_process();
    await_unmounted_daemon(config);
    struct error *error =
        exporter_open(config, &exporter) ?: logins_give_up(volume_open(&volume, config));
    error = error ?: exporter_start(exporter, &volume);
    if (!error)
        error = serve(&volume, server = server_new(&volume), &session, parent);
    server_stop(server);
    volume_stop(&volume, clock_steady() + RELEASE_TIME);
    exporter_close(exporter);
    session_free(session);
    volume_close(&volume);
    if (!error)
        log_say(LOG_INFO, "%s is unmounted, and nothing is left to publish", config->mountpoint);
    server_close(server, error);
    return error;
}

/* The parent ends here: with success once the mount is usable, else as the child has. */
static struct error *run_in_background(const struct config *config)
{
    int ready[2];
    pid_t child = pipe2(ready, O_CLOEXEC) ? -1 : fork();
    if (child < 0)
        return error_system(errno, "start the daemon");
    close(ready[child == 0 ? 0 : 1]);
    if (child == 0)
        return run_daemon(config, ready[1]);
    char byte;
    int status = 0;
    if (read(ready[0], &byte, 1) == 1)
        return NULL;
    if (waitpid(child, &status, 0) == child && WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    return error_new(ERROR_PERMANENT, "the daemon was killed while it started");
}

struct error *daemon_mount(struct config *config, const char *mountpoint, bool foreground)
{
    g_autofree char *usual = g_steal_pointer(&config->mountpoint);
    if (!mountpoint && !usual)
        return error_new(ERROR_USAGE, "usage: name the mountpoint after the store%s",
                         config->volume ? ", or give the volume a line mountpoint = DIRECTORY"
                                        : "");
    config->mountpoint = path_resolve(mountpoint ? mountpoint : usual);
    config->read_only |= config->at != NULL;
    log_set_level(config->log_level);
    log_detect_journal();
    TRY(prepare_mountpoint(config->mountpoint));
    return foreground ? run_daemon(config, -1) : run_in_background(config);
}

/* Publishes while nobody is there, and returns whether that is done or has stood still too long. */
static bool linger(struct volume *volume, struct server *server, int64_t *left)
{
    int64_t request = publisher_request(volume->publisher), began = clock_steady();
    while (!signals && server_await_desertion(server, 0, false)) {
        AUTO_ERROR *error = publisher_await(volume->publisher, request, patience_next_check());
        *left = MAX(began, content_last_progress(volume->content)) + volume->config->drain -
                clock_steady();
        if (!error_is(error, ERROR_IN_PROGRESS) || *left <= 0)
            return true;
    }
    return false;
}

static struct error *serve_unmounted(struct volume *volume, struct server *server, int first)
{
    int64_t left = volume->config->drain;
    signal(SIGINT, count_signal);
    signal(SIGTERM, count_signal);
    server_open_door(server, NULL);
    server_admit(server, first);
    while (!signals)
        if (server_await_desertion(server, patience_next_check(), false) &&
            (volume->config->read_only || linger(volume, server, &left)) &&
            server_await_desertion(server, 0, true))
            break;
    return wind_down(volume, server, signals ? volume->config->drain : MAX(left, 0));
}

struct error *daemon_serve(struct config *config, bool reads)
{
    struct volume volume = {0};
    AUTO_CHANNEL first = {.fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)};
    g_autofree char *store = NULL, *state = NULL;
    prctl(PR_SET_NAME, "stagefs");
    log_set_level(config->log_level);
    prepare_process();
    TRY(volume_identify(config, &store, &state));
    g_autofree char *journal = reads ? volume_reader_state(state) : g_strdup(state);
    g_clear_pointer(&config->mountpoint, g_free);
    config->journal = journal;
    config->read_only = reads;
    AUTO_CLOSE int mark = directory_mark(journal, UNMOUNTED_MARK);
    struct error *error = logins_give_up((reads ? reader_open : volume_open)(&volume, config));
    struct server *server = error ? NULL : server_new(&volume);
    if (server) {
        leave_terminal();
        error = serve_unmounted(&volume, server, g_steal_fd(&first.fd));
    }
    server_stop(server);
    volume_stop(&volume, clock_steady() + RELEASE_TIME);
    volume_close(&volume);
    server_close(server, error);
    if (server)
        return error;
    json_t *refusal = json_object();
    reply_put_error(refusal, error);
    error_free(error);
    return channel_send(&first, refusal);
}
