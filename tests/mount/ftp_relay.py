"""A relay in front of a real FTP server, which may change commands, replies and listings."""

import contextlib
import copy
import re
import socket
import socketserver
import threading

from servers import HOST

LISTINGS = {b"LIST", b"MLSD", b"NLST"}


def in_background(function, *arguments):
    def run():
        with contextlib.suppress(OSError, ValueError):
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()


class Session(socketserver.StreamRequestHandler):
    """One control connection. `lines` has the client's commands so far."""

    disable_nagle_algorithm = True

    def handle(self):
        self.lines, self.verb = [], b""
        self.server.sessions.append(self)
        with socket.create_connection((HOST, self.server.real.port)) as real:
            real.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            in_background(self.pass_replies, real)
            with contextlib.suppress(OSError):
                for line in self.rfile:
                    self.pass_command(line.rstrip(b"\r\n"), real)
            with contextlib.suppress(OSError):
                real.shutdown(socket.SHUT_RDWR)

    def pass_command(self, line, real):
        self.lines.append(line)
        self.verb = line.partition(b" ")[0]
        # As an old vsftpd does, it answers an empty line. So commands come one by one.
        passes = line or not self.server.sees_data
        bent = self.server.command(self, line) if passes else b"500 Unknown"
        (self.request if bent[:3].isdigit() else real).sendall(bent + b"\r\n")

    def pass_replies(self, real):
        with real.makefile("rb") as replies:
            for line in replies:
                if self.server.sees_data and (port := re.match(rb"229 .*\|(\d+)\|", line)):
                    self.server.listeners.append(listener := socket.create_server((HOST, 0)))
                    # Now, since pyftpdlib can hang if that comes after a later command.
                    data = socket.create_connection((HOST, int(port[1])))
                    in_background(self.pass_data, listener, data)
                    line = b"229 Passive (|||%d|)\r\n" % listener.getsockname()[1]
                self.request.sendall(self.server.reply(self, line))
        self.hang_up()

    def pass_data(self, listener, real):
        with listener, real, listener.accept()[0] as client:
            in_background(self.copy, client, real)
            with real.makefile("rb") as stream:
                stream.peek(1)  # by then the command has come
                if self.verb in LISTINGS:
                    client.sendall(self.server.listing(self, stream.read()))
                while data := stream.read1():
                    client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def copy(self, source, target):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)

    def hang_up(self):
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)


class Relay(socketserver.ThreadingTCPServer):
    """A test replaces command, reply or listing. Each maps the session and bytes to bytes.

    A command that is turned into a reply does not reach the server. `store` leads through here.
    Without `sees_data`, data goes straight to the server, and commands may come in batches.
    """

    daemon_threads, request_queue_size = True, 128

    def __init__(self, real, sees_data=True):
        super().__init__((HOST, 0), Session)
        self.real, self.sees_data, self.sessions, self.listeners = real, sees_data, [], []
        self.command = self.reply = self.listing = lambda session, text: text
        self.store = copy.copy(real)
        self.store.port = self.server_address[1]
        in_background(self.serve_forever, 0.02)

    def hang_up(self):
        for session in self.sessions:
            session.hang_up()

    def close(self):
        self.shutdown()
        self.hang_up()
        for listener in self.listeners:  # a client need not use the port that it has asked for
            with contextlib.suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def __exit__(self, *failure):
        self.close()
