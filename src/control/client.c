#include "control/client.h"

#include <errno.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "base/scope.h"
#include "control/location.h"
#include "control/requests.h"
#include "control/wire.h"
#include "journal/operations.h"
#include "model/command.h"
#include "ops/job.h"
#include "ops/lock.h"
#include "volume/past.h"

#define STOPPING_TIME (60 * SECOND)

static struct error *daemon_ended(void)
{
    return error_new(ERROR_DISCONNECTED,
                     "the daemon ended without an answer: mount again, and it goes on from there");
}

char *client_reach_state(json_t *reply)
{
    struct stat status;
    g_autofree char *state = text_in(reply, "state");
    return state && stat(state, &status) == 0 &&
                   (int64_t)status.st_dev == number_in(reply, "device") &&
                   (int64_t)status.st_ino == number_in(reply, "inode")
               ? g_steal_pointer(&state)
               : NULL;
}

/* The journal of a daemon that has not answered tells whether it made the change. One that is
 * stopping may be at it still, and then has marked the id. Without that evidence, nobody may be
 * told that nothing has changed. */
static bool may_be_applied(json_t *announcement)
{
    int64_t id = number_in(announcement, "announced"), deadline = clock_steady() + STOPPING_TIME;
    g_autofree char *state = client_reach_state(announcement);
    AUTO_CLOSE int directory = state ? open(state, O_RDONLY | O_CLOEXEC) : -1;
    for (; directory_is_marked(directory, id); clock_sleep(10 * MILLISECOND))
        if (directory < 0 || clock_steady() >= deadline)
            return true;
    struct journal *journal = NULL;
    AUTO_OPERATION operation = {0};
    AUTO_ERROR *error = journal_open_to_read(state, &journal);
    if (!error) {
        journal_enter(journal);
        operation_get(journal, id, NULL, &operation);
        error = journal_leave(journal, NULL);
    }
    journal_close(journal);
    return error || operation.last_event;
}

/* A daemon that has refused the connection has said why, and that is still to be read. */
static struct error *send_to_daemon(const struct channel *channel, json_t *message)
{
    return error_ignore(channel_send(channel, message), ERROR_DISCONNECTED);
}

void client_hear(const struct client *client, json_t *message)
{
    json_t *status = json_object_get(message, "progress"), *row = json_object_get(message, "row");
    g_autofree char *warning = text_in(row, "warning");
    if (status && client->show)
        client->show(status);
    if (warning)
        log_say(LOG_WARNING, "%s", warning);
    else if (row && client->take_row)
        client->take_row(row);
}

static struct error *read_answer(struct client *client, struct channel *channel,
                                 json_t **announcement, json_t **answer)
{
    for (;;) {
        json_auto_t *message = NULL;
        TRY(channel_receive(channel, CHANNEL_MAX_MESSAGE, &message));
        if (!message || json_object_get(message, "exit"))
            return (*answer = json_incref(message)) ? NULL : daemon_ended();
        bool taken = false;
        if (client->sink)
            TRY(wire_take(channel, message, client->sink, &taken));
        client_hear(client, message);
        if (json_object_get(message, "announced")) {
            json_decref(*announcement);
            *announcement = json_incref(message);
            TRY(send_to_daemon(channel, json_object()));
        }
    }
}

struct error *client_exchange(struct client *client, struct channel *channel, json_t *request,
                              json_t **reply)
{
    json_auto_t *announcement = NULL, *answer = NULL;
    if (request) {
        field_put_flag(request, "progress", client->wants_progress);
        TRY(send_to_daemon(channel, request));
    }
    struct error *error = read_answer(client, channel, &announcement, &answer);
    if (client->show)
        client->show(NULL);
    if (!error)
        error = reply_error(answer);
    else if (announcement && may_be_applied(announcement))
        answer = json_pack("{sI}", "id", number_in(announcement, "announced"));
    if (reply)
        *reply = g_steal_pointer(&answer);
    return error;
}

/* Returns an errno, which is ENOTCONN if the location's daemon no longer serves the directory. */
static int open_directory(const char *path, const char *daemon, struct channel *channel,
                          struct command_token *token)
{
    char name[64] = "";
    channel_close(channel);
    *channel = (struct channel){open(path, COMMAND_OPEN_FLAGS), .is_directory = true};
    if (channel->fd < 0)
        return errno == ENOENT || errno == ECONNABORTED ? ENOTCONN : errno;
    if (fgetxattr(channel->fd, XATTR_DAEMON, name, sizeof name - 1) < 0 ||
        !g_str_equal(name, daemon))
        return ENOTCONN;
    return ioctl(channel->fd, COMMAND_CONNECT, token) ? errno : 0;
}

