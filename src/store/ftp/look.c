/* Describes names, and finds out what a refusal meant. */
#include <string.h>

#include "base/scope.h"
#include "store/ftp/entry.h"
#include "store/ftp/operations.h"

static struct error *garbled(const struct ftp_session *session)
{
    g_autofree char *words = store_quote(session->reply.text->str);
    return error_new(ERROR_PROTOCOL, "the server's reply makes no sense: %s", words);
}

static struct error *describe_by_mlst(struct ftp_session *session, const char *path,
                                      struct store_item *item)
{
    TRY(ftp_command(session, "MLST", path));
    g_auto(GStrv) lines = g_strsplit(session->reply.text->str, "\n", -1);
    struct ftp_entry entry;
    for (char **line = lines; *line; line++) {
        if (**line == ' ' && ftp_parse_facts(g_strchug(*line), &entry)) {
            *item = entry.item;
            return NULL;
        }
    }
    return garbled(session);
}

struct error *ftp_read_time(struct ftp_session *session, const char *path, struct store_item *item)
{
    struct error *error = ftp_command(session, "MDTM", path);
    bool unknown_command = session->reply.code == 500 || session->reply.code == 502;
    item->stamp = FTP_ANY_STAMP;
    if (error)
        return unknown_command ? error_ignore(error, ERROR_PERMANENT) : error;
    const char *text = session->reply.text->str;
    return g_str_has_prefix(text, "213 ") && ftp_parse_time(text + 4, item) ? NULL
                                                                            : garbled(session);
}

struct error *ftp_describe(struct ftp_session *session, const char *path, struct store_item *item)
{
    if (session->server->has_mlst)
        return describe_by_mlst(session, path, item);
    TRY(ftp_command(session, "SIZE", path));
    *item = (struct store_item){.type = STORE_FILE, .size = session->last.file_size};
    return item->size < 0 ? garbled(session) : ftp_read_time(session, path, item);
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
    if (!refusal || session->reply.code != 550 || strlen(path) <= strlen(session->server->root))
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
    return find_directory(session, g_str_equal(path, session->server->root) ? path : parent,
                          exists);
}

/* Describing a name needs no right but that to enter its directory. So where that can be entered,
 * or is missing itself, a refusal means that the name is absent. */
struct error *ftp_look(struct ftp_session *session, const char *path, struct store_item *item)
{
    /* All that may be needed without MLST, whatever the name turns out to be. */
    g_autofree char *parent = g_path_get_dirname(path);
    struct ftp_ahead questions[] = {{"SIZE", path}, {"MDTM", path}, {"CWD", path}, {"CWD", parent}};
    TRY(ftp_send_ahead(session, questions, g_str_equal(path, session->server->root) ? 3 : 4));
    AUTO_ERROR *refusal = ftp_describe(session, path, item);
    if (!refusal || session->reply.code != 550 || ftp_reply_says_denied(&session->reply, path))
        return g_steal_pointer(&refusal);
    bool certain = ftp_reply_says_missing(&session->reply, path), found = false;
    if (!session->server->has_mlst)
        TRY(ftp_ask(session, "CWD", path, &found));
    if (found) {
        *item = (struct store_item){.type = STORE_DIRECTORY};
        return NULL;
    }
    if (!certain)
        TRY(find_parent(session, path, &found));
    return error_recode(g_steal_pointer(&refusal), ERROR_ABSENT);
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
    bool seemed_missing = session->last.refused && session->reply.code == 550;
    *outcome = ftp_absent_unless(session, session->path, type, *outcome);
    return seemed_missing && error_is(*outcome, ERROR_PERMANENT);
}
