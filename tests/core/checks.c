/* Looks at a mount or at the store, and compares what is there with the model. */
#include <errno.h>
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "journal/places.h"
#include "tests/core/world.h"

#define TAG_LENGTH 9 /* of "~" and eight digits */
/* A file whose download has timed out fails at once for a moment. */
#define PAUSE_AFTER_GIVING_UP (2 * SECOND)

bool has_drafts(const char *path)
{
    for (const struct open_file *file = world.model.files; file < world.model.files + HANDLES;
         file++)
        EACH_NAME(name, &world.model.tree)
            if (file->is_draft && name->inode == file->inode && path_within(name->path, path))
                return true;
    return false;
}

struct model_tree *observe_on(struct daemon *daemon, const char *root, bool contents)
{
    struct answer answer =
        driver_call(daemon, (struct call){DO_OBSERVE, .root = root, .number = contents});
    REQUIRE(!answer.errnum, "the tree cannot be read: %s", answer.message);
    return answer.tree;
}

void require_same(const struct model_tree *expected, const struct model_tree *found,
                  const char *what)
{
    const char *difference = model_compare(expected, found, NULL);
    REQUIRE(!difference, "%s%s", what, difference);
}

unsigned require_one_of(const GPtrArray *trees, unsigned first, const struct model_tree *found,
                        const char *what)
{
    const char *nearest = NULL;
    for (unsigned i = trees->len; i-- > first;) {
        const char *difference = model_compare(trees->pdata[i], found, NULL);
        if (!difference)
            return i;
        nearest = !nearest || strlen(difference) < strlen(nearest) ? difference : nearest;
    }
    run_fail("%s; the nearest differs in%s", what, nearest);
}

/* The answer is NULL if a fault has come between, and the caller must start again. */
static struct answer *look(struct call call)
{
    unsigned refusals = world.refusals, failed_reads = world.failed_reads;
    static struct answer answer;
    g_free(answer.tree);
    answer = world_ask(call);
    bool has_failed = answer.errnum;
    if (answer.tree)
        EACH_NAME(name, answer.tree)
            has_failed |= name->read_error != 0;
    if (has_failed && failed_reads != world.failed_reads) {
        faults_mend();
        clock_sleep(PAUSE_AFTER_GIVING_UP);
        return NULL;
    }
    return answer.errnum == STOPPED || (has_failed && refusals != world.refusals) ? NULL : &answer;
}

static bool check_tree(const struct model_tree *expected, const char *root, bool contents,
                       GHashTable *destroyed, const char *what)
{
    const struct answer *answer = look((struct call){DO_OBSERVE, .root = root, .number = contents});
    REQUIRE(!answer || !answer->errnum, "%s: %s", what, answer->message);
    const char *difference = answer ? model_compare(expected, answer->tree, destroyed) : NULL;
    REQUIRE(!difference, "%s%s", what, difference);
    return answer;
}

static bool check_mount_once(bool contents)
{
    const struct model *model = &world.model;
    struct model_tree visible = model->tree;
    for (const struct open_file *file = model->files; file < model->files + HANDLES; file++)
        EACH_NAME(name, &visible)
            name->data = name->inode == file->inode ? file->visible : name->data;
    if (!check_tree(&visible, NULL, contents, NULL, "the mount differs from the model") ||
        (model->clone.id && !check_tree(&model->clone.tree, model->clone.root, contents, NULL,
                                        "the clone differs from the model")))
        return false;
    for (unsigned i = 0; contents && i < HANDLES; i++) {
        if (!model->files[i].inode)
            continue;
        const struct answer *answer = look((struct call){DO_READ, .handle = i});
        if (!answer)
            return false;
        REQUIRE(answer->data == model->files[i].visible, "handle %u reads %s and not %s %s", i,
                bytes_describe(answer->data), bytes_describe(model->files[i].visible),
                answer->message);
    }
    return true;
}

void check_mount(bool contents)
{
    for (int round = 0; !check_mount_once(contents); round++)
        if (round == 2)
            faults_mend();
}

const char *snapshot_name(unsigned index)
{
    return index ? "S2" : "S1";
}

static bool check_snapshot(unsigned index, bool contents)
{
    struct snapshot *snapshot = &world.snapshots[index];
    const char *root = path_below(STORE_META "/snapshots", snapshot_name(index));
    if (snapshot->state == SNAPSHOT_GOING)
        return true;
    if (snapshot->state != SNAPSHOT_PRESENT) {
        const struct answer *answer = look((struct call){DO_OBSERVE, .root = root});
        if (!answer)
            return false;
        REQUIRE(answer->errnum == ENOENT || (snapshot->state == SNAPSHOT_UNSURE && !answer->errnum),
                "G10: the snapshot %s should not exist %s", snapshot_name(index), answer->message);
        snapshot->state = answer->errnum ? SNAPSHOT_ABSENT : SNAPSHOT_PRESENT;
    }
    return snapshot->state == SNAPSHOT_ABSENT ||
           check_tree(&snapshot->tree, root, contents, world.destroyed, "G7: a snapshot differs");
}

