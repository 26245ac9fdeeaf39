#include "volume/config.h"

#include <string.h>
#include <syslog.h>

#include "base/clock.h"
#include "base/text.h"
#include "content/content.h"
#include "journal/queue.h"
#include "model/marker.h"
#include "volume/nearest.h"

enum option_type {
    FLAG,
    CHOICE,
    MODE,
    TEXT,
    PATH,
    GLOBS,
    SIZE,
    RATE,
    DURATION,
    AGE,
    COUNT,
    INODES,
    PORT,
    LEVEL
};

static const struct option {
    const char *name;
    enum option_type type;
    size_t offset;
    const char *values; /* for CHOICE and MODE, the default comes first */
    const char *help;
} options[] = {
#define AT(field) offsetof(struct config, field)
    {"state", PATH, AT(state), "DIR", "journal and cache (under $XDG_STATE_HOME/stagefs)"},
    {"ro", FLAG, AT(read_only), NULL, "follow the writer and change nothing"},
    {"takeover", FLAG, AT(takeover), NULL, "replace a writer that did not unmount"},
    {"create", FLAG, AT(create), NULL, "make the store's directory at the first mount"},
    {"sync", CHOICE, AT(sync_store), "local|store", "what fsync waits for"},
    {"verify", MODE, AT(verify), "auto|readback|size", "how uploads are checked"},
    {"outside", CHOICE, AT(refuse_outside), "adopt|refuse", "files changed on the store"},
    {"links", CHOICE, AT(record_links), "copy|record", "publish each name of a hard link, or one"},
    {"on_kill", CHOICE, AT(reverts_kills), "publish|revert", "what a killed writer has written"},
    {"marker", GLOBS, AT(markers), "GLOB",
     "publish such files after those before them; repeatable"},
    {"cache_size", SIZE, AT(cache_size), "SIZE",
     "limit of local content (a tenth of the disk, at most 10G)"},
    {"commit_size", INODES, AT(commit_size), "N", "changed files that fill a commit (4000)"},
    {"keep", AGE, AT(keep), "DURATION",
     "how long replaced and deleted content stays in the attic (0)"},
    {"refresh", DURATION, AT(refresh), "SECONDS", "how soon outside changes appear (60)"},
    {"timeout", DURATION, AT(timeout), "SECONDS", "how long a read waits for a silent store (30)"},
    {"drain", DURATION, AT(drain), "SECONDS", "how long stopping waits for the store (30)"},
    {"lease", DURATION, AT(lease), "SECONDS",
     "how long a takeover waits for a commit of this mount (10)"},
    {"connections", COUNT, AT(store.connections), "N", "parallel requests (32; 8 for a directory)"},
    {"bwlimit", RATE, AT(bwlimit), "RATE|off", "bytes a second for all uploads together (off)"},
    {"endpoint", TEXT, AT(store.endpoint), "URL", "a server other than AWS's or Azure's own"},
    {"addressing", TEXT, AT(store.addressing), "path|virtual",
     "where an S3 request names its bucket"},
    {"password_file", PATH, AT(store.password_file), "FILE",
     "a file with the password, or Azure's key or SAS"},
    {"ca_file", PATH, AT(store.ca_file), "FILE", "trust this certificate authority, and no other"},
    {"pin_file", PATH, AT(store.pin_file), "FILE", "trust this server certificate, and no other"},
    {"tls", CHOICE, AT(store.tls_off), "auto|off", "whether ftp:// uses TLS where it is on offer"},
    {"tls_max", TEXT, AT(store.tls_max), "1.3|1.2", "the newest TLS version to use"},
    {"ssh_command", TEXT, AT(store.ssh_command), "COMMAND", "how SFTP reaches the server (ssh)"},
    {"profile", TEXT, AT(store.profile), "NAME", "a profile in ~/.aws"},
    {"region", TEXT, AT(store.region), "REGION", "the bucket's region (found by itself)"},
    {"role", TEXT, AT(store.role), "container|instance",
     "take S3 credentials from this role (none)"},
    {"storage_class", TEXT, AT(store.storage_class), "CLASS",
     "the class of files on S3, or their tier on Azure"},
    {"sse", TEXT, AT(store.sse), "aes256|kms", "server-side encryption on S3 (the bucket's own)"},
    {"sse_key", TEXT, AT(store.sse_key), "ID", "the KMS key for sse=kms"},
    {"sign_key", PATH, AT(sign_key), "FILE", "sign records with this Ed25519 key"},
    {"at", TEXT, AT(at), "MOMENT", "show a snapshot, commit or time, read-only"},
    {"metrics_file", PATH, AT(metrics_file), "FILE", "keep Prometheus metrics in this file"},
    {"metrics_port", PORT, AT(metrics_port), "PORT", "serve them on 127.0.0.1; 0 for no port (0)"},
    {"log_level", LEVEL, AT(log_level), "LEVEL", "error, warning, notice, info or debug (notice)"},
#undef AT
};

