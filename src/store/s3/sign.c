#include "store/s3/sign.h"

#include <openssl/core_names.h>
#include <string.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/scope.h"

#define ALGORITHM "AWS4-HMAC-SHA256"
#define MAC_SIZE 32

static EVP_MAC_CTX *blank_hmac;

/* Looking the algorithms up costs more than a short HMAC. */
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

struct mac {
    unsigned char bytes[MAC_SIZE];
};

/* Each message is signed with the result for the one before it. */
static struct mac chain_hmac(const void *key, size_t size, const char *const *messages)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_hmac);
    EVP_MAC_CTX *state = EVP_MAC_CTX_dup(blank_hmac);
    struct mac mac;
    for (; *messages; messages++, key = mac.bytes)
        if (!state || !EVP_MAC_init(state, key, size, NULL) ||
            !EVP_MAC_update(state, (const unsigned char *)*messages, strlen(*messages)) ||
            !EVP_MAC_final(state, mac.bytes, &size, MAC_SIZE))
            g_error("OpenSSL failed to sign");
    EVP_MAC_CTX_free(state);
    return mac;
}

/* Four of a signature's five HMACs are the same all day, so each thread keeps their result. */
static struct mac signing_key(const char *secret, const char *day, const char *region)
{
    static _Thread_local struct {
        char inputs[256]; /* longer ones are cut, and so never match */
        struct mac key;
    } last;
    g_autofree char *inputs = g_strconcat(day, "/", region, "/", secret, NULL);
    if (!g_str_equal(inputs, last.inputs) || strlen(inputs) == sizeof last.inputs - 1) {
        g_autofree char *first = g_strconcat("AWS4", secret, NULL);
        last.key = chain_hmac(first, strlen(first),
                              (const char *[]){day, region, "s3", "aws4_request", NULL});
        g_strlcpy(last.inputs, inputs, sizeof last.inputs);
    }
    return last.key;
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
    struct mac key = signing_key(credentials->secret, day, request->region);
    struct sha256 signature;
    struct mac mac = chain_hmac(key.bytes, MAC_SIZE, (const char *[]){text, NULL});
    hex_encode(signature.hex, mac.bytes, MAC_SIZE);
    g_ptr_array_add(headers,
                    g_strconcat("authorization: " ALGORITHM " Credential=", credentials->key_id,
                                "/", scope, ",SignedHeaders=", names->str,
                                ",Signature=", signature.hex, NULL));
}
