"""ftp:// and webdav:// send no password in clear text to a server that has TLS, or has had it."""

import contextlib
import shutil
import socket
import socketserver
import subprocess
import threading

import pytest

import servers
import test_store_contract as contract
from mounts import Mount, stagefs, wait_until
from servers_tls import ExplicitFtps, Webdav
from test_store_contract import Mock, assert_fails

client = contract.client
OPTIONAL_TLS = {"force_anon_logins_ssl": "NO", "force_anon_data_ssl": "NO"}
UNKNOWN = b"500 Unknown command.\r\n"


class Tap(socketserver.BaseRequestHandler):
    """Keeps all that clients say to a real server, and can answer AUTH in its place."""

    def handle(self):
        tap = self.server
        with contextlib.suppress(OSError):
            with socket.create_connection((servers.HOST, tap.real.port)) as real:
                threading.Thread(target=self.pass_replies, args=(real,), daemon=True).start()
                while data := self.request.recv(1 << 16):
                    tap.heard += data
                    if tap.auth_reply and data.startswith(b"AUTH "):
                        self.request.sendall(tap.auth_reply)
                    else:
                        real.sendall(data)
                real.shutdown(socket.SHUT_RDWR)

    def pass_replies(self, real):
        with contextlib.suppress(OSError):
            while data := real.recv(1 << 16):
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)


def tapped(stack, real):
    tap = stack.enter_context(contextlib.closing(Mock(Tap)))
    tap.real, tap.heard, tap.auth_reply = real, bytearray(), None
    tap.url = real.url.replace("ftpes:", "ftp:").replace(f":{real.port}/", f":{tap.port}/")
    tap.options, tap.env = real.options, {}
    return tap


@pytest.fixture
def tap(serve, stack):
    return tapped(stack, serve(ExplicitFtps, **OPTIONAL_TLS))


def leaked(tap):
    return servers.PASSWORD.encode() in tap.heard


def reconnect(tap, auth_reply):
    tap.real.stop()
    tap.heard.clear()
    tap.auth_reply = auth_reply
    tap.real.start()


def test_a_volume_that_has_had_tls_never_goes_without(tap, stack, tmp_path):
    mount = stack.enter_context(contextlib.closing(Mount(tap, tmp_path / "m"))).start()
    (mount.path / "file").write_text("monday")
    mount.sync()
    assert tap.real.get("file") == b"monday" and not leaked(tap)

    reconnect(tap, UNKNOWN)
    (mount.path / "file").write_text("tuesday")
    wait_until(lambda: "tls=off" in (mount.status()["problem"] or ""))
    mount.kill()
    for command in "doctor", "log":
        done = stagefs(command, tap.url, "-o", ",".join(tap.options))
        assert done.returncode == 1 and "tls=off" in done.stdout + done.stderr
    shutil.rmtree(tmp_path / "state-home")
    mount.try_start()
    assert stagefs("sync", mount.path, "--timeout", 1).returncode != 0
    mount.kill()
    assert b"AUTH" in tap.heard and not leaked(tap)

    mount.start("tls=off").sync()
    assert tap.real.get("file") == b"tuesday" and leaked(tap)


def test_a_server_that_gains_tls_is_asked_again(tap, client):
    tap.auth_reply = UNKNOWN
    call = client(tap)
    assert call("put file 5").kind == "ok" and leaked(tap)
    reconnect(tap, None)
    assert call("put other 5").kind == "ok"
    assert b"STOR" not in tap.heard and not leaked(tap)


def test_an_unknown_certificate_gets_both_ways_on(tap, client):
    password = tap.options[:1]
    outcome = client(tap, options=password)("connect")
    assert all(way in outcome.text for way in ("ca_file=", "pin_file=", "tls=off")), outcome
    pin = f"pin_file={tap.real.certificates.certificate}"
    assert client(tap, pin, options=password)("put file 5").kind == "ok" and not leaked(tap)
    tap.heard.clear()
    assert client(tap, "tls=off", options=password)("put file 5").kind == "ok"
    assert b"AUTH" not in tap.heard


def test_tls_that_is_out_of_order_is_not_taken_for_none(tap, client):
    tap.auth_reply = b"431 Failed to set up a secure session.\r\n"
    assert_fails(client(tap)("connect"), "retryable", "tls=off")
    assert not leaked(tap)


def test_a_server_that_keeps_tls_from_this_user_gets_the_way_on(serve, stack, client):
    tap = tapped(stack, serve(ExplicitFtps, allow_anon_ssl="NO", **OPTIONAL_TLS))
    assert_fails(client(tap)("connect"), "permanent", "tls=off")
    assert not leaked(tap)


def test_a_webdav_server_that_leads_to_https_gets_no_password(serve, stack, client):
    tap = tapped(stack, serve(Webdav, globally=f"Redirect /dav https://{servers.HOST}:1/dav"))
    call = client(tap)
    for line in "put file 5", "connect":
        assert_fails(call(line), "permanent", "webdavs://")
    assert tap.heard and b"authorization" not in tap.heard.lower()


@pytest.mark.parametrize("kind", [servers.Proftpd, Webdav])
def test_a_password_in_clear_text_gets_one_warning(serve, kind):
    """127.1 is the loopback address too, in a spelling that stagefs does not know for one."""
    server = serve(kind)
    for host, more, warnings in ("127.1", [], 1), ("127.1", ["tls=off"], 0), (servers.HOST, [], 0):
        url = server.url.replace(servers.HOST, host)
        done = subprocess.run(
            [contract.CONTRACT, "--calls"],
            env=contract.environment(url, server.options + more, {}),
            input="connect\nconnect\n",
            capture_output=True,
            text=True,
            check=True,
        )
        assert done.stderr.count("clear text") == len(done.stderr.splitlines()) == warnings
        assert servers.PASSWORD not in done.stderr
