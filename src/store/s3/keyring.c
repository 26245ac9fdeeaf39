#include "store/s3/keyring.h"

#include "base/clock.h"
#include "base/lease.h"
#include "base/log.h"
#include "base/scope.h"
#include "store/s3/call.h"
#include "store/s3/role.h"

#define RENEWAL_MARGIN (900 * SECOND)
#define REREAD_INTERVAL (60 * SECOND) /* a file does not say when its token expires */
#define PAUSE_AFTER_DOUBT (5 * SECOND)

struct s3_keyring {
    enum { S3_FROM_VARIABLES, S3_FROM_PROFILE, S3_FROM_PROCESS, S3_FROM_ROLE } source;
    char *origin;              /* the source in words */
    struct s3_profile profile; /* zeroed if none applies */
    struct s3_role role;

    pthread_mutex_t lock;
    pthread_cond_t fetched;
    struct s3_credentials current;
    bool is_fetching;
    int64_t renew_at;      /* by the server's clock, like the keys' own expiry */
    int64_t next_doubt;    /* the steady time from which a refusal may cause a renewal again */
    struct error *failure; /* of the last fetch */
};

static struct error *missing_profile(const struct s3_profile *profile, bool is_named)
{
    if (is_named)
        return error_new(ERROR_USAGE, "there is no profile \"%.64s\" in %s or %s", profile->name,
                         profile->credentials_path, profile->config_path);
    return error_new(ERROR_USAGE,
                     "no keys for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, put them "
                     "into %s, or mount with -o profile=NAME or -o role=container|instance",
                     profile->credentials_path);
}

static struct error *choose_within_profile(struct s3_keyring *keyring)
{
    const struct s3_profile *profile = &keyring->profile;
    bool has_process = s3_profile_get(profile, "credential_process") &&
                       !s3_profile_get_from_credentials(profile, "aws_access_key_id");
    keyring->source = has_process ? S3_FROM_PROCESS : S3_FROM_PROFILE;
    keyring->origin = g_strdup_printf("%sprofile %.64s",
                                      has_process ? "credential_process of " : "", profile->name);
    if (s3_profile_get(profile, "role_arn") ||
        (!has_process && s3_profile_get(profile, "sso_account_id")))
        return error_new(ERROR_USAGE,
                         "profile %.64s needs role_arn or SSO, which the AWS tools must do: use a "
                         "second profile with credential_process = aws configure "
                         "export-credentials --profile %.64s",
                         profile->name, profile->name);
    return has_process ? NULL
                       : error_wrap(s3_credentials_from_profile(profile, &keyring->current), "%s",
                                    keyring->origin);
}

/* The default profile applies only where it is also the source of the keys. */
struct error *s3_keyring_open(const struct store_config *config, struct s3_keyring **result)
{
    struct s3_keyring *keyring = *result = NEW(struct s3_keyring, .lock = PTHREAD_MUTEX_INITIALIZER,
                                               .fetched = PTHREAD_COND_INITIALIZER);
    const char *named = config->profile ?: location_variable("AWS_PROFILE");
    bool in_variables = !config->profile && (location_variable("AWS_ACCESS_KEY_ID") ||
                                             location_variable("AWS_SECRET_ACCESS_KEY"));
    if (named || (!config->role && !in_variables)) {
        s3_profile_init(&keyring->profile, named ?: "default");
        TRY(s3_profile_read(&keyring->profile));
        if (!s3_profile_exists(&keyring->profile))
            return missing_profile(&keyring->profile, named);
    }
    if (config->role) {
        keyring->source = S3_FROM_ROLE;
        keyring->origin = g_strconcat("role=", config->role, NULL);
        return s3_role_find(config->role, &keyring->role);
    }
    if (!in_variables)
        return choose_within_profile(keyring);
    keyring->renew_at = NEVER;
    return s3_credentials_from_environment(&keyring->current);
}

void s3_keyring_free(struct s3_keyring *keyring)
{
    g_free(keyring->origin);
    s3_profile_clear(&keyring->profile);
    s3_role_clear(&keyring->role);
    s3_credentials_clear(&keyring->current);
    error_free(keyring->failure);
    g_free(keyring);
}

const struct s3_profile *s3_keyring_profile(const struct s3_keyring *keyring)
{
    return &keyring->profile;
}