static const char *const fuse_flags[] = {
    "allow_other", "allow_root", "auto_unmount", "debug",   "dev",     "nodev", "suid",
    "nosuid",      "exec",       "noexec",       "noatime", "dirsync", NULL};
static const char *const fuse_values[] = {"max_read",   "fsname",      "context", "fscontext",
                                          "defcontext", "rootcontext", NULL};

/* These ask for what is so anyway, or are meant for mount(8). */
static const char ignored_options[] =
    "rw|defaults|default_permissions|async|atime|relatime|nodiratime|_netdev|nofail|noauto|auto|"
    "user|users|nouser|owner|group|comment|lazytime|nolazytime|strictatime|norelatime|diratime|"
    "silent";

struct config config_default(void)
{
    return (struct config){.refresh = 60 * SECOND,
                           .timeout = 30 * SECOND,
                           .drain = 30 * SECOND,
                           .lease = 10 * SECOND,
                           .commit_size = COMMIT_SIZE,
                           .log_level = LOG_NOTICE,
                           .fuse_options = g_ptr_array_new_with_free_func(g_free)};
}

void config_clear(struct config *config)
{
    g_free((char *)config->store.url);
    g_free(config->mountpoint);
    g_free(config->volume);
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++)
        if (options[i].type == TEXT || options[i].type == PATH || options[i].type == GLOBS)
            g_free(G_STRUCT_MEMBER(char *, config, options[i].offset));
    g_ptr_array_unref(config->fuse_options);
}

static int index_among(const char *choices, const char *value)
{
    g_auto(GStrv) words = g_strsplit(choices, "|", -1);
    for (int i = 0; words[i]; i++)
        if (g_ascii_strcasecmp(words[i], value) == 0)
            return i;
    return -1;
}

static bool parse_rate(const char *value, int64_t *rate)
{
    size_t length = strlen(value);
    bool per_second = length > 2 && g_ascii_strcasecmp(value + length - 2, "/s") == 0;
    g_autofree char *size = g_strndup(value, per_second ? length - 2 : length);
    *rate = 0;
    return index_among("off|0", size) >= 0 || (text_parse_size(size, rate) && *rate >= KIB);
}

/* Returns what was expected if the value is not that. */
static const char *store_value(const struct option *option, const char *value, void *field)
{
    int index;
    switch (option->type) {
    case FLAG:
        index = index_among("no|yes|false|true|0|1|off|on", *value ? value : "yes");
        *(bool *)field = index % 2 != 0;
        return index >= 0 ? NULL : "yes or no";
    case CHOICE:
        index = index_among(option->values, value);
        *(bool *)field = index == 1;
        return index >= 0 ? NULL : option->values;
    case MODE:
        *(int *)field = index = index_among(option->values, value);
        return index >= 0 ? NULL : option->values;
    case LEVEL:
        *(int *)field = LOG_ERR + (index = index_among("error|warning|notice|info|debug", value));
        return index >= 0 ? NULL : "error, warning, notice, info or debug";
    case SIZE:
        return text_parse_size(value, field) && *(int64_t *)field >= MIN_CACHE_SIZE
                   ? NULL
                   : "a size of at least 4M, such as 512M or 10G";
    case RATE:
        return parse_rate(value, field) ? NULL : "off, or bytes a second from 1K up, such as 2M";
    case PORT:
        return g_ascii_string_to_signed(value, 10, 0, 65535, field, NULL) ? NULL
                                                                          : "a port up to 65535";
    case COUNT:
        return g_ascii_string_to_signed(value, 10, 1, 256, field, NULL) ? NULL
                                                                        : "a number from 1 to 256";
    case INODES:
        return g_ascii_string_to_signed(value, 10, 1, COMMIT_SIZE, field, NULL)
                   ? NULL
                   : "a number from 1 to " G_STRINGIFY(COMMIT_SIZE);
    default:
        g_free(*(char **)field);
        *(char **)field =
            option->type == PATH ? g_canonicalize_filename(value, NULL) : g_strdup(value);
        return *value ? NULL : option->values;
    }
}

static struct error *store_duration(const struct option *option, const char *value, int64_t *field)
{
    TRY((option->type == AGE ? text_parse_age : text_parse_duration)(value, field));
    bool is_lease = option->offset == offsetof(struct config, lease);
    return is_lease && (*field < 100 * MILLISECOND || *field > 600 * SECOND)
               ? error_new(ERROR_USAGE, "expected a time from 0.1s to 10m")
               : NULL;
}

static struct error *not_valid(const char *name, const char *value, const char *expected)
{
    return error_new(ERROR_USAGE, "%s=%.64s is not valid: expected %s", name, value, expected);
}

