"""FTP over TLS, and what all stores with a certificate or a password have in common."""

import contextlib
import errno
import os
import random
import resource
import signal
import socket
import socketserver
import threading
import time

import pytest

import servers
import test_store_contract as contract
from certificates import make_certificates
from mounts import MIB, Mount, hidden, stagefs
from servers_tls import OTHER_HOST, ExplicitFtps, ImplicitFtps, PureFtps, Webdavs
from test_store_contract import assert_fails, check_contract

client, ftp = contract.client, contract.ftp


def test_contract(serve):
    check_contract(serve(ExplicitFtps))


def test_contract_beyond_the_connection_limit(serve):
    check_contract(serve(ImplicitFtps, max_connections=3))


@pytest.mark.parametrize("kind", [ExplicitFtps, ImplicitFtps, PureFtps])
@pytest.mark.parametrize("version", ["1.2", "1.3"])
def test_one_login_serves_many_transfers(serve, client, kind, version):
    server = serve(kind)
    call = client(server, f"tls_max={version}")
    assert call("connect").kind == "ok"
    os.kill(server.process.pid, signal.SIGSTOP)  # it accepts no other connection
    for size in [0, 1, 0, 6 * MIB, 1, 1, 100000] * 3:
        assert call(f"put file {size}").kind == "ok"
        assert len(server.get("file")) == size
    server.put("small", b"content")
    assert call("get small 2 -1").text == "ntent"
    assert "small=" in call("list").text


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True


class SlowLine(socketserver.BaseRequestHandler):
    """Relays to the same port of the real server. What that sends comes late, and an upload
    trickles, so libcurl closes before the session ticket is there and the upload is out."""

    def handle(self):
        with socket.create_connection((servers.HOST, self.server.server_address[1])) as real:
            threading.Thread(target=self.copy, args=(real, self.request, 0.01), daemon=True).start()
            self.copy(self.request, real, 0.001)

    def copy(self, source, target, pause):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 15):
                time.sleep(pause)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_WR)


@pytest.fixture
def distant(serve, stack):
    """A server that takes a cut upload for a whole one, behind a slow line on loopback."""
    data_port, claim = servers.reserve_port()
    stack.enter_context(claim)
    ports = {"pasv_min_port": data_port, "pasv_max_port": data_port}
    server = serve(ExplicitFtps, strict_ssl_read_eof="NO", **ports)
    for port in server.port, data_port:
        line = stack.enter_context(Listener((OTHER_HOST, port), SlowLine))
        line.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
        threading.Thread(target=line.serve_forever, args=(0.02,), daemon=True).start()
        stack.callback(line.shutdown)
    server.distant_url = server.url.replace(servers.HOST, OTHER_HOST)
    return server


def test_the_end_of_an_upload_is_not_lost(distant, client):
    call = client(distant, url=distant.distant_url)
    for size in 300000, MIB, 6 * MIB:
        assert call(f"put large {size}").kind == "ok"
        assert len(distant.get("large")) == size


def test_repeated_large_uploads_are_promoted_whole(distant, stack, tmp_path):
    mount = stack.enter_context(contextlib.closing(Mount(distant, tmp_path / "m", "connections=1")))
    mount.url = distant.distant_url
    mount.start()
    for size in 1, 9, 2, 1:
        data = random.randbytes(size * MIB + 1)
        (mount.path / "large").write_bytes(data)
        mount.sync()
        assert distant.get("large") == data


@pytest.mark.parametrize("size", [2000, 6 * MIB])
def test_a_full_disk(serve, client, size):
    server = serve(ExplicitFtps)
    (server.root / ".stagefs/stage").mkdir(parents=True)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    assert client(server)(f"put large {size}")[:2] == ("permanent", errno.ENOSPC)
    assert hidden(server, "stage") == []


@pytest.mark.parametrize("kind", [ExplicitFtps, ImplicitFtps])
def test_a_crowded_server_is_tried_again(serve, client, kind):
    server = serve(kind, max_connections=1)
    assert client(server)("connect").kind == "ok"
    assert_fails(client(server)("connect"), "retryable", "takes no login now")


