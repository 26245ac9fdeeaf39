/* An SFTP address. Its host must stay one plain word after "--". */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "store/sftp/ssh.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct address address;
    g_auto(GStrv) command = NULL;
    AUTO_ERROR *error = ssh_command_for(&(struct store_config){.url = text}, &address, &command);
    bool is_for_ssh = !error && g_str_equal(address.scheme->transport, "ssh");
    char **host = is_for_ssh ? command + g_strv_length(command) - 2 : NULL;
    if (host && (!g_str_equal(host[-1], "--") || **host == '-' || strpbrk(*host, " $`;'\"\n")))
        abort();
    address_clear(&address);
    return 0;
}
