/* The mount command, which becomes the daemon. */
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "cli/command.h"
#include "control/server.h"
#include "fuse/session.h"

#define RELEASE_TIME (10 * SECOND)

static volatile sig_atomic_t impatient;

static void on_second_signal(G_GNUC_UNUSED int number)
{
    impatient = true;
}

static struct error *prepare_mountpoint(const char *mountpoint)
{
    struct statfs filesystem;
    struct stat status;
    while (is_stagefs_mountpoint(mountpoint)) {
        if (statfs(mountpoint, &filesystem) == 0 || (errno != ENOTCONN && errno != ECONNABORTED))
            return error_new(ERROR_PERMANENT, EBUSY, "a stagefs is mounted on %s already",
                             mountpoint);
        TRY(error_wrap(detach(mountpoint, true), "clear the dead mount"));
    }
    if (stat(mountpoint, &status))
        return errno == ENOENT
                   ? error_new(ERROR_PERMANENT, ENOENT,
                               "the mountpoint %s does not exist: create it", mountpoint)
                   : error_system(errno, "mountpoint %s", mountpoint);
    if (!S_ISDIR(status.st_mode))
        return error_new(ERROR_PERMANENT, ENOTDIR, "the mountpoint %s is not a directory",
                         mountpoint);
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
    mallopt(M_ARENA_MAX, 4);
}

/* Lets the parent return, and leaves the terminal. */
static struct error *announce_ready(int parent)
{
    if (parent < 0)
        return NULL;
    AUTO_CLOSE int pipe = parent;
    AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    log_to_syslog();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    return chdir("/") || write(pipe, "", 1) != 1 ? error_system(errno, "detach") : NULL;
}

static struct error *drain(struct volume *volume, int64_t time)
{
    signal(SIGINT, on_second_signal);
    signal(SIGTERM, on_second_signal);
    if (volume->config->read_only)
        return NULL;
    int64_t request = publisher_request(volume->publisher), deadline = clock_steady() + time;
    AUTO_ERROR *error = NULL;
    do {
        error_free(error);
        error = publisher_await(volume->publisher, request,
                                MIN(deadline, clock_steady() + 100 * MILLISECOND));
    } while (error && error->errnum == EINPROGRESS && !impatient && clock_steady() < deadline);
    bool out_of_time = error && error->errnum == EINPROGRESS;
    volume_stop(volume, out_of_time ? 0 : clock_steady() + RELEASE_TIME);
    g_autofree char *backlog = volume_describe_backlog(volume);
    if (!backlog)
        return NULL;
    struct publish_status status = publisher_status(volume->publisher);
    g_free(status.problem);
    if (status.fenced)
        return error_new(ERROR_CONFLICT, EBUSY, "%s were not published: %s", backlog,
                         error ? error->message : "");
    return error_new(ERROR_RETRYABLE, EAGAIN,
                     "%s stay in the journal, and the next mount publishes them (%s)", backlog,
                     error ? error->message : "they came late");
}

static struct error *serve(struct volume *volume, struct server *server, struct session **session,
                           int parent)
{
    const struct config *config = volume->config;
    struct session_options options = {volume->store->name, config->mountpoint, server_name(server),
                                      config->fuse_options};
    TRY(session_mount(volume->fs, &options, session));
    server_start(server);
    log_error(LOG_ERR, announce_ready(parent));
    struct error *error = session_serve(*session);
    unsigned interrupted = fs_end_handles(volume->fs);
    if (interrupted)
        log_say(LOG_WARNING,
                "%u files were still being written; the next mount sets those bytes aside",
                interrupted);
    return error_first(error, drain(volume, server_drain_time(server)));
}

static struct error *run_daemon(const struct config *config, int parent)
{
    struct volume volume;
    struct server *server = NULL;
    struct session *session = NULL;
    prepare_process();
    struct error *error = volume_open(&volume, config);
    error = error ? error : server_open(&volume, &server);
    error = error ? error : serve(&volume, server, &session, parent);
    server_stop(server);
    volume_stop(&volume, clock_steady() + RELEASE_TIME);
    session_free(session);
    volume_close(&volume);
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
    if (child == 0) {
        setsid();
        return run_daemon(config, ready[1]);
    }
    char byte;
    int status = 0;
    if (read(ready[0], &byte, 1) == 1)
        return NULL;
    if (waitpid(child, &status, 0) == child && WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    return error_new(ERROR_PERMANENT, EIO, "the daemon was killed while it started");
}

struct error *run_mount(const struct command *command, char **words)
{
    gboolean foreground = FALSE;
    g_auto(GStrv) lists = NULL, rest = NULL;
    const GOptionEntry options[] = {
        {"foreground", 'f', 0, G_OPTION_ARG_NONE, &foreground,
         "Stay in the foreground and log to standard error", NULL},
        {"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists, "Mount options", "OPTION,..."},
        {0}};
    g_autofree char *listed = config_help();
    g_autofree char *details =
        g_strconcat("STORE is /directory, ftp://user@host[:port]/path or s3://bucket[/prefix].\n\n",
                    listed, NULL);
    TRY(command_parse(command, words, options, details, 2, 2, &rest));
    __attribute__((cleanup(config_clear))) struct config config;
    config_init(&config);
    config.store.url = g_strdup(rest[0]);
    config.mountpoint = path_resolve(rest[1]);
    for (char **list = lists; list && *list; list++)
        TRY(config_parse(&config, *list));
    log_set_level(config.log_level);
    TRY(prepare_mountpoint(config.mountpoint));
    return foreground ? run_daemon(&config, -1) : run_in_background(&config);
}
