#include "store/sftp/ssh.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"

#define TIME_TO_EXIT SECOND
#define MOMENT_MILLISECONDS 100
#define SEND_BUFFER MIB
#define CHECK_CONFIG "correct ssh's configuration or ssh_command"
#define CHECK_KEY "check the user, and that ssh has a key or an agent that needs no question"

/* They follow the user's own, and ssh takes the first value that it gets for an option. */
static const char *const ssh_options[] = {
    "-oBatchMode=yes", /* nobody is there to answer, and an unknown host key is refused */
    "-oServerAliveInterval=15", "-oControlMaster=no", "-oClearAllForwardings=yes",
    "-oForwardAgent=no",        "-oForwardX11=no",    "-oPermitLocalCommand=no",
    "-oRemoteCommand=none",     "-oRequestTTY=no",    NULL};

/* ssh exits with 255 whatever went wrong, so only its words tell a refusal from an outage. */
static const struct {
    const char *words;
    enum error_code code;
    const char *advice;
} refusals[] = {
    {"Host key verification failed", ERROR_DENIED,
     "log in once with ssh, as the user who mounts, and check the host's key"},
    {"Permission denied (", ERROR_LOGIN_REFUSED, CHECK_KEY},
    {"Too many authentication failures", ERROR_LOGIN_REFUSED, CHECK_KEY},
    {"subsystem request failed", ERROR_PROTOCOL, "switch SFTP on at the server"},
    {"Unable to negotiate", ERROR_PROTOCOL, CHECK_CONFIG},
    {"configuration option", ERROR_INVALID, CHECK_CONFIG},
    {"Can't open user config", ERROR_INVALID, CHECK_CONFIG},
    {"Bad owner or permissions", ERROR_INVALID, CHECK_CONFIG},
    {"usage: ssh", ERROR_INVALID, CHECK_CONFIG},
};

struct error *ssh_command_for(const struct store_config *config, struct address *address,
                              char ***command)
{
    TRY(address_parse(config->url, address));
    if (config->password_file)
        return error_new(ERROR_USAGE, "password_file is set, but " ADDRESS_USE_A_KEY);
    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(config->ssh_command ?: "ssh", NULL, &words, NULL))
        return error_new(ERROR_USAGE,
                         "ssh_command is empty or has an open quote: write it as in a shell, "
                         "such as ssh -i /path/to/key");
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_autofree char *port = g_strdup_printf("%d", address->port);
    g_strv_builder_addv(builder, (const char **)words);
    g_strv_builder_addv(builder, (const char **)ssh_options);
    if (address->user)
        g_strv_builder_add_many(builder, "-l", address->user, NULL);
    if (address->port > 0)
        g_strv_builder_add_many(builder, "-p", port, NULL);
    g_strv_builder_add_many(builder, "-s", "--", address->host, "sftp", NULL);
    *command = g_strv_builder_end(builder);
    return NULL;
}

static struct error *explain_end(struct ssh *ssh)
{
    int status = child_await_exit(&ssh->child, clock_steady() + TIME_TO_EXIT);
    g_autofree char *words = child_last_errors(&ssh->child);
    for (size_t i = 0; i < G_N_ELEMENTS(refusals) && !ssh->logged_in; i++)
        if (strstr(ssh->child.errors->str, refusals[i].words))
            return error_new(refusals[i].code, "%s (%s)", words, refusals[i].advice);
    if (*words)
        return error_new(ERROR_CONNECTION_LOST, "%s", words);
    return status < 0 ? error_new(ERROR_CONNECTION_LOST, "ssh was cut off")
                      : error_new(ERROR_CONNECTION_LOST, "ssh ended with status %d", status);
}

static struct error *read_some(struct ssh *ssh, int64_t deadline, void *buffer, size_t room,
                               size_t *size)
{
    for (;;) {
        if (!child_await_output(&ssh->child, deadline)) {
            g_autofree char *words = child_last_errors(&ssh->child);
            return error_new(ERROR_TIMED_OUT, "no answer from the server%s%s", *words ? ": " : "",
                             words);
        }
        ssize_t got = read(ssh->child.channel, buffer, room);
        if (got > 0) {
            *size = got;
            ssh->last_progress = clock_steady();
            return NULL;
        }
        if (got == 0 || (errno != EAGAIN && errno != EINTR))
            return explain_end(ssh);
    }
}

