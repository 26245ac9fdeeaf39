/* Transactions that the store refuses, and what a store may hold while one waits. */
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "tests/core/steps.h"

/* Enough for a name that keeps failing to be told from an outage. */
#define LONG_WAIT (60 * SECOND)

static GHashTable *made_by_transactions(void)
{
    static GHashTable *views;
    return views = views ?: g_hash_table_new(NULL, NULL);
}

void refusals_note_transaction(void)
{
    g_hash_table_add(made_by_transactions(), (void *)world_latest());
}

bool is_made_by_transaction(const struct model_tree *view)
{
    return g_hash_table_contains(made_by_transactions(), view);
}

static bool look_alike(const struct name *a, const struct name *b)
{
    return a && b ? (a->mode & S_IFMT) == (b->mode & S_IFMT) && a->data == b->data : a == b;
}

static const struct name *in_view(unsigned view, const char *path)
{
    return model_find(world.history->pdata[view], path);
}

static bool is_changed_only_by(unsigned view, const char *path)
{
    for (unsigned i = 1; i < world.history->len; i++)
        if (look_alike(in_view(i - 1, path), in_view(i, path)) == (i == view))
            return false;
    return true;
}

/* A deleted file may have left a full store before its record. */
static bool has_gone_early(const struct name *name, const struct model_tree *found)
{
    return world.may_have_deleted_early && S_ISREG(name->mode) && !model_find(found, name->path) &&
           !model_find_inode(world_latest(), name->inode);
}

/* A directory that is there before and after may be another, and so shows nothing. */
static void require_whole(unsigned view, const struct model_tree *found)
{
    const char *done = NULL, *undone = NULL;
    for (unsigned side = view - 1; side <= view; side++)
        EACH_NAME(name, (const struct model_tree *)world.history->pdata[side])
            if (is_changed_only_by(view, name->path) && !has_gone_early(name, found))
                *(look_alike(in_view(view, name->path), model_find(found, name->path)) ? &done
                                                                                       : &undone) =
                    name->path;
    REQUIRE(!done || !undone, "G1: the store has a transaction's %s, but not its %s", done, undone);
}

static bool is_in_some_view(const char *path, const struct name *shown)
{
    for (unsigned i = 0; i < world.history->len; i++)
        if (look_alike(in_view(i, path), shown))
            return true;
    return false;
}

/* Changes pass a transaction that waits, so each name may be as in another view. */
static struct model_tree *mixture(const struct model_tree *base, const struct model_tree *found)
{
    struct model_tree *result = model_new_tree();
    EACH_NAME(name, base)
        if (!is_in_some_view(name->path, model_find(found, name->path)))
            model_put(result, *name);
    EACH_NAME(name, found)
        if (is_in_some_view(name->path, name))
            model_put(result, (struct name){name->path, name->inode + INT32_MAX, name->mode,
                                            name->data, .note = name->note, .acl = name->acl,
                                            .default_acl = name->default_acl});
    result->default_acl = found->default_acl;
    return result;
}

/* Whether a view has deleted it, rewritten it or made it a marker, or else its content is found. */
static bool is_accounted_for(const struct name *file, const struct model_tree *found)
{
    FOR_EACH(struct model_tree, view, world.history) {
        const struct name *then = model_find_inode(view, file->inode);
        if (!then || then->data != file->data)
            return true;
        EACH_NAME(name, view)
            if (name->inode == file->inode && is_marker(name->path))
                return true;
    }
    EACH_NAME(name, found)
        if (look_alike(name, file))
            return true;
    return false;
}

void allow_for_refusals(const struct model_tree *found)
{
    bool may_have_waited = false;
    EACH_NAME(name, (const struct model_tree *)world.history->pdata[0])
        REQUIRE(!S_ISREG(name->mode) || is_accounted_for(name, found),
                "G3: %s was synced, and has no name any more", name->path);
    for (unsigned view = 1; view < world.history->len; view++) {
        if (is_made_by_transaction(world.history->pdata[view])) {
            require_whole(view, found);
            may_have_waited = true;
        }
    }
    allow_for_parked(found);
    FOR_EACH(struct model_tree, view, world.history)
        may_have_waited &= model_compare(view, found, NULL) != NULL;
    if (may_have_waited)
        g_ptr_array_add(world.history, mixture(world_latest(), found));
}

static bool is_stored(const char *path)
{
    g_autofree struct model_tree *files = files_on_store();
    return look_alike(model_find(world_latest(), path), model_find(files, path));
}

/* Of two lists of paths between commas, the first gets to the store by itself, and the second not.
 */
static bool expect_passing(char **words)
{
    NEED(world.trouble);
    faults_disarm();
    struct answer answer = world_ask((struct call){DO_SYNC, .number = LONG_WAIT});
    for (int round = 0; round < 2 && answer.errnum > 0; round++) /* a single fault may have hit */
        answer = world_ask((struct call){DO_SYNC, .number = LONG_WAIT});
    NEED(world.trouble);
    REQUIRE(answer.errnum, "G10: sync succeeds, although the store refuses");
    for (char **path = g_strsplit(words[0], ",", -1); *path; path++)
        REQUIRE(is_stored(*path), "G11: %s waits for what is unrelated: %s", *path, answer.message);
    for (char **path = g_strsplit(words[1], ",", -1); *path; path++)
        REQUIRE(!is_stored(*path), "G1: %s has not waited", *path);
    return true;
}

