/* A check before a deletion is out of date when the deletion comes. So the source first goes where
 * nobody can write to it and from where it can return, and the checks that count come after that.
 * If the copy is only a link to the source, or another command is deleting it, that shows too. */
#include "ops/deletion.h"

#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "journal/clones.h"
#include "ops/aside.h"
#include "ops/job_transfer.h"
#include "ops/lock.h"
#include "ops/removal.h"
#include "ops/writers.h"
#include "store/store.h"

static struct error *check_unchanged(const struct deletion *deletion, json_t *left)
{
    g_autofree char *difference =
        inventory_difference(deletion->copy.items, left, COMPARE_REST, deletion->source);
    return difference ? error_new(ERROR_SOURCE_CHANGED, "%s", difference) : NULL;
}

static struct error *check_copy_present(const struct job *job, const struct deletion *deletion)
{
    AUTO_LOCATION copy = {0};
    TRY(job_locate(job, deletion->copy.path, &copy));
    json_t *request = request_at("prove-present", copy.inside);
    json_object_set(request, "files", deletion->copy.items);
    struct error *error = job_send(job, &copy, request, NULL);
    return error_is(error, ERROR_CONFLICT)
               ? error_wrap(error,
                            "the copy is only a link to the source, or was changed meanwhile")
               : error;
}

static struct error *check_closed(const struct deletion *deletion, struct tree tree)
{
    struct error *error = writers_check(tree, deletion->source);
    return deletion->assume_closed ? error_ignore(error, ERROR_WRITERS_UNKNOWN) : error;
}

/* `place` is where the source lies by now. *found gets what may be deleted there. */
static struct error *check_at(const struct job *job, const struct deletion *deletion,
                              struct tree place, json_t **found)
{
    TRY(check_copy_present(job, deletion));
    TRY(check_closed(deletion, place));
    TRY(job_take(job, place.path, found));
    TRY(check_unchanged(deletion, *found));
    /* Hashing takes long, and the name is no secret. */
    return check_closed(deletion, (struct tree){place.path, *found});
}

static struct error *delete_aside(struct job *job, const struct deletion *deletion,
                                  struct tree source)
{
    json_auto_t *found = NULL;
    g_autofree char *aside = aside_path(source.path);
    TRY(aside_move(source));
    TRY(check_at(job, deletion, (struct tree){aside, source.items}, &found));
    TRY(aside_remove_emptied(source));
    return inventory_delete(found, aside, &job->applied);
}

static struct error *delete_locally(struct job *job, const struct deletion *deletion, json_t *left)
{
    json_auto_t *found = NULL;
    struct tree source = {deletion->source, left};
    TRY(inventory_check_no_mounts(left, source.path));
    TRY(check_closed(deletion, source));
    AUTO_ERROR *error = delete_aside(job, deletion, source);
    TRY(aside_put_back(source.path));
    if (!error_is(error, ERROR_WRITERS_UNKNOWN) || !deletion->assume_closed)
        return g_steal_pointer(&error);
    TRY(check_at(job, deletion, source, &found));
    return inventory_delete(found, source.path, &job->applied);
}

/* Names the latest deletion of a path among the operations of its mount. */
static void put_deletion_key(json_t *request, const char *field, const struct location *source)
{
    g_autofree char *key = g_strconcat("remove /", source->inside, NULL);
    field_put_text(request, field, key);
}

struct error *await_deletion(struct job *job, const char *source)
{
    AUTO_LOCATION location = {0};
    json_auto_t *operation = NULL;
    TRY(job_locate_any(job, source, &location));
    if (!location.inside)
        return NULL;
    json_t *request = request_about("operation-await", 0);
    put_deletion_key(request, "key", &location);
    struct error *error = job_send(job, &location, request, &operation);
    job->id = number_in(operation, "id");
    job->applied = job->id != 0;
    return job->id ? error : error_ignore(error, ERROR_NOT_FOUND);
}

struct mounted {
    const struct deletion *deletion;
    struct location source, copy;
    json_t *left;
    struct relation relation;
};

static void mounted_clear(struct mounted *mounted)
{
    location_clear(&mounted->source);
    location_clear(&mounted->copy);
}

