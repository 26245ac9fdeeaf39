#include "store/s3/reply.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"

#define CHECK_KEY "check AWS_ACCESS_KEY_ID or the profile"
#define CHECK_TOKEN "renew AWS_SESSION_TOKEN or the profile"

struct meaning {
    const char *name;
    enum error_code code;
    const char *advice;
};

static const struct meaning meanings[] = {
    {"NoSuchKey", ERROR_ABSENT, NULL},
    {"NoSuchUpload", ERROR_ABSENT, NULL},
    {"InvalidPart", ERROR_ABSENT, NULL},
    {"NoSuchBucket", ERROR_NO_BUCKET, "create the bucket or correct its name"},
    {"PreconditionFailed", ERROR_CONFLICT, NULL},
    {"InvalidAccessKeyId", ERROR_DENIED, CHECK_KEY},
    {"SignatureDoesNotMatch", ERROR_DENIED, "check AWS_SECRET_ACCESS_KEY or the profile"},
    {"ExpiredToken", ERROR_DENIED, CHECK_TOKEN},
    {"InvalidToken", ERROR_DENIED, CHECK_TOKEN},
    {"InvalidTokenId", ERROR_DENIED, CHECK_TOKEN},
    {"TokenRefreshRequired", ERROR_DENIED, CHECK_TOKEN},
    {"InvalidStorageClass", ERROR_INVALID, "correct storage_class="},
    {"AccessDenied", ERROR_DENIED, "check the keys and their rights"},
    {"InvalidObjectState", ERROR_ARCHIVED, NULL},
    {"ObjectNotInActiveTierError", ERROR_ARCHIVED, NULL},
    {"NotImplemented", ERROR_UNSUPPORTED, NULL},
    {"EntityTooLarge", ERROR_TOO_LARGE, NULL},
    {"XAmzContentSHA256Mismatch", ERROR_DAMAGED, NULL},
    {"BadDigest", ERROR_DAMAGED, NULL},
    {"InvalidDigest", ERROR_DAMAGED, NULL},
    {"QuotaExceeded", ERROR_STORE_FULL, NULL},
    {"InsufficientStorage", ERROR_STORE_FULL, NULL},
    {"XMinioStorageFull", ERROR_STORE_FULL, NULL},
    {"XMinioAdminBucketQuotaExceeded", ERROR_STORE_FULL, NULL},
    {"BucketNotEmpty", ERROR_PERMANENT, NULL},
    {"XMinioObjectExistsAsDirectory", ERROR_IS_DIRECTORY, NULL},
    {"ConditionalRequestConflict", ERROR_BUSY, NULL},
    {"OperationAborted", ERROR_BUSY, NULL},
    {"SlowDown", ERROR_BUSY, NULL},
    {"ServiceUnavailable", ERROR_BUSY, NULL},
    {"InternalError", ERROR_RETRYABLE, NULL},
    {"IncompleteBody", ERROR_RETRYABLE, NULL},
    {"RequestTimeout", ERROR_TIMED_OUT, NULL},
    {"RequestTimeTooSkewed", ERROR_RETRYABLE, "set this machine's clock"},
};

/* A bare 404 may come from any web server, so it is not "absent". */
static enum error_code code_of_status(int status)
{
    bool passing =
        status == 408 || status == 409 || status / 100 == 5 || status / 100 == 2 || status == 307;
    return status == 401 || status == 403 ? ERROR_DENIED
           : status == 412                ? ERROR_CONFLICT
           : status == 429                ? ERROR_BUSY
           : status == 501                ? ERROR_UNSUPPORTED
           : status == 507                ? ERROR_STORE_FULL
           : passing                      ? ERROR_RETRYABLE
                                          : ERROR_PERMANENT;
}

static struct meaning meaning_of(int status, const char *code, const char *message)
{
    /* Garage and Backblaze B2 report a spent quota as AccessDenied. */
    if (status == 403 &&
        (strcasestr(message, "quota is reached") || strcasestr(message, "storage cap exceeded")))
        return (struct meaning){.code = ERROR_STORE_FULL};
    for (size_t i = 0; i < G_N_ELEMENTS(meanings); i++)
        if (g_str_equal(code, meanings[i].name) &&
            (meanings[i].code != ERROR_ABSENT || status != 403))
            return meanings[i];
    return (struct meaning){.code = code_of_status(status)};
}

