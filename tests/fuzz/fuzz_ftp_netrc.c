/* A .netrc file. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct address address = {.host = g_strdup("localhost")};
    if (address_netrc_login(text, &address) && (!address.user || !address.password))
        abort();
    address_clear(&address);
    return 0;
}
