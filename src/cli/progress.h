/* Shows how work gets on: one line that is redrawn on a terminal, else only problems. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

struct meter {
    bool terminal, drawn, warned;
    int64_t began, sent_before, total;
};

struct meter meter_new(void);
/* The context is the meter, and the status a mount's. NULL erases the line. */
void meter_show(void *context, json_t *status);
