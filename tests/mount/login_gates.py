"""Relays that stand for a server's password check, and count what fail2ban would count."""

import base64
import contextlib
import copy
import socket
import socketserver
import threading
import time

from http_relay import Relay
from servers import HOST, PASSWORD

# Real servers take their time, so logins that begin together are all sent before one is refused.
REFUSAL_DELAY = 0.1


class Gate:
    """Mount `self.store`. Its password file is `self.secret`."""

    def prepare(self, work_dir):
        self.password, self.refused, self.lock = PASSWORD, 0, threading.Lock()
        self.secret = work_dir / "secret"
        self.secret.write_text(PASSWORD)
        self.store.options = [f"password_file={self.secret}"]

    def admits(self, password):
        if password == self.password:
            return True
        with self.lock:
            self.refused += 1
        time.sleep(REFUSAL_DELAY)
        return False


class WebdavGate(Relay, Gate):
    def __init__(self, real, work_dir):
        super().__init__(real, self.check)
        self.prepare(work_dir)
        self.on_request, self.guards = lambda exchange: None, lambda exchange: False

    def check(self, exchange):
        if "authorization" not in exchange.fields:
            return None
        user, _, password = base64.b64decode(exchange.fields["authorization"][6:]).partition(b":")
        if not self.admits(None if self.guards(exchange) else password.decode()):
            return 401, {"www-authenticate": "Basic"}, b""
        login = base64.b64encode(user + b":" + PASSWORD.encode())
        exchange.fields["authorization"] = "Basic " + login.decode()
        return self.on_request(exchange)

    def hang_up(self):
        """No connection is logged in."""


class FtpSession(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def pass_replies(self, real):
        with contextlib.suppress(OSError):
            while data := real.recv(65536):
                self.request.sendall(data)

    def refusal(self, password):
        gate = self.server
        if not gate.admits(password):
            return "530 Login incorrect."
        with gate.lock:
            if len(gate.sessions) >= gate.limit:
                gate.turned_away += 1
                return gate.limit_reply
            gate.sessions.add(self.request)
        return gate.on_login()

    def handle(self):
        if self.server.greeting:
            return self.request.sendall(f"{self.server.greeting}\r\n".encode())
        real = socket.create_connection((HOST, self.server.real.port))
        real.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self.pass_replies, args=(real,), daemon=True).start()
        with real, contextlib.suppress(OSError):
            for line in self.rfile:
                if not line.startswith(b"PASS "):
                    real.sendall(line)
                elif reply := self.refusal(line[5:].strip().decode()):
                    self.request.sendall(f"{reply}\r\n".encode())
                else:
                    real.sendall(f"PASS {PASSWORD}\r\n".encode())
            real.shutdown(socket.SHUT_RDWR)
        self.server.sessions.discard(self.request)


class FtpGate(socketserver.ThreadingTCPServer, Gate):
    request_queue_size, daemon_threads = 128, True

    def __init__(self, real, work_dir):
        super().__init__((HOST, 0), FtpSession)
        self.real, self.store = real, copy.copy(real)
        self.store.port = self.server_address[1]
        self.prepare(work_dir)
        self.sessions, self.limit, self.limit_reply, self.turned_away = set(), 999, None, 0
        self.on_login, self.greeting = lambda: None, None
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def hang_up(self):
        for session in list(self.sessions):
            self.sessions.discard(session)
            with contextlib.suppress(OSError):
                session.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()
