#include "store/curl/tls.h"

#include <errno.h>
#include <string.h>

#include "base/io.h"

static struct error *check_ca_file(const char *path)
{
    g_autofree char *text = NULL;
    struct error *error = io_read_typed(path, &text);
    if (error) {
        error->kind = ERROR_USAGE;
        return error_wrap(error, "ca_file");
    }
    if (strstr(text, "CERTIFICATE-----"))
        return NULL;
    return error_new(ERROR_USAGE, EINVAL,
                     "ca_file: %s holds no certificate in PEM form: convert it with `openssl x509`",
                     path);
}

struct error *tls_check_config(const struct store_config *config)
{
    const char *version = config->tls_max;
    if (version && !g_str_equal(version, "1.2") && !g_str_equal(version, "1.3"))
        return error_new(ERROR_USAGE, EINVAL, "tls_max=%.64s is not valid: expected 1.3 or 1.2",
                         version);
    return config->ca_file ? check_ca_file(config->ca_file) : NULL;
}

struct tls tls_from_config(const struct store_config *config)
{
    return (struct tls){.ca_file = g_strdup(config->ca_file),
                        .only_1_2 = g_strcmp0(config->tls_max, "1.2") == 0};
}

void tls_apply(const struct tls *tls, CURL *easy)
{
    long newest = tls->only_1_2 ? CURL_SSLVERSION_MAX_TLSv1_2 : CURL_SSLVERSION_MAX_DEFAULT;
    curl_easy_setopt(easy, CURLOPT_SSLVERSION, CURL_SSLVERSION_TLSv1_2 | newest);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 1L);
    curl_easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 2L);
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
        return "use the host name that the certificate is for, and name a private authority or a "
               "self-signed certificate with -o ca_file=FILE";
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
