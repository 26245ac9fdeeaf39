#include "ops/put.h"

#include "base/io.h"
#include "journal/clones.h"
#include "ops/job_files.h"
#include "ops/job_transfer.h"
#include "ops/removal.h"

/* As after a shell's ">", a file that is replaced keeps its owner, its mode and its ACL. */
static json_t *describe_input(json_t *old)
{
    int64_t now = clock_wall();
    struct node node = {.mode = S_IFREG | (DEFFILEMODE & ~io_umask()),
                        .uid = geteuid(),
                        .gid = getegid(),
                        .atime = now,
                        .mtime = now};
    if (!has_word(old, "type", "file"))
        return entry_describe("", &node);
    node.mode = number_in(old, "mode") & ~(S_ISUID | S_ISGID);
    node.uid = number_in(old, "uid");
    node.gid = number_in(old, "gid");
    json_t *entry = entry_describe("", &node);
    FOR_ITEMS(xattr, json_object_get(old, "xattrs"))
        if (xattr_must_be_kept(word_in(xattr, "name")))
            json_array_append(json_object_get(entry, "xattrs"), xattr);
    return entry;
}

static struct error *receive_input(const struct job *job, json_t *old, const char *path,
                                   json_t **items)
{
    json_auto_t *entry = describe_input(old);
    return job_copy_input(job, entry, path) ?: job_take(job, path, items);
}

static struct error *receive_tree(const struct job *job, const char *source, const char *path,
                                  json_t **items)
{
    TRY(job_take(job, source, items));
    return json_array_size(*items) ? job_copy(job, *items, source, path)
                                   : error_new(ERROR_SOURCE_CHANGED, "%s does not exist", source);
}

static struct error *check_hash(const struct put *put, json_t *items)
{
    json_auto_t *file = json_pack("[{ss ss}]", "path", "", "type", "file");
    field_put_hash(json_array_get(file, 0), "hash", put->sha256);
    g_autofree char *difference =
        put->sha256
            ? inventory_difference(file, items, COMPARE_ALL, put->source ?: "standard input")
            : NULL;
    return difference ? error_new(ERROR_SOURCE_CHANGED, "%s", difference) : NULL;
}

static struct error *place(struct job *job, const struct put *put, json_t *old)
{
    AUTO_HOLD *holder = NULL;
    json_auto_t *items = NULL;
    int64_t clone;
    TRY(temporary_clone_begin(job, &job->home, true, &holder, &clone));
    g_autofree char *location = clone_location(clone), *scratch = path_join(location, "item");
    g_autofree char *directory = location_of_clone(&job->home, clone),
                    *path = path_join(directory, "item"), *parent = path_parent(job->home.inside);
    TRY(put->source ? receive_tree(job, put->source, path, &items)
                    : receive_input(job, old, path, &items));
    TRY(check_hash(put, items));
    json_t *batch = json_array();
    inventory_add_conditions(items, scratch, "strict", batch);
    batch_add(batch, old ? "remove" : "absent", job->home.inside, NULL);
    if (!path_within(parent, STORE_META) || path_depth(parent) > 2) /* else it is a clone's root */
        batch_add(batch, "mkdir", parent, NULL);
    batch_add(batch, "copy", scratch, job->home.inside);
    return job_apply(job, &job->home, batch_request("promote", job->home.inside, batch));
}

struct error *put_in_one_batch(struct job *job, const struct put *put)
{
    json_auto_t *present = NULL;
    TRY(job_list(job, &job->home, (struct export){.fresh = true}, &present));
    json_t *old = json_array_get(present, 0);
    if (has_word(old, "type", "directory") &&
        !(put->source && g_file_test(put->source, G_FILE_TEST_IS_DIR)))
        return error_new(ERROR_CONFLICT, "/%s is a directory: name the file", job->home.inside);
    if (old && !put->replace)
        return error_new(ERROR_CONFLICT, "/%s exists, and only --replace replaces it",
                         job->home.inside);
    return place(job, put, old) ?: job_await(job);
}
