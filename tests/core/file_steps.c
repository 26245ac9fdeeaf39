/* What a program does on the mount, or in a transaction's clone. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"
#include "tests/core/steps.h"

#define LARGE MIB
/* They keep the named user out, let only that user in, let all read, or are removed: see model.h.
 */
#define ACLS "0105755|0170770|0175775|0"

/* Where a step acts. Handle 0 is for steps that close it again, and the only one for a clone. */
struct scope {
    struct model_tree *tree;
    const char *root, *path;
};

static bool find_scope(const char *word, struct scope *scope)
{
    bool in_clone = *word == '@';
    *scope = (struct scope){in_clone ? &world.model.clone.tree : &world.model.tree,
                            in_clone ? world.model.clone.root : NULL, word_path(word)};
    return !in_clone || world.model.clone.id;
}

static struct open_file *open_file_of(const struct scope *scope, const char *path)
{
    const struct name *name = model_find(scope->tree, path);
    for (unsigned i = 0; name && !scope->root && i < HANDLES; i++)
        if (world.model.files[i].inode == name->inode)
            return &world.model.files[i];
    return NULL;
}

static void seal(struct model_tree *tree, struct open_file *file)
{
    const struct name *name = file && file->is_draft ? model_find_inode(tree, file->inode) : NULL;
    if (name) {
        struct name sealed = *name;
        sealed.data = file->visible, sealed.seal = file->seal, sealed.mtime = 0;
        model_update(tree, sealed);
        file->has_sealed_over_it |= file->replaced != NULL;
        world_note();
    }
    if (file)
        file->is_draft = false;
}

static bool change(struct change *before, const struct scope *scope, struct call call)
{
    call.root = scope->root;
    world.model.clone.is_disturbed |= !scope->root;
    return world_change(before, call, NULL);
}

static bool can_open(const struct scope *scope, int flags)
{
    if (model_find(scope->tree, scope->path))
        return model_is_file(scope->tree, scope->path) && !open_file_of(scope, scope->path);
    return (flags & O_CREAT) && *scope->path &&
           model_is_directory(scope->tree, path_above(scope->path));
}

static void forget_time(struct model_tree *tree, const struct open_file *file)
{
    EACH_NAME(name, tree)
        name->mtime = name->inode == file->inode ? 0 : name->mtime;
}

static void note_change(const struct scope *scope, struct open_file *file, size_t offset)
{
    const struct name *name = model_find_inode(scope->tree, file->inode);
    size_t sealed = name && name->data ? g_bytes_get_size(name->data) : 0;
    file->intact = file->has_changed ? file->intact : sealed;
    file->has_changed = true;
    file->seal = model_new_number();
    if (name && !file->replaced && offset < MIN(file->intact, sealed))
        file->replaced = name->data;
    forget_time(scope->tree, file);
}

static bool open_handle(const struct scope *scope, unsigned handle, int flags)
{
    struct change *before = world_begin();
    model_make(scope->tree, scope->path, S_IFREG | 0666, NULL);
    const struct name *name = model_find(scope->tree, scope->path);
    bool is_draft = !name->data || (flags & O_TRUNC);
    world.model.files[handle] = (struct open_file){
        name->inode, is_draft ? bytes_of_text("") : name->data, .is_draft = is_draft};
    if (is_draft)
        note_change(scope, &world.model.files[handle], 0);
    return change(before, scope,
                  (struct call){DO_OPEN, scope->path, .handle = handle,
                                .number = O_RDWR | (flags & O_TRUNC)});
}

/* With NULL for data, it truncates at the offset. */
static bool edit(const struct scope *scope, unsigned handle, size_t offset, GBytes *data)
{
    struct open_file *file = &world.model.files[handle];
    size_t old = g_bytes_get_size(file->visible), added = data ? g_bytes_get_size(data) : 0;
    if (data ? added == 0 : offset == old)
        return true;
    /* A full cache waits for the store, and gives up on one that refuses. */
    if (added >= LARGE && world.trouble != TROUBLE_OUTAGE)
        faults_mend();
    struct change *before = world_begin();
    before->may_be_refused = world.may_have_parked && world.has_large_files;
    world.has_large_files |= added >= LARGE;
    file->visible =
        bytes_patched(file->visible, data ? MAX(old, offset + added) : offset, data, offset);
    file->is_draft = true;
    note_change(scope, file, offset);
    return change(before, scope,
                  (struct call){data ? DO_WRITE : DO_TRUNCATE, .handle = handle,
                                .number = (int64_t)offset, .data = data});
}

