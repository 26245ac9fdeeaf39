"""FTP servers beyond the usual three, and those three when they are set up otherwise."""

import contextlib
import os
import random
import re
import socket

import pytest

import servers
import test_store_contract as contract
from ftp_relay import Relay
from mounts import MIB, Mount, published, read, stagefs, write
from servers_ftp import Pyftpdlib, RcloneFtp
from test_store_contract import assert_fails, check_contract

client = contract.client


@pytest.fixture
def relay_to(serve, stack):
    return lambda kind, **settings: stack.enter_context(
        contextlib.closing(Relay(serve(kind, **settings)))
    )


@pytest.fixture
def mount_of(stack, tmp_path):
    return lambda store, *options: stack.enter_context(
        contextlib.closing(Mount(store, tmp_path / "m", *options))
    )


@pytest.mark.parametrize("kind", [RcloneFtp, Pyftpdlib])
def test_contract(serve, kind):
    check_contract(serve(kind))


@pytest.mark.parametrize("kind", [RcloneFtp, servers.Proftpd])
def test_large_files_where_appending_fails(serve, mount_of, kind):
    """rclone replaces the file and reports success, and ProFTPD refuses with "451 try again"."""
    server = serve(kind, **({} if kind is RcloneFtp else {"AllowStoreRestart": "off"}))
    files = {"found": random.randbytes(2 * MIB), "large": random.randbytes(9 * MIB)}
    server.put("found", files["found"])
    mount = mount_of(server, "cache_size=4M").start()
    with open(mount.path / "found", "rb") as file:
        assert os.pread(file.fileno(), 9, MIB + 1) == files["found"][MIB + 1 :][:9]
    write(mount.path, {"large": files["large"]})
    mount.sync()
    assert published(server) == files == read(mount.cold().path)


def test_rclone_is_not_trusted_to_keep_two_writers_apart(serve):
    server = serve(RcloneFtp)
    done = stagefs("doctor", server.url, "-o", ",".join(server.options))
    assert done.returncode == 0 and "each is announced first" in done.stdout, done.stdout
    assert not re.search(r"\bcan .*appends", done.stdout)


def test_a_failure_of_rclone_is_no_absence(relay_to, client):
    relay = relay_to(RcloneFtp)
    relay.real.put("file", b"1")
    call = client(relay.store)
    assert call("stat missing").kind == "absent"
    failures = {b"SIZE": b"450 path not found", b"MLSD": b"550 connection reset by peer"}
    relay.command = lambda session, line: failures.get(session.verb, line)
    assert call("stat file").kind == "retryable"
    del failures[b"MLSD"]
    assert call("stat file").kind == "retryable"


def test_two_replies_to_stat_shift_no_later_one(relay_to, client):
    """rclone is asked only where it does not show its MLSD."""
    relay = relay_to(RcloneFtp)
    relay.reply = lambda session, line: line.replace(b" MLSD", b" NONE")
    relay.real.put("d/file", b"content")
    call = client(relay.store)
    assert call("get d/file 2 -1").text == "ntent" and call("stat d/missing").kind == "absent"
    assert b"STAT" in relay.sessions[0].lines


def test_a_server_that_refuses_dot_names_is_named(serve):
    server = serve(servers.Vsftpd, deny_file="{.stagefs*}")
    done = stagefs("doctor", server.url, "-o", ",".join(server.options))
    assert done.returncode == 1 and ".stagefs" in done.stdout and "rights" in done.stdout


def test_the_address_in_a_reply_to_pasv_is_ignored(relay_to, client):
    """A server behind NAT tells one that leads nowhere."""
    relay = relay_to(servers.Vsftpd)
    relay.command = lambda session, line: b"500 Unknown" if line == b"EPSV" else line
    relay.reply = lambda session, line: line.replace(b"(127,0,0,1,", b"(127,0,0,2,")
    assert client(relay.store)("put file 1").kind == "ok" and b"PASV" in relay.sessions[-1].lines


def test_an_upload_that_ends_early_gets_no_name(relay_to, mount_of, monkeypatch):
    """The server says 226 all the same."""

    def copy(session, source, target):
        data = b"".join(iter(lambda: source.recv(1 << 16), b""))
        target.sendall(data[: cuts.pop()] if cuts and data == content else data)
        target.shutdown(socket.SHUT_WR)

    relay, content, cuts = relay_to(servers.Vsftpd), random.randbytes(300000), [1000]
    monkeypatch.setattr(relay.RequestHandlerClass, "copy", copy)
    mount = mount_of(relay.store).start()
    write(mount.path, {"file": content})
    mount.sync()
    assert not cuts and published(relay.real) == {"file": content}


def test_rclone_takes_no_directory_for_new_that_is_there(serve, client):
    server = serve(RcloneFtp)
    server.put("d/file", b"1")
    call = client(server)
    assert [call("mkdir d").kind, call("mkdir d").kind] == ["conflict"] * 2
    assert call("list d/file").kind == "absent"


def test_a_missing_root_is_no_absence(serve, client):
    server = serve(Pyftpdlib)
    call = client(server, url=server.url + "-typo")
    assert_fails(call("connect"), "permanent", "correct the path")
    assert call("stat file").kind == call("list").kind == "permanent"
