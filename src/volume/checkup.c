#include "volume/checkup.h"

#include <errno.h>
#include <inttypes.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "remote/records.h"
#include "store/access.h"
#include "volume/rehearsal.h"

#define LATENCY_SAMPLES 7
#define TOLERATED_SKEW (60 * SECOND)

struct checkup {
    const struct config *config;
    checkup_report *report;
    struct store *store;
    bool exclusive; /* the store lets only one of two writers create a record */
};

G_GNUC_PRINTF(4, 5)
static void say(const struct checkup *checkup, enum grade grade, const char *topic,
                const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *words = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    checkup->report(grade, topic, words);
}

static struct error *under(const struct checkup *checkup, const char *topic, struct error *error)
{
    if (error)
        say(checkup, GRADE_FAILED, topic, "%s", error->message);
    return error;
}

static void check_fuse(const struct checkup *checkup)
{
    g_autofree char *helper = g_find_program_in_path("fusermount3");
    if (access("/dev/fuse", R_OK | W_OK))
        say(checkup, GRADE_WARNING, "fuse", "this user cannot mount here: /dev/fuse: %s",
            g_strerror(errno));
    else if (!helper && geteuid() != 0)
        say(checkup, GRADE_WARNING, "fuse", "fusermount3 is missing: install the package fuse3");
    else
        say(checkup, GRADE_OK, "fuse", "this user may use /dev/fuse");
}

