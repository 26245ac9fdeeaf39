#include "store/sftp/packet.h"

#include <string.h>

#include "base/clock.h"

static void set_number(uint8_t *at, uint64_t number, size_t bytes)
{
    for (; bytes--; number >>= 8)
        at[bytes] = (uint8_t)number;
}

static void add_number(GByteArray *out, uint64_t number, size_t bytes)
{
    g_byte_array_set_size(out, out->len + bytes);
    set_number(out->data + out->len - bytes, number, bytes);
}

static void add_bytes(GByteArray *out, const struct sftp_bytes *bytes)
{
    add_number(out, bytes->size, 4);
    g_byte_array_append(out, bytes->data, bytes->size);
}

static void add_text(GByteArray *out, const char *text)
{
    add_bytes(out, &(struct sftp_bytes){text, strlen(text)});
}

void sftp_encode_list(GByteArray *out, enum sftp_type type, uint32_t id, const char *fields,
                      va_list values)
{
    size_t start = out->len;
    add_number(out, 0, 4);
    add_number(out, type, 1);
    add_number(out, id, 4);
    for (; *fields; fields++) {
        if (*fields == '4')
            add_number(out, va_arg(values, unsigned), 4);
        else if (*fields == '8')
            add_number(out, va_arg(values, int64_t), 8);
        else if (*fields == 's')
            add_text(out, va_arg(values, const char *));
        else
            add_bytes(out, va_arg(values, const struct sftp_bytes *));
    }
    set_number(out->data + start, out->len - start - 4, 4);
}

void sftp_encode(GByteArray *out, enum sftp_type type, uint32_t id, const char *fields, ...)
{
    va_list values;
    va_start(values, fields);
    sftp_encode_list(out, type, id, fields, values);
    va_end(values);
}

struct sftp_reader sftp_reader_of(GBytes *packet)
{
    return (struct sftp_reader){.next = g_bytes_get_data(packet, NULL),
                                .left = g_bytes_get_size(packet)};
}

static struct sftp_bytes take(struct sftp_reader *reader, size_t size)
{
    if (size > reader->left) {
        *reader = (struct sftp_reader){.broken = true};
        return (struct sftp_bytes){"", 0};
    }
    struct sftp_bytes bytes = {size ? (const void *)reader->next : "", size};
    reader->next = size ? reader->next + size : reader->next;
    reader->left -= size;
    return bytes;
}

uint64_t sftp_take_number(struct sftp_reader *reader, size_t bytes)
{
    struct sftp_bytes digits = take(reader, bytes);
    uint64_t number = 0;
    for (size_t i = 0; i < digits.size; i++)
        number = number << 8 | ((const uint8_t *)digits.data)[i];
    return number;
}

struct sftp_bytes sftp_take_bytes(struct sftp_reader *reader)
{
    return take(reader, sftp_take_number(reader, 4));
}

struct error *sftp_malformed(void)
{
    return error_new(ERROR_PROTOCOL, "the server's reply is not valid SFTP");
}

unsigned sftp_seconds(int64_t time)
{
    return CLAMP(time / SECOND, 0, UINT32_MAX);
}
