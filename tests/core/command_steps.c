/* Batches, transactions, snapshots, restoring, gc and verify. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "tests/core/full_disk.h"
#include "tests/core/steps.h"

#define SHORT_WAIT (400 * MILLISECOND)

/* Other files may be parked, but none that the latest change has given or taken a name. */
static void check_latest_change_published(void)
{
    const struct model_tree *sides[] = {world.history->pdata[world.history->len - 2],
                                        world_latest()};
    g_autofree struct model_tree *files = files_on_store();
    for (size_t i = 0; i < G_N_ELEMENTS(sides); i++)
        EACH_NAME(name, sides[i]) {
            GBytes *wanted = file_in(sides[1], name->path);
            REQUIRE(wanted == file_in(sides[0], name->path) ||
                        wanted == file_in(files, name->path) ||
                        (wanted && may_be_only_recorded(model_find(sides[1], name->path))),
                    "G10: it says done, but %s differs on the store", name->path);
        }
}

/* A command that has answered is on the disk, and one that says "done" is on the store. */
bool take_command(struct change *before, struct call call, const char *wait)
{
    unsigned views = before->views;
    world.model.clone.is_disturbed = true;
    NEED(world_change(before, call, NULL));
    bool has_changed = world.history->len > views;
    world.durable = has_changed ? world.history->len - 1 : world.durable;
    if (!word_is(wait, "wait"))
        return true;
    struct answer answer =
        world_ask((struct call){DO_AWAIT, .number = world.trouble ? SHORT_WAIT : PATIENCE});
    REQUIRE(answer.errnum <= 0 || world.trouble || world.may_have_parked,
            "G10: it is not done, although nothing is in the way: %s", answer.message);
    if (!answer.errnum && has_changed && !world.may_have_parked)
        check_published("G10: it says done, but the store differs");
    else if (!answer.errnum && has_changed && world.history->len > 1)
        check_latest_change_published();
    return true;
}

/* Returns false if the batch does not fit. */
static bool try_batch(struct model_tree *trial, const char *batch, int *errnum)
{
    for (char **line = g_strsplit(batch, ",", -1); *line && !*errnum; line++) {
        for (char **path = g_strsplit(*line, ":", -1) + 1; *path; path++)
            NEED(!has_drafts(*path) && (line[1] == NULL || !has_drafts("")));
        NEED(trial->count < TREE_CAPACITY / 3);
        *errnum = model_do_line(trial, *line);
    }
    return true;
}

static bool differs_below(const struct model_tree *a, const struct model_tree *b, const char *path)
{
    struct model_tree first = {0}, second = {0};
    model_graft(&first, path, a, path, false);
    model_graft(&second, path, b, path, false);
    return first.count != second.count ||
           memcmp(first.names, second.names, first.count * sizeof(struct name)) != 0;
}

/* Whether the modes leave no doubt that an owner may do anything, and a stranger change nothing. */
static bool has_plain_modes(const struct model_tree *tree)
{
    EACH_NAME(name, tree) {
        int64_t needed = S_ISDIR(name->mode) ? S_IRWXU : S_IRUSR | S_IWUSR;
        NEED((name->mode & needed) == needed && !(S_ISDIR(name->mode) && (name->mode & S_IWOTH)));
    }
    return true;
}

static unsigned word_user(const char *word)
{
    return word_is(word, "owner") ? AS_OWNER : AS_STRANGER;
}

static bool apply_by(unsigned user, char **words)
{
    struct model_tree trial = world.model.tree;
    int errnum = 0;
    NEED(try_batch(&trial, words[0], &errnum));
    NEED(!user || (has_plain_modes(&world.model.tree) && has_plain_modes(&trial)));
    NEED(user != AS_STRANGER || differs_below(&trial, &world.model.tree, ""));
    struct change *before = world_begin();
    before->must_be_refused = errnum || user == AS_STRANGER;
    before->may_be_refused = world.trouble;
    world.model.tree = trial;
    take_command(before, (struct call){DO_APPLY, .path = words[0], .flags = user}, words[1]);
    return true;
}

static bool apply(char **words)
{
    return apply_by(0, words);
}

static bool apply_as(char **words)
{
    return apply_by(word_user(words[0]), words + 1);
}

static void take_subtree(struct model_tree *subtree, const struct model_tree *tree,
                         const char *path)
{
    subtree->count = 0;
    subtree->default_acl = model_default_acl(tree, path);
    model_graft(subtree, "", tree, path, false);
}

