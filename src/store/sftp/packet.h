/* The packets of SFTP version 3, with OpenSSH's extensions. */
#pragma once

#include <stdarg.h>

#include "base/io.h"
#include "store/back_end.h"

#define SFTP_MAX_DATA (255 * KIB) /* in one read or write */
#define SFTP_MAX_PACKET MIB
#define SFTP_MAX_HANDLE 256

enum sftp_type {
    SFTP_INIT = 1,
    SFTP_VERSION,
    SFTP_OPEN,
    SFTP_CLOSE,
    SFTP_READ,
    SFTP_WRITE,
    SFTP_LSTAT,
    SFTP_FSTAT,
    SFTP_SETSTAT,
    SFTP_FSETSTAT,
    SFTP_OPENDIR,
    SFTP_READDIR,
    SFTP_REMOVE,
    SFTP_MKDIR,
    SFTP_RMDIR,
    SFTP_STAT = 17,
    SFTP_RENAME,
    SFTP_STATUS = 101,
    SFTP_HANDLE,
    SFTP_DATA,
    SFTP_NAME,
    SFTP_ATTRS,
    SFTP_EXTENDED = 200,
    SFTP_EXTENDED_REPLY,
};

enum { SFTP_FOR_READING = 1, SFTP_FOR_WRITING = 2, SFTP_CREATE = 8, SFTP_EXCLUSIVE = 0x20 };
enum { SFTP_HAS_SIZE = 1, SFTP_HAS_OWNER = 2, SFTP_HAS_MODE = 4, SFTP_HAS_TIMES = 8 };

#define SFTP_POSIX_RENAME "posix-rename@openssh.com"
#define SFTP_FSYNC "fsync@openssh.com"
#define SFTP_STATVFS "statvfs@openssh.com"
#define SFTP_LIMITS "limits@openssh.com"

struct sftp_features {
    bool posix_rename, fsync, statvfs, limits;
    uint32_t read_size, write_size;
};

struct sftp_space {
    int64_t total, available;
    bool has_no_inodes, is_read_only;
};

struct sftp_bytes {
    const void *data;
    size_t size;
};

/* Appends a packet. `fields` has a letter for each further argument: 4 for an unsigned, 8 for an
 * int64_t, s for a string, and b for a pointer to a struct sftp_bytes. */
void sftp_encode(GByteArray *out, enum sftp_type type, uint32_t id, const char *fields, ...);
void sftp_encode_list(GByteArray *out, enum sftp_type type, uint32_t id, const char *fields,
                      va_list values);

/* What is left of a packet, from its type on. Reading past the end gives zeros and breaks it. */
struct sftp_reader {
    const uint8_t *next;
    size_t left;
    bool broken;
};

struct sftp_reader sftp_reader_of(GBytes *packet);
uint64_t sftp_take_number(struct sftp_reader *reader, size_t bytes);
struct sftp_bytes sftp_take_bytes(struct sftp_reader *reader);

/* Reads up to the body of a reply of the wanted type. Any status but success is an error. */
struct error *sftp_parse_reply(struct sftp_reader *reader, enum sftp_type wanted);

struct error *sftp_parse_version(struct sftp_reader *reader, struct sftp_features *features);
void sftp_parse_limits(struct sftp_reader *reader, struct sftp_features *features);
struct error *sftp_parse_item(struct sftp_reader *reader, struct store_item *item);
struct error *sftp_parse_space(struct sftp_reader *reader, struct sftp_space *space);
/* `count` gets the number of names, with those that store_entries_add has dropped. */
struct error *sftp_parse_names(struct sftp_reader *reader, GPtrArray *entries, uint32_t *count);

struct error *sftp_malformed(void);

/* The protocol counts seconds from 1970 to 2106. */
unsigned sftp_seconds(int64_t time);
