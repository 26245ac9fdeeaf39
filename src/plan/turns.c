#include "plan/turns.h"

#include <string.h>

#include "base/scope.h"

struct inode_turns {
    int64_t first, last, written, line;
    int64_t last_gone; /* under a name that the tree no longer has */
};

struct turns {
    char *globs;
    GHashTable *names, *inodes;
    GHashTable *scopes; /* struct scope_turns */
};

struct turns *turns_new(const char *globs)
{
    return NEW(struct turns, g_strdup(globs),
               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
               g_hash_table_new_full(NULL, NULL, NULL, g_free),
               g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free));
}

void turns_free(struct turns *turns)
{
    g_free(turns->globs);
    g_hash_table_unref(turns->names);
    g_hash_table_unref(turns->inodes);
    g_hash_table_unref(turns->scopes);
    g_free(turns);
}

struct marker turns_marker(const struct turns *turns, const char *path)
{
    return turns && !path_is_hidden(path) ? marker_of(turns->globs, path) : (struct marker){0};
}

static bool fills(const struct name_change *change)
{
    return change->kind == NAME_FILLED || change->kind == NAME_WRITTEN;
}

static void note_name(struct turns *turns, const struct name_change *change)
{
    struct name_turns *name = g_hash_table_lookup(turns->names, change->path);
    if (!name) {
        name = NEW(struct name_turns, .first = change->turn);
        g_hash_table_insert(turns->names, g_strdup(change->path), name);
    }
    name->last = MAX(name->last, change->turn);
    name->origin = change->origin;
    if (change->kind == NAME_REMOVED) {
        name->removed = change->turn;
        name->origin_of_removal = change->origin;
        name->filled = 0;
    } else if (fills(change) && !name->filled) {
        name->filled = change->turn;
    }
}

static void note_inode(struct turns *turns, const struct name_change *change)
{
    struct inode_turns *inode = g_hash_table_lookup(turns->inodes, KEY(change->ino));
    if (!inode) {
        inode = NEW(struct inode_turns, .first = change->turn);
        g_hash_table_insert(turns->inodes, KEY(change->ino), inode);
    }
    inode->last = change->turn;
    if (change->is_gone)
        inode->last_gone = change->turn;
    if (change->kind == NAME_WRITTEN)
        inode->written = change->turn;
    if (fills(change) && change->line)
        inode->line = change->line;
}

/* Before the name is noted. */
static void note_marker(struct turns *turns, const struct name_change *change)
{
    struct marker marker = turns_marker(turns, change->path);
    if (!marker.kind || marker.kind == MARKER_FLAG)
        return;
    char *path = marker_scope(change->path, marker.levels);
    struct scope_turns scope = turns_of_scope(turns, path);
    int64_t filled = turns_of_name(turns, change->path).filled;
    if (fills(change))
        scope.first = MIN(scope.first, change->turn);
    if (filled && filled < change->turn) {
        scope.skipped = MIN(scope.skipped, filled);
        scope.skipped_until = MAX(scope.skipped_until, change->turn);
    }
    g_hash_table_insert(turns->scopes, path, g_memdup2(&scope, sizeof scope));
}

void turns_note(void *turns, const struct name_change *change)
{
    note_marker(turns, change);
    note_name(turns, change);
    if (change->ino)
        note_inode(turns, change);
}

struct name_turns turns_of_name(const struct turns *turns, const char *path)
{
    const struct name_turns *name = g_hash_table_lookup(turns->names, path);
    return name ? *name : (struct name_turns){0};
}

/* With a tag, or in another Unicode form. Then events lack this path once the name is gone. */
static bool may_be_respelled(const char *path)
{
    return strchr(path, '~') || !g_str_is_ascii(path);
}

/* A hard link gets new content by a write under any of its names. */
static struct inode_turns span_of(const struct turns *turns, const char *path, int64_t ino)
{
    struct inode_turns span = {.first = INT64_MAX};
    g_autofree char *above = g_strdup(path ?: "");
    for (bool more = *above; more; more = path_pop(above)) {
        struct name_turns name = turns_of_name(turns, above);
        span.first = MIN(span.first, name.first ?: INT64_MAX);
        span.last = MAX(span.last, name.last);
    }
    const struct inode_turns *inode = g_hash_table_lookup(turns->inodes, KEY(ino));
    if (inode && !span.last) {
        span = *inode;
        if (inode->written && path)
            span.last = MAX(inode->written, may_be_respelled(path) ? inode->last_gone : 0);
        return span;
    }
    span.last = MAX(span.last, inode ? inode->written : 0) ?: TURN_LONG_AGO;
    return span;
}

int64_t turns_first(const struct turns *turns, const char *path, int64_t ino)
{
    int64_t first = turns ? span_of(turns, path, ino).first : INT64_MAX;
    return first == INT64_MAX ? TURN_LONG_AGO : first;
}

int64_t turns_last(const struct turns *turns, const char *path, int64_t ino)
{
    return turns ? span_of(turns, path, ino).last : TURN_LONG_AGO;
}

int64_t turns_line(const struct turns *turns, int64_t ino)
{
    const struct inode_turns *inode = g_hash_table_lookup(turns->inodes, KEY(ino));
    return inode ? inode->line : 0;
}

struct scope_turns turns_of_scope(const struct turns *turns, const char *scope)
{
    const struct scope_turns *known = g_hash_table_lookup(turns->scopes, scope);
    return known ? *known : (struct scope_turns){INT64_MAX, INT64_MAX, 0};
}
