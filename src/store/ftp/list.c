/* Reads a directory, by MLSD or LIST. */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "store/ftp/entry.h"
#include "store/ftp/operations.h"

#define MAX_LINE 8192
#define MAX_LINES (STORE_MAX_LISTING + 1000)

struct listing {
    const struct ftp_server *server;
    struct store_listing *entries;
    int64_t now;
    GString *line;
    size_t lines, understood, puzzling;
    GString *guessed; /* the name of a file whose stamp rests on a guessed year, or empty */
    struct store_item guessed_item;
};

static struct error *add_entry(struct listing *listing, struct ftp_entry *entry)
{
    /* Only vsftpd is known to give LIST and MDTM in one time zone. */
    if (entry->item.type == STORE_FILE && !listing->server->has_mlst && !listing->server->is_vsftpd)
        entry->item.stamp = FTP_ANY_STAMP;
    g_autofree char *name = g_strndup(entry->name, entry->name_length);
    unsigned count = store_listing_count(listing->entries);
    TRY(store_listing_add(listing->entries, name, &entry->item));
    if (entry->year_is_guessed && strlen(entry->item.stamp.text) > 1 && address_can_send(name) &&
        store_listing_count(listing->entries) > count) {
        g_string_assign(listing->guessed, name);
        listing->guessed_item = entry->item;
    }
    return NULL;
}

static struct error *end_line(struct listing *listing)
{
    if (++listing->lines > MAX_LINES)
        return error_new(ERROR_OVERFLOW, "the listing has more than %d lines", MAX_LINES);
    GString *line = listing->line;
    if (g_str_has_suffix(line->str, "\r"))
        g_string_truncate(line, line->len - 1);
    struct ftp_entry entry;
    bool parsed = listing->server->has_mlst ? ftp_parse_facts(line->str, &entry)
                                            : ftp_parse_list_line(line->str, listing->now, &entry);
    listing->understood += parsed;
    listing->puzzling += !parsed && line->len && !g_str_has_prefix(line->str, "total ");
    struct error *error = parsed ? add_entry(listing, &entry) : NULL;
    g_string_truncate(line, 0);
    return error;
}

static struct error *take_lines(void *context, const void *data, size_t size)
{
    struct listing *listing = context;
    for (const char *at = data, *end = at + size; at < end;) {
        const char *newline = memchr(at, '\n', end - at);
        g_string_append_len(listing->line, at, (newline ? newline : end) - at);
        if (listing->line->len > MAX_LINE)
            return error_new(ERROR_OVERFLOW, "a line of the listing is longer than %d bytes",
                             MAX_LINE);
        if (!newline)
            break;
        TRY(end_line(listing));
        at = newline + 1;
    }
    return NULL;
}

static bool says_empty(const struct ftp_session *session, const char *path)
{
    return session->last.refused && ftp_reply_says(&session->reply, "no files found", path);
}

static struct error *fetch(struct ftp_session *session, const char *path, struct listing *listing)
{
    struct ftp_request request = {.path = path,
                                  .sink = &(struct store_sink){take_lines, listing},
                                  .listing = session->server->has_mlst ? "MLSD" : "LIST -a"};
    struct error *error = ftp_perform(session, &request);
    /* Some servers take "-a" for a name, and some refuse to list an empty directory. */
    if (g_str_equal(session->last.verb, "LIST") && !listing->lines &&
        (session->reply.code >= 500 || says_empty(session, path))) {
        error_free(error);
        request.listing = "LIST";
        error = ftp_perform(session, &request);
        if (says_empty(session, path))
            g_clear_pointer(&error, error_free);
    }
    return error ? error : end_line(listing);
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

/* A server whose clock is off by years makes every guess wrong. One exact time tells. */
static struct error *confirm_years(struct ftp_session *session, const char *path,
                                   const struct listing *listing)
{
    if (!listing->guessed->len || session->ftp->list_years_confirmed)
        return NULL;
    g_autofree char *sample = g_build_path("/", path, listing->guessed->str, NULL);
    struct store_item exact = listing->guessed_item;
    TRY(error_ignore(ftp_read_time(session, sample, &exact), ERROR_PERMANENT));
    if (!stamp_is_coarse(&exact.stamp) && store_same_file(&exact, &listing->guessed_item)) {
        session->ftp->list_years_confirmed = true;
        return NULL;
    }
    store_listing_replace_stamps(listing->entries, FTP_ANY_STAMP);
    return NULL;
}

struct error *ftp_read_directory(struct ftp_session *session, const char *path,
                                 struct store_listing *entries)
{
    g_autoptr(GString) line = g_string_new(NULL), guessed = g_string_new(NULL);
    struct listing listing = {.server = session->server,
                              .entries = entries,
                              .now = clock_wall(),
                              .line = line,
                              .guessed = guessed};
    TRY(fetch(session, path, &listing));
    TRY(check_last_reply(session, path, store_listing_count(entries)));
    if (listing.puzzling && !listing.understood)
        return error_new(ERROR_PROTOCOL,
                         "the server's listing is neither in Unix nor in DOS style");
    return confirm_years(session, path, &listing);
}