void check_snapshots(bool contents)
{
    for (unsigned i = 0; i < SNAPSHOTS; i++)
        for (int round = 0; !check_snapshot(i, contents); round++)
            if (round == 2)
                faults_mend();
}

/* The names of the tests have neither "%" nor "~", with which escapes and tags start. */
static const char *true_name(const char *key)
{
    g_autofree char *name = g_uri_unescape_string(key, NULL);
    for (char *tag; (tag = strchr(name, '~')) && strlen(tag) >= TAG_LENGTH;)
        memmove(tag, tag + TAG_LENGTH, strlen(tag + TAG_LENGTH) + 1);
    return g_intern_string(name);
}

static void show_file(void *files, const char *key, GBytes *data)
{
    const char *path = true_name(key);
    markers_note_spelling(path, key);
    if (data)
        model_put(files,
                  (struct name){.path = path,
                                .mode = S_IFREG | (memory_server_mode(world.server, key) & 07777),
                                .data = bytes_intern_often(data)});
    else
        model_drop(files, path);
}

struct model_tree *files_on_store(void)
{
    struct model_tree *files = model_new_tree();
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, "");
    FOR_EACH(char, key, keys)
        if (!path_within(key, STORE_META) && !strstr(key, SCRATCH_PREFIX))
            show_file(files, key, memory_server_get(world.server, key));
    late_puts_hide_harm(show_file, files);
    return files;
}

GBytes *file_in(const struct model_tree *tree, const char *path)
{
    return model_is_file(tree, path) ? model_find(tree, path)->data : NULL;
}

bool records_links(void)
{
    return strstr(world.options, "links=record");
}

bool may_be_only_recorded(const struct name *name)
{
    FOR_EACH(struct model_tree, view, world.history)
        if (records_links() && model_count_links(view, name->inode) > 1)
            return true;
    return false;
}

bool is_under_other_name(const struct model_tree *expected, const struct model_tree *found,
                         const struct name *name)
{
    if (!records_links() || !name->inode || file_in(found, name->path))
        return false;
    EACH_NAME(other, expected)
        if (other->inode == name->inode && file_in(found, other->path) == name->data)
            return true;
    return false;
}

char *compare_files(const struct model_tree *expected, const struct model_tree *found)
{
    GString *lines = g_string_new(NULL);
    EACH_NAME(name, expected)
        if (S_ISREG(name->mode) && name->data != file_in(found, name->path) &&
            !is_under_other_name(expected, found, name))
            g_string_append_printf(lines, "\n  %s: expected %s, found %s", name->path,
                                   bytes_describe(name->data),
                                   bytes_describe(file_in(found, name->path)));
    EACH_NAME(name, found)
        if (S_ISREG(name->mode) && !file_in(expected, name->path))
            g_string_append_printf(lines, "\n  %s: expected nothing, found %s", name->path,
                                   bytes_describe(name->data));
    return g_string_free(lines, lines->len == 0);
}

static bool was_sealed(GBytes *data, unsigned last)
{
    for (unsigned i = 0; i <= last; i++)
        EACH_NAME(name, (const struct model_tree *)world.history->pdata[i])
            if (name->data == data)
                return true;
    return false;
}

/* Whether the path and all above it are the same inodes with the same content, from one tree of the
 * history on. On a store that renames, even a file that is written again as it was may be missing
 * for a moment, while its old content moves. So may a marker that a transaction has touched. */
bool name_stays(const char *path, unsigned since)
{
    const struct model_tree *start = world.history->pdata[since];
    const struct name *first = model_find(start, path);
    for (unsigned i = since + 1; first && i < world.history->len; i++) {
        const struct name *name = model_find(world.history->pdata[i], path);
        if (!name || name->inode != first->inode || name->data != first->data ||
            (name->seal != first->seal && !memory_server_has(world.server, MEMORY_OBJECTS)) ||
            (is_marker(path) && (name->seal != first->seal || name->mtime != first->mtime)))
            return false;
    }
    return !*path || name_stays(path_above(path), since);
}

void check_direct_reader(const struct store_call *call)
{
    bool is_hidden = path_within(call->key, STORE_META) &&
                     (!*call->other || path_within(call->other, STORE_META));
    if (world.is_racing || (is_hidden && !g_str_equal(call->name, "remove_many")))
        return;
    g_autofree struct model_tree *files = files_on_store();
    EACH_NAME(name, (const struct model_tree *)world.history->pdata[0])
        REQUIRE(!S_ISREG(name->mode) || file_in(files, name->path) == name->data ||
                    !name_stays(name->path, 0) || may_be_only_recorded(name),
                "G3: a published file has left the store: %s", name->path);
    EACH_NAME(file, files) {
        REQUIRE(was_sealed(file->data, world.history->len - 1) ||
                    g_hash_table_contains(world.theirs, file->data),
                "G4: %s on the store is no whole file: %s", file->path, bytes_describe(file->data));
    }
    check_markers(files);
}

