#include "store/ftp/address.h"

struct error *ftp_address_parse(const char *url, struct remote *address)
{
    static const struct remote_scheme schemes[] = {
        {"ftp", "ftp", 21, "ftpes"}, {"ftpes", "ftp", 21, NULL}, {"ftps", "ftps", 990, NULL}, {0}};
    return remote_parse(url, schemes, address);
}

bool ftp_is_anonymous(const char *user)
{
    return user && (!g_ascii_strcasecmp(user, "anonymous") || !g_ascii_strcasecmp(user, "ftp"));
}

/* A password that was meant for other servers is not given away in an anonymous login. */
struct error *ftp_find_login(struct remote *address, const char *password_file)
{
    if (password_file || !ftp_is_anonymous(address->user))
        TRY(remote_find_password(address, password_file));
    if (!address->user)
        address->user = g_strdup("anonymous");
    if (!address->password)
        address->password = g_strdup("stagefs@");
    return NULL;
}
