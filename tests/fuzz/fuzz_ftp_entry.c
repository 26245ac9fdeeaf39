/* A line of LIST or MLSD, or a reply to MLST. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "store/ftp/entry.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    struct ftp_entry entry;
    if (ftp_parse_list_line(text, INT64_C(1705320000) * SECOND, &entry) &&
        (entry.name + entry.name_length > text + strlen(text) || entry.item.size < 0 ||
         (entry.item.type == STORE_FILE && !stamp_is_coarse(&entry.item.stamp))))
        abort();
    if (ftp_parse_facts(text, &entry) &&
        (strlen(entry.name) != entry.name_length || entry.item.size < 0))
        abort();
    if (ftp_parse_mlst(text).size < -1)
        abort();
    return 0;
}
