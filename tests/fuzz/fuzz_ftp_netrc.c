/* A .netrc file. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/curl/remote.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct remote address = {.host = g_strdup("localhost")};
    if (remote_netrc_login(text, &address) && (!address.user || !address.password))
        abort();
    remote_clear(&address);
    return 0;
}
