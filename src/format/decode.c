/* Records and notes from text. Whatever passes here is safe to apply and to run. */
#include <string.h>

#include "base/path.h"
#include "base/scope.h"
#include "format/lines.h"
#include "format/record.h"
#include "model/marker.h"

#define MAX_ID (2 * FIRST_FOUND_ID - 1)

static int64_t field_id(struct fields line, const char *key)
{
    return field_number(line, key, 0, MAX_ID);
}

static int64_t field_time(struct fields line, const char *key)
{
    return field_number(line, key, INT64_MIN, INT64_MAX);
}

static int64_t field_size(struct fields line, const char *key)
{
    return field_number(line, key, 0, MAX_FILE_SIZE);
}

static void copy_text(struct fields line, const char *key, char *buffer, size_t size)
{
    g_autofree char *text = field_text(line, key);
    field_require(line, key, text && strlen(text) < size);
    g_strlcpy(buffer, text ? text : "", size);
}

/* A step may touch users' files, staging and the attic, but never the log. */
static char *field_path(struct fields line, const char *key)
{
    char *path = field_text(line, key);
    field_require(
        line, key,
        !path || (path_is_safe(path) && path_depth(path) <= TREE_MAX_DEPTH + 4 &&
                  (!path_within(path, ".stagefs") || g_str_has_prefix(path, ".stagefs/stage/") ||
                   g_str_has_prefix(path, ".stagefs/attic/"))));
    return path;
}

static void decode_head(struct fields line, struct record *record)
{
    struct record_head *head = &record->head;
    record->markers = field_text(line, "markers");
    field_require(line, "markers", !record->markers || strlen(record->markers) <= MARKER_GLOBS_MAX);
    copy_text(line, "volume", head->volume, sizeof head->volume);
    copy_text(line, "writer", head->writer, sizeof head->writer);
    copy_text(line, "holder", head->holder, sizeof head->holder);
    head->number = field_number(line, "commit", 1, MAX_ID);
    head->time = field_time(line, "time");
    head->previous = field_hash(line, "previous");
    head->previous_outcome = field_hash(line, "previous_outcome");
    head->claimed = field_flag(line, "claimed");
    head->lease = field_number(line, "lease", 0, RECORD_MAX_LEASE) ?: RECORD_USUAL_LEASE;
    head->marks_stamps = field_flag(line, "marks_stamps");
    head->id_bound = field_number(line, "id_bound", 0, FIRST_FOUND_ID / 2);
    head->last_event = field_id(line, "last_event");
    head->events_hash = field_hash(line, "events");
    head->state = RECORD_STORED;
}

static void decode_event(struct fields line, struct record *record)
{
    g_autofree char *op = field_text(line, "op");
    g_autofree char *path = field_text(line, "path");
    g_autofree char *to = field_text(line, "to");
    g_autofree char *detail = field_text(line, "detail");
    struct sha256 hash = field_hash(line, "hash");
    struct event event = {.seq = field_number(line, "event", 1, MAX_ID),
                          .time = field_time(line, "time"),
                          .op = op,
                          .path = path,
                          .to = to,
                          .ino = field_id(line, "ino"),
                          .has_actor = json_object_get(line.object, "command") != NULL,
                          .actor.uid = field_number(line, "uid", 0, UINT32_MAX),
                          .actor.pid = field_number(line, "pid", 0, UINT32_MAX),
                          .version = field_id(line, "content"),
                          .size = field_size(line, "size"),
                          .sha256 = *hash.hex ? hash.hex : NULL,
                          .detail = detail};
    if (event.has_actor)
        copy_text(line, "command", event.actor.command, sizeof event.actor.command);
    field_require(line, "op", op);
    record_add_event(record, &event);
}

static struct sums_patch *decode_patch(struct fields line, int64_t blocks)
{
    struct sums_patch *patch = sums_patch_new(field_number(line, "like", 1, MAX_ID));
    struct fields object;
    int64_t end = 0;
    for (size_t i = 0; (object = field_element(line, "except", i)).object; i++) {
        int64_t block = field_number(object, "block", end, blocks);
        GBytes *sums = field_bytes(object, "xxh3") ?: g_bytes_new(NULL, 0);
        size_t size = g_bytes_get_size(sums);
        end = block + (int64_t)(size / SUM_SIZE);
        field_require(object, "except", size > 0 && size % SUM_SIZE == 0 && end <= blocks);
        sums_patch_add(patch, block, sums);
    }
    return patch;
}

static void decode_version(struct fields line, struct record *record)
{
    struct version version = {.id = field_number(line, "version", 1, MAX_ID),
                              .size = field_size(line, "size"),
                              .home = HOME_STORE,
                              .whole = true,
                              .sha256 = field_hash(line, "hash")};
    GBytes *sums = field_bytes(line, "xxh3");
    field_require(line, "xxh3",
                  !sums || (int64_t)g_bytes_get_size(sums) == block_count(version.size) * SUM_SIZE);
    record_add_version(record, &version, sums);
    struct record_version *item = record->versions->pdata[record->versions->len - 1];
    if (json_object_get(line.object, "like"))
        item->patch = decode_patch(line, block_count(version.size));
}

