/* Finds out whether a volume's names were written in the server's code page. Nothing on the store
 * says so, and a copy of it may lie on another server. So the evidence is where its root and the
 * keys of its records are found. */
#include "base/log.h"
#include "store/ftp/operations.h"

/* A name that somebody else has made can be outvoted by these. */
#define KEYS_AT_ONCE 4

void ftp_expect_keys(struct store *store, GPtrArray *keys)
{
    struct ftp_encoding *encoding = &((struct ftp_store *)store)->encoding;
    GPtrArray *none = NULL;
    if (keys->len && atomic_compare_exchange_strong(&encoding->keys, &none, keys))
        g_ptr_array_ref(keys);
}

static void use_code_page(struct ftp_session *session, bool in_code_page)
{
    session->in_code_page = in_code_page;
    session->root = in_code_page ? session->server->root_in_code_page : session->server->root;
}

void ftp_keep_code_page(struct ftp_session *session)
{
    if (!atomic_exchange(&session->ftp->encoding.keeps_code_page, true))
        log_say(
            LOG_NOTICE,
            "%s has its names in the server's code page and goes on so, although other programs "
            "there show them garbled: to end that, copy the files to a new volume",
            session->ftp->store.name);
}

static struct error *find_root(struct ftp_session *session)
{
    bool found = g_str_is_ascii(session->root);
    TRY(found ? NULL : ftp_ask(session, "CWD", session->root, &found));
    if (found) {
        session->ftp->encoding.root_is_found = true;
        return NULL;
    }
    use_code_page(session, true);
    TRY(ftp_ask(session, "CWD", session->root, &found));
    if (found)
        ftp_keep_code_page(session);
    return NULL;
}

static struct error *find_key(struct ftp_session *session, const char *key, bool *found)
{
    g_autofree char *path = NULL;
    AUTO_ERROR *error =
        ftp_session_path(session, key, &path) ?: ftp_look(session, path, &(struct store_item){0});
    *found = !error;
    return error_is(error, ERROR_RETRYABLE) ? g_steal_pointer(&error) : NULL;
}

/* Counts the keys that are found with UTF-8, and those that are found only without. */
static struct error *vote(struct ftp_session *session, char **keys, unsigned count,
                          unsigned *for_utf8, unsigned *for_code_page)
{
    bool found[KEYS_AT_ONCE];
    use_code_page(session, false);
    for (unsigned i = 0; i < count; i++) {
        TRY(find_key(session, keys[i], &found[i]));
        *for_utf8 += found[i];
    }
    use_code_page(session, true);
    for (unsigned i = 0; i < count; i++) {
        if (found[i])
            continue;
        TRY(find_key(session, keys[i], &found[i]));
        *for_code_page += found[i];
    }
    return NULL;
}

static struct error *find_volume(struct ftp_session *session, bool *found)
{
    use_code_page(session, false);
    return find_key(session, STORE_META, found);
}

static struct error *find_keys(struct ftp_session *session, const GPtrArray *keys)
{
    unsigned for_utf8 = 0, for_code_page = 0;
    bool has_volume; /* while its disk is away, nothing can be learned */
    TRY(find_volume(session, &has_volume));
    if (!has_volume)
        return NULL;
    for (unsigned i = 0; i < keys->len && !for_utf8 && !for_code_page; i += KEYS_AT_ONCE)
        TRY(vote(session, (char **)keys->pdata + i, MIN(keys->len - i, KEYS_AT_ONCE), &for_utf8,
                 &for_code_page));
    /* The disk may have gone meanwhile. */
    if (!for_utf8 && !for_code_page)
        TRY(find_volume(session, &has_volume));
    if (!has_volume)
        return NULL;
    if (for_code_page && for_code_page >= for_utf8 && !session->ftp->encoding.keys_are_found)
        ftp_keep_code_page(session);
    session->ftp->encoding.keys_are_found = true;
    return NULL;
}

/* Calls that start together each ask, so that none waits for another. */
struct error *ftp_choose_encoding(struct ftp_session *session)
{
    struct ftp_encoding *encoding = &session->ftp->encoding;
    use_code_page(session, false);
    if (!encoding->keeps_code_page && !encoding->root_is_found)
        TRY(find_root(session));
    const GPtrArray *keys = encoding->keys;
    if (keys && encoding->root_is_found && !encoding->keys_are_found)
        TRY(find_keys(session, keys));
    use_code_page(session, encoding->keeps_code_page);
    return NULL;
}
