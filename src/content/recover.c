#include "content/recover.h"

#include "base/log.h"
#include "base/scope.h"
#include "content/aside.h"
#include "content/hasher.h"
#include "content/spool.h"
#include "journal/damage.h"
#include "journal/tree.h"

/* A row that says that a draft's file has no name is evidence only in a journal that is whole. */
static struct error *end_drafts(struct content *content, bool damaged)
{
    struct journal *journal = content->journal;
    g_autoptr(GPtrArray) drafts = draft_rows(journal);
    g_autoptr(GHashTable) interrupted = g_hash_table_new(g_int64_hash, g_int64_equal);
    FOR_EACH(struct draft_row, draft, drafts)
        if (!draft->set_aside)
            g_hash_table_add(interrupted, &draft->id);
    TRY(journal_end_transaction(journal, NULL));
    TRY(spool_recover_slots(content->spool, damaged ? NULL : interrupted));
    FOR_EACH(struct draft_row, draft, drafts) {
        if (!draft->set_aside) {
            TRY(aside_draft(content, draft, "a write was interrupted"));
            if (!draft->set_aside && !damaged)
                retired_add(journal, draft->id);
            struct node node;
            if (node_get(journal, draft->ino, &node) && node_is_unborn(&node))
                tree_unlink_all(journal, node.ino);
        } else if (access(draft->set_aside, F_OK) != 0) {
            extents_replace(journal, draft->id, NULL);
            draft_row_delete(journal, draft->id);
        }
    }
    return journal_end_transaction(journal, NULL);
}

/* That no row names a file is no evidence that it is garbage: the row may be lost. */
static struct error *take_in_spooled(struct content *content, const struct folder_entry *entry)
{
    struct journal *journal = content->journal;
    struct version version;
    bool known = version_get(journal, entry->id, &version);
    bool is_copy = known && version.home == HOME_JOURNAL && small_size(journal, entry->id) > 0;
    bool retired = is_copy || (!known && (entry->size == 0 || retired_has(journal, entry->id)));
    if (retired)
        retired_add(journal, entry->id);
    /* A number that the journal has lost must not be given to another file. */
    if (entry->id < FIRST_FOUND_ID / 2)
        journal_raise_id_bound(journal, entry->id + 1);
    TRY(journal_end_transaction(journal, NULL));
    if (!retired && (!known || version.home == HOME_JOURNAL))
        return aside_unknown(content, entry->id);
    spool_add(content->spool, entry);
    return NULL;
}

struct error *content_recover(struct content *content)
{
    struct journal *journal = content->journal;
    aside_prepare(content);
    journal_enter(journal);
    g_autofree char *copy = journal_damaged_copy(journal);
    bool damaged = copy && setting_number(journal, "damage_is_new"); /* since the last recovery */
    TRY(journal_leave(journal, NULL));
    if (damaged)
        log_error(LOG_WARNING, error_wrap(aside_lost_files(content, copy), "recover lost files"));
    g_autoptr(GArray) files = NULL;
    journal_enter(journal);
    struct error *error =
        end_drafts(content, damaged) ?: folder_list(spool_folder(content->spool), &files);
    for (unsigned i = 0; !error && i < files->len; i++)
        error = take_in_spooled(content, &g_array_index(files, struct folder_entry, i));
    room_count(content->room, ROOM_JOURNAL, small_total(journal));
    if (damaged)
        setting_set_number(journal, "damage_is_new", 0);
    return journal_leave(journal, error);
}

/* The bytes are written again: a flush that has failed leaves them in memory, where no later one
 * would find them. */
static struct error *check_and_rewrite(struct spool_file *file, int64_t size, GBytes *sums)
{
    g_autofree char *data = g_malloc(BLOCK_SIZE);
    for (int64_t block = 0; block < block_count(size); block++) {
        size_t length = block_length(size, block);
        TRY(spool_read(file, data, length, block * BLOCK_SIZE));
        if (!block_matches(sums, block, data, length))
            return error_plain(ERROR_DAMAGED);
        TRY(spool_write(file, data, length, block * BLOCK_SIZE));
    }
    spool_hold_open(file);
    return NULL;
}

/* Any other version was flushed before it was sealed. */
struct error *content_check_arrival(struct content *content, int64_t id, bool *arrived)
{
    struct journal *journal = content->journal;
    struct version version;
    journal_enter(journal);
    bool checkable =
        version_get(journal, id, &version) && version.home == HOME_SPOOL && version.whole;
    g_autoptr(GBytes) sums = checkable ? version_sums(journal, id) : NULL;
    TRY(journal_leave(journal, NULL));
    g_autoptr(spool_file_t) file = NULL;
    TRY(sums ? spool_use(content->spool, id, &file) : NULL);
    struct error *error = file ? check_and_rewrite(file, version.size, sums) : NULL;
    *arrived = !sums || (file && !error);
    log_error(LOG_INFO, error);
    return NULL;
}
