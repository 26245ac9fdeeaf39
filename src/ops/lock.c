#include "ops/lock.h"

#include "base/clock.h"
#include "base/scope.h"

struct error *lock_take(const struct job *job, const char *name, int *lock)
{
    g_autofree char *address = g_strconcat("stagefs-", sha256_of(name, strlen(name)).hex, NULL);
    for (;;) {
        AUTO_ERROR *taken = channel_listen(address, lock);
        if (!error_is(taken, ERROR_SOCKET_TAKEN))
            return g_steal_pointer(&taken);
        close(*lock);
        *lock = -1;
        if (clock_steady() >= job->deadline)
            return error_new(ERROR_TIMED_OUT, "another process is still working on it");
        g_usleep(10000);
    }
}
