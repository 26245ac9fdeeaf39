#include "remote/snapshot_flags.h"

#include <inttypes.h>

#include "base/scope.h"
#include "journal/record.h"
#include "journal/snapshots.h"
#include "remote/records.h"

#define FLAGS STORE_META "/snapshot"
#define MADE "made"
#define WHOLE "whole"

static char *key_of(int64_t event, const char *flag)
{
    return g_strdup_printf(FLAGS "/%012" PRId64 "-%s", event, flag);
}

static struct error *put_flag(struct store *store, int64_t event, const char *flag)
{
    g_autofree char *key = key_of(event, flag);
    return error_wrap(set_flag(store, key, true), "write %s", key) ?: store_flush(store);
}

static struct error *remove_flag(struct store *store, int64_t event, const char *flag)
{
    g_autofree char *key = key_of(event, flag);
    return set_flag(store, key, false) ?: store_flush(store);
}

static struct error *has_flag(struct store *store, int64_t event, const char *flag, bool *has)
{
    g_autofree char *key = key_of(event, flag);
    struct store_item item = {.type = STORE_NOTHING};
    struct error *error = store_look(store, key, &item);
    *has = item.type != STORE_NOTHING;
    return error;
}

/* A put that fails deletes its file, which must not leave "made" alone. */
static struct error *raise_both(struct store *store, int64_t event)
{
    return remove_flag(store, event, MADE)
               ?: put_flag(store, event, WHOLE) ?: put_flag(store, event, MADE);
}

/* Adds the events that a listing shows with each flag. It may be cut short. */
static struct error *list_flags(struct store *store, GHashTable *made, GHashTable *whole)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(error_ignore(store_list(store, FLAGS, &entries), ERROR_ABSENT));
    for (unsigned i = 0; entries && i < entries->len; i++) {
        char *end;
        int64_t event = g_ascii_strtoll(((struct store_entry *)entries->pdata[i])->name, &end, 10);
        if (g_str_equal(end, "-" MADE))
            g_hash_table_add(made, KEY(event));
        if (g_str_equal(end, "-" WHOLE))
            g_hash_table_add(whole, KEY(event));
    }
    return NULL;
}

/* A store that refuses flags for another reason than room must not hold up every commit. */
struct error *snapshot_flags_raise(struct store *store, struct journal *journal)
{
    journal_enter(journal);
    g_autoptr(GArray) events =
        snapshots_between(journal, record_last_event(journal, RECORD_STORED), INT64_MAX);
    TRY(journal_leave(journal, NULL));
    for (unsigned i = 0; i < events->len; i++) {
        AUTO_ERROR *error = raise_both(store, g_array_index(events, int64_t, i));
        if (error_is(error, ERROR_RETRYABLE) || error_is(error, ERROR_STORE_FULL))
            return g_steal_pointer(&error);
    }
    return NULL;
}

struct error *snapshot_flags_lower(struct store *store, struct journal *journal, int64_t last_event)
{
    journal_enter_briefly(journal);
    g_autoptr(GArray) events =
        snapshots_deleted_in(journal, record_last_event(journal, RECORD_DONE), last_event);
    TRY(journal_leave(journal, NULL));
    for (unsigned i = 0; i < events->len; i++)
        TRY(remove_flag(store, g_array_index(events, int64_t, i), WHOLE));
    return NULL;
}

static struct error *remove_both(struct store *store, GHashTable *events)
{
    g_autoptr(GList) list = g_hash_table_get_keys(events);
    for (const GList *link = list; link; link = link->next) {
        int64_t event = (int64_t)GPOINTER_TO_SIZE(link->data);
        TRY(remove_flag(store, event, MADE) ?: remove_flag(store, event, WHOLE));
    }
    return NULL;
}

struct error *snapshot_flags_tidy(struct remote *remote)
{
    struct store *store = remote->store;
    struct journal *journal = remote->journal;
    journal_enter(journal);
    bool is_settled = snapshots_are_as_recorded(journal) && snapshots_were_used(journal);
    g_autoptr(GArray) events = snapshots_between(journal, 0, INT64_MAX);
    TRY(journal_leave(journal, NULL));
    if (!is_settled)
        return NULL;
    g_autoptr(GHashTable) found = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) made = g_hash_table_new(NULL, NULL);
    TRY(list_flags(store, made, found));
    g_autoptr(GArray) lacking = g_array_new(FALSE, FALSE, sizeof(int64_t));
    for (unsigned i = 0; i < events->len; i++) {
        int64_t event = g_array_index(events, int64_t, i);
        g_hash_table_remove(found, KEY(event));
        if (!g_hash_table_remove(made, KEY(event)))
            g_array_append_val(lacking, event);
    }
    /* A writer that was replaced before its listing would take its successor's flags for waste. */
    if (g_hash_table_size(found) + g_hash_table_size(made) + lacking->len > 0)
        TRY(remote_confirm_volume(remote, false));
    TRY(remove_both(store, found) ?: remove_both(store, made));
    for (unsigned i = 0; i < lacking->len; i++)
        TRY(raise_both(store, g_array_index(lacking, int64_t, i)));
    return NULL;
}

/* "made" is asked for last, since a writer that raises both anew has none meanwhile. */
static struct error *is_lowered(struct store *store, int64_t event, bool *lowered)
{
    bool whole, again;
    TRY(has_flag(store, event, WHOLE, &whole));
    TRY(has_flag(store, event, MADE, lowered));
    TRY(has_flag(store, event, WHOLE, &again));
    *lowered &= !whole && !again;
    return NULL;
}

struct error *snapshot_flags_obey(struct store *store, struct journal *journal, bool is_writer)
{
    journal_enter(journal);
    g_autoptr(GArray) events = snapshots_standing(journal);
    TRY(journal_leave(journal, NULL));
    g_autoptr(GHashTable) made = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) whole = g_hash_table_new(NULL, NULL);
    if (events->len > 0)
        TRY(list_flags(store, made, whole));
    for (unsigned i = 0; i < events->len; i++) {
        int64_t event = g_array_index(events, int64_t, i);
        bool lowered = false;
        if (!g_hash_table_contains(whole, KEY(event)))
            TRY(is_lowered(store, event, &lowered));
        if (!lowered)
            continue;
        journal_enter(journal);
        snapshot_adopt_deletion(journal, event, is_writer);
        TRY(journal_leave(journal, NULL));
    }
    return NULL;
}
