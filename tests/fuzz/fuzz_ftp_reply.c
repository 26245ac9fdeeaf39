/* What a server says on the control connection. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/ftp/reply.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(GString) text = g_string_new(NULL);
    struct ftp_reply reply = {.text = text};
    for (size_t start = 0, end = 0; end < size; end++) {
        if (data[end] != '\n')
            continue;
        ftp_reply_add_line(&reply, (const char *)data + start, end + 1 - start);
        start = end + 1;
    }
    g_free(ftp_reply_feature(&reply, "MLST"));
    AUTO_ERROR *error = ftp_reply_error(&reply, "/path");
    if (ftp_reply_size(&reply) < -1 || error_is(error, ERROR_ABSENT) ||
        strchr(error->message, '\n'))
        abort();
    return 0;
}
