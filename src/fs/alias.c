/* Names that a store cannot hold are published with %XX escapes and a tag, as in "a%0Ab~3f2c9d41".
 * The record has the true name, so the spelling need not be reversible. */
#include <string.h>

#include "base/path.h"
#include "fs/internal.h"

#define TAG_LENGTH 8
#define LONGEST_STEM 240

/* The number of bytes at the start of `rest` that the store takes as they are. */
static size_t plain_length(const struct store *store, const char *rest)
{
    bool plain_only = store_has(store, STORE_NEEDS_PLAIN_NAMES), last = rest[1] == '\0';
    if (store_has(store, STORE_HOLDS_ANY_BYTES) && !plain_only)
        return 1;
    gunichar letter = g_utf8_get_char_validated(rest, -1);
    if (letter >= (gunichar)-2 || g_unichar_iscntrl(letter) || (last && *rest == ' ') ||
        (plain_only && (strchr("\\:*?\"<>|", *rest) || (last && *rest == '.'))))
        return 0;
    return g_utf8_next_char(rest) - rest;
}

static bool is_plain(const struct store *store, const char *name)
{
    for (size_t length; *name; name += length)
        if (!(length = plain_length(store, name)))
            return false;
    return true;
}

static char *escape(const struct store *store, const char *name, unsigned salt)
{
    GString *alias = g_string_new(NULL);
    for (const char *rest = name; *rest && alias->len < LONGEST_STEM;) {
        size_t length = plain_length(store, rest);
        if (length)
            g_string_append_len(alias, rest, (gssize)length);
        else
            g_string_append_printf(alias, "%%%02X", (unsigned char)*rest);
        rest += MAX(length, 1);
    }
    g_autofree char *salted = g_strdup_printf("%u/%s", salt, name);
    g_string_append_printf(alias, "~%.*s", TAG_LENGTH, sha256_of(salted, strlen(salted)).hex);
    return g_string_free(alias, FALSE);
}

static bool is_taken(struct fs *fs, int64_t parent, const char *stored)
{
    if (store_has(fs->store, STORE_FOLDS_CASE))
        return entry_has_twin(fs->journal, parent, stored) ||
               (parent == ROOT_INO && g_ascii_strcasecmp(stored, STORE_META) == 0);
    /* Otherwise only an alias can be in the way, and every alias has a tag. */
    g_autofree char *owner =
        strchr(stored, '~') ? entry_name_for_stored(fs->journal, parent, stored) : NULL;
    return owner != NULL;
}

char *alias_for(struct fs *fs, struct fs_name name)
{
    bool looks_like_folder =
        store_has(fs->store, STORE_OBJECTS) && g_str_has_suffix(name.name, "_$folder$");
    if (is_plain(fs->store, name.name) && !looks_like_folder &&
        !is_taken(fs, name.parent, name.name))
        return NULL;
    for (unsigned salt = 0;; salt++) {
        g_autofree char *alias = escape(fs->store, name.name, salt);
        if (!is_taken(fs, name.parent, alias))
            return g_steal_pointer(&alias);
    }
}
