"""Relays that stand for a server's password check, and count what fail2ban would count."""

import base64
import threading
import time

import ftp_relay
import http_relay
from servers import PASSWORD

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


class WebdavGate(http_relay.Relay, Gate):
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


class FtpGate(ftp_relay.Relay, Gate):
    def __init__(self, real, work_dir):
        super().__init__(real, sees_data=False)
        self.prepare(work_dir)
        self.admitted, self.limit, self.limit_reply, self.turned_away = [], 999, None, 0
        self.on_login, self.greeting = lambda: None, None
        self.command, self.reply = self.check, self.greet

    def greet(self, session, line):
        return f"{self.greeting}\r\n".encode() if self.greeting and not session.lines else line

    def refusal(self, session, password):
        if not self.admits(password):
            return "530 Login incorrect."
        with self.lock:
            if sum(not each.rfile.closed for each in self.admitted) >= self.limit:
                self.turned_away += 1
                return self.limit_reply
            self.admitted.append(session)
        return self.on_login()

    def check(self, session, line):
        if session.verb != b"PASS":
            return line
        return (self.refusal(session, line[5:].decode()) or f"PASS {PASSWORD}").encode()

    def hang_up(self):
        """Spares a login that is under way."""
        with self.lock:
            while self.admitted:
                self.admitted.pop().hang_up()
