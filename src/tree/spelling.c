/* Names that a store cannot hold are published with %XX escapes and a tag, as in "a%0Ab~3f2c9d41".
 * The record has the true name, so the spelling need not be reversible. */
#include "tree/spelling.h"

#include <limits.h>
#include <string.h>

#include "base/scope.h"
#include "journal/backlog.h"
#include "journal/places.h"
#include "journal/queue.h"

#define TAG_LENGTH 8
#define LONGEST_STEM 240

/* The number of bytes at the start of `rest` that the store takes as they are. */
static size_t plain_length(const struct store *store, const char *rest)
{
    bool plain_only = store_has(store, STORE_NEEDS_PLAIN_NAMES), last = rest[1] == '\0';
    if (store_has(store, STORE_HOLDS_ANY_BYTES) && !store_has(store, STORE_QUOTES_NAMES) &&
        !plain_only)
        return 1;
    gunichar letter = g_utf8_get_char_validated(rest, -1);
    if (letter >= (gunichar)-2 || g_unichar_iscntrl(letter) || (last && *rest == ' ') ||
        (letter == 0x201B && store_has(store, STORE_QUOTES_NAMES)) ||
        (plain_only && strchr(":*?\"<>|", *rest)) ||
        (store_has(store, STORE_NEEDS_PLAIN_NAMES | STORE_BENDS_PATHS) &&
         (*rest == '\\' || (last && *rest == '.'))))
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

/* In the Unicode form that the store would turn it into, so that listings show what was sent. */
static char *in_form_of(const struct store *store, const char *name)
{
    if (!store_has(store, STORE_COMPOSES | STORE_DECOMPOSES) || !g_utf8_validate(name, -1, NULL))
        return g_strdup(name);
    return g_utf8_normalize(name, -1,
                            store_has(store, STORE_COMPOSES) ? G_NORMALIZE_NFC : G_NORMALIZE_NFD);
}

static struct sha256 tag_of(const char *name, unsigned salt)
{
    g_autofree char *salted = g_strdup_printf("%u/%s", salt, name);
    return sha256_of(salted, strlen(salted));
}

static char *escape(const struct store *store, const char *name, unsigned salt)
{
    g_autoptr(GString) alias = g_string_new(NULL);
    g_autofree char *formed = in_form_of(store, name);
    for (const char *rest = formed; *rest && alias->len < LONGEST_STEM;) {
        size_t length = plain_length(store, rest);
        if (length)
            g_string_append_len(alias, rest, (gssize)length);
        else
            g_string_append_printf(alias, "%%%02X", (unsigned char)*rest);
        rest += MAX(length, 1);
    }
    g_string_append_printf(alias, "~%.*s", TAG_LENGTH, tag_of(name, salt).hex);
    return in_form_of(store, alias->str); /* an accent may join the last digit of an escape */
}

char *spelling_original(const char *stored)
{
    const char *tag = strrchr(stored, '~');
    if (!tag || strlen(tag + 1) != TAG_LENGTH)
        return g_strdup(stored);
    g_autofree char *stem = g_strndup(stored, tag - stored),
                    *unescaped = g_uri_unescape_string(stem, "/");
    const char *guesses[] = {stem, unescaped};
    for (size_t i = 0; i < G_N_ELEMENTS(guesses); i++)
        if (guesses[i] && path_name_is_safe(guesses[i]) &&
            g_str_has_prefix(tag_of(guesses[i], 0).hex, tag + 1))
            return g_strdup(guesses[i]);
    return g_strdup(stored);
}

static bool are_twins(const struct store *store, const char *a, const char *b)
{
    char *(*fold)(const char *) = store_has(store, STORE_FOLDS_CASE) ? path_fold : path_fold_form;
    g_autofree char *first = fold(a), *second = fold(b);
    return g_str_equal(first, second);
}

GPtrArray *spelling_twins(struct journal *journal, const struct store *store, int64_t parent,
                          const char *stored)
{
    GPtrArray *twins = g_ptr_array_new_with_free_func(g_free);
    if (!store_has(store, STORE_FOLDS))
        return twins;
    g_autoptr(GPtrArray) entries = entries_like(journal, parent, stored);
    FOR_EACH(struct entry, entry, entries)
        if (are_twins(store, entry_stored_name(entry), stored))
            g_ptr_array_add(twins, g_strdup(entry_stored_name(entry)));
    return twins;
}

static bool is_taken(struct journal *journal, const struct store *store, int64_t parent,
                     const char *stored)
{
    if (store_has(store, STORE_FOLDS)) {
        g_autoptr(GPtrArray) twins = spelling_twins(journal, store, parent, stored);
        return twins->len > 0 || (parent == ROOT_INO && are_twins(store, stored, STORE_META));
    }
    /* Otherwise only an alias can be in the way. Each has a tag, or another Unicode form. */
    g_autofree char *owner = strchr(stored, '~') || !g_str_is_ascii(stored)
                                 ? entry_name_for_stored(journal, parent, stored)
                                 : NULL;
    return owner != NULL;
}

char *spelling_alias(struct journal *journal, const struct store *store, int64_t parent,
                     const char *name)
{
    g_autofree char *formed = in_form_of(store, name);
    bool looks_like_folder = store_has(store, STORE_OBJECTS) && g_str_has_suffix(name, "_$folder$");
    if (is_plain(store, formed) && strlen(formed) <= NAME_MAX && !looks_like_folder &&
        !is_taken(journal, store, parent, formed))
        return g_str_equal(formed, name) ? NULL : g_steal_pointer(&formed);
    for (unsigned salt = 0;; salt++) {
        g_autofree char *alias = escape(store, name, salt);
        if (!is_taken(journal, store, parent, alias))
            return g_steal_pointer(&alias);
    }
}

static void choose_again(struct journal *journal, const struct store *store, int64_t ino)
{
    struct node node;
    if (!node_get(journal, ino, &node) || (!S_ISREG(node.mode) && !S_ISDIR(node.mode)))
        return;
    g_autoptr(GPtrArray) entries = entries_of(journal, ino);
    FOR_EACH(struct entry, entry, entries) {
        g_autoptr(GPtrArray) published = places_of_name(journal, entry);
        if (published->len > 0)
            continue;
        entry_delete(journal, entry->parent, entry->name);
        g_autofree char *alias = spelling_alias(journal, store, entry->parent, entry->name);
        entry_put(journal, &(struct entry){entry->parent, ino, entry->name, alias},
                  store_has(store, STORE_FOLDS));
        if (g_strcmp0(alias, entry->alias) != 0)
            dirty_mark(journal, ino);
    }
}

void spelling_learn(struct journal *journal, const struct store *store)
{
    unsigned found = store->capabilities & STORE_PROBED;
    if (found == setting_number(journal, "capabilities"))
        return;
    setting_set_number(journal, "capabilities", found);
    if (found & STORE_FOLDS)
        entries_fold_all(journal);
    queue_merge_all(journal); /* its cuts have the old spellings */
    g_autoptr(GArray) inodes = backlog_inodes(journal);
    for (unsigned i = 0; i < inodes->len; i++)
        choose_again(journal, store, g_array_index(inodes, int64_t, i));
}
