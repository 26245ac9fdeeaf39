/* Records and notes as text. */
#include <inttypes.h>

#include "base/scope.h"
#include "format/lines.h"
#include "format/record.h"

static json_t *line_of(const char *type, int64_t number)
{
    json_t *line = json_object();
    json_object_set_new_nocheck(line, type, json_integer(number));
    return line;
}

static json_t *encode_head(const struct record_head *head, const char *markers)
{
    json_t *line = line_of("stagefs", RECORD_FORMAT);
    field_put_text(line, "volume", head->volume);
    field_put_number(line, "commit", head->number);
    field_put_number(line, "time", head->time);
    field_put_hash(line, "previous", head->previous.hex);
    field_put_hash(line, "previous_outcome", head->previous_outcome.hex);
    field_put_text(line, "writer", head->writer);
    field_put_text(line, "holder", head->holder);
    field_put_flag(line, "claimed", head->claimed);
    field_put_number(line, "lease", head->lease);
    field_put_flag(line, "marks_stamps", true);
    field_put_text(line, "markers", markers && *markers ? markers : NULL);
    field_put_number(line, "id_bound", head->id_bound);
    field_put_number(line, "last_event", head->last_event);
    field_put_hash(line, "events", head->events_hash.hex);
    return line;
}

static json_t *encode_event(const struct event *event)
{
    json_t *line = line_of("event", event->seq);
    field_put_number(line, "time", event->time);
    field_put_text(line, "op", event->op);
    field_put_text(line, "path", event->path);
    field_put_text(line, "to", event->to);
    field_put_number(line, "ino", event->ino);
    if (event->has_actor) {
        field_put_number(line, "uid", event->actor.uid);
        field_put_number(line, "pid", event->actor.pid);
        field_put_text(line, "command", event->actor.command);
    }
    field_put_number(line, "content", event->version);
    field_put_number(line, "size", event->size);
    field_put_hash(line, "hash", event->sha256);
    field_put_text(line, "detail", event->detail);
    return line;
}

/* Each event's hash covers the hash before it and the event's line. */
static struct sha256 encode_events(const GPtrArray *events, struct sha256 chain, GString *text)
{
    FOR_EACH(struct event, event, events) {
        size_t start = text->len;
        g_string_append(text, chain.hex);
        size_t line = text->len;
        lines_add(text, encode_event(event));
        chain = sha256_of(text->str + start, text->len - start);
        g_string_erase(text, (gssize)start, (gssize)(line - start));
    }
    return chain;
}

static json_t *encode_place(const void *pointer)
{
    const struct place *place = pointer;
    json_t *object = json_object();
    field_put_text(object, "path", place->path);
    field_put_text(object, "kind", place_kind_names[place->kind]);
    field_put_number(object, "ino", place->ino);
    field_put_number(object, "content", place->version);
    field_put_number(object, "size", place->size);
    field_put_number(object, "mtime", place->mtime);
    field_put_text(object, "stamp", place->stamp);
    field_put_number(object, "offset", place->pack_offset);
    field_put_text(object, "upload", place->upload);
    field_put_text(object, "target", place->target);
    return object;
}

static json_t *encode_name(const void *pointer)
{
    const struct entry *entry = pointer;
    json_t *object = line_of("parent", entry->parent);
    field_put_text(object, "name", entry->name);
    field_put_text(object, "stored", entry->alias);
    return object;
}

static json_t *encode_xattr(const void *pointer)
{
    const struct xattr *xattr = pointer;
    if (xattr->is_told)
        return NULL;
    json_t *object = json_object();
    field_put_text(object, "name", xattr->name);
    field_put_bytes(object, "value", xattr->value);
    return object;
}

static json_t *encode_dropped_xattr(const void *name)
{
    json_t *object = json_object();
    field_put_text(object, "name", name);
    return object;
}

