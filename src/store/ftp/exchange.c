/* Turns one request into libcurl's options, and follows the conversation that libcurl then has. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "store/ftp/session.h"

#define LAST_WORDS_MILLISECONDS 500
#define FIRST_GREETING_TIMEOUT (3 * SECOND)

static int on_trace(G_GNUC_UNUSED CURL *easy, curl_infotype type, char *data, size_t size,
                    void *context)
{
    struct ftp_link *link = context;
    if (type != CURLINFO_HEADER_OUT || !link->session || size < 4)
        return 0;
    memcpy(link->session->last.verb, data, 4);
    if (size >= 6 && memcmp(data, "TYPE ", 5) == 0)
        link->is_binary = data[5] == 'I';
    return 0;
}

static void note_reply(struct ftp_session *session)
{
    struct ftp_progress *last = &session->last;
    int code = session->reply.code;
    if (g_str_equal(last->verb, "PWD\r"))
        last->logging_in = false;
    else if (!last->logging_in && code != 421)
        last->answered = true;
    if (g_str_equal(last->verb, "SIZE") ||
        (code == 150 && session->request->skip_size && session->server->is_vsftpd))
        last->file_size = ftp_reply_size(&session->reply);
}

static size_t on_reply_line(char *line, G_GNUC_UNUSED size_t one, size_t size, void *context)
{
    struct ftp_link *link = context;
    struct ftp_session *session = link->session;
    if (!session)
        return size;
    if ((session->last.reply_bytes += size) > FTP_MAX_REPLY)
        return link_proceed(&link->link,
                            error_new(ERROR_PERMANENT, EOVERFLOW,
                                      "the server's reply is longer than the limit of %d KiB",
                                      (int)(FTP_MAX_REPLY / KIB)));
    link->link.request.patience = link->link.stall_timeout;
    ftp_reply_add_line(&session->reply, line, size);
    if (session->reply.code)
        note_reply(session);
    link_proceed(&link->link, NULL);
    return size;
}

static size_t on_data(char *data, G_GNUC_UNUSED size_t one, size_t size, void *context)
{
    struct ftp_link *link = context;
    const struct store_sink *sink = link->session->request->sink;
    if (!sink || !size)
        return size;
    return link_proceed(&link->link, sink->write(sink->context, data, size)) ? size : 0;
}

/* A socket that is opened before libcurl starts on the request is a new control connection. */
static int on_socket(void *context, curl_socket_t fd, G_GNUC_UNUSED curlsocktype purpose)
{
    struct ftp_link *link = context;
    link->newest_socket = fd;
    g_array_append_val(link->link.sockets, fd);
    if (!link->link.request.sends) {
        link->session->last.logging_in = true;
        link->is_binary = false;
        if (link->session->server && !link->session->awaits_greeting)
            link->link.request.patience = MIN(link->link.stall_timeout, FIRST_GREETING_TIMEOUT);
    }
    return CURL_SOCKOPT_OK;
}

/* A server whose disk is full cuts the data connection and then says why. libcurl gives up at the
 * cut, so the reason is read here, just before it closes the control connection. */
static void hear_last_words(struct ftp_session *session, int fd)
{
    char words[1024];
    if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, LAST_WORDS_MILLISECONDS) != 1)
        return;
    ssize_t size = recv(fd, words, sizeof words - 1, MSG_DONTWAIT);
    words[MAX(size, 0)] = '\0';
    for (char *rest = words; rest && *rest;) {
        const char *line = strsep(&rest, "\n");
        ftp_reply_add_line(&session->reply, line, strlen(line));
    }
}

static int on_close(void *context, curl_socket_t fd)
{
    struct ftp_link *link = context;
    struct ftp_session *session = link->session;
    if (session && session->request->source && session->reply.code / 100 == 1 &&
        fd != link->newest_socket && !link->link.request.failure)
        hear_last_words(session, fd);
    GArray *sockets = link->link.sockets;
    for (unsigned i = sockets->len; i--;)
        if (g_array_index(sockets, curl_socket_t, i) == fd)
            g_array_remove_index_fast(sockets, i);
    return close(fd);
}

