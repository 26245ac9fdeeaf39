/* Ed25519 keys in PEM files, and their signatures of hashes. */
#pragma once

#include "base/digest.h"
#include "base/error.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)

/* To check signatures, a private key does as well as its public one. */
struct error *key_load(const char *path, bool to_sign, EVP_PKEY **key);

/* The public key's 32 bytes, to send it to the daemon. Other bytes give NULL. */
GBytes *key_to_bytes(EVP_PKEY *key);
EVP_PKEY *key_from_bytes(GBytes *bytes);

/* What is signed is the hash's 64 digits. */
GBytes *signature_make(EVP_PKEY *key, const struct sha256 *hash);
bool signature_holds(EVP_PKEY *key, const struct sha256 *hash, GBytes *signature);
