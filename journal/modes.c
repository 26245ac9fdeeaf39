#include "journal/modes.h"

#include "journal/db.h"

int64_t mode_pass_position(struct journal *journal)
{
    return setting_number(journal, "mode_pass");
}

bool mode_pass_is_running(struct journal *journal)
{
    int64_t position = mode_pass_position(journal);
    return position == MODE_PASS_DUE || position > 0;
}

void mode_pass_move(struct journal *journal, int64_t position)
{
    setting_set_number(journal, "mode_pass", position);
}

GArray *mode_pass_next(struct journal *journal, int limit)
{
    return DB_NUMBERS(journal,
                      "SELECT ino FROM places WHERE ino > ? AND kind = 0 ORDER BY ino LIMIT ?",
                      INT(MAX(mode_pass_position(journal), 0)), INT(limit));
}