static int64_t inode_at(const char *path)
{
    const struct name *name = model_find(&world.model.tree, path);
    return name ? name->inode : 0;
}

static bool begin(char **words)
{
    struct transaction *clone = &world.model.clone;
    const char *path = word_path(words[0]);
    struct answer answer;
    NEED(!clone->id && model_is_directory(&world.model.tree, path));
    struct change *before = world_begin();
    before->may_be_refused = world.trouble;
    if (!world_change(before, (struct call){DO_BEGIN, .path = path}, &answer))
        return true;
    *clone = (struct transaction){answer.number, path, answer.root, inode_at(path),
                                  .is_disturbed = has_drafts(path)};
    take_subtree(&clone->base, world_latest(), path);
    clone->tree = clone->base;
    return true;
}

static bool abort_clone(G_GNUC_UNUSED char **words)
{
    NEED(world.model.clone.id);
    struct change *before = world_begin();
    world.model.clone.id = 0;
    world_change(before, (struct call){DO_ABORT, .number = before->model.clone.id}, NULL);
    return true;
}

static const char *top_of(const char *path)
{
    return strchr(path, '/') ? top_of(path_above(path)) : path;
}

static bool has_new_content(const struct model_tree *base, const struct name *name)
{
    const struct name *first = model_find_inode(base, name->inode);
    return !first || first->seal != name->seal;
}

/* Each side has sealed a file under one name. */
static bool clashes(const struct transaction *clone, const struct model_tree *outside)
{
    EACH_NAME(name, &clone->tree) {
        const struct name *other = model_find(outside, name->path);
        if (other && S_ISREG(name->mode) && S_ISREG(other->mode) &&
            has_new_content(&clone->base, name) && has_new_content(&clone->base, other))
            return true;
    }
    return false;
}

/* The model merges only what the two sides have done below different names, with no inode in
 * common. */
static bool is_separate(const struct transaction *clone, const struct model_tree *outside)
{
    const struct model_tree *sides[] = {&clone->base, &clone->tree};
    for (size_t i = 0; i < G_N_ELEMENTS(sides); i++) {
        EACH_NAME(name, sides[i]) {
            const char *top = top_of(name->path);
            if (!differs_below(&clone->base, &clone->tree, top))
                continue;
            NEED(!differs_below(&clone->base, outside, top));
            EACH_NAME(other, outside)
                NEED(other->inode != name->inode ||
                     !differs_below(&clone->base, outside, top_of(other->path)));
        }
    }
    return true;
}

/* A file with new content gets a new inode. Other changes reach the original under all its names.
 */
static void merge(struct transaction *clone)
{
    struct model_tree result = clone->tree;
    EACH_NAME(name, &clone->tree) {
        int64_t fresh = model_new_number();
        const struct name *first = model_find_inode(&clone->base, name->inode);
        bool is_new = has_new_content(&clone->base, name);
        EACH_NAME(twin, &result)
            twin->inode = is_new && twin->inode == name->inode ? fresh : twin->inode;
        if (!is_new && (first->mode != name->mode || first->acl != name->acl ||
                        first->default_acl != name->default_acl || first->note != name->note ||
                        first->mtime != name->mtime))
            model_update(&world.model.tree, *name);
    }
    const struct model_tree *sides[] = {&clone->base, &clone->tree};
    for (size_t i = 0; i < G_N_ELEMENTS(sides); i++) {
        EACH_NAME(name, sides[i]) {
            const char *target = path_below(clone->path, name->path);
            if (strchr(name->path, '/') || !differs_below(&clone->base, &clone->tree, name->path))
                continue;
            model_drop(&world.model.tree, target);
            model_graft(&world.model.tree, target, &result, name->path, false);
        }
    }
    clone->id = 0;
}

static bool has_open_files(void)
{
    for (unsigned i = 0; i < HANDLES; i++)
        if (world.model.files[i].inode)
            return true;
    return false;
}

