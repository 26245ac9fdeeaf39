#include "fuse/commands.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>

#include "base/blocking.h"
#include "base/path.h"
#include "base/scope.h"
#include "fuse/caller.h"
#include "fuse/request.h"
#include "journal/clones.h"

#define MAX_VIEWS 256
/* A link keeps a socket until its release, even if the server has refused it. */
#define MAX_LINKS_OF_GUEST 256
#define WAIT_MILLISECONDS 100

/* The kernel releases no handle during a call on it, so a call needs no lock to keep its link. */
struct link {
    struct command_token token;
    struct peer peer;
    int socket;          /* -1 until the first bytes come; from then on the peer is fixed */
    atomic_bool waiting; /* one link takes one thread at most */
};

struct commands {
    struct command_server server;
    pthread_mutex_t lock;
    GHashTable *links; /* by directory handle */
};

static struct link *link_new(struct actor actor, bool is_owner)
{
    g_autofree char *token = random_name();
    struct link *link = NEW(struct link,
                            .peer = {actor, is_owner, g_ptr_array_new_with_free_func(g_free),
                                     g_ptr_array_new_with_free_func(g_free)},
                            .socket = -1);
    g_strlcpy(link->token.text, token, sizeof link->token.text);
    return link;
}

static void link_free(void *pointer)
{
    struct link *link = pointer;
    scope_close(&link->socket);
    peer_unref(&link->peer);
    g_free(link);
}

static bool link_connect(struct commands *commands, struct link *link)
{
    int ends[2];
    if (link->socket < 0 && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
        link->socket = ends[0];
        commands->server.admit(commands->server.context, ends[1], &link->peer);
    }
    return link->socket >= 0;
}

struct commands *commands_new(struct command_server server)
{
    return NEW(struct commands, server, PTHREAD_MUTEX_INITIALIZER,
               g_hash_table_new_full(NULL, NULL, NULL, link_free));
}

void commands_free(struct commands *commands)
{
    g_hash_table_unref(commands->links);
    g_free(commands);
}

static const struct mount *mount_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

static void await_socket(struct link *link, short events)
{
    struct pollfd watched = {.fd = link->socket, .events = events};
    if (poll(&watched, 1, 0) > 0 || atomic_exchange(&link->waiting, true))
        return;
    blocking_begins();
    poll(&watched, 1, WAIT_MILLISECONDS);
    link->waiting = false;
}

static struct guest *guest_new(fuse_req_t request)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    struct guest guest = {caller->uid, caller->gid, caller_groups(request),
                          g_hash_table_new(NULL, NULL), g_hash_table_new(NULL, NULL)};
    return g_atomic_rc_box_dup(sizeof guest, &guest);
}

static unsigned count_links(const struct commands *commands, uint32_t uid)
{
    unsigned count = 0;
    GHashTableIter links;
    g_hash_table_iter_init(&links, commands->links);
    for (struct link *link; g_hash_table_iter_next(&links, NULL, (void **)&link);)
        count += link->peer.actor.uid == uid;
    return count;
}

static void open_link(fuse_req_t request, uint64_t handle)
{
    struct commands *commands = mount_of(request)->commands;
    struct actor caller = caller_of(request);
    struct link *link = link_new(caller, uid_owns_mount(caller.uid));
    link->peer.guest = link->peer.is_owner ? NULL : guest_new(request);
    LOCKED(&commands->lock);
    bool exists = g_hash_table_contains(commands->links, GSIZE_TO_POINTER(handle));
    if (exists || (link->peer.guest && count_links(commands, caller.uid) >= MAX_LINKS_OF_GUEST)) {
        link_free(link);
        fuse_reply_err(request, exists ? EISCONN : EAGAIN);
        return;
    }
    g_hash_table_insert(commands->links, GSIZE_TO_POINTER(handle), link);
    fuse_reply_ioctl(request, 0, &link->token, sizeof link->token);
}

