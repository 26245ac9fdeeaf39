/* Follows the sockets that libcurl opens, and sees to it that an upload ends in good order. */
#include <linux/sockios.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/ftp/login_turn.h"

#define FINAL_REPLY_MILLISECONDS 500
#define FIRST_GREETING_TIMEOUT (3 * SECOND)
#define MAX_UNREAD_PIECES 64

/* A socket that is opened before libcurl starts on the request is a new control connection. */
static int on_socket(void *context, curl_socket_t fd, G_GNUC_UNUSED curlsocktype purpose)
{
    struct ftp_link *link = context;
    if (!link->link.request.sends && !ftp_may_log_in(link->session))
        return CURL_SOCKOPT_ERROR;
    link->newest_socket = fd;
    g_array_append_val(link->link.sockets, fd);
    if (!link->link.request.sends) {
        link->session->last.logging_in = true;
        link->is_binary = false;
        if (link->session->server && !link->session->awaits_greeting)
            link->link.request.patience =
                MIN(link->link.store->stall_timeout, FIRST_GREETING_TIMEOUT);
        if (!link_proceed(&link->link, ftp_may_connect(link->session)))
            return CURL_SOCKOPT_ERROR;
    }
    return CURL_SOCKOPT_OK;
}

/* A server whose disk is full cuts the data connection and then says why. libcurl gives up at the
 * cut, so the reason is read here, just before it closes the control connection. */
static void read_final_reply(struct ftp_session *session, int fd)
{
    char words[1024];
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, FINAL_REPLY_MILLISECONDS) != 1)
        return;
    ssize_t size = recv(fd, words, sizeof words - 1, MSG_DONTWAIT);
    words[MAX(size, 0)] = '\0';
    for (char *rest = words; rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        ftp_reply_add_line(&session->reply, line, strlen(line));
    }
}

/* Waits as long as the upload moves. Returns false if the request is given up. */
static bool await_input(struct ftp_link *link)
{
    struct pollfd watched = {.fd = link->newest_socket, .events = POLLIN};
    for (int unsent = 0, before = 0; link_may_go_on(&link->link); before = unsent) {
        if (poll(&watched, 1, LINK_WATCH_MILLISECONDS) == 1)
            return true;
        if (ioctl(watched.fd, SIOCOUTQ, &unsent) == 0 && unsent != before)
            link_proceed(&link->link, NULL);
    }
    return false;
}

/* Under TLS 1.3 the server sends session tickets, which libcurl before 8.9 may leave unread.
 * Closing such a socket resets the connection and drops the end of the upload. */
static void let_server_close_first(struct ftp_link *link)
{
    char unread[4096];
    shutdown(link->newest_socket, SHUT_WR);
    for (int i = 0; i < MAX_UNREAD_PIECES && await_input(link); i++)
        if (recv(link->newest_socket, unread, sizeof unread, MSG_DONTWAIT) <= 0)
            break;
}

static void before_close(struct ftp_link *link, curl_socket_t fd)
{
    struct ftp_session *session = link->session;
    if (!session || !session->request->source || session->reply.code / 100 != 1 ||
        link->link.request.failure)
        return;
    bool is_data = fd == link->newest_socket;
    if (is_data && link->is_encrypted)
        let_server_close_first(link);
    else if (!is_data && !link->is_encrypted)
        read_final_reply(session, fd);
}

/* What is still unsent must not arrive after an outage, when the file has been appended to. */
static void reset_if_given_up(const struct ftp_link *link, curl_socket_t fd)
{
    if (link->session && link->session->request->source && link->link.request.failure)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
}

static int on_close(void *context, curl_socket_t fd)
{
    struct ftp_link *link = context;
    before_close(link, fd);
    reset_if_given_up(link, fd);
    GArray *sockets = link->link.sockets;
    for (unsigned i = sockets->len; i--;)
        if (g_array_index(sockets, curl_socket_t, i) == fd)
            g_array_remove_index_fast(sockets, i);
    return close(fd);
}

void ftp_watch_sockets(struct ftp_link *link)
{
    CURL *easy = link->link.easy;
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_socket);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTDATA, link);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, on_close);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, link);
}