static struct place *decode_place(struct fields object)
{
    if (!object.object)
        return NULL;
    struct place *place = g_new0(struct place, 1);
    place->path = field_path(object, "path");
    place->kind = field_choice(object, "kind", place_kind_names, G_N_ELEMENTS(place_kind_names));
    place->ino = field_id(object, "ino");
    place->version = field_id(object, "content");
    place->size = field_size(object, "size");
    place->mtime = field_time(object, "mtime");
    place->stamp = field_text(object, "stamp");
    place->pack_offset = field_size(object, "offset");
    place->upload = field_text(object, "upload");
    place->target = field_path(object, "target");
    field_require(object, "path", place->path);
    field_require(object, "upload",
                  place->kind != PLACE_UPLOAD || (place->upload && place->target && place->stamp));
    if (place->path && place->kind == PLACE_PACKED) {
        g_autofree char *pack = place_key(place);
        field_require(object, "path",
                      g_str_has_prefix(pack, ".stagefs/stage/") && path_is_safe(pack));
    }
    return place;
}

static bool is_entry_name(const char *name, int64_t parent)
{
    return path_name_is_safe(name) && (parent != ROOT_INO || !g_str_equal(name, ".stagefs"));
}

static struct entry *decode_name(struct fields object, int64_t ino)
{
    g_autofree char *name = field_text(object, "name");
    g_autofree char *alias = field_text(object, "stored");
    int64_t parent = field_number(object, "parent", 1, MAX_ID);
    field_require(object, "name", name && is_entry_name(name, parent));
    field_require(object, "stored", !alias || is_entry_name(alias, parent));
    return entry_new(parent, name, alias, ino);
}

static void decode_xattr(struct fields object, struct record_node *item)
{
    g_autofree char *name = field_text(object, "name");
    GBytes *value = field_bytes(object, "value");
    field_require(object, "xattrs", name && *name && value);
    xattrs_add(item->xattrs, name, value);
}

static void decode_differences(struct fields line, struct record_node *item)
{
    struct fields object;
    item->more_names = field_flag(line, "more_names");
    item->more_xattrs = field_flag(line, "more_xattrs");
    for (size_t i = 0; (object = field_element(line, "unlinked", i)).object; i++)
        g_ptr_array_add(item->unlinked, decode_name(object, item->node.ino));
    for (size_t i = 0; (object = field_element(line, "dropped_xattrs", i)).object; i++) {
        char *name = field_text(object, "name");
        field_require(object, "dropped_xattrs", name && *name);
        g_ptr_array_add(item->dropped_xattrs, name);
    }
}

static bool is_file_type(uint32_t mode)
{
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) || S_ISSOCK(mode) ||
           S_ISCHR(mode) || S_ISBLK(mode);
}

static void check_node(struct fields line, const struct record_node *item)
{
    const struct node *node = &item->node;
    bool root = node->ino == ROOT_INO;
    field_require(line, "mode", is_file_type(node->mode) && (!root || S_ISDIR(node->mode)));
    field_require(line, "content", S_ISREG(node->mode) == (node->version != 0));
    field_require(line, "target", S_ISLNK(node->mode) == (item->target != NULL));
    /* With one name for each directory, no loop can be reached from the root. */
    field_require(line, "names", !S_ISDIR(node->mode) || item->names->len == (root ? 0 : 1));
    field_require(line, "more_names", !S_ISDIR(node->mode) || !item->more_names);
}

static void decode_node(struct fields line, struct record *record)
{
    struct record_node *item = record_node_new(field_number(line, "node", 1, MAX_ID));
    g_ptr_array_add(record->nodes, item);
    struct fields object;
    for (size_t i = 0; (object = field_element(line, "places", i)).object; i++)
        g_ptr_array_add(item->places, decode_place(object));
    item->more_places = field_flag(line, "more_places");
    item->gone = field_flag(line, "gone");
    field_require(line, "gone", !item->gone || item->node.ino != ROOT_INO);
    if (item->gone)
        return;
    item->node = (struct node){.ino = item->node.ino,
                               .mode = field_number(line, "mode", 0, UINT16_MAX),
                               .uid = field_number(line, "uid", 0, UINT32_MAX),
                               .gid = field_number(line, "gid", 0, UINT32_MAX),
                               .nlink = field_number(line, "nlink", 1, UINT32_MAX),
                               .rdev = field_number(line, "rdev", 0, INT64_MAX),
                               .size = field_size(line, "size"),
                               .atime = field_time(line, "atime"),
                               .mtime = field_time(line, "mtime"),
                               .ctime = field_time(line, "ctime"),
                               .version = field_id(line, "content"),
                               .listed = field_flag(line, "listed")};
    item->target = field_text(line, "target");
    for (size_t i = 0; (object = field_element(line, "names", i)).object; i++)
        g_ptr_array_add(item->names, decode_name(object, item->node.ino));
    for (size_t i = 0; (object = field_element(line, "xattrs", i)).object; i++)
        decode_xattr(object, item);
    decode_differences(line, item);
    check_node(line, item);
}

static bool source_fits(enum step_op op, const struct place *from)
{
    static const unsigned kinds[STEP_OPS] = {
        [STEP_MOVE] = 1 << PLACE_FILE | 1 << PLACE_DIRECTORY,
        [STEP_COPY] = 1 << PLACE_FILE,
        [STEP_UNPACK] = 1 << PLACE_PACKED,
        [STEP_FINISH] = 1 << PLACE_UPLOAD,
        [STEP_RELABEL] = 1 << PLACE_FILE,
        [STEP_DELETE] = ~0U,
    };
    return from ? kinds[op] & 1U << from->kind : op == STEP_MKDIR;
}

static void decode_step(struct fields line, struct record *record)
{
    field_number(line, "step", record->steps->len, record->steps->len);
    struct step *step = g_new0(struct step, 1);
    g_ptr_array_add(record->steps, step);
    step->op = field_choice(line, "op", step_op_names, STEP_OPS);
    step->phase = field_choice(line, "phase", step_phase_names, STEP_PHASES);
    step->wave = (int)field_number(line, "wave", INT32_MIN, INT32_MAX);
    step->from = decode_place(field_object(line, "from"));
    step->staged = field_flag(line, "staged");
    step->to = field_path(line, "to");
    step->replaces = decode_place(field_object(line, "replaces"));
    step->ino = field_id(line, "ino");
    step->mtime = field_time(line, "mtime");
    step->turn = field_id(line, "turn");
    /* Format 1 has nothing else in that phase, and only markers that lie right in their scope. */
    step->scope = (int)field_number(line, "scope", 0, TREE_MAX_DEPTH)
                      ?: step->phase == PHASE_MARKERS && !step->turn;
    step->guards = field_flag(line, "guards");
    field_require(line, "from", source_fits(step->op, step->from) && (step->from || !step->staged));
    field_require(line, "to",
                  step->op != STEP_FINISH || !step->from ||
                      g_strcmp0(step->to, step->from->target) == 0);
    field_require(line, "to", !step->to == (step->op == STEP_RELABEL || step->op == STEP_DELETE));
}

/* A line of an unknown type is skipped, so that one can be added without a new format. */
static void decode_line(void *context, struct fields line, size_t index)
{
    struct record *record = context;
    if (index == 0)
        decode_head(line, record);
    else if (json_object_get(line.object, "event"))
        decode_event(line, record);
    else if (json_object_get(line.object, "version"))
        decode_version(line, record);
    else if (json_object_get(line.object, "node"))
        decode_node(line, record);
    else if (json_object_get(line.object, "step"))
        decode_step(line, record);
}

struct error *record_decode(GBytes *text, struct record **result)
{
    g_autoptr(record_t) record = record_new();
    TRY(lines_read(text, &record->head.hash, decode_line, record));
    *result = g_steal_pointer(&record);
    return NULL;
}

struct note_reader {
    struct record *record;
    GPtrArray *outcomes; /* struct step, with `wave` holding its place in the record */
};

static void decode_note_line(void *context, struct fields line, size_t index)
{
    struct note_reader *reader = context;
    if (index == 0) {
        struct sha256 hash = field_hash(line, "record");
        field_require(line, "record", g_str_equal(hash.hex, reader->record->head.hash.hex));
        return;
    }
    if (json_object_get(line.object, "attempt")) {
        g_autofree char *error = field_text(line, "error");
        record_add_attempt(reader->record, field_time(line, "time"), error);
    }
    if (!json_object_get(line.object, "step"))
        return;
    struct step *step = g_new0(struct step, 1);
    g_ptr_array_add(reader->outcomes, step);
    step->wave = (int)field_number(line, "step", 0, (int64_t)reader->record->steps->len - 1);
    step->outcome = field_choice(line, "outcome", step_outcome_names, STEP_OUTCOMES);
    step->stamp = field_text(line, "stamp");
    step->checked = field_text(line, "checked");
    step->cause = field_text(line, "cause");
}

struct error *note_decode(GBytes *text, struct record *record, struct sha256 *hash)
{
    g_autoptr(GPtrArray) outcomes = steps_new();
    g_array_set_size(record->attempts, 0);
    TRY(lines_read(text, hash, decode_note_line, &(struct note_reader){record, outcomes}));
    FOR_EACH(struct step, noted, outcomes) {
        struct step *step = record->steps->pdata[noted->wave];
        if (step->outcome != STEP_PENDING || noted->outcome == STEP_PENDING)
            continue;
        step->outcome = noted->outcome;
        step->stamp = g_steal_pointer(&noted->stamp);
        step->checked = g_steal_pointer(&noted->checked);
        step->cause = g_steal_pointer(&noted->cause);
    }
    return NULL;
}
