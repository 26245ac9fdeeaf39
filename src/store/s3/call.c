#include "store/s3/call.h"

#include "base/clock.h"
#include "base/path.h"
#include "base/scope.h"
#include "store/back_end.h"

#define MAX_CORRECTIONS 4 /* the clock, the region, the keys and the checksum */
/* R2 and Google take one write a second to a key. */
#define RATE_PAUSE (1050 * MILLISECOND)
#define MAX_RATE_PAUSES 3

void s3_call_clear(struct s3_call *call)
{
    if (call->headers)
        g_ptr_array_unref(call->headers);
    if (call->query)
        g_string_free(call->query, TRUE);
    http_reply_clear(&call->reply);
    xml_free(call->document);
}

void s3_call_mtime(struct s3_call *call, int64_t mtime)
{
    g_autofree char *text = mtime ? s3_format_mtime(mtime) : NULL;
    if (text)
        request_header(&call->headers, "x-amz-meta-mtime: %s", text);
}

/* What one sending of a call is signed with. The server's reply may correct each of these. */
struct attempt {
    struct s3_region region;
    int64_t clock_offset;
    struct s3_credentials credentials;
    struct payload payload;
};

static struct error *send_signed(struct s3_store *s3, struct s3_call *call,
                                 const struct attempt *attempt)
{
    const struct s3_region *region = &attempt->region;
    g_autofree char *host = s3_host(&s3->address, region);
    g_autofree char *path = s3_path(&s3->address, call->key);
    const char *query = call->query ? call->query->str : "";
    g_autoptr(GPtrArray) headers = request_copy_headers(call->headers);
    if (*attempt->payload.md5)
        g_ptr_array_add(headers, g_strconcat("content-md5: ", attempt->payload.md5, NULL));
    struct s3_signing signing = {.method = call->method,
                                 .host = host,
                                 .path = path,
                                 .query = query,
                                 .payload_sha256 = attempt->payload.sha256.hex,
                                 .region = region->name,
                                 .time = clock_wall() + attempt->clock_offset,
                                 .for_google = call->for_google};
    s3_sign(&attempt->credentials, &signing, headers);
    if (call->accepts_gzip) /* Google rewrites this header, so it cannot be signed */
        g_ptr_array_add(headers, g_strdup("accept-encoding: gzip"));

    g_autofree char *url =
        g_strconcat(s3->address.scheme, "://", host, path, *query ? "?" : "", query, NULL);
    struct http_request request = {.method = call->method,
                                   .url = url,
                                   .headers = headers,
                                   .body = call->body,
                                   .download = call->download,
                                   .extra_patience =
                                       call->server_work / SLOWEST_COPY_PER_SECOND * SECOND};
    s3->store.requests[call->kind]++;
    g_clear_pointer(&call->document, xml_free);
    TRY(http_perform(s3->links, &request, &call->reply));
    call->document = xml_parse(call->reply.body->str, call->reply.body->len);
    s3_quirks_note_reply(s3, call);
    return NULL;
}

static bool correct_region(struct s3_store *s3, const struct s3_call *call,
                           const struct s3_region *used)
{
    struct s3_region right;
    if (!s3_region_parse(http_header(&call->reply, "x-amz-bucket-region"), &right) &&
        !s3_region_parse(xml_text(call->document, "Region"), &right))
        return false;
    LOCKED(&s3->region_lock);
    s3->region = right;
    return !g_str_equal(right.name, used->name);
}

static struct s3_region current_region(struct s3_store *s3)
{
    LOCKED(&s3->region_lock);
    return s3->region;
}

static bool correct(struct s3_store *s3, const struct s3_call *call, const struct attempt *used)
{
    int status = call->reply.status;
    if (status != 301 && status != 307 && status != 400 && status != 403)
        return false;
    bool clock_was_wrong =
        request_correct_clock(&call->reply, used->clock_offset, &s3->clock_offset);
    if (correct_region(s3, call, &used->region) || clock_was_wrong)
        return true;
    if (s3_reply_blames_keys(call->document))
        return s3_keyring_doubt(s3, &used->credentials);
    /* A bucket with Object Lock takes no upload without it. */
    return call->body && !*used->payload.md5 && !call->claimed &&
           s3_reply_demands_md5(call->document);
}

