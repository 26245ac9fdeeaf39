#include "content/sweep.h"

#include "content/cache.h"
#include "content/stager.h"
#include "journal/damage.h"
#include "journal/places.h"

/* Notes which spool files are retired, and which are only a cache by now. */
static void sort_spool(struct content *content, GArray *retired, GArray *published)
{
    struct journal *journal = content_journal(content);
    g_autoptr(GArray) listed = retired_list(journal), spooled = spool_ids(content_spool(content));
    for (unsigned i = 0; i < listed->len; i++) {
        int64_t id = g_array_index(listed, int64_t, i);
        if (spool_has(content_spool(content), id))
            g_array_append_val(retired, id);
        else
            retired_delete(journal, id);
    }
    for (unsigned i = 0; i < spooled->len; i++) {
        struct version version;
        if (version_get(journal, g_array_index(spooled, int64_t, i), &version) &&
            version.home == HOME_STORE && version_has_place(journal, version.id))
            g_array_append_val(published, version.id);
    }
}

/* A power cut must not bring back a row whose file is gone, so the journal is flushed first. */
struct error *sweep_spool(struct content *content)
{
    g_autoptr(GArray) retired = g_array_new(FALSE, FALSE, sizeof(int64_t));
    g_autoptr(GArray) published = g_array_new(FALSE, FALSE, sizeof(int64_t));
    journal_enter(content_journal(content));
    if (!journal_is_corrupt(content_journal(content)))
        sort_spool(content, retired, published);
    TRY(journal_leave(content_journal(content), NULL));
    if (retired->len == 0 && published->len == 0)
        return NULL;
    TRY(content_flush(content));
    for (unsigned i = 0; i < retired->len; i++) {
        stager_abandon(content_stager(content), g_array_index(retired, int64_t, i));
        spool_delete(content_spool(content), g_array_index(retired, int64_t, i));
    }
    for (unsigned i = 0; i < published->len; i++) {
        stager_abandon(content_stager(content), g_array_index(published, int64_t, i));
        cache_take_from_spool(content_cache(content), g_array_index(published, int64_t, i));
    }
    content_note_progress(content);
    return NULL;
}

/* In a corrupt journal, that nothing refers to a version proves nothing. */
struct error *content_sweep(struct content *content)
{
    struct journal *journal = content_journal(content);
    g_autoptr(GArray) deleted = g_array_new(FALSE, FALSE, sizeof(int64_t));
    journal_enter(journal);
    int64_t freed = journal_is_corrupt(journal) ? 0 : versions_delete_garbage(journal, deleted);
    for (unsigned i = 0; i < deleted->len; i++)
        if (spool_has(content_spool(content), g_array_index(deleted, int64_t, i)))
            retired_add(journal, g_array_index(deleted, int64_t, i));
    TRY(journal_leave(journal, NULL));
    room_count(content_room(content), ROOM_JOURNAL, -freed);
    for (unsigned i = 0; i < deleted->len; i++)
        cache_delete(content_cache(content), g_array_index(deleted, int64_t, i));
    if (deleted->len > 0)
        content_note_progress(content);
    return sweep_spool(content);
}
