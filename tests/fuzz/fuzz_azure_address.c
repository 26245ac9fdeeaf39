/* An Azure address and, from the second line on, a key, a SAS or a connection string. */
#include <stdint.h>
#include <stdlib.h>

#include "store/azure/address.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    char *secret = text;
    const char *given = strsep(&secret, "\n");
    g_autoptr(azure_credentials) credentials = NULL;
    __attribute__((cleanup(azure_address_clear))) struct azure_address address;
    AUTO_ERROR *error = azure_address_parse(given, &address)
                            ?: azure_credentials_parse(secret ?: "", &credentials)
                            ?: azure_address_find_server(&address, NULL, credentials);
    if (error)
        return 0;
    azure_credentials_have_expired(credentials, 0);
    g_autofree char *url = azure_url(&address, "key", NULL, credentials->sas);
    if (!credentials->key == !credentials->sas || strpbrk(url, "#\r\n") ||
        strpbrk(address.endpoint.authority, "/@ "))
        abort();
    return 0;
}