/* `encode` leaves an item out by returning NULL. */
static void put_array(json_t *line, const char *key, const GPtrArray *items,
                      json_t *(*encode)(const void *))
{
    if (items->len == 0)
        return;
    json_auto_t *array = json_array();
    for (unsigned i = 0; i < items->len; i++) {
        json_t *element = encode(items->pdata[i]);
        if (element)
            json_array_append_new(array, element);
    }
    if (json_array_size(array) > 0)
        json_object_set_nocheck(line, key, array);
}

static json_t *encode_run(const void *pointer)
{
    const struct sums_run *run = pointer;
    json_t *object = line_of("block", run->block);
    field_put_bytes(object, "xxh3", run->sums);
    return object;
}

static json_t *encode_version(const struct record_version *item)
{
    json_t *line = line_of("version", item->version.id);
    field_put_number(line, "size", item->version.size);
    field_put_hash(line, "hash", item->version.sha256.hex);
    if (item->patch) {
        field_put_number(line, "like", item->patch->base);
        put_array(line, "except", item->patch->runs, encode_run);
    } else {
        field_put_bytes(line, "xxh3", item->sums);
    }
    return line;
}

static json_t *encode_node(const struct record_node *item)
{
    const struct node *node = &item->node;
    json_t *line = line_of("node", node->ino);
    field_put_flag(line, "gone", item->gone);
    put_array(line, "places", item->places, encode_place);
    field_put_flag(line, "more_places", item->more_places);
    if (item->gone)
        return line;
    field_put_number(line, "mode", node->mode);
    field_put_number(line, "uid", node->uid);
    field_put_number(line, "gid", node->gid);
    field_put_number(line, "nlink", node->nlink);
    field_put_number(line, "rdev", node->rdev);
    field_put_number(line, "size", node->size);
    field_put_number(line, "atime", node->atime);
    field_put_number(line, "mtime", node->mtime);
    field_put_number(line, "ctime", node->ctime);
    field_put_number(line, "content", node->version);
    field_put_flag(line, "listed", node->listed);
    field_put_text(line, "target", item->target);
    put_array(line, "names", item->names, encode_name);
    put_array(line, "unlinked", item->unlinked, encode_name);
    field_put_flag(line, "more_names", item->more_names);
    put_array(line, "xattrs", item->xattrs, encode_xattr);
    put_array(line, "dropped_xattrs", item->dropped_xattrs, encode_dropped_xattr);
    field_put_flag(line, "more_xattrs", item->more_xattrs);
    return line;
}

static json_t *encode_step(const struct step *step, size_t seq)
{
    json_t *line = line_of("step", (int64_t)seq);
    field_put_text(line, "op", step_op_names[step->op]);
    field_put_text(line, "phase", step_phase_names[step->phase]);
    field_put_number(line, "wave", step->wave);
    if (step->from)
        json_object_set_new_nocheck(line, "from", encode_place(step->from));
    field_put_flag(line, "staged", step->staged);
    field_put_text(line, "to", step->to);
    if (step->replaces)
        json_object_set_new_nocheck(line, "replaces", encode_place(step->replaces));
    field_put_number(line, "ino", step->ino);
    field_put_number(line, "mtime", step->mtime);
    field_put_number(line, "turn", step->turn);
    field_put_number(line, "scope", step->scope);
    field_put_flag(line, "guards", step->guards);
    return line;
}

/* A record's text is packed as it is made, since it is as large as the record itself. */
struct output {
    GString *lines; /* whole ones that the rest has not seen yet */
    EVP_MD_CTX *hash;
    struct packed_text *text;
    bool has_long_line;
};

static bool has_long_line(const GString *lines)
{
    const char *line = lines->str, *end = line + lines->len;
    while (line && line < end) {
        line = memchr(line, '\n', MIN(end - line, RECORD_MAX_LINE));
        line = line ? line + 1 : NULL;
    }
    return !line;
}

static void pass_on(struct output *output)
{
    output->has_long_line |= has_long_line(output->lines);
    sha256_add(output->hash, output->lines->str, output->lines->len);
    packed_text_append(output->text, output->lines->str, output->lines->len);
    g_string_truncate(output->lines, 0);
}

