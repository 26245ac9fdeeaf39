"""A file is sealed when the kernel releases it, and in the order in which files were closed."""

import ctypes
import errno
import json
import mmap
import os
import random
import re
import resource
import signal
import socket
import sqlite3
import subprocess
import threading
import time
from pathlib import Path

import pytest

from mounts import MIB, clean_environment, errno_of, fill_disk, published, read, stagefs
from mounts import wait_until, write

pytestmark = pytest.mark.stores("dir")


def crash(mount):
    """Unlike Mount.kill, it does not wait for seals."""
    mount.daemon.kill()
    mount.daemon.wait()
    mount.kill()


def set_aside(mount, op="set-aside"):
    found = {
        each["path"]: re.search(r"/\S+/set-aside/\S+", each["detail"]) for each in mount.notices(op)
    }
    return {path: Path(match[0]).read_bytes() for path, match in found.items() if match}


def history(mount):
    mount.await_releases()
    events = map(json.loads, stagefs("log", mount.path, "--json").stdout.splitlines())
    return [(event["op"], event["path"]) for event in events]


def in_thread(call, *arguments):
    thread = threading.Thread(target=call, args=arguments)
    thread.start()
    return thread


def test_a_daemon_that_sees_no_process_keeps_the_old_content(root, mount):
    write(mount.path, {"dump": b"good"})
    mount.stop()
    unshare = ["unshare", "--pid", "--fork", "--kill-child"]
    command = [*unshare, mount.program, *mount.arguments(), "-f"]
    mount.daemon = subprocess.Popen(command, env=clean_environment())
    wait_until(mount.is_mounted)
    with open(mount.path / "dump", "wb", 0) as output:
        subprocess.run(["echo", "half"], stdout=output, check=True)
        mount.await_releases()
        mount.daemon.kill()
        wait_until(lambda: errno_of(os.statvfs, mount.path))
        errno_of(output.close)
    mount.kill()
    assert read(mount.start().path) == {"dump": b"good"}


def test_a_writer_with_many_descriptors_has_not_finished(mount):
    write(mount.path, {"dump": b"good"})
    others = [os.open(os.devnull, os.O_RDONLY) for _ in range(600)]
    fd = os.open(mount.path / "dump", os.O_WRONLY | os.O_TRUNC)
    os.write(fd, b"half")
    os.close(os.dup(fd))
    mount.sync()
    assert (published(mount.store), mount.status()["writing"]) == ({"dump": b"good"}, 1)
    for each in (fd, *others):
        os.close(each)
    mount.sync()
    assert (published(mount.store), mount.status()["writing"]) == ({"dump": b"half"}, 0)


def test_a_descriptor_that_is_handed_on_keeps_the_file_open(mount):
    write(mount.path, {"dump": b"good"})
    sender, receiver = socket.socketpair()
    with sender, receiver:
        with open(mount.path / "dump", "wb", 0) as output:
            output.write(b"first ")
            socket.send_fds(sender, [b"."], [output.fileno()])
        write(mount.path, {"report": b"done"})  # no process has the file now
        mount.sync()
        assert published(mount.store) == {"dump": b"good", "report": b"done"}
        (fd,) = socket.recv_fds(receiver, 1, 1)[1]
    os.write(fd, b"second")
    os.close(fd)
    mount.sync()
    assert mount.store.get("dump") == b"first second"
    assert history(mount).count(("write", "/dump")) == 2


def test_status_counts_files_with_unsealed_bytes(mount):
    write(mount.path, {"old": b"1", "idle": b"1"})
    with open(mount.path / "new", "wb", 0), open(mount.path / "idle", "r+b"):
        with open(mount.path / "old", "ab", 0) as old:
            old.write(b"2")
            assert mount.status()["writing"] == 2
            assert "writing    2 " in stagefs("status", mount.path).stdout
            os.fsync(old.fileno())
            assert mount.status()["writing"] == 1
    assert mount.status()["writing"] == 0


@pytest.mark.concurrent
def test_no_change_overtakes_a_close_while_reads_wait_for_the_store(new_mount):
    mount = new_mount("timeout=120", faulty=True)
    write(mount.start().path, {f"cold/{i}": bytes(MIB) for i in range(100)})
    mount.sync()
    os.listdir(mount.cold("takeover").path / "cold")
    mount.inject("stall", "get", "cold/")
    readers = [in_thread((mount.path / f"cold/{i}").read_bytes) for i in range(100)]
    wait_until(mount.fault_log.read_text)
    for i in range(200):
        write(mount.path, {f"data{i}": bytes(100_000 if i % 10 == 0 else 10)})
        os.mkdir(mount.path / f"done{i}")
    mount.heal()
    for reader in readers:
        reader.join()
    steps = [path for op, path in history(mount) if op in ("write", "mkdir") and path[1] == "d"]
    assert steps == [f"/{name}{i}" for i in range(200) for name in ("data", "done")]


