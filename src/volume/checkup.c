#include "volume/checkup.h"

#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "remote/records.h"
#include "store/access.h"

#define LATENCY_SAMPLES 7
#define TOLERATED_SKEW (60 * SECOND)

void checkup_say(const struct checkup *checkup, enum grade grade, const char *topic,
                 const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *words = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    checkup->report(checkup->context, grade, topic, words);
}

static struct error *under(const struct checkup *checkup, const char *topic, struct error *error)
{
    if (error)
        checkup_say(checkup, GRADE_FAILED, topic, "%s", error->message);
    return error;
}

static void check_fuse(const struct checkup *checkup)
{
    g_autofree char *helper = g_find_program_in_path("fusermount3");
    if (access("/dev/fuse", R_OK | W_OK))
        checkup_say(checkup, GRADE_WARNING, "fuse", "this user cannot mount here: /dev/fuse: %s",
                    g_strerror(errno));
    else if (!helper && geteuid() != 0)
        checkup_say(checkup, GRADE_WARNING, "fuse",
                    "fusermount3 is missing: install the package fuse3");
    else
        checkup_say(checkup, GRADE_OK, "fuse", "this user may use /dev/fuse");
}

static struct error *check_login(struct checkup *checkup)
{
    const struct config *config = checkup->config;
    TRY(config_open_store(config, &checkup->store));
    struct store *store = checkup->store;
    if (config->create && !config->read_only && store_has(store, STORE_DIRECTORIES))
        error_free(store->ops->mkdir(store, ""));
    TRY(store->ops->connect(store));
    checkup_say(checkup, GRADE_OK, "login", "%s", store->name);
    return NULL;
}

static struct error *check_volume(const struct checkup *checkup)
{
    g_autoptr(record_t) record = NULL;
    int64_t newest;
    TRY(records_highest(checkup->store, &newest));
    if (newest)
        TRY(records_read(checkup->store, newest, &record, NULL));
    if (!record)
        checkup_say(checkup, GRADE_OK, "volume",
                    "none yet; the first mount adopts the files that are there");
    else
        checkup_say(checkup, record->head.claimed ? GRADE_NOTE : GRADE_OK, "volume",
                    "commit %" PRId64 ", %s by %s", newest,
                    record->head.claimed ? "being written" : "last written", record->head.holder);
    return NULL;
}

static int by_duration(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static struct error *check_latency(const struct checkup *checkup, const char *key)
{
    int64_t samples[LATENCY_SAMPLES];
    for (int i = 0; i < LATENCY_SAMPLES; i++) {
        int64_t began = clock_steady();
        TRY(store_look(checkup->store, key, &(struct store_item){0}));
        samples[i] = clock_steady() - began;
    }
    qsort(samples, LATENCY_SAMPLES, sizeof *samples, by_duration);
    int64_t median = samples[LATENCY_SAMPLES / 2];
    checkup_say(checkup, GRADE_OK, "latency", "%.1f ms to look at a name (the median of %d)",
                (double)median / MILLISECOND, LATENCY_SAMPLES);
    return NULL;
}

/* The store stamped the file at some time between `began` and `ended`. */
static void check_clock(const struct checkup *checkup, int64_t stamped, int64_t began,
                        int64_t ended)
{
    double skew = (double)stamped - (double)CLAMP(stamped, began, ended);
    g_autofree char *size = text_duration((int64_t)MIN(ABS(skew), 9e18));
    if (!stamped)
        checkup_say(checkup, GRADE_WARNING, "clock", "the store tells no times");
    else if (ABS(skew) < TOLERATED_SKEW)
        checkup_say(checkup, GRADE_OK, "clock", "within %d s of this machine's",
                    (int)(ABS(skew) / SECOND) + 1);
    else
        checkup_say(
            checkup, GRADE_WARNING, "clock",
            "%s %s this machine's, so files that others put there show wrong times: set the "
            "clocks, or make the server use UTC",
            size, skew > 0 ? "ahead of" : "behind");
}

static struct error *check_transfer(const struct checkup *checkup, const char *key)
{
    struct store *store = checkup->store;
    unsigned char bytes[64 * KIB];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)g_random_int();
    struct store_source source = store_source_from_memory(bytes, sizeof bytes);
    struct store_item item;
    struct sha256 found;
    int64_t began = clock_wall();
    TRY(store->ops->put(store, key, &source, NULL, NULL));
    int64_t ended = clock_wall();
    TRY(store->ops->stat(store, key, &item));
    TRY(hash_on_store(store, key, &found));
    if (!g_str_equal(found.hex, sha256_of(bytes, sizeof bytes).hex))
        return error_new(ERROR_DAMAGED, "a file came back with other bytes: do not use this store");
    checkup_say(checkup, GRADE_OK, "transfer", "a file came back as it was sent");
    check_clock(checkup, item.mtime, began, ended);
    return check_latency(checkup, key);
}