static bool reverts_kills(void)
{
    return strstr(world.options, "on_kill=revert");
}

/* A file that has never been sealed has one name. */
static void revert(struct model_tree *tree, const struct open_file *file)
{
    const struct name *name = model_find_inode(tree, file->inode);
    if (!name->data)
        model_drop(tree, name->path);
}

static bool finish_by(const struct scope *scope, struct call call)
{
    enum verb verb = call.verb;
    struct change *before = world_begin();
    struct open_file *file = &world.model.files[call.handle];
    bool is_unlinked = !model_find_inode(scope->tree, file->inode);
    if (!is_unlinked && call.number && reverts_kills())
        revert(scope->tree, file);
    else if (!is_unlinked)
        seal(scope->tree, file);
    if (verb == DO_CLOSE)
        *file = (struct open_file){0};
    bool awaits_store = verb == DO_FSYNC && strstr(world.options, "sync=store");

    before->may_be_refused = awaits_store && (world.trouble || world.may_have_parked);
    NEED(change(before, scope, call));
    if (verb == DO_FSYNC)
        world.durable = world.history->len - 1;
    if (awaits_store)
        check_published("G3: after fsync under sync=store, the store differs");
    return true;
}

static void finish(const struct scope *scope, unsigned handle, enum verb verb)
{
    finish_by(scope, (struct call){verb, .handle = handle});
}

static unsigned count_reverts(void)
{
    rescues_latest(); /* waits for the seals */
    return world_insist((struct call){.verb = DO_STATUS}, "status fails").reverts;
}

/* What a writer replaces in a clone counts only from the commit on, which the model leaves open. */
static void kill_writer(const struct scope *scope, unsigned handle)
{
    struct open_file file = world.model.files[handle];
    const struct name *name = model_find_inode(scope->tree, file.inode);
    bool reverts = reverts_kills() && name && file.is_draft;
    if (reverts) {
        file.visible = name->data;
        file.replaced = file.has_sealed_over_it ? file.replaced : NULL;
    }
    unsigned stops = world.stops, told = reverts ? count_reverts() : 0;
    int64_t latest = rescues_before_kill(&file);
    if (!world.model.files[handle].inode ||
        !finish_by(scope, (struct call){DO_CLOSE, .handle = handle, .number = 1}))
        return;
    if (!scope->root)
        rescues_expect(&file, latest);
    REQUIRE(!reverts || count_reverts() > told || stops != world.stops,
            "G2: no notice tells of a revert");
}

static struct scope whole_mount(void)
{
    return (struct scope){.tree = &world.model.tree};
}

void close_files(void)
{
    struct scope scope = whole_mount();
    for (unsigned i = 0; i < HANDLES; i++)
        if (world.model.files[i].inode)
            finish(&scope, i, DO_CLOSE);
}

static GBytes *noise(char **words)
{
    return bytes_of_noise(word_number(words[0]), word_number(words[1]));
}

/* An offset of -1 is the end. */
static bool edit_once(const char *word, int flags, int64_t offset, char **content)
{
    struct scope scope;
    NEED(find_scope(word, &scope) && can_open(&scope, flags));
    GBytes *data = content ? noise(content) : NULL;
    if (open_handle(&scope, 0, flags))
        edit(&scope, 0,
             offset < 0 ? g_bytes_get_size(world.model.files[0].visible) : (size_t)offset, data);
    if (world.model.files[0].inode && (flags & O_SYNC))
        finish(&scope, 0, DO_FSYNC);
    if (world.model.files[0].inode)
        finish(&scope, 0, DO_CLOSE);
    return true;
}

static bool write_file(char **words)
{
    return edit_once(words[0], O_CREAT | O_TRUNC, 0, words + 1);
}

static bool write_and_fsync(char **words)
{
    return edit_once(words[0], O_CREAT | O_TRUNC | O_SYNC, 0, words + 1);
}

static bool overwrite(char **words)
{
    return edit_once(words[0], 0, word_number(words[1]), words + 2);
}

static bool append(char **words)
{
    return edit_once(words[0], 0, -1, words + 1);
}

