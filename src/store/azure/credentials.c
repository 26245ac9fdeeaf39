#include "store/azure/credentials.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/objects/location.h"

#define BASE64_LETTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "+/"
/* What UseDevelopmentStorage=true stands for. Microsoft publishes this key of its emulator. */
#define EMULATOR                                                                                   \
    "AccountName=devstoreaccount1;BlobEndpoint=http://127.0.0.1:10000;AccountKey="                 \
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="

static void clear(void *box)
{
    azure_credentials *credentials = box;
    g_free(credentials->key);
    g_free(credentials->sas);
    g_free(credentials->account);
    g_free(credentials->endpoint);
    g_free(credentials->protocol);
    g_free(credentials->suffix);
}

void azure_credentials_release(azure_credentials *credentials)
{
    g_atomic_rc_box_release_full(credentials, clear);
}

/* In a list of NAME=VALUE. NULL if it is missing or empty. */
static char *field_of(const char *list, const char *separators, const char *name)
{
    g_auto(GStrv) fields = g_strsplit_set(list, separators, -1);
    size_t length = strlen(name);
    for (char **field = fields; *field; field++)
        if (g_ascii_strncasecmp(g_strstrip(*field), name, length) == 0 && (*field)[length] == '=')
            return (*field)[length + 1] ? g_strdup(*field + length + 1) : NULL;
    return NULL;
}

static bool parse_connection_string(const char *text, azure_credentials *credentials)
{
    g_autofree char *emulated = field_of(text, ";\n", "UseDevelopmentStorage");
    if (emulated && g_ascii_strcasecmp(emulated, "true") == 0)
        text = EMULATOR;
    credentials->key = field_of(text, ";\n", "AccountKey");
    credentials->sas = credentials->key ? NULL : field_of(text, ";\n", "SharedAccessSignature");
    credentials->account = field_of(text, ";\n", "AccountName");
    credentials->endpoint = field_of(text, ";\n", "BlobEndpoint");
    credentials->protocol = field_of(text, ";\n", "DefaultEndpointsProtocol");
    credentials->suffix = field_of(text, ";\n", "EndpointSuffix");
    return credentials->key || credentials->sas;
}

/* The portal also offers a SAS at the end of the container's URL. Mail and base64 wrap lines. */
static void parse_secret(const char *text, azure_credentials *credentials)
{
    g_auto(GStrv) lines = g_strsplit_set(text, "\r\n", -1);
    char *line = g_strjoinv("", lines);
    const char *host = strstr(line, "://"), *query = strchr(line, '?');
    if (host && query && host < query) {
        host += strlen("://");
        credentials->endpoint = g_strndup(line, host - line + strcspn(host, "/?"));
        memmove(line, query, strlen(query) + 1);
    }
    *(strchr(line, '&') ? &credentials->sas : &credentials->key) = line;
}

static bool is_key(const char *text)
{
    size_t letters = strspn(text, BASE64_LETTERS), padding = strspn(text + letters, "=");
    return letters && padding <= 2 && !text[letters + padding] && (letters + padding) % 4 == 0;
}

/* Some tools print the signature unescaped, and a server would take its plus signs for spaces. */
static bool tidy_sas(char **sas)
{
    g_auto(GStrv) pieces = g_strsplit(*sas + (**sas == '?'), "+", -1);
    g_free(*sas);
    *sas = g_strjoinv("%2B", pieces);
    for (const char *at = *sas; *at; at++)
        if (!g_ascii_isgraph(*at) || *at == '#')
            return false;
    g_autofree char *signature = field_of(*sas, "&", "sig");
    /* The names of its fields are in lower case, unlike that of a variable in front of it. */
    return signature && (*sas)[strspn(*sas, G_CSET_a_2_z)] == '=';
}

/* Microsoft's hosts are ACCOUNT.blob.SUFFIX. */
static char *account_of_endpoint(const char *endpoint)
{
    const char *host = endpoint ? strstr(endpoint, "://") : NULL;
    if (!host || !strstr(host, ".blob."))
        return NULL;
    host += strlen("://");
    return g_strndup(host, strcspn(host, ".-"));
}

/* Microsoft's command line prints its answers in quotes. */
static char *unquoted(const char *text)
{
    g_autofree char *bare = g_strstrip(g_strdup(text));
    size_t length = strlen(bare);
    bool is_quoted = length >= 2 && strchr("\"'", *bare) && bare[length - 1] == *bare;
    return is_quoted ? g_strndup(bare + 1, length - 2) : g_steal_pointer(&bare);
}

struct error *azure_credentials_parse(const char *text, azure_credentials **credentials)
{
    g_autoptr(azure_credentials) found = g_atomic_rc_box_new0(azure_credentials);
    g_autofree char *bare = unquoted(text);
    if (!parse_connection_string(bare, found))
        parse_secret(bare, found);
    if (found->key ? !is_key(found->key) : !tidy_sas(&found->sas))
        return error_new(ERROR_USAGE, "this is no account key, no SAS and no connection string "
                                      "with either: copy it again, in full");
    found->account = found->account ?: account_of_endpoint(found->endpoint);
    *credentials = g_steal_pointer(&found);
    return NULL;
}

static struct error *read_text(const char *file, char **text, const char **origin)
{
    static const char *const variables[] = {"AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_KEY",
                                            "AZURE_STORAGE_SAS_TOKEN"};
    if ((*origin = file))
        return error_wrap(error_recode(io_read_typed(file, text), ERROR_USAGE), "password_file");
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++)
        if ((*text = g_strdup(location_variable(*origin = variables[i]))))
            return NULL;
    return error_new(ERROR_USAGE,
                     "no key or SAS for Azure: use -o password_file=FILE, AZURE_STORAGE_KEY, "
                     "AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING");
}

struct error *azure_credentials_find(const char *file, const char *account,
                                     azure_credentials **credentials, const char **origin)
{
    g_autofree char *text = NULL;
    g_autoptr(azure_credentials) found = NULL;
    TRY(read_text(file, &text, origin));
    struct error *error = azure_credentials_parse(text, &found);
    if (!found)
        return error_wrap(error, "%s", *origin);
    const char *owner = found->account ?: file ? NULL : location_variable("AZURE_STORAGE_ACCOUNT");
    if (owner && g_ascii_strcasecmp(owner, account) != 0)
        return error_new(ERROR_USAGE,
                         "%s is for another account than %s: correct that or the address",
                         found->account ? *origin : "AZURE_STORAGE_ACCOUNT", account);
    *credentials = g_steal_pointer(&found);
    return NULL;
}

bool azure_credentials_equal(const azure_credentials *a, const azure_credentials *b)
{
    return g_strcmp0(a->key, b->key) == 0 && g_strcmp0(a->sas, b->sas) == 0;
}

char *azure_format_seconds(int64_t time)
{
    g_autoptr(GDateTime) moment = g_date_time_new_from_unix_utc(clock_to_timespec(time).tv_sec);
    return g_date_time_format(moment, "%Y-%m-%dT%H:%M:%SZ");
}

/* The end may lack its seconds or its whole time of day, and still sorts as text. */
bool azure_credentials_have_expired(const azure_credentials *credentials, int64_t now)
{
    g_autofree char *escaped = credentials->sas ? field_of(credentials->sas, "&", "se") : NULL;
    g_autofree char *end = escaped ? g_uri_unescape_string(escaped, NULL) : NULL;
    g_autofree char *present = azure_format_seconds(now);
    return end && strcmp(end, present) <= 0;
}
