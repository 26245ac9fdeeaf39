#include "journal/redo.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <xxhash.h>

#include "base/io.h"
#include "base/scope.h"
#include "journal/reserve.h"
#include "journal/wal.h"

/* It bounds a replay and the pause of the commit that takes the log in, and lets the changed pages
 * stay in SQLite's cache. */
#define LONGEST_LOG MIB

/* R4. That is a page for each row, and changes all over a large tree take about half of that. */
#define MOST_ROWS 8192
G_STATIC_ASSERT(MOST_ROWS <= RESERVE_IN_LOG / JOURNAL_PAGE_SIZE);

/* An entry is this head and its statements. A statement is its text, its values, and a type of 0. A
 * value is its type and its number; for text and a blob that is the size of the bytes that follow.
 */
struct head {
    uint64_t sum, size;
};

struct redo {
    struct journal *journal;
    int fd;
    int64_t committed_rows; /* SQLite's count of changed rows at its last commit */
    GByteArray *bytes;      /* the entries, and then the running operation's */
    atomic_size_t end;      /* of the entries */
    uint64_t chain; /* the last entry's sum or else the epoch; 0 while nothing may be deferred */
    uint64_t new_epoch; /* that the running commit stores, or 0 */
    bool holds_pages;   /* see hold_changed_pages */
};

static uint64_t sum_of(const struct redo *redo, size_t size)
{
    return XXH3_64bits_withSeed(redo->bytes->data + redo->end + sizeof(struct head), size,
                                redo->chain);
}

static bool take_entry(struct redo *redo)
{
    struct head head;
    size_t left = redo->bytes->len - redo->end;
    if (left < sizeof head)
        return false;
    memcpy(&head, redo->bytes->data + redo->end, sizeof head);
    if (head.size > left - sizeof head || head.sum != sum_of(redo, head.size))
        return false;
    redo->chain = head.sum;
    redo->end += sizeof head + head.size;
    return true;
}

struct error *redo_open(struct journal *journal, bool to_write, struct redo **result)
{
    g_autofree char *path = g_build_filename(journal_directory(journal), REDO_LOG, NULL);
    uint64_t epoch = setting_number(journal, "epoch");
    TRY(journal_end_transaction(journal, NULL));
    int fd = open(path, (to_write ? O_RDWR | O_CREAT : O_RDONLY) | O_CLOEXEC, 0600);
    if (fd < 0 && (to_write || errno != ENOENT))
        return error_system(errno, "%s", path);
    struct redo *redo = NEW(struct redo, .journal = journal, .fd = fd,
                            .bytes = g_byte_array_sized_new(LONGEST_LOG), .chain = epoch);
    ssize_t size = fd < 0 ? 0 : pread(fd, redo->bytes->data, LONGEST_LOG, 0);
    if (size < 0) {
        struct error *error = error_system(errno, "%s", path);
        redo_close(redo);
        return error;
    }
    g_byte_array_set_size(redo->bytes, size);
    while (epoch && take_entry(redo)) {
    }
    g_byte_array_set_size(redo->bytes, redo->end);
    /* After a power cut, what lies behind them may belong to a later state. */
    redo->chain = 0;
    *result = redo;
    return NULL;
}

void redo_close(struct redo *redo)
{
    if (!redo)
        return;
    scope_close(&redo->fd);
    g_byte_array_unref(redo->bytes);
    g_free(redo);
}

bool redo_has_entries(const struct redo *redo)
{
    return redo && redo->end > 0;
}

static bool has_bytes(int type)
{
    return type == SQLITE_TEXT || type == SQLITE_BLOB;
}