static bool truncate_file(char **words)
{
    return edit_once(words[0], 0, word_number(words[1]), NULL);
}

static bool open_file(char **words)
{
    struct scope scope;
    unsigned handle = word_number(words[0]);
    NEED(find_scope(words[1], &scope) && !scope.root && can_open(&scope, O_CREAT));
    NEED(!world.model.files[handle].inode);
    open_handle(&scope, handle, word_is(words[2], "emptied") ? O_TRUNC : 0);
    return true;
}

static bool edit_open(char **words)
{
    struct scope scope = whole_mount();
    NEED(world.model.files[word_number(words[0])].inode);
    edit(&scope, word_number(words[0]), word_number(words[1]), words[2] ? noise(words + 2) : NULL);
    return true;
}

static bool finish_open(const char *word, enum verb verb)
{
    struct scope scope = whole_mount();
    NEED(world.model.files[word_number(word)].inode);
    finish(&scope, word_number(word), verb);
    return true;
}

static bool fsync_file(char **words)
{
    return finish_open(words[0], DO_FSYNC);
}

static bool close_file(char **words)
{
    return finish_open(words[0], DO_CLOSE);
}

static bool kill_open(char **words)
{
    struct scope scope = whole_mount();
    NEED(world.model.files[word_number(words[0])].inode);
    kill_writer(&scope, word_number(words[0]));
    return true;
}

static bool write_and_die(char **words)
{
    struct scope scope;
    NEED(find_scope(words[0], &scope) && can_open(&scope, O_CREAT));
    if (open_handle(&scope, 0, O_TRUNC))
        edit(&scope, 0, 0, noise(words + 1));
    kill_writer(&scope, 0);
    return true;
}

static bool make(const char *word, enum verb verb, uint32_t mode, const char *target)
{
    struct scope scope;
    NEED(find_scope(word, &scope));
    struct change *before = world_begin();
    NEED(model_make(scope.tree, scope.path, mode, target ? bytes_of_text(target) : NULL) == 0);
    change(before, &scope, (struct call){verb, scope.path, .to = target});
    return true;
}

static bool make_directory(char **words)
{
    return make(words[0], DO_MKDIR, S_IFDIR | 0777, NULL);
}

static bool make_symlink(char **words)
{
    return make(words[0], DO_SYMLINK, S_IFLNK | 0777, "no/where");
}

static bool link_file(char **words)
{
    struct scope scope;
    const char *to = word_path(words[1]);
    NEED(find_scope(words[0], &scope) && model_is_file(scope.tree, scope.path));
    NEED(*to && !model_find(scope.tree, to) && model_is_directory(scope.tree, path_above(to)));
    struct change *before = world_begin();
    seal(scope.tree, open_file_of(&scope, scope.path));
    struct name name = *model_find(scope.tree, scope.path);
    name.path = to;
    model_put(scope.tree, name);
    change(before, &scope, (struct call){DO_LINK, scope.path, .to = to});
    return true;
}

/* Of the reasons to refuse, the kernel leaves only a full directory to the filesystem. */
static bool rename_name(char **words)
{
    struct scope scope;
    NEED(find_scope(words[0], &scope));
    const char *to = word_path(words[1]);
    unsigned flags = word_is(words[2], "exchange") ? RENAME_EXCHANGE
                     : word_is(words[2], "new")    ? RENAME_NOREPLACE
                                                   : 0;
    struct model_tree trial = *scope.tree;
    int errnum = model_rename(&trial, scope.path, to, flags);
    NEED(errnum == 0 || errnum == ENOTEMPTY);
    struct change *before = world_begin();
    before->must_be_refused = errnum;
    const struct name *target = model_find(scope.tree, to);
    if (!target || target->inode != model_find(scope.tree, scope.path)->inode) {
        seal(scope.tree, open_file_of(&scope, scope.path));
        seal(scope.tree, flags == RENAME_EXCHANGE ? open_file_of(&scope, to) : NULL);
    }
    model_rename(scope.tree, scope.path, to, flags);
    change(before, &scope, (struct call){DO_RENAME, scope.path, to, .number = flags});
    return true;
}

static bool delete_name(char **words)
{
    struct scope scope;
    NEED(find_scope(words[0], &scope) && model_find(scope.tree, scope.path));
    struct change *before = world_begin();
    before->must_be_refused = model_remove(scope.tree, scope.path, false);
    change(before, &scope, (struct call){DO_DELETE, .path = scope.path});
    return true;
}

