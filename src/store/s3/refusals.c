#include "store/s3/refusals.h"

#include <string.h>

#include "store/s3/list.h"

struct error *s3_check_listed(struct s3_store *s3, const char *key)
{
    bool is_missing = false;
    TRY(error_ignore(s3_is_unlisted(s3, key, &is_missing), ERROR_PERMANENT));
    if (!is_missing)
        return NULL;
    s3->quirks.denies_missing_keys = true;
    return error_new(ERROR_ABSENT, "%s: no such key", key);
}

/* The archive tiers of Intelligent-Tiering refuse a number of days. */
static char *restore_command(const struct s3_address *address, const char *key,
                             const struct http_reply *head)
{
    g_autofree char *whole = g_strconcat(address->prefix, key, NULL),
                    *quoted = g_shell_quote(whole);
    g_autofree char *endpoint =
        address->authority
            ? g_strdup_printf(" --endpoint-url %s://%s", address->scheme, address->authority)
            : NULL;
    return g_strdup_printf("aws s3api restore-object%s --bucket %s --key=%s --restore-request %s",
                           endpoint ?: "", address->bucket, quoted,
                           http_header(head, "x-amz-archive-status") ? "'{}'" : "Days=7");
}

static struct error *advise_restore(struct s3_store *s3, const char *key, struct error *error)
{
    AUTO_CALL head = {STORE_STAT, "HEAD", key, .body = NULL};
    error_free(s3_perform(s3, &head));
    if (strstr(http_header(&head.reply, "x-amz-restore") ?: "", "ongoing-request=\"true\""))
        return error_reword(
            error, "%s is archived, and is being restored: wait for that, which can take hours",
            key);
    g_autofree char *command = restore_command(&s3->address, key, &head.reply);
    return error_reword(error, "%s is archived: restore it, which can take hours, with: %s", key,
                        command);
}

struct error *s3_explain_refusal(struct s3_store *s3, const struct s3_call *call, const char *key,
                                 struct error *outcome)
{
    if (error_is(outcome, ERROR_ARCHIVED))
        return advise_restore(s3, key, outcome);
    if (error_is(outcome, ERROR_DENIED) &&
        g_str_equal(xml_text(call->document, "Code"), "AccessDenied"))
        return error_first(s3_check_listed(s3, key), outcome);
    return outcome;
}