static bool commit_with(unsigned user, const char *batch, const char *key, const char *wait)
{
    struct transaction *clone = &world.model.clone;
    struct model_tree outside;
    NEED(clone->id && clone->inode == inode_at(clone->path) && !has_drafts(clone->path));
    NEED(clone->tree.count + world.model.tree.count < TREE_CAPACITY);
    take_subtree(&outside, &world.model.tree, clone->path);
    bool must_conflict = clashes(clone, &outside);
    NEED(must_conflict || is_separate(clone, &outside));
    struct model untouched = world.model;
    int errnum = 0;
    if (!must_conflict)
        merge(clone);
    bool fits = try_batch(&world.model.tree, batch, &errnum);
    struct model result = world.model;
    world.model = untouched;
    NEED(fits);
    struct change *before = world_begin();
    before->must_be_refused = must_conflict || errnum || user == AS_STRANGER;
    before->may_be_refused = clone->is_disturbed || has_open_files() || world.trouble;
    world.model = result;
    unsigned stops = world.stops;
    if (!take_command(
            before,
            (struct call){DO_COMMIT, batch, key, .flags = user, .number = untouched.clone.id},
            wait) &&
        stops == world.stops)
        check_mount(false), abort_clone(NULL);
    return true;
}

static bool commit(char **words)
{
    return commit_with(0, "", NULL, words[0]);
}

static bool commit_as(char **words)
{
    const struct transaction *clone = &world.model.clone;
    NEED(has_plain_modes(&world.model.tree) && has_plain_modes(&clone->base) &&
         has_plain_modes(&clone->tree));
    return commit_with(word_user(words[0]), "", NULL, words[1]);
}

static bool commit_with_batch(char **words)
{
    NEED(!has_drafts(""));
    return commit_with(0, words[0], NULL, words[1]);
}

/* For scripts: the first use of a key. */
static bool commit_with_key(char **words)
{
    return commit_with(0, words[0], words[1], "wait");
}

/* For scripts: a later use, which changes nothing and leaves the clone. */
static bool commit_again(char **words)
{
    NEED(world.model.clone.id);
    struct change *before = world_begin();
    before->must_be_refused = word_is(words[2], "refused");
    take_command(before,
                 (struct call){DO_COMMIT, words[0], words[1], .number = world.model.clone.id},
                 "no-wait");
    return true;
}

/* Creates it, or deletes it if it exists. It is the tree of a later commit, so nothing may change
 * until then. */
static bool snapshot(char **words)
{
    unsigned index = word_is(words[0], snapshot_name(1)), stops = world.stops,
             refusals = world.refusals;
    struct snapshot *snapshot = &world.snapshots[index];
    bool create = snapshot->state == SNAPSHOT_ABSENT;
    bool may_be_refused = world.trouble || world.may_have_parked;
    NEED(world.trouble <= TROUBLE_NAME && snapshot->state <= SNAPSHOT_PRESENT);
    if (create)
        snapshot->tree = *world_latest();
    snapshot->state = SNAPSHOT_UNSURE;
    struct answer answer = world_ask((struct call){DO_SNAPSHOT, words[0], .number = create});
    may_be_refused |= create && answer.errnum == ENOSPC && world_has_full_disk();
    REQUIRE(answer.errnum <= 0 || may_be_refused || refusals != world.refusals,
            "G10: it fails for no reason: %s", answer.message);
    world_settle();
    if (answer.errnum != STOPPED && (create || stops == world.stops))
        snapshot->state = create == !answer.errnum ? SNAPSHOT_PRESENT : SNAPSHOT_ABSENT;
    check_snapshots(world.reads_everything);
    return true;
}

static bool delete_snapshot(char **words)
{
    NEED(world.snapshots[word_is(words[0], snapshot_name(1))].state == SNAPSHOT_PRESENT);
    return snapshot(words);
}

static bool is_in_a_snapshot(GBytes *data)
{
    for (unsigned i = 0; i < SNAPSHOTS; i++)
        EACH_NAME(name, &world.snapshots[i].tree)
            if (world.snapshots[i].state == SNAPSHOT_PRESENT && name->data == data)
                return true;
    return false;
}

/* Whether the manual promises that all content below the path is still there. */
static bool is_kept(const struct model_tree *past, const char *path, bool is_snapshot)
{
    EACH_NAME(name, past)
        if (S_ISREG(name->mode) && path_within(name->path, path))
            NEED(!g_hash_table_contains(world.destroyed, name->data) &&
                 (is_snapshot || strstr(world.options, "keep=")));
    return true;
}

/* The moment is a snapshot's name, or how many of the known commits to go back. */
static const struct model_tree *find_past(const char *word, const char **moment)
{
    const struct snapshot *snapshot = &world.snapshots[word_is(word, snapshot_name(1))];
    int64_t back = word_number(word);
    *moment = word;
    if (!back)
        return snapshot->state == SNAPSHOT_PRESENT ? &snapshot->tree : NULL;
    if (back > world.commits->len)
        return NULL;
    struct known_commit known =
        g_array_index(world.commits, struct known_commit, world.commits->len - back);
    *moment = g_strdup_printf("%" PRId64, known.number);
    return known.tree;
}

