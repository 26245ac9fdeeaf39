/* One change in history, and who made it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Who made a change. */
struct actor {
    uint32_t uid, gid, pid;
    char command[16];
};

/* The strings are borrowed. Paths start with "/". */
struct event {
    int64_t seq, time;
    const char *op, *path, *to;
    int64_t ino;
    bool has_actor; /* not so for what stagefs noticed by itself */
    struct actor actor;
    int64_t version; /* the content, if the event has one */
    int64_t size;
    const char *sha256;
    const char *detail;
};
