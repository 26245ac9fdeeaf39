/* Describes names, and finds out what a refusal meant. */
#include <string.h>

#include "base/scope.h"
#include "store/ftp/entry.h"
#include "store/ftp/lines.h"
#include "store/ftp/operations.h"

static struct error *garbled(const struct ftp_session *session)
{
    g_autofree char *words = store_quote(session->reply.text->str);
    return error_new(ERROR_PROTOCOL, "the server's reply makes no sense: %s", words);
}

struct error *ftp_read_time(struct ftp_session *session, const char *path, struct store_item *item)
{
    struct error *error = ftp_command(session, "MDTM", path);
    bool unknown_command = ftp_reply_is_unknown_command(&session->reply);
    item->stamp = FTP_ANY_STAMP;
    if (error)
        return unknown_command ? error_ignore(error, ERROR_PERMANENT) : error;
    const char *text = session->reply.text->str;
    return g_str_has_prefix(text, "213 ") && ftp_parse_time(text + 4, item) ? NULL
                                                                            : garbled(session);
}

static struct error *read_size(struct ftp_session *session, const char *path,
                               struct store_item *item)
{
    TRY(ftp_command(session, "SIZE", path));
    item->size = session->last.file_size;
    return item->size < 0 ? garbled(session) : NULL;
}

/* Leaves the item as it is unless the name can be entered. */
static struct error *try_as_directory(struct ftp_session *session, const char *path,
                                      struct store_item *item)
{
    bool entered;
    TRY(ftp_ask(session, "CWD", path, &entered));
    if (entered)
        *item = (struct store_item){.type = STORE_DIRECTORY};
    return NULL;
}

static struct error *add_missing_facts(struct ftp_session *session, const char *path,
                                       struct store_item *item)
{
    if (item->type == STORE_NOTHING) {
        item->type = STORE_FILE;
        TRY(try_as_directory(session, path, item));
    }
    if (item->type != STORE_FILE)
        return NULL;
    TRY(item->size < 0 ? read_size(session, path, item) : NULL);
    return stamp_is_coarse(&item->stamp) ? ftp_read_time(session, path, item) : NULL;
}

static struct error *describe_by_mlst(struct ftp_session *session, const char *path,
                                      struct store_item *item)
{
    TRY(ftp_command(session, "MLST", path));
    *item = ftp_parse_mlst(session->reply.text->str);
    struct error *error = add_missing_facts(session, path, item);
    if (!error || !session->last.refused)
        return error;
    /* The name was just there, so this refusal must not pass for its absence. */
    session->last.refused = false;
    session->reply.code = 0;
    return error_recode(error, ERROR_GARBLED);
}

struct error *ftp_describe(struct ftp_session *session, const char *path, struct store_item *item)
{
    if (session->server->has_mlst)
        return describe_by_mlst(session, path, item);
    *item = (struct store_item){.type = STORE_FILE, .size = -1};
    return read_size(session, path, item) ?: ftp_read_time(session, path, item);
}

static struct error *type_in_listing(struct ftp_session *session, const char *parent,
                                     const char *name, enum store_type *type)
{
    g_autoptr(store_listing_t) entries = store_listing_for_name(name);
    struct store_item item;
    TRY(ftp_read_directory(session, parent, entries));
    TRY(store_listing_find(entries, name, &item));
    *type = item.type;
    return NULL;
}

/* The type of a name in a directory that can be entered, whatever the name's own permissions. */
static struct error *type_within(struct ftp_session *session, const char *parent, const char *path,
                                 enum store_type *type)
{
    *type = STORE_NOTHING;
    if (!session->server->has_mlst)
        return type_in_listing(session, parent, strrchr(path, '/') + 1, type);
    struct store_item item = {0};
    struct error *error = describe_by_mlst(session, path, &item);
    *type = item.type;
    bool missing = session->reply.code == 550 && !ftp_reply_says_denied(&session->reply, path);
    return missing ? error_ignore(error, ERROR_PERMANENT) : error;
}

/* Whether a directory exists. One that is there and cannot be entered is an error, and so is a
 * missing root: nothing is certain about the names in either. */
static struct error *find_directory(struct ftp_session *session, const char *path, bool *exists)
{
    AUTO_ERROR *refusal = ftp_command(session, "CWD", path);
    *exists = !refusal;
    if (!refusal || session->reply.code != 550 || strlen(path) <= strlen(session->root))
        return error_wrap(g_steal_pointer(&refusal), "enter %s", path);
    if (ftp_reply_says_missing(&session->reply, path))
        return NULL;
    g_autofree char *parent = g_path_get_dirname(path);
    bool has_parent;
    enum store_type type = STORE_NOTHING;
    TRY(find_directory(session, parent, &has_parent));
    if (has_parent)
        TRY(type_within(session, parent, path, &type));
    if (type == STORE_NOTHING || type == STORE_FILE)
        return NULL;
    /* Another call may have made it since the first try. */
    *exists = true;
    return error_wrap(ftp_command(session, "CWD", path), "enter %s", path);
}

static struct error *find_parent(struct ftp_session *session, const char *path, bool *exists)
{
    g_autofree char *parent = g_path_get_dirname(path);
    return find_directory(session, g_str_equal(path, session->root) ? path : parent, exists);
}

static struct error *skip_line(G_GNUC_UNUSED void *context, G_GNUC_UNUSED const char *line)
{
    return NULL;
}

