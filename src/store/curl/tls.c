#include "store/curl/tls.h"

#include <openssl/pem.h>
#include <string.h>

#include "base/io.h"

static struct error *check_ca_file(const char *path)
{
    g_autofree char *text = NULL;
    TRY(error_wrap(error_recode(io_read_typed(path, &text), ERROR_USAGE), "ca_file"));
    if (strstr(text, "CERTIFICATE-----"))
        return NULL;
    return error_new(ERROR_USAGE,
                     "ca_file: %s holds no certificate in PEM form: convert it with `openssl x509`",
                     path);
}

/* As CURLOPT_PINNEDPUBLICKEY takes it; NULL if the file holds no certificate. */
static char *read_pin(const char *path)
{
    g_autofree char *text = NULL;
    error_free(io_read_typed(path, &text));
    BIO *input = BIO_new_mem_buf(text ?: "", -1);
    X509 *certificate = PEM_read_bio_X509(input, NULL, NULL, NULL);
    unsigned char *key = NULL, hash[EVP_MAX_MD_SIZE];
    int size = certificate ? i2d_X509_PUBKEY(X509_get_X509_PUBKEY(certificate), &key) : 0;
    size_t length = 0;
    bool hashed = size > 0 && EVP_Q_digest(NULL, "SHA256", NULL, key, size, hash, &length);
    OPENSSL_free(key);
    X509_free(certificate);
    BIO_free(input);
    g_autofree char *digits = g_base64_encode(hash, length);
    return hashed ? g_strconcat("sha256//", digits, NULL) : NULL;
}

static struct error *check_pin_file(const struct store_config *config)
{
    if (config->ca_file)
        return error_new(ERROR_USAGE, "give either ca_file or pin_file, not both");
    g_autofree char *pin = read_pin(config->pin_file);
    return pin ? NULL
               : error_new(ERROR_USAGE,
                           "pin_file: %s must be a readable file with the server's certificate in "
                           "PEM form",
                           config->pin_file);
}

struct error *tls_check_config(const struct store_config *config)
{
    const char *version = config->tls_max;
    if (version && !g_str_equal(version, "1.2") && !g_str_equal(version, "1.3"))
        return error_new(ERROR_USAGE, "tls_max=%.64s is not valid: expected 1.3 or 1.2", version);
    if (config->pin_file)
        return check_pin_file(config);
    return config->ca_file ? check_ca_file(config->ca_file) : NULL;
}

struct tls tls_from_config(const struct store_config *config)
{
    return (struct tls){.ca_file = g_strdup(config->ca_file),
                        .pin = config->pin_file ? read_pin(config->pin_file) : NULL,
                        .only_1_2 = g_strcmp0(config->tls_max, "1.2") == 0};
}

void tls_clear(struct tls *tls)
{
    g_free(tls->ca_file);
    g_free(tls->pin);
}

void tls_apply(const struct tls *tls, CURL *easy)
{
    long newest = tls->only_1_2 ? CURL_SSLVERSION_MAX_TLSv1_2 : CURL_SSLVERSION_MAX_DEFAULT;
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, CURL_SSLVERSION_TLSv1_2 | newest);
    bool pinned = tls->pin && curl_easy_setopt(easy, CURLOPT_PINNEDPUBLICKEY, tls->pin) == CURLE_OK;
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, pinned ? 0L : 1L);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, pinned ? 0L : 2L);
    char *system_bundle = NULL;
    curl_easy_getinfo(easy, CURLINFO_CAINFO, &system_bundle);
    if (tls->ca_file)
        curl_easy_setopt(easy, CURLOPT_CAINFO, tls->ca_file);
    /* With a directory beside the bundle, libcurl parses the bundle anew for each connection. */
    if (tls->ca_file || system_bundle)
        curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
}

const char *tls_remedy(CURLcode result, const char *detail)
{
    if (result == CURLE_PEER_FAILED_VERIFICATION)
        return "use the host name that the certificate is for, and name its authority with -o "
               "ca_file=FILE; or trust that very certificate with -o pin_file=FILE";
    if (result == CURLE_SSL_PINNEDPUBKEYNOTMATCH)
        return "if the server has been given a new certificate, put that into pin_file";
    if (result == CURLE_SSL_CACERT_BADFILE)
        return "name a file of certificates in PEM form with -o ca_file=FILE";
    if (result != CURLE_SSL_CONNECT_ERROR)
        return NULL;
    /* A handshake also fails when the connection is cut, which is worth another try. */
    if (strstr(detail, "wrong version number"))
        return "this port does not start with TLS: check the scheme and the port";
    if (strstr(detail, "protocol version") || strstr(detail, "unsupported protocol"))
        return "the server must speak TLS 1.2 or 1.3, within tls_max=";
    return NULL;
}
