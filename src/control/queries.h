/* Unpacks a question about history, wherever its journal is: in the daemon, or in a command that
 * can read it by itself. The caller has checked that its "path" is in the views. See ops/history.h
 * for who calls. */
#pragma once

#include "ops/history.h"

struct error *query_answer(const struct history *history, json_t *query, json_t *reply);
