#include "store/s3/placement.h"

#include <string.h>

#include "base/path.h"
#include "store/s3/call.h"

#define CLASS_HEADER "x-amz-storage-class"
#define ENCRYPTION_HEADER "x-amz-server-side-encryption"

static bool is_archive(const char *storage_class)
{
    return g_str_equal(storage_class, "GLACIER") || g_str_equal(storage_class, "DEEP_ARCHIVE");
}

/* Providers have classes of their own, so the server has the last word: see quirks.c. */
static struct error *parse_class(const char *text, char **storage_class)
{
    *storage_class = g_strdelimit(g_ascii_strup(text, -1), "-", '_');
    if (strlen(text) > 64 ||
        (*storage_class)[strspn(*storage_class, G_CSET_A_2_Z G_CSET_DIGITS "_")])
        return error_new(ERROR_USAGE,
                         "storage_class is not valid: expected a name such as STANDARD_IA");
    if (is_archive(*storage_class))
        return error_new(ERROR_USAGE,
                         "files in storage_class=%s could not be read, checked or renamed: use "
                         "GLACIER_IR",
                         *storage_class);
    return NULL;
}

struct error *s3_placement_parse(const struct store_config *config, struct s3_placement *placement)
{
    *placement = (struct s3_placement){0};
    if (config->storage_class)
        TRY(parse_class(config->storage_class, &placement->storage_class));
    g_autofree char *sse = g_ascii_strdown(config->sse ?: "", -1);
    bool uses_kms = g_str_equal(sse, "kms") || g_str_equal(sse, "aws:kms");
    if (*sse && !uses_kms && !g_str_equal(sse, "aes256"))
        return error_new(ERROR_USAGE, "sse is not valid: expected aes256 or kms");
    if (config->sse_key && !uses_kms)
        return error_new(ERROR_USAGE, "sse_key names a KMS key, and needs sse=kms");
    placement->encryption = uses_kms ? "aws:kms" : *sse ? "AES256" : NULL;
    return s3_header_value("sse_key", config->sse_key, &placement->kms_key);
}

void s3_placement_clear(struct s3_placement *placement)
{
    g_free(placement->storage_class);
    g_free(placement->kms_key);
}

/* What stagefs keeps for itself is small and short-lived, and colder classes charge for both. */
void s3_placement_apply(const struct s3_placement *placement, struct s3_call *call)
{
    if (placement->storage_class)
        request_header(&call->headers, CLASS_HEADER ": %s",
                       path_within(call->key, STORE_META) ? "STANDARD" : placement->storage_class);
    if (placement->encryption)
        request_header(&call->headers, ENCRYPTION_HEADER ": %s", placement->encryption);
    if (placement->kms_key)
        request_header(&call->headers, ENCRYPTION_HEADER "-aws-kms-key-id: %s", placement->kms_key);
}

static void pass_on(const struct http_reply *source, const char *header, struct s3_call *call)
{
    const char *value = http_header(source, header);
    if (value && *value)
        request_header(&call->headers, "%s: %s", header, value);
}

/* Staging keeps the class, because a file passes through it when names are swapped. */
void s3_placement_inherit(const struct s3_placement *placement, const struct http_reply *source,
                          struct s3_call *call)
{
    bool in_attic = path_within(call->key, STORE_META) && !path_within(call->key, STORE_STAGE);
    const char *class =
        http_header(source, CLASS_HEADER) ?: http_header(source, "x-goog-storage-class");
    if (!placement->storage_class && !in_attic && class && *class && !is_archive(class))
        request_header(&call->headers, CLASS_HEADER ": %s", class);
    if (placement->encryption)
        return;
    pass_on(source, ENCRYPTION_HEADER, call);
    pass_on(source, ENCRYPTION_HEADER "-aws-kms-key-id", call);
    pass_on(source, ENCRYPTION_HEADER "-bucket-key-enabled", call);
}
