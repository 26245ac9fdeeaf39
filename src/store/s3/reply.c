#include "store/s3/reply.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/clock.h"

#define CHECK_KEY "check AWS_ACCESS_KEY_ID or the profile"
#define CHECK_TOKEN "renew AWS_SESSION_TOKEN or the profile"

struct meaning {
    const char *code;
    enum error_kind kind;
    int errnum;
    const char *advice;
};

static const struct meaning meanings[] = {
    {"NoSuchKey", ERROR_ABSENT, ENOENT, NULL},
    {"NoSuchUpload", ERROR_ABSENT, ENOENT, NULL},
    {"InvalidPart", ERROR_ABSENT, ENOENT, NULL},
    {"NoSuchBucket", ERROR_PERMANENT, ENXIO, "create the bucket or correct its name"},
    {"PreconditionFailed", ERROR_CONFLICT, EEXIST, NULL},
    {"InvalidAccessKeyId", ERROR_PERMANENT, EACCES, CHECK_KEY},
    {"SignatureDoesNotMatch", ERROR_PERMANENT, EACCES,
     "check AWS_SECRET_ACCESS_KEY or the profile"},
    {"ExpiredToken", ERROR_PERMANENT, EACCES, CHECK_TOKEN},
    {"InvalidToken", ERROR_PERMANENT, EACCES, CHECK_TOKEN},
    {"InvalidTokenId", ERROR_PERMANENT, EACCES, CHECK_TOKEN},
    {"TokenRefreshRequired", ERROR_PERMANENT, EACCES, CHECK_TOKEN},
    {"InvalidStorageClass", ERROR_PERMANENT, EINVAL, "correct storage_class="},
    {"AccessDenied", ERROR_PERMANENT, EACCES, "check the keys and their rights"},
    {"InvalidObjectState", ERROR_PERMANENT, EIO, "restore the object from its archive"},
    {"NotImplemented", ERROR_PERMANENT, ENOTSUP, NULL},
    {"EntityTooLarge", ERROR_PERMANENT, EFBIG, NULL},
    {"XAmzContentSHA256Mismatch", ERROR_DAMAGED, EIO, NULL},
    {"BadDigest", ERROR_DAMAGED, EIO, NULL},
    {"InvalidDigest", ERROR_DAMAGED, EIO, NULL},
    {"QuotaExceeded", ERROR_PERMANENT, ENOSPC, NULL},
    {"InsufficientStorage", ERROR_PERMANENT, ENOSPC, NULL},
    {"XMinioStorageFull", ERROR_PERMANENT, ENOSPC, NULL},
    {"XMinioAdminBucketQuotaExceeded", ERROR_PERMANENT, ENOSPC, NULL},
    {"BucketNotEmpty", ERROR_PERMANENT, EIO, NULL},
    {"XMinioObjectExistsAsDirectory", ERROR_PERMANENT, EISDIR, NULL},
    {"ConditionalRequestConflict", ERROR_RETRYABLE, EAGAIN, NULL},
    {"OperationAborted", ERROR_RETRYABLE, EAGAIN, NULL},
    {"SlowDown", ERROR_RETRYABLE, EAGAIN, NULL},
    {"ServiceUnavailable", ERROR_RETRYABLE, EAGAIN, NULL},
    {"InternalError", ERROR_RETRYABLE, EIO, NULL},
    {"IncompleteBody", ERROR_RETRYABLE, EIO, NULL},
    {"RequestTimeout", ERROR_RETRYABLE, ETIMEDOUT, NULL},
    {"RequestTimeTooSkewed", ERROR_RETRYABLE, EIO, "set this machine's clock"},
};

/* A bare 404 may come from any web server, so it is not "absent". */
static struct meaning meaning_of_status(int status)
{
    switch (status) {
    case 401:
    case 403:
        return (struct meaning){.kind = ERROR_PERMANENT, .errnum = EACCES};
    case 412:
        return (struct meaning){.kind = ERROR_CONFLICT, .errnum = EEXIST};
    case 501:
        return (struct meaning){.kind = ERROR_PERMANENT, .errnum = ENOTSUP};
    case 507:
        return (struct meaning){.kind = ERROR_PERMANENT, .errnum = ENOSPC};
    }
    bool passing = status == 408 || status == 409 || status == 429 || status / 100 == 5 ||
                   status / 100 == 2 || status == 307;
    return (struct meaning){.kind = passing ? ERROR_RETRYABLE : ERROR_PERMANENT, .errnum = EIO};
}

static struct meaning meaning_of(int status, const char *code, const char *message)
{
    /* Garage and Backblaze B2 report a spent quota as AccessDenied. */
    if (status == 403 &&
        (strcasestr(message, "quota is reached") || strcasestr(message, "storage cap exceeded")))
        return (struct meaning){.kind = ERROR_PERMANENT, .errnum = ENOSPC};
    for (size_t i = 0; i < G_N_ELEMENTS(meanings); i++)
        if (g_str_equal(code, meanings[i].code) &&
            (meanings[i].kind != ERROR_ABSENT || status != 403))
            return meanings[i];
    return meaning_of_status(status);
}

struct error *s3_reply_error(int status, const xml *document)
{
    const xml *element = xml_is(document, "Error") ? document : NULL;
    const char *code = xml_text(element, "Code"), *message = xml_text(element, "Message");
    struct meaning meaning = meaning_of(status, code, message);
    if (!*code)
        return error_new(meaning.kind, meaning.errnum, "HTTP status %d%s", status,
                         meaning.errnum == EIO && meaning.kind == ERROR_PERMANENT
                             ? ", and no S3 error in the reply: check the endpoint"
                             : "");
    g_autofree char *both = g_strconcat(code, *message ? ": " : "", message, NULL);
    g_autofree char *words = link_quote(both);
    if (meaning.advice)
        return error_new(meaning.kind, meaning.errnum, "%s (%s)", words, meaning.advice);
    return error_new(meaning.kind, meaning.errnum, "%s", words);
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

struct error *s3_parse_stamp(const char *etag, struct stamp *stamp)
{
    etag = etag ? etag + (g_str_has_prefix(etag, "W/") ? 2 : 0) : "";
    etag += *etag == '"';
    size_t length = 0;
    while (g_ascii_isgraph(etag[length]) && etag[length] != '"')
        length++;
    if (!length || length >= sizeof stamp->text || etag[length - 1] == '*' ||
        (etag[length] && !g_str_equal(etag + length, "\"")))
        return error_new(ERROR_PERMANENT, EPROTO, "the server's reply has no usable ETag");
    *stamp = (struct stamp){0};
    memcpy(stamp->text, etag, length);
    return NULL;
}

int64_t s3_parse_time(const char *text)
{
    struct tm fields = {0};
    if (!strptime(text, "%Y-%m-%dT%H:%M:%S", &fields))
        return 0;
    /* Last-Modified has no fraction, and a listing should agree with it. */
    return clock_from_timespec((struct timespec){.tv_sec = timegm(&fields)});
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

struct error *s3_describe(const struct http_reply *reply, struct store_item *item,
                          struct http_extent *extent)
{
    if (!http_extent(reply, extent))
        return error_new(ERROR_PERMANENT, EPROTO, "the server does not tell the object's size");
    *item = (struct store_item){.type = STORE_FILE, .size = extent->total};
    const char *mtime = http_header(reply, "x-amz-meta-mtime");
    if (!mtime || !s3_parse_mtime(mtime, &item->mtime))
        item->mtime = http_header_time(reply, "last-modified");
    return s3_parse_stamp(http_header(reply, "etag"), &item->stamp);
}
