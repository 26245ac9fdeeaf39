/* What the server's packets mean. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "store/sftp/packet.h"

#define SAFE_DATA_SIZE (32 * KIB) /* every server must take this much */
#define HAS_EXTENSIONS 0x80000000
#define MOUNTED_READ_ONLY 1

/* From 11 on they belong to later versions, but some servers send them anyway. */
static const enum error_code meanings[] = {
    [1] = ERROR_END_OF_DATA, [2] = ERROR_ABSENT,       [3] = ERROR_DENIED,
    [5] = ERROR_INVALID,     [6] = ERROR_DISCONNECTED, [7] = ERROR_DISCONNECTED,
    [8] = ERROR_UNSUPPORTED, [11] = ERROR_CONFLICT,    [14] = ERROR_STORE_FULL,
    [15] = ERROR_STORE_FULL, [18] = ERROR_NOT_EMPTY,
};

static struct error *status_error(uint32_t code, struct sftp_bytes message)
{
    enum error_code meaning = ERROR_UNEXPLAINED;
    if (code < G_N_ELEMENTS(meanings) && meanings[code])
        meaning = meanings[code];
    g_autofree char *start = g_strndup(message.data, message.size);
    g_autofree char *words = store_quote(start);
    return *words ? error_new(meaning, "%s", words)
                  : error_new(meaning, "SFTP status %" PRIu32, code);
}

struct error *sftp_parse_reply(struct sftp_reader *reader, enum sftp_type wanted)
{
    unsigned type = sftp_take_number(reader, 1);
    sftp_take_number(reader, 4);
    uint32_t code = type == SFTP_STATUS ? sftp_take_number(reader, 4) : 0;
    if (code)
        return status_error(code, sftp_take_bytes(reader));
    return reader->broken || type != wanted ? sftp_malformed() : NULL;
}

static bool spells(struct sftp_bytes bytes, const char *text)
{
    return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

struct error *sftp_parse_version(struct sftp_reader *reader, struct sftp_features *features)
{
    *features = (struct sftp_features){.read_size = SAFE_DATA_SIZE, .write_size = SAFE_DATA_SIZE};
    if (sftp_take_number(reader, 1) != SFTP_VERSION)
        return sftp_malformed();
    unsigned version = sftp_take_number(reader, 4);
    if (version != 3)
        return error_new(ERROR_PROTOCOL, "the server speaks SFTP version %u, and not 3", version);
    while (reader->left) {
        struct sftp_bytes name = sftp_take_bytes(reader), revision = sftp_take_bytes(reader);
        features->posix_rename |= spells(name, SFTP_POSIX_RENAME) && spells(revision, "1");
        features->fsync |= spells(name, SFTP_FSYNC) && spells(revision, "1");
        features->statvfs |= spells(name, SFTP_STATVFS) && spells(revision, "2");
        features->limits |= spells(name, SFTP_LIMITS) && spells(revision, "1");
    }
    return reader->broken ? sftp_malformed() : NULL;
}

/* Zero stands for a limit that the server does not know. */
static uint32_t take_limit(struct sftp_reader *reader)
{
    uint64_t limit = sftp_take_number(reader, 8);
    return limit ? CLAMP(limit, KIB, SFTP_MAX_DATA) : SAFE_DATA_SIZE;
}

void sftp_parse_limits(struct sftp_reader *reader, struct sftp_features *features)
{
    sftp_take_number(reader, 8);
    features->read_size = take_limit(reader);
    features->write_size = take_limit(reader);
}

struct error *sftp_parse_item(struct sftp_reader *reader, struct store_item *item)
{
    uint32_t has = sftp_take_number(reader, 4);
    uint64_t size = sftp_take_number(reader, has & SFTP_HAS_SIZE ? 8 : 0);
    uint32_t uid = sftp_take_number(reader, has & SFTP_HAS_OWNER ? 4 : 0);
    uint32_t gid = sftp_take_number(reader, has & SFTP_HAS_OWNER ? 4 : 0);
    uint32_t mode = sftp_take_number(reader, has & SFTP_HAS_MODE ? 4 : 0);
    uint32_t mtime = sftp_take_number(reader, has & SFTP_HAS_TIMES ? 8 : 0) & UINT32_MAX;
    uint64_t strings = 2 * sftp_take_number(reader, has & HAS_EXTENSIONS ? 4 : 0);
    for (; strings && !reader->broken; strings--)
        sftp_take_bytes(reader);
    if (reader->broken || size > INT64_MAX / 2)
        return sftp_malformed();
    if (!(mode & S_IFMT) || (S_ISREG(mode) && !(has & SFTP_HAS_SIZE)))
        return error_new(ERROR_PROTOCOL, "the server does not tell a file's type or size");

    *item = (struct store_item){.type = S_ISDIR(mode) ? STORE_DIRECTORY : STORE_OTHER,
                                .mtime = mtime * SECOND,
                                .has_mode = true,
                                .has_owner = has & SFTP_HAS_OWNER,
                                .mode = mode & (S_ISDIR(mode) ? 01777 : 0777),
                                .is_setgid = S_ISDIR(mode) && (mode & S_ISGID),
                                .uid = uid,
                                .gid = gid};
    if (S_ISREG(mode)) {
        item->type = STORE_FILE;
        item->size = (int64_t)size;
        snprintf(item->stamp.text, sizeof item->stamp.text, "%" PRIu32, mtime);
    }
    return NULL;
}

struct error *sftp_parse_names(struct sftp_reader *reader, GPtrArray *entries, uint32_t *count)
{
    *count = sftp_take_number(reader, 4);
    for (uint32_t i = 0; i < *count; i++) {
        struct sftp_bytes bytes = sftp_take_bytes(reader);
        sftp_take_bytes(reader); /* a line as from ls -l */
        struct store_item item;
        TRY(sftp_parse_item(reader, &item));
        g_autofree char *name = g_strndup(bytes.data, bytes.size);
        if (strlen(name) == bytes.size)
            store_entries_add(entries, name, &item);
    }
    return reader->broken ? sftp_malformed() : NULL;
}

static int64_t bytes_in(uint64_t blocks, uint64_t block_size)
{
    int64_t bytes;
    return __builtin_mul_overflow(blocks, block_size, &bytes) ? INT64_MAX : bytes;
}

struct error *sftp_parse_space(struct sftp_reader *reader, struct sftp_space *space)
{
    enum { BLOCK_SIZE = 1, BLOCKS, FREE_BLOCKS = 4, INODES, FREE_INODES = 7, FLAGS = 9, FIELDS };
    uint64_t field[FIELDS];
    for (size_t i = 0; i < FIELDS; i++)
        field[i] = sftp_take_number(reader, 8);
    *space = (struct sftp_space){.total = bytes_in(field[BLOCKS], field[BLOCK_SIZE]),
                                 .available = bytes_in(field[FREE_BLOCKS], field[BLOCK_SIZE]),
                                 .has_no_inodes = field[INODES] && !field[FREE_INODES],
                                 .is_read_only = field[FLAGS] & MOUNTED_READ_ONLY};
    return reader->broken ? sftp_malformed() : NULL;
}
