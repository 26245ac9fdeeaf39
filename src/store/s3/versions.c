#include "store/s3/versions.h"

#include <jansson.h>
#include <string.h>

#include "base/log.h"
#include "base/scope.h"
#include "store/s3/operations.h"

/* A mount waits for its first sweep, so a bucket with years of waste is cleared bit by bit. */
#define MOST_PAGES 20
#define MOST_IN_REQUEST 1000

static const char *const temporary_folders[] = {STORE_STAGE "/", STORE_TURNS "/"};

struct version {
    char *key, *id; /* the key is from the bucket's root */
    bool is_marker;
};

struct purge {
    struct s3_store *s3;
    GHashTable *own;          /* keys that nobody writes meanwhile */
    GPtrArray *versions;      /* as listed */
    GHashTable *deleted;      /* keys that have a marker on top */
    GHashTable *covered;      /* keys of which a version stays, and so their markers too */
    char *next_key, *next_id; /* where the listing goes on; NULL at its end */
    struct error *failure;    /* of a single version */
};

static void version_free(void *pointer)
{
    struct version *version = pointer;
    g_free(version->key);
    g_free(version->id);
    g_free(version);
}

static GHashTable *key_set_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
}

static struct purge purge_new(struct s3_store *s3)
{
    return (struct purge){s3, key_set_new(), g_ptr_array_new_with_free_func(version_free),
                          key_set_new(), .covered = key_set_new()};
}

static void purge_clear(struct purge *purge)
{
    g_hash_table_unref(purge->own);
    g_ptr_array_unref(purge->versions);
    g_hash_table_unref(purge->covered);
    g_hash_table_unref(purge->deleted);
    g_free(purge->next_key);
    g_free(purge->next_id);
    error_free(purge->failure);
}
#define AUTO_PURGE __attribute__((cleanup(purge_clear))) struct purge

bool s3_is_temporary(const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(temporary_folders); i++)
        if (g_str_has_prefix(key, temporary_folders[i]))
            return !g_str_has_prefix(key, STORE_STAGE "/" STORE_KEPT);
    return false;
}

/* While versioning is suspended, each new object takes the id
 * "null" over, so that id may come to mean one that is needed. */
static void take_entry(struct purge *purge, const xml *entry, bool is_marker)
{
    const char *key = xml_text(entry, "Key"), *id = xml_text(entry, "VersionId");
    const char *root = purge->s3->address.prefix;
    if (!g_str_has_prefix(key, root) || !s3_is_temporary(key + strlen(root)))
        return;
    if (is_marker && g_str_equal(xml_text(entry, "IsLatest"), "true"))
        g_hash_table_add(purge->deleted, g_strdup(key));
    if (*id && (!g_str_equal(id, "null") || g_hash_table_contains(purge->own, key)))
        g_ptr_array_add(purge->versions,
                        NEW(struct version, g_strdup(key), g_strdup(id), is_marker));
    else
        g_hash_table_add(purge->covered, g_strdup(key));
}

static struct error *list_page(struct purge *purge, const char *prefix)
{
    AUTO_CALL call = {STORE_LIST, "GET", .result = "ListVersionsResult"};
    g_autofree char *key = g_steal_pointer(&purge->next_key),
                    *id = g_steal_pointer(&purge->next_id);
    if (key)
        request_parameter(&call.query, "key-marker", key);
    request_parameter(&call.query, "prefix", prefix);
    if (id && *id)
        request_parameter(&call.query, "version-id-marker", id);
    request_parameter(&call.query, "versions", "");
    TRY(error_wrap(s3_perform(purge->s3, &call), "list versions"));
    for (const xml *child = call.document->first_child; child; child = child->next)
        if (xml_is(child, "Version") || xml_is(child, "DeleteMarker"))
            take_entry(purge, child, xml_is(child, "DeleteMarker"));
    if (g_str_equal(xml_text(call.document, "IsTruncated"), "true")) {
        purge->next_key = g_strdup(xml_text(call.document, "NextKeyMarker"));
        purge->next_id = g_strdup(xml_text(call.document, "NextVersionIdMarker"));
    }
    return NULL;
}

static struct error *list_versions(struct purge *purge, const char *prefix)
{
    const char *last = "";
    TRY(list_page(purge, prefix));
    for (unsigned page = 1; purge->next_key && page < MOST_PAGES; page++)
        TRY(list_page(purge, prefix));
    FOR_EACH(struct version, version, purge->versions)
        last = strcmp(version->key, last) > 0 ? version->key : last;
    if (purge->next_key) /* the next page may have more of it */
        g_hash_table_add(purge->covered, g_strdup(last));
    return NULL;
}