struct error *s3_reply_error(int status, const xml *document)
{
    const xml *element = xml_is(document, "Error") ? document : NULL;
    const char *code = xml_text(element, "Code"), *message = xml_text(element, "Message");
    struct meaning meaning = meaning_of(status, code, message);
    if (!*code)
        return error_new(meaning.code, "HTTP status %d%s", status,
                         meaning.code == ERROR_PERMANENT
                             ? ", and no S3 error in the reply: check the endpoint"
                             : "");
    g_autofree char *both = g_strconcat(code, *message ? ": " : "", message, NULL);
    g_autofree char *words = store_quote(both);
    if (meaning.advice)
        return error_new(meaning.code, "%s (%s)", words, meaning.advice);
    return error_new(meaning.code, "%s", words);
}

bool s3_reply_says_expired(const xml *document)
{
    const char *code = xml_text(document, "Code");
    return g_str_equal(code, "ExpiredToken") || g_str_equal(code, "TokenRefreshRequired");
}

/* MinIO forgets a key when it expires. */
bool s3_reply_blames_keys(const xml *document)
{
    static const char *const codes[] = {"InvalidToken", "InvalidTokenId", "InvalidAccessKeyId",
                                        "SignatureDoesNotMatch", NULL};
    return s3_reply_says_expired(document) || g_strv_contains(codes, xml_text(document, "Code"));
}

bool s3_reply_demands_md5(const xml *document)
{
    const char *code = xml_text(document, "Code");
    return g_str_equal(code, "MissingContentMD5") ||
           (g_str_equal(code, "InvalidRequest") &&
            strcasestr(xml_text(document, "Message"), "Content-MD5"));
}

/* R2 has also said it with 503. */
bool s3_reply_limits_rate(int status, const xml *document)
{
    return status == 429 ||
           (status == 503 && strcasestr(xml_text(document, "Message"), "same object"));
}

int64_t s3_parse_time(const char *text)
{
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(text, utc);
    /* Last-Modified has no fraction, and a listing should agree with it. */
    return time ? clock_from_timespec((struct timespec){.tv_sec = g_date_time_to_unix(time)}) : 0;
}

char *s3_format_mtime(int64_t mtime)
{
    char *text = g_strdup_printf("%s%" PRId64 ".%09" PRId64, mtime < 0 ? "-" : "",
                                 ABS(mtime / SECOND), ABS(mtime % SECOND));
    char *end = text + strlen(text);
    while (end[-1] == '0')
        end--;
    end[end[-1] == '.' ? -1 : 0] = '\0';
    return text;
}

bool s3_parse_mtime(const char *text, int64_t *mtime)
{
    bool negative = *text == '-';
    if (!g_ascii_isdigit(text[negative]))
        return false;
    char *rest;
    struct timespec time = {.tv_sec = g_ascii_strtoll(text + negative, &rest, 10)};
    if (*rest == '.')
        for (int64_t unit = SECOND / 10; g_ascii_isdigit(*++rest); unit /= 10)
            time.tv_nsec += (*rest - '0') * unit;
    if (!*rest)
        *mtime = clock_from_timespec(time) * (negative ? -1 : 1);
    return !*rest;
}

bool s3_reply_is_unpacked(const struct http_reply *reply)
{
    if (!http_succeeded(reply) || http_header(reply, "content-encoding"))
        return false;
    return g_strcmp0(http_header(reply, "x-goog-stored-content-encoding"), "gzip") == 0 ||
           (!http_header(reply, "content-length") && !http_header(reply, "content-range"));
}

struct error *s3_describe(const struct http_reply *reply, struct store_item *item,
                          struct http_extent *extent)
{
    struct http_reply head = *reply;
    if (http_header(reply, "content-range")) /* rclone sends it with 200 */
        head.status = 206;
    if (!http_extent(&head, extent))
        return error_new(ERROR_PROTOCOL, "the server does not tell the object's size");
    *item = (struct store_item){.type = STORE_FILE, .size = extent->total};
    const char *mtime =
        http_header(reply, "x-amz-meta-mtime") ?: http_header(reply, "x-goog-meta-mtime");
    if (!mtime || !s3_parse_mtime(mtime, &item->mtime))
        item->mtime = http_time(http_header(reply, "last-modified"));
    if (g_strcmp0(http_header(reply, "etag"), "\"\"") == 0)
        return error_new(ERROR_PROTOCOL, "the server's ETags are empty, so changes cannot be seen: "
                                         "if it is rclone, give it --etag-hash auto");
    return etag_parse(http_header(reply, "etag"), &item->stamp);
}
