/* Promotions and the rules on views, on a volume that no kernel has mounted. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "control/requests.h"
#include "journal/db.h"
#include "journal/notices.h"
#include "ops/audit.h"
#include "ops/export.h"
#include "ops/lock.h"
#include "ops/origin.h"
#include "ops/promotion.h"
#include "ops/promotion_plan.h"
#include "ops/removal.h"
#include "ops/snapshots.h"
#include "tests/support/direct.h"
#include "tests/unit/journals.h"

static char *work;
static struct config config;
static struct volume volume;

static char *at(const char *name)
{
    return path_within(name, "volume") ? g_strconcat(VOLUME_PREFIX, strchrnul(name, '/'), NULL)
                                       : g_build_filename(work, name, NULL);
}

static void put(const char *name, const char *text)
{
    g_autofree char *path = at(name), *parent = g_path_get_dirname(path);
    assert_int_equal(g_mkdir_with_parents(parent, 0755), 0);
    assert_true(g_file_set_contents(path, text, -1, NULL));
}

static void assert_holds(const char *name, const char *expected)
{
    g_autofree char *path = at(name), *text = NULL;
    g_file_get_contents(path, &text, NULL, NULL);
    assert_string_equal(text ? text : "nothing", expected);
}

static int open_volume(G_GNUC_UNUSED void **state)
{
    work = g_dir_make_tmp("stagefs-XXXXXX", NULL);
    g_autofree char *store = at("store"), *options = g_strdup_printf("create,state=%s/state", work);
    config = config_default();
    succeeds(config_load(&config, store, (const char *[]){options, NULL}));
    succeeds(volume_open(&volume, &config));
    return 0;
}

static int close_volume(G_GNUC_UNUSED void **state)
{
    volume_stop(&volume, clock_steady() + 60 * SECOND);
    volume_close(&volume);
    config_clear(&config);
    remove_state(&work);
    return 0;
}

static struct error *promote(const char *from, const char *to)
{
    struct direct direct = direct_new(&volume);
    AUTO_JOB job = job_new(&direct.access, NEVER);
    json_auto_t *plan = NULL;
    g_autofree char *source = at(from), *target = at(to);
    TRY(promotion_plan(&job, &(struct promote_options){0}, source, target, &plan));
    return promotion_run(&job, plan);
}

static void a_local_tree_is_promoted(G_GNUC_UNUSED void **state)
{
    struct stat status;
    g_autofree char *file = at("local/d/a"), *twin = at("local/b"), *symbolic = at("local/s"),
                    *stored = at("store/in/tree/b");
    put("local/d/a", "one");
    assert_int_equal(chmod(file, 0640) || link(file, twin) || symlink("b", symbolic), 0);
    succeeds(promote("local", "volume/in/tree"));
    assert_holds("store/in/tree/d/a", "one");
    assert_holds("store/in/tree/b", "one");
    assert_holds("local/b", "nothing");
    assert_true(stat(stored, &status) == 0 && (status.st_mode & ACCESSPERMS) == 0640);

    succeeds(promote("volume/in/tree/d", "volume/out"));
    assert_holds("store/out/a", "one");
    assert_holds("store/in/tree/d/a", "nothing");
}

static void a_source_stays_unless_its_copy_is_another_file(G_GNUC_UNUSED void **state)
{
    struct direct direct = direct_new(&volume);
    AUTO_JOB job = job_new(&direct.access, NEVER);
    g_autofree char *twin = at("twin"), *copy = at("volume/a"), *stored = at("store/a");
    put("first", "one");
    put("second", "two");
    put("twin", "one");
    succeeds(promote("first", "volume/a"));
    AUTO_ERROR *taken = promote("second", "volume/a");
    AUTO_ERROR *itself = remove_after(&job, stored, copy, false);
    assert_true(error_is(taken, ERROR_CONFLICT) && error_is(itself, ERROR_USAGE));
    succeeds(remove_after(&job, twin, copy, false));
    assert_holds("twin", "nothing");
    assert_holds("second", "two");
    assert_holds("store/a", "one");
}

static void ignore_stage(G_GNUC_UNUSED const struct job *job, G_GNUC_UNUSED enum job_stage stage)
{
}

/* As --no-wait does, for a process that ends before it has hashed anything. */
static int64_t begin_promotion(const char *from, const char *to)
{
    struct direct direct = direct_new(&volume);
    AUTO_JOB job = job_new(&direct.access, NEVER);
    json_auto_t *plan = NULL;
    g_autofree char *source = at(from), *target = at(to);
    job.reached = ignore_stage;
    succeeds(promotion_plan(&job, &(struct promote_options){0}, source, target, &plan));
    return job.id;
}