@pytest.mark.concurrent
def test_no_change_overtakes_a_close_whose_own_read_ahead_waits(new_mount):
    mount = new_mount("timeout=120", faulty=True)
    write(mount.start().path, {"table": bytes(8 * MIB)})
    mount.sync()
    fd = os.open(mount.cold("takeover").path / "table", os.O_RDWR)
    os.pwrite(fd, b"x" * 4096, 0)
    mount.inject("stall", "get", "table")
    os.posix_fadvise(fd, 4 * MIB, MIB, os.POSIX_FADV_WILLNEED)
    wait_until(mount.fault_log.read_text)
    writer = in_thread(lambda: (os.close(fd), os.mkdir(mount.path / "done")))
    writer.join(1)  # time enough to get it wrong
    mount.heal()
    writer.join()
    assert history(mount)[-2:] == [("write", "/table"), ("mkdir", "/done")]


def test_no_change_overtakes_a_release_that_waits_for_a_lock(new_mount, monkeypatch):
    monkeypatch.setenv("SLOW_LOCKS", "1")
    mount = new_mount(faulty=True).start()
    for i in range(40):
        write(mount.path, {f"data{i}": b"1"})
        os.mkdir(mount.path / f"done{i}")
    steps = [path for op, path in history(mount) if op in ("write", "mkdir")]
    assert steps == [f"/{name}{i}" for i in range(40) for name in ("data", "done")]


@pytest.fixture
def pending(faulty):
    """Three files are closed, and the disk has not taken the first yet."""
    write(faulty.path, {"large": b"old", "small": b"old"})
    faulty.sync()
    files = {"large": random.randbytes(3 * MIB), "small": b"new", "fresh": random.randbytes(MIB)}
    faulty.inject("stall", "fsync", "spool")
    write(faulty.path, files)
    os.close(os.open(faulty.path / "last", os.O_CREAT))  # a creation waits until they are noted
    yield files
    faulty.heal()


def test_a_file_that_waits_for_the_disk_shows_its_new_content(faulty, pending):
    assert read(faulty.path) == {**pending, "last": b""}
    mover = in_thread(os.rename, faulty.path / "fresh", faulty.path / "moved")
    mover.join(0.5)
    assert mover.is_alive()
    faulty.heal()
    mover.join()
    assert history(faulty)[-1] == ("rename", "/fresh")


def test_a_closed_file_survives_a_kill_before_its_flush(faulty, pending):
    crash(faulty)
    faulty.heal()
    assert read(faulty.start().path).items() >= pending.items()
    assert set_aside(faulty) == {}
    faulty.sync()
    assert published(faulty.store).items() >= pending.items()


def test_bytes_that_did_not_arrive_take_later_closes_along(faulty, pending):
    crash(faulty)
    faulty.heal()
    (torn,) = (each for each in (faulty.state / "spool").iterdir() if each.stat().st_size > MIB)
    os.truncate(torn, 2 * MIB)
    assert read(faulty.start().path) == {"large": b"old", "small": b"old"}
    pending["large"] = pending["large"][: 2 * MIB]
    assert set_aside(faulty) == {f"/{name}": data for name, data in pending.items()}


def test_a_flush_that_fails_after_the_close_fails_the_next_sync(faulty):
    write(faulty.path, {"f": b"old"})
    faulty.sync()
    faulty.inject("fail", "fsync", "spool")
    write(faulty.path, {"f": b"n" * MIB})
    done = stagefs("sync", faulty.path)
    faulty.heal()
    assert done.returncode != 0 and "/f" in done.stdout + done.stderr
    assert published(faulty.store) == {"f": b"old"}
    wait_until(lambda: read(faulty.path) == {"f": b"old"})
    assert set_aside(faulty, "lost") == {"/f": b"n" * MIB}


def fsync_by_name(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())


@pytest.mark.parametrize("then", ["fsync", "rename", "link", "rewrite"])
def test_a_flush_that_fails_after_the_close_fails_what_relies_on_it(faulty, then):
    path, target = faulty.path / "f", faulty.path / "target"
    write(faulty.path, {"f": b"old"})
    faulty.inject("fail", "fsync", "spool")
    write(faulty.path, {"f": b"n" * MIB})
    faulty.await_releases()
    faulty.heal()
    if then == "rewrite":
        write(faulty.path, {"f": b"again"})
    elif then == "fsync":
        assert errno_of(fsync_by_name, path) == errno.EIO
    else:
        assert errno_of(getattr(os, then), path, target) == errno.EIO
    fsync_by_name(path)  # it is told once
    wait_until(lambda: read(faulty.path) == {"f": b"again" if then == "rewrite" else b"old"})


