#include "publish/compose.h"

#include "base/scope.h"
#include "journal/attic.h"
#include "journal/marker_globs.h"
#include "journal/record.h"
#include "journal/rescues.h"
#include "journal/told.h"

void compose_head(const struct publish_parts *parts, struct record *record,
                  struct record_head *previous)
{
    struct record_head *head = &record->head;
    record_head_get(parts->journal, 0, previous);
    *head = (struct record_head){.number = previous->number + 1,
                                 .time = clock_wall(),
                                 .claimed = true,
                                 .lease = remote_next_lease(parts->remote),
                                 .id_bound = journal_id_bound(parts->journal),
                                 .last_event = previous->last_event,
                                 .previous = previous->hash,
                                 .previous_outcome = previous->outcome_hash,
                                 .state = RECORD_PREPARED};
    record->markers = g_strdup(marker_globs(parts->journal));
    g_autofree char *volume = previous->number ? g_strdup(previous->volume) : random_name();
    g_strlcpy(head->volume, volume, sizeof head->volume);
    g_strlcpy(head->writer, parts->remote->writer, sizeof head->writer);
    g_strlcpy(head->holder, parts->options->holder, sizeof head->holder);
}

static struct error *add_events(struct journal *journal, struct record *record, int64_t last)
{
    for (int64_t after = record->head.last_event; after < last; after = record->head.last_event) {
        record->head.last_event = MIN(last, after + ROWS_AT_ONCE);
        enter_for_rows(journal, record->events->len);
        events_complete(journal, after, record->head.last_event);
        record_load_events(journal, after, record->head.last_event, record);
        TRY(journal_leave(journal, NULL));
    }
    return NULL;
}

static void want_version(GArray *ids, GHashTable *seen, int64_t id)
{
    if (id && g_hash_table_add(seen, KEY(id)))
        g_array_append_val(ids, id);
}

static struct error *list_versions(struct journal *journal, const struct record *record,
                                   const struct cut *cut, GArray *ids)
{
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct record_node, item, record->nodes) {
        want_version(ids, seen, item->gone ? 0 : item->node.version);
        /* No earlier record may know what was found on the store and changed since. */
        FOR_EACH(struct place, place, item->places)
            if (place->version >= FIRST_FOUND_ID)
                want_version(ids, seen, place->version);
    }
    /* What a killed writer replaced may never have had a name on the store. */
    journal_enter_briefly(journal);
    FOR_EACH(struct place, place, cut->after)
        if (attic_until(place) && rescue_is_pending(journal, place->version))
            want_version(ids, seen, place->version);
    return journal_leave(journal, NULL);
}

static struct error *add_versions(struct journal *journal, struct record *record, const GArray *ids)
{
    for (unsigned first = 0; first < ids->len; first += ROWS_AT_ONCE) {
        enter_for_rows(journal, first);
        for (unsigned i = first; i < MIN(ids->len, first + ROWS_AT_ONCE); i++) {
            struct version version;
            if (version_get(journal, g_array_index(ids, int64_t, i), &version))
                record_add_version(record, &version, version_sums(journal, version.id));
        }
        TRY(journal_leave(journal, NULL));
    }
    return NULL;
}

static struct error *omit_told(struct journal *journal, const struct record *record)
{
    g_autoptr(GHashTable) versions = g_hash_table_new(NULL, NULL);
    FOR_EACH(struct record_version, version, record->versions)
        g_hash_table_insert(versions, KEY(version->version.id), version);
    for (unsigned first = 0; first < record->nodes->len; first += ROWS_AT_ONCE) {
        enter_for_rows(journal, first);
        for (unsigned i = first; i < MIN(record->nodes->len, first + ROWS_AT_ONCE); i++) {
            struct record_node *item = record->nodes->pdata[i];
            void *version;
            if (g_hash_table_steal_extended(versions, KEY(item->node.version), NULL, &version))
                told_omit_sums(journal, item->node.ino, version);
            told_omit_xattrs(journal, item);
        }
        TRY(journal_leave(journal, NULL));
    }
    return NULL;
}

static void add_steps(struct record *record, struct cut *cut, const char *stage_name)
{
    g_autofree char *prefix = g_strconcat(stage_name, "-", NULL);
    struct plan_rules rules = cut->rules;
    rules.gather_prefix = prefix;
    g_ptr_array_unref(record->steps);
    record->steps = plan_steps(cut->before, cut->after, &rules);
    FOR_EACH(struct step, step, record->steps)
        step->staged = step->from && g_hash_table_contains(cut->staged, step->from->path);
}

struct error *compose_changes(const struct publish_parts *parts, struct record *record,
                              struct cut *cut, const char *stage_name)
{
    g_autoptr(GArray) ids = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_ptr_array_extend_and_steal(record->nodes, g_steal_pointer(&cut->nodes));
    TRY(list_versions(parts->journal, record, cut, ids));
    TRY(add_versions(parts->journal, record, ids));
    TRY(omit_told(parts->journal, record));
    add_steps(record, cut, stage_name);
    return add_events(parts->journal, record, cut->last_event);
}