/* `origin`, unless NULL, takes the place of the plan's. */
static const char *take_up(int64_t id, bool foreign, json_t *origin)
{
    struct direct direct = direct_new(&volume);
    AUTO_JOB job = job_new(&direct.access, NEVER);
    json_auto_t *operation = NULL;
    job.id = id;
    error_free(job_find(&job, VOLUME_PREFIX, &operation));
    json_auto_t *plan = json_loads(word_in(operation, "plan"), 0, NULL);
    g_autofree char *text = json_dumps(put_packed(plan, "{sO*}", "origin", origin), 0);
    put_packed(operation, "{ss sb}", "plan", text, "foreign", foreign);
    AUTO_ERROR *error = promotion_resume(&job, operation);
    return outcome_of(error);
}

static void only_its_own_user_takes_a_promotion_up(G_GNUC_UNUSED void **state)
{
    put("a", "one");
    int64_t id = begin_promotion("a", "volume/a");
    assert_string_equal(take_up(id, true, NULL), "retryable");
    assert_holds("a", "one");
    assert_string_equal(take_up(id, false, NULL), "done");
    assert_holds("store/a", "one");
    assert_string_equal(take_up(id, true, NULL), "done");
}

static void a_promotion_means_the_source_of_its_start(G_GNUC_UNUSED void **state)
{
    json_auto_t *elsewhere = put_packed(origin_of(work), "{si}", "ino", -1);
    json_auto_t *last_boot = put_packed(origin_of(work), "{ss}", "boot", "another");
    put("a", "one");
    int64_t first = begin_promotion("a", "volume/a"), second = begin_promotion("a", "volume/b");
    assert_string_equal(take_up(first, false, elsewhere), "retryable");
    assert_string_equal(take_up(first, false, last_boot), "stale");
    put("a", "another");
    assert_string_equal(take_up(second, false, NULL), "stale");
    assert_holds("a", "another");
    assert_holds("store/a", "nothing");
    assert_holds("store/b", "nothing");
}

struct meddler {
    struct sink sink;
    const char *from, *to; /* of the rename that it makes once it has seen "a" */
    unsigned files;
};

static struct error *meddle(struct sink *sink, json_t *entry)
{
    struct meddler *self = (struct meddler *)sink;
    struct direct direct = direct_new(&volume);
    AUTO_JOB job = job_new(&direct.access, NEVER);
    self->files += has_word(entry, "type", "file");
    if (!has_word(entry, "path", "a"))
        return NULL;
    json_t *batch = json_array();
    batch_add(batch, "remove", self->to, NULL);
    batch_add(batch, "rename", self->from, self->to);
    return job_apply(&job, &job.home, batch_request("promote", self->to, batch)) ?: job_await(&job);
}

static void a_tree_that_is_read_lacks_no_name_that_it_has_all_along(G_GNUC_UNUSED void **state)
{
    struct task task = volume_task(&volume);
    struct export all = {"t/d", -1, .bytes = true};
    put("local/d/a", "1"), put("local/d/b", "2"), put("local/b", "3");
    put("local/e/a", "4"), put("local/e/b", "5");
    succeeds(promote("local", "volume/t"));
    struct meddler file = {{meddle, sink_drop_bytes, NULL}, "t/b", "t/d/b", 0};
    succeeds(export_tree(&task, &all, &file.sink));
    assert_int_equal(file.files, 2);
    struct meddler directory = {{meddle, sink_drop_bytes, NULL}, "t/e", "t/d", 0};
    AUTO_ERROR *error = export_tree(&task, &all, &directory.sink);
    assert_true(error_is(error, ERROR_SOURCE_CHANGED));
}

static struct error *go_on(G_GNUC_UNUSED void *context)
{
    return NULL;
}

