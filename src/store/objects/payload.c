#include "store/objects/payload.h"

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

struct error *payload_hash(const struct store *store, const struct store_source *body,
                           bool with_md5, struct payload *payload)
{
    *payload = (struct payload){.sha256 = {SHA256_OF_NOTHING}};
    if (body && body->sha256)
        g_strlcpy(payload->sha256.hex, body->sha256, sizeof payload->sha256.hex);
    if (!body || (!with_md5 && (body->sha256 || !body->size)))
        return NULL;
    EVP_MD_CTX *md5 = with_md5 ? md5_begin() : NULL;
    struct error *error = store_source_hash(store, body, md5, &payload->sha256);
    if (md5)
        md5_end(md5, payload->md5);
    if (error || !body->sha256 || g_str_equal(body->sha256, payload->sha256.hex))
        return error;
    return error_new(ERROR_DAMAGED, "the upload has sha256:%s where sha256:%s is expected",
                     payload->sha256.hex, body->sha256);
}