static struct error *check_modes(const struct checkup *checkup, const struct store_item *meta)
{
    struct store *store = checkup->store;
    bool works;
    TRY(access_try(store, &works));
    if (!works)
        checkup_say(checkup, store_has(store, STORE_MIRRORS_MODES) ? GRADE_WARNING : GRADE_NOTE,
                    "modes",
                    "the store takes none, so its own permissions decide who can read there");
    else if (meta->has_mode && (meta->mode & 007))
        checkup_say(checkup, GRADE_WARNING, "modes",
                    "other users can read " STORE_META "; the next mount that writes closes it");
    else
        checkup_say(checkup, GRADE_OK, "modes", "a scratch file could be closed to other users");
    return NULL;
}

static struct error *try_writing(struct checkup *checkup)
{
    struct store *store = checkup->store;
    g_autofree char *key = store_scratch_key(store, "");
    TRY(under(checkup, "rights", store_probe(store)));
    static const enum store_capability later[] = {STORE_COPIES_IF, STORE_FINISHES_IF,
                                                  STORE_APPENDS};
    for (size_t i = 0; i < G_N_ELEMENTS(later); i++)
        TRY(under(checkup, "rights", store_try(store, later[i])));
    checkup->exclusive = records_are_exclusive(store);
    checkup_say(checkup, GRADE_OK, "rights", "list, read, write, %s and delete",
                store_has(store, STORE_DIRECTORIES) ? "rename" : "copy");
    struct error *error = under(checkup, "transfer", check_transfer(checkup, key));
    error_free(store->ops->remove(store, key));
    return error;
}

/* Where there was no .stagefs, it goes again if the store can remove it. */
static struct error *check_writing(struct checkup *checkup)
{
    struct store *store = checkup->store;
    struct store_item meta;
    TRY(under(checkup, "rights", store_look(store, STORE_META, &meta)));
    struct error *error =
        try_writing(checkup) ?: under(checkup, "modes", check_modes(checkup, &meta));
    if (meta.type == STORE_NOTHING && store_has(store, STORE_DIRECTORIES)) {
        error_free(store->ops->rmdir(store, STORE_STAGE));
        error_free(store->ops->rmdir(store, STORE_META));
    }
    return error;
}

static struct error *run_checks(struct checkup *checkup)
{
    g_autoptr(GPtrArray) entries = NULL;
    check_fuse(checkup);
    TRY(under(checkup, "login", check_login(checkup)));
    TRY(under(checkup, "rights", store_list(checkup->store, "", &entries)));
    TRY(under(checkup, "volume", check_volume(checkup)));
    if (checkup->config->read_only) {
        checkup_say(checkup, GRADE_NOTE, "rights",
                    "list; with ro, nothing that needs a write is tested");
        return under(checkup, "latency", check_latency(checkup, STORE_META));
    }
    TRY(check_writing(checkup));
    checkup_capabilities(checkup);
    checkup_guarantees(checkup);
    return NULL;
}

struct error *checkup_run(struct checkup *checkup)
{
    struct error *error = run_checks(checkup);
    g_clear_pointer(&checkup->store, store_close);
    return error;
}
