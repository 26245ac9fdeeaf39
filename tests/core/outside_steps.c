/* Others who use the store: outside writers, followers, and a second writer. */
#include <inttypes.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "tests/core/full_disk.h"
#include "tests/core/steps.h"

#define THEIR_FILLS 1000000
#define CONFLICT ".conflict"

/* Every other one keeps the size of the old content, so that only stamp and hash can tell. */
static GBytes *their_content(char **words, GBytes *old)
{
    static int64_t count;
    size_t size =
        old && word_number(words[0]) % 2 ? g_bytes_get_size(old) : (size_t)word_number(words[1]);
    GBytes *data = bytes_of_noise(THEIR_FILLS + count++, MAX(size, 8));
    g_hash_table_add(world.theirs, data);
    return data;
}

static void act_outside(const char *path, GBytes *data)
{
    GBytes *old = memory_server_get(world.server, path);
    g_hash_table_add(world.destroyed, old ? bytes_intern(old) : bytes_of_text("a new name"));
    memory_server_put(world.server, path, data);
    world.model.clone.is_disturbed = true;
}

/* Where twins get a tag on the store, the model does not know which one has the plain name.
 * Nor can others write a name that the server would bend. */
static bool may_have_twins(const char *path)
{
    return (memory_server_has(world.server, MEMORY_FOLDS_CASE) && strpbrk(path, "bB")) ||
           (memory_server_has(world.server, MEMORY_BENDS_PATHS) && strpbrk(path, ".\\"));
}

static unsigned count_files_in(const char *directory)
{
    unsigned count = 0;
    EACH_NAME(name, world_latest())
        count += S_ISREG(name->mode) && path_within(name->path, directory);
    return count;
}

/* These steps take the store's files for the mount's. */
static bool store_gets_all_names(void)
{
    EACH_NAME(name, &world.model.tree)
        NEED(!may_be_only_recorded(name));
    return true;
}

/* An open file or a transaction loses what an outside writer destroys, which is no fault. */
static bool can_change_outside(const char *path)
{
    const struct model *model = &world.model;
    const struct name *name = model_find(&model->tree, path);
    NEED(*path && !may_have_twins(path) && model_is_directory(&model->tree, path_above(path)));
    NEED(!name || (S_ISREG(name->mode) && !model->clone.id));
    NEED(store_gets_all_names());
    for (unsigned i = 0; i < HANDLES; i++)
        NEED(!name || !model->files[i].inode);
    /* On an object store, a directory that an outside writer has made goes with its last file. */
    return !world.has_found_directories || !*path_above(path) ||
           count_files_in(path_above(path)) > 1;
}

static void take_found(const struct model_tree *found, const char *path, GBytes *data)
{
    const struct name *name = model_find(found, path);
    if (!model_is_directory(&world.model.tree, path_above(path))) {
        take_found(found, path_above(path), NULL);
        world.has_found_directories = true;
    }
    /* The manual leaves its mode and attributes open. */
    model_put(&world.model.tree, (struct name){path, model_new_number(), name->mode, data,
                                               name->note, .seal = model_new_number(),
                                               .acl = name->acl, .default_acl = name->default_acl});
}

/* The files that the mount shows, taken to have the wanted content where the size is right. Only
 * where the size has not changed, it is read. */
static char *compare_shown(const struct model_tree *files, struct model_tree **found)
{
    bool must_read = false;
    EACH_NAME(file, files) {
        const struct name *known = model_find(world_latest(), file->path);
        must_read |= known && known->data && known->data != file->data &&
                     g_bytes_get_size(known->data) == g_bytes_get_size(file->data);
    }
    struct model_tree shown = *(*found = observe_on(world.writer, NULL, must_read));
    EACH_NAME(name, *found) {
        const struct name *file = model_find(files, name->path);
        if (S_ISREG(name->mode) && has_drafts(name->path))
            file ? model_put(&shown, *file) : model_drop(&shown, name->path);
        else if (file && !must_read && name->size == (int64_t)g_bytes_get_size(file->data))
            model_put(&shown, *file);
        else if (S_ISREG(name->mode) && !name->data)
            model_find(&shown, name->path)->data = bytes_of_text("another size, or unreadable");
    }
    return compare_files(files, &shown);
}

