#include "volume/rehearsal.h"

#include <string.h>

#include "base/path.h"
#include "base/scope.h"

#define LARGE_SIZE (2 * MIB)
/* Letters that have one spelling in Unicode, and characters with a meaning in a URL. */
#define ODD_ENDING "-\xc3\x9f\xe6\x97\xa5 %41+&#"

static struct error *find_listed(struct store *store, const char *key, struct store_item *item)
{
    g_autoptr(GPtrArray) entries = NULL;
    TRY(store_list(store, STORE_STAGE, &entries));
    FOR_EACH(struct store_entry, entry, entries)
        if (g_str_equal(entry->name, path_name(key))) {
            *item = entry->item;
            return NULL;
        }
    return error_new(ERROR_PERMANENT, "a new file is not listed under its name");
}

static struct error *check_stamp(const struct sample *sample, const struct store_item *item,
                                 const char *call)
{
    if (store_same_file(item, &sample->stored))
        return NULL;
    return error_new(ERROR_PERMANENT,
                     "%s gives a file another size or stamp than its upload did, so every file "
                     "would seem to have been changed",
                     call);
}

static struct error *play_listing(struct store *store, const struct sample *sample,
                                  G_GNUC_UNUSED const char *key)
{
    struct store_item listed, seen;
    TRY(find_listed(store, sample->key, &listed));
    TRY(store->ops->stat(store, sample->key, &seen));
    return check_stamp(sample, &listed, "a listing") ?: check_stamp(sample, &seen, "a look");
}

static struct error *collect(void *bytes, const void *data, size_t size)
{
    if (((GByteArray *)bytes)->len + size > SAMPLE_SIZE)
        return error_new(ERROR_OVERFLOW, "the server sends more than the file has");
    g_byte_array_append(bytes, data, size);
    return NULL;
}

static struct error *play_range(struct store *store, const struct sample *sample,
                                G_GNUC_UNUSED const char *key)
{
    const unsigned offset = SAMPLE_SIZE / 3, size = SAMPLE_SIZE / 4;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    struct store_item seen;
    TRY(store->ops->get(store, sample->key, offset, size, &(struct store_sink){collect, bytes},
                        &seen));
    if (bytes->len != size || memcmp(bytes->data, sample->bytes + offset, size) != 0)
        return error_new(ERROR_DAMAGED, "the middle of a file came back with other bytes");
    return check_stamp(sample, &seen, "a download");
}

static struct error *try_name(struct store *store, const char *key)
{
    TRY(store_put_text(store, key, "probe", NULL));
    struct error *error = find_listed(store, key, &(struct store_item){0});
    return error_first(error, store->ops->remove(store, key));
}

static struct error *play_odd_name(struct store *store, G_GNUC_UNUSED const struct sample *sample,
                                   const char *key)
{
    g_autofree char *odd = g_strconcat(key, ODD_ENDING, NULL);
    return error_wrap(try_name(store, odd),
                      "names in UTF-8 or with signs may be refused or changed");
}

static struct error *play_dot_name(struct store *store, G_GNUC_UNUSED const struct sample *sample,
                                   const char *key)
{
    g_autofree char *dotted = g_strconcat(STORE_STAGE "/.", path_name(key), NULL);
    return error_wrap(try_name(store, dotted),
                      "the mount will not find the dot files that others put there");
}

/* nginx, for one, takes 1 MiB unless it is told otherwise. */
static struct error *play_large_file(struct store *store, G_GNUC_UNUSED const struct sample *sample,
                                     const char *key)
{
    g_autofree char *zeros = g_malloc0(LARGE_SIZE);
    struct store_source source = store_source_from_memory(zeros, LARGE_SIZE);
    struct error *error = store->ops->put(store, key, &source, NULL, NULL);
    error_free(store->ops->remove(store, key));
    return error_wrap(error, "a file of 2 MiB would not be published");
}

static struct error *remove_directory(struct store *store, const char *key)
{
    g_autofree char *file = path_join(key, "file");
    error_free(store->ops->remove(store, file));
    return store->ops->rmdir(store, key);
}

static struct error *play_directory(struct store *store, const struct sample *sample,
                                    const char *key)
{
    g_autofree char *first = store_scratch_key(store, ""), *before = path_join(first, "file"),
                    *after = path_join(key, "file");
    struct error *error = store->ops->mkdir(store, first)
                              ?: store->ops->put(store, before, &sample->source, NULL, NULL)
                              ?: store->ops->rename(store, first, key)
                              ?: read_back(store, after, sample->hash.hex);
    if (error)
        error_free(remove_directory(store, first));
    return error_first(error, remove_directory(store, key));
}

static struct error *remove_object(struct store *store, const char *key)
{
    struct error *refusal = NULL;
    struct store_item left;
    TRY(store->ops->remove_many(store, (const char *[]){key}, 1, &refusal) ?: refusal);
    TRY(store_look(store, key, &left));
    return left.type == STORE_NOTHING
               ? NULL
               : error_new(ERROR_PERMANENT, "an object is still there after its deletion");
}

static struct error *play_copy(struct store *store, const struct sample *sample, const char *key)
{
    struct store_range whole = {sample->key, sample->stored.stamp, .size = SAMPLE_SIZE};
    struct error *error = store->ops->copy(store, &whole, key, NULL, &(struct store_item){0})
                              ?: read_back(store, key, sample->hash.hex);
    return error_first(error, remove_object(store, key));
}

static struct error *play_parts(struct store *store, const struct sample *sample, const char *key)
{
    g_autofree char *id = NULL;
    struct stamp tag;
    TRY(store->ops->upload_begin(store, key, 0, &id));
    struct store_upload upload = {key, id};
    struct error *error =
        store->ops->upload_part(store, &upload, 1, &sample->source, NULL, &tag)
            ?: store->ops->upload_finish(store, &upload, &tag, 1, NULL, &(struct store_item){0})
            ?: read_back(store, key, sample->hash.hex);
    if (error)
        error_free(store->ops->upload_abort(store, &upload));
    return error_first(error, remove_object(store, key));
}

static const struct scene {
    const char *topic;
    struct error *(*play)(struct store *, const struct sample *, const char *free_key);
    const char *success;
    enum store_capability needs;
    enum grade failure;
} scenes[] = {
    {"listing", play_listing, "a new file was listed at once, with its size and stamp", 0,
     GRADE_FAILED},
    {"ranges", play_range, "the middle of a file could be read", 0, GRADE_FAILED},
    {"spelling", play_odd_name, "a name in UTF-8 with spaces and signs was listed as it was sent",
     0, GRADE_WARNING},
    {"dots", play_dot_name, "a name that starts with a dot was listed", 0, GRADE_NOTE},
    {"size", play_large_file, "a file of 2 MiB was taken", 0, GRADE_WARNING},
    {"move", play_directory, "a directory could be renamed with its file, and deleted",
     STORE_DIRECTORIES, GRADE_FAILED},
    {"copy", play_copy, "an object could be copied on the server, and deleted", STORE_OBJECTS,
     GRADE_FAILED},
    {"parts", play_parts, "an upload in parts came back as it was sent", STORE_OBJECTS,
     GRADE_FAILED},
};

struct error *rehearse(struct store *store, const struct sample *sample, checkup_report *report)
{
    for (const struct scene *scene = scenes; scene < scenes + G_N_ELEMENTS(scenes); scene++) {
        if (scene->needs && !store_has(store, scene->needs))
            continue;
        g_autofree char *key = store_scratch_key(store, "");
        AUTO_ERROR *error = scene->play(store, sample, key);
        enum grade failure = error_is(error, ERROR_RETRYABLE) ? GRADE_FAILED : scene->failure;
        report(error ? failure : GRADE_OK, scene->topic, error ? error->message : scene->success);
        if (error && failure == GRADE_FAILED)
            return g_steal_pointer(&error);
    }
    return NULL;
}
