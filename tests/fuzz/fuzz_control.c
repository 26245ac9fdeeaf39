/* Messages on the control channel. */
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/channel.h"
#include "format/lines.h"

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
        AUTO_ERROR *error = channel_receive(&channel, 4096, &message);
        if (!message)
            return 0;
        const char *wrong = NULL;
        g_free(field_text((struct fields){message, &wrong}, "op"));
        if (field_number((struct fields){message, &wrong}, "timeout", 0, 9) > 9)
            abort();
    }
}
