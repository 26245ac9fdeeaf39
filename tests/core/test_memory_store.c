/* Gives tests/unit/store_contract.c a store in memory, and runs it once for each set of traits. */
#include "tests/support/memory_store.h"

static struct memory_server *server;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
int __real_main(int count, char **words);
int __wrap_main(int count, char **words);
__typeof__(store_open) __wrap_store_open;

struct error *__wrap_store_open(const struct store_config *config, struct store **store)
{
    *store = memory_store_open(server, config);
    return NULL;
}

int __wrap_main(int count, char **words)
{
    static const char *const stores[] = {
        "directory",
        "directory+no-overwrite+no-times+no-links+no-modes+coarse+folds-case",
        "objects",
        "objects+no-conditions+no-hashes",
        "objects+only-put-if",
        "objects+in-place+no-conditions+no-hashes+no-part-copies",
        "objects+joins-blindly+blocks+new-etags+bends-paths"};
    int failures = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(stores); i++) {
        server = memory_server_new(stores[i]);
        failures += __real_main(count, words);
        memory_server_free(server);
    }
    return failures > 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */
