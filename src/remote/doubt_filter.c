#include "remote/doubt_filter.h"

#include "base/scope.h"
#include "store/filter.h"

struct filter {
    struct store_filter base;
    struct doubts *doubts;
};

static void filter_close(struct store *store)
{
    struct store_filter *filter = store_filter_find(store, filter_close);
    filter->inner->close(store);
    g_free(filter);
}

static const struct store_ops *inner(const struct store *store)
{
    return store_filter_find(store, filter_close)->inner;
}

static struct doubts *doubts_of(const struct store *store)
{
    return ((struct filter *)store_filter_find(store, filter_close))->doubts;
}

/* A back end may look at other keys until it is closed, and so after the doubts have gone. */
static struct error *filter_stat(struct store *store, const char *key, struct store_item *item)
{
    if (!doubts_can_have(key))
        return inner(store)->stat(store, key, item);
    unsigned undone = doubts_undone(doubts_of(store));
    AUTO_ERROR *error = inner(store)->stat(store, key, item);
    if ((error && !error_is(error, ERROR_ABSENT)) || !doubts_may_concern(doubts_of(store), key))
        return g_steal_pointer(&error);
    if (error)
        *item = (struct store_item){.type = STORE_NOTHING};
    TRY(doubts_review(doubts_of(store), key, item));
    if (undone != doubts_undone(doubts_of(store)))
        return filter_stat(store, key, item);
    if (item->type != STORE_NOTHING)
        return NULL;
    return g_steal_pointer(&error) ?: error_new(ERROR_ABSENT, "%s does not exist", key);
}

/* Ends a call that has read from a file, or listed a directory, since that count of undoings. */
static struct error *end_reading(struct store *store, const char *key,
                                 struct store_listing *listing, unsigned undone,
                                 struct error *error)
{
    struct doubts *doubts = doubts_of(store);
    if (error_is(error, ERROR_RETRYABLE) || (error && listing) || !doubts_may_concern(doubts, key))
        return error;
    struct error *doubt =
        listing ? doubts_review_listing(doubts, key, listing) : doubts_review_unseen(doubts, key);
    if (!doubt && undone != doubts_undone(doubts))
        doubt = error_new(ERROR_RETRYABLE, "a late request was undone while /%s was read", key);
    return error_first(doubt, error);
}

static struct error *filter_list(struct store *store, const char *key,
                                 struct store_listing *listing)
{
    unsigned undone = doubts_undone(doubts_of(store));
    return end_reading(store, key, listing, undone, inner(store)->list(store, key, listing));
}

static struct error *filter_get(struct store *store, const char *key, int64_t offset, int64_t size,
                                const struct store_sink *sink, struct store_item *seen)
{
    unsigned undone = doubts_undone(doubts_of(store));
    return end_reading(store, key, NULL, undone,
                       inner(store)->get(store, key, offset, size, sink, seen));
}

static struct error *filter_upload_part(struct store *store, const struct store_upload *upload,
                                        unsigned number, const struct store_source *source,
                                        const struct store_range *range, struct stamp *tag)
{
    unsigned undone = doubts_undone(doubts_of(store));
    struct error *error = inner(store)->upload_part(store, upload, number, source, range, tag);
    return range ? end_reading(store, range->key, NULL, undone, error) : error;
}

static struct error *send_write(struct store *store, const struct doubted_change *change)
{
    const struct store_ops *ops = inner(store);
    if (change->source)
        return ops->put(store, *change->keys, change->source, change->expect, change->stored);
    if (change->range)
        return ops->copy(store, change->range, *change->keys, change->expect, change->stored);
    return ops->upload_finish(store, change->upload, change->tags, change->tag_count,
                              change->expect, change->stored);
}

static struct error *send_deletion(struct store *store, const struct doubted_change *change)
{
    return change->refusals
               ? inner(store)->remove_many(store, change->keys, change->count, change->refusals)
               : inner(store)->remove(store, *change->keys);
}

static struct error *filter_put(struct store *store, const char *key,
                                const struct store_source *source, const struct store_item *expect,
                                struct store_item *stored)
{
    struct doubted_change change = {&key, 1, send_write, source, .expect = expect, stored};
    return doubts_send(doubts_of(store), &change);
}

static struct error *filter_copy(struct store *store, const struct store_range *from,
                                 const char *to, const struct store_item *expect,
                                 struct store_item *stored)
{
    struct doubted_change change = {&to, 1, send_write, .range = from, .expect = expect, stored};
    unsigned undone = doubts_undone(doubts_of(store));
    return end_reading(store, from->key, NULL, undone, doubts_send(doubts_of(store), &change));
}

static struct error *filter_upload_finish(struct store *store, const struct store_upload *upload,
                                          const struct stamp *tags, unsigned count,
                                          const struct store_item *expect,
                                          struct store_item *stored)
{
    struct doubted_change change = {&upload->key, 1,     send_write, .upload = upload,
                                    tags,         count, expect,     stored};
    return doubts_send(doubts_of(store), &change);
}

static struct error *filter_remove(struct store *store, const char *key)
{
    return doubts_send(doubts_of(store), &(struct doubted_change){&key, 1, .send = send_deletion});
}

static struct error *filter_remove_many(struct store *store, const char *const *keys, size_t count,
                                        struct error **refusals)
{
    struct doubted_change change = {keys, count, send_deletion, .refusals = refusals};
    return doubts_send(doubts_of(store), &change);
}

void doubt_filter_add(struct store *store, struct doubts *doubts)
{
    struct filter *filter = NEW(struct filter, {*store->ops, store->ops}, doubts);
    struct store_ops *ops = &filter->base.ops;
    ops->stat = filter_stat, ops->list = filter_list, ops->get = filter_get;
    ops->put = filter_put, ops->copy = filter_copy;
    ops->upload_part = filter_upload_part, ops->upload_finish = filter_upload_finish;
    ops->remove = filter_remove, ops->remove_many = filter_remove_many;
    ops->close = filter_close;
    store->ops = ops;
}
