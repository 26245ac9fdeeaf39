/* Keys from the role of a container or an EC2 instance. */
#pragma once

#include "store/s3/credentials.h"

struct s3_role {
    bool of_instance;
    char *url;        /* of the keys, or for an instance of its metadata service */
    char *token_path; /* a container's token changes, so it is read for each request */
};

/* `kind` is "container" or "instance". Reads the AWS_* variables, and sends nothing. The caller
 * clears the role after an error too. */
struct error *s3_role_find(const char *kind, struct s3_role *role);
void s3_role_clear(struct s3_role *role);

struct link_pool;
struct error *s3_role_fetch(const struct s3_role *role, struct link_pool *links,
                            struct s3_credentials *credentials);
