#include "store/s3/payload.h"

#include "store/back_end.h"

#define SHA256_OF_NOTHING "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

static EVP_MD_CTX *md5_begin(void)
{
    EVP_MD_CTX *state = EVP_MD_CTX_new();
    /* It guards against accidents only, so a policy that bans MD5 does not apply. */
    EVP_MD *algorithm = EVP_MD_fetch(NULL, "MD5", "-fips");
    if (!state || !algorithm || !EVP_DigestInit_ex(state, algorithm, NULL))
        g_error("OpenSSL has no MD5");
    EVP_MD_free(algorithm);
    return state;
}

static void md5_end(EVP_MD_CTX *state, char *base64)
{
    unsigned char digest[16];
    EVP_DigestFinal_ex(state, digest, NULL);
    EVP_EncodeBlock((unsigned char *)base64, digest, sizeof digest);
    EVP_MD_CTX_free(state);
}

struct hashes {
    EVP_MD_CTX *sha256, *md5;
};

static struct error *add_to_both(void *context, const void *data, size_t size)
{
    const struct hashes *hashes = context;
    if (hashes->md5)
        EVP_DigestUpdate(hashes->md5, data, size);
    return store_add_to_hash(hashes->sha256, data, size);
}

struct error *s3_payload_hash(const struct store *store, const struct store_source *body,
                              bool with_md5, struct s3_payload *payload)
{
    *payload = (struct s3_payload){.sha256 = {SHA256_OF_NOTHING}};
    if (body && body->sha256)
        g_strlcpy(payload->sha256.hex, body->sha256, sizeof payload->sha256.hex);
    if (!body || (!with_md5 && (body->sha256 || !body->size)))
        return NULL;
    struct hashes hashes = {sha256_begin(), with_md5 ? md5_begin() : NULL};
    struct error *error =
        store_source_peek(store, body, &(struct store_sink){add_to_both, &hashes});
    payload->sha256 = sha256_end(hashes.sha256);
    if (with_md5)
        md5_end(hashes.md5, payload->md5);
    if (error || !body->sha256 || g_str_equal(body->sha256, payload->sha256.hex))
        return error;
    return error_new(ERROR_DAMAGED, "the upload has sha256:%s where sha256:%s is expected",
                     payload->sha256.hex, body->sha256);
}
