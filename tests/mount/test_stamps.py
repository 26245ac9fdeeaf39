"""Outside writes that come at the worst moment: within a stamp's tick, or between look and act."""

import contextlib
import errno
import os
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from urllib.parse import urlsplit

import pytest

import servers
from mounts import MIB, errno_of, hidden, published, read, stagefs, wait_until, write
from test_ftps import Listener
from test_other_writers import shows
from test_store_faults import reseal


def put_at(store, key, data, second):
    store.put(key, data)
    os.utime(store.root / key, (second, second))


def put_unnoticed(store, key, data):
    put_at(store, key, data, (store.root / key).stat().st_mtime)


def downloads(mount, prefix):
    return [call.split()[1] for call in mount.calls() if call.startswith(f"get {prefix}")]


def conflicts(store):
    found = published(store).items()
    return {key.partition(".conflict-")[0]: data for key, data in found if ".conflict-" in key}


@pytest.mark.stores("dir", "ftp", "sftp", "webdav")
def test_what_the_mount_publishes_has_a_proven_stamp(new_mount, store):
    mount = new_mount("refresh=0", faulty=True).start()
    write(mount.path, dict.fromkeys(["f-edited", "f-touched", "f-alone", "f-old"], b"first"))
    os.utime(mount.path / "f-old", (10**9, 10**9))
    mount.sync()
    os.utime(mount.path / "f-touched")
    mount.sync()
    mount.inject("none", "get")
    theirs = dict.fromkeys(["f-edited", "f-touched"], b"their")
    for key, data in theirs.items():
        store.put(key, data)
    wait_until(lambda: shows(mount, theirs | {"f-alone": b"first", "f-old": b"first"}))
    assert set(downloads(mount, "f-")) == set(theirs)


@pytest.mark.stores("dir")
def test_a_server_that_is_behind_gets_no_time_of_its_future(new_mount, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "WEST5")
    with contextlib.closing(servers.Vsftpd(tmp_path / "server", use_localtime="YES")) as server:
        mount = new_mount(on=server).start()
        write(mount.path, {"f": b"first"})
        mount.stop()
        assert (server.root / "f").stat().st_mtime < time.time()
        assert not any(b' ?"' in server.get(key) for key in hidden(server, "log"))


@pytest.mark.only("ftp")
def test_an_unproven_stamp_is_settled_by_the_hash(new_mount, store):
    mount = new_mount("refresh=0", faulty=True).start()
    names = [f"box/{name}" for name in ("replaced", "deleted", "moved", "seen", "same")]
    write(mount.path, {"box/other": b""})
    mount.sync()
    second = int(time.time()) + 2
    for name in names:
        put_at(store, name, b"first", second)
    assert read(mount.path) == dict.fromkeys(names, b"first") | {"box/other": b""}
    mount.stop()
    mount.forget()
    for name in names[:-1]:
        put_unnoticed(store, name, b"their")
    time.sleep(max(second + 3.2 - time.time(), 0))

    follower = new_mount("ro").start()
    wait_until(lambda: errno_of((follower.path / "box/seen").read_bytes) == 0)
    assert (follower.path / "box/seen").read_bytes() == b"their"

    mount.inject("refuse", "list", "box")  # so that the steps must notice by themselves
    mount.start()
    write(mount.path, {"box/replaced": b"ours"})
    os.unlink(mount.path / "box/deleted")
    os.rename(mount.path / "box/moved", mount.path / "target")
    mount.inject("none", "get")
    assert stagefs("sync", mount.path).returncode == 3
    assert conflicts(store) == {"box/replaced": b"their"}
    assert store.get("box/deleted") == store.get("box/moved") == b"their"
    assert store.get("target") is None

    wait_until(lambda: errno_of((mount.path / "box/seen").read_bytes) == 0)
    assert (mount.path / "box/seen").read_bytes() == b"their"
    wait_until(lambda: "box/same" in downloads(mount, "box/"))
    mount.cold().inject("none", "get")
    os.listdir(mount.path / "box")
    assert "box/same" not in downloads(mount, "box/")
    assert stagefs("verify", mount.path).returncode == 0
    put_at(store, "box/same", b"r0tt3", second)
    assert errno_of((mount.path / "box/same").read_bytes) == errno.EIO


