#include "publish/modes/unclosed.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/scope.h"
#include "journal/backlog.h"
#include "remote/records.h"
#include "remote/retry.h"

#define FLAGS STORE_META "/unclosed"

struct flags {
    const struct publish_parts *parts;
    GArray *inodes;
    bool raises;
};

/* A store that refuses this too must not hold up every commit. */
static struct error *warn_of_refusal(struct error *error)
{
    if (error_is(error, ERROR_PERMANENT))
        log_error(LOG_WARNING,
                  error_wrap(g_steal_pointer(&error), "keep track of modes in " FLAGS));
    return error;
}

static struct error *list_flags(struct store *store, GHashTable *inodes)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(warn_of_refusal(error_ignore(store_list(store, FLAGS, &entries), ERROR_ABSENT)));
    for (unsigned i = 0; entries && i < entries->len; i++) {
        gint64 ino;
        if (g_ascii_string_to_signed(((struct store_entry *)entries->pdata[i])->name, 10, ROOT_INO,
                                     INT64_MAX, &ino, NULL))
            g_hash_table_add(inodes, KEY(ino));
    }
    return NULL;
}

static struct error *change_flag(void *context, size_t index)
{
    const struct flags *flags = context;
    g_autofree char *key =
        g_strdup_printf(FLAGS "/%" PRId64, g_array_index(flags->inodes, int64_t, index));
    struct retry retry = {flags->parts->remote, .kind = RETRY_UNDER_LEASE};
    while (retry_next(&retry))
        retry.error = set_flag(flags->parts->store, key, flags->raises);
    return warn_of_refusal(retry.error);
}

static struct error *change_flags(struct flags flags)
{
    return pool_for(flags.parts->remote->workers, flags.inodes->len, change_flag, &flags);
}

static GArray *inodes_in(GHashTable *set)
{
    GArray *inodes = g_array_new(FALSE, FALSE, sizeof(int64_t));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, set);
    for (void *key; g_hash_table_iter_next(&iterator, &key, NULL);)
        g_array_append_vals(inodes, &(int64_t){(int64_t)GPOINTER_TO_SIZE(key)}, 1);
    return inodes;
}

/* A flag stays as long as any debt, since one that was refused may have come to wait instead. */
struct error *unclosed_tell(const struct publish_parts *parts)
{
    journal_enter(parts->journal);
    g_autoptr(GArray) lacking = mode_debts(parts->journal, MODE_REFUSED);
    g_autoptr(GArray) debts = mode_debts(parts->journal, MODE_WAITS);
    TRY(journal_leave(parts->journal, NULL));
    g_autoptr(GHashTable) flagged = g_hash_table_new(NULL, NULL);
    TRY(list_flags(parts->store, flagged));
    for (unsigned i = lacking->len; i-- > 0;)
        if (g_hash_table_contains(flagged, KEY(g_array_index(lacking, int64_t, i))))
            g_array_remove_index_fast(lacking, i);
    for (unsigned i = 0; i < debts->len; i++)
        g_hash_table_remove(flagged, KEY(g_array_index(debts, int64_t, i)));
    g_autoptr(GArray) settled = inodes_in(flagged);
    TRY(change_flags((struct flags){parts, lacking, .raises = true}));
    /* A power cut at the store must not undo a mode whose flag has gone. */
    TRY(settled->len > 0 ? store_flush(parts->store) : NULL);
    return change_flags((struct flags){parts, settled, .raises = false});
}

struct error *unclosed_inherit(const struct publish_parts *parts)
{
    g_autoptr(GHashTable) flagged = g_hash_table_new(NULL, NULL);
    if (!store_has(parts->store, STORE_SETS_MODES))
        return NULL;
    TRY(list_flags(parts->store, flagged));
    g_autoptr(GArray) inodes = inodes_in(flagged);
    journal_enter(parts->journal);
    for (unsigned i = 0; i < inodes->len; i++) {
        struct node node;
        if (node_get(parts->journal, g_array_index(inodes, int64_t, i), &node) && node.nlink > 0) {
            mode_debt_set(parts->journal, node.ino, MODE_REFUSED);
            commit_request(parts->journal);
        }
    }
    return journal_leave(parts->journal, NULL);
}