/* The store goes on refusing, and yet gets everything. */
static bool expect_way_out(G_GNUC_UNUSED char **words)
{
    NEED(world.trouble);
    faults_disarm();
    struct answer answer = world_ask((struct call){DO_SYNC, .number = LONG_WAIT});
    NEED(answer.errnum != STOPPED);
    REQUIRE(!answer.errnum, "G11: sync fails although the offender is gone: %s", answer.message);
    check_published("G11: without the offender, the store differs");
    return true;
}

/* Returns false at the first that does not fit, or once the writer has stopped. */
static bool take_steps(char *steps)
{
    unsigned stops = world.stops;
    for (char **step = g_strsplit(steps, "; ", -1); *step; step++)
        NEED(take_step("%s", *step) && stops == world.stops);
    return true;
}

/* The steps below use names of their own, and begin and end with nothing in the way. */
static bool prepare_job(void)
{
    NEED(!world.model.clone.id && !model_find(&world.model.tree, "job") &&
         !model_find(&world.model.tree, "apart") && !world_has_full_disk());
    faults_disarm();
    close_files();
    world_settle();
    take_step("mkdir job");
    return true;
}

/* Its words are what the store has against the
 * transaction, what happens while that waits, and the way out. */
static bool withhold(char **words)
{
    const char *offender = word_is(words[0], "large") ? "job/large" : "job/" UNSPELLABLE;
    NEED(prepare_job());
    if (!take_steps(g_strdup_printf(
            "mkdir job/gone; write job/old 1 30; write job/same 2 30; sync; "
            "refusal %s; begin job; delete @old; delete @gone; mkdir @new; write @new/small 3 30; "
            "write @%s 4 %d; commit no-wait; write job/beside 5 30; write job/" MARKER " 6 1; "
            "write apart 7 30; expect-passing apart,job/beside,job/same "
            "job/old,job/new/small,job/" MARKER,
            words[0], path_name(offender), REFUSED_SIZE)))
        return true;
    if (!word_is(words[1], "nothing"))
        take_step("stop %s 0", words[1]);
    else if (word_is(words[2], "delete"))
        take_steps(g_strdup_printf("delete %s; expect-way-out", offender));
    world_settle();
    return true;
}

/* The ways in which a name comes about, each with a file that must then wait. */
static const char *const offences[][2] = {
    {"write job/" UNSPELLABLE " 3 30", ""},
    {"write job/" UNSPELLABLE " 3 300000", ""},
    {"mkdir job/" UNSPELLABLE "; write job/" UNSPELLABLE "/a 3 30", "/a"},
    {"rename job/file job/" UNSPELLABLE " over", ""},
    {"rename job/tree job/" UNSPELLABLE " over", "/a"},
    {"link job/file job/" UNSPELLABLE, ""},
    {"apply copy:job/tree:job/" UNSPELLABLE " no-wait", "/a"},
};

/* Its words are what the store does with the name, an index of `offences`, and the way out. */
static bool offend(char **words)
{
    const char *const *offence = offences[word_number(words[1])];
    NEED(!records_links() || !g_str_has_prefix(offence[0], "link"));
    NEED(prepare_job());
    take_steps(g_strdup_printf(
        "mkdir job/tree; write job/tree/a 1 30; write job/file 2 30; sync; refusal %s; %s; "
        "pause 3000; write apart 7 30; expect-passing apart job/" UNSPELLABLE "%s; %s; "
        "expect-way-out",
        words[0], offence[0], offence[1],
        word_is(words[2], "rename") ? "rename job/" UNSPELLABLE " job/plain over"
                                    : "apply remove:job/" UNSPELLABLE " no-wait"));
    world_settle();
    return true;
}

/* Changes that need the bytes of job/d/file, each with a name that must then wait. */
static const char *const uses[][2] = {
    {"rename job/d/file job/new over", "job/new"},
    {"rename job/d/file job/old over", "job/old"},
    {"rename job/d job/e over", "job/e/file"},
    {"rename job/d/file job/old exchange", "job/old"},
    {"apply copy:job/d/file:job/new,remove:job/old no-wait", "job/new,job/old"},
    {"rename job/d/file job/new over; write job/d/file 4 30", "job/new"},
    {"append job/d/file 4 30", "job/d/file"},
    {"overwrite job/d/file 5 4 30; rename job/d/file job/new over", "job/new"},
};

/* Its words are an index of `uses`, and what happens while that waits for the archive. */
static bool use_archived(char **words)
{
    static unsigned fill = 5000; /* the same content may be had from elsewhere */
    const char *const *use = uses[word_number(words[0])];
    NEED(memory_server_has(world.server, MEMORY_OBJECTS));
    NEED(prepare_job());
    /* A check of the mount would bring the content into the cache. */
    if (take_steps(g_strdup_printf(
            "mkdir job/d; write job/d/file %u 70000; write job/old 2 30; remount store; "
            "archive job/d; %s; write apart 7 30; expect-passing apart %s",
            fill++, use[0], use[1])) &&
        !word_is(words[1], "nothing"))
        take_step("stop %s 0", words[1]);
    take_step("end-pressure");
    return true;
}

const struct step_kind refusal_steps[] = {
    {"withhold", 2, "large|key nothing|nothing|restart|forget|replace mend|delete", withhold},
    {"offend", 2, "key|failing 0|1|2|3|4|5|6 delete|rename", offend},
    {"use-archived", 3, "0|1|2|3|4|5|6|7 nothing|nothing|restart|forget|replace", use_archived},
    {"expect-passing", 0, "PATHS PATHS", expect_passing},
    {"expect-way-out", 0, "", expect_way_out},
    {0}};
