/* The requests that read and write files with no kernel. As for handlers.h. */
#pragma once

#include "control/handlers.h"

struct error *serve_export(struct request *request);
struct error *serve_import(struct request *request);
struct error *serve_refresh(struct request *request);
