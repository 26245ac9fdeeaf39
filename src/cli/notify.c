/* The protocol of sd_notify(3) is one datagram, which does not justify needing libsystemd. */
#include "cli/notify.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/scope.h"

static struct error *notify(const char *message)
{
    const char *name = g_getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!name || !*name)
        return NULL;
    if (g_strlcpy(address.sun_path, name, sizeof address.sun_path) >= sizeof address.sun_path)
        return error_system(ENAMETOOLONG, "NOTIFY_SOCKET");
    if (*name == '@')
        address.sun_path[0] = '\0';
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || sendto(fd, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address,
                         offsetof(struct sockaddr_un, sun_path) + strlen(name)) < 0)
        return error_system(errno, "notify systemd at %s", name);
    return NULL;
}

struct error *notify_ready(void)
{
    return notify("READY=1\nSTATUS=Mounted");
}

struct error *notify_stopping(int64_t time)
{
    g_autofree char *message = g_strdup_printf(
        "STOPPING=1\nSTATUS=Publishing what is left\nEXTEND_TIMEOUT_USEC=%" PRId64, time / 1000);
    return notify(message);
}
