#include "publish/old_stamps.h"

#include "base/scope.h"
#include "content/content.h"
#include "journal/backlog.h"
#include "journal/record.h"
#include "remote/records.h"
#include "store/clock.h"
#include "store/stamp.h"

#define SETTING "stamps_marked"

/* Needs the journal's lock. History has this machine's times, and stamps have the store's. */
static void mark(struct journal *journal, struct store *store)
{
    int64_t behind = clock_wall() - store_clock_now(store).earliest;
    g_autoptr(GPtrArray) places =
        places_stamped_early(journal, LONGEST_TICK + behind, !store_has(store, STORE_SETS_TIME));
    FOR_EACH(struct place, place, places) {
        struct store_item item = item_of_place(place);
        g_autofree char *stamp = stamp_to_text(&item, TICK_RUNNING);
        place_refine_stamp(journal, place, stamp);
        dirty_mark(journal, place->ino);
    }
}

struct error *old_stamps_mark(struct journal *journal, struct store *store)
{
    struct record_head head;
    g_autoptr(record_t) newest = NULL;
    if (store_has(store, STORE_OBJECTS) || store->clock.tick == FINE_TICK)
        return NULL;
    journal_enter(journal);
    record_head_get(journal, 0, &head);
    bool done = setting_number(journal, SETTING);
    TRY(journal_leave(journal, NULL));
    if (done)
        return NULL;
    if (head.number)
        TRY(records_read(store, head.number, &newest, NULL));
    journal_enter(journal);
    if (newest && !newest->head.marks_stamps)
        mark(journal, store);
    setting_set_number(journal, SETTING, 1);
    return journal_leave(journal, NULL);
}
