#include "metrics/exporter.h"

#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "base/pool.h"
#include "base/scope.h"
#include "metrics/metrics.h"

#define FILE_INTERVAL (15 * SECOND)
/* Any local user can reach the port, and must not be able to keep the journal busy. */
#define LEAST_INTERVAL (250 * MILLISECOND)
#define CLIENT_TIME (2 * SECOND)

struct exporter {
    const struct config *config;
    struct volume *volume; /* NULL until the thread runs */
    int listener, stop;
    pthread_t thread;
    char *text;
    int64_t taken;
};

static const char *current_text(struct exporter *exporter, struct volume *volume)
{
    json_auto_t *status = NULL;
    if (exporter->text && clock_steady() < exporter->taken + LEAST_INTERVAL)
        return exporter->text;
    log_error(LOG_DEBUG, volume_status(volume, false, &status));
    g_free(exporter->text);
    exporter->taken = clock_steady();
    return exporter->text = metrics_text(exporter->config->mountpoint, status);
}

/* By a rename, so that a collector never reads half of it. */
static struct error *write_file(const struct config *config, const char *text)
{
    g_autoptr(GError) problem = NULL;
    if (!config->metrics_file ||
        g_file_set_contents_full(config->metrics_file, text, -1, G_FILE_SET_CONTENTS_CONSISTENT,
                                 0644, &problem))
        return NULL;
    return error_new(ERROR_PERMANENT, EIO, "metrics_file: %s", problem->message);
}

enum wake { WAKE_TIME, WAKE_INPUT, WAKE_STOP };

static enum wake await_input(const struct exporter *exporter, int fd, int64_t deadline)
{
    struct pollfd watched[] = {{.fd = exporter->stop, .events = POLLIN},
                               {.fd = fd, .events = POLLIN}};
    int64_t left = deadline - clock_steady();
    if (left <= 0 || poll(watched, 2, (int)(left / MILLISECOND) + 1) <= 0)
        return WAKE_TIME;
    return watched[0].revents ? WAKE_STOP : WAKE_INPUT;
}

static bool read_request(const struct exporter *exporter, int client, char *head, size_t size)
{
    int64_t deadline = clock_steady() + CLIENT_TIME;
    for (size_t length = 0; !strstr(head, "\r\n\r\n") && !strstr(head, "\n\n");) {
        if (await_input(exporter, client, deadline) != WAKE_INPUT)
            return false;
        ssize_t got = read(client, head + length, size - 1 - length);
        if (got <= 0)
            return false;
        length += got;
    }
    return true;
}

static void answer_client(struct exporter *exporter)
{
    char head[8192] = "";
    AUTO_CLOSE int client = accept4(exporter->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client < 0)
        g_usleep(50000); /* out of descriptors, the listener stays readable */
    if (client < 0 || !read_request(exporter, client, head, sizeof head))
        return;
    bool known = g_str_has_prefix(head, "GET /metrics ") || g_str_has_prefix(head, "GET /metrics?");
    const char *body =
        known ? current_text(exporter, exporter->volume) : "There is only /metrics.\n";
    g_autofree char *reply =
        g_strdup_printf("HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                        "Content-Length: %zu\r\nConnection: close\r\n\r\n%s",
                        known ? "200 OK" : "404 Not Found", strlen(body), body);
    /* With room for all of it, a client that does not read holds nothing up. */
    int room = (int)strlen(reply);
    setsockopt(client, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    send(client, reply, room, MSG_NOSIGNAL);
}

static void *export_metrics(void *argument)
{
    struct exporter *exporter = argument;
    int64_t due = clock_steady() + FILE_INTERVAL;
    bool failed = false;
    for (enum wake wake; (wake = await_input(exporter, exporter->listener, due)) != WAKE_STOP;) {
        if (wake == WAKE_INPUT) {
            answer_client(exporter);
            continue;
        }
        due = clock_steady() + FILE_INTERVAL;
        if (!exporter->config->metrics_file)
            continue;
        struct error *error =
            write_file(exporter->config, current_text(exporter, exporter->volume));
        int level = failed ? LOG_DEBUG : LOG_WARNING;
        failed = error != NULL;
        log_error(level, error);
    }
    return NULL;
}

static struct error *listen_on_loopback(int port, int *fd)
{
    struct sockaddr_in address = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*fd < 0 || setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(*fd, (struct sockaddr *)&address, sizeof address) || listen(*fd, 64))
        return error_system(errno, "choose another metrics_port than %d", port);
    return NULL;
}

static struct error *check_file(const struct config *config)
{
    g_autofree char *file = path_resolve_parent(config->metrics_file);
    g_autofree char *directory = g_path_get_dirname(file);
    if (path_within(file + 1, config->mountpoint + 1))
        return error_new(ERROR_USAGE, EINVAL, "metrics_file must lie outside the mount");
    return access(directory, W_OK | X_OK)
               ? error_system(errno, "metrics_file needs to write in %s", directory)
               : NULL;
}

struct error *exporter_open(const struct config *config, struct exporter **result)
{
    struct exporter *exporter = *result = g_new(struct exporter, 1);
    *exporter = (struct exporter){.config = config, .listener = -1, .stop = -1};
    if (config->metrics_file)
        TRY(check_file(config));
    return config->metrics_port ? listen_on_loopback((int)config->metrics_port, &exporter->listener)
                                : NULL;
}

struct error *exporter_start(struct exporter *exporter, struct volume *volume)
{
    if (!exporter->config->metrics_file && !exporter->config->metrics_port)
        return NULL;
    TRY(write_file(exporter->config, current_text(exporter, volume)));
    exporter->stop = eventfd(0, EFD_CLOEXEC);
    if (exporter->stop < 0)
        return error_system(errno, "export metrics");
    exporter->volume = volume;
    exporter->thread = thread_start(export_metrics, exporter);
    return NULL;
}

void exporter_close(struct exporter *exporter)
{
    if (exporter->volume) {
        eventfd_write(exporter->stop, 1);
        pthread_join(exporter->thread, NULL);
        g_autofree char *text = metrics_text(exporter->config->mountpoint, NULL);
        log_error(LOG_WARNING, write_file(exporter->config, text));
    }
    scope_close(&exporter->listener);
    scope_close(&exporter->stop);
    g_free(exporter->text);
    g_free(exporter);
}
