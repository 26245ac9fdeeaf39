"""Linux reports a write that the disk has lost only once, so no later flush may vouch for it."""

import errno
import os
import random

import pytest

from mounts import MIB, errno_of, published, read, stagefs, wait_until, write

pytestmark = pytest.mark.stores("dir")


def write_durably(path, data):
    with open(path, "wb", buffering=0) as file:
        file.write(data)
        os.fsync(file.fileno())


def assert_old_content_stays(faulty):
    assert stagefs("sync", faulty.path).returncode != 0
    wait_until(lambda: (faulty.path / "f").read_bytes() == b"old")
    write_durably(faulty.path / "other", b"o" * MIB)
    faulty.sync()
    assert [notice["path"] for notice in faulty.notices("lost")] == ["/f"]
    assert len(read(faulty.state / "set-aside")) == 1
    faulty.stop()
    expected = {"f": b"old", "other": b"o" * MIB}
    assert read(faulty.start().path) == published(faulty.store) == expected
    assert read(faulty.state / "spool") == {}


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(
    "action, call, key, answer",
    [
        ("wipe", "fdatasync", "/spool/", errno.EIO),
        ("full", "fdatasync", "/spool/", errno.ENOSPC),
        ("fail", "fsync", "/spool$", errno.EIO),
    ],
)
def test_a_draft_whose_flush_failed_is_never_sealed(faulty, action, call, key, answer, in_order):
    write(faulty.path, {"f": b"old"})
    faulty.sync()
    fd = os.open(faulty.path / "f", os.O_WRONLY | os.O_TRUNC)
    for offset in (0, MIB) if in_order else (MIB, 0):
        os.pwrite(fd, b"n" * MIB, offset)
    faulty.inject(action, call, key, 1)
    assert [errno_of(os.fsync, fd) for _ in range(3)] == [answer] * 3
    assert errno_of(os.pwrite, fd, b"more", 0) == answer
    assert errno_of(os.close, fd) == answer
    assert_old_content_stays(faulty)


def test_a_failed_write_behind_counts_as_a_failed_flush(faulty):
    write(faulty.path, {"f": b"old"})
    faulty.sync()
    faulty.inject("fail", "sync_file_range", "/spool/", 1)
    fd = os.open(faulty.path / "f", os.O_WRONLY | os.O_TRUNC)
    for _ in range(8):
        os.write(fd, b"n" * MIB)
    wait_until(lambda: errno_of(os.write, fd, b"n") == errno.EIO)
    assert errno_of(os.fsync, fd) == errno_of(os.close, fd) == errno.EIO
    assert_old_content_stays(faulty)


def test_a_closed_file_is_flushed_through_the_descriptor_that_wrote_it(faulty):
    faulty.inject("stall", "fdatasync", "/spool/")
    write(faulty.path, {"first": b"1" * MIB})
    wait_until(faulty.calls)
    write(faulty.path, {"f": b"n" * MIB})
    held = [os.readlink(each) for each in os.scandir(f"/proc/{faulty.daemon.pid}/fd")]
    faulty.heal()
    assert len([path for path in held if "/spool/" in path]) == 2


def test_a_log_whose_flush_failed_is_written_again(faulty):
    faulty.sync()
    faulty.inject("fail", "fdatasync", "-wal$")
    assert errno_of(write_durably, faulty.path / "f", b"1") == errno.EIO
    write(faulty.path, {"gone": b"2"})
    (faulty.path / "gone").unlink()
    assert read(faulty.path) == {"f": b"1"} and not faulty.status()["published"]
    faulty.heal()
    write_durably(faulty.path / "g", b"3")
    faulty.sync()
    assert published(faulty.store) == {"f": b"1", "g": b"3"}
    assert "written again" in faulty.said()


def test_a_log_that_has_lost_bytes_is_never_flushed_again(new_mount):
    mount = new_mount(faulty=True).start()
    write_durably(mount.path / "early", b"safe")
    mount.sync()
    mount.inject("wipe", "fdatasync", "-wal$", 1)
    answers = [errno_of(write_durably, mount.path / f"f{i}", b"1") for i in range(3)]
    assert answers[1:] == [errno.EIO] * 2 and mount.calls()
    assert (mount.path / "early").read_bytes() == b"safe" and mount.status()
    mount.kill()
    mount.heal()
    assert read(mount.start().path).get("early") == b"safe"
    assert mount.notices("damage") == []
    write_durably(mount.path / "later", b"2")


@pytest.mark.parametrize("nth", [1, 2])
def test_a_log_outlasts_a_checkpoint_whose_flush_failed(faulty, nth):
    def churn():
        files = {f"f{i}": random.randbytes(60_000) for i in range(200)}
        write(faulty.path, files)
        return files

    faulty.inject("fail", "fdatasync", "journal.db$", nth)
    wait_until(lambda: churn() and faulty.notices("damage"))
    log = faulty.state / "journal.db-wal"
    with open(log, "rb") as file:
        header = file.read(32)
    for _ in range(4):  # enough for another checkpoint
        files = churn()
    write_durably(faulty.path / "f0", files["f0"])
    faulty.stop()
    with open(log, "rb") as file:
        assert file.read(32) == header
    faulty.heal()
    assert read(faulty.start().path) == files
    faulty.stop()
    with open(log, "rb") as file:
        assert file.read(32) != header
