/* One file of an inbox, without a mount. In place of a program, a function checks the local copy of
 * the output directory against the model, and copies the file into it. */
#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>

#include "base/acl.h"
#include "base/path.h"
#include "ops/program.h"
#include "tests/core/steps.h"

#define SHORT_WAIT (400 * MILLISECOND)
#define RESULT "c"
#define RESULT_TIME 1000000000
#define LARGEST 1000000

static struct {
    struct model_tree output;
    GBytes *input;
    bool fails;
} expected;

static GBytes *local_content(const char *path)
{
    char *data = g_file_read_link(path, NULL);
    size_t size = data ? strlen(data) : 0;
    return data || g_file_get_contents(path, &data, &size, NULL)
               ? bytes_intern(g_bytes_new_take(data, size))
               : NULL;
}

static unsigned count_below(const char *path)
{
    g_autoptr(GDir) names =
        g_file_test(path, G_FILE_TEST_IS_SYMLINK) ? NULL : g_dir_open(path, 0, NULL);
    unsigned count = 0;
    for (const char *name; names && (name = g_dir_read_name(names));)
        count += 1 + count_below(path_below(path, name));
    return count;
}

static void check_copy(const char *top)
{
    REQUIRE(count_below(top) == expected.output.count, "G8: the copy has other names");
    EACH_NAME(name, &expected.output) {
        struct stat status;
        const char *path = path_below(top, name->path);
        REQUIRE(lstat(path, &status) == 0 && status.st_mode == name->mode &&
                    local_content(path) == name->data,
                "G8: the copy of %s differs", name->path);
    }
}

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker chooses this name. */
struct program_end __wrap_program_run(const struct program *program);

/* The machine's clock must not get into the journal. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier) */
struct program_end __wrap_program_run(const struct program *program)
{
    static const struct timespec times[] = {{.tv_sec = 4000000000}, {.tv_sec = RESULT_TIME}};
    const char *result = path_below(program->start, RESULT);
    GBytes *input = local_content(program->words[1]);
    struct stat before;
    check_copy(program->start);
    REQUIRE(input == expected.input, "G8: the command gets other content");
    stat(program->start, &before);
    unlink(result);
    REQUIRE(g_file_set_contents_full(result, g_bytes_get_data(input, NULL) ?: "",
                                     (gssize)g_bytes_get_size(input), 0, 0600, NULL),
            "cannot make %s", result);
    removexattr(result, XATTR_ACL_ACCESS);
    chmod(result, 0644);
    utimensat(AT_FDCWD, result, times, 0);
    utimensat(AT_FDCWD, program->start, (struct timespec[]){times[0], before.st_mtim}, 0);
    return (struct program_end){expected.fails, true, 0};
}

/* The local disk may be a tmpfs, and the user need not be root. */
static bool fits_local_disk(const struct name *name)
{
    unsigned needed = S_ISDIR(name->mode) ? S_IRWXU : S_IRUSR;
    return !name->note && (name->mode & needed) == needed &&
           (!name->data || g_bytes_get_size(name->data) < LARGEST);
}

static bool fits(const char *file, const char *output, const char *archived)
{
    const struct model_tree *tree = &world.model.tree;
    const struct name *old = model_find(tree, path_below(output, RESULT));
    NEED(model_is_file(tree, file) && !has_drafts("") && tree->count < TREE_CAPACITY / 2);
    NEED(*output && model_is_directory(tree, output) && !path_within(file, output));
    NEED(!archived ||
         (!model_find(tree, archived) && model_is_directory(tree, path_above(archived)) &&
          !path_within(archived, output)));
    /* A result that equals the old one would be no new file. */
    NEED(!old || (S_ISREG(old->mode) && old->data != file_in(tree, file)));
    for (unsigned i = 0; i < HANDLES; i++)
        NEED(!world.model.files[i].inode);
    EACH_NAME(name, tree)
        NEED((!path_within(name->path, output) && name->path != file) ||
             (fits_local_disk(name) &&
              (S_ISDIR(name->mode) || model_count_links(tree, name->inode) == 1)));
    return true;
}

static bool take_file(char **words)
{
    struct model_tree *tree = &world.model.tree;
    const char *file = word_path(words[0]), *output = word_path(words[1]),
               *archive = word_is(words[2], "delete") ? NULL : word_path(words[2]),
               *archived = archive ? path_below(archive, path_name(file)) : NULL;
    NEED(fits(file, output, archived));
    expected.output.count = 0;
    model_graft(&expected.output, "", tree, output, false);
    expected.input = file_in(tree, file);
    expected.fails = word_is(words[3], "fails");
    struct change *before = world_begin();
    unsigned views = before->views, refusals = world.refusals;
    bool is_hindered = world.trouble || world.may_have_parked;
    before->may_be_refused = is_hindered;
    before->must_be_refused = expected.fails;
    model_put(tree, (struct name){path_below(output, RESULT), model_new_number(), S_IFREG | 0644,
                                  expected.input, .mtime = RESULT_TIME * SECOND,
                                  .seal = model_new_number()});
    archived ? model_rename(tree, file, archived, 0) : model_remove(tree, file, false);
    world.model.clone.is_disturbed = true;
    struct answer answer;
    struct call call = {DO_INBOX, file, archive, output,
                        .number = world.trouble ? SHORT_WAIT : PATIENCE};
    if (!world_change(before, call, &answer))
        return true;
    world.durable = world.history->len > views ? world.history->len - 1 : world.durable;
    REQUIRE(answer.is_published || is_hindered || refusals != world.refusals,
            "G10: it is not done, although nothing is in the way: %s", answer.message);
    if (answer.is_published && !world.may_have_parked)
        check_published("G10: the inbox says done, but the store differs");
    return true;
}

static bool take_and_delete(char **words)
{
    return take_file((char *[]){words[0], words[1], "delete", words[2]});
}

const struct step_kind inbox_steps[] = {
    {"inbox", 8, "FILE DIRECTORY DIRECTORY works|works|works|fails", take_file},
    {"inbox-delete", 3, "FILE DIRECTORY works", take_and_delete},
    {0}};
