/* Reads a file or a tree of a volume into a sink, with no kernel. See ops/task.h for who calls. */
#pragma once

#include "ops/sink.h"
#include "ops/task.h"

struct export
{
    const char *path;
    int depth;   /* how many levels of directories it opens; -1 for all */
    bool bytes;  /* of each regular file */
    bool hashes; /* of each regular file, even if that takes a download; else only known ones */
    bool fresh;  /* list the directories on the store first, however young their listings are */
};

/* From a request with these keys. */
struct export export_of(json_t *request, const char *path);

/* A path that does not exist gives no entry. Each file comes as one whole version, or there is an
 * error. Its entry also has "version", which differs once the content does, and "writing" if it has
 * a newer content that is not finished. The sink is not ended. */
struct error *export_tree(const struct task *task, const struct export *what, struct sink *sink);
