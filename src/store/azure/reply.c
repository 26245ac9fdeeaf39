#include "store/azure/reply.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "store/objects/etag.h"

#define CHECK_RIGHTS "a SAS needs the rights to read, write, delete and list in the container"
#define CHECK_SECRET "check the key or SAS, and the account's name"
#define USE_HTTPS "use an endpoint with https://"
#define AWAIT_RETENTION "wait until its retention ends or its legal hold is cleared"

struct meaning {
    const char *name;
    enum error_code code;
    const char *advice;
};

static const struct meaning meanings[] = {
    {"BlobNotFound", ERROR_ABSENT, NULL},
    /* A part is gone, or another program's blocks have taken the place of ours. */
    {"InvalidBlockList", ERROR_ABSENT, NULL},
    {"InvalidBlobOrBlock", ERROR_ABSENT, NULL},
    {"ContainerNotFound", ERROR_NO_BUCKET, "create the container or correct its name"},
    {"ContainerBeingDeleted", ERROR_NO_BUCKET, NULL},
    {"ConditionNotMet", ERROR_CONFLICT, NULL},
    {"SourceConditionNotMet", ERROR_CONFLICT, NULL},
    {"TargetConditionNotMet", ERROR_CONFLICT, NULL},
    {"BlobAlreadyExists", ERROR_CONFLICT, NULL},
    {"DirectoryIsNotEmpty", ERROR_NOT_EMPTY, NULL},
    {"Md5Mismatch", ERROR_DAMAGED, NULL},
    {"RequestBodyTooLarge", ERROR_TOO_LARGE, NULL},
    {"AuthenticationFailed", ERROR_DENIED, CHECK_SECRET},
    {"InvalidAuthenticationInfo", ERROR_DENIED, CHECK_SECRET},
    {"AuthorizationFailure", ERROR_DENIED,
     "check the key or SAS, and that the account's firewall admits this machine"},
    {"AuthorizationPermissionMismatch", ERROR_DENIED, CHECK_RIGHTS},
    {"AuthorizationResourceTypeMismatch", ERROR_DENIED,
     "an account SAS needs the resource types Container and Object"},
    {"AuthorizationServiceMismatch", ERROR_DENIED, "an account SAS needs the service Blob"},
    {"AuthorizationSourceIPMismatch", ERROR_DENIED, "make a SAS that admits this machine"},
    {"AuthorizationProtocolMismatch", ERROR_DENIED, USE_HTTPS},
    {"AccountRequiresHttps", ERROR_DENIED, USE_HTTPS},
    {"KeyBasedAuthenticationNotPermitted", ERROR_DENIED,
     "allow the account's keys, or use a user delegation SAS"},
    {"BlobArchived", ERROR_ARCHIVED,
     "rehydrate it with `az storage blob set-tier --tier Hot`, which takes up to 15 hours"},
    {"BlobBeingRehydrated", ERROR_ARCHIVED, "wait until it has left the archive"},
    /* This one has the status 412, but no look at the blob would show what is in the way. */
    {"LeaseIdMissing", ERROR_PERMANENT,
     "another program holds a lease: wait, or end it with `az storage blob lease break`"},
    {"SnapshotsPresent", ERROR_PERMANENT,
     "stagefs leaves them alone: use `az storage blob delete --delete-snapshots only`"},
    {"BlobImmutableDueToPolicy", ERROR_PERMANENT, AWAIT_RETENTION},
    {"BlobImmutableDueToLegalHold", ERROR_PERMANENT, AWAIT_RETENTION},
    {"InvalidBlobType", ERROR_PERMANENT, "delete the append blob or page blob of that name first"},
    {"ServerBusy", ERROR_BUSY, NULL},
    {"OperationTimedOut", ERROR_TIMED_OUT, NULL},
};

/* A bare 404 may come from any web server, so it is not "absent". */
static enum error_code code_of_status(int status)
{
    return status == 401 || status == 403                        ? ERROR_DENIED
           : status == 412                                       ? ERROR_CONFLICT
           : status == 501                                       ? ERROR_UNSUPPORTED
           : status == 408 || status == 429 || status / 100 == 5 ? ERROR_RETRYABLE
                                                                 : ERROR_PERMANENT;
}

static struct meaning meaning_of(int status, const char *code, const char *message)
{
    /* Azurite has no code for it. */
    if (g_str_equal(code, "InvalidOperation") && strstr(message, "contentMD5"))
        return (struct meaning){.code = ERROR_DAMAGED};
    for (size_t i = 0; i < G_N_ELEMENTS(meanings); i++)
        if (g_str_equal(code, meanings[i].name) &&
            (meanings[i].code != ERROR_ABSENT || status == 400 || status == 404))
            return meanings[i];
    return (struct meaning){.code = code_of_status(status)};
}

const char *azure_reply_code(const struct http_reply *reply, const xml *document)
{
    return http_header(reply, "x-ms-error-code")
               ?: xml_text(xml_is(document, "Error") ? document : NULL, "Code");
}

/* Further lines have the request's id and time. A proxy may repeat the URL, and so the SAS. */
static char *words_of(const char *code, const char *message)
{
    g_autofree char *both = g_strconcat(code, *message ? ": " : "", message, NULL);
    for (const char **start = (const char *[]){"sig=", "sig%", NULL}; *start; start++)
        *(strcasestr(both, *start) ?: strchr(both, '\0')) = '\0';
    both[strcspn(both, "\n")] = '\0';
    return store_quote(both);
}