static bool restore(char **words)
{
    const char *moment, *path = word_path(words[1]),
                        *target = word_is(words[2], "in-place") ? path : word_path(words[2]);
    const struct model_tree *past = find_past(words[0], &moment);
    bool in_place = word_is(words[2], "in-place");
    NEED(past && (!*path || model_find(past, path)) && !has_drafts(target));
    NEED(in_place || (*path && *target));
    NEED(model_is_directory(&world.model.tree, path_above(target)));
    NEED(past->count + world.model.tree.count < TREE_CAPACITY);
    struct change *before = world_begin();
    before->must_be_refused = !in_place && model_find(&world.model.tree, target);
    before->may_be_refused = world.trouble || !is_kept(past, path, moment == words[0]);
    model_drop(&world.model.tree, target);
    model_graft(&world.model.tree, target, past, path, true);
    rescues_note_restore();
    take_command(before, (struct call){DO_RESTORE, path, in_place ? NULL : target, .root = moment},
                 words[3]);
    return true;
}

static unsigned count_hidden(const char *directory)
{
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, path_below(STORE_META, directory));
    return keys->len;
}

/* For a script that has made the store refuse. */
static bool gc_in_vain(G_GNUC_UNUSED char **words)
{
    g_array_set_size(world.commits, 0);
    REQUIRE(world_ask((struct call){DO_GC, .path = "history"}).errnum, "G10: gc says done");
    return true;
}

static bool gc(char **words)
{
    if (word_is(words[0], "history")) {
        world_drop_follower(); /* one that is behind would need a new state directory */
        g_array_set_size(world.commits, 0);
    }
    if (word_is(words[0], "history") || word_is(words[0], "checkpoint"))
        full_disk_free(); /* a checkpoint is made there */
    faults_mend();
    world_insist((struct call){DO_GC, .path = words[0]}, "G7: gc fails");
    return true;
}

static bool needs_what_was_destroyed(void)
{
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, world.destroyed);
    for (void *data; g_hash_table_iter_next(&iterator, &data, NULL);)
        if (is_in_a_snapshot(data))
            return true;
    return false;
}

static bool audit(G_GNUC_UNUSED char **words)
{
    faults_disarm();
    world_settle();
    check_mount(true);
    check_snapshots(true);
    struct answer answer = world_insist((struct call){.verb = DO_VERIFY}, "G8: verify fails");
    /* A successor does not know what was given up without a record, until it is told again. */
    if (answer.number && world.has_expired_early && world.stops) {
        world.has_expired_early = false;
        return take_step("expire") && take_step("audit");
    }
    REQUIRE(answer.number == 0 || needs_what_was_destroyed(), "G8: verify says %s", answer.message);
    world_insist((struct call){.verb = DO_CHECK}, "the journal breaks an invariant");
    return true;
}

/* For scripts: how many files lie in a directory below .stagefs. */
static bool expect_hidden(char **words)
{
    REQUIRE(count_hidden(words[0]) == word_number(words[1]), "the store has %u files in %s",
            count_hidden(words[0]), words[0]);
    return true;
}

const struct step_kind command_steps[] = {
    {"apply", 12, "BATCH wait|no-wait", apply},
    {"apply-as", 4, "owner|owner|stranger BATCH wait|no-wait", apply_as},
    {"begin", 6, "DIRECTORY", begin},
    {"commit", 12, "wait|no-wait", commit},
    {"commit-as", 4, "owner|owner|owner|stranger wait|no-wait", commit_as},
    {"commit-with", 4, "BATCH wait|no-wait", commit_with_batch},
    {"commit-with-key", 0, "BATCH KEY", commit_with_key},
    {"commit-again", 0, "BATCH KEY same|refused", commit_again},
    {"abort", 1, "", abort_clone},
    {"snapshot", 4, "S1|S2", snapshot},
    {"delete-snapshot", 0, "S1|S2", delete_snapshot},
    {"restore", 12, "S1|S2|1|2|4 PAST PLACE wait|no-wait", restore},
    {"gc-in-vain", 0, "", gc_in_vain},
    {"gc", 3, "plain|any-writer|checkpoint|history", gc},
    {"audit", 1, "", audit},
    {"expect-hidden", 0, "DIRECTORY COUNT", expect_hidden},
    {0}};
