/* Finds the directories on the store in which the writer may change no name, before a record
 * promises that. Only the publishing thread calls, without the journal's lock. */
#pragma once

#include "publish/cut.h"

/* The places that the cut fills or empties. It borrows them. */
GPtrArray *changed_places_of(const struct cut *cut);

/* Examines some of the directories that have those places, and adds a struct held for one place in
 * each that is closed. Changes that are all of one inode or in one directory are refused together
 * anyway, and cost no request. */
struct error *closed_directories_find(const struct publish_parts *parts, const GPtrArray *places,
                                      GPtrArray *refused);