static bool set_attribute(const char *word, struct call call)
{
    struct scope scope;
    NEED(find_scope(word, &scope) && model_find(scope.tree, scope.path));
    struct name name = *model_find(scope.tree, call.path = scope.path);
    NEED(!S_ISLNK(name.mode) && (call.verb != DO_NOTE || call.data || name.note));
    NEED(call.verb != DO_UTIME || (S_ISREG(name.mode) && !open_file_of(&scope, scope.path)));
    NEED(call.verb != DO_DEFAULT_ACL || S_ISDIR(name.mode));
    struct change *before = world_begin();
    if (call.verb == DO_ACL) {
        name.acl = ACL_OF_DEFAULT(call.number);
        name.mode = call.number ? (name.mode & S_IFMT) | (call.number & 0777) : name.mode;
    } else if (call.verb == DO_DEFAULT_ACL)
        name.default_acl = call.number;
    else if (call.verb == DO_CHMOD)
        name.mode = (name.mode & S_IFMT) | call.number;
    else if (call.verb == DO_UTIME)
        name.mtime = call.number;
    else
        name.note = call.data;
    model_update(scope.tree, name);
    change(before, &scope, call);
    return true;
}

static bool set_mode(char **words)
{
    return set_attribute(words[0], (struct call){DO_CHMOD, .number = word_number(words[1])});
}

static bool set_acl(char **words)
{
    return set_attribute(words[0], (struct call){DO_ACL, .number = word_number(words[1])});
}

static bool set_default_acl(char **words)
{
    return set_attribute(words[0], (struct call){DO_DEFAULT_ACL, .number = word_number(words[1])});
}

static bool set_time(char **words)
{
    return set_attribute(words[0], (struct call){DO_UTIME, .number = word_number(words[1])});
}

static bool set_note(char **words)
{
    /* Records do not repeat a long one. */
    g_autofree char *text = g_strnfill(g_str_has_suffix(words[1], "-long") ? 300 : 1, *words[1]);
    GBytes *value = word_is(words[1], "none") ? NULL : bytes_of_text(text);
    return set_attribute(words[0], (struct call){DO_NOTE, .data = value});
}

static bool read_everything(G_GNUC_UNUSED char **words)
{
    check_mount(true);
    check_snapshots(true);
    return true;
}

static bool pause_for(char **words)
{
    clock_sleep(word_number(words[0]) * MILLISECOND);
    return true;
}

const struct step_kind file_steps[] = {
    {"write", 26, "@NAME FILL SIZE", write_file},
    {"write-fsync", 4, "NAME FILL SIZE", write_and_fsync},
    {"overwrite", 6, "@FILE OFFSET FILL SIZE", overwrite},
    {"append", 6, "@FILE FILL SIZE", append},
    {"truncate", 4, "@FILE OFFSET", truncate_file},
    {"open", 10, "1|2 TARGET kept|kept|emptied", open_file},
    {"pwrite", 20, "1|2 OFFSET FILL SIZE", edit_open},
    {"ftruncate", 4, "1|2 OFFSET", edit_open},
    {"fsync", 6, "1|2", fsync_file},
    {"close", 8, "1|2", close_file},
    {"kill", 4, "1|2", kill_open},
    {"write-killed", 4, "@FILE FILL SIZE", write_and_die},
    {"mkdir", 12, "@NAME", make_directory},
    {"symlink", 2, "@NAME", make_symlink},
    {"link", 10, "@FILE NAME", link_file},
    {"rename", 26, "@EXISTING TARGET over|over|over|new|exchange|exchange", rename_name},
    {"delete", 8, "@EXISTING", delete_name},
    {"chmod", 4, "@EXISTING 0700|0750|0755", set_mode},
    {"acl", 4, "@EXISTING " ACLS, set_acl},
    {"default-acl", 5, "@DIRECTORY " ACLS, set_default_acl},
    {"utime", 3, "@FILE 1000000000000000000|1500000000123456789", set_time},
    {"note", 4, "@EXISTING x|x-long|y-long|none", set_note},
    {"read", 4, "", read_everything},
    {"pause", 30, "1|5|20|50|150|210|230|260|300|1000|2100|6000", pause_for},
    {0}};