/* The request is JSON with single quotes, from an owner who has that one view. */
static struct error *serve(char *view, const char *quoted, struct error *(*check)(void *))
{
    g_autofree char *text = g_strdelimit(g_strdup(quoted), "'", '"');
    json_auto_t *request = json_loads(text, 0, NULL), *reply = json_object();
    g_autoptr(GPtrArray) views = g_ptr_array_new();
    g_ptr_array_add(views, view);
    struct peer peer = {.is_owner = true, .visible = views, .writable = views};
    struct request *held = NULL;
    assert_non_null(request);
    return request_serve(&volume, &(struct caller){.peer = &peer, .check = check}, request, reply,
                         &held);
}

static void requests_stay_within_the_views(G_GNUC_UNUSED void **state)
{
    static const char *const refused[] = {
        "{'op':'batch','path':'in','items':[{'op':'remove','path':'../out/b'}]}",
        "{'op':'batch','about':'in','items':[{'op':'copy','path':'out/b','to':'in/b'}]}",
        "{'op':'batch','about':'in','items':[{'op':'rename','path':'in/a','to':'inside'}]}",
        "{'op':'batch','about':'in','items':[{'op':'present','path':'out/b'}]}",
        "{'op':'prove-present','path':'in','files':[{'path':'../out/b'}]}",
        "{'op':'footprint','path':'out'}",
        "{'op':'scratch-make','path':'in','name':'.stagefs-scratch-','spots':[{'directory':''}]}",
        "{'op':'operation-new','plan':{'target_inside':'out/b'}}",
        "{'op':'tx-begin','path':''}",
        "{'op':'restore','path':'out/b','to':'in/b','at':'now'}",
        "{'op':'restore','path':'in/a','to':'out/a','at':'now'}",
        "{'op':'history','what':'manifest','path':''}",
        "{'op':'history','what':'manifest'}",
        "{'op':'repair'}",
        "{'op':'batch','about':'in','kind':'snapshot-delete','key':'one','items':[]}",
    };
    put("a", "one");
    put("b", "two");
    succeeds(promote("a", "volume/in/a"));
    succeeds(promote("b", "volume/out/b"));
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++) {
        AUTO_ERROR *error = serve("in", refused[i], go_on);
        if (!error_is(error, ERROR_NOT_PERMITTED) && !error_is(error, ERROR_USAGE) &&
            !error_is(error, ERROR_BEING_MOVED))
            fail_msg("%s: %s", refused[i], error ? error->message : "done");
    }
}

static struct error *dismissed(G_GNUC_UNUSED void *context)
{
    return error_new(ERROR_INTERRUPTED, "dismissed");
}

static void long_requests_end_when_their_caller_is_dismissed(G_GNUC_UNUSED void **state)
{
    static const char *const requests[] = {
        "{'op':'history','what':'manifest','path':'','at':'now'}",
        "{'op':'history','what':'diff','path':'','at':'1','to':'now'}",
        "{'op':'restore','path':'a','to':'b','at':'now'}",
        "{'op':'audit'}",
    };
    put("a", "one");
    succeeds(promote("a", "volume/a"));
    for (size_t i = 0; i < G_N_ELEMENTS(requests); i++) {
        AUTO_ERROR *error = serve("", requests[i], dismissed);
        assert_string_equal(error ? error->message : requests[i], "dismissed");
    }
}

static void a_sync_tells_a_conflict_behind_many_other_notices(G_GNUC_UNUSED void **state)
{
    json_auto_t *conflicts = NULL;
    log_set_level(LOG_CRIT);
    journal_enter(volume.journal);
    for (int i = 0; i <= 100; i++)
        notice_add(volume.journal, i ? "set-aside" : "conflict", 0, "a", "number %d", i);
    succeeds(journal_leave(volume.journal, NULL));
    succeeds(volume_take_conflicts(&volume, NULL, &conflicts));
    assert_int_equal(json_array_size(conflicts), 1);
}

static const struct store_ops *real_ops;

static struct error *get_all_but_a(struct store *store, const char *key, int64_t offset,
                                   int64_t size, const struct store_sink *sink,
                                   struct store_item *item)
{
    return g_str_equal(key, "a") ? error_plain(ERROR_ABSENT)
                                 : real_ops->get(store, key, offset, size, sink, item);
}

