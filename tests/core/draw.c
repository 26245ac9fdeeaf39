/* Draws the steps of a seed. These dice are not the scheduler's, so the steps that a run has
 * printed replay it as exactly as its seed does. */
#include <inttypes.h>
#include <string.h>

#include "tests/core/steps.h"

#define LENGTH 30
#define DEEPEST 3

static GRand *dice;
static const char *sizes;
static GArray *deck; /* each kind of step, as often as it is to be drawn */

static unsigned below(unsigned limit)
{
    return g_rand_int_range(dice, 0, (int)limit);
}

static const char *one_of(const char *choices)
{
    char **list = g_strsplit(choices, "|", -1);
    return list[below(g_strv_length(list))];
}

static const char *existing(const struct model_tree *tree, uint32_t type)
{
    const char *chosen = NULL;
    unsigned count = 0;
    EACH_NAME(name, tree)
        if ((!type || (name->mode & S_IFMT) == type) && below(++count) == 0)
            chosen = name->path;
    return chosen;
}

static const char *directory(const struct model_tree *tree)
{
    const char *path = below(3) ? existing(tree, S_IFDIR) : NULL;
    return path && g_strv_length(g_strsplit(path, "/", -1)) < DEEPEST ? path : "";
}

/* Few names, so that they meet. */
static const char *any_name(const struct model_tree *tree)
{
    const char *above = directory(tree);
    if (memory_server_has(world.server, MEMORY_BENDS_PATHS) && below(5) == 0)
        return path_below(above, one_of("a.|a\\b"));
    return path_below(above, one_of("a|a|a|b|b|c|c|d|B|" REFUSED_NAME "|" MARKER "|" OWN_MARKER
                                    "|" INDEXES "|InRelease"));
}

static const char *batch(const struct model_tree *tree)
{
    GString *lines = g_string_new(NULL);
    for (unsigned count = 1 + below(2) * below(3); count > 0; count--) {
        const char *verb = one_of("rename|rename|copy|copy|exchange|remove|mkdir|absent|present");
        const char *old = existing(tree, 0) ?: "a";
        const char *new = word_is(verb, "exchange") ? existing(tree, 0) ?: "b" : any_name(tree);
        bool takes_new = word_is(verb, "mkdir") || word_is(verb, "absent");
        g_string_append_printf(lines, "%s%s:%s", lines->len ? "," : "", verb,
                               takes_new ? new : old);
        if (strstr("rename copy exchange", verb))
            g_string_append_printf(lines, ":%s", new);
    }
    return lines->str;
}

static const char *number(int64_t value)
{
    return g_strdup_printf("%" PRId64, value);
}

static const char *path_word(const char *kind, const struct model_tree *tree)
{
    if (word_is(kind, "NAME") || (word_is(kind, "TARGET") && below(2)))
        return any_name(tree);
    if (word_is(kind, "FILE"))
        return existing(tree, S_IFREG) ?: "a";
    if (word_is(kind, "SYMLINK"))
        return existing(tree, S_IFLNK) ?: "a";
    if (word_is(kind, "EXISTING") || word_is(kind, "TARGET") || (word_is(kind, "PAST") && below(2)))
        return existing(tree, 0) ?: "a";
    if (word_is(kind, "DIRECTORY") || word_is(kind, "PAST"))
        return directory(tree);
    if (word_is(kind, "PLACE"))
        return below(2) ? any_name(tree) : "in-place";
    return word_is(kind, "BATCH") ? batch(tree) : NULL;
}

static const char *word(const char *kind, const struct model_tree *tree)
{
    const char *path = path_word(kind, tree);
    if (path)
        return *path ? path : ".";
    if (word_is(kind, "FOUND"))
        return g_strconcat("found-", number(below(100)), NULL);
    if (word_is(kind, "FILL"))
        return number(below(below(4) ? 1000 : 2));
    if (word_is(kind, "SIZE") || word_is(kind, "OFFSET"))
        return one_of(sizes);
    if (word_is(kind, "CALL"))
        return number(below(2) ? below(15) : below(60));
    if (word_is(kind, "POINT"))
        return number(below(3) ? below(1500) : 0);
    return one_of(kind);
}

/* What should have reached the disk soon gets there anyway, so the power must go at once. */
static bool may_flush(const struct step_kind *kind)
{
    static const char *const names[] = {"write-fsync", "fsync",   "close", "apply",
                                        "commit",      "restore", NULL};
    return g_strv_contains(names, kind->name);
}