static struct error *check_login(struct checkup *checkup)
{
    const struct config *config = checkup->config;
    TRY(config_open_store(config, &checkup->store));
    struct store *store = checkup->store;
    if (config->create && !config->read_only && store_has(store, STORE_DIRECTORIES))
        error_free(store->ops->mkdir(store, ""));
    TRY(store->ops->connect(store));
    say(checkup, GRADE_OK, "login", "%s", store->name);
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
        say(checkup, GRADE_OK, "volume",
            "none yet; the first mount adopts the files that are there");
    else
        say(checkup, record->head.claimed ? GRADE_NOTE : GRADE_OK, "volume",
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
    say(checkup, GRADE_OK, "latency", "%.1f ms to look at a name (the median of %d)",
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
        say(checkup, GRADE_WARNING, "clock", "the store tells no times");
    else if (ABS(skew) < TOLERATED_SKEW)
        say(checkup, GRADE_OK, "clock", "within %d s of this machine's",
            (int)(ABS(skew) / SECOND) + 1);
    else
        say(checkup, GRADE_WARNING, "clock",
            "%s %s this machine's, so files that others put there show wrong times: set the "
            "clocks, or make the server use UTC",
            size, skew > 0 ? "ahead of" : "behind");
}

static struct error *check_transfer(const struct checkup *checkup, struct sample *sample)
{
    struct store *store = checkup->store;
    for (size_t i = 0; i < SAMPLE_SIZE; i++)
        sample->bytes[i] = (unsigned char)g_random_int();
    sample->source = store_source_from_memory(sample->bytes, SAMPLE_SIZE);
    sample->hash = sha256_of(sample->bytes, SAMPLE_SIZE);
    struct store_item item;
    struct sha256 found;
    int64_t began = clock_wall();
    TRY(store->ops->put(store, sample->key, &sample->source, NULL, &sample->stored));
    int64_t ended = clock_wall();
    TRY(store->ops->stat(store, sample->key, &item));
    TRY(hash_on_store(store, sample->key, &found));
    if (!g_str_equal(found.hex, sample->hash.hex))
        return error_new(ERROR_DAMAGED, "a file came back with other bytes: do not use this store");
    say(checkup, GRADE_OK, "transfer", "a file came back as it was sent");
    check_clock(checkup, item.mtime, began, ended);
    return check_latency(checkup, sample->key);
}

static struct error *check_modes(const struct checkup *checkup, const struct store_item *meta)
{
    struct store *store = checkup->store;
    bool works;
    TRY(access_try(store, &works));
    if (!works)
        say(checkup, store_has(store, STORE_MIRRORS_MODES) ? GRADE_WARNING : GRADE_NOTE, "modes",
            "the store takes none, so its own permissions decide who can read there");
    else if (meta->has_mode && (meta->mode & 007))
        say(checkup, GRADE_WARNING, "modes",
            "other users can read " STORE_META "; the next mount that writes closes it");
    else
        say(checkup, GRADE_OK, "modes", "a scratch file could be closed to other users");
    return NULL;
}

/* The key has just been removed. */
static void check_versions(const struct checkup *checkup, const char *key)
{
    if (!store_has(checkup->store, STORE_KEEPS_VERSIONS))
        return;
    AUTO_ERROR *error = checkup->store->ops->drop_versions(checkup->store, key);
    say(checkup, error ? GRADE_WARNING : GRADE_OK, "versions", "%s",
        error ? error->message
              : "the bucket keeps those of your files, and stagefs can delete its temporary ones");
}

static struct error *try_writing(struct checkup *checkup)
{
    struct store *store = checkup->store;
    g_autofree char *key = store_scratch_key(store, "");
    TRY(under(checkup, "rights", store_probe(store)));
    static const enum store_capability later[] = {STORE_COPIES_IF, STORE_COPIES_FROM_IF,
                                                  STORE_FINISHES_IF, STORE_CHECKS_PARTS,
                                                  STORE_APPENDS};
    for (size_t i = 0; i < G_N_ELEMENTS(later); i++)
        TRY(under(checkup, "rights", store_try(store, later[i])));
    checkup->exclusive = records_are_exclusive(store);
    say(checkup, GRADE_OK, "rights", "list, read, write, %s and delete",
        store_has(store, STORE_DIRECTORIES) ? "rename" : "copy");
    struct sample sample = {.key = key};
    struct error *error = under(checkup, "transfer", check_transfer(checkup, &sample))
                              ?: rehearse(store, &sample, checkup->report);
    error_free(store->ops->remove(store, key));
    check_versions(checkup, key);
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

/* One that a store lacks is worth a word only on the kind of store that could have it. */
static const struct {
    enum store_capability capability;
    enum store_capability kind;
    const char *words;
} abilities[] = {
    {STORE_DIRECTORIES, 0, "renames"},
    {STORE_RENAMES_OVER, STORE_DIRECTORIES, "renames over a file"},
    {STORE_SPARES_FULL_DIRECTORY, STORE_DIRECTORIES, "refuses to rename over a full directory"},
    {STORE_OBJECTS, 0, "copies on the server"},
    {STORE_CHECKS_HASH, STORE_OBJECTS, "checks hashes"},
    {STORE_CHECKS_PARTS, STORE_OBJECTS, "checks the hash of a part"},
    {STORE_PUTS_IF, STORE_OBJECTS, "conditional writes"},
    {STORE_COPIES_IF, STORE_OBJECTS, "conditional copies"},
    {STORE_COPIES_FROM_IF, STORE_OBJECTS, "conditions on the source of a copy"},
    {STORE_SETS_TIME, STORE_DIRECTORIES, "sets times"},
    {STORE_APPENDS, STORE_DIRECTORIES, "appends"},
    {STORE_FINISHES_IF, STORE_OBJECTS, "conditional uploads in parts"},
};

static void tell_abilities(const struct checkup *checkup)
{
    g_autoptr(GString) had = g_string_new(NULL), lacked = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(abilities); i++) {
        GString *list = store_has(checkup->store, abilities[i].capability) ? had : lacked;
        if (list == had || store_has(checkup->store, abilities[i].kind))
            g_string_append_printf(list, "%s%s", list->len ? ", " : "", abilities[i].words);
    }
    say(checkup, GRADE_OK, "can", "%s", had->str);
    if (lacked->len)
        say(checkup, GRADE_NOTE, "lacks", "%s", lacked->str);
}

static void tell_quirks(const struct checkup *checkup)
{
    struct store *store = checkup->store;
    g_autoptr(GPtrArray) quirks = g_ptr_array_new_null_terminated(0, NULL, TRUE);
    if (store->ops->tell_quirks)
        store->ops->tell_quirks(store, quirks);
    if (store_has(store, STORE_DIRECTORIES) && !store->clock.tick)
        g_ptr_array_add(quirks, "its stamps count whole seconds");
    g_autofree char *words = quirks->len ? g_strjoinv("; ", (char **)quirks->pdata) : NULL;
    if (words)
        say(checkup, GRADE_NOTE, "server", "%s", words);
}

static void tell_capabilities(const struct checkup *checkup)
{
    struct store *store = checkup->store;
    tell_abilities(checkup);
    tell_quirks(checkup);
    if (store_has(store, STORE_FOLDS_CASE))
        say(checkup, GRADE_NOTE, "names", "letter case is ignored, so twins are published escaped");
    if (store_has(store, STORE_FOLDS_FORM))
        say(checkup, GRADE_NOTE, "names",
            "Unicode's spellings of a letter are one name, so twins are published escaped");
    if (store_has(store, STORE_NEEDS_PLAIN_NAMES))
        say(checkup, GRADE_NOTE, "names", "those with \\ : * ? \" < > | are published escaped");
    else if (store_has(store, STORE_BENDS_PATHS))
        say(checkup, GRADE_NOTE, "names", "those with \\ or a final dot are published escaped");
    int64_t total = 0, available = 0;
    AUTO_ERROR *unknown = store->ops->space ? store->ops->space(store, &total, &available) : NULL;
    g_autofree char *left = text_size(available), *size = text_size(total);
    if (!unknown && total > 0)
        say(checkup, GRADE_OK, "space", "%s free of %s", left, size);
}

/* A guarantee is kept whole unless there is a `limit`. */
static void judge(const struct checkup *checkup, const char *id, const char *title,
                  enum grade grade, const char *limit)
{
    say(checkup, limit ? grade : GRADE_OK, id, "%s%s%s", title, limit ? ": " : "",
        limit ? limit : "");
}

static const char *durability_limit(const struct store *store)
{
    return store_has(store, STORE_FLUSHES) ||
                   !store_has(store, STORE_DIRECTORIES | STORE_WRITES_IN_PLACE)
               ? NULL
               : "the store cannot be told to flush, so a power cut there may lose what sync has "
                 "seen";
}

static void judge_promotion(const struct checkup *checkup)
{
    const struct store *store = checkup->store;
    enum verify_mode verify = checkup->config->verify;
    if (verify == VERIFY_SIZE && !store_guards_uploads(store)) {
        judge(checkup, "G4", "checked promotion", GRADE_WARNING,
              "verify=size lets an upload through that this connection has damaged");
        return;
    }
    if (store_has(store, STORE_WRITES_IN_PLACE)) {
        judge(checkup, "G4", "checked promotion", GRADE_NOTE,
              "the server copies a checked upload into place bit by bit, so a reader or a crash "
              "there can meet a part of it");
        return;
    }
    bool reads = verify == VERIFY_READBACK || !store_guards_uploads(store);
    say(checkup, GRADE_OK, "G4", "checked promotion: %s",
        reads ? "uploads are read back"
        : store_has(store, STORE_CHECKS_HASH)
            ? "the store checks the hash of each upload"
            : "nothing can damage an upload on its way, and its size is checked");
}

static const char *order_limit(const struct store *store)
{
    return store_has(store, STORE_DIRECTORIES) && !store_has(store, STORE_RENAMES_OVER)
               ? "a name is missing for a moment while its file is replaced"
               : NULL;
}

static const char *outside_limit(const struct store *store)
{
    if (store_has(store, STORE_DIRECTORIES))
        return "an outside write in the very moment of ours to the same name can be lost";
    if (!store_has(store, STORE_PUTS_IF) ||
        !store_has(store, STORE_FINISHES_IF | STORE_JOINS_BLINDLY))
        return "an outside write in the seconds before ours to the same name can be lost";
    return store_has(store, STORE_COPIES_IF)
               ? "an outside write in the seconds before we delete that name can be lost"
               : "an outside write in the seconds before we copy onto or delete that name can be "
                 "lost";
}

/* What the capabilities mean for the guarantees in docs/semantics.md. */
static void tell_guarantees(const struct checkup *checkup)
{
    const struct store *store = checkup->store;
    judge(checkup, "G1", "atomic namespace", GRADE_OK, NULL);
    judge(checkup, "G2", "whole files", GRADE_OK, NULL);
    judge(checkup, "G3", "durability", GRADE_NOTE, durability_limit(store));
    judge_promotion(checkup);
    judge(checkup, "G5", "order for direct readers", GRADE_NOTE, order_limit(store));
    judge(checkup, "G6", "outside writers lose nothing", GRADE_NOTE, outside_limit(store));
    judge(checkup, "G7", "the store is enough", GRADE_OK, NULL);
    judge(checkup, "G8", "checked reads and history", GRADE_OK, NULL);
    judge(checkup, "G9", "one writer", GRADE_NOTE,
          checkup->exclusive ? NULL
                             : "the store cannot create a record exclusively, so each is announced "
                               "first, which costs three more requests");
}

static struct error *run_checks(struct checkup *checkup)
{
    g_autoptr(GPtrArray) entries = NULL;
    check_fuse(checkup);
    TRY(under(checkup, "login", check_login(checkup)));
    TRY(under(checkup, "rights", store_list(checkup->store, "", &entries)));
    TRY(under(checkup, "volume", check_volume(checkup)));
    if (checkup->config->read_only) {
        say(checkup, GRADE_NOTE, "rights", "list; with ro, nothing that needs a write is tested");
        return under(checkup, "latency", check_latency(checkup, STORE_META));
    }
    TRY(check_writing(checkup));
    tell_capabilities(checkup);
    tell_guarantees(checkup);
    return NULL;
}

struct error *checkup_run(const struct config *config, checkup_report *report)
{
    struct checkup checkup = {config, .report = report};
    struct error *error = run_checks(&checkup);
    store_close(checkup.store);
    return error;
}