@pytest.mark.only("ftp")
def test_a_found_file_that_nobody_has_read_is_watched_too(new_mount, store):
    mount = new_mount("refresh=0").start()
    mount.sync()
    second = int(time.time()) + 1
    put_at(store, "tick", b"first", second)
    minute = second // 60 * 60
    put_at(store, "minute", b"first", minute)
    before = {name: (mount.path / name).stat().st_ino for name in ("tick", "minute")}
    mount.sync()
    assert stagefs("verify", mount.path).returncode == 0
    put_unnoticed(store, "tick", b"their")
    put_at(store, "minute", b"their", minute + 1)
    wait_until(lambda: all((mount.path / n).stat().st_ino != ino for n, ino in before.items()))
    assert read(mount.path) == {"tick": b"their", "minute": b"their"}


class WithoutMdtm(socketserver.StreamRequestHandler):
    """Relays FTP commands, and turns MDTM into one that the server does not know."""

    def handle(self):
        with socket.create_connection(self.server.real) as real, contextlib.suppress(OSError):
            threading.Thread(target=self.pass_replies, args=[real], daemon=True).start()
            for line in self.rfile:
                real.sendall(line.replace(b"MDTM ", b"XXXX "))
            real.shutdown(socket.SHUT_RDWR)

    def pass_replies(self, real):
        with contextlib.suppress(OSError):
            while data := real.recv(MIB):
                self.request.sendall(data)


@pytest.fixture
def url_without_times(store):
    with Listener((servers.HOST, 0), WithoutMdtm) as relay:
        port = urlsplit(store.url).port
        relay.real = servers.HOST, port
        threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
        yield store.url.replace(f":{port}", f":{relay.server_address[1]}")
        relay.shutdown()


@pytest.mark.only("ftp")
def test_a_server_that_tells_no_times(url_without_times, new_mount, store):
    mount = new_mount()
    mount.url = url_without_times
    names = "replaced", "deleted", "read"
    write(mount.start().path, dict.fromkeys(names, b"first"))
    mount.cold()
    for name in names:
        store.put(name, b"their")
    write(mount.path, {"replaced": b"ours"})
    os.unlink(mount.path / "deleted")
    assert stagefs("sync", mount.path).returncode == 3
    assert conflicts(store) == {"replaced": b"their"} and store.get("deleted") == b"their"
    wait_until(lambda: errno_of((mount.path / "read").read_bytes) == 0)
    assert (mount.path / "read").read_bytes() == b"their"


def as_the_first_release_left_it(store):
    key = hidden(store, "log")[-1]
    old, note = store.get(key), hidden(store, "done")[-1]
    new = reseal(old.replace(b'"marks_stamps":true,', b""))
    before, after = (sha256(text[: text.rindex(b'{"end"')]).hexdigest() for text in (old, new))
    assert before != after
    store.put(key, new)
    text = reseal(store.get(note).replace(before.encode(), after.encode()))
    store.delete(note)
    store.put(note.replace(before[:16], after[:16]), text)


@pytest.mark.only("ftp")
def test_the_first_release_left_unproven_stamps(new_mount, store):
    mount = new_mount("refresh=0", faulty=True).start()
    write(mount.path, {"f-new": b"first", "f-old": b"first"})
    os.utime(mount.path / "f-old", (10**9, 10**9))
    os.utime(mount.path / "f-new", (time.time() + 1,) * 2)
    mount.stop()
    mount.forget()
    as_the_first_release_left_it(store)
    put_unnoticed(store, "f-new", b"their")
    mount.inject("none", "get")
    mount.start().sync()
    os.listdir(mount.path)
    wait_until(lambda: "outside-write" in stagefs("log", mount.path).stdout)
    assert (mount.path / "f-new").read_bytes() == b"their"
    assert "f-old" not in downloads(mount, "f-")


def rewrite_in_place(store, key, data):
    with open(store.root / key, "r+b") as file:
        file.write(data)


@pytest.mark.concurrent
@pytest.mark.stores("dir", "ftp", "sftp", "webdav")
def test_bytes_without_checksums_wait_for_a_look_after_them(new_mount, store):
    sizes = {"f-small": 10, "f-large": 12 * MIB}
    for name, size in sizes.items():
        put_at(store, name, b"o" * size, 10**9)
    mount = new_mount(faulty=True).start()
    os.listdir(mount.path)
    mount.sync()
    with ThreadPoolExecutor() as pool:
        for name, size in sizes.items():
            with open(mount.path / name, "rb", buffering=0) as file:
                assert size < MIB or file.read(10) == b"o" * 10
                mount.inject("stall", "stat", name)
                try:
                    failure = pool.submit(errno_of, file.read)
                    wait_until(lambda: mount.calls() or failure.done())
                    rewrite_in_place(store, name, b"n" * size)
                finally:
                    mount.heal()
                assert failure.result() in (errno.ESTALE, errno.EIO)
    wait_until(lambda: shows(mount, {name: b"n" * size for name, size in sizes.items()}))


