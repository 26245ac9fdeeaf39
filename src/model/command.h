/* How a command reaches the daemon through the mount itself, and what that proves about it.
 *
 * The command opens a directory of the mount and uses the descriptor like a socket. The connection
 * ends at the descriptor's release. */
#pragma once

#include <fcntl.h>
#include <glib.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "model/event.h"
#include "model/guest.h"

/* Attributes that every inode has, though none lists them. */
#define XATTR_DAEMON "system.stagefs.control" /* RANDOM@DEVICE, equal for a mount's views */
#define XATTR_PATH "system.stagefs.path"      /* a path from the root; any one, for a hard link */

/* With a connection's token after it. To get this attribute of a directory shows that the command
 * can see it. To set it also shows that its mount is not read-only, which only the kernel knows. */
#define XATTR_VIEW "system.stagefs.view."
/* With a short request after it, for a caller who can open no directory. The value is the answer.
 * A share passes attributes on under its own name, so this way gives only sync and status. */
#define XATTR_CALL "system.stagefs.call."

/* With a clone's id after it: a second, unlisted name of that clone in each directory at or above
 * its original, for those who cannot see or enter .stagefs in the root. A guest finds only
 * their own. */
#define CLONE_ALIAS ".stagefs-tx-"

/* O_APPEND says that the directory is not going to be read, so the store is not asked for it. */
#define COMMAND_OPEN_FLAGS (O_RDONLY | O_DIRECTORY | O_APPEND | O_CLOEXEC)

struct command_token {
    char text[24];
};

#define COMMAND_CHUNK 16000 /* an ioctl's number has 14 bits for the size */

struct command_chunk {
    uint32_t size;
    char bytes[COMMAND_CHUNK];
};

/* The last two return as send and recv do. They fail with EAGAIN after a short wait, so that the
 * caller's signals take effect. */
#define COMMAND_CONNECT _IOR(0xF5, 0x51, struct command_token)
#define COMMAND_SEND _IOW(0xF5, 0x52, struct command_chunk)
#define COMMAND_RECEIVE _IOR(0xF5, 0x53, char[COMMAND_CHUNK])

/* Who is at the other end of a connection. */
struct peer {
    struct actor actor;
    bool is_owner; /* or root */
    /* Paths from the root: the directories that it has shown it can see, and can change. */
    GPtrArray *visible, *writable;
    const struct guest *guest; /* counted by g_atomic_rc_box; NULL also through XATTR_CALL */
};

static inline void guest_clear(void *pointer)
{
    struct guest *guest = pointer;
    g_clear_pointer(&guest->groups, g_array_unref);
    g_hash_table_unref(guest->visible);
    g_hash_table_unref(guest->writable);
}

static inline void peer_ref(const struct peer *peer)
{
    g_ptr_array_ref(peer->visible);
    g_ptr_array_ref(peer->writable);
    if (peer->guest)
        (void)g_atomic_rc_box_acquire((struct guest *)peer->guest);
}

static inline void peer_unref(const struct peer *peer)
{
    g_ptr_array_unref(peer->visible);
    g_ptr_array_unref(peer->writable);
    if (peer->guest)
        g_atomic_rc_box_release_full((struct guest *)peer->guest, guest_clear);
}

/* src/fuse and src/control may not include each other, so whoever mounts passes this. `admit` takes
 * the socket and a reference to the peer, and does not wait. */
struct command_server {
    void (*admit)(void *context, int socket, const struct peer *peer);
    void *context;
};

static inline bool uid_owns_mount(uint32_t uid)
{
    return uid == 0 || uid == getuid();
}
