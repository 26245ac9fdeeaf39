#include "control/file_handlers.h"

#include "control/wire.h"
#include "ops/import.h"
#include "ops/refresh.h"
#include "volume/past.h"

struct error *serve_export(struct request *request)
{
    g_autofree char *at = text_in(request->message, "at");
    struct export what = export_of(request->message, request->path);
    if (at && !request->caller->peer->is_owner)
        return error_new(ERROR_NOT_PERMITTED, "only root and the mount's owner may read its past");
    struct sink *sink = sink_to_channel(request->caller->channel);
    return sink->end(sink, at ? past_export(request->volume->config, at, request->task.deadline,
                                            &request->observer, &what, sink)
                              : export_tree(&request->task, &what, sink));
}

/* The sender may pause for any time, as a program in front of a pipe does. */
static struct error *receive_stream(struct channel *channel, struct sink *sink)
{
    for (bool taken = true; taken;) {
        json_auto_t *message = NULL;
        while (!channel_has_input(channel, -1)) {
        }
        TRY(channel_receive(channel, CHANNEL_MAX_MESSAGE, &message));
        if (!message || flag_in(message, "failed"))
            return error_new(ERROR_INTERRUPTED, "the files have not all come");
        TRY(wire_take(channel, message, sink, &taken));
    }
    return NULL;
}

/* Only a batch or a commit gives them real names, so nobody sees a file half done. */
struct error *serve_import(struct request *request)
{
    if (!request->caller->peer->is_owner || !g_str_has_prefix(request->path, STORE_META "/tx-"))
        return error_new(ERROR_NOT_PERMITTED, "only the owner may send files, and only to a clone");
    struct sink *sink = sink_to_volume(&request->task, request->path);
    return sink->end(sink, receive_stream(request->caller->channel, sink));
}

struct error *serve_refresh(struct request *request)
{
    struct tree *tree = request->volume->tree;
    struct reached end;
    struct error *error = refresh_tree(&request->task, request->path, -1, false, &end);
    stale_await(tree_stale(tree));
    return error_first(error, tree_catch_kernel_up(tree));
}
