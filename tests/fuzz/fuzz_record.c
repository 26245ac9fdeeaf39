/* Records and notes. The input gets the last line that it needs to pass the hash. */
#include <stdint.h>
#include <stdlib.h>

#include "base/scope.h"
#include "format/lines.h"
#include "journal/record.h"
#include "tests/support/plain_record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Any bytes will do for the checksums that it builds on. */
static void check_patch(const struct record_version *item, GBytes *earlier)
{
    int64_t blocks = block_count(item->version.size);
    g_autoptr(GBytes) sums = sums_patch_apply(item->patch, earlier, blocks);
    if (sums && (int64_t)g_bytes_get_size(sums) != blocks * SUM_SIZE)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct sha256 hash;
    g_autoptr(GBytes) text =
        lines_finish(g_string_new_len((const char *)data, (gssize)size), &hash);
    g_autoptr(record_t) record = NULL, again = NULL;
    AUTO_ERROR *error = record_decode(text, &record);
    if (error) {
        record = record_new();
        g_ptr_array_add(record->steps, g_new0(struct step, 1));
        error_free(note_decode(text, record, &hash));
        return 0;
    }
    error_free(record_check_link(record, &(struct record_head){0}));
    FOR_EACH(struct record_version, item, record->versions)
        if (item->patch)
            check_patch(item, text);
    /* Whatever is accepted can be written, and is accepted again. */
    g_autoptr(GBytes) copy = record_encode_plain(record, &hash);
    if (record_decode(copy, &again) || again->steps->len != record->steps->len)
        abort();
    return 0;
}
