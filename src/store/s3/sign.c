#include "store/s3/sign.h"

#include <string.h>

#include "base/clock.h"
#include "base/scope.h"
#include "store/back_end.h"

/* Each message is signed with the result for the one before it. */
static struct sha256 chain_hmac(const char *secret, const char *const *messages)
{
    guint8 mac[32];
    gsize size = strlen(secret);
    for (const guint8 *key = (const guint8 *)secret; *messages; messages++, key = mac) {
        g_autoptr(GHmac) state = g_hmac_new(G_CHECKSUM_SHA256, key, size);
        g_hmac_update(state, (const guint8 *)*messages, -1);
        size = sizeof mac;
        g_hmac_get_digest(state, mac, &size);
    }
    struct sha256 result;
    hex_encode(result.hex, mac, sizeof mac);
    return result;
}

/* A name sorts before every longer name that starts with it, although "-" is less than ":". */
static int by_name(const void *left, const void *right)
{
    const char *a = *(char *const *)left, *b = *(char *const *)right;
    size_t a_length = strcspn(a, ":"), b_length = strcspn(b, ":");
    int order = memcmp(a, b, MIN(a_length, b_length));
    return order ? order : (int)a_length - (int)b_length;
}

static struct sha256 hash_request(const struct s3_signing *request, GPtrArray *headers,
                                  GString *names)
{
    g_autoptr(GString) text = g_string_sized_new(1024);
    g_string_append_printf(text, "%s\n%s\n%s\n", request->method, request->path, request->query);
    g_ptr_array_sort(headers, by_name);
    FOR_EACH(const char, header, headers) {
        g_string_append_len(g_string_append(names, names->len ? ";" : ""), header,
                            (gssize)strcspn(header, ":"));
        const char *value = strchr(header, ':') + 1;
        g_string_append_len(text, header, value - header);
        /* Spaces go from the start of the value, and each run of them within it becomes one. */
        while (*(value += strspn(value, " "))) {
            size_t length = strcspn(value, " ");
            length += value[length] == ' ';
            g_string_append_len(text, value, (gssize)length);
            value += length;
        }
        g_string_append_c(text, '\n');
    }
    g_string_append_printf(text, "\n%s\n%s", names->str, request->payload_sha256);
    return sha256_of(text->str, text->len);
}

struct variant {
    const char *name, *service, *request_type;
};

static void rename_for_google(GPtrArray *headers)
{
    for (unsigned i = 0; i < headers->len; i++) {
        char *header = headers->pdata[i];
        if (!g_str_has_prefix(header, "x-amz-"))
            continue;
        headers->pdata[i] = g_strconcat("x-goog-", header + strlen("x-amz-"), NULL);
        g_free(header);
    }
}

void s3_sign(const struct s3_credentials *credentials, const struct s3_signing *request,
             GPtrArray *headers)
{
    char moment[32], day[sizeof "YYYYMMDD"];
    struct tm fields;
    time_t seconds = request->time / SECOND;
    strftime(moment, sizeof moment, "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &fields));
    g_strlcpy(day, moment, sizeof day);
    g_ptr_array_add(headers, g_strconcat("host: ", request->host, NULL));
    g_ptr_array_add(headers, g_strconcat("x-amz-date: ", moment, NULL));
    g_ptr_array_add(headers, g_strconcat("x-amz-content-sha256: ", request->payload_sha256, NULL));
    if (credentials->session_token)
        g_ptr_array_add(headers,
                        g_strconcat("x-amz-security-token: ", credentials->session_token, NULL));
    if (request->for_google)
        rename_for_google(headers);

    struct variant variant = request->for_google
                                 ? (struct variant){"GOOG4", "storage", "goog4_request"}
                                 : (struct variant){"AWS4", "s3", "aws4_request"};
    g_autoptr(GString) names = g_string_sized_new(128);
    struct sha256 hash = hash_request(request, headers, names);
    g_autofree char *algorithm = g_strconcat(variant.name, "-HMAC-SHA256", NULL);
    g_autofree char *scope =
        g_strjoin("/", day, request->region, variant.service, variant.request_type, NULL);
    g_autofree char *text = g_strjoin("\n", algorithm, moment, scope, hash.hex, NULL);
    g_autofree char *secret = g_strconcat(variant.name, credentials->secret, NULL);
    struct sha256 signature =
        chain_hmac(secret, (const char *[]){day, request->region, variant.service,
                                            variant.request_type, text, NULL});
    g_ptr_array_add(
        headers, g_strdup_printf("authorization: %s Credential=%s/%s,SignedHeaders=%s,Signature=%s",
                                 algorithm, credentials->key_id, scope, names->str, signature.hex));
}
