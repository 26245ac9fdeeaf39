/* The command `changes`: the files that finished commits have changed. See ops/history.h for who
 * calls. */
#pragma once

#include "ops/history.h"

/* A row with "commit", "change", "path", "size" and "sha256" for each change at or below `top`
 * after that commit. A row with only "whole" says that no commit lacks any of its rows so far. They
 * are told once all commits that are there have been read, so an error comes before them.
 *
 * If it `follows`, it goes on until the observer ends it, and says "whole" whenever it has looked.
 * The history's journal may be NULL. */
struct error *feed_run(const struct history *history, const char *top, int64_t after, bool follows);