struct error *azure_reply_error(const struct http_reply *reply, const xml *document)
{
    const char *code = azure_reply_code(reply, document), *message = xml_text(document, "Message");
    struct meaning meaning = meaning_of(reply->status, code, message);
    if (!*code)
        return error_new(meaning.code, "HTTP status %d%s", reply->status,
                         meaning.code == ERROR_PERMANENT
                             ? ", and no error of Azure's in the reply: check the endpoint"
                             : "");
    g_autofree char *words = words_of(code, message);
    if (meaning.advice)
        return error_new(meaning.code, "%s (%s)", words, meaning.advice);
    return error_new(meaning.code, "%s", words);
}

char *azure_format_mtime(int64_t mtime)
{
    struct timespec time = clock_to_timespec(mtime);
    g_autoptr(GDateTime) moment = g_date_time_new_from_unix_utc(time.tv_sec);
    g_autofree char *seconds = g_date_time_format(moment, "%Y-%m-%dT%H:%M:%S");
    return g_strdup_printf("%s.%09ldZ", seconds, time.tv_nsec);
}

/* GLib would keep only microseconds, so it gets the text without its fraction. */
bool azure_parse_mtime(const char *text, int64_t *mtime)
{
    const char *dot = strchrnul(text, '.'), *zone = dot;
    struct timespec time = {0};
    if (*dot)
        for (long unit = SECOND / 10; g_ascii_isdigit(*++zone); unit /= 10)
            time.tv_nsec += (*zone - '0') * unit;
    g_autofree char *whole = g_strdup_printf("%.*s%s", (int)(dot - text), text, zone);
    g_autoptr(GDateTime) moment = g_date_time_new_from_iso8601(whole, NULL);
    if (!moment)
        return false;
    time.tv_sec = g_date_time_to_unix(moment);
    *mtime = clock_from_timespec(time);
    return true;
}

/* The same facts come in headers and in listings. Each may be NULL. */
struct facts {
    const char *etag, *last_modified, *mtime, *is_folder, *resource_type;
};

/* A hierarchical namespace shows its directories as empty blobs, and some programs imitate that. */
static struct error *describe(struct facts facts, int64_t size, struct store_item *item)
{
    bool is_folder = g_strcmp0(facts.resource_type, "directory") == 0 ||
                     (!size && g_ascii_strcasecmp(facts.is_folder ?: "", "true") == 0);
    *item = (struct store_item){.type = is_folder ? STORE_DIRECTORY : STORE_FILE, .size = size};
    if (!facts.mtime || !azure_parse_mtime(facts.mtime, &item->mtime))
        item->mtime = http_time(facts.last_modified);
    return etag_parse(facts.etag, &item->stamp);
}

struct error *azure_describe(const struct http_reply *reply, struct store_item *item,
                             struct http_extent *extent)
{
    if (!http_extent(reply, extent))
        return error_new(ERROR_PROTOCOL, "the server does not tell the blob's size");
    struct facts facts = {http_header(reply, "etag"), http_header(reply, "last-modified"),
                          http_header(reply, "x-ms-meta-mtime"),
                          http_header(reply, "x-ms-meta-hdi_isfolder"),
                          http_header(reply, "x-ms-resource-type")};
    return describe(facts, extent->total, item);
}

static const char *metadata_of(const xml *blob, const char *name)
{
    const xml *metadata = xml_child(blob, "Metadata");
    for (const xml *each = metadata ? metadata->first_child : NULL; each; each = each->next)
        if (g_ascii_strcasecmp(each->name, name) == 0)
            return each->text->str;
    return NULL;
}

static struct error *add_blob(struct page *page, const char *key, const xml *blob, bool with_mtime)
{
    const xml *properties = xml_child(blob, "Properties");
    struct facts facts = {xml_text(properties, "Etag"), xml_text(properties, "Last-Modified"),
                          with_mtime ? metadata_of(blob, "mtime") : NULL,
                          metadata_of(blob, "hdi_isfolder"), xml_text(properties, "ResourceType")};
    struct store_item item;
    int64_t size;
    if (!g_ascii_string_to_signed(xml_text(properties, "Content-Length"), 10, 0, INT64_MAX, &size,
                                  NULL))
        return page_senseless("has a blob without a size");
    TRY(describe(facts, size, &item));
    bool lacks_slash = item.type == STORE_DIRECTORY && !g_str_has_suffix(key, "/");
    g_autofree char *marked = g_strconcat(key, lacks_slash ? "/" : "", NULL);
    page_add_object(page, marked, &item);
    return NULL;
}

/* One that XML cannot carry comes percent-encoded. NULL if it is garbled. */
static char *name_of(const xml *entry)
{
    const char *text = xml_text(entry, "Name");
    bool is_encoded = g_str_equal(xml_attribute(xml_child(entry, "Name"), "Encoded"), "true");
    return is_encoded ? g_uri_unescape_string(text, NULL) : g_strdup(text);
}

struct error *azure_read_page(const xml *document, bool with_mtimes, struct page *page,
                              const char **marker)
{
    const xml *blobs = xml_child(document, "Blobs");
    if (!xml_is(document, "EnumerationResults") || !blobs)
        return error_new(ERROR_GARBLED, "the reply is no listing of blobs");
    for (const xml *entry = blobs->first_child; entry; entry = entry->next) {
        g_autofree char *key = name_of(entry);
        if (key && xml_is(entry, "BlobPrefix"))
            page_add_prefix(page, key);
        else if (key && xml_is(entry, "Blob"))
            TRY(add_blob(page, key, entry, with_mtimes));
    }
    *marker = *xml_text(document, "NextMarker") ? xml_text(document, "NextMarker") : NULL;
    return NULL;
}
