#include "format/checkpoint_name.h"

#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

char *checkpoint_name_text(const struct checkpoint_name *name)
{
    return g_strdup_printf("%012" PRId64 "-%s-%s.sqlite.zst", name->commit,
                           name->is_base ? "base" : "full", name->sha256);
}

bool checkpoint_name_parse(const char *text, struct checkpoint_name *name)
{
    char digits[16] = "", kind[5] = "";
    *name = (struct checkpoint_name){0};
    if (!text || sscanf(text, "%15[0-9]-%4[a-z]-%64[0-9a-f]", digits, kind, name->sha256) != 3)
        return false;
    name->commit = g_ascii_strtoll(digits, NULL, 10);
    name->is_base = g_str_equal(kind, "base");
    g_autofree char *again = checkpoint_name_text(name);
    return name->commit > 0 && strlen(name->sha256) == 64 && g_str_equal(text, again);
}
