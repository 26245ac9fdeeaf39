#include "store/azure/call.h"

#include "base/clock.h"
#include "base/scope.h"
#include "store/azure/sign.h"

#define MAX_CORRECTIONS 2 /* the clock and the credentials */
/* Well above the 15 minutes by which the clock may be wrong without any refusal. */
#define SOURCE_URL_LASTS (3600 * SECOND)

void azure_call_clear(struct azure_call *call)
{
    g_clear_pointer(&call->headers, g_ptr_array_unref);
    if (call->query)
        g_string_free(call->query, TRUE);
    http_reply_clear(&call->reply);
    xml_free(call->document);
}

void azure_call_expect(struct azure_call *call, const struct store_item *expect)
{
    if (expect && expect->type == STORE_NOTHING)
        request_header(&call->headers, "if-none-match: *");
    else if (expect)
        request_header(&call->headers, "if-match: \"%s\"", expect->stamp.text);
}

bool azure_call_ended_with(const struct azure_call *call, const char *code)
{
    return g_str_equal(azure_reply_code(&call->reply, call->document), code);
}

static azure_credentials *current_credentials(struct azure_store *azure)
{
    LOCKED(&azure->lock);
    return g_atomic_rc_box_acquire(azure->credentials);
}

/* Lets the server itself read a blob for a while. It is a secret. */
static char *source_url(const struct azure_address *address, const azure_credentials *credentials,
                        const char *key, int64_t now)
{
    g_autofree char *own = credentials->key ? azure_sas_for_reading(address, credentials->key, key,
                                                                    now + SOURCE_URL_LASTS)
                                            : NULL;
    return azure_url(address, key, NULL, own ?: credentials->sas);
}

size_t azure_source_url_length(struct azure_store *azure, const char *key)
{
    g_autoptr(azure_credentials) credentials = current_credentials(azure);
    g_autofree char *url = source_url(&azure->address, credentials, key, clock_wall());
    return strlen(url);
}

/* The names of days and months must not follow the locale. */
static char *date_header(int64_t time)
{
    struct tm parts;
    gmtime_r(&(time_t){time / SECOND}, &parts);
    return g_strdup_printf("x-ms-date: %.3s, %02d %.3s %d %02d:%02d:%02d GMT",
                           &"SunMonTueWedThuFriSat"[3 * (size_t)parts.tm_wday], parts.tm_mday,
                           &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * (size_t)parts.tm_mon],
                           parts.tm_year + 1900, parts.tm_hour, parts.tm_min, parts.tm_sec);
}

static struct error *send_once(struct azure_store *azure, struct azure_call *call,
                               const azure_credentials *credentials, int64_t clock_offset)
{
    const struct azure_address *address = &azure->address;
    const char *query = call->query ? call->query->str : NULL;
    g_autofree char *path = azure_path(address, call->key);
    g_autofree char *url = azure_url(address, call->key, query, credentials->sas);
    g_autoptr(GPtrArray) headers = request_copy_headers(call->headers);
    g_ptr_array_add(headers, g_strdup("x-ms-version: " AZURE_VERSION));
    int64_t now = clock_wall() + clock_offset;
    g_ptr_array_add(headers, date_header(now));
    /* Made anew each time, since a stale one would pass for a firewall. */
    g_autofree char *source =
        call->source ? source_url(address, credentials, call->source, now) : NULL;
    if (source)
        g_ptr_array_add(headers, g_strconcat("x-ms-copy-source: ", source, NULL));
    struct azure_signing signing = {call->method, path, query, headers,
                                    call->body ? call->body->size : 0};
    if (credentials->key)
        g_ptr_array_add(headers, azure_authorization(address->account, credentials->key, &signing));

    /* A SAS is a password, which no proxy may carry off this machine. */
    struct http_request request = {.method = call->method,
                                   .url = url,
                                   .headers = headers,
                                   .body = call->body,
                                   .download = call->download,
                                   .login = &(struct address){.host = address->endpoint.host},
                                   .anonymous = true,
                                   .extra_patience = MIN(call->server_work, 5 * GIB) /
                                                     SLOWEST_COPY_PER_SECOND * SECOND};
    azure->store.requests[call->kind]++;
    g_clear_pointer(&call->document, xml_free);
    TRY(http_perform(azure->links, &request, &call->reply));
    call->document = xml_parse(call->reply.body->str, call->reply.body->len);
    return NULL;
}

/* So a key can be rotated, or a SAS replaced, under a running mount. A pipe would hang. */
static bool read_credentials_again(struct azure_store *azure, const azure_credentials *used)
{
    g_autoptr(azure_credentials) fresh = NULL;
    if (azure->password_file && g_file_test(azure->password_file, G_FILE_TEST_IS_REGULAR))
        error_free(azure_credentials_find(azure->password_file, azure->address.account, &fresh,
                                          &(const char *){NULL}));
    if (!fresh || azure_credentials_equal(fresh, used))
        return false;
    LOCKED(&azure->lock);
    azure_credentials_release(azure->credentials);
    azure->credentials = g_steal_pointer(&fresh);
    return true;
}

static struct error *send_until_accepted(struct azure_store *azure, struct azure_call *call)
{
    bool repeated = false;
    for (unsigned corrections = 0;; corrections++) {
        g_autoptr(azure_credentials) credentials = current_credentials(azure);
        int64_t clock_offset = azure->clock_offset;
        TRY(send_once(azure, call, credentials, clock_offset));
        repeated = call->reply.repeated |= repeated;
        if (call->reply.status != 403 || corrections == MAX_CORRECTIONS ||
            !(request_correct_clock(&call->reply, clock_offset, &azure->clock_offset) ||
              read_credentials_again(azure, credentials)))
            return NULL;
    }
}

/* What waits for a new SAS in the file should go on by itself. */
static struct error *name_credentials(struct azure_store *azure, struct error *error)
{
    if (!error_is(error, ERROR_DENIED))
        return error;
    g_autoptr(azure_credentials) credentials = current_credentials(azure);
    if (!azure_credentials_have_expired(credentials, clock_wall() + azure->clock_offset))
        return error_wrap(error, "with the %s from %s", credentials->key ? "key" : "SAS",
                          azure->origin);
    error_reword(error, "the SAS in %s has expired: put a new one there%s", azure->origin,
                 azure->password_file ? "" : ", and mount again");
    return azure->password_file ? error_reclassify(error, ERROR_RETRYABLE) : error;
}

/* What answers after an outage may be another server. */
static struct error *watch_for_outage(struct azure_store *azure, struct error *error)
{
    if (error_is(error, ERROR_RETRYABLE) && !error_is(error, ERROR_BUSY)) {
        store_doubt(&azure->store, ~0U);
        azure->md5_was_tried = false;
    }
    return error;
}

struct error *azure_perform(struct azure_store *azure, struct azure_call *call)
{
    struct error *error = call->key ? azure_check_key(&azure->address, call->key) : NULL;
    if (!error)
        TRY(watch_for_outage(azure, send_until_accepted(azure, call)));
    if (!error && !http_succeeded(&call->reply))
        error = name_credentials(
            azure, watch_for_outage(azure, azure_reply_error(&call->reply, call->document)));
    if (call->body && call->reply.repeated &&
        (error_is(error, ERROR_CONFLICT) || error_is(error, ERROR_ABSENT)))
        error = error_wrap(error_recode(error, ERROR_RETRYABLE),
                           "sent twice, and the first may have taken effect");
    return call->key ? error_wrap(error, "%s %s", call->method, call->key) : error;
}
