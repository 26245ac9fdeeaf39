"""A state disk that is small, or that somebody else fills."""

import errno
import os
import random
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from mounts import MIB, errno_of, fill_disk, published, read, stagefs, wait_until, write

pytestmark = pytest.mark.stores("dir")
FILES = {"large": b"l" * 2 * MIB, **{f"small-{n}": bytes([n]) * 20_000 for n in range(40)}}


@pytest.fixture
def full(disk, new_mount):
    """The daemon stands still meanwhile, so that no flush takes the entries in."""
    mount = new_mount(faulty=True)
    disk(mount.state, "64M")
    os.listdir(mount.start().path)
    mount.sync()
    mount.inject("stall", "put")
    write(mount.path, {"small-0": b"holds up the publisher"})
    wait_until(mount.calls)
    write(mount.path, FILES)
    mount.await_releases()
    mount.daemon.send_signal(signal.SIGSTOP)
    fill_disk(mount.state)
    return mount


def check_the_way_out(mount):
    assert "small-39" in stagefs("log", mount.path).stdout
    assert read(mount.path) == FILES
    (mount.path / "small-0").unlink()
    mount.heal()
    mount.sync()
    assert published(mount.store) == {k: v for k, v in FILES.items() if k != "small-0"}
    assert mount.status()["published"]
    wait_until(lambda: not list(mount.state.glob("spool/[0-9]*")))


def test_the_daemon_goes_on(full):
    full.daemon.send_signal(signal.SIGCONT)
    check_the_way_out(full)


def test_a_new_mount_starts(full):
    full.kill()
    assert "small-39" in stagefs("log", full.state).stdout
    fill_disk(full.state)
    full.heal()
    check_the_way_out(full.start())


@pytest.fixture
def small_state(root, tmp_path):
    path = tmp_path / "small"
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=38m,nr_inodes=9k", "x", path], check=True)
    yield path
    subprocess.run(["umount", "-l", path], check=True)


def test_the_journal_leaves_a_small_disk_to_content(small_state, new_mount):
    """More passes through SQLite's log than the disk holds."""
    mount = new_mount()
    mount.state = small_state
    write(mount.start().path, {"large": FILES["large"]})
    for n in range(600):
        os.setxattr(mount.path / "large", "user.note", bytes([n % 256]) * 60_000)
        os.removexattr(mount.path / "large", "user.note")
    files = {**FILES, "half": b"h" * 14 * MIB}
    write(mount.path, files)
    mount.sync()
    assert published(mount.store) == files


@pytest.mark.parametrize("store_is_down", [False, True])
def test_small_files_do_not_fill_the_disk_for_good(small_state, new_mount, store, store_is_down):
    """They ride in the journal, whose file never shrinks."""
    mount = new_mount("timeout=1" if store_is_down else "timeout=30")
    mount.state = small_state
    os.listdir(mount.start().path)
    mount.sync()
    files = {str(n): bytes([n % 256]) * 60_000 for n in range(700)}
    if store_is_down:
        store.stop()
        assert errno_of(write, mount.path, files) == errno.ENOSPC
        store.start()
        mount.stop()
        mount.start("timeout=30")
    files["large"] = b"l" * 8 * MIB
    write(mount.path, files)
    mount.sync()
    assert published(store) == files


def test_a_new_mount_sets_an_interrupted_write_aside(disk, new_mount):
    mount = new_mount()
    disk(mount.state, "64M")
    file = os.open(mount.start().path / "f", os.O_WRONLY | os.O_CREAT)
    os.write(file, FILES["large"])
    mount.kill()
    errno_of(os.close, file)
    os.truncate(mount.state / "journal.db-shm", 32768)  # or SQLite frees blocks as it starts
    fill_disk(mount.state)
    assert list(read(mount.start().state / "set-aside").values()) == [FILES["large"]]