/* rclone answers SIZE with "450 not found" whatever has gone wrong. Its MLSD gives the reason. */
static struct error *confirm_by_mlsd(struct ftp_session *session, const char *path)
{
    AUTO_ERROR *error =
        ftp_fetch_lines(session, "MLSD", path, false, (struct ftp_lines){.take = skip_line});
    if (session->last.refused && ftp_reply_says_none_found(&session->reply, path))
        return NULL;
    return error
               ? error_reclassify(g_steal_pointer(&error), ERROR_RETRYABLE)
               : error_new(ERROR_GARBLED, "the server lists the name, but does not tell its size");
}

/* Describing a name needs no right but that to enter its directory. So where that can be entered,
 * or is missing itself, a refusal means that the name is absent. */
static struct error *look_once(struct ftp_session *session, const char *path,
                               struct store_item *item)
{
    /* All that may be needed without MLST, whatever the name turns out to be. */
    g_autofree char *parent = g_path_get_dirname(path);
    struct ftp_ahead questions[] = {{"SIZE", path}, {"MDTM", path}, {"CWD", path}, {"CWD", parent}};
    TRY(ftp_send_ahead(session, questions, g_str_equal(path, session->root) ? 3 : 4));
    AUTO_ERROR *refusal = ftp_describe(session, path, item);
    if (!refusal)
        return session->server->sizes_directories ? try_as_directory(session, path, item) : NULL;
    const struct ftp_reply *reply = &session->reply;
    if ((reply->code != 450 && reply->code != 550) || ftp_reply_says_denied(reply, path))
        return g_steal_pointer(&refusal);
    bool certain = ftp_reply_says_missing(reply, path), found;
    bool is_vague = reply->code == 450,
         is_busy = is_vague && !ftp_reply_says_none_found(reply, path);
    bool has_size = !session->server->has_mlst && item->size >= 0;
    *item = (struct store_item){.type = STORE_NOTHING};
    TRY(session->server->has_mlst ? NULL : try_as_directory(session, path, item));
    if (item->type == STORE_DIRECTORY)
        return NULL;
    if (is_busy)
        return g_steal_pointer(&refusal);
    /* MDTM is also refused for a file whose time the server cannot tell. */
    if (has_size && !certain)
        return error_recode(g_steal_pointer(&refusal), ERROR_GARBLED);
    if (is_vague && session->server->has_mlsd) {
        TRY(confirm_by_mlsd(session, path));
        certain = ftp_reply_says_missing(&session->reply, path);
    }
    if (!certain)
        TRY(find_parent(session, path, &found));
    return error_recode(g_steal_pointer(&refusal), ERROR_ABSENT);
}

/* Replies disagree if the name has come or gone between them. */
struct error *ftp_look(struct ftp_session *session, const char *path, struct store_item *item)
{
    struct error *error = look_once(session, path, item);
    if (!error_is(error, ERROR_GARBLED))
        return error;
    error_free(error);
    return look_once(session, path, item);
}

static struct error *look_or_nothing(struct ftp_session *session, const char *path,
                                     enum store_type *type)
{
    struct store_item item = {0};
    struct error *error = ftp_look(session, path, &item);
    *type = error ? STORE_NOTHING : item.type;
    return error_ignore(error, ERROR_ABSENT);
}

struct error *ftp_absent_unless(struct ftp_session *session, const char *path, enum store_type type,
                                struct error *outcome)
{
    if (!outcome || !session->last.refused || error_is(outcome, ERROR_DENIED))
        return outcome;
    enum store_type found;
    struct error *error = look_or_nothing(session, path, &found);
    /* Without MLST, a directory that cannot be entered is only seen in its parent. */
    if (!error && found == STORE_NOTHING && type == STORE_DIRECTORY) {
        bool exists;
        error = find_directory(session, path, &exists);
    }
    if (error)
        return error_first(error, outcome);
    bool fits = found == type || found == STORE_OTHER || type == FTP_ANY_TYPE;
    return found != STORE_NOTHING && fits ? outcome : error_recode(outcome, ERROR_ABSENT);
}

static struct error *check_parent(struct ftp_session *session, const char *path,
                                  struct error *refusal)
{
    bool exists;
    struct error *error = find_parent(session, path, &exists);
    if (error)
        return error_first(error, refusal);
    return exists ? refusal : error_recode(refusal, ERROR_ABSENT);
}

struct error *ftp_absent_without_parent(struct ftp_session *session, const char *path,
                                        struct error *outcome)
{
    return outcome && session->last.refused ? check_parent(session, path, outcome) : outcome;
}

struct error *ftp_conflict_if_taken(struct ftp_session *session, const char *path,
                                    struct error *outcome)
{
    if (!outcome || !session->last.refused)
        return outcome;
    enum store_type found;
    struct error *error = look_or_nothing(session, path, &found);
    if (error)
        return error_first(error, outcome);
    return found == STORE_NOTHING ? check_parent(session, path, outcome)
                                  : error_recode(outcome, ERROR_CONFLICT);
}

bool ftp_may_have_appeared(struct ftp_session *session, enum store_type type,
                           struct error **outcome)
{
    bool seemed_missing = session->last.refused && session->reply.code >= 500;
    *outcome = ftp_absent_unless(session, session->path, type, *outcome);
    return seemed_missing && error_is(*outcome, ERROR_PERMANENT);
}
