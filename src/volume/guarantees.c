/* What a store's capabilities mean for the guarantees in docs/semantics.md. */
#include "base/text.h"
#include "volume/checkup.h"

static const struct {
    enum store_capability capability;
    const char *words;
} abilities[] = {
    {STORE_DIRECTORIES, "renames"},
    {STORE_RENAMES_OVER, "renames over a file"},
    {STORE_OBJECTS, "copies on the server"},
    {STORE_CHECKS_HASH, "checks SHA-256"},
    {STORE_PUTS_IF, "conditional writes"},
    {STORE_COPIES_IF, "conditional copies"},
    {STORE_SETS_TIME, "sets times"},
    {STORE_APPENDS, "appends"},
    {STORE_FINISHES_IF, "conditional uploads in parts"},
};

void checkup_capabilities(const struct checkup *checkup)
{
    struct store *store = checkup->store;
    g_autoptr(GString) list = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(abilities); i++)
        if (store_has(store, abilities[i].capability))
            g_string_append_printf(list, "%s%s", list->len ? ", " : "", abilities[i].words);
    checkup_say(checkup, GRADE_OK, "can", "%s", list->str);
    if (store_has(store, STORE_FOLDS_CASE))
        checkup_say(checkup, GRADE_NOTE, "names",
                    "letter case is ignored, so twins are published escaped");
    if (store_has(store, STORE_FOLDS_FORM))
        checkup_say(checkup, GRADE_NOTE, "names",
                    "Unicode's spellings of a letter are one name, so twins are published escaped");
    if (store_has(store, STORE_NEEDS_PLAIN_NAMES))
        checkup_say(checkup, GRADE_NOTE, "names",
                    "those with \\ : * ? \" < > | are published escaped");
    int64_t total = 0, available = 0;
    AUTO_ERROR *unknown = store->ops->space ? store->ops->space(store, &total, &available) : NULL;
    g_autofree char *left = text_size(available), *size = text_size(total);
    if (!unknown && total > 0)
        checkup_say(checkup, GRADE_OK, "space", "%s free of %s", left, size);
}

/* A guarantee is kept whole unless there is a `limit`. */
static void judge(const struct checkup *checkup, const char *id, const char *title,
                  enum grade grade, const char *limit)
{
    checkup_say(checkup, limit ? grade : GRADE_OK, id, "%s%s%s", title, limit ? ": " : "",
                limit ? limit : "");
}

static const char *durability_limit(const struct store *store)
{
    return store->ops->flush || store_has(store, STORE_OBJECTS)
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
    bool reads = verify == VERIFY_READBACK || !store_guards_uploads(store);
    checkup_say(checkup, GRADE_OK, "G4", "checked promotion: %s",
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
    if (!store_has(store, STORE_PUTS_IF) || !store_has(store, STORE_FINISHES_IF))
        return "an outside write in the seconds before ours to the same name can be lost";
    return store_has(store, STORE_COPIES_IF)
               ? "an outside write in the seconds before we delete that name can be lost"
               : "an outside write in the seconds before we copy onto or delete that name can be "
                 "lost";
}

void checkup_guarantees(const struct checkup *checkup)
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
