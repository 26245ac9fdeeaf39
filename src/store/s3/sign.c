#include "store/s3/sign.h"

#include <openssl/core_names.h>
#include <string.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/scope.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define MAC_SIZE 32

static EVP_MAC_CTX *blank_hmac;

/* Looking the algorithms up costs more than the five short HMACs of a signature. */
static void prepare_hmac(void)
{
    EVP_MAC *algorithm = EVP_MAC_fetch(NULL, "HMAC", NULL);
    OSSL_PARAM settings[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
                             OSSL_PARAM_END};
    if (!algorithm || !(blank_hmac = EVP_MAC_CTX_new(algorithm)) ||
        !EVP_MAC_init(blank_hmac, (const unsigned char *)"", 0, settings))
        g_error("OpenSSL has no HMAC-SHA256");
    EVP_MAC_free(algorithm);
}

/* Each message is signed with the result for the one before it. */
static struct sha256 chain_hmac(const char *first_key, const char *const *messages)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_hmac);
    EVP_MAC_CTX *state = EVP_MAC_CTX_dup(blank_hmac);
    unsigned char mac[MAC_SIZE];
    const unsigned char *key = (const unsigned char *)first_key;
    for (size_t size = strlen(first_key); *messages; messages++, key = mac)
        if (!state || !EVP_MAC_init(state, key, size, NULL) ||
            !EVP_MAC_update(state, (const unsigned char *)*messages, strlen(*messages)) ||
            !EVP_MAC_final(state, mac, &size, sizeof mac))
            g_error("OpenSSL failed to sign");
    EVP_MAC_CTX_free(state);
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
        const char *after_colon = strchr(header, ':') + 1;
        for (const char *at = header; *at; at++)
            if (*at != ' ' || (at != after_colon && at[-1] != ' '))
                g_string_append_c(text, *at);
        g_string_append_c(text, '\n');
    }
    g_string_append_printf(text, "\n%s\n%s", names->str, request->payload_sha256);
    return sha256_of(text->str, text->len);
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

    g_autoptr(GString) names = g_string_sized_new(128);
    struct sha256 hash = hash_request(request, headers, names);
    g_autofree char *scope = g_strconcat(day, "/", request->region, "/s3/aws4_request", NULL);
    g_autofree char *text = g_strjoin("\n", ALGORITHM, moment, scope, hash.hex, NULL);
    g_autofree char *key = g_strconcat("AWS4", credentials->secret, NULL);
    struct sha256 signature =
        chain_hmac(key, (const char *[]){day, request->region, "s3", "aws4_request", text, NULL});
    g_ptr_array_add(headers,
                    g_strconcat("authorization: " ALGORITHM " Credential=", credentials->key_id,
                                "/", scope, ",SignedHeaders=", names->str,
                                ",Signature=", signature.hex, NULL));
}