@pytest.mark.only("sftp")
def test_a_large_file_is_not_read_within_its_tick(new_mount, store):
    mount = new_mount("refresh=0").start()
    mount.sync()
    second = int(time.time())
    put_at(store, "f", b"o" * 2 * MIB, second)
    with open(mount.path / "f", "rb", buffering=0) as file:
        assert file.read(1) == b"o"
    assert time.time() >= second + 1


@pytest.mark.only("sftp")
def test_a_follower_waits_for_the_tick_of_a_clock_that_it_cannot_read(new_mount, store):
    new_mount().start().stop()
    follower = new_mount("ro", "refresh=0").start()
    put_at(store, "f", b"o" * 2 * MIB, int(time.time()) - 3600 | 1)
    began = time.time()
    with open(follower.path / "f", "rb", buffering=0) as file:
        assert file.read(1) == b"o"
    assert time.time() >= began + 1


@pytest.mark.stores("dir")
def test_an_outside_write_is_not_taken_for_a_touch(new_mount, store):
    put_at(store, "f", b"o" * 2 * MIB, 10**9)
    mount = new_mount().start()
    before = (mount.path / "f").stat().st_ino
    mount.sync()
    rewrite_in_place(store, "f", b"n" * 2 * MIB)
    os.utime(mount.path / "f")
    mount.sync()
    with contextlib.suppress(OSError), open(mount.path / "f", "rb") as file:
        assert os.fstat(file.fileno()).st_ino != before or file.read(1) != b"n"
    wait_until(lambda: shows(mount, {"f": b"n" * 2 * MIB}))


def act_in_the_window(mount, store, name, action):
    """Writes the name from outside after the look at it, and before the rename."""
    mount.inject("stall", "rename", name)
    action()
    wait_until(mount.calls)
    store.put(name, b"theirs")


@pytest.mark.stores("dir", "ftp", "sftp", "webdav")
def test_a_write_between_look_and_rename_is_kept(new_mount, store, kind):
    mount = new_mount(faulty=True).start()
    write(mount.path, {"deleted": b"1", "replaced": b"1"})
    mount.sync()
    actions = {"deleted": lambda: os.unlink(mount.path / "deleted")}
    if kind != "ftp":  # its rename overwrites, and nothing else keeps the old file
        actions["replaced"] = lambda: write(mount.path, {"replaced": b"ours"})
        actions["created"] = lambda: write(mount.path, {"created": b"ours"})
    for name, action in actions.items():
        act_in_the_window(mount, store, name, action)
        mount.heal()
        assert stagefs("sync", mount.path).returncode == 3
        assert store.get(name) == (None if name == "deleted" else b"ours")
    assert conflicts(store) == dict.fromkeys(actions, b"theirs")
    assert hidden(store, "stage") == []


@pytest.mark.stores("dir")
def test_a_write_just_before_a_move_to_the_attic_is_kept(new_mount, store):
    mount = new_mount("keep=1d", faulty=True).start()
    write(mount.path, {"doomed": b"1", "first in the attic": b"2"})
    mount.sync()
    os.unlink(mount.path / "first in the attic")
    mount.sync()
    act_in_the_window(mount, store, "doomed", lambda: os.unlink(mount.path / "doomed"))
    mount.heal()
    assert stagefs("sync", mount.path).returncode == 3
    assert conflicts(store) == {"doomed": b"theirs"}


@pytest.mark.stores("dir")
@pytest.mark.parametrize("takeover", [False, True])
@pytest.mark.parametrize("ours", [None, b"ours"])
def test_what_was_displaced_is_examined_after_a_crash(new_mount, store, takeover, ours):
    mount = new_mount("lease=1", faulty=True).start()
    write(mount.path, {"doc": b"1"})
    mount.sync()
    doc = mount.path / "doc"
    act_in_the_window(mount, store, "doc", lambda: doc.write_bytes(ours) if ours else doc.unlink())
    mount.inject("stall", "stat", "-trash/")
    wait_until(mount.calls)
    mount.kill()
    mount.heal()
    if takeover:
        mount.forget()
    stagefs("sync", mount.start(*["takeover"] * takeover).path)
    assert conflicts(store) == {"doc": b"theirs"} and store.get("doc") == ours