static struct error *read_exactly(struct ssh *ssh, int64_t deadline, uint8_t *out, size_t size)
{
    for (size_t got = 0; size; out += got, size -= got) {
        if (ssh->start == ssh->end && size >= sizeof ssh->buffer) {
            TRY(read_some(ssh, deadline, out, size, &got));
            continue;
        }
        if (ssh->start == ssh->end) {
            TRY(read_some(ssh, deadline, ssh->buffer, sizeof ssh->buffer, &ssh->end));
            ssh->start = 0;
        }
        got = MIN(size, ssh->end - ssh->start);
        memcpy(out, ssh->buffer + ssh->start, got);
        ssh->start += got;
    }
    return NULL;
}

struct error *ssh_receive(struct ssh *ssh, int64_t deadline, GBytes **packet)
{
    uint8_t head[4];
    TRY(read_exactly(ssh, deadline, head, sizeof head));
    size_t size = sftp_take_number(&(struct sftp_reader){.next = head, .left = 4}, 4);
    if (size > SFTP_MAX_PACKET && !ssh->logged_in)
        return error_new(ERROR_PROTOCOL,
                         "the server sent text in place of SFTP: check that the account may log "
                         "in, and that its shell's start-up files print nothing");
    if (size > SFTP_MAX_PACKET)
        return error_new(ERROR_GARBLED, "the server sent a packet of more than 1 MiB");
    g_autofree uint8_t *data = g_malloc(size);
    TRY(read_exactly(ssh, deadline, data, size));
    *packet = g_bytes_new_take(g_steal_pointer(&data), size);
    return NULL;
}

/* A failure is left to the reading thread, which gets to hear why. */
void ssh_send_some(struct ssh *ssh, struct sftp_bytes *bytes)
{
    ssize_t sent = send(ssh->child.channel, bytes->data, bytes->size, MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        sent = (ssize_t)bytes->size;
    if (sent > 0)
        *bytes = (struct sftp_bytes){(const char *)bytes->data + sent, bytes->size - sent};
    /* Room in a buffer that was full shows that a slow line is still moving. */
    struct pollfd room = {.fd = ssh->child.channel, .events = POLLOUT};
    if (bytes->size && poll(&room, 1, MOMENT_MILLISECONDS) > 0)
        ssh->last_progress = clock_steady();
}

void ssh_hang_up(const struct ssh *ssh)
{
    child_kill(&ssh->child);
    shutdown(ssh->child.channel, SHUT_RDWR);
}

/* For the few bytes of a login, which always fit into the socket. */
static struct error *exchange(struct ssh *ssh, int64_t deadline, GByteArray *request,
                              GBytes **reply)
{
    ssh_send_some(ssh, &(struct sftp_bytes){request->data, request->len});
    g_byte_array_set_size(request, 0);
    return ssh_receive(ssh, deadline, reply);
}

struct error *ssh_log_in(struct ssh *ssh, int64_t deadline, struct sftp_features *features)
{
    g_autoptr(GByteArray) request = g_byte_array_new();
    g_autoptr(GBytes) greeting = NULL, limits = NULL;
    setsockopt(ssh->child.channel, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER}, sizeof(int));
    sftp_encode(request, SFTP_INIT, 3, ""); /* the version stands where others have their id */
    TRY(exchange(ssh, deadline, request, &greeting));
    struct sftp_reader reader = sftp_reader_of(greeting);
    TRY(sftp_parse_version(&reader, features));
    ssh->logged_in = true;
    g_string_truncate(ssh->child.errors, 0); /* a banner is not the cause of a later loss */
    if (!features->limits)
        return NULL;
    sftp_encode(request, SFTP_EXTENDED, 0, "s", SFTP_LIMITS);
    TRY(exchange(ssh, deadline, request, &limits));
    reader = sftp_reader_of(limits);
    AUTO_ERROR *refusal = sftp_parse_reply(&reader, SFTP_EXTENDED_REPLY);
    if (!refusal)
        sftp_parse_limits(&reader, features);
    return NULL;
}
