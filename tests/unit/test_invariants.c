/* A sound journal passes, and each statement of invariants.sql can fail. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/scope.h"
#include "journal/invariants.h"
#include "journals.h"

/* /d/file is published, and /layer is built on its content. Clone 20 is empty. */
static const char sound[] =
    "PRAGMA synchronous = OFF; BEGIN;"
    "INSERT INTO settings VALUES ('id_bound', 100), ('writer', 'w');"
    "INSERT INTO contents (id, size, home, whole, base, base_size) "
    "VALUES (10, 8, 0, 1, NULL, 0), (11, 8, 1, 0, 10, 8);"
    "INSERT INTO extents VALUES (11, 2, 3, 11, 0); INSERT INTO small (version, data) VALUES (11, "
    "x'010203');"
    "INSERT INTO nodes (ino, mode, nlink, size, version, tx) VALUES (1, 16877, 3, 0, NULL, NULL), "
    "(2, 16877, 2, 0, NULL, NULL), (3, 33188, 1, 8, 10, NULL), (4, 33188, 1, 8, 11, NULL), "
    "(3 << 52, 16832, 1, 0, NULL, 3 << 52), (20, 16877, 2, 0, NULL, 20);"
    "INSERT INTO entries (parent, name, ino) VALUES (1, 'd', 2), (2, 'file', 3), (1, 'layer', 4), "
    "(1, '.stagefs', 3 << 52), (3 << 52, 'tx-20', 20);"
    "INSERT INTO clones (id, last) VALUES (20, 20);"
    "INSERT INTO places (id, parent, name, kind, ino, version) "
    "VALUES (2, 1, 'd', 0, 2, NULL), (3, 2, 'file', 1, 3, 10);"
    "INSERT INTO backlog (ino, state, cut) VALUES (4, 'dirty', 1);"
    "INSERT INTO records (number, state, writer, last_event) VALUES (1, 3, 'w', 2), (2, 3, 'w', 4);"
    "COMMIT;";

