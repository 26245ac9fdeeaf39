"""A state disk that is small, or that somebody else fills while the redo log has entries."""

import errno
import os
import signal
import subprocess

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
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=38m", "none", path], check=True)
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