/* Any directory of the volume will do. The top may be closed to reading, or be a share. */
static int open_any(struct client *client, const struct location *volume, struct channel *channel,
                    struct command_token *token)
{
    int first = open_directory(volume->top, volume->daemon, channel, token);
    if (!first || first == ENOTCONN)
        return first;
    g_autoptr(GPtrArray) paths = location_mounts(volume);
    for (g_autofree char *above = g_strdup(volume->existing);
         *above && path_within(above, volume->top); path_pop(above))
        g_ptr_array_add(paths, g_strdup(above));
    g_ptr_array_add(paths, g_strdup(client->readable));
    FOR_EACH(char, path, paths) {
        if (open_directory(path, volume->daemon, channel, token) != 0)
            continue;
        g_strlcpy(client->readable, path, sizeof client->readable);
        return 0;
    }
    channel_close(channel);
    return first;
}

static bool show_view(const char *path, const struct command_token *token, bool changes)
{
    g_autofree char *name = g_strconcat(XATTR_VIEW, token->text, NULL);
    return lgetxattr(path, name, NULL, 0) == 0 &&
           (!changes || lsetxattr(path, name, "", 0, 0) == 0);
}

/* One request may name paths in several bind mounts, and one may begin below a closed directory. */
static void show_views(const struct location *volume, const struct command_token *token,
                       bool changes)
{
    if (show_view(volume->top, token, changes) && g_strcmp0(volume->top_inside, "") == 0 &&
        geteuid() == 0)
        return;
    g_autoptr(GPtrArray) mounts = location_mounts(volume);
    FOR_EACH(char, path, mounts)
        show_view(path, token, changes);
}

static struct error *call_as_guest(const struct location *volume, json_t *request, json_t **reply)
{
    char *text = json_dumps(request, JSON_COMPACT);
    g_autofree char *name = g_strconcat(XATTR_CALL, text, NULL), *value = g_malloc(XATTR_SIZE_MAX);
    free(text);
    ssize_t size;
    while ((size = lgetxattr(volume->top, name, value, XATTR_SIZE_MAX)) < 0 && errno == EINTR) {
    }
    if (size < 0 && (errno == ENODATA || errno == EOPNOTSUPP))
        return error_new(ERROR_UNSUPPORTED,
                         "the daemon is of an older release: mount again with this version");
    if (size < 0 && errno != ENOTCONN && errno != ECONNABORTED)
        return error_system(errno, "%s", volume->top);
    *reply = size > 0 ? json_loadb(value, size, 0, NULL) : NULL;
    return *reply ? reply_error(*reply) : daemon_ended();
}

struct error *client_ask_about_daemon(const struct location *volume, json_t **reply)
{
    json_auto_t *request = request_new("daemon");
    return call_as_guest(volume, request, reply);
}

struct error *client_connect_apart(const struct location *volume, struct channel *channel)
{
    json_auto_t *daemon = NULL, *offer = NULL, *request = request_new("socket");
    TRY(client_ask_about_daemon(volume, &daemon));
    g_autofree char *state = client_reach_state(daemon);
    if (!state)
        return error_new(ERROR_NOT_FOUND, "the state directory is out of sight");
    TRY(call_as_guest(volume, request, &offer));
    TRY(channel_open_socket(state, word_in(offer, "socket"), false, &channel->fd));
    /* A mount that has taken the path since it was located may be of another volume. */
    char name[64] = "";
    return lgetxattr(volume->top, XATTR_DAEMON, name, sizeof name - 1) >= 0 &&
                   g_str_equal(name, volume->daemon)
               ? NULL
               : daemon_ended();
}

/* A socket gives the whole volume as the view, so it is only for those who have that anyway. A hold
 * keeps the mount busy, so its client must wait where an unmount can dismiss it. */
static bool waits_apart(const struct client *client, const struct location *volume, json_t *request,
                        struct channel *channel)
{
    if (client->holds > 0 || !request_only_waits(request) || g_strcmp0(volume->top_inside, "") != 0)
        return false;
    AUTO_ERROR *error = client_connect_apart(volume, channel);
    return !error;
}

struct connection {
    struct hold hold;
    struct client *client;
    struct channel channel;
};

static void release(struct hold *hold)
{
    g_autofree struct connection *connection = (struct connection *)hold;
    struct client quiet = client_new();
    /* If the daemon has gone, so has what it held. */
    error_free(client_exchange(&quiet, &connection->channel, json_object(), NULL));
    channel_close(&connection->channel);
    connection->client->holds--;
}