/* Takes the files that differ into the model, once the mount shows them. */
static void await_files(const struct model_tree *files)
{
    struct model_tree *found;
    const char *difference;
    for (int round = 0; (difference = compare_shown(files, &found)); round++) {
        REQUIRE(round < 10, "G6: the mount does not show the store's files%s", difference);
        clock_sleep(SECOND);
    }
    EACH_NAME(name, world_latest())
        if (S_ISREG(name->mode) && !model_find(files, name->path))
            model_drop(&world.model.tree, name->path);
    EACH_NAME(file, files) {
        const struct name *known = model_find(world_latest(), file->path);
        if (!known || known->data != file->data)
            take_found(found, file->path, file->data);
    }
    world_note();
}

static void settle_undisturbed(void)
{
    faults_disarm();
    world_settle();
}

static bool change_outside(char **words)
{
    const char *path = word_path(words[0]);
    const struct name *name = model_find(&world.model.tree, path);
    NEED(can_change_outside(path) && (name || words[1]));
    NEED(words[1] || !late_puts_may_delete(path));
    GBytes *data = words[1] ? their_content(words + 1, name ? name->data : NULL) : NULL;
    settle_undisturbed();
    name = model_find(&world.model.tree, path);
    int64_t acl =
        name ? name->acl : ACL_OF_DEFAULT(model_default_acl(&world.model.tree, path_above(path)));
    world.is_racing = true;
    act_outside(path, data);
    await_files(files_on_store());
    REQUIRE(!data || model_find(&world.model.tree, path)->acl == acl,
            "an outside writer's file has neither its old ACL nor its directory's");
    world_settle();
    world.is_racing = false;
    return true;
}

/* For scripts: the mount must take over an outside deletion while the trouble lasts. */
static bool delete_meanwhile(char **words)
{
    act_outside(word_path(words[0]), NULL);
    model_drop(&world.model.tree, word_path(words[0]));
    world_note();
    clock_sleep(2 * SECOND);
    g_free(observe_on(world.writer, NULL, false)); /* which sees a link go halfway through */
    check_mount(false);
    return true;
}

/* For scripts: they delete a file while the writer is unmounted for a day. */
static bool delete_a_day_later(char **words)
{
    world_insist((struct call){.verb = DO_UNMOUNT}, "G3: unmount fails");
    clock_sleep(24 * (3600 * SECOND));
    act_outside(word_path(words[0]), NULL);
    model_drop(&world.model.tree, word_path(words[0]));
    world_note();
    world_start_writer(world.writer, "");
    return delete_meanwhile(words);
}

/* For scripts: they write the bytes that the step "write" would. */
static bool write_same_outside(char **words)
{
    act_outside(word_path(words[0]), bytes_of_noise(word_number(words[1]), word_number(words[2])));
    world.is_racing = true;
    await_files(files_on_store());
    world.is_racing = false;
    return true;
}

/* For scripts: the mount must take over a new file while the trouble lasts. */
static bool write_and_wait(char **words, int64_t wait)
{
    const char *path = word_path(words[0]);
    GBytes *data = their_content(words + 1, NULL);
    act_outside(path, data);
    clock_sleep(wait);
    const struct model_tree *found = observe_on(world.writer, NULL, true);
    REQUIRE(model_find(found, path), "the mount does not find %s", path);
    take_found(found, path, data);
    world_note();
    check_mount(false);
    return true;
}

static bool write_meanwhile(char **words)
{
    return write_and_wait(words, 2 * SECOND);
}

static bool write_an_hour_before(char **words)
{
    return write_and_wait(words, 3700 * SECOND);
}

/* A new file arrives while the mount is in the middle of its own work, or before the first mount.
 */
