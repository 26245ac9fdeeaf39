#include "store/azure/sign.h"

#include <inttypes.h>

#include "base/scope.h"

static char *signature_of(const char *account_key, const char *text)
{
    guint8 mac[32];
    gsize key_size, size = sizeof mac;
    g_autofree guchar *key = g_base64_decode(account_key, &key_size);
    g_autoptr(GHmac) state = g_hmac_new(G_CHECKSUM_SHA256, key, key_size);
    g_hmac_update(state, (const guchar *)text, -1);
    g_hmac_get_digest(state, mac, &size);
    return g_base64_encode(mac, size);
}

static const char *value_of(const char *header)
{
    const char *value = strchr(header, ':') + 1;
    return value + strspn(value, " \t");
}

static void add_value(GString *text, const GPtrArray *headers, const char *name)
{
    FOR_EACH(const char, header, headers)
        if (g_str_has_prefix(header, name) && header[strlen(name)] == ':')
            g_string_append(text, value_of(header));
    g_string_append_c(text, '\n');
}

static int weight_of(char letter)
{
    return letter == ':' ? 0 : letter == '_' ? 1 : (unsigned char)letter;
}

/* The service sorts as .NET does for English: it skips hyphens, and has "_" before the digits. */
static int compare_headers(const void *first, const void *second)
{
    const char *a = *(const char *const *)first, *b = *(const char *const *)second;
    for (;; a++, b++) {
        a += strspn(a, "-");
        b += strspn(b, "-");
        if (*a != *b || *a == ':')
            return weight_of(*a) - weight_of(*b);
    }
}

static void add_own_headers(GString *text, const GPtrArray *headers)
{
    g_autoptr(GPtrArray) own = g_ptr_array_new();
    FOR_EACH(char, header, headers)
        if (g_str_has_prefix(header, "x-ms-"))
            g_ptr_array_add(own, header);
    g_ptr_array_sort(own, compare_headers);
    FOR_EACH(const char, header, own)
        g_string_append_printf(text, "%.*s:%s\n", (int)strcspn(header, ":"), header,
                               value_of(header));
}

static int compare_parameters(const void *first, const void *second)
{
    return strcmp(*(const char *const *)first, *(const char *const *)second);
}

static void add_parameters(GString *text, const char *query)
{
    g_auto(GStrv) parameters = g_strsplit(query, "&", -1);
    qsort(parameters, g_strv_length(parameters), sizeof *parameters, compare_parameters);
    for (char **parameter = parameters; *parameter; parameter++) {
        g_autofree char *plain = g_uri_unescape_string(*parameter, NULL);
        *strchr(plain, '=') = ':';
        g_string_append_printf(text, "\n%s", plain);
    }
}

char *azure_string_to_sign(const char *account, const struct azure_signing *request)
{
    static const char *const after_length[] = {
        "content-md5",   "content-type",        "date", "if-modified-since", "if-match",
        "if-none-match", "if-unmodified-since", "range"};
    GString *text = g_string_append_c(g_string_new(request->method), '\n');
    add_value(text, request->headers, "content-encoding");
    add_value(text, request->headers, "content-language");
    if (request->length)
        g_string_append_printf(text, "%" PRId64, request->length);
    g_string_append_c(text, '\n');
    for (size_t i = 0; i < G_N_ELEMENTS(after_length); i++)
        add_value(text, request->headers, after_length[i]);
    add_own_headers(text, request->headers);
    g_string_append_printf(text, "/%s%s", account, request->path);
    if (request->query)
        add_parameters(text, request->query);
    return g_string_free(text, FALSE);
}

char *azure_authorization(const char *account, const char *account_key,
                          const struct azure_signing *request)
{
    g_autofree char *text = azure_string_to_sign(account, request);
    g_autofree char *signature = signature_of(account_key, text);
    return g_strdup_printf("authorization: SharedKey %s:%s", account, signature);
}

char *azure_sas_for_reading(const struct azure_address *address, const char *account_key,
                            const char *key, int64_t until)
{
    g_autofree char *end = azure_format_seconds(until);
    /* Rights, start, end, resource, policy, IP range, protocol, version, kind of resource,
     * snapshot, encryption scope, and five headers for the reply. */
    g_autofree char *text =
        g_strdup_printf("r\n\n%s\n/blob/%s/%s/%s%s\n\n\n\n" AZURE_VERSION "\nb\n\n\n\n\n\n\n", end,
                        address->account, address->container, address->prefix, key);
    g_autofree char *signature = signature_of(account_key, text);
    GString *sas = g_string_new("sv=" AZURE_VERSION "&sr=b&sp=r&se=");
    g_string_append_uri_escaped(sas, end, NULL, FALSE);
    g_string_append_uri_escaped(g_string_append(sas, "&sig="), signature, NULL, FALSE);
    return g_string_free(sas, FALSE);
}
