#include "metrics/exporter.h"

#include <errno.h>
#include <microhttpd.h>
#include <netinet/in.h>
#include <string.h>

#include "base/log.h"
#include "base/scope.h"
#include "base/sync.h"
#include "metrics/metrics.h"

#define FILE_INTERVAL (15 * SECOND)
/* Any local user can reach the port, and must not be able to keep the journal busy. */
#define LEAST_INTERVAL (250 * MILLISECOND)
#define CLIENT_SECONDS 2U
#define MOST_CLIENTS 32U

struct exporter {
    const struct config *config;
    struct volume *volume; /* NULL until it has started */
    int listener;          /* until the HTTP server has taken it */
    struct MHD_Daemon *http;
    pthread_t writer;
    struct wakeup closing;

    char *text; /* the HTTP thread's latest */
    int64_t taken;
};

static char *current_text(struct volume *volume)
{
    json_auto_t *status = NULL;
    log_error(LOG_DEBUG, volume_status(volume, NULL, &status));
    return metrics_text(volume->config->mountpoint, status);
}

/* By a rename, so that a collector never reads half of it. */
static struct error *write_file(const struct config *config, const char *text)
{
    g_autoptr(GError) problem = NULL;
    if (!config->metrics_file ||
        g_file_set_contents_full(config->metrics_file, text, -1, G_FILE_SET_CONTENTS_CONSISTENT,
                                 0644, &problem))
        return NULL;
    return error_new(ERROR_PERMANENT, "metrics_file: %s", problem->message);
}

static void *rewrite_file(void *argument)
{
    struct exporter *exporter = argument;
    for (bool failed = false; exporter->config->metrics_file &&
                              !wakeup_wait(&exporter->closing, clock_steady() + FILE_INTERVAL);) {
        g_autofree char *text = current_text(exporter->volume);
        struct error *error = write_file(exporter->config, text);
        int level = failed ? LOG_DEBUG : LOG_WARNING;
        failed = error != NULL;
        log_error(level, error);
    }
    return NULL;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *url,
                              const char *method, G_GNUC_UNUSED const char *version,
                              G_GNUC_UNUSED const char *data, G_GNUC_UNUSED size_t *size,
                              G_GNUC_UNUSED void **state)
{
    struct exporter *exporter = context;
    bool known = g_str_equal(method, MHD_HTTP_METHOD_GET) && g_str_equal(url, "/metrics");
    if (known && (!exporter->text || clock_steady() >= exporter->taken + LEAST_INTERVAL)) {
        g_free(exporter->text);
        exporter->text = current_text(exporter->volume);
        exporter->taken = clock_steady();
    }
    char *body = known ? exporter->text : "There is only /metrics.\n";
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(body), body, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                            "text/plain; version=0.0.4; charset=utf-8");
    enum MHD_Result result =
        MHD_queue_response(connection, known ? MHD_HTTP_OK : MHD_HTTP_NOT_FOUND, response);
    MHD_destroy_response(response);
    return result;
}

/* On a thread of thread_start, so that the server's own thread inherits its blocked signals. */
static void *start_http(void *argument)
{
    struct exporter *exporter = argument;
    exporter->http = MHD_start_daemon(
        MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, exporter,
        MHD_OPTION_LISTEN_SOCKET, exporter->listener, MHD_OPTION_CONNECTION_TIMEOUT, CLIENT_SECONDS,
        MHD_OPTION_CONNECTION_LIMIT, MOST_CLIENTS, MHD_OPTION_END);
    exporter->listener = -1;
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
        return error_new(ERROR_USAGE, "metrics_file must lie outside the mount");
    return access(directory, W_OK | X_OK)
               ? error_system(errno, "metrics_file needs to write in %s", directory)
               : NULL;
}

struct error *exporter_open(const struct config *config, struct exporter **result)
{
    struct exporter *exporter = *result =
        NEW(struct exporter, config, .listener = -1, .closing = WAKEUP_INITIALIZER);
    if (config->metrics_file)
        TRY(check_file(config));
    return config->metrics_port ? listen_on_loopback((int)config->metrics_port, &exporter->listener)
                                : NULL;
}

struct error *exporter_start(struct exporter *exporter, struct volume *volume)
{
    if (!exporter->config->metrics_file && !exporter->config->metrics_port)
        return NULL;
    g_autofree char *text = current_text(volume);
    TRY(write_file(exporter->config, text));
    exporter->volume = volume;
    exporter->writer = thread_start(rewrite_file, exporter);
    if (exporter->listener < 0)
        return NULL;
    pthread_join(thread_start(start_http, exporter), NULL);
    return exporter->http ? NULL : error_system(EIO, "serve metrics_port");
}

void exporter_close(struct exporter *exporter)
{
    if (exporter->http)
        MHD_stop_daemon(exporter->http);
    if (exporter->volume) {
        wakeup_signal(&exporter->closing);
        pthread_join(exporter->writer, NULL);
        g_autofree char *text = metrics_text(exporter->config->mountpoint, NULL);
        log_error(LOG_WARNING, write_file(exporter->config, text));
    }
    scope_close(&exporter->listener);
    g_free(exporter->text);
    g_free(exporter);
}
