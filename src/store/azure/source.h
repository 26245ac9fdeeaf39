/* The two ways to get at the source of a copy. The server reads it by a URL where it can. Where it
 * cannot, as behind some firewalls and on the emulator, the bytes pass through this machine. */
#pragma once

#include "store/azure/call.h"

/* The longest range of which Azure tells the MD5. */
#define AZURE_CHECKED_RANGE (4 * MIB)

/* Both give ERROR_UNSUPPORTED where a download has to do. The second takes the call's outcome. */
struct error *azure_call_source(struct azure_store *azure, struct azure_call *call,
                                const struct store_range *from);
struct error *azure_judge_source(struct azure_store *azure, const struct azure_call *call,
                                 struct error *outcome);

/* Fills the buffer with the range, and waits until that much may be uploaded. */
struct error *azure_download_source(struct azure_store *azure, const struct store_range *from,
                                    char *buffer);