/* What the group and others may do where no ACL can keep the named user out. */
static int64_t rights_without_acl(const struct name *name)
{
    if (!name->acl)
        return name->mode & 077;
    int64_t user = name->mode >> 3 & ACL_USER_RIGHTS(name->acl);
    return (user & ACL_GROUP_RIGHTS(name->acl)) << 3 | (user & name->mode);
}

static void check_modes(const struct model_tree *files)
{
    REQUIRE(!(memory_server_mode(world.server, STORE_META) & 077), "others can enter " STORE_META);
    EACH_NAME(name, world_latest()) {
        bool is_ours = S_ISREG(name->mode)
                           ? !g_hash_table_contains(world.theirs, name->data)
                           : S_ISDIR(name->mode) && !world.has_found_directories &&
                                 !memory_server_has(world.server, MEMORY_FOLDS_CASE);
        if (!is_ours || (S_ISREG(name->mode) && !model_find(files, name->path)))
            continue;
        unsigned mode = S_ISREG(name->mode)
                            ? model_find(files, name->path)->mode
                            : (unsigned)memory_server_mode(world.server, name->path);
        int64_t rights = rights_without_acl(name);
        bool must_be_open = (rights & 044) == 044 && !world.may_stay_closed;
        REQUIRE(!(mode & ~rights & 077) && (!must_be_open || (mode & 044) == 044),
                "%s has the mode %o on the store, and %o on the mount", name->path, mode,
                (unsigned)name->mode);
    }
}

void check_published(const char *what)
{
    g_autofree struct model_tree *files = files_on_store();
    const char *difference = compare_files(world_latest(), files);
    REQUIRE(!difference, "%s%s", what, difference);
    if (!memory_server_has(world.server, MEMORY_OBJECTS | MEMORY_NO_MODES))
        check_modes(files);
    g_ptr_array_remove_range(world.history, 0, world.history->len - 1);
    world.durable = 0;
    rescues_note_published();
    late_puts_note_sync();
    for (struct snapshot *item = world.snapshots; item < world.snapshots + SNAPSHOTS; item++)
        item->state = item->state == SNAPSHOT_GOING ? SNAPSHOT_UNSURE : item->state;
    world.may_have_parked = world.trouble > TROUBLE_OUTAGE;
    world.may_have_deleted_early = false;
}

static bool shows(const struct model_tree *tree, GBytes *data)
{
    EACH_NAME(name, tree)
        if (name->data == data)
            return true;
    return false;
}

static bool is_kept_marker(const struct name *name, GBytes *data)
{
    g_autoptr(GPtrArray) keys = memory_server_keys(world.server, STORE_META "/attic");
    FOR_EACH(char, key, keys)
        if (bytes_intern_often(memory_server_get(world.server, key)) == data)
            return is_marker(name->path);
    return false;
}

/* A file that a later view has deleted may have left a full store before its record. */
static bool may_have_gone_early(const struct name *name, unsigned index, unsigned views)
{
    for (unsigned i = index + 1; world.may_have_deleted_early && i < views; i++)
        if (!model_find_inode(world.history->pdata[i], name->inode))
            return true;
    return false;
}

/* The store holds everything but their new content. So they have earlier content, or are absent if
 * they are new or if another name has taken their published content. A marker that waits for them
 * is absent too, and then its published content is kept. */
static struct model_tree *with_parked_as_found(unsigned index, unsigned views,
                                               const struct model_tree *found)
{
    const struct model_tree *published = world.history->pdata[0],
                            *view = world.history->pdata[index];
    struct model_tree *result = g_memdup2(view, sizeof *view);
    EACH_NAME(name, view) {
        const struct name *before = model_find(published, name->path),
                          *old = model_find_inode(published, name->inode),
                          *shown = model_find(found, name->path);
        if (S_ISREG(name->mode) && !shown && may_have_gone_early(name, index, views)) {
            model_drop(result, name->path);
            continue;
        }
        if (!S_ISREG(name->mode) || (before && memcmp(before, name, sizeof *name) == 0))
            continue;
        if (shown && S_ISREG(shown->mode) && was_sealed(shown->data, index))
            model_put(result, (struct name){name->path, shown->inode + INT32_MAX, shown->mode,
                                            shown->data, .note = shown->note, .acl = shown->acl});
        else if (!shown && (!old || shows(found, old->data) || is_kept_marker(name, old->data)))
            model_drop(result, name->path);
    }
    /* A name that was left as it is may be linked to one that was not. */
    EACH_NAME(name, result) {
        const struct name *shown = model_find(found, name->path);
        name->inode = shown ? shown->inode + INT32_MAX : name->inode;
    }
    return result;
}

void allow_for_parked(const struct model_tree *found)
{
    FOR_EACH(struct model_tree, view, world.history)
        if (!model_compare(view, found, NULL))
            return;
    for (unsigned i = 0, count = world.history->len; i < count; i++)
        g_ptr_array_add(world.history, with_parked_as_found(i, count, found));
}