/* A descriptor that is handed to another user does not hand on the connection. */
static struct link *connected_link(fuse_req_t request, uint64_t handle)
{
    struct commands *commands = mount_of(request)->commands;
    LOCKED(&commands->lock);
    struct link *link = g_hash_table_lookup(commands->links, GSIZE_TO_POINTER(handle));
    return link && link->peer.actor.uid == fuse_req_ctx(request)->uid &&
                   link_connect(commands, link)
               ? link
               : NULL;
}

/* Sends the chunk, or with NULL receives one. */
static void transfer(fuse_req_t request, struct link *link, const struct command_chunk *chunk)
{
    char bytes[COMMAND_CHUNK];
    await_socket(link, chunk ? POLLOUT : POLLIN);
    ssize_t done = chunk ? send(link->socket, chunk->bytes, MIN(chunk->size, COMMAND_CHUNK),
                                MSG_DONTWAIT | MSG_NOSIGNAL)
                         : recv(link->socket, bytes, sizeof bytes, MSG_DONTWAIT);
    if (done < 0)
        fuse_reply_err(request, errno);
    else
        fuse_reply_ioctl(request, (int)done, chunk ? NULL : bytes, chunk ? 0 : done);
}

/* The kernel takes the sizes from the number. */
static void on_ioctl(fuse_req_t request, G_GNUC_UNUSED fuse_ino_t id, unsigned number,
                     G_GNUC_UNUSED void *address, struct fuse_file_info *info, unsigned flags,
                     const void *input, G_GNUC_UNUSED size_t given, G_GNUC_UNUSED size_t room)
{
    bool transfers =
        (flags & FUSE_IOCTL_DIR) && (number == COMMAND_SEND || number == COMMAND_RECEIVE);
    struct link *link = transfers ? connected_link(request, info->fh) : NULL;
    if (link)
        transfer(request, link, number == COMMAND_SEND ? input : NULL);
    else if ((flags & FUSE_IOCTL_DIR) && number == COMMAND_CONNECT)
        open_link(request, info->fh);
    else
        fuse_reply_err(request, transfers ? EBADF : ENOTTY);
}

void add_command_handlers(struct fuse_lowlevel_ops *ops)
{
    ops->ioctl = on_ioctl;
}

void commands_release(fuse_req_t request, uint64_t handle)
{
    struct commands *commands = mount_of(request)->commands;
    LOCKED(&commands->lock);
    g_hash_table_remove(commands->links, GSIZE_TO_POINTER(handle));
}

/* Returns an errno. What a share reaches under its own name proves nothing about a guest. */
static int add_view(fuse_req_t request, const char *token, int64_t id, bool writable)
{
    const struct mount *mount = mount_of(request);
    struct commands *commands = mount->commands;
    struct node node = {0};
    g_autofree char *path = NULL;
    AUTO_ERROR *error = fs_getattr(mount->fs, id, &node) ?: fs_path(mount->fs, id, &path);
    if (error || !S_ISDIR(node.mode))
        return error ? error_errno(error) : ENOTDIR;
    LOCKED(&commands->lock);
    GHashTableIter links;
    g_hash_table_iter_init(&links, commands->links);
    for (struct link *link; g_hash_table_iter_next(&links, NULL, (void **)&link);) {
        GPtrArray *views = writable ? link->peer.writable : link->peer.visible;
        const struct guest *guest = link->peer.guest;
        if (!g_str_equal(link->token.text, token) || link->socket >= 0 || views->len >= MAX_VIEWS ||
            (guest && guest->uid != fuse_req_ctx(request)->uid))
            continue;
        g_ptr_array_add(views, g_steal_pointer(&path));
        if (guest)
            g_hash_table_add(writable ? guest->writable : guest->visible, KEY(node.ino));
        return 0;
    }
    return ENODATA;
}

