/* `promote`, within the mount and from a local disk. The command stops when its daemon does. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "tests/core/steps.h"

#define SHORT_WAIT (400 * MILLISECOND)
#define LOCAL RUN_DIRECTORY "/local"
#define ASIDE ".stagefs-aside"

struct promotion {
    const char *source, *target; /* a local source starts with a slash */
    struct model_tree items;     /* the source, under the name "item" */
    unsigned flags;
};

static bool is_in_use(const char *path)
{
    for (unsigned i = 0; i < HANDLES; i++)
        EACH_NAME(name, &world.model.tree)
            if (name->inode == world.model.files[i].inode && path_within(name->path, path))
                return true;
    return false;
}

/* Only names and contents count. */
static bool is_at_target(const struct promotion *promotion)
{
    struct model_tree present = {0};
    model_graft(&present, "item", &world.model.tree, promotion->target, false);
    NEED(present.count == promotion->items.count);
    EACH_NAME(name, &present) {
        const struct name *item = model_find(&promotion->items, name->path);
        NEED(item && item->data == name->data && (item->mode & S_IFMT) == (name->mode & S_IFMT));
    }
    return true;
}

/* Returns whether it is refused. */
static bool change_model(const struct promotion *promotion)
{
    struct model_tree *tree = &world.model.tree;
    bool moves = *promotion->source != '/' && !(promotion->flags & PROMOTE_KEEP);
    if (!is_at_target(promotion)) {
        if (model_find(tree, promotion->target) && !(promotion->flags & PROMOTE_REPLACE))
            return true;
        model_drop(tree, promotion->target);
        model_graft(tree, promotion->target, &promotion->items, "item", !moves);
    }
    if (moves)
        model_drop(tree, promotion->source);
    return false;
}

static struct call call_of(const struct promotion *promotion)
{
    return (struct call){DO_PROMOTE, promotion->source, promotion->target,
                         .flags = promotion->flags,
                         .number = world.trouble ? SHORT_WAIT : PATIENCE};
}

static bool fits(const struct promotion *promotion)
{
    const struct model_tree *tree = &world.model.tree;
    return *promotion->target && model_is_directory(tree, path_above(promotion->target)) &&
           !is_in_use(promotion->target) &&
           tree->count + promotion->items.count < TREE_CAPACITY / 2;
}

/* Returns whether it says "done". */
static bool promote(const struct promotion *promotion)
{
    struct answer answer;
    struct change *before = world_begin();
    unsigned views = before->views, refusals = world.refusals;
    bool is_hindered = before->may_be_refused = world.trouble || world.may_have_parked;
    before->must_be_refused = change_model(promotion);
    world.model.clone.is_disturbed = true;
    NEED(world_change(before, call_of(promotion), &answer));
    world.durable = world.history->len > views ? world.history->len - 1 : world.durable;
    REQUIRE(answer.is_published || is_hindered || refusals != world.refusals,
            "G10: it is not done, although nothing is in the way: %s", answer.message);
    if (answer.is_published && !world.may_have_parked && world.history->len > views)
        check_published("G10: promote says done, but the store differs");
    return answer.is_published;
}

static unsigned flags_of(const char *word)
{
    return (strstr(word, "replace") ? PROMOTE_REPLACE : 0) |
           (strstr(word, "keep") ? PROMOTE_KEEP : 0) |
           (strstr(word, "watched") ? PROMOTE_WATCHED : 0);
}

static bool promote_within(char **words)
{
    struct promotion promotion = {word_path(words[0]), word_path(words[1]),
                                  .flags = flags_of(words[2])};
    model_graft(&promotion.items, "item", &world.model.tree, promotion.source, false);
    NEED(*promotion.source && promotion.items.count > 0 && fits(&promotion));
    NEED(!path_within(promotion.source, promotion.target) &&
         !path_within(promotion.target, promotion.source) && !is_in_use(promotion.source));
    /* A source that must come back after its deletion is a copy, which the model cannot foresee. */
    if (is_at_target(&promotion)) {
        NEED(!world.trouble && !world.may_have_parked);
        if (world.fault == FAULT_REFUSE)
            faults_disarm();
    }
    promote(&promotion);
    return true;
}

static char *local_path(const char *top, const struct name *item)
{
    return g_strconcat(top, item->path + strlen("item"), NULL);
}

