/* Messages on the control channel. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/channel.h"
#include "control/requests.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || send(ends[0], data, size, MSG_DONTWAIT) < 0)
        abort();
    close(ends[0]);
    AUTO_CHANNEL channel = {.fd = ends[1]};
    for (;;) {
        json_auto_t *message = NULL;
        error_free(channel_receive(&channel, 4096, &message));
        if (!message)
            return 0;
        int64_t timeout;
        AUTO_ERROR *invalid = request_timeout(message, &timeout);
        if (!invalid && timeout < 0)
            abort();
        error_free(reply_error(message));
    }
}
