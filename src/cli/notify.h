/* Tells systemd how a daemon in the foreground is doing. Without NOTIFY_SOCKET, nothing is sent. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct error *notify_ready(void);

/* Asks not to be killed within that many nanoseconds. */
struct error *notify_stopping(int64_t time);
