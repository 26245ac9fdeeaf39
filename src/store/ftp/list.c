/* Reads a directory, by MLSD or LIST. No name is dropped because its line cannot be read: NLST
 * then tells the names, and each that is left over is looked at by itself. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/path.h"
#include "store/ftp/entry.h"
#include "store/ftp/lines.h"
#include "store/ftp/operations.h"

struct listing {
    struct ftp_session *session;
    const char *path;
    struct store_listing *entries;
    int64_t now;
    const char *command; /* the last one for lines with details */
    size_t understood, puzzling;
    bool has_option;     /* as a name */
    GHashTable *unclear; /* names that are to be looked at */
    GString *sample;     /* the name of a file whose stamp needs proof, or empty */
    struct store_item sample_item;
};

static bool has_facts(const struct listing *listing)
{
    return g_str_equal(listing->command, "MLSD");
}

static struct error *fetch(struct listing *listing, const char *command,
                           struct error *(*take)(void *, const char *))
{
    /* LIST takes its argument for a pattern, and rclone's MLSD lists a file as if it were in
     * itself. */
    bool inside = !g_str_equal(command, "MLSD") || !listing->session->server->has_mlst;
    return ftp_fetch_lines(listing->session, command, listing->path, inside,
                           (struct ftp_lines){take, listing});
}

static bool was_refused(const struct listing *listing, const char *verb)
{
    const struct ftp_progress *last = &listing->session->last;
    return last->refused && g_str_equal(last->verb, verb);
}

/* Some servers refuse to list an empty directory, which they have just let us enter. */
static bool found_none(const struct listing *listing, const char *verb)
{
    return was_refused(listing, verb) &&
           ftp_reply_says_none_found(&listing->session->reply, listing->path);
}

static bool leads_to(const struct listing *listing, const char *path, const char *name)
{
    g_autofree char *whole = g_canonicalize_filename(path, listing->path);
    g_autofree char *expected = g_canonicalize_filename(name, listing->path);
    return g_str_equal(whole, expected);
}

/* Some servers give whole paths, even from outside their chroot, or a slash after a directory. */
static char *name_of(const struct listing *listing, const struct ftp_entry *entry, bool *is_clear)
{
    g_autofree char *path = g_strndup(entry->name, entry->name_length);
    if (!strchr(path, '/'))
        return g_steal_pointer(&path);
    char *name = leads_to(listing, path, ".") ? g_strdup(".") : g_path_get_basename(path);
    *is_clear = *is_clear && leads_to(listing, path, name);
    return name;
}

/* Returns the name, if the line has one. *is_clear says whether the entry can be taken as it is. */
static char *read_line(const struct listing *listing, const char *line, struct ftp_entry *entry,
                       bool *is_clear)
{
    *is_clear = has_facts(listing) ? ftp_parse_facts(line, entry)
                                   : ftp_parse_list_line(line, listing->now, entry);
    if (!entry->name_length)
        return NULL;
    /* A space before a name may be padding. */
    bool may_be_padded = *entry->name == ' ' && entry->item.type != STORE_OTHER &&
                         !has_facts(listing) && !listing->session->server->is_vsftpd;
    *is_clear = *is_clear && !may_be_padded;
    return name_of(listing, entry, is_clear);
}

static struct error *add_entry(struct listing *listing, const char *name, struct ftp_entry *entry)
{
    const struct ftp_server *server = listing->session->server;
    /* Only vsftpd is known to give LIST and MDTM in one time zone. */
    if (entry->item.type == STORE_FILE && !has_facts(listing) && !server->is_vsftpd)
        entry->item.stamp = FTP_ANY_STAMP;
    bool needs_proof = has_facts(listing) ? !server->has_mlst : entry->year_is_guessed;
    if (needs_proof && strlen(entry->item.stamp.text) > 1 && address_can_send(name) &&
        path_name_is_safe(name)) {
        g_string_assign(listing->sample, name);
        listing->sample_item = entry->item;
    }
    return store_listing_add(listing->entries, name, &entry->item);
}

static struct error *note_unclear(struct listing *listing, const char *name)
{
    if (g_hash_table_size(listing->unclear) >= STORE_MAX_LISTING)
        return error_new(ERROR_OVERFLOW, "a directory has more than %d names", STORE_MAX_LISTING);
    if (path_name_is_safe(name))
        g_hash_table_add(listing->unclear, g_strdup(name));
    return NULL;
}

/* What ls says before any entry, or about an option that it takes for a name. */
static bool is_remark(const struct listing *listing, const char *line)
{
    return !listing->understood &&
           (ftp_is_total_line(line) || strstr(line, "-a: ") || strstr(line, "'-a': "));
}

static struct error *take_entry(void *context, const char *line)
{
    struct listing *listing = context;
    struct ftp_entry entry;
    bool is_clear;
    g_autofree char *name = read_line(listing, line, &entry, &is_clear);
    if (!name) {
        listing->puzzling += !is_remark(listing, line);
        return NULL;
    }
    listing->understood++;
    listing->has_option |= g_str_equal(name, "-a");
    if (is_clear)
        return add_entry(listing, name, &entry);
    return note_unclear(listing, name) ?: note_unclear(listing, name + strspn(name, " "));
}

static struct error *fetch_entries(struct listing *listing, const char *command)
{
    listing->command = command;
    listing->understood = 0;
    return fetch(listing, command, take_entry);
}

/* A server that takes "-a" for a name refuses it, lists nothing, or lists a file of that name. */
static bool may_lack_options(const struct listing *listing, const struct error *outcome)
{
    if (!outcome)
        return listing->understood == listing->has_option;
    return !listing->understood && was_refused(listing, "LIST") &&
           (listing->session->reply.code >= 500 || found_none(listing, "LIST"));
}

