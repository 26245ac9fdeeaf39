/* An SFTP address. Its host must stay one plain word after "--". */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/sftp/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct sftp_address address;
    AUTO_ERROR *error = sftp_address_parse(&(struct store_config){.url = text}, &address);
    char **host = error ? NULL : address.command + g_strv_length(address.command) - 2;
    if (host && (!g_str_equal(host[-1], "--") || **host == '-' || strpbrk(*host, " $`;'\"\n")))
        abort();
    sftp_address_clear(&address);
    return 0;
}
