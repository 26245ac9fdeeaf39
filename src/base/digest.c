#include "base/digest.h"

#include <glib.h>
#include <pthread.h>
#include <sys/random.h>

static EVP_MD *algorithm;

static void fetch_algorithm(void)
{
    algorithm = EVP_MD_fetch(NULL, "SHA256", NULL);
}

EVP_MD_CTX *sha256_begin(void)
{
    /* OpenSSL's implicit fetch costs more than hashing a small file. */
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fetch_algorithm);
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    if (!state || !EVP_DigestInit_ex(state, algorithm, NULL))
        g_error("OpenSSL has no SHA-256");
    return state;
}

void sha256_add(EVP_MD_CTX *state, const void *data, size_t size)
{
    EVP_DigestUpdate(state, data, size);
}

struct sha256 sha256_end(EVP_MD_CTX *state)
{
    unsigned char bytes[32];
    struct sha256 result;
    if (!state || !EVP_DigestFinal_ex(state, bytes, NULL))
        g_error("OpenSSL failed to hash");
    EVP_MD_CTX_free(state);
    hex_encode(result.hex, bytes, sizeof bytes);
    return result;
}

struct sha256 sha256_peek(const EVP_MD_CTX *state)
{
    EVP_MD_CTX *copy = EVP_MD_CTX_new();
    EVP_MD_CTX_copy_ex(copy, state);
    return sha256_end(copy);
}

struct sha256 sha256_of(const void *data, size_t size)
{
    EVP_MD_CTX *state = sha256_begin();
    sha256_add(state, data, size);
    return sha256_end(state);
}

bool sha256_parse(const char *text, struct sha256 *hash)
{
    g_autofree char *lower = g_ascii_strdown(text, -1);
    const char *hex = lower + (g_str_has_prefix(lower, "sha256:") ? strlen("sha256:") : 0);
    g_strlcpy(hash->hex, hex, sizeof hash->hex);
    return strlen(hex) == 64 && strspn(hex, "0123456789abcdef") == 64;
}

void hex_encode(char *text, const void *data, size_t size)
{
    const unsigned char *bytes = data;
    for (size_t i = 0; i < size; i++) {
        *text++ = "0123456789abcdef"[bytes[i] >> 4];
        *text++ = "0123456789abcdef"[bytes[i] & 15];
    }
    *text = '\0';
}

char *random_name(void)
{
    unsigned char bytes[8];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
        g_error("the kernel gives no random bytes");
    char *name = g_malloc(2 * sizeof bytes + 1);
    hex_encode(name, bytes, sizeof bytes);
    return name;
}