static void a_listed_file_that_cannot_be_found_is_missing(G_GNUC_UNUSED void **state)
{
    json_auto_t *report = json_object();
    put("a", "one");
    succeeds(promote("a", "volume/a"));
    struct store *store = NULL;
    succeeds(config_open_store(&config, &store));
    succeeds(store->ops->connect(store));
    struct store_ops ops = *(real_ops = store->ops);
    ops.get = get_all_but_a;
    store->ops = &ops;
    succeeds(audit(volume.journal, store, &(struct audit_options){.deep = true}, report));
    store_close(store);
    assert_string_equal(word_in(json_array_get(json_object_get(report, "findings"), 0), "what"),
                        "missing");
}

static struct error *note_announcement(void *announced, json_t *message)
{
    *(int64_t *)announced = number_in(message, "announced");
    json_decref(message);
    return NULL;
}

static struct error *give_up_once_announced(void *announced, G_GNUC_UNUSED bool first)
{
    return *(int64_t *)announced ? error_new(ERROR_TIMED_OUT, "the time is up") : NULL;
}

static struct error *give_up_after_one_wait(void *announced, bool first)
{
    return first ? NULL : give_up_once_announced(announced, first);
}

#define FAIL_INSERT(condition)                                                                     \
    "CREATE TEMP TRIGGER failing BEFORE INSERT ON " condition " BEGIN SELECT json('{'); END"

/* Returns whether the error says that there is no snapshot. */
static bool give_up_snapshot(const char *trigger, struct error *(*wait)(void *, bool), int64_t *id)
{
    int64_t announced = 0;
    struct task task = volume_task(&volume);
    task.observer = &(struct task_observer){go_on, wait, note_announcement, &announced};
    journal_enter(task.journal);
    DB_RUN(task.journal, trigger);
    succeeds(journal_leave(task.journal, NULL));
    AUTO_ERROR *error = snapshot_create(&task, "one", id);
    assert_true(!*id || *id == announced);
    return error && strstr(error->message, "no snapshot");
}

static void a_snapshot_that_cannot_be_withdrawn_keeps_its_id(G_GNUC_UNUSED void **state)
{
    int64_t id = 0;
    assert_false(give_up_snapshot(FAIL_INSERT("history WHEN new.op = 'snapshot-refused'"),
                                  give_up_once_announced, &id));
    assert_true(id);
}

static void a_snapshot_whose_cut_gets_no_record_is_not_made(G_GNUC_UNUSED void **state)
{
    int64_t id = 0;
    assert_true(give_up_snapshot(FAIL_INSERT("records WHEN EXISTS (SELECT 1 FROM snapshots)"),
                                 give_up_after_one_wait, &id));
}

static void a_local_name_has_one_holder(G_GNUC_UNUSED void **state)
{
    struct job job = job_new(NULL, 0);
    g_autofree char *name = at("a"), *other = at("b");
    int first, second, third;
    succeeds(lock_local_name(&job, name, &first));
    AUTO_ERROR *taken = lock_local_name(&job, name, &second);
    assert_true(error_is(taken, ERROR_TIMED_OUT));
    succeeds(lock_local_name(&job, other, &third));
    close(first);
    succeeds(lock_local_name(&job, name, &second));
    close(second);
    close(third);
}

#define ON_A_VOLUME(test) cmocka_unit_test_setup_teardown(test, open_volume, close_volume)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_VOLUME(a_local_tree_is_promoted),
        ON_A_VOLUME(a_tree_that_is_read_lacks_no_name_that_it_has_all_along),
        ON_A_VOLUME(a_source_stays_unless_its_copy_is_another_file),
        ON_A_VOLUME(only_its_own_user_takes_a_promotion_up),
        ON_A_VOLUME(a_promotion_means_the_source_of_its_start),
        ON_A_VOLUME(requests_stay_within_the_views),
        ON_A_VOLUME(long_requests_end_when_their_caller_is_dismissed),
        ON_A_VOLUME(a_sync_tells_a_conflict_behind_many_other_notices),
        ON_A_VOLUME(a_listed_file_that_cannot_be_found_is_missing),
        ON_A_VOLUME(a_snapshot_that_cannot_be_withdrawn_keeps_its_id),
        ON_A_VOLUME(a_snapshot_whose_cut_gets_no_record_is_not_made),
        ON_A_VOLUME(a_local_name_has_one_holder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
