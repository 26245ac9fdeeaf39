#include "store/s3/conditions.h"

#include "store/s3/operations.h"

struct s3_condition s3_condition(const struct s3_store *s3, enum store_capability capability,
                                 const struct store_item *expect)
{
    enum s3_spelling own = s3->spellings.of[g_bit_nth_lsf(capability, -1)];
    enum s3_spelling of_put = s3->spellings.of[g_bit_nth_lsf(STORE_PUTS_IF, -1)];
    return (struct s3_condition){expect, .spelling = own ?: of_put ?: S3_QUOTED};
}

void s3_learn_spelling(struct s3_store *s3, enum store_capability capability,
                       enum s3_spelling spelling)
{
    s3->spellings.of[g_bit_nth_lsf(capability, -1)] = spelling;
}

/* The words in a header's name that say which object it is about. */
#define OF_TARGET ""
#define OF_SOURCE "copy-source-"

static struct error *expect_file(G_GNUC_UNUSED struct s3_store *s3, struct s3_call *call,
                                 struct s3_condition condition, const char *of,
                                 G_GNUC_UNUSED struct s3_call *head)
{
    const char *quote = condition.spelling == S3_BARE ? "" : "\"";
    s3_call_header(call, "%s%sif-match: %s%s%s", *of ? "x-amz-" : "", of, quote,
                   condition.expect->stamp.text, quote);
    return NULL;
}

struct error *s3_call_expect(struct s3_store *s3, struct s3_call *call,
                             struct s3_condition condition)
{
    AUTO_CALL head = {.key = call->key};
    if (!condition.expect)
        return NULL;
    if (condition.expect->type != STORE_NOTHING)
        return expect_file(s3, call, condition, OF_TARGET, &head);
    s3_call_header(call, "if-none-match: *");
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