static const struct {
    const char *harm, *violation;
} cases[] = {
    {"PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, '(ino)', '(alias)') "
     "WHERE name = 'entries_by_ino'",
     "J1: "},
    {"DELETE FROM nodes WHERE ino = 3", "J2: the name 'file' in 2"},
    {"UPDATE entries SET parent = 4 WHERE ino = 3", "J2: the name 'file' lies in 4"},
    {"INSERT INTO entries (parent, name, ino) VALUES (1, 'e', 2)", "J2: directory 2 has 2 names"},
    {"UPDATE entries SET parent = 2 WHERE ino = 2", "J2: directory 2 cannot be reached"},
    {"UPDATE nodes SET nlink = 2 WHERE ino = 3", "J3: inode 3"},
    {"UPDATE nodes SET nlink = 2 WHERE ino = 1", "J3: directory 1"},
    {"UPDATE nodes SET target = 'x' WHERE ino = 3", "J4: inode 3 has a version or a target"},
    {"UPDATE nodes SET size = 9 WHERE ino = 3", "J4: inode 3 has 9 bytes"},
    {"UPDATE nodes SET version = NULL WHERE ino = 4", "J4: inode 4 is unborn"},
    {"INSERT INTO xattrs VALUES (9, 'user.a', x'')", "J4: the attribute"},
    {"DELETE FROM small", "J5: version 11 lacks"},
    {"INSERT INTO small (version, data) VALUES (12, x'01')", "J5: there are bytes"},
    {"UPDATE contents SET sums = x'01'", "J5: the checksums"},
    {"UPDATE contents SET base_size = 9", "J6: the base of version 11"},
    {"UPDATE contents SET home = 0", "J6: the base of version 11"},
    {"UPDATE contents SET base = 11 WHERE id = 11", "J6: the bases of version 11"},
    {"INSERT INTO extents VALUES (11, 4, 1, 0, 0)", "J6: the extent at 4"},
    {"INSERT INTO extents VALUES (11, 7, 2, 0, 0)", "J6: the extent at 7"},
    {"INSERT INTO extents VALUES (11, 6, 1, 10, 8)", "J6: the extent at 6"},
    {"INSERT INTO extents VALUES (12, 0, 1, 10, 0)", "J6: the extent at 0 of version 12"},
    {"UPDATE contents SET refs = 1 WHERE id = 10", "J7: version 10"},
    {"INSERT INTO refs (version, kind, holder) VALUES (12, 'rescue', 13)", "J7: version 12"},
    {"UPDATE places SET parent = 2 WHERE id = 2", "J8: the place 'd' lies in no"},
    {"UPDATE places SET kind = 3 WHERE id = 3", "J8: the place 'file' does not fit"},
    {"UPDATE backlog SET cut = NULL", "J9: inode 4 does not fit"},
    {"INSERT INTO parked_markers VALUES (4, 'm', 2, NULL)", "J9: inode 4 has the turn"},
    {"DELETE FROM backlog", "J9: inode 4 is neither"},
    {"UPDATE entries SET name = 'other' WHERE ino = 3", "J9: inode 3 is neither"},
    {"UPDATE entries SET parent = 1 WHERE ino = 3", "J9: inode 3 is neither"},
    {"UPDATE records SET number = 3 WHERE number = 2", "J10: commit 3 does not follow"},
    {"UPDATE records SET state = 1 WHERE number = 1", "J10: commit 2 does not follow"},
    {"UPDATE records SET state = 1 WHERE number = 2", "J10: commit 2 is unfinished"},
    {"INSERT INTO steps (record, seq) VALUES (3, 0)", "J10: there are steps"},
    {"UPDATE nodes SET tx = 20 WHERE ino = 3", "J11: inode 3 belongs"},
    {"INSERT INTO clones (id) VALUES (30)", "J11: clone 30 has no root"},
    {"DELETE FROM clones", "J11: clone 20 is gone"},
    {"INSERT INTO clone_nodes (ino) VALUES (21)", "J11: inode 21 is noted"},
    {"UPDATE settings SET value = 20 WHERE name = 'id_bound'", "J12: the number 20"},
    {"INSERT INTO history (seq, op) VALUES (5, 'lost')", "J13: event 5, a lost"},
    {"INSERT INTO history (seq, op, version) VALUES (5, 'kept', 10)", "J13: event 5, a kept"},
    {"INSERT INTO history (seq, op, detail) VALUES (5, 'snapshot', 's')", "J13: event 5"},
    {"INSERT INTO batch_keys VALUES (5, 'key', NULL)", "J13: there is a fact of event 5"},
    {"INSERT INTO former_entries VALUES (1, 'x', 3, NULL, NULL)", "J14: a former row of inode 1"},
    {"INSERT INTO cuts VALUES (3, 0, 100, 8); INSERT INTO former_entries VALUES (1, 'x', 3, 2, "
     "NULL)",
     "J14: inode 2 has 1 links and 2 names"},
};

/* One to a line. */
static char *violations_after(const char *harm)
{
    AUTO_STATE(state);
    struct journal *journal = NULL;
    succeeds(journal_open(state, &journal));
    journal_close(journal);
    g_autofree char *script = g_strconcat(sound, harm, NULL);
    g_free(sql_on(state, script));
    g_autoptr(GPtrArray) violations = g_ptr_array_new_with_free_func(g_free);
    succeeds(journal_open_to_read(state, &journal));
    succeeds(journal_check(journal, violations));
    journal_close(journal);
    g_ptr_array_add(violations, NULL);
    return g_strjoinv("\n", (char **)violations->pdata);
}

static void a_sound_journal_passes(G_GNUC_UNUSED void **unused)
{
    /* /layer is new, and its first seal waits for the disk. */
    g_autofree char *found = violations_after(
        "UPDATE nodes SET version = NULL WHERE ino = 4; INSERT INTO seals (ino) VALUES (4)");
    g_autofree char *plain = violations_after("");
    assert_string_equal(found, "");
    assert_string_equal(plain, "");
}

static void each_check_can_fail(G_GNUC_UNUSED void **unused)
{
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *found = violations_after(cases[i].harm);
        if (!strstr(found, cases[i].violation))
            fail_msg("%s: gave \"%s\"", cases[i].harm, found);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_journal_passes),
        cmocka_unit_test(each_check_can_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