/* Returns an errno. Interim messages are dropped, so the last line is left. */
static int ask_as_guest(fuse_req_t request, struct link *link, const char *text, GString *answer)
{
    g_autofree char *line = g_strconcat(text, "\n", NULL);
    char bytes[COMMAND_CHUNK];
    if (!link_connect(mount_of(request)->commands, link))
        return errno;
    /* A new socket has room for it. If the server has refused, its answer says why. */
    send(link->socket, line, strlen(line), MSG_DONTWAIT | MSG_NOSIGNAL);
    while (!fuse_req_interrupted(request) && !fuse_session_exited(mount_of(request)->fuse)) {
        await_socket(link, POLLIN);
        ssize_t size = recv(link->socket, bytes, sizeof bytes, MSG_DONTWAIT);
        if (size == 0 || (size < 0 && errno != EAGAIN))
            return 0;
        g_string_append_len(answer, bytes, MAX(size, 0));
        const char *end = answer->len ? memrchr(answer->str, '\n', answer->len - 1) : NULL;
        g_string_erase(answer, 0, end ? end + 1 - answer->str : 0);
    }
    return fuse_req_interrupted(request) ? EINTR : ENOTCONN;
}

static void call_as_guest(fuse_req_t request, const char *text, size_t room)
{
    const struct fuse_ctx *caller = fuse_req_ctx(request);
    struct link *link = link_new((struct actor){.uid = caller->uid, .gid = caller->gid}, false);
    g_autoptr(GString) answer = g_string_new(NULL);
    int failure = room ? ask_as_guest(request, link, text, answer) : EINVAL;
    link_free(link);
    if (failure || answer->len > room)
        fuse_reply_err(request, failure ? failure : ERANGE);
    else
        fuse_reply_buf(request, answer->str, answer->len);
}

bool commands_take_attribute(fuse_req_t request, int64_t id, const char *name, ssize_t room)
{
    if (room >= 0 && g_str_has_prefix(name, XATTR_CALL)) {
        call_as_guest(request, name + strlen(XATTR_CALL), room);
        return true;
    }
    if (!g_str_has_prefix(name, XATTR_VIEW))
        return false;
    int failure = add_view(request, name + strlen(XATTR_VIEW), id, room < 0);
    if (failure || room != 0)
        fuse_reply_err(request, failure);
    else
        fuse_reply_xattr(request, 0);
    return true;
}

/* Leaves the entry empty unless the directory is at or above the clone's original. */
static struct error *look_up_clone(fuse_req_t request, int64_t parent, int64_t id,
                                   struct fs_entry *entry)
{
    const struct mount *mount = request_begin(request);
    struct journal *journal = mount->volume->journal;
    struct clone clone;
    g_autofree char *directory = NULL, *location = clone_location(id);
    TRY(fs_path(mount->fs, parent, &directory));
    journal_enter(journal);
    bool below = clone_get(journal, id, &clone) && path_within(clone.path, directory);
    g_free(clone.path);
    TRY(journal_leave(journal, NULL));
    if (!below)
        return NULL;
    uint32_t uid = fuse_req_ctx(request)->uid;
    return uid_owns_mount(uid) || uid == clone.uid
               ? fs_lookup(mount->fs, CLONES_INO, path_name(location), entry)
               : error_posix(EACCES);
}

/* The name is never cached, since the answer depends on who asks. */
bool commands_take_lookup(fuse_req_t request, int64_t parent, const char *name)
{
    int64_t id;
    struct fs_entry entry = {0};
    if (!g_str_has_prefix(name, CLONE_ALIAS) ||
        !g_ascii_string_to_signed(name + strlen(CLONE_ALIAS), 10, 1, INT64_MAX, &id, NULL))
        return false;
    if (request_failed(request, look_up_clone(request, parent, id, &entry)))
        return true;
    struct fuse_entry_param param = entry_param(mount_of(request), &entry);
    const struct fs *fs = mount_of(request)->fs;
    param.entry_timeout = 0;
    if (entry.id && fuse_reply_entry(request, &param))
        fs_forget(fs, entry.id, 1);
    return entry.id != 0;
}