static void put_line(struct output *output, json_t *line)
{
    lines_add(output->lines, line);
    pass_on(output);
}

static void put_signature(struct output *output, EVP_PKEY *key)
{
    struct sha256 hash = sha256_peek(output->hash);
    lines_sign(output->lines, &hash, key);
    pass_on(output);
}

struct packed_text *record_encode(struct record *record, const struct sha256 *previous_events,
                                  EVP_PKEY *key)
{
    g_autoptr(packed_text_t) text = packed_text_new();
    g_autoptr(GString) lines = g_string_new(NULL), head = g_string_new(NULL);
    struct output output = {lines, sha256_begin(), text, false};
    record->head.events_hash = encode_events(record->events, *previous_events, lines);
    lines_add(head, encode_head(&record->head, record->markers));
    g_string_prepend(lines, head->str);
    pass_on(&output);
    FOR_EACH(struct record_version, item, record->versions)
        put_line(&output, encode_version(item));
    FOR_EACH(struct record_node, item, record->nodes)
        put_line(&output, encode_node(item));
    for (size_t seq = 0; seq < record->steps->len; seq++)
        put_line(&output, encode_step(record->steps->pdata[seq], seq));
    if (key)
        put_signature(&output, key);
    record->head.hash = sha256_end(output.hash);
    lines_end(lines, &record->head.hash);
    packed_text_append(text, lines->str, lines->len);
    bool fits = !output.has_long_line && packed_text_size(text) <= RECORD_MAX_SIZE;
    return fits ? g_steal_pointer(&text) : NULL;
}

struct error *record_check_link(const struct record *record, const struct record_head *previous)
{
    const struct record_head *head = &record->head;
    if (head->number != previous->number + 1)
        return error_new(ERROR_DAMAGED, "it holds commit %" PRId64, head->number);
    if (previous->number > 0 && !g_str_equal(head->volume, previous->volume))
        return error_new(ERROR_DAMAGED, "it belongs to another volume");
    if (!g_str_equal(head->previous.hex, previous->hash.hex))
        return error_new(ERROR_DAMAGED, "it does not follow the record before it");
    g_autoptr(GString) scratch = g_string_new(NULL);
    struct sha256 chain = encode_events(record->events, previous->events_hash, scratch);
    int64_t seq = previous->last_event;
    FOR_EACH(struct event, event, record->events) {
        if (event->seq <= seq || event->seq > head->last_event)
            return error_new(ERROR_DAMAGED, "its events are out of order");
        seq = event->seq;
    }
    if (head->last_event < seq || !g_str_equal(chain.hex, head->events_hash.hex))
        return error_new(ERROR_DAMAGED, "its events do not continue the chain");
    return NULL;
}

GBytes *note_encode(const struct record *record, struct sha256 *hash)
{
    GString *text = g_string_new(NULL);
    json_t *line = line_of("stagefs", RECORD_FORMAT);
    field_put_number(line, "commit", record->head.number);
    field_put_hash(line, "record", record->head.hash.hex);
    lines_add(text, line);
    for (size_t seq = 0; seq < record->steps->len; seq++) {
        const struct step *step = record->steps->pdata[seq];
        if (step->outcome == STEP_PENDING)
            continue;
        line = line_of("step", (int64_t)seq);
        field_put_text(line, "outcome", step_outcome_names[step->outcome]);
        field_put_text(line, "stamp", step->stamp);
        field_put_text(line, "checked", step->checked);
        field_put_text(line, "cause", step->cause);
        lines_add(text, line);
    }
    for (unsigned i = 0; i < record->attempts->len; i++) {
        const struct failed_attempt *attempt =
            &g_array_index(record->attempts, struct failed_attempt, i);
        line = line_of("attempt", i);
        field_put_number(line, "time", attempt->time);
        field_put_text(line, "error", attempt->error);
        lines_add(text, line);
    }
    return lines_finish(text, hash);
}
