/* SHA-256 and random names. */
#pragma once

#include <openssl/evp.h>
#include <stdbool.h>
#include <stddef.h>

/* Lower-case hexadecimal; empty while unknown. */
struct sha256 {
    char hex[65];
};

struct sha256 sha256_of(const void *data, size_t size);

EVP_MD_CTX *sha256_begin(void);
void sha256_add(EVP_MD_CTX *state, const void *data, size_t size);
/* Frees the state. */
struct sha256 sha256_end(EVP_MD_CTX *state);
/* The hash of what was added so far; the state can go on. */
struct sha256 sha256_peek(const EVP_MD_CTX *state);

/* Takes 64 digits in either case, with or without "sha256:" before them. */
bool sha256_parse(const char *text, struct sha256 *hash);

/* Writes 2 * size digits and a NUL. */
void hex_encode(char *text, const void *data, size_t size);

/* 16 hexadecimal digits from the kernel's random source. */
char *random_name(void);
