/* Packets to and from an ssh process. One thread reads, and one at a time writes. */
#pragma once

#include "base/child.h"
#include "store/address.h"
#include "store/sftp/packet.h"

struct ssh {
    struct child child;
    bool logged_in;
    atomic_llong last_progress; /* the steady time at which the server was last seen to work */
    size_t start, end;          /* of what is unread in the buffer */
    uint8_t buffer[64 * KIB];
};

/* Parses the address, and gives the words that start an SFTP session there on standard input and
 * output. The caller clears the address after an error too. */
struct error *ssh_command_for(const struct store_config *config, struct address *address,
                              char ***command);

/* Waits for the server's greeting and asks for its limits. */
struct error *ssh_log_in(struct ssh *ssh, int64_t deadline, struct sftp_features *features);

/* If ssh has ended, the error has its words. */
struct error *ssh_receive(struct ssh *ssh, int64_t deadline, GBytes **packet);

/* Sends as much as can be sent within a moment, and moves `bytes` on. */
void ssh_send_some(struct ssh *ssh, struct sftp_bytes *bytes);

/* Wakes the thread that reads. */
void ssh_hang_up(const struct ssh *ssh);
