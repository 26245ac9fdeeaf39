#include "publish/steps/conflict_copies.h"

/* Its value is the file's stamp, the copy's stamp and the copy's name, with spaces between. */
static char *setting_for(const char *key)
{
    return g_strconcat("conflict_copy:", key, NULL);
}

struct error *conflict_copy_exists(const struct publish_parts *parts, const char *key,
                                   const struct store_item *found, bool *exists)
{
    g_autofree char *setting = setting_for(key);
    journal_enter_briefly(parts->journal);
    g_autofree char *value = setting_text(parts->journal, setting);
    TRY(journal_leave(parts->journal, NULL));
    g_auto(GStrv) fields = g_strsplit(value ?: "", " ", 3);
    struct store_item copy = {.type = STORE_NOTHING};
    if (g_strv_length(fields) == 3 && g_str_equal(fields[0], found->stamp.text))
        TRY(store_look(parts->store, fields[2], &copy));
    *exists = copy.type == STORE_FILE && copy.size == found->size &&
              g_str_equal(copy.stamp.text, fields[1]);
    return NULL;
}

struct error *conflict_copy_remember(const struct publish_parts *parts, const char *key,
                                     const struct store_item *found, const char *name,
                                     const struct store_item *copy)
{
    g_autofree char *setting = setting_for(key);
    g_autofree char *value = g_strjoin(" ", found->stamp.text, copy->stamp.text, name, NULL);
    journal_enter_briefly(parts->journal);
    setting_set_text(parts->journal, setting, value);
    return journal_leave(parts->journal, NULL);
}

struct error *conflict_copy_forget(const struct publish_parts *parts, const char *key)
{
    g_autofree char *setting = setting_for(key);
    journal_enter_briefly(parts->journal);
    g_autofree char *value = setting_text(parts->journal, setting);
    if (value)
        setting_remove(parts->journal, setting);
    return journal_leave(parts->journal, NULL);
}
