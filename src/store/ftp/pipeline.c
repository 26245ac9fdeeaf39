/* Sends several commands in one round trip. Their replies wait in the session until ftp_command
 * asks for them, so callers judge them as if they had gone one by one.
 *
 * libcurl reads one reply for each piece of text that it sends. So all commands go as the first
 * piece, and each further reply is fetched with an empty line, which vsftpd ignores. */
#include <string.h>

#include "base/clock.h"
#include "base/scope.h"
#include "store/ftp/session.h"

/* vsftpd hangs up on a longer command, and alone that is a refusal and not a lost reply. */
#define MAX_PIPELINE 4096

struct answer {
    char *command;
    int code;
    char *text;
};

static void answer_free(void *pointer)
{
    struct answer *answer = pointer;
    g_free(answer->command);
    g_free(answer->text);
    g_free(answer);
}

void ftp_forget_answers(struct ftp_session *session)
{
    g_queue_clear_full(&session->answers, answer_free);
}

void ftp_note_answer(struct ftp_session *session)
{
    const char *const *pipeline = session->request->pipeline;
    if (pipeline && pipeline[session->answers.length])
        g_queue_push_tail(&session->answers,
                          NEW(struct answer, g_strdup(pipeline[session->answers.length]),
                              session->reply.code, g_strdup(session->reply.text->str)));
}

bool ftp_recall_answer(struct ftp_session *session, const char *command)
{
    bool found = false;
    for (struct answer *answer; !found && (answer = g_queue_pop_head(&session->answers));) {
        if ((found = g_str_equal(answer->command, command))) {
            session->reply.code = answer->code;
            g_string_assign(session->reply.text, answer->text);
            session->last = (struct ftp_progress){.file_size = ftp_reply_size(&session->reply)};
        }
        answer_free(answer);
    }
    return found;
}

struct error *ftp_send_ahead(struct ftp_session *session, const struct ftp_ahead *ahead,
                             size_t count)
{
    g_auto(GStrv) commands = g_new0(char *, count + 1);
    for (size_t i = 0; i < count; i++)
        commands[i] = g_strconcat(ahead[i].verb, " ", ahead[i].path, NULL);
    g_autofree char *text = g_strjoinv("\r\n", commands);
    if (!session->server->pipelines || strlen(text) >= MAX_PIPELINE)
        return NULL;
    struct ftp_request request = {.path = "",
                                  .command = text,
                                  .pipeline = (const char **)commands,
                                  .only_once = g_str_has_prefix(*commands, "RNFR ")};
    struct error *error = ftp_perform(session, &request);
    if (!error && session->answers.length == count)
        return NULL;
    /* Replies that are still due must never be taken for those of another command. */
    ftp_forget_answers(session);
    if (session->link)
        link_disconnect(&session->link->link);
    return error ? error : error_new(ERROR_RETRYABLE, "the server left a command unanswered");
}

/* An old server answers the empty line, and a firewall may swallow all but the first command. */
bool ftp_try_pipelining(struct ftp_session *session)
{
    const char *const commands[] = {"NOOP", "SYST", NULL};
    struct ftp_request request = {
        .path = "", .command = "NOOP\r\n\r\nSYST", .pipeline = commands, .patience = 2 * SECOND};
    bool works = ftp_exchange(session, &request) == CURLE_OK &&
                 ftp_recall_answer(session, "NOOP") && session->reply.code == 200 &&
                 ftp_recall_answer(session, "SYST") && session->reply.code == 215;
    ftp_forget_answers(session);
    if (!works)
        link_disconnect(&session->link->link);
    return works;
}