const char *s3_keyring_origin(const struct s3_keyring *keyring)
{
    return keyring->origin;
}

static struct error *fetch(struct s3_store *s3, struct s3_credentials *fresh)
{
    struct s3_keyring *keyring = s3->keyring;
    if (keyring->source == S3_FROM_ROLE)
        return s3_role_fetch(&keyring->role, s3->links, fresh);
    if (keyring->source == S3_FROM_PROCESS)
        return s3_credentials_from_process(s3_profile_get(&keyring->profile, "credential_process"),
                                           &s3->store, fresh);
    TRY(s3_profile_read(&keyring->profile));
    return s3_credentials_from_profile(&keyring->profile, fresh);
}

static int64_t server_time(const struct s3_store *s3)
{
    return clock_wall() + s3->clock_offset;
}

/* A source may give the same keys again, or fail, so the tries grow closer towards the expiry. */
static int64_t next_renewal(const struct s3_keyring *keyring, int64_t now)
{
    const struct s3_credentials *keys = &keyring->current;
    int64_t left = keys->expires - now;
    if (keys->expires)
        return now + MAX(MAX(left - RENEWAL_MARGIN, left / 2), SECOND);
    if (keyring->failure && !keys->key_id)
        return now + SECOND;
    return keyring->source == S3_FROM_PROFILE ? now + REREAD_INTERVAL : NEVER;
}

/* With the lock, which it gives up meanwhile. */
static void renew(struct s3_store *s3)
{
    struct s3_keyring *keyring = s3->keyring;
    AUTO_CREDENTIALS fresh = {0};
    keyring->is_fetching = true;
    pthread_mutex_unlock(&keyring->lock);
    /* To renew a lease would take a request, and that would wait for these very keys. */
    const struct lease *lease = lease_bind(NULL);
    struct error *error = error_wrap(fetch(s3, &fresh), "%s", keyring->origin);
    lease_bind(lease);
    pthread_mutex_lock(&keyring->lock);
    /* A source that has worked will work again, and publishing should then go on by itself. */
    if (error && !error_is(error, ERROR_RETRYABLE))
        error_reclassify(error_recode(error, ERROR_DENIED),
                         keyring->current.key_id ? ERROR_RETRYABLE : ERROR_PERMANENT);
    if (error && keyring->current.key_id && !keyring->failure && !s3->store.cancelled)
        log_say(LOG_WARNING, "cannot renew the S3 keys: %s", error->message);
    if (!error) {
        s3_credentials_clear(&keyring->current);
        keyring->current = s3_credentials_copy(&fresh);
    }
    error_free(keyring->failure);
    keyring->failure = error;
    keyring->renew_at = next_renewal(keyring, server_time(s3));
    keyring->is_fetching = false;
    pthread_cond_broadcast(&keyring->fetched);
}

static bool is_valid(const struct s3_store *s3, const struct s3_credentials *keys)
{
    return keys->key_id && (!keys->expires || server_time(s3) < keys->expires);
}

struct error *s3_keyring_get(struct s3_store *s3, struct s3_credentials *credentials)
{
    struct s3_keyring *keyring = s3->keyring;
    LOCKED(&keyring->lock);
    if (!keyring->is_fetching && server_time(s3) >= keyring->renew_at)
        renew(s3);
    while (keyring->is_fetching && !is_valid(s3, &keyring->current))
        clock_wait(&keyring->fetched, &keyring->lock, NEVER);
    /* Keys that come expired are still tried: it may be this machine's clock that is wrong. */
    if (!is_valid(s3, &keyring->current) && keyring->failure)
        return error_copy(keyring->failure);
    *credentials = s3_credentials_copy(&keyring->current);
    return NULL;
}

bool s3_keyring_doubt(struct s3_store *s3, const struct s3_credentials *refused)
{
    struct s3_keyring *keyring = s3->keyring;
    LOCKED(&keyring->lock);
    while (keyring->is_fetching)
        clock_wait(&keyring->fetched, &keyring->lock, NEVER);
    if (keyring->source != S3_FROM_VARIABLES && clock_steady() >= keyring->next_doubt &&
        s3_credentials_equal(&keyring->current, refused)) {
        keyring->next_doubt = clock_steady() + PAUSE_AFTER_DOUBT;
        renew(s3);
    }
    return !s3_credentials_equal(&keyring->current, refused);
}
