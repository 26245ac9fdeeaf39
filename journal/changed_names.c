#include "journal/changed_names.h"

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/db.h"
#include "journal/places.h"

/* The setting that says that this journal has noted the changes of all its backlog. */
#define COMPLETE "notes_names"
/* What is noted for this one is seen by all that wait in the queue. */
#define FIRST_CUT 1

static int64_t count_names_up_to_two(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(journal, "SELECT count(*) FROM (SELECT 1 FROM entries WHERE ino = ? LIMIT 2)",
                     INT(ino));
}

static void note_for(struct journal *journal, const struct entry *entry, int64_t cut)
{
    DB_RUN(journal, "INSERT OR IGNORE INTO changed_names VALUES (?, ?, ?, ?, ?)", INT(entry->ino),
           INT(entry->parent), TEXT(entry->name), TEXT(entry_stored_name(entry)), INT(cut));
}

static void note(struct journal *journal, const struct entry *entry)
{
    note_for(journal, entry, backlog_next_cut(journal));
}

void changed_names_note_all(struct journal *journal, int64_t ino)
{
    note(journal, &(struct entry){.ino = ino, .name = ""});
}

static bool is_placeless(struct journal *journal, int64_t ino)
{
    struct node node;
    return node_get(journal, ino, &node) && !node.tx && !S_ISREG(node.mode) && !S_ISDIR(node.mode);
}

static bool is_refused(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(journal, "SELECT state IN ('parked', 'retried') FROM backlog WHERE ino = ?",
                     INT(ino));
}

void changed_names_note_departure(struct journal *journal, int64_t parent, const char *name)
{
    g_autoptr(entry_t) entry = entry_get(journal, parent, name);
    if (entry && (is_placeless(journal, entry->ino) || is_refused(journal, entry->ino) ||
                  count_names_up_to_two(journal, entry->ino) == 2))
        note(journal, entry);
}

void changed_names_note_arrival(struct journal *journal, const struct entry *entry)
{
    changed_names_note_departure(journal, entry->parent, entry->name);
    int64_t others = count_names_up_to_two(journal, entry->ino);
    if (others == 1)
        changed_names_note_all(journal, entry->ino);
    else if (others == 2)
        note(journal, entry);
}

void changed_names_note_place(struct journal *journal, const struct place *place)
{
    if (count_names_up_to_two(journal, place->ino) < 2)
        return;
    g_autoptr(entry_t) entry = place_find_name(journal, place);
    if (entry)
        note(journal, entry);
}

void changed_names_note_parked(struct journal *journal, const struct record *record)
{
    if (!parked_any(journal))
        return;
    FOR_EACH(struct record_node, item, record->nodes)
        if (!item->gone &&
            DB_NUMBER(journal, "SELECT cut FROM backlog WHERE ino = ? AND state = 'parked'",
                      INT(item->node.ino)))
            FOR_EACH(struct entry, entry, item->names)
                note_for(journal, entry, FIRST_CUT);
}

void changed_names_open(struct journal *journal)
{
    if (setting_number(journal, COMPLETE))
        return;
    DB_RUN(journal, "INSERT OR IGNORE INTO changed_names SELECT ino, 0, '', '', cut FROM backlog "
                    "WHERE cut IS NOT NULL");
    setting_set_number(journal, COMPLETE, 1);
}

void changed_names_clear(struct journal *journal, int64_t cut)
{
    DB_RUN(journal,
           "DELETE FROM changed_names AS c WHERE cut <= ? AND NOT EXISTS (SELECT 1 FROM backlog "
           "WHERE ino = c.ino AND (tied OR shelf) AND state = 'parked')",
           INT(cut));
}

GPtrArray *changed_names_up_to(struct journal *journal, int64_t cut)
{
    GPtrArray *names = g_ptr_array_new_with_free_func(entry_free);
    FOR_ROWS(row, journal,
             "SELECT parent, stored, ino FROM changed_names WHERE cut <= ? AND parent", INT(cut))
        g_ptr_array_add(names, entry_new(db_int(row, 0), db_text(row, 1), NULL, db_int(row, 2)));
    return names;
}

/* The last line of a parked inode may have left out what the store refused. */
static bool needs_whole_line(struct journal *journal, int64_t ino)
{
    return DB_NUMBER(journal, "SELECT 1 FROM changed_names WHERE ino = ? AND parent = 0",
                     INT(ino)) ||
           is_refused(journal, ino);
}

bool changed_names_load(struct journal *journal, struct record_node *item)
{
    int64_t ino = item->node.ino;
    if (item->gone || S_ISDIR(item->node.mode) || item->node.nlink < 2 ||
        needs_whole_line(journal, ino))
        return false;
    FOR_ROWS(row, journal,
             "SELECT DISTINCT parent, name, nullif(stored, name), EXISTS (SELECT 1 FROM entries e "
             "WHERE e.parent = c.parent AND e.name = c.name AND e.ino = ?1 "
             "AND coalesce(alias, e.name) = stored) FROM changed_names c WHERE ino = ?1",
             INT(ino))
        g_ptr_array_add(db_int(row, 3) ? item->names : item->unlinked,
                        entry_new(db_int(row, 0), db_text(row, 1), db_text(row, 2), ino));
    item->more_names = true;
    return true;
}