@pytest.mark.parametrize("kind", [ExplicitFtps, ImplicitFtps, Webdavs])
def test_certificates_are_checked(serve, client, tmp_path, kind):
    server, stranger = serve(kind), make_certificates(tmp_path / "stranger")
    assert client(server)("connect").kind == "ok"
    assert_fails(client(server, options=server.options[:1])("connect"), "permanent", "ca_file=")
    assert_fails(client(server, f"ca_file={stranger.ca}")("connect"), "permanent", "ca_file=")
    server.stop()
    make_certificates(server.work_dir / "tls", names="DNS:other.invalid")
    server.start()
    assert_fails(client(server)("connect"), "permanent", "use the host name")
    for pinned, kind in (server.certificates, "ok"), (stranger, "permanent"):
        call = client(server, f"pin_file={pinned.certificate}", options=server.options[:1])
        assert call("put file 5").kind == call("get file 0 -1").kind == kind


def test_tls_max_is_a_cap(serve, client):
    server = serve(Webdavs, globally="SSLProtocol TLSv1.3")
    assert client(server, "tls_max=1.3")("connect").kind == "ok"
    assert_fails(client(server, "tls_max=1.2")("connect"), "permanent", "tls_max=")


def test_tls_settings_are_checked_at_once(serve, client, tmp_path):
    server = serve(ExplicitFtps)
    assert_fails(client(server, "tls_max=1.1").opened, "usage", "expected 1.3 or 1.2")
    assert_fails(client(server, f"ca_file={tmp_path}/missing").opened, "usage", "ca_file")
    assert_fails(client(server, f"ca_file={server.certificates.key}").opened, "usage", "PEM")
    made, password = server.certificates, server.options[:1]
    assert_fails(client(server, f"pin_file={made.certificate}").opened, "usage", "not both")
    assert_fails(client(server, f"pin_file={made.key}", options=password).opened, "usage", "PEM")
    for option, file in ("ca_file", made.ca), ("pin_file", made.certificate):
        typed = "\ufeff" + file.read_text().replace("\n", "\r\n")
        (tmp_path / "typed").write_text(typed, encoding="utf-8")
        store = client(server, f"{option}={tmp_path}/typed", options=password)
        assert store("connect").kind == "ok"


def test_a_wrong_scheme_is_named(serve, client):
    server = serve(ExplicitFtps)
    call = client(server, url=server.url.replace("ftpes:", "ftps:"))
    assert_fails(call("connect"), "permanent", "check the scheme and the port")
    call = client(server, "tls=off", url=server.url.replace("ftpes:", "ftp:"))
    assert_fails(call("connect"), "permanent", "use ftpes://")
    assert_fails(client(server, "tls=off").opened, "usage", "always uses TLS")


def test_there_is_no_fallback_to_clear_text(ftp, client):
    call = client(ftp, url=ftp.url.replace("ftp:", "ftpes:"))
    assert_fails(call("connect"), "permanent", "the server refuses TLS")
    assert "AUTH" in ftp.requests and not {"USER", "PASS"} & set(ftp.requests)


def test_a_stalled_handshake_ends(stack):
    listener = stack.enter_context(socket.create_server((servers.HOST, 0)))
    url = f"ftpes://anonymous@{servers.HOST}:{listener.getsockname()[1]}/"
    call = stack.enter_context(contextlib.closing(contract.Client(url, ["stall_ms=300"], {})))
    call.send("connect")
    connection = stack.enter_context(listener.accept()[0])
    connection.sendall(b"220 Hello\r\n")
    assert connection.recv(100) == b"AUTH TLS\r\n"
    connection.sendall(b"234 Go on\r\n")
    assert call.outcome().kind == "retryable"


@pytest.mark.parametrize("start", ["ftp://", "ftpes://", "webdavs://", "https://", "ftps:/"])
def test_a_password_in_an_address_is_not_shown(tmp_path, start):
    url = f"{start}ann:hush@{servers.HOST}:1/path"
    done = stagefs("mount", url, tmp_path, "-o", f"state={tmp_path}-state")
    assert done.returncode == 2 and done.stderr and "hush" not in done.stdout + done.stderr
