#include "store/s3/conditions.h"

#include "store/s3/operations.h"

struct s3_condition s3_condition(const struct s3_store *s3, enum store_capability capability,
                                 const struct store_item *expect)
{
    enum s3_spelling own = s3->spellings.of[g_bit_nth_lsf(capability, -1)];
    enum s3_spelling of_put = s3->spellings.of[g_bit_nth_lsf(STORE_PUTS_IF, -1)];
    if (of_put == S3_GENERATION && capability == STORE_FINISHES_IF) /* that takes none */
        of_put = S3_QUOTED;
    return (struct s3_condition){expect, .spelling = own ?: of_put ?: S3_QUOTED};
}

void s3_learn_spelling(struct s3_store *s3, enum store_capability capability,
                       enum s3_spelling spelling)
{
    s3->spellings.of[g_bit_nth_lsf(capability, -1)] = spelling;
    if (capability == STORE_PUTS_IF && spelling == S3_GENERATION)
        s3->store.capabilities |= STORE_JOINS_BLINDLY;
}

/* What a header's name has before "if-" when it is about a copy's source. */
#define OF_SOURCE "copy-source-"
#define GENERATION_OF_NOTHING "0"
/* Real ones are microseconds since the epoch. */
#define GENERATION_NEVER_GIVEN "1"

static void expect_generation(struct s3_call *call, const char *of, const char *generation)
{
    request_header(&call->headers, "x-goog-%sif-generation-match: %s", of, generation);
    call->for_google = true;
}

/* Stamps stay ETags, which listings have, and which a copy of the bucket keeps. One look gives
 * both, and the generation then holds the object to what that look has seen. */
static struct error *find_generation(struct s3_store *s3, struct s3_condition condition,
                                     struct s3_call *head, const char **generation)
{
    struct store_item found;
    TRY(http_succeeded(&head->reply) ? s3_describe(&head->reply, &found, &(struct http_extent){0})
                                     : s3_head(s3, head, &found));
    bool holds = g_str_equal(found.stamp.text, condition.expect->stamp.text);
    if (!holds && !condition.is_trial)
        return error_new(ERROR_CONFLICT, "%s has changed", head->key);
    *generation = holds ? http_header(&head->reply, "x-goog-generation") : GENERATION_NEVER_GIVEN;
    if (*generation && g_ascii_string_to_unsigned(*generation, 10, 1, UINT64_MAX, NULL, NULL))
        return NULL;
    return error_new(ERROR_UNSUPPORTED, "HEAD %s: the reply has no generation", head->key);
}

static struct error *expect_file(struct s3_store *s3, struct s3_call *call,
                                 struct s3_condition condition, const char *of,
                                 struct s3_call *head)
{
    const char *quote = condition.spelling == S3_BARE ? "" : "\"", *generation = NULL;
    if (condition.spelling == S3_GENERATION) {
        TRY(find_generation(s3, condition, head, &generation));
        expect_generation(call, of, generation);
    } else {
        request_header(&call->headers, "%s%sif-match: %s%s%s", *of ? "x-amz-" : "", of, quote,
                       condition.expect->stamp.text, quote);
    }
    return NULL;
}

struct error *s3_call_expect(struct s3_store *s3, struct s3_call *call,
                             struct s3_condition condition)
{
    if (condition.expect && condition.expect->type != STORE_NOTHING) {
        AUTO_CALL head = {.key = call->key};
        struct error *error = expect_file(s3, call, condition, "", &head);
        return error_is(error, ERROR_ABSENT) ? error_recode(error, ERROR_CONFLICT) : error;
    }
    if (condition.expect && condition.spelling == S3_GENERATION)
        expect_generation(call, "", GENERATION_OF_NOTHING);
    else if (condition.expect)
        request_header(&call->headers, "if-none-match: *");
    return NULL;
}

struct error *s3_call_expect_source(struct s3_store *s3, struct s3_call *call,
                                    struct s3_condition condition, struct s3_call *head)
{
    return expect_file(s3, call, condition, OF_SOURCE, head);
}

struct error *s3_conflict_if_gone(const struct s3_call *call, const struct store_item *expect,
                                  struct error *outcome)
{
    if (expect && expect->type == STORE_FILE && error_is(outcome, ERROR_ABSENT) &&
        g_str_equal(xml_text(call->document, "Code"), "NoSuchKey"))
        error_recode(outcome, ERROR_CONFLICT);
    return outcome;
}
