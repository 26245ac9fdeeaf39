/* Puts the logins that libcurl makes within a request under store/logins.h. */
#pragma once

#include "store/ftp/session.h"

/* Before the request, which takes session->last.login.password. */
void ftp_prepare_login(struct ftp_session *session);
/* Before a new control connection, and at each whole reply. With an error, the request must end. */
struct error *ftp_may_connect(struct ftp_session *session);
struct error *ftp_follow_login(struct ftp_session *session);
/* After the request. */
void ftp_end_login(struct ftp_session *session);
