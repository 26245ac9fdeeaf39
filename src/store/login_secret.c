#include "store/login_secret.h"

#include <glob.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/scope.h"

struct login_secret {
    struct address *address;
    char *const *ssh_command;
    char *url, *password_file;
    bool is_fixed; /* it has come from a variable, or from a pipe, which cannot be read twice */
    struct login_mark mark;
    GPtrArray *replaced; /* passwords that a request may still be reading */
};

static void describe_file(GString *facts, const char *path)
{
    struct stat file;
    if (path && stat(path, &file) == 0)
        g_string_append_printf(facts, "%ju %" PRId64 "\n", (uintmax_t)file.st_ino,
                               clock_from_timespec(file.st_ctim));
}

/* For text that may hold a password. A whole hash would let its reader try guesses. Every 256th
 * guess matches this byte, and only for one who knows the random id of this boot. */
static void hint_at(GString *facts, const char *text)
{
    g_autofree char *boot = io_boot_id();
    g_autofree char *salted = g_strconcat(boot ?: "", text, NULL);
    g_string_append_len(facts, login_mark_of(salted).text, 2);
}

/* Not every file that the command names: one that ssh writes would change with each refusal. */
static void describe_keys(GString *facts, char *const *command)
{
    g_string_append(facts, g_getenv("SSH_AUTH_SOCK") ?: "");
    g_autofree char *line = g_strjoinv("\n", (char **)command);
    hint_at(facts, line); /* as in sshpass -p PASSWORD */
    for (char *const *word = command; *word; word++)
        if (g_str_has_prefix(*word, "-i") || g_str_has_prefix(*word, "-F"))
            describe_file(facts, (*word)[2] ? *word + 2 : word[1]);
    g_autofree char *pattern = g_build_filename(g_get_home_dir(), ".ssh", "{config,id_*}", NULL);
    glob_t found = {0};
    glob(pattern, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        describe_file(facts, found.gl_pathv[i]);
    globfree(&found);
}

/* A file's inode and time stand in for its password. Those of a pipe are new at every start. */
static void describe_password(GString *facts, const struct login_secret *secret)
{
    g_autofree char *netrc = address_netrc_path();
    if (secret->is_fixed)
        hint_at(facts, secret->address->password);
    else
        describe_file(facts, secret->password_file ?: netrc);
}

static struct login_mark current_mark(const struct login_secret *secret)
{
    g_autoptr(GString) facts = g_string_new(NULL);
    if (secret->ssh_command)
        describe_keys(facts, secret->ssh_command);
    else
        describe_password(facts, secret);
    return login_mark_of(facts->str);
}

struct login_secret *login_secret_new(const struct store_config *config, struct address *address,
                                      char *const *ssh_command)
{
    struct login_secret *secret =
        NEW(struct login_secret, address, ssh_command, g_strdup(config->url),
            config->password_file ? g_canonicalize_filename(config->password_file, NULL) : NULL,
            .replaced = g_ptr_array_new_with_free_func(g_free));
    const char *variable = g_getenv("STAGEFS_PASSWORD");
    secret->is_fixed =
        !ssh_command &&
        (secret->password_file ? !g_file_test(secret->password_file, G_FILE_TEST_IS_REGULAR)
                               : variable && g_strcmp0(variable, address->password) == 0);
    secret->mark = current_mark(secret);
    return secret;
}

void login_secret_free(struct login_secret *secret)
{
    g_ptr_array_unref(secret->replaced);
    g_free(secret->url);
    g_free(secret->password_file);
    g_free(secret);
}

struct login_mark login_secret_mark(const struct login_secret *secret)
{
    return secret->mark;
}

/* A file may be half written, and another user is another volume. */
static bool read_new_password(struct login_secret *secret)
{
    if (secret->password_file && !g_file_test(secret->password_file, G_FILE_TEST_IS_REGULAR))
        return false;
    struct store_config config = {secret->url, .password_file = secret->password_file};
    struct address found = {0}, *address = secret->address;
    AUTO_ERROR *error = address_with_password(&config, &found);
    bool is_new = !error && g_strcmp0(found.user, address->user) == 0 &&
                  g_strcmp0(found.password, address->password) != 0;
    if (is_new)
        g_ptr_array_add(secret->replaced,
                        atomic_exchange(&address->password, g_strdup(found.password)));
    address_clear(&found);
    return is_new;
}

bool login_secret_renew(struct login_secret *secret)
{
    struct login_mark mark = secret->is_fixed ? secret->mark : current_mark(secret);
    if (g_str_equal(mark.text, secret->mark.text) ||
        (!secret->ssh_command && !read_new_password(secret)))
        return false;
    secret->mark = mark;
    return true;
}