/* Leaves the channel closed if only a guest's call is left. */
static struct error *connect_through_mount(struct client *client, const struct location *volume,
                                           json_t *request, struct channel *channel)
{
    struct command_token token = {""};
    enum request_rights rights = request_rights(request);
    if (waits_apart(client, volume, request, channel))
        return NULL;
    int failure = open_any(client, volume, channel, &token);
    if (failure == ENOTCONN)
        return daemon_ended();
    if (failure && rights == REQUEST_FOR_GUESTS)
        return NULL;
    if (failure == ENOTTY)
        return error_new(ERROR_UNSUPPORTED,
                         "%s passes no commands on: it is a share of a mount that is out of sight, "
                         "or its daemon is of an older release",
                         volume->top);
    if (failure)
        return error_system(failure, "reach the daemon through a directory of %s", volume->top);
    show_views(volume, &token, rights == REQUEST_CHANGES);
    return NULL;
}

static void add_context(const struct location *volume, json_t *request)
{
    field_put_number(request, "umask", io_umask());
    field_put_text(request, "top", volume->label ? "/" : volume->top_inside ? volume->top : NULL);
    field_put_text(request, "top_inside", volume->top_inside);
}

static struct error *call(struct access *access, const struct location *volume, json_t *request,
                          struct hold **hold, json_t **reply)
{
    struct client *client = (struct client *)access;
    AUTO_CHANNEL channel = {.fd = -1};
    TRY(volume->label ? stores_connect(&client->stores, volume->label, &channel)
                      : connect_through_mount(client, volume, request, &channel));
    if (channel.fd < 0)
        return call_as_guest(volume, request, reply);
    add_context(volume, request);
    TRY(client_exchange(client, &channel, json_incref(request), reply));
    if (hold) {
        *hold = &NEW(struct connection, {release}, client, channel)->hold;
        client->holds++;
        channel = (struct channel){.fd = -1};
    }
    return NULL;
}

static struct error *locate(struct access *access, const char *path, struct location *location)
{
    struct store_facts facts;
    const char *inside;
    g_autofree char *label = path_volume_label(path, &inside);
    *location = (struct location){0};
    if (!label)
        return location_find(path, location);
    TRY(stores_describe(&((struct client *)access)->stores, label, &facts));
    *location = location_unmounted(facts.daemon, label, inside, facts.state);
    return NULL;
}

/* The past needs nothing of a state directory, so it needs no daemon either. */
static struct error *read_tree(struct access *access, const struct location *volume,
                               json_t *request, struct sink *sink)
{
    struct client *client = (struct client *)access;
    struct store_facts facts;
    json_auto_t *reply = NULL;
    g_autofree char *at = text_in(request, "at"), *path = text_in(request, "path");
    if (at && volume->label) {
        struct export what = export_of(request, path);
        signal(SIGPIPE, SIG_IGN);
        return stores_describe(&client->stores, volume->label, &facts)
                   ?: past_export(facts.config, at, client->stores.deadline, NULL, &what, sink);
    }
    client->sink = sink;
    struct error *error = call(access, volume, request, NULL, &reply);
    client->sink = NULL;
    return error;
}

struct import {
    struct sink sink, *wire;
    struct channel channel;
};

static struct error *import_entry(struct sink *sink, json_t *entry)
{
    struct sink *wire = ((struct import *)sink)->wire;
    return wire->entry(wire, entry);
}

static struct error *import_bytes(struct sink *sink, const void *data, size_t size)
{
    struct sink *wire = ((struct import *)sink)->wire;
    return wire->bytes(wire, data, size);
}

/* A daemon that has stopped taking the stream has said why. */
static struct error *end_import(struct sink *sink, struct error *error)
{
    g_autofree struct import *import = (struct import *)sink;
    struct client quiet = client_new();
    struct error *answer =
        client_exchange(&quiet, &import->channel, json_pack("{sb}", "failed", error != NULL), NULL);
    channel_close(&import->channel);
    return import->wire->end(import->wire, error_is(error, ERROR_DISCONNECTED)
                                               ? error_first(answer, error)
                                               : error_first(error, answer));
}

static struct error *write_tree(struct access *access, const struct location *volume,
                                json_t *request, struct sink **sink)
{
    AUTO_CHANNEL channel = {.fd = -1};
    TRY(stores_connect(&((struct client *)access)->stores, volume->label, &channel));
    add_context(volume, request);
    TRY(send_to_daemon(&channel, json_incref(request)));
    struct import *import =
        NEW(struct import, {import_entry, import_bytes, end_import}, .channel = channel);
    import->wire = sink_to_channel(&import->channel);
    channel = (struct channel){.fd = -1};
    *sink = &import->sink;
    return NULL;
}

struct client client_new(void)
{
    return (struct client){.access = {locate, call, read_tree, write_tree},
                           .stores.deadline = NEVER};
}

struct error *client_call(struct client *client, const char *path, json_t *given, json_t **reply)
{
    json_auto_t *request = given, *unwanted = NULL;
    AUTO_LOCATION location = {0};
    TRY(g_str_has_prefix(path, VOLUME_PREFIX) ? locate(&client->access, path, &location)
                                              : location_find_mount(path, &location));
    return call(&client->access, &location, request, NULL, reply ? reply : &unwanted);
}