static struct error *send_deletions(struct purge *purge, GString *objects, unsigned count)
{
    AUTO_CALL call;
    TRY(error_wrap(s3_delete_objects(purge->s3, &call, objects->str, count, true),
                   "delete versions"));
    for (const xml *child = call.document->first_child; child; child = child->next) {
        if (!xml_is(child, "Error") || g_str_equal(xml_text(child, "Code"), "NoSuchVersion"))
            continue;
        struct error *error = error_ignore(s3_reply_error(400, child), ERROR_ABSENT);
        if (error)
            g_hash_table_add(purge->covered, g_strdup(xml_text(child, "Key")));
        purge->failure = error_first(purge->failure, error_wrap(error, "delete a version"));
    }
    g_string_truncate(objects, 0);
    return NULL;
}

static struct error *destroy(struct purge *purge, bool markers)
{
    g_autoptr(GString) objects = g_string_new(NULL);
    unsigned count = 0;
    FOR_EACH(struct version, version, purge->versions) {
        if (version->is_marker != markers || !g_hash_table_contains(purge->deleted, version->key) ||
            (markers && g_hash_table_contains(purge->covered, version->key)))
            continue;
        g_autofree char *object = g_markup_printf_escaped(
            "<Object><Key>%s</Key><VersionId>%s</VersionId></Object>", version->key, version->id);
        g_string_append(objects, object);
        if (++count % MOST_IN_REQUEST == 0)
            TRY(send_deletions(purge, objects, MOST_IN_REQUEST));
    }
    return objects->len ? send_deletions(purge, objects, count % MOST_IN_REQUEST) : NULL;
}

static struct error *purge_below(struct purge *purge, const char *start)
{
    g_autofree char *prefix = g_strconcat(purge->s3->address.prefix, start, NULL);
    if (!s3_fits_in_xml(prefix))
        return error_new(ERROR_UNSUPPORTED, "the bucket's prefix has a control character");
    struct error *error =
        list_versions(purge, prefix) ?: destroy(purge, false) ?: destroy(purge, true);
    return error ?: g_steal_pointer(&purge->failure);
}

static bool is_refusal(const struct s3_store *s3, const struct error *error)
{
    return error && !error_is(error, ERROR_RETRYABLE) && !s3->store.cancelled;
}

/* Cuts *start down to what it has in common with the key, in whole letters. */
static void narrow_start(char **start, const char *key)
{
    size_t length = 0;
    *start = *start ?: g_strdup(key);
    while ((*start)[length] && (*start)[length] == key[length])
        length++;
    const char *end;
    g_utf8_validate(*start, (gssize)length, &end);
    (*start)[end - *start] = '\0';
}

void s3_drop_versions_of(struct s3_store *s3, const char *const *keys, size_t count)
{
    if (!store_has(&s3->store, STORE_KEEPS_VERSIONS) || s3->refuses_versions)
        return;
    AUTO_PURGE purge = purge_new(s3);
    g_autofree char *start = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!s3_is_temporary(keys[i]))
            continue;
        narrow_start(&start, keys[i]);
        g_hash_table_add(purge.own, g_strconcat(s3->address.prefix, keys[i], NULL));
    }
    struct error *error = start ? purge_below(&purge, start) : NULL;
    if (is_refusal(s3, error))
        s3->refuses_versions = true;
    log_error(LOG_INFO, error);
}

static char *lifecycle_rules(const struct s3_store *s3)
{
    json_auto_t *rules = json_array();
    for (size_t i = 0; i < G_N_ELEMENTS(temporary_folders); i++) {
        g_autofree char *prefix = g_strconcat(s3->address.prefix, temporary_folders[i], NULL);
        json_array_append_new(rules, json_pack("{ss s{ss} s{si} s{sb}}", "Status", "Enabled",
                                               "Filter", "Prefix", prefix,
                                               "NoncurrentVersionExpiration", "NoncurrentDays", 1,
                                               "Expiration", "ExpiredObjectDeleteMarker", true));
    }
    json_auto_t *whole = json_pack("{sO}", "Rules", rules);
    return json_dumps(whole, JSON_COMPACT);
}

static struct error *sweep_below(struct s3_store *s3, const char *start)
{
    AUTO_PURGE purge = purge_new(s3);
    return purge_below(&purge, start);
}

struct error *s3_drop_versions(struct store *store, const char *key)
{
    struct s3_store *s3 = s3_of(store);
    struct error *error = key ? sweep_below(s3, key) : NULL;
    for (size_t i = 0; !key && !error && i < G_N_ELEMENTS(temporary_folders); i++)
        error = sweep_below(s3, temporary_folders[i]);
    s3->refuses_versions = is_refusal(s3, error);
    if (!is_refusal(s3, error))
        return error;
    g_autofree char *rules = lifecycle_rules(s3);
    return error_reword(error,
                        "the bucket keeps stagefs's temporary objects, so a file can take twice "
                        "its size or more (%s). Add this to its lifecycle rules: %s",
                        error->message, rules);
}
