#include "store/s3/credentials.h"

#include <errno.h>
#include <jansson.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/child.h"
#include "base/clock.h"
#include "store/back_end.h"
#include "store/s3/address.h"

void s3_credentials_clear(struct s3_credentials *credentials)
{
    g_free(credentials->key_id);
    g_free(credentials->secret);
    g_free(credentials->session_token);
    *credentials = (struct s3_credentials){0};
}

struct s3_credentials s3_credentials_copy(const struct s3_credentials *credentials)
{
    return (struct s3_credentials){g_strdup(credentials->key_id), g_strdup(credentials->secret),
                                   g_strdup(credentials->session_token), credentials->expires};
}

bool s3_credentials_equal(const struct s3_credentials *a, const struct s3_credentials *b)
{
    return g_strcmp0(a->key_id, b->key_id) == 0 && g_strcmp0(a->secret, b->secret) == 0 &&
           g_strcmp0(a->session_token, b->session_token) == 0;
}

/* A value from a file with Windows line ends has a carriage return at its end. */
struct error *s3_header_value(const char *what, const char *text, char **value)
{
    g_autofree char *trimmed = g_strstrip(g_strdup(text ?: ""));
    for (const char *letter = trimmed; *letter; letter++)
        if (g_ascii_iscntrl(*letter))
            return error_new(ERROR_USAGE, "%s holds a control character", what);
    *value = *trimmed ? g_steal_pointer(&trimmed) : NULL;
    return NULL;
}

/* Takes the id, the secret and the token, with their three names. */
static struct error *collect(const char *const names[3], const char *const values[3],
                             struct s3_credentials *credentials)
{
    TRY(s3_header_value(names[0], values[0], &credentials->key_id));
    TRY(s3_header_value(names[1], values[1], &credentials->secret));
    TRY(s3_header_value(names[2], values[2], &credentials->session_token));
    if (credentials->key_id && credentials->secret)
        return NULL;
    return error_new(ERROR_USAGE, "no keys for S3: set %s and %s", names[0], names[1]);
}

struct error *s3_credentials_from_environment(struct s3_credentials *credentials)
{
    const char *names[] = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"};
    const char *values[] = {location_variable(names[0]), location_variable(names[1]),
                            location_variable(names[2])};
    return collect(names, values, credentials);
}

/* All three come from one file, so that an old token in the other cannot spoil new keys. */
struct error *s3_credentials_from_profile(const struct s3_profile *profile,
                                          struct s3_credentials *credentials)
{
    const char *names[] = {"aws_access_key_id", "aws_secret_access_key", "aws_session_token"};
    const char *values[3];
    for (size_t i = 0; i < 3; i++)
        values[i] = s3_profile_get_from_credentials(profile, names[0])
                        ? s3_profile_get_from_credentials(profile, names[i])
                        : s3_profile_get(profile, names[i]);
    return collect(names, values, credentials);
}

static struct error *parse_expiration(const json_t *value, int64_t *expires)
{
    if (!value || json_is_null(value))
        return NULL;
    g_autoptr(GTimeZone) utc = g_time_zone_new_utc();
    g_autoptr(GDateTime) time = g_date_time_new_from_iso8601(json_string_value(value) ?: "", utc);
    if (!time)
        return error_new(ERROR_USAGE, "Expiration is not like 2030-01-31T12:00:00Z");
    *expires = clock_from_timespec((struct timespec){.tv_sec = MAX(g_date_time_to_unix(time), 1)});
    return NULL;
}

/* The parser's own message would quote the text, and with it a secret. */
struct error *s3_credentials_from_json(const char *text, size_t size,
                                       struct s3_credentials *credentials)
{
    json_auto_t *object = json_loadb(text, size, 0, NULL);
    if (!json_is_object(object))
        return error_new(ERROR_USAGE,
                         "the answer is not a JSON object with AccessKeyId and SecretAccessKey");
    const json_t *version = json_object_get(object, "Version");
    if (version && json_integer_value(version) != 1)
        return error_new(ERROR_USAGE, "the answer has another Version than 1");
    const char *names[] = {"AccessKeyId", "SecretAccessKey",
                           json_is_string(json_object_get(object, "Token")) ? "Token"
                                                                            : "SessionToken"};
    const char *values[3];
    for (size_t i = 0; i < 3; i++)
        values[i] = json_string_value(json_object_get(object, names[i]));
    TRY(collect(names, values, credentials));
    return parse_expiration(json_object_get(object, "Expiration"), &credentials->expires);
}

static struct error *read_output(struct child *child, const struct store *store, int64_t deadline,
                                 GString *output)
{
    char buffer[4096];
    while (output->len <= S3_MAX_CREDENTIALS_TEXT) {
        if (store->cancelled)
            return store_cancellation();
        if (clock_steady() >= deadline)
            return error_new(ERROR_TIMED_OUT, "it did not finish within timeout=");
        if (!child_await_output(child, clock_steady() + STORE_WATCH_INTERVAL))
            continue;
        ssize_t size = read(child->channel, buffer, sizeof buffer);
        if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
            return NULL;
        g_string_append_len(output, buffer, MAX(size, 0));
    }
    return error_new(ERROR_USAGE, "it printed more than the limit of 64 KiB");
}

struct error *s3_credentials_from_process(const char *command, const struct store *store,
                                          struct s3_credentials *credentials)
{
    g_auto(GStrv) words = NULL;
    if (!g_shell_parse_argv(command, NULL, &words, NULL))
        return error_new(ERROR_USAGE, "the command has an open quote");
    struct child started;
    TRY(child_start(words, &started));
    __attribute__((cleanup(child_clear))) struct child child = started;
    shutdown(child.channel, SHUT_WR);
    g_autoptr(GString) output = g_string_new(NULL);
    TRY(read_output(&child, store, clock_steady() + store->stall_timeout, output));
    int status = child_await_exit(&child, clock_steady() + SECOND);
    if (status == 0)
        return s3_credentials_from_json(output->str, output->len, credentials);
    g_autofree char *complaint = child_last_errors(&child);
    return error_new(ERROR_DENIED, "%s failed%s%s", words[0], *complaint ? ": " : "", complaint);
}