/* Either letter case will do, and "-" for "_". */
static char *usual_spelling(const char *spelling)
{
    return g_strdelimit(g_ascii_strdown(spelling, (gssize)strnlen(spelling, 64)), "-", '_');
}

static const struct option *find_option(const char *spelling)
{
    g_autofree char *name = usual_spelling(spelling);
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++)
        if (g_str_equal(name, options[i].name))
            return &options[i];
    return NULL;
}

bool config_takes_path(const char *name)
{
    const struct option *option = find_option(name);
    return option && option->type == PATH;
}

void config_offer_names(struct nearest *nearest)
{
    for (size_t i = 0; i < G_N_ELEMENTS(options); i++)
        nearest_offer(nearest, options[i].name);
    for (const char *const *name = fuse_flags; *name; name++)
        nearest_offer(nearest, *name);
    for (const char *const *name = fuse_values; *name; name++)
        nearest_offer(nearest, *name);
}

/* The value is not repeated, since it may be a password under a guessed name. */
static struct error *unknown_option(const char *name)
{
    struct nearest nearest = {.typed = name};
    config_offer_names(&nearest);
    return error_new(
        ERROR_UNKNOWN_SETTING,
        "unknown option \"%.64s\": the nearest is \"%s\", and `stagefs mount --help` lists all",
        name, nearest.best);
}

/* FUSE takes its flags bare, so one that is turned off must leave the list. */
static struct error *set_fuse_option(struct config *config, const char *name, const char *value)
{
    bool on = true;
    if (g_strv_contains(fuse_values, name)) {
        g_ptr_array_add(config->fuse_options, g_strconcat(name, "=", value, NULL));
        return NULL;
    }
    const char *expected = store_value(&(struct option){.type = FLAG}, value, &on);
    if (expected)
        return not_valid(name, value, expected);
    for (unsigned at;
         g_ptr_array_find_with_equal_func(config->fuse_options, name, g_str_equal, &at);)
        g_ptr_array_remove_index(config->fuse_options, at);
    if (on)
        g_ptr_array_add(config->fuse_options, g_strdup(name));
    if (g_str_equal(name, "allow_other"))
        config->allow_other = on;
    return NULL;
}

struct error *config_set(struct config *config, const char *spelling, const char *value)
{
    g_autofree char *name = usual_spelling(spelling);
    if (!*name || index_among(ignored_options, name) >= 0 || g_str_has_prefix(name, "x_"))
        return NULL;
    if (g_str_equal(name, "remount"))
        return error_new(ERROR_USAGE,
                         "remount is not supported: use `stagefs set`, or unmount and mount");
    if (g_strv_contains(fuse_flags, name) || g_strv_contains(fuse_values, name))
        return set_fuse_option(config, name, value);
    const struct option *option = find_option(name);
    if (!option)
        return unknown_option(name);
    void *field = G_STRUCT_MEMBER_P(config, option->offset);
    if (option->type == GLOBS)
        return error_wrap(marker_globs_add(field, value), "%s=%.64s is not valid", name, value);
    if (option->type == DURATION || option->type == AGE)
        return error_wrap(store_duration(option, value, field), "%s=%.64s is not valid", name,
                          value);
    const char *expected = store_value(option, value, field);
    return expected ? not_valid(name, value, expected) : NULL;
}

struct error *config_parse(struct config *config, const char *text)
{
    g_autoptr(GString) word = g_string_new(NULL);
    for (;; text++) {
        if (*text && *text != ',') {
            text += *text == '\\' && text[1];
            g_string_append_c(word, *text);
            continue;
        }
        g_auto(GStrv) parts = g_strsplit(word->str, "=", 2);
        if (parts[0])
            TRY(config_set(config, g_strstrip(parts[0]), parts[1] ? parts[1] : ""));
        if (!*text)
            return NULL;
        g_string_truncate(word, 0);
    }
}

struct error *config_open_store(const struct config *config, struct store **store)
{
    struct store_config settings = config->store;
    settings.stall_timeout = MAX(config->timeout, SECOND);
    settings.state = config->state;
    TRY(store_open(&settings, store));
    (*store)->uploads.limit = config->bwlimit;
    return NULL;
}

char *config_help(void)
{
    GString *help = g_string_new("Options after -o (of the choices, the first is the default):\n");
    for (const struct option *option = options; option < options + G_N_ELEMENTS(options);
         option++) {
        g_autofree char *form = g_strjoin("=", option->name, option->values, NULL);
        g_string_append_printf(help, "  %-26s%s\n", form, option->help);
    }
    g_string_append(help, "  and FUSE's own, such as allow_other, auto_unmount and noexec\n");
    return g_string_free(help, FALSE);
}
