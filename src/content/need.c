#include "content/need.h"

#include "base/clock.h"
#include "content/layout.h"
#include "journal/backlog.h"
#include "journal/queue.h"
#include "journal/tree.h"
#include "journal/uploads.h"

#define DROPPED_AT_ONCE 2

static bool take_turn(atomic_llong *next_look)
{
    long long due = *next_look, now = clock_steady();
    return now >= due && atomic_compare_exchange_strong(next_look, &due, now + NEED_INTERVAL);
}

static bool is_worth_dropping(const struct cut_needs *cut)
{
    return cut->dropped || cut->dropped_before < DROPPED_AT_ONCE ||
           backlog_measure(cut->content->journal).bytes <= cut->unstaged / 2;
}

/* For a file that has only been patched, starting again would throw away more than it saves. */
static bool file_keeps_most(const struct need *need)
{
    struct content *content = need->cut->content;
    struct node node;
    struct version version;
    if (!node_get(content->journal, need->ino, &node) || node.nlink == 0 ||
        !version_get(content->journal, need->version, &version))
        return false;
    if (node.version == version.id)
        return true;
    g_autoptr(GArray) then = content_resolve(content, version.id, 0, version.size);
    g_autoptr(GArray) now = content_resolve(content, node.version, 0, node.size);
    int64_t kept = 0;
    for (unsigned i = 0; then && now && i < then->len; i++) {
        const struct extent *extent = layout_at(then, i);
        kept += layout_count(now, extent->start, extent->size, extent->source);
    }
    return kept > version.size / 2;
}

static void look(struct need *need)
{
    struct cut_needs *cut = need->cut;
    struct journal *journal = cut->content->journal;
    if (cut->keeps_all)
        return;
    journal_enter_briefly(journal);
    bool drops = !file_keeps_most(need) && is_worth_dropping(cut);
    if (drops) /* a cut in the queue needs it until that is merged */
        queue_skip_replaced(journal);
    drops = drops && !upload_serves_others(journal, need->version, need->ino, cut->last_event);
    /* A journal that fails proves nothing, and the commit will meet that failure itself. */
    AUTO_ERROR *failure = journal_leave(journal, NULL);
    if (drops && !failure)
        cut->dropped = need->ended = true;
}

struct error *need_begin(struct need *need)
{
    need->next_look = clock_steady() + NEED_INTERVAL;
    if (take_turn(&need->cut->next_look))
        look(need);
    return need_check(need);
}

struct error *need_check(struct need *need)
{
    if (!need)
        return NULL;
    if (take_turn(&need->next_look))
        look(need);
    return need->ended ? error_new(ERROR_NOT_WANTED, "its content has been deleted or replaced")
                       : NULL;
}