static struct error *fetch_by_list(struct listing *listing)
{
    struct error *error = fetch_entries(listing, "LIST -a");
    if (!may_lack_options(listing, error))
        return error;
    error_free(error);
    error = fetch_entries(listing, "LIST");
    if (found_none(listing, "LIST") && !listing->understood)
        g_clear_pointer(&error, error_free);
    return error;
}

static struct error *fetch_details(struct listing *listing)
{
    if (!listing->session->server->has_mlsd)
        return fetch_by_list(listing);
    struct error *error = fetch_entries(listing, "MLSD");
    bool is_unknown =
        was_refused(listing, "MLSD") && ftp_reply_is_unknown_command(&listing->session->reply);
    if (listing->understood || (!is_unknown && !found_none(listing, "MLSD")))
        return error;
    error_free(error);
    return fetch_by_list(listing);
}

static struct error *take_name(void *context, const char *line)
{
    struct listing *listing = context;
    g_autofree char *name = g_path_get_basename(line);
    listing->understood += g_str_equal(name, ".");
    return note_unclear(listing, name);
}

static struct error *strike_name(void *context, const char *line)
{
    struct listing *listing = context;
    struct ftp_entry entry;
    bool is_clear;
    g_autofree char *name = read_line(listing, line, &entry, &is_clear);
    if (is_clear)
        g_hash_table_remove(listing->unclear, name);
    return NULL;
}

/* The entries may be too many for memory, so they are listed again to strike their names off. */
static struct error *find_unread_names(struct listing *listing)
{
    struct error *error = fetch(listing, "NLST -a", take_name);
    if (was_refused(listing, "NLST") && !error_is(error, ERROR_RETRYABLE))
        g_clear_pointer(&error, error_free);
    if (!error || found_none(listing, "NLST")) {
        error_free(error);
        error = fetch(listing, "NLST", take_name);
    }
    if (found_none(listing, "NLST"))
        g_clear_pointer(&error, error_free);
    TRY(error_wrap(error, "a line of the listing cannot be read, nor can the names alone"));
    return store_listing_count(listing->entries) ? fetch(listing, listing->command, strike_name)
                                                 : NULL;
}

static struct error *look_at_name(struct listing *listing, const char *name)
{
    g_autofree char *path = g_build_path("/", listing->path, name, NULL);
    struct store_item item = {.type = STORE_OTHER};
    bool can_ask = address_can_send(name) &&
                   !(listing->session->server->trims_names && g_str_has_suffix(name, " "));
    struct error *error = can_ask ? ftp_look(listing->session, path, &item) : NULL;
    return error ? error_ignore(error, ERROR_ABSENT)
                 : store_listing_add(listing->entries, name, &item);
}

static struct error *settle_unclear(struct listing *listing)
{
    TRY(listing->puzzling ? find_unread_names(listing) : NULL);
    GHashTableIter names;
    g_hash_table_iter_init(&names, listing->unclear);
    for (void *name; g_hash_table_iter_next(&names, &name, NULL);)
        TRY(look_at_name(listing, name));
    bool is_in_doubt =
        g_hash_table_size(listing->unclear) || (listing->puzzling && !listing->understood);
    if (is_in_doubt && !store_listing_count(listing->entries))
        return error_new(
            ERROR_GARBLED,
            "the server's listing cannot be read: have it list in Unix style, or by MLSD");
    return NULL;
}

/* Servers report these two with the code for success. */
static struct error *check_last_reply(const struct ftp_session *session, const char *path,
                                      unsigned names)
{
    const struct ftp_reply *reply = &session->reply;
    struct store *store = &session->ftp->store;
    g_autofree char *words = store_quote(reply->text->str);
    if (ftp_reply_says(reply, "failed to open directory", path))
        return error_new(ERROR_DENIED, "%s", words);
    if (!ftp_reply_says(reply, "truncated", path))
        return NULL;
    log_say(LOG_WARNING, "the server cut the listing of %s short (%s): raise its limit", path,
            words);
    if (!store->listing_limit || names < store->listing_limit)
        store->listing_limit = names;
    return NULL;
}

/* A clock that is off by years makes every guessed year wrong, and MLSD need not have the time zone
 * of MDTM. One exact time tells. */
static struct error *confirm_times(const struct listing *listing)
{
    struct ftp_session *session = listing->session;
    if (!listing->sample->len || session->ftp->list_times_confirmed)
        return NULL;
    g_autofree char *sample = g_build_path("/", listing->path, listing->sample->str, NULL);
    struct store_item exact = listing->sample_item;
    AUTO_ERROR *error = ftp_read_time(session, sample, &exact);
    if (error_is(error, ERROR_RETRYABLE) && !session->last.refused)
        return g_steal_pointer(&error);
    if (!stamp_is_coarse(&exact.stamp) && store_same_file(&exact, &listing->sample_item))
        session->ftp->list_times_confirmed = true;
    else
        store_listing_replace_stamps(listing->entries, FTP_ANY_STAMP);
    return NULL;
}

struct error *ftp_read_directory(struct ftp_session *session, const char *path,
                                 struct store_listing *entries)
{
    g_autoptr(GString) sample = g_string_new(NULL);
    g_autoptr(GHashTable) unclear = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    struct listing listing = {session,         path, entries, clock_wall(), .unclear = unclear,
                              .sample = sample};
    TRY(fetch_details(&listing));
    TRY(check_last_reply(session, path, store_listing_count(entries)));
    struct error *error = settle_unclear(&listing);
    /* The directory itself was not refused, and must not be taken for absent. */
    session->last.refused = false;
    return error ?: confirm_times(&listing);
}
