"""Servers that answer an upload long after its last byte, or never."""

import contextlib
import errno
import random
import signal
import threading
import time

import pytest

import servers
import test_store_contract as contract
import test_webdav_servers
from http_relay import Relay
from mounts import MIB, hidden, published, write
from servers_dav import Lighttpd

client, ftp = contract.client, contract.ftp
mounted = test_webdav_servers.mounted


@pytest.fixture
def never(stack):
    """Holds a request until the test ends."""
    ended = threading.Event()
    stack.callback(ended.set)
    return lambda: ended.wait() and (504, {}, b"")


@pytest.fixture
def behind(serve, stack):
    def start(kind, bend):
        relay = stack.enter_context(Relay(serve(kind), bend))
        relay.handle_error = lambda *_: None  # stagefs hangs up on it
        return relay.store

    return start


def is_large(exchange):
    return exchange.command == "PUT" and len(exchange.body) >= MIB


def answer_slowly(has_given_up, seconds):
    """The first upload gets no answer in time, however late its sender comes to look for one."""
    has_given_up.wait(60)
    time.sleep(seconds)


def check_patience_grows(call, has_given_up):
    """The server needs a second or more, and at first gets little more than half of one."""
    outcome = call(f"put large {MIB}")
    has_given_up.set()
    assert outcome[:2] == ("retryable", errno.ETIMEDOUT)
    assert any(call(f"put large {MIB}").kind == "ok" for _ in range(4))


def test_a_slow_http_server_gets_more_time(behind, client):
    has_given_up = threading.Event()
    server = behind(Lighttpd, lambda it: is_large(it) and answer_slowly(has_given_up, 1))
    check_patience_grows(client(server, "stall_ms=300"), has_given_up)


def test_a_slow_ftp_server_gets_more_time(ftp, client, monkeypatch):
    def scripted(relay, cue):
        if cue == "226":
            answer_slowly(has_given_up, 1.6)  # libcurl lets the wait end only once a second

    has_given_up = threading.Event()
    monkeypatch.setattr(contract.FtpRelay, "scripted", scripted)
    check_patience_grows(client(ftp, "stall_ms=300"), has_given_up)


@pytest.mark.parametrize("end, errnum", [("cancel", errno.EINTR), ("silence", errno.ETIMEDOUT)])
def test_the_wait_for_a_reply_ends(behind, never, client, end, errnum):
    def bend(exchange):
        if end == "cancel":
            call.process.send_signal(signal.SIGUSR1)
        return never()

    call = client(behind(Lighttpd, bend), "tls=off", *["stall_ms=300"] * (end == "silence"))
    assert call(f"put large {MIB}")[:2] == ("retryable", errnum)


@pytest.mark.parametrize("kind", [Lighttpd, servers.Minio])
def test_a_file_that_has_arrived_is_not_sent_again(behind, never, mounted, kind):
    def bend(exchange):
        if is_large(exchange):
            uploads.append(exchange.pass_on())
            return never()

    uploads, files = [], {"other": b"x", "large": random.randbytes(MIB)}
    server = behind(kind, bend)
    mount = mounted(server, "timeout=1")
    write(mount.path, files)
    mount.sync()
    assert published(server) == files and len(uploads) == 1


def test_a_file_that_arrives_after_a_gateway_has_given_up(behind, mounted):
    """It is large enough to go on with, but lighttpd cannot append."""

    def bend(exchange):
        if is_large(exchange):
            uploads.append(exchange.pass_on())
            return 504, {}, b""

    uploads, data = [], random.randbytes(9 * MIB)
    server = behind(Lighttpd, bend)
    mount = mounted(server)
    (mount.path / "large").write_bytes(data)
    mount.sync()
    assert published(server) == {"large": data} and len(uploads) == 1


@pytest.mark.parametrize("victim", ["file", "record"])
def test_an_upload_that_lands_late_spoils_nothing(behind, mounted, victim):
    """The server begins to write it just when the next try has been checked."""

    def bend(exchange):
        chosen = is_large(exchange) if victim == "file" else "-record/" in exchange.path
        if armed and chosen and exchange.command == "PUT" and not late:
            late.append(exchange.path.split("/", 2)[2])
            time.sleep(0.6 if victim == "record" else 0)
            return 504, {}, b""
        if late and exchange.command == "MOVE" and "/probe-" not in exchange.path:
            with contextlib.suppress(FileNotFoundError):
                (server.root / late[0]).write_bytes(b"the beginning")

    armed, late, files = False, [], {"large": random.randbytes(MIB)}
    server = behind(Lighttpd, bend)
    mount = mounted(server)
    mount.sync()
    armed = True
    (mount.path / "large").write_bytes(files["large"])
    mount.sync()
    assert late and published(server) == files
    assert b"the beginning" not in map(server.get, hidden(server, "log"))