def test_a_closed_file_outlasts_a_lack_of_descriptors(faulty):
    with open(faulty.path / "second", "wb", 0) as second:
        os.pwrite(second.fileno(), b"2" * MIB, 1)
        os.close(os.dup(second.fileno()))  # flushes it, so that its seal keeps no descriptor
        faulty.inject("stall", "fsync", "spool")
        write(faulty.path, {"first": b"1" * MIB})
        wait_until(faulty.calls)
    os.close(os.open(faulty.path / "last", os.O_CREAT))
    limits = resource.prlimit(faulty.daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(faulty.daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    faulty.heal()
    faulty.await_releases()
    resource.prlimit(faulty.daemon.pid, resource.RLIMIT_NOFILE, limits)
    faulty.sync()
    assert faulty.store.get("second") == b"\0" + b"2" * MIB


@pytest.fixture
def full(disk, new_mount):
    """A file is closed while the log has no reserve, and a reader keeps it from starting afresh."""
    mount = new_mount()
    disk(mount.state, "64M")
    mount.start().sync()
    reader = sqlite3.connect(f"file:{mount.state}/journal.db?mode=ro", uri=True)
    reader.executescript("BEGIN; SELECT count(*) FROM events")
    with open(mount.path / "f", "wb", 0) as file:
        file.write(b"k" * 60_000)
        fill_disk(mount.state)
        log = mount.state / "journal.db-wal"
        os.truncate(log, log.stat().st_size)
        fill_disk(mount.state)
    assert errno_of(os.mkdir, mount.path / "later") == errno.ENOSPC
    yield mount
    reader.close()


def test_an_unmount_fails_if_a_closed_file_is_not_sealed(full):
    mount = full
    done = stagefs("unmount", mount.path, "--timeout", 5)
    assert done.returncode != 0 and "waits to be sealed" in done.stderr
    assert mount.daemon.wait(60) == 1
    (mount.state / "filler").unlink()
    assert list(set_aside(mount.start()).values()) == [b"k" * 60_000]


def test_a_seal_waits_for_room_on_the_disk(full):
    mount = full
    assert read(mount.path) == {"f": b"k" * 60_000}
    assert stagefs("sync", mount.path).returncode == 75
    status = mount.status()
    assert not status["published"] and "full" in status["problem"]
    (mount.state / "filler").unlink()
    mount.sync()
    assert published(mount.store) == {"f": b"k" * 60_000}


def test_a_file_that_is_opened_and_deleted_before_its_seal_stays_readable(full):
    with open(full.path / "f", "rb", 0) as file:
        os.truncate(full.state / "filler", (full.state / "filler").stat().st_size - 56 * 1024)
        os.unlink(full.path / "f")
        (full.state / "filler").unlink()
        full.sync()
        assert file.read() == b"k" * 60_000


def test_an_unmount_that_drops_the_release_still_seals(mount):
    with open(mount.path / "f", "w+b", 0) as file:
        file.write(b"closed")
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    # The mapping has a descriptor of its own, and needs no answer to end once that is closed.
    (own,) = (n for n in os.listdir("/proc/self/fd") if is_on(mount, f"/proc/self/fd/{n}"))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), int(own))
    mount.daemon.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, mount.daemon.pid, os.WSTOPPED)
    mapping.close()
    subprocess.run(["fusermount3", "-u", mount.path], check=True, timeout=60)
    mount.daemon.send_signal(signal.SIGCONT)
    assert mount.daemon.wait(60) == 0
    assert published(mount.store) == {"f": b"closed"}


def is_on(mount, link):
    return os.path.islink(link) and os.readlink(link).startswith(str(mount.path))


@pytest.mark.parametrize("how", ["-f", "-fl", "signal"])
def test_a_forced_end_seals_no_open_file(root, mount, how):
    write(mount.path, {"dump": b"good"})
    fd = os.open(mount.path / "dump", os.O_WRONLY | os.O_TRUNC)
    os.write(fd, b"half")
    os.close(os.dup(fd))
    write(mount.path, {"closed": b"whole"})
    if how == "signal":
        mount.daemon.terminate()
    else:
        mount.await_releases()
        subprocess.run(["umount", "-i", how, mount.path], capture_output=True)
    mount.daemon.wait(60)
    errno_of(os.close, fd)
    mount.kill()
    assert read(mount.start().path) == {"dump": b"good", "closed": b"whole"}
    assert set_aside(mount) == {"/dump": b"half"}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_a_daemon_whose_new_file_is_being_read(root, new_mount, monkeypatch, how):
    """A write to a new file waits for the pages that it makes stale, and so for their reads."""

    def repeat(call, fd):
        while not errno_of(call, fd):
            pass
        errno_of(os.close, fd)

    def read_anew(fd):
        time.sleep(0.003 if how == signal.SIGTERM else 0)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.pread(fd, 4096, 0)

    monkeypatch.setenv("SLOW_LOCKS", "1")
    mount = new_mount(faulty=True)
    for attempt in range(10):
        path = mount.start().path / f"f{attempt}"
        writer = os.open(path, os.O_WRONLY | os.O_CREAT)
        os.write(writer, bytes(4096))
        threads = [
            in_thread(repeat, read_anew, os.open(path, os.O_RDONLY)),
            in_thread(repeat, lambda fd: os.pwrite(fd, bytes(4096), 0), writer),
        ]
        time.sleep(0.03)
        mount.daemon.send_signal(how)
        try:
            assert how == signal.SIGKILL or mount.daemon.wait(30) == 0
        finally:
            ctypes.CDLL(None).umount2(bytes(mount.path), 1)  # by force; a child would hang
        mount.daemon.wait(30)  # after SIGKILL, only that may have ended it
        for thread in threads:
            thread.join()
        mount.kill()
