/* A packet from an SFTP server, taken for every kind of reply. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/scope.h"
#include "store/sftp/packet.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct sftp_reader body = {.next = data, .left = size}, reader = body;
    struct sftp_features features;
    error_free(sftp_parse_version(&reader, &features));
    error_free(sftp_parse_reply(&body, SFTP_NAME));

    reader = body;
    sftp_parse_limits(&reader, &features);
    if (!features.read_size || features.write_size > SFTP_MAX_DATA)
        abort();
    reader = body;
    error_free(sftp_parse_space(&reader, &(struct sftp_space){0}));
    reader = body;
    g_autoptr(GPtrArray) entries = g_ptr_array_new_with_free_func(g_free);
    error_free(sftp_parse_names(&reader, entries, &(uint32_t){0}));
    FOR_EACH(const struct store_entry, entry, entries)
        if (strchr(entry->name, '/') || entry->item.size < 0)
            abort();
    return 0;
}