char *draw_step(const char *name)
{
    static bool cuts_power;
    if (cuts_power) {
        cuts_power = false;
        return g_strconcat("stop power-cut ", one_of("0|0|0|10|30"), NULL);
    }
    const struct step_kind *kind = g_array_index(deck, const struct step_kind *, below(deck->len));
    for (const struct step_kind *other = file_steps; name && other->name; other++)
        kind = word_is(other->name, name) ? other : kind;
    bool in_clone = *kind->words == '@' && world.model.clone.id && !name && below(3);
    const struct model_tree *tree = in_clone ? &world.model.clone.tree : &world.model.tree;
    cuts_power = may_flush(kind) && below(3) == 0;
    GString *step = g_string_new(kind->name);
    for (char **words = g_strsplit(kind->words, " ", -1); *words; words++)
        g_string_append_printf(step, " %s%s", in_clone && **words == '@' ? "@" : "",
                               word(*words + (**words == '@'), tree));
    return g_string_free(step, FALSE);
}

/* Each seed leaves some kinds out and favours others, which reaches further than the same mix. */
static void fill_deck(const struct step_kind *kinds)
{
    for (const struct step_kind *kind = kinds; kind->name; kind++)
        for (int64_t count = kind->weight * word_number(one_of("0|1|1|1|1|3")); count > 0; count--)
            g_array_append_val(deck, kind);
}

static void add_sometimes(GString *text, const char *separator, const char *choices,
                          unsigned one_in)
{
    for (char **choice = g_strsplit(choices, " ", -1); *choice; choice++)
        if (below(one_in) == 0)
            g_string_append_printf(text, "%s%s", separator, one_of(*choice));
}

char *draw_start(uint32_t seed, unsigned *length)
{
    dice = g_rand_new_with_seed(~seed);
    deck = g_array_new(FALSE, FALSE, sizeof(struct step_kind *));
    fill_deck(file_steps), fill_deck(command_steps), fill_deck(fault_steps),
        fill_deck(outside_steps), fill_deck(hot_steps), fill_deck(promote_steps),
        fill_deck(rescue_steps), fill_deck(pressure_steps), fill_deck(full_store_steps),
        fill_deck(refusal_steps), fill_deck(checkpoint_steps), fill_deck(feed_steps),
        fill_deck(marker_steps), fill_deck(inbox_steps), fill_deck(login_steps);
    /* Content lies in the journal up to 64 KiB and in a pack up to 256 KiB. It spills from 4 MiB,
     * streams from 8 MiB, and goes in several parts from 16 MiB. */
    unsigned scale = below(100);
    sizes = scale < 60   ? "0|1|30|30|700|5000"
            : scale < 94 ? "0|1|30|30|700|700|5000|5000|70000|70000|300000"
            : scale < 99 ? "0|30|700|5000|70000|300000|1100000|2500000|5000000"
                         : "0|30|700|700|5000|70000|300000|1100000|9000000|18000000";
    *length = seed % 16 ? LENGTH : 4 * LENGTH;

    GString *step = g_string_new(NULL);
    bool has_objects = below(2);
    g_string_printf(step, "start %u %s", seed, has_objects ? "objects" : "directory");
    add_sometimes(step, "+", "clear-text clock-behind", 5);
    add_sometimes(
        step, "+",
        has_objects
            ? "no-conditions|only-put-if|joins-blindly no-hashes in-place no-part-copies blocks "
              "new-etags bends-paths"
            : "no-overwrite no-times no-links no-modes coarse folds-case no-flush no-append",
        4);
    g_string_append_printf(step, " refresh=1,cache_size=%s", one_of("4M|6M|1G"));
    add_sometimes(step, ",", "keep=1d lease=1 connections=1|connections=2", 3);
    add_sometimes(step, ",", "verify=readback sync=store", 8);
    add_sometimes(step, ",", "commit_size=1|commit_size=2|commit_size=4|commit_size=8", 2);
    if (scale >= 94) /* so that other steps meet an upload that is under way */
        add_sometimes(step, ",", "bwlimit=4M", 2);
    if (seed % 3 == 2)
        g_string_append(step, ",on_kill=revert");
    if (seed % 3 == 0 || seed % 9 == 2)
        g_string_append(step, ",marker=" OWN_MARKER);
    if (seed % 7 == 3)
        g_string_append(step, ",links=record");
    g_string_append_printf(step, " %s", one_of("plain|plain|reads-all"));
    add_sometimes(step, ",", "power-cuts bad-luck", 3);
    add_sometimes(step, ",", "full-disks", 6);
    if (seed % 5 == 1)
        g_string_append(step, ",stubborn");
    return g_string_free(step, FALSE);
}
