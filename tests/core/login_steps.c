/* A server that refuses the password. From then on, each of the writer's calls is a login. */
#include "store/logins.h"
#include "tests/core/steps.h"

#define BAN_REFUSALS 5
#define BAN_WINDOW (600 * SECOND)

static int64_t refused_at[BAN_REFUSALS];
static unsigned refused;

static void count_refusal(void)
{
    refused_at[refused++ % BAN_REFUSALS] = clock_steady();
    REQUIRE(refused < BAN_REFUSALS ||
                clock_steady() - refused_at[refused % BAN_REFUSALS] > BAN_WINDOW,
            "fail2ban would ban the writer");
}

enum fault logins_fault(struct store *store)
{
    if (!store->logins && world.trouble == TROUBLE_LOGIN) {
        store->stall_timeout = 30 * SECOND;
        store->logins = logins_new(store, LOGIN_PER_CONNECTION, NULL, NULL);
    }
    if (!store->logins)
        return FAULT_NONE;
    if (world.trouble != TROUBLE_LOGIN &&
        !world.is_left_alone) /* whoever has mended it runs sync */
        logins_urge(store->logins, LOGIN_INSISTS);
    struct login login = {0};
    AUTO_ERROR *held = login_begin(store->logins, &login);
    if (held)
        return error_is(held, ERROR_LOGIN_REFUSED) ? FAULT_LOGIN : FAULT_FAIL;
    clock_sleep(MILLISECOND);
    if (world.trouble != TROUBLE_LOGIN) {
        login_accepted(&login);
        return FAULT_NONE;
    }
    count_refusal();
    error_free(login_refused(&login, error_new(ERROR_LOGIN_REFUSED, "530"), false));
    return FAULT_LOGIN;
}

static bool change_password(G_GNUC_UNUSED char **words)
{
    NEED(!world.trouble);
    world.trouble = TROUBLE_LOGIN;
    refused = 0;
    return true;
}

static bool require_tries(char **words)
{
    REQUIRE(refused >= word_number(words[0]), "only %u logins have been tried", refused);
    return true;
}

const struct step_kind login_steps[] = {
    {"new-password", 1, "", change_password}, {"tried-logins", 0, "LEAST", require_tries}, {0}};
