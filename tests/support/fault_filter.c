#include "tests/support/fault_filter.h"
#include "base/lease.h"
#include "store/filter.h"
#include "store/listing.h"

#include <string.h>

struct filter {
    struct store_filter base;
    struct fault_plan plan;
};

static _Thread_local int depth;

enum fault fault_named(const char *name)
{
    static const char *const names[] = {"none",   "fail", "refuse", "full", "cancel", "login",
                                        "lose",   "die",  "short",  "flip", "wipe",   "fold",
                                        "ignore", "hide", "cut",    "late"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (g_str_equal(name, names[i]))
            return i;
    return FAULT_NONE;
}

static void f_close(struct store *store);

static const struct filter *filter_of(const struct store *store)
{
    return (const struct filter *)store_filter_find(store, f_close);
}

static struct error *begin(struct store_call *call)
{
    const struct fault_plan *plan = &filter_of(call->store)->plan;
    call->is_nested = depth > 0;
    switch (call->fault = plan->before(plan->context, call)) {
    case FAULT_FAIL:
        return error_new(ERROR_CONNECTION_LOST, "injected: connection reset");
    case FAULT_REFUSE:
        return error_new(ERROR_DENIED, "injected: 550 not allowed");
    case FAULT_FULL:
        return error_new(ERROR_STORE_FULL, "injected: 552 quota exceeded");
    case FAULT_LOGIN:
        return error_new(ERROR_LOGIN_REFUSED, "injected: 530 login incorrect");
    case FAULT_CANCEL:
        return error_plain(ERROR_INTERRUPTED);
    default:
        depth++;
        store_changes_sent += call->fault != FAULT_NONE; /* without a fault it gets its answer */
        return NULL;
    }
}

static struct error *end(const struct store_call *call, struct error *error)
{
    const struct fault_plan *plan = &filter_of(call->store)->plan;
    depth--;
    plan->after(plan->context, call);
    return call->fault == FAULT_LOSE
               ? error_first(error_new(ERROR_CONNECTION_LOST, "injected: no reply"), error)
               : error;
}

#define BEGIN(called, first, second, ...)                                                          \
    const struct store_ops *real = filter_of(store)->base.inner;                                   \
    struct store_call call = {store, #called, .key = first, .other = second, __VA_ARGS__};         \
    TRY(begin(&call))

#define FORWARD(name, key, other, ...)                                                             \
    BEGIN(name, key, other);                                                                       \
    return end(&call, real->name(store, ##__VA_ARGS__))

static struct error *f_connect(struct store *store)
{
    FORWARD(connect, "", "");
}

static struct error *f_flush(struct store *store)
{
    FORWARD(flush, "", "");
}

static struct error *f_stat(struct store *store, const char *key, struct store_item *item)
{
    BEGIN(stat, key, "");
    g_autofree char *lower =
        call.fault == FAULT_FOLD && strstr(key, "Probe-") ? g_ascii_strdown(key, -1) : NULL;
    return end(&call, real->stat(store, lower ?: key, item));
}

static struct error *f_list(struct store *store, const char *key, struct store_listing *entries)
{
    BEGIN(list, key, "");
    if (call.fault != FAULT_HIDE)
        return end(&call, real->list(store, key, entries));
    g_autoptr(store_listing_t) all = store_listing_new(NULL);
    g_autofree struct store_entry *first = NULL;
    struct error *error = real->list(store, key, all) ?: store_listing_next(all, &first);
    if (first)
        error = store_listing_add(entries, first->name, &first->item);
    return end(&call, error);
}

static struct error *f_get(struct store *store, const char *key, int64_t offset, int64_t size,
                           const struct store_sink *sink, struct store_item *seen)
{
    FORWARD(get, key, "", key, offset, size, sink, seen);
}

struct transfer {
    const struct fault_plan *plan;
    const struct store_source *source;
};

static struct error *read_carried(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct transfer *transfer = context;
    TRY(transfer->source->read(transfer->source->context, buffer, size, offset));
    return transfer->plan->carries(transfer->plan->context, size)
               ? NULL
               : error_new(ERROR_CONNECTION_LOST, "injected: connection reset in an upload");
}

static struct error *peek_carried(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct store_source *source = ((struct transfer *)context)->source;
    return source->peek(source->context, buffer, size, offset);
}

static const struct store_source *carry(struct transfer *transfer, struct store_source *carried)
{
    if (!transfer->source || !transfer->plan->carries)
        return transfer->source;
    *carried = *transfer->source;
    carried->read = read_carried, carried->context = transfer;
    carried->peek = carried->peek ? peek_carried : NULL;
    return carried;
}

#define CARRIED(source)                                                                            \
    carry(&(struct transfer){&filter_of(store)->plan, source}, &(struct store_source){0})

static struct error *read_flipped(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct store_source *source = context;
    TRY(source->read(source->context, buffer, size, offset));
    if (offset == 0 && size > 0)
        *(unsigned char *)buffer ^= 1;
    return NULL;
}

static struct error *read_cut(void *context, void *buffer, size_t size, int64_t offset)
{
    const struct store_source *source = context;
    return offset + (int64_t)size < source->size
               ? source->read(source->context, buffer, size, offset)
               : error_new(ERROR_CONNECTION_LOST, "injected: connection reset in an upload");
}

static bool is_late(const struct store_call *call)
{
    return call->fault == FAULT_LATE && filter_of(call->store)->plan.defers;
}

static struct error *defer(const struct store_call *call, const struct store_source *source,
                           const struct store_item *expect)
{
    const struct fault_plan *plan = &filter_of(call->store)->plan;
    TRY(lease_begin_call());
    if (!source)
        return plan->defers(call, NULL, 0, expect);
    g_autofree char *bytes = g_malloc(source->size + 1);
    TRY(source->read(source->context, bytes, source->size, 0));
    TRY(lease_check());
    return plan->defers(call, g_bytes_new_take(g_steal_pointer(&bytes), source->size),
                        source->mtime, expect);
}

static struct error *f_put(struct store *store, const char *key, const struct store_source *source,
                           const struct store_item *expect, struct store_item *stored)
{
    const struct store_ops *real = filter_of(store)->base.inner;
    struct store_call call = {store, "put", key, "", .size = source->size};
    TRY(begin(&call));
    struct store_source sent = *source;
    if (call.fault == FAULT_SHORT)
        sent.size = MAX(source->size - 1, 0), sent.sha256 = NULL, sent.peek = NULL;
    if (call.fault == FAULT_FLIP)
        sent.read = read_flipped, sent.context = (void *)source, sent.peek = NULL;
    if (call.fault == FAULT_CUT) /* even an empty file has a byte to lose */
        sent = (struct store_source){read_cut, (void *)source, .size = MAX(source->size, 1)};
    if (is_late(&call))
        return end(&call, defer(&call, CARRIED(source), expect));
    return end(&call, real->put(store, key, CARRIED(&sent), expect, stored));
}

static struct error *f_remove(struct store *store, const char *key)
{
    BEGIN(remove, key, "");
    return end(&call, is_late(&call) ? defer(&call, NULL, NULL) : real->remove(store, key));
}

static struct error *f_mkdir(struct store *store, const char *key)
{
    FORWARD(mkdir, key, "", key);
}

static struct error *f_mkdir_with_mode(struct store *store, const char *key, unsigned mode)
{
    BEGIN(mkdir, key, "");
    return end(&call, real->mkdir_with_mode(store, key, mode));
}

static struct error *f_set_mode(struct store *store, const char *key, unsigned mode,
                                const char *acl_of)
{
    BEGIN(set_mode, key, "");
    return end(&call, call.fault == FAULT_IGNORE ? NULL : real->set_mode(store, key, mode, acl_of));
}

static struct error *f_set_owner(struct store *store, const char *key, uint32_t uid, uint32_t gid)
{
    FORWARD(set_owner, key, "", key, uid, gid);
}

static struct error *f_rmdir(struct store *store, const char *key)
{
    FORWARD(rmdir, key, "", key);
}

static struct error *f_rename(struct store *store, const char *from, const char *to)
{
    FORWARD(rename, from, to, from, to);
}

static struct error *f_rename_new(struct store *store, const char *from, const char *to)
{
    BEGIN(rename, from, to);
    return end(&call, real->rename_new(store, from, to));
}

static struct error *f_link(struct store *store, const char *from, const char *to)
{
    FORWARD(link, from, to, from, to);
}

static struct error *wipe(const struct store_ops *real, struct store *store, const char *key)
{
    struct store_item found;
    TRY(real->stat(store, key, &found));
    g_autofree char *zeros = g_malloc0(found.size);
    struct store_source source = store_source_from_memory(zeros, found.size);
    return real->put(store, key, &source, NULL, NULL);
}

static struct error *f_append(struct store *store, const char *key,
                              const struct store_source *source, struct store_item *stored)
{
    BEGIN(append, key, "");
    struct error *error = call.fault == FAULT_WIPE ? wipe(real, store, key) : NULL;
    return end(&call, error ?: real->append(store, key, CARRIED(source), stored));
}

static struct error *f_set_time(struct store *store, const char *key, int64_t mtime)
{
    FORWARD(set_time, key, "", key, mtime);
}

static struct error *f_copy(struct store *store, const struct store_range *from, const char *to,
                            const struct store_item *expect, struct store_item *stored)
{
    BEGIN(copy, from->key, to, .detail = from->stamp.text);
    return end(&call, is_late(&call) ? defer(&call, NULL, expect)
                                     : real->copy(store, from, to, expect, stored));
}

static struct error *f_remove_many(struct store *store, const char *const *keys, size_t count,
                                   struct error **refusals)
{
    BEGIN(remove_many, keys[0], "", .keys = keys, .count = count);
    return end(&call, is_late(&call) ? defer(&call, NULL, NULL)
                                     : real->remove_many(store, keys, count, refusals));
}

static struct error *f_upload_begin(struct store *store, const char *key, int64_t mtime, char **id)
{
    FORWARD(upload_begin, key, "", key, mtime, id);
}

static struct error *f_upload_part(struct store *store, const struct store_upload *upload,
                                   unsigned number, const struct store_source *source,
                                   const struct store_range *range, struct stamp *tag)
{
    FORWARD(upload_part, upload->key, range ? "copied" : "sent", upload, number, CARRIED(source),
            range, tag);
}

static struct error *f_upload_finish(struct store *store, const struct store_upload *upload,
                                     const struct stamp *tags, unsigned count,
                                     const struct store_item *expect, struct store_item *stored)
{
    BEGIN(upload_finish, upload->key, "", .detail = upload->id, .count = count);
    return end(&call, is_late(&call)
                          ? defer(&call, NULL, expect)
                          : real->upload_finish(store, upload, tags, count, expect, stored));
}

static struct error *f_upload_abort(struct store *store, const struct store_upload *upload)
{
    FORWARD(upload_abort, upload->key, "", upload);
}

static void f_close(struct store *store)
{
    const struct filter *filter = filter_of(store);
    filter->base.inner->close(store);
    g_free((void *)filter);
}

#define WRAP(name) filter->base.ops.name = filter->base.inner->name ? f_##name : NULL

void fault_filter_add(struct store *store, struct fault_plan plan)
{
    struct filter *filter = g_new(struct filter, 1);
    *filter = (struct filter){{*store->ops, store->ops}, plan};
    WRAP(connect), WRAP(flush), WRAP(stat), WRAP(list), WRAP(get), WRAP(put), WRAP(remove);
    WRAP(mkdir), WRAP(rmdir), WRAP(rename), WRAP(append), WRAP(rename_new), WRAP(link);
    WRAP(set_time), WRAP(mkdir_with_mode), WRAP(set_mode), WRAP(set_owner);
    WRAP(copy), WRAP(remove_many), WRAP(close);
    WRAP(upload_begin), WRAP(upload_part), WRAP(upload_finish), WRAP(upload_abort);
    store->ops = &filter->base.ops;
}