/* Statements are prepared once for each address of their text, which interning keeps the same. */
static const uint8_t *replay_statement(struct journal *journal, const uint8_t *at)
{
    const char *sql = g_intern_string((const char *)at);
    g_autoptr(GArray) values = g_array_new(TRUE, TRUE, sizeof(struct db_value));
    at += strlen(sql) + 1;
    for (struct db_value value; (value.type = *at++);) {
        memcpy(&value.number, at, sizeof value.number);
        value.data = at += sizeof value.number;
        at += has_bytes(value.type) ? value.number : 0;
        g_array_append_val(values, value);
    }
    db_execute(journal, sql, (const struct db_value *)values->data);
    return at;
}

/* A replay must write nothing, so that a journal that cannot commit can still be read. At other
 * times, changed pages that overfill the cache would push out all that are only read. */
static void hold_changed_pages(struct redo *redo, bool hold)
{
    if (hold || redo->holds_pages)
        db_execute(redo->journal, hold ? "PRAGMA cache_spill = -32768" : "PRAGMA cache_spill = 1",
                   DB_VALUES());
    redo->holds_pages = hold;
}

void redo_replay(struct redo *redo)
{
    hold_changed_pages(redo, redo_has_entries(redo));
    for (const uint8_t *at = redo->bytes->data; at < redo->bytes->data + redo->end;) {
        struct head head;
        memcpy(&head, at, sizeof head);
        at += sizeof head;
        for (const uint8_t *end = at + head.size; at < end;)
            at = replay_statement(redo->journal, at);
    }
}

static void add_value(GByteArray *bytes, struct db_value value)
{
    uint8_t type = has_bytes(value.type) && !value.data ? SQLITE_NULL : value.type;
    if (type == SQLITE_TEXT)
        value.number = (int64_t)strlen(value.data) + 1;
    g_byte_array_append(bytes, &type, 1);
    g_byte_array_append(bytes, (const uint8_t *)&value.number, sizeof value.number);
    if (has_bytes(type))
        g_byte_array_append(bytes, value.data, value.number);
}

void redo_note(struct redo *redo, const char *sql, const struct db_value *values)
{
    if (redo->bytes->len > LONGEST_LOG)
        return;
    if (redo->bytes->len == redo->end)
        g_byte_array_set_size(redo->bytes, redo->end + sizeof(struct head));
    g_byte_array_append(redo->bytes, (const uint8_t *)sql, strlen(sql) + 1);
    for (; values->type; values++)
        add_value(redo->bytes, *values);
    g_byte_array_append(redo->bytes, (const uint8_t *)"", 1);
}

bool redo_append(struct redo *redo)
{
    size_t size = redo->bytes->len - redo->end;
    int64_t rows = sqlite3_total_changes64(db_handle(redo->journal)) - redo->committed_rows;
    if (!redo->chain || redo->bytes->len > LONGEST_LOG || rows > MOST_ROWS || size == 0 ||
        (redo->end == 0 && !reserve_covers_log(redo->journal)))
        return false;
    struct head head = {sum_of(redo, size - sizeof head), size - sizeof head};
    uint8_t *entry = redo->bytes->data + redo->end;
    memcpy(entry, &head, sizeof head);
    if (pwrite(redo->fd, entry, size, (off_t)redo->end) != (ssize_t)size)
        return false;
    redo->chain = head.sum;
    redo->end += size;
    return true;
}

/* Other commits keep the epoch, as some write nothing and must work on a full disk. */
void redo_prepare_commit(struct redo *redo, bool defers_next)
{
    redo->chain = 0; /* R3 */
    if (redo->end == 0 && !(defers_next && reserve_covers_log(redo->journal)))
        return;
    sqlite3_randomness(sizeof redo->new_epoch, &redo->new_epoch);
    redo->new_epoch |= 1;
    setting_set_number(redo->journal, "epoch", (int64_t)redo->new_epoch);
}

void redo_end_operation(struct redo *redo, bool committed)
{
    if (committed) {
        redo->chain = redo->new_epoch;
        redo->end = 0;
        redo->committed_rows = sqlite3_total_changes64(db_handle(redo->journal));
    }
    redo->new_epoch = 0;
    g_byte_array_set_size(redo->bytes, redo->end);
}