static void write_local(const struct promotion *promotion)
{
    /* A read leaves an access time alone if that lies in the future. */
    static const struct timespec times[] = {{.tv_sec = 4000000000}, {.tv_sec = 1000000000}};
    g_mkdir_with_parents(LOCAL, 0700);
    EACH_NAME(item, &promotion->items) {
        const char *path = local_path(promotion->source, item);
        bool is_made =
            item->data
                ? g_file_set_contents_full(path, g_bytes_get_data(item->data, NULL),
                                           (gssize)g_bytes_get_size(item->data), 0, 0644, NULL)
                : mkdir(path, 0755) == 0;
        REQUIRE(is_made, "cannot make %s", path);
    }
    EACH_NAME(item, &promotion->items)
        utimensat(AT_FDCWD, local_path(promotion->source, item), times, 0);
}

static bool has_local(const char *top, const struct name *item)
{
    char *data;
    size_t size;
    return g_file_get_contents(local_path(top, item), &data, &size, NULL) &&
           bytes_intern(g_bytes_new_take(data, size)) == item->data;
}

/* Under links=record the bytes may lie under another name of the file. Then the store must also
 * have the record of this name, as a mount without local state shows. */
static bool is_recorded_link(const struct model_tree *stored, const char *path, GBytes *data)
{
    const struct name *link = model_find(world_latest(), path);
    NEED(link && link->data == data && is_under_other_name(world_latest(), stored, link));
    struct daemon *reader = world_new_daemon();
    struct answer answer = world_mount(reader, "ro");
    REQUIRE(!answer.errnum, "G7: the store cannot be mounted: %s", answer.message);
    g_autofree struct model_tree *shown = observe_on(reader, NULL, true);
    scheduler_stop(&reader->process);
    return file_in(shown, path) == data;
}

static void require_no_loss(const struct promotion *promotion)
{
    g_autofree struct model_tree *stored = files_on_store();
    EACH_NAME(item, &promotion->items) {
        const char *target = local_path(promotion->target, item);
        REQUIRE(!item->data || has_local(promotion->source, item) ||
                    has_local(g_strconcat(promotion->source, ASIDE, NULL), item) ||
                    file_in(stored, target) == item->data ||
                    is_recorded_link(stored, target, item->data),
                "G4: %s is gone, and the store does not have it", item->path);
    }
}

/* The stopped command still has its lock, which is on the directory. */
static void break_local_lock(void)
{
    char *old = g_strdup_printf(LOCAL "-%u", world.stops);
    REQUIRE(rename(LOCAL, old) == 0 && mkdir(LOCAL, 0700) == 0, "cannot replace " LOCAL);
    g_autoptr(GDir) listing = g_dir_open(old, 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));)
        rename(path_below(old, name), path_below(LOCAL, name));
}

/* One that is not done is run again, or if it was watched, taken up by its id. */
static bool promote_local(char **words)
{
    static unsigned count;
    struct promotion promotion = {g_strdup_printf(LOCAL "/source-%u", count + 1),
                                  word_path(words[3]), .flags = flags_of(words[4])};
    NEED(word_number(words[2]) < 1000000);
    GBytes *data = bytes_of_noise(word_number(words[1]), word_number(words[2]));
    bool is_tree = word_is(words[0], "tree");
    model_make(&promotion.items, "item", is_tree ? S_IFDIR | 0755 : S_IFREG | 0644,
               is_tree ? NULL : data);
    model_make(&promotion.items, "item/a", S_IFREG | 0644, data);
    model_make(&promotion.items, "item/" MARKER, S_IFREG | 0644, bytes_of_text(""));
    NEED(fits(&promotion));
    count++;
    write_local(&promotion);
    unsigned stops = world.stops;
    bool is_done = promote(&promotion);
    require_no_loss(&promotion);
    if (stops != world.stops)
        break_local_lock();
    bool is_there = g_file_test(promotion.source, G_FILE_TEST_EXISTS);
    if (!is_done && is_there && !world.trouble && fits(&promotion)) {
        faults_disarm();
        promotion.flags |= PROMOTE_TAKEN_UP;
        is_done = promote(&promotion);
        require_no_loss(&promotion);
        is_there = g_file_test(promotion.source, G_FILE_TEST_EXISTS);
    }
    REQUIRE(!is_done || is_there == !!(promotion.flags & PROMOTE_KEEP),
            "G10: promote says done, and its source is %s", is_there ? "there" : "gone");
    return true;
}

const struct step_kind promote_steps[] = {
    {"promote", 4, "EXISTING TARGET plain|replace|replace+watched|keep|replace+keep",
     promote_within},
    {"promote-local", 3,
     "file|file|tree FILL SIZE TARGET plain|replace|replace+watched|keep+watched", promote_local},
    {0}};