static void set_common_options(struct ftp_link *link, const struct ftp_address *address)
{
    CURL *easy = link->link.easy;
    curl_easy_setopt(easy, CURLOPT_USERNAME, address->user);
    curl_easy_setopt(easy, CURLOPT_PASSWORD, address->password);
    /* Through a proxy from the environment, libcurl would speak HTTP and drop the commands. */
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_FTP_FILEMETHOD, (long)CURLFTPMETHOD_NOCWD);
    curl_easy_setopt(easy, CURLOPT_DEBUGFUNCTION, on_trace);
    curl_easy_setopt(easy, CURLOPT_DEBUGDATA, link);
    curl_easy_setopt(easy, CURLOPT_VERBOSE, 1L);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_reply_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, link);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, link);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_socket);
    curl_easy_setopt(easy, CURLOPT_SOCKOPTDATA, link);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETFUNCTION, on_close);
    curl_easy_setopt(easy, CURLOPT_CLOSESOCKETDATA, link);
}

/* "*" makes libcurl keep the connection after a refusal. */
static struct curl_slist *prepare_command(struct ftp_link *link, const struct ftp_request *request)
{
    g_autofree char *tolerant = g_strconcat("*", request->command, NULL);
    curl_easy_setopt(link->link.easy, CURLOPT_NOBODY, 1L);
    bool switch_type = request->needs_binary && !link->is_binary;
    return curl_slist_append(switch_type ? curl_slist_append(NULL, "TYPE I") : NULL, tolerant);
}

/* LIST takes its argument for a pattern, so it gets none and runs inside the directory. libcurl
 * leaves out the CWD if its last one went there, unaware of our own CWDs and of renames since. */
static struct curl_slist *prepare_listing(struct ftp_link *link, const struct ftp_request *request)
{
    curl_easy_setopt(link->link.easy, CURLOPT_CUSTOMREQUEST, request->listing);
    if (g_str_equal(request->listing, "MLSD"))
        return NULL;
    curl_easy_setopt(link->link.easy, CURLOPT_FTP_FILEMETHOD, (long)CURLFTPMETHOD_SINGLECWD);
    unsigned previous = link->listed;
    link->listed = g_str_hash(request->path);
    g_autofree char *enter = g_strconcat("CWD ", request->path, NULL);
    return previous == link->listed ? curl_slist_append(NULL, enter) : NULL;
}

/* Returns the commands to send first. */
static struct curl_slist *prepare(struct ftp_link *link, const struct ftp_request *request)
{
    CURL *easy = link->link.easy;
    if (request->command)
        return prepare_command(link, request);
    if (request->listing)
        return prepare_listing(link, request);
    if (request->source) {
        link_upload(&link->link, request->source);
        curl_easy_setopt(easy, CURLOPT_APPEND, (long)request->append);
    } else {
        link_expect(&link->link, -1);
        curl_easy_setopt(easy, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)request->offset);
        curl_easy_setopt(easy, CURLOPT_IGNORE_CONTENT_LENGTH, (long)request->skip_size);
    }
    return NULL;
}

/* All is escaped, so that libcurl sees neither ";type=" nor a relative path. */
static char *url_for(const struct ftp_address *address, const struct ftp_request *request)
{
    const char *path = request->command ? "/" : request->path;
    g_autofree char *escaped = g_uri_escape_string(path, NULL, FALSE);
    bool add_slash = request->listing && !g_str_equal(path, "/");
    return g_strconcat(address->origin, "/", escaped, add_slash ? "/" : "", NULL);
}

CURLcode ftp_exchange(struct ftp_session *session, const struct ftp_request *request)
{
    struct ftp_link *link = session->link;
    session->request = request;
    session->last = (struct ftp_progress){.file_size = -1};
    session->reply.code = 0;
    g_string_truncate(session->reply.text, 0);

    g_autofree char *url = url_for(&session->ftp->address, request);
    link_begin(&link->link, url);
    set_common_options(link, &session->ftp->address);
    struct curl_slist *commands = prepare(link, request);
    curl_easy_setopt(link->link.easy, CURLOPT_QUOTE, commands);
    link->session = session;
    CURLcode result = link_run(&link->link);
    link->session = NULL;
    curl_slist_free_all(commands);
    return result;
}