/* Two commands must not each delete the other's proof. A batch cannot ask about another mount, so
 * commands take turns on both, in the order of their names. */
static struct error *hold_copy(const struct job *job, const struct mounted *mounted,
                               struct hold **first, struct hold **second)
{
    int order = strcmp(mounted->source.daemon, mounted->copy.daemon);
    TRY(lock_on_volume(job, order < 0 ? &mounted->source : &mounted->copy, "deletion", first));
    if (order != 0)
        TRY(lock_on_volume(job, order < 0 ? &mounted->copy : &mounted->source, "deletion", second));
    return mounted->relation.one_tree ? NULL : check_copy_present(job, mounted->deletion);
}

/* A copy in the same tree is a condition of the batch, or a follower could vouch with a file that
 * its writer has deleted. `spare`, unless NULL, is a path in a clone that gets the source. */
static struct error *apply_deletion(struct job *job, const struct mounted *mounted,
                                    const char *spare)
{
    const char *source = mounted->source.inside;
    AUTO_HOLD *first = NULL;
    AUTO_HOLD *second = NULL;
    TRY(hold_copy(job, mounted, &first, &second));
    json_t *batch = json_array();
    inventory_add_conditions(mounted->left, source, "closed", batch);
    if (mounted->relation.one_tree) {
        size_t top = json_array_size(batch);
        inventory_add_conditions(mounted->deletion->copy.items, mounted->copy.inside, NULL, batch);
        json_object_del(json_array_get(batch, top), "count"); /* it may have gained files */
    }
    if (spare)
        batch_add(batch, "copy", source, spare);
    batch_add(batch, "remove", source, NULL);
    json_t *request = batch_request("remove", source, batch);
    put_deletion_key(request, "name", &mounted->source);
    return job_apply(job, &mounted->source, request);
}

static struct error *bring_back(struct job *job, const struct mounted *mounted, const char *spare)
{
    AUTO_JOB undoing = job_new_step(job);
    const char *source = mounted->source.inside;
    json_t *batch = json_array();
    batch_add(batch, "absent", source, NULL);
    batch_add(batch, "copy", spare, source);
    TRY(job_apply(&undoing, &mounted->source, batch_request("restore", source, batch)));
    job->applied = false;
    job->id = 0;
    return job_await(&undoing);
}

/* A clone keeps the content, in the attic, until the copy is seen to outlive the source. */
static struct error *delete_with_spare(struct job *job, const struct mounted *mounted)
{
    AUTO_HOLD *holder = NULL;
    int64_t clone;
    TRY(temporary_clone_begin(job, &mounted->source, true, &holder, &clone));
    g_autofree char *location = clone_location(clone), *spare = path_join(location, "item");
    struct error *error = apply_deletion(job, mounted, spare);
    error = error ? error : job_await(job);
    if (!error && (error = check_copy_present(job, mounted->deletion)))
        error = error_first(bring_back(job, mounted, spare), error);
    return error;
}

static struct error *delete_on_mount(struct job *job, const struct mounted *mounted)
{
    bool may_vanish = mounted->relation.may_vanish && !mounted->deletion->copy_is_new;
    if (may_vanish && !path_within(mounted->source.inside, STORE_META))
        return delete_with_spare(job, mounted);
    TRY(apply_deletion(job, mounted, NULL));
    return job_await(job);
}

struct error *delete_source(struct job *job, const struct deletion *deletion)
{
    json_auto_t *left = NULL;
    AUTO_CLOSE int lock = -1;
    TRY(aside_claim(job, deletion->source, &lock, NULL));
    TRY(job_retake(job, deletion->source, deletion->copy.items, &left));
    if (json_array_size(left) == 0)
        return await_deletion(job, deletion->source);
    TRY(check_unchanged(deletion, left));
    __attribute__((cleanup(mounted_clear))) struct mounted mounted = {deletion, .left = left};
    TRY(check_apart(job, (struct tree){deletion->source, left}, deletion->copy, &mounted.relation));
    TRY(job_locate_any(job, deletion->source, &mounted.source));
    if (!mounted.source.inside)
        return delete_locally(job, deletion, left);
    TRY(job_locate(job, deletion->copy.path, &mounted.copy));
    return delete_on_mount(job, &mounted);
}
