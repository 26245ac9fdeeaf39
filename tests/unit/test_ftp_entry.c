#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "store/ftp/entry.h"

#define NOW (INT64_C(1705320000) * SECOND) /* 15 January 2024, noon */
#define FILE_PREFIX "-rw-r--r--    1 ftp      ftp          1234 "

struct example {
    const char *line, *name; /* no name: the line is refused */
    enum store_type type;
    int64_t size;
    const char *stamp;
};

static void check(const struct example *example, bool parsed, const struct ftp_entry *entry)
{
    if (parsed != (example->name != NULL))
        fail_msg("wrong verdict on \"%s\"", example->line);
    if (!parsed)
        return;
    g_autofree char *name = g_strndup(entry->name, entry->name_length);
    assert_string_equal(name, example->name);
    assert_int_equal(entry->item.type, example->type);
    assert_int_equal(entry->item.size, example->size);
    assert_string_equal(entry->item.stamp.text, example->stamp);
}

static void list_lines(G_GNUC_UNUSED void **state)
{
    static const struct example examples[] = {
        {FILE_PREFIX "Jan 15 11:59 a", "a", STORE_FILE, 1234, "202401151159*"},
        {FILE_PREFIX "Dec 31 23:59 last year", "last year", STORE_FILE, 1234, "202312312359*"},
        {FILE_PREFIX "Jan 16 01:00 east", "east", STORE_FILE, 1234, "202401160100*"},
        {FILE_PREFIX "Mar 01 10:00 doubt", "doubt", STORE_FILE, 1234, "*"},
        {FILE_PREFIX "Nov 31 10:00 no such day", "no such day", STORE_FILE, 1234, "*"},
        {FILE_PREFIX "Mar  5  2019 old", "old", STORE_FILE, 1234, "20190305*"},
        {FILE_PREFIX "Mar  5  9999 far", "far", STORE_FILE, 1234, "*"},
        {FILE_PREFIX "Mar  5  2019   a  ", "  a  ", STORE_FILE, 1234, "20190305*"},
        {FILE_PREFIX "Mar  5  2019 a -> b", "a -> b", STORE_FILE, 1234, "20190305*"},
        {FILE_PREFIX "Mar  5  2019 7 May 1 2000 x", "7 May 1 2000 x", STORE_FILE, 1234,
         "20190305*"},
        {"-rw-r--r-- 1 jan 5000000000 Mar 5 2019 a", "a", STORE_FILE, 5000000000, "20190305*"},
        {"drwxr-xr-x+ 2 0 0 4096 Jan 15 11:59 d", "d", STORE_DIRECTORY, 0, ""},
        {"lrwxrwxrwx 1 0 0 1 Jan 15 11:59 a -> b", "a", STORE_OTHER, 0, ""},
        {"crw-rw-rw- 1 0 0 1, 3 Jan 15 11:59 null", "null", STORE_OTHER, 0, ""},
        {"01-15-24  12:05AM                 1234  a b", " a b", STORE_FILE, 1234, "202401150005*"},
        {"01-15-2024  01:05PM                  0 a", "a", STORE_FILE, 0, "202401151305*"},
        {"01-15-99  23:05                      7 a", "a", STORE_FILE, 7, "199901152305*"},
        {"01-15-24  12:05PM       <DIR>           d", " d", STORE_DIRECTORY, 0, ""},
        {"-rw-r--r--. 1 a b 7 Mar 5 2019 a", "a", STORE_FILE, 7, "20190305*"},
        {"-rw-r--r--@ 1 a b 7 Mar 5 2019 a", "a", STORE_FILE, 7, "20190305*"},
        {"-rw-r--r--+1 a b 7 Mar 5 2019 a", "a", STORE_FILE, 7, "20190305*"},
        {"-rw-r--r-- 7 Mar 5 2019 a", "a", STORE_FILE, 7, "20190305*"},
        {"-rw-r--r-- 1 a Domain Users 7 Mar 5 2019 a", "a", STORE_FILE, 7, "20190305*"},
        {"-rw-r--r-- 1 ftp 20 2048 Mar 5 2019 a", "a", STORE_FILE, 2048, "20190305*"},
        {"-rw-r--r-- 1 a 7 Mär 5 2019 May 1 2000 x", "May 1 2000 x", STORE_FILE, 7, "*"},
        {FILE_PREFIX "5 Mar 2019 a", "a", STORE_FILE, 1234, "20190305*"},
        {FILE_PREFIX "26. Juli, 20:10 a", "a", STORE_FILE, 1234, "*"},
        {FILE_PREFIX "янв 15 11:59 a", "a", STORE_FILE, 1234, "*"},
        {FILE_PREFIX "3月  5日 2019年 a", "a", STORE_FILE, 1234, "20190305*"},
        {FILE_PREFIX "Mar  5  2019 12:00 a", "12:00 a", STORE_FILE, 1234, "20190305*"},
        {FILE_PREFIX "Jan 15 11:59 2019 a", "2019 a", STORE_FILE, 1234, "202401151159*"},
        {FILE_PREFIX "Mar 05, 2019 09:47 a", "a", STORE_FILE, 1234, "201903050947*"},
        {FILE_PREFIX "Mar  5 09:47:11 2019 a", "a", STORE_FILE, 1234, "201903050947*"},
        {FILE_PREFIX "2019-03-05 09:47 +0100 a", "+0100 a", STORE_FILE, 1234, "201903050947*"},
        {FILE_PREFIX "2019-03-05 09:47:11.000000000 +0000 a", "a", STORE_FILE, 1234,
         "201903050947*"},
        {FILE_PREFIX "2011/03/05 09:47 a", "a", STORE_FILE, 1234, "201103050947*"},
        {"lrwxrwxrwx 1 0 0 1 Jan 15 11:59 a -> b -> c", "a -> b", STORE_OTHER, 0, ""},
        {"lrwxrwxrwx 1 0 0 6 Jan 15 11:59 a -> b -> c", "a", STORE_OTHER, 0, ""},
        {"lrwxrwxrwx 1 0 0 0 Jan 15 11:59 a -> b -> c", "a -> b -> c", STORE_OTHER, 0, ""},
        {"brw-rw---- 1 0 6 0x1000002 Jan 15 11:59 disk", "disk", STORE_OTHER, 0, ""},
        {"2024-01-15  19:06            1,009,730 a", "a", STORE_FILE, 1009730, "202401151906*"},
        {"01/15/2024  01:05 PM    7 a", "a", STORE_FILE, 7, "202401151305*"},
        {"15.01.2024  13:05:59    7 a", "a", STORE_FILE, 7, "202401151305*"},
        {"01-15-24  12:05PM       <JUNCTION>     j", "j", STORE_OTHER, 0, ""},
        {.line = "01-15-24  12:05PM  34.5 a"},
        {.line = FILE_PREFIX "Mar 5"},
        {.line = "-rw-r--r-- 1 a b 34.5k Mar 5 2019 a"},
        {.line = "-????????? ? ? ? ? ? a"},
        {.line = ""},
        {.line = "total 12"},
        {.line = FILE_PREFIX "Mar  5  2019"},
        {.line = FILE_PREFIX "Mar  5  2019 "},
        {.line = "-rw-r--r-- 1 a b 99999999999999999999 Mar 5 2019 a"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        struct ftp_entry entry;
        check(&examples[i], ftp_parse_list_line(examples[i].line, NOW, &entry), &entry);
    }
}

static void fact_lines(G_GNUC_UNUSED void **state)
{
    static const struct example examples[] = {
        {"type=file;size=3;modify=20240115120000; a", "a", STORE_FILE, 3, "20240115120000"},
        {"Modify=20240115120000.123;Size=0;Type=File;  a; b ", " a; b ", STORE_FILE, 0,
         "20240115120000"},
        {"type=file;size=3; timeless", "timeless", STORE_FILE, 3, "*"},
        {"type=dir;sizd=4096; d", "d", STORE_DIRECTORY, 0, ""},
        {"type=cdir; name", ".", STORE_DIRECTORY, 0, ""},
        {"type=pdir; name", "..", STORE_DIRECTORY, 0, ""},
        {"type=OS.unix=slink:/x;size=2; l", "l", STORE_OTHER, 0, ""},
        {"type=OS.unix=slink:/x y;size=2; l", "l", STORE_OTHER, 0, ""},
        {" TYPE=FILE;UNIX.groupname=Domain Users;SIZE=3; a", "a", STORE_FILE, 3, "*"},
        {"type=file;size=3 a b", "a b", STORE_FILE, 3, "*"},
        {.line = "type=file; no size"},
        {.line = "type=file;size=-1; a"},
        {.line = "size=1; no type"},
        {.line = "type=;size=1; empty type"},
        {.line = "type=file;size=1;"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(examples); i++) {
        struct ftp_entry entry;
        check(&examples[i], ftp_parse_facts(examples[i].line, &entry), &entry);
    }
}

static void replies_to_mlst(G_GNUC_UNUSED void **state)
{
    static const char *const replies[] = {
        "250-Listing /a;type=dir; b\n type=file;size=3; /a\n250 End\n",
        "250- Listing a\ntype=file;size=3; a\n250 End.\n",
        "250-/x;type=dir; a\n250-size=3;type=file; /a\n250 End\n", "213  type=file;size=3 a\n",
        "250-Begin\n   Type=File;Size=3;\n250 End\n"};
    for (size_t i = 0; i < G_N_ELEMENTS(replies); i++) {
        struct store_item item = ftp_parse_mlst(replies[i]);
        assert_true(item.type == STORE_FILE && item.size == 3);
    }
    struct store_item bare = ftp_parse_mlst("250-Begin\n  /a\n250 End\n");
    assert_true(bare.type == STORE_NOTHING && bare.size == -1 && stamp_is_coarse(&bare.stamp));
}

static void times(G_GNUC_UNUSED void **state)
{
    struct store_item item;
    assert_string_equal(ftp_format_time(NOW + SECOND - 1).text, "20240115120000");
    assert_true(ftp_parse_time("20240115120000.5", &item));
    assert_int_equal(item.mtime, NOW);
    assert_false(ftp_parse_time("2024011512000", &item));
    assert_false(ftp_parse_time("191240115120000", &item));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(list_lines), cmocka_unit_test(fact_lines),
                                       cmocka_unit_test(replies_to_mlst), cmocka_unit_test(times)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