static bool drop_in(char **words)
{
    const char *path = word_path(words[0]);
    NEED(!world.trouble && !world.may_have_parked &&
         !(world.fault_at > world.calls && world.fate == FATE_COPY));
    FOR_EACH(struct model_tree, view, world.history)
        NEED(!model_find(view, path));
    NEED(!model_find(&world.model.tree, path));
    GBytes *data = their_content(words + 1, NULL);
    memory_server_put(world.server, path, data);
    world.model.clone.is_disturbed = true;
    if (*path_above(path) && !world.writer)
        model_make(&world.model.tree, path_above(path), S_IFDIR | 0755, NULL);
    if (world.writer) {
        faults_disarm();
        struct model_tree files = {0};
        EACH_NAME(name, world_latest())
            if (S_ISREG(name->mode))
                model_put(&files, *name);
        model_put(&files, (struct name){path, .mode = S_IFREG, .data = data});
        await_files(&files);
    } else {
        model_make(&world.model.tree, path, S_IFREG | 0644, data);
        g_ptr_array_set_size(world.history, 0);
        world_note();
    }
    for (unsigned i = 0; i < world.history->len; i++) {
        struct model_tree *view = world.history->pdata[i] =
            g_memdup2(world.history->pdata[i], sizeof *view);
        model_put(view, *model_find(&world.model.tree, path));
    }
    return true;
}

static void hold_back_commits(void)
{
    full_disk_free(); /* the mount's move must succeed */
    settle_undisturbed();
    world.trouble = TROUBLE_LOG;
}

/* Returns whether the user is told of a conflict. With a call above 0, the writer is killed there.
 */
static bool publish_race(int64_t fatal_call, unsigned notices)
{
    faults_mend();
    faults_arm(FAULT_DIE, FATE_RESTART, fatal_call);
    world_insist((struct call){DO_SYNC, .number = PATIENCE}, "G6: sync fails");
    faults_disarm();
    world_insist((struct call){DO_SYNC, .number = PATIENCE}, "G6: sync fails");
    return world_ask((struct call){.verb = DO_STATUS}).conflicts > notices;
}

/* The store's files, with NAME.conflict for a conflict copy. */
static struct model_tree *files_after_race(void)
{
    struct model_tree *files = g_new0(struct model_tree, 1), *stored = files_on_store();
    EACH_NAME(file, stored) {
        struct name name = *file;
        const char *tag = strstr(name.path, CONFLICT);
        name.path = tag ? g_strndup(name.path, tag + strlen(CONFLICT) - name.path) : name.path;
        model_put(files, name);
    }
    return files;
}

static void end_race(const struct model_tree *one, const struct model_tree *other)
{
    const struct model_tree *files = files_after_race(), *stored = files_on_store();
    const char *difference = compare_files(one, files);
    REQUIRE(!difference || !compare_files(other, files),
            "G6: the store holds no permitted result%s", difference);
    await_files(stored);
    check_mount(true);
    EACH_NAME(file, stored) /* it has the time in its name, so no step could name it */
        if (strstr(file->path, CONFLICT))
            take_step("delete %s", file->path);
    world_settle();
    world.is_racing = false;
}

static struct model_tree *with_file(const struct model_tree *tree, const char *path, GBytes *data)
{
    struct model_tree *result = g_memdup2(tree, sizeof *tree);
    model_drop(result, path);
    if (data)
        model_put(result, (struct name){path, .mode = S_IFREG, .data = data});
    return result;
}

static void make_move(const char *move, const char *path, const char *other, char **content)
{
    if (word_is(move, "append-open")) {
        make_move("append", path, other, content);
        take_step("open 1 %s kept", path);
        take_step("pwrite 1 %zu %s 30", g_bytes_get_size(world.model.files[1].visible), content[0]);
    } else if (word_is(move, "write") || word_is(move, "append"))
        take_step("%s %s %s %" PRId64, move, path, content[0], word_number(content[1]) + 1);
    else if (word_is(move, "delete"))
        take_step("delete %s", path);
    else if (word_is(move, "copy"))
        take_step("apply copy:%s:%s no-wait", path, other);
    else
        take_step("%s %s %s%s", move, path, other, word_is(move, "rename") ? " over" : "");
}

/* The mount changes a file, and before that is published, they write or delete it. With
 * "append-open", the mount is in the middle of a second change by then. */