def test_the_reserve_publishes_a_long_backlog(disk, new_mount, store):
    """It is more than the largest commit, and has only empty files, so publishing frees nothing."""
    mount = new_mount()
    disk(mount.state, "128M")
    os.listdir(mount.start().path)
    mount.sync()
    store.stop()
    files = {f"{n % 20:0100}/{random.Random(n).randbytes(50).hex()}": b"" for n in range(4200)}
    write(mount.path, files)
    mount.kill()
    fill_disk(mount.state)
    store.start()
    mount.start().sync()
    assert published(store) == files
    mount.stop()
    with closing(sqlite3.connect(f"file:{mount.state}/journal.db?mode=ro", uri=True)) as journal:
        (pages,) = journal.execute("PRAGMA page_count").fetchone()
    assert pages * 2048 <= (mount.state / "journal.db").stat().st_size - MIB


def test_changes_that_go_on_after_enospc_leave_the_reserve_alone(small_state, new_mount, store):
    mount = new_mount()
    mount.state = small_state
    write(mount.start().path, {"old": b"1", "notes": b""})
    mount.sync()
    store.stop()
    for n in range(5000):
        if failure := errno_of(os.symlink, f"{n:04000}", mount.path / str(n)):
            break
    assert failure == errno.ENOSPC
    assert errno_of(os.mkdir, mount.path / "more") == errno.ENOSPC
    os.unlink(mount.path / "old")
    assert not mount.status()["published"]
    store.start()
    mount.sync()
    time.sleep(3)  # so that the write finds a publisher that has made no progress for long
    for n in range(n):
        os.unlink(mount.path / str(n))
    write(mount.path, {"large": FILES["large"] * 4})
    mount.sync()
    assert published(store) == {"notes": b"", "large": FILES["large"] * 4}


def test_reading_needs_no_disk(small_state, new_mount, store):
    """Not even an inode. There are more blocks than memory holds, and they are read backwards."""
    files = {str(n): bytes([n]) * 100 for n in range(120)} | {"large": random.randbytes(MIB) * 110}
    for name, data in files.items():
        store.put(name, data)
    mount = new_mount("timeout=5")
    mount.state = small_state
    subprocess.run(["mount", "-o", "remount,nr_inodes=40", small_state], check=True)
    mount.start().sync()
    fill_disk(mount.state)
    for n in range(40):
        errno_of((mount.state / f"filler-{n}").touch)
    with open(mount.path / "large", "rb", 0) as file:
        for start in reversed(range(0, 110 * MIB, MIB)):
            assert os.pread(file.fileno(), 100, start) == files["large"][:100]
    assert read(mount.path) == files


def test_a_lost_file_waits_for_room_and_holds_up_no_other(small_state, new_mount, store):
    store.put("f", FILES["large"])
    mount = new_mount("timeout=2")
    mount.state = small_state
    os.listdir(mount.start().path)
    mount.sync()
    store.stop()
    with open(mount.path / "f", "r+b", 0) as file:
        file.write(b"p" * 900_000)
    write(mount.path, {"other": b"1"})
    os.mkdir(mount.path / "after the seal")
    mount.kill()
    store.start()
    store.put("f", b"theirs")
    fill_disk(mount.state)
    assert "no room" in stagefs("sync", mount.start().path).stderr
    assert published(store) == {"f": b"theirs", "other": b"1"}
    (mount.state / "filler").unlink()
    assert "what is left of it" in stagefs("sync", mount.path).stderr
    assert list(read(mount.state / "set-aside").values()) == [b"p" * 900_000]


def test_a_refused_write_changes_no_earlier_byte(small_state, new_mount, store):
    mount = new_mount("timeout=1")
    mount.state = small_state
    with open(mount.start().path / "f", "wb", 0) as file:
        file.write(b"1" * 70_000)
        fill_disk(mount.state)
        assert errno_of(os.pwrite, file.fileno(), b"2" * 100_000, 0) == errno.ENOSPC
    mount.sync()
    assert published(store) == {"f": b"1" * 70_000}