static struct error *hash_payload(struct s3_store *s3, const struct s3_call *call,
                                  struct payload *payload)
{
    bool uploads = call->kind == STORE_PUT || call->kind == STORE_OTHER_REQUEST;
    /* The SHA-256 is tried only under Amazon's name for it. */
    bool sha256_suffices = s3->quirks.sha256_suffices && !call->for_google;
    bool with_md5 =
        call->with_md5 || (!sha256_suffices && uploads && g_str_equal(call->method, "PUT"));
    if (call->claimed)
        *payload = *call->claimed;
    else if (!*payload->sha256.hex || (with_md5 && !*payload->md5))
        return payload_hash(&s3->store, call->body, with_md5, payload);
    return NULL;
}

static struct error *send_until_accepted(struct s3_store *s3, struct s3_call *call)
{
    struct attempt attempt = {0};
    bool repeated = call->reply.repeated;
    for (unsigned corrections = 0;; corrections++) {
        TRY(hash_payload(s3, call, &attempt.payload));
        AUTO_CREDENTIALS credentials = {0};
        TRY(s3_keyring_get(s3, &credentials));
        attempt.credentials = credentials;
        attempt.region = current_region(s3);
        attempt.clock_offset = s3->clock_offset;
        TRY(send_signed(s3, call, &attempt));
        repeated = call->reply.repeated |= repeated;
        if (corrections == MAX_CORRECTIONS || !correct(s3, call, &attempt))
            return NULL;
    }
}

/* The write that has used up a key's second may be an outsider's. So after the pause, a call that
 * could destroy a user's object fails, and its caller looks at the name again. */
static struct error *send_at_allowed_rate(struct s3_store *s3, struct s3_call *call)
{
    bool reads = g_str_equal(call->method, "GET") || g_str_equal(call->method, "HEAD");
    bool needs_look = call->destroys && !(call->key && path_within(call->key, STORE_META));
    for (unsigned pauses = 0;; pauses++) {
        TRY(send_until_accepted(s3, call));
        if (reads || pauses == MAX_RATE_PAUSES ||
            !s3_reply_limits_rate(call->reply.status, call->document))
            return NULL;
        TRY(store_pause(&s3->store, RATE_PAUSE));
        if (needs_look)
            return NULL;
    }
}

/* Keys that can be renewed will be, and what was refused should then go on by itself. */
static struct error *name_keys(const struct s3_store *s3, const struct s3_call *call,
                               struct error *error)
{
    if (!error_is(error, ERROR_DENIED) || !s3_keyring_origin(s3->keyring))
        return error;
    if (s3_reply_says_expired(call->document))
        error_reclassify(error, ERROR_RETRYABLE);
    return error_wrap(error, "with the keys from %s", s3_keyring_origin(s3->keyring));
}

/* Copy and complete send 200 before they start, so only their result proves success. */
static struct error *judge(const struct s3_call *call)
{
    const struct http_reply *reply = &call->reply;
    if (!http_succeeded(reply) || xml_is(call->document, "Error"))
        return s3_reply_error(reply->status, call->document);
    if (!call->result || xml_is(call->document, call->result))
        return NULL;
    return error_new(ERROR_GARBLED, "HTTP status %d, but no %s in the reply", reply->status,
                     call->result);
}

/* What answers after an outage may be another server. */
static struct error *watch_for_outage(struct s3_store *s3, const struct s3_call *call,
                                      struct error *error)
{
    if (error_is(error, ERROR_RETRYABLE) &&
        !s3_reply_limits_rate(call->reply.status, call->document) &&
        !g_str_equal(xml_text(call->document, "Code"), "SlowDown")) {
        store_doubt(&s3->store, ~0U);
        s3_quirks_doubt(&s3->quirks);
    }
    return error;
}

struct error *s3_perform(struct s3_store *s3, struct s3_call *call)
{
    struct error *error = call->key ? s3_check_key(&s3->address, call->key) : NULL;
    if (!error) {
        TRY(watch_for_outage(s3, call, send_at_allowed_rate(s3, call)));
        error = name_keys(s3, call, watch_for_outage(s3, call, judge(call)));
    }
    /* What stands in the way of a repeated write may be the first one. */
    if (call->reply.repeated && call->body &&
        (error_is(error, ERROR_CONFLICT) || error_is(error, ERROR_ABSENT)))
        error = error_wrap(error_recode(error, ERROR_RETRYABLE), "sent twice after a lost reply");
    return call->key ? error_wrap(error, "%s %s", call->method, call->key) : error;
}