static bool race(char **words)
{
    const char *move = words[0], *path = word_path(words[1]), *other = word_path(words[2]);
    const struct model_tree *tree = &world.model.tree;
    const struct name *name = model_find(tree, path);
    NEED(can_change_outside(path) && path != other && !model_find(tree, other));
    NEED(!may_have_twins(other) && model_is_directory(tree, path_above(other)));
    NEED(!records_links() || !word_is(move, "link"));
    NEED(word_is(words[5], "write") || !late_puts_may_delete(path));
    NEED(name ? model_count_links(tree, name->inode) == 1 : word_is(move, "write"));
    NEED(!world.model.files[1].inode && !world.model.files[2].inode &&
         word_number(words[4]) < 1000000);
    GBytes *theirs =
        word_is(words[5], "write") ? their_content(words + 3, name ? name->data : NULL) : NULL;
    hold_back_commits();
    unsigned notices = world_ask((struct call){.verb = DO_STATUS}).conflicts;
    make_move(move, path, other, words + 3);
    const struct model_tree *ours = g_memdup2(world_latest(), sizeof *ours);
    world.is_racing = true;
    act_outside(path, theirs);
    bool told = publish_race(word_number(words[6]), notices);
    if (world.model.files[1].inode) { /* the draft may have lost its base meanwhile */
        close_files();
        world_insist((struct call){.verb = DO_CHECK}, "a draft's seal breaks an invariant");
        ours = world_latest();
        told = publish_race(0, notices);
    }

    /* What was not cached is lost with the old content, and then the user must be told. */
    const struct model_tree *both = with_file(ours, g_strconcat(path, CONFLICT, NULL), theirs),
                            *theirs_win = with_file(ours, path, theirs);
    bool edits = word_is(move, "write") || g_str_has_prefix(move, "append");
    const struct model_tree *whole = edits ? both : theirs_win;
    REQUIRE(told || !compare_files(whole, files_after_race()), "G10: nothing is said of a loss%s",
            compare_files(whole, files_after_race()));
    end_race(whole, word_is(move, "write") ? both : with_file(theirs_win, other, NULL));
    return true;
}

/* They put a new file into a directory that the mount renames or deletes. */
static bool race_directory(char **words)
{
    const char *path = word_path(words[0]),
               *to = word_is(words[1], "in-place") ? NULL : word_path(words[1]);
    const struct model_tree *tree = &world.model.tree;
    const char *late = path_below(path, "late");
    NEED(*path && model_is_directory(tree, path) && !model_find(tree, late) &&
         !may_have_twins(path));
    NEED(!world.model.files[1].inode && !world.model.files[2].inode && store_gets_all_names());
    NEED(!to || (!model_find(tree, to) && model_is_directory(tree, path_above(to)) &&
                 !path_within(to, path)));
    GBytes *theirs = their_content(words + 2, NULL);
    hold_back_commits();
    if (to)
        take_step("rename %s %s over", path, to);
    else
        take_step("apply remove:%s no-wait", path);
    const struct model_tree *ours = world_latest();
    world.is_racing = true;
    act_outside(late, theirs);
    publish_race(word_number(words[4]), 0);
    end_race(with_file(ours, late, theirs),
             with_file(ours, path_below(to ?: path, "late"), theirs));
    return true;
}

/* For scripts, before the first mount: a tree takes a minute to list, and a program that renames it
 * has got a signal. The model knows nothing of it. */
static bool interrupt_rename(G_GNUC_UNUSED char **words)
{
    for (GString *key = g_string_new("d/"); key->len < 600; g_string_append(key, "d/"))
        memory_server_put(world.server, g_strconcat(key->str, "a", NULL), bytes_of_text("a"));
    world.is_racing = true;
    take_step("mount");
    world.writer->distance = 200 * MILLISECOND;
    int64_t began = clock_steady();
    world_insist((struct call){DO_RENAME, "d", "e", .handle = 1}, "the rename fails");
    REQUIRE(clock_steady() - began < 10 * SECOND, "a signal does not end the rename's wait");
    return true;
}

/* The store has nothing under the name of a symbolic link, so no commit meets their file. */
static bool write_over_symlink(char **words)
{
    const char *path = word_path(words[0]);
    const struct name *name = model_find(&world.model.tree, path);
    NEED(name && S_ISLNK(name->mode) && !may_have_twins(path) && store_gets_all_names());
    NEED(!world.model.files[1].inode && !world.model.files[2].inode);
    full_disk_free();
    settle_undisturbed();
    unsigned notices = world_ask((struct call){.verb = DO_STATUS}).conflicts;
    GBytes *theirs = their_content(words + 1, NULL);
    const struct model_tree *both =
        with_file(world_latest(), g_strconcat(path, CONFLICT, NULL), theirs);
    world.is_racing = true;
    act_outside(path, theirs);
    for (int round = 0; world_ask((struct call){.verb = DO_STATUS}).conflicts == notices; round++) {
        REQUIRE(round < 10, "G6: a symbolic link hides an outside writer's file");
        clock_sleep(SECOND);
        observe_on(world.writer, NULL, false);
    }
    publish_race(word_number(words[3]), notices);
    end_race(both, both);
    return true;
}

