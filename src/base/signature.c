#include "base/signature.h"

#include <openssl/crypto.h>
#include <openssl/pem.h>
#include <string.h>

#include "base/io.h"

#define SIGNATURE_SIZE 64

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

/* The empty passphrase keeps OpenSSL from asking on the terminal. */
static EVP_PKEY *parse(const char *text, bool secret)
{
    g_autoptr(BIO) input = BIO_new_mem_buf(text, -1);
    return (secret ? PEM_read_bio_PrivateKey : PEM_read_bio_PUBKEY)(input, NULL, NULL, "");
}

struct error *key_load(const char *path, bool to_sign, EVP_PKEY **result)
{
    g_autofree char *text = NULL;
    TRY(error_wrap(io_read_typed(path, &text), "read the key"));
    g_autoptr(EVP_PKEY) key = parse(text, true);
    if (!key && !to_sign)
        key = parse(text, false);
    OPENSSL_cleanse(text, strlen(text));
    if (!key || !EVP_PKEY_is_a(key, "ED25519"))
        return error_new(ERROR_USAGE,
                         "%s holds no %sEd25519 key in PEM form without a passphrase: make one "
                         "with `openssl genpkey -algorithm ed25519`",
                         path, to_sign ? "private " : "");
    *result = g_steal_pointer(&key);
    return NULL;
}

GBytes *key_to_bytes(EVP_PKEY *key)
{
    unsigned char bytes[32];
    size_t size = sizeof bytes;
    return g_bytes_new(bytes, EVP_PKEY_get_raw_public_key(key, bytes, &size) == 1 ? size : 0);
}

EVP_PKEY *key_from_bytes(GBytes *bytes)
{
    return EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, g_bytes_get_data(bytes, NULL),
                                       g_bytes_get_size(bytes));
}

GBytes *signature_make(EVP_PKEY *key, const struct sha256 *hash)
{
    g_autoptr(EVP_MD_CTX) state = EVP_MD_CTX_new();
    unsigned char signature[SIGNATURE_SIZE];
    size_t size = sizeof signature;
    if (EVP_DigestSignInit(state, NULL, NULL, NULL, key) != 1 ||
        EVP_DigestSign(state, signature, &size, (const void *)hash->hex, strlen(hash->hex)) != 1)
        g_error("OpenSSL cannot sign with Ed25519");
    return g_bytes_new(signature, size);
}

bool signature_holds(EVP_PKEY *key, const struct sha256 *hash, GBytes *signature)
{
    g_autoptr(EVP_MD_CTX) state = EVP_MD_CTX_new();
    return g_bytes_get_size(signature) == SIGNATURE_SIZE &&
           EVP_DigestVerifyInit(state, NULL, NULL, NULL, key) == 1 &&
           EVP_DigestVerify(state, g_bytes_get_data(signature, NULL), SIGNATURE_SIZE,
                            (const void *)hash->hex, strlen(hash->hex)) == 1;
}
