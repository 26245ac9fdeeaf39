/* Takes the kernel's requests, one after the other and in the kernel's order.
 *
 * One thread at a time is the request thread. It answers what it can from memory and the journal.
 * When a request is about to block (base/blocking.h), the thread stays with it as a worker, and
 * another becomes the request thread. So a request begins only after each earlier one has been
 * answered or has begun to wait, and nothing that waits holds up the rest.
 *
 * Owns those threads and their buffers. Its functions are called by the main thread. */
#pragma once

#include <fuse_lowlevel.h>

#include "base/error.h"

struct loop;

struct error *loop_start(struct fuse_session *fuse, struct loop **loop);

/* Waits until the kernel has gone, or a signal asks to stop. Requests are still served then. */
struct error *loop_await_end(struct loop *loop, bool *signalled);

/* Serves the requests that are queued, among them releases, and waits for all to end. */
void loop_free(struct loop *loop);