/* For scripts: they write a file for which the mount has sent all parts, but not yet a record. */
static bool write_over_parts(char **words)
{
    const char *path = word_path(words[0]);
    GBytes *theirs = their_content(words + 1, NULL);
    const struct model_tree *both =
        with_file(world_latest(), g_strconcat(path, CONFLICT, NULL), theirs);
    world.is_racing = true;
    act_outside(path, theirs);
    REQUIRE(publish_race(0, 0), "G6: nothing is said of the conflict");
    end_race(both, both);
    return true;
}

static struct daemon *start_follower(const char *options)
{
    struct daemon *follower = world_new_daemon();
    struct answer answer = world_mount(follower, options);
    REQUIRE(!answer.errnum, "G9: a follower cannot mount: %s", answer.message);
    return follower;
}

/* From now on, it must catch up whenever the store has everything. */
static bool follow(G_GNUC_UNUSED char **words)
{
    NEED(!world.follower);
    world.follower = start_follower("ro");
    return true;
}

/* A new follower shows a tree that the writer has had, but perhaps without a file that the writer
 * has found and not recorded yet. */
static bool visit(G_GNUC_UNUSED char **words)
{
    NEED(!world.trouble && !world.may_have_parked);
    faults_disarm();
    late_puts_spare_successor();
    struct daemon *follower = start_follower("ro,refresh=3600");
    struct model_tree *found = observe_on(follower, NULL, false), *earlier;
    do /* a walk can span a commit, but then the next one differs from it */
        earlier = found, found = observe_on(follower, NULL, false);
    while (earlier->count != found->count ||
           memcmp(earlier->names, found->names, found->count * sizeof(struct name)) != 0);
    scheduler_stop(&follower->process);
    GPtrArray *permitted = g_ptr_array_copy(world.history, NULL, NULL);
    FOR_EACH(struct model_tree, view, world.history) {
        struct model_tree *without = g_memdup2(view, sizeof *view);
        EACH_NAME(name, (const struct model_tree *)world.history->pdata[0])
            if (g_str_has_prefix(name->path, "found-") && !model_find(found, name->path))
                model_drop(without, name->path);
        g_ptr_array_add(permitted, without);
    }
    require_one_of(permitted, 0, found, "G9: a follower shows no state of the writer");
    return true;
}

static bool second_writer(G_GNUC_UNUSED char **words)
{
    settle_undisturbed();
    struct answer answer = world_mount(world_new_daemon(), "");
    REQUIRE(answer.is_conflict, "G9: a second writer is not refused: %s", answer.message);
    return true;
}

const struct step_kind outside_steps[] = {
    {"write-outside", 5, "TARGET FILL SIZE", change_outside},
    {"delete-outside", 3, "FILE", change_outside},
    {"delete-meanwhile", 0, "FILE", delete_meanwhile},
    {"delete-a-day-later", 0, "FILE", delete_a_day_later},
    {"write-meanwhile", 0, "TARGET FILL SIZE", write_meanwhile},
    {"write-an-hour-before", 0, "TARGET FILL SIZE", write_an_hour_before},
    {"write-same-outside", 0, "TARGET FILL SIZE", write_same_outside},
    {"drop-in", 3, "FOUND FILL SIZE", drop_in},
    {"race", 10,
     "write|write|append|append-open|delete|rename|link|copy FILE NAME FILL SIZE "
     "write|write|delete CALL",
     race},
    {"race-directory", 5, "DIRECTORY PLACE FILL SIZE CALL", race_directory},
    {"write-over-symlink", 4, "SYMLINK FILL SIZE CALL", write_over_symlink},
    {"write-over-parts", 0, "FILE FILL SIZE", write_over_parts},
    {"interrupt-rename", 0, "", interrupt_rename},
    {"follow", 1, "", follow},
    {"visit", 2, "", visit},
    {"second-writer", 1, "", second_writer},
    {0}};
