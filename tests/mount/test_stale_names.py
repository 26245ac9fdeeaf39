"""The kernel hears late of a name that the daemon has taken away. No change by it may get lost.

A descriptor's link in /proc stands in for such a name, since it lasts as long as a test needs it.
"""

import contextlib
import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mounts import MIB, errno_of, published, stagefs, wait_until, write

pytestmark = pytest.mark.stores("dir")


@contextlib.contextmanager
def stale_name(path, flags):
    fd = os.open(path, flags)
    try:
        yield Path(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


def errnos_of_changes(path):
    return {
        errno_of(os.utime, path),
        errno_of(os.chmod, path, 0o600),
        errno_of(os.setxattr, path, "user.note", b"1"),
        errno_of(os.removexattr, path, "system.posix_acl_access"),
        errno_of(os.truncate, path, 1),
        errno_of(path.write_bytes, b"again"),
    }


def test_the_name_of_a_lost_file_takes_no_change(faulty):
    faulty.inject("fail", "fdatasync", "/spool/")
    with open(faulty.path / "part", "wb") as file, stale_name(file.name, os.O_PATH) as name:
        file.write(b"n" * MIB)
        file.close()
        faulty.await_releases()
        faulty.heal()
        assert errnos_of_changes(name) == {errno.ESTALE}


def test_a_file_is_written_again_while_it_is_being_lost(faulty):
    faulty.inject("stall", "fdatasync", "/spool/")
    write(faulty.path, {"part": b"n" * MIB})
    wait_until(faulty.calls)
    with ThreadPoolExecutor() as pool:
        again = pool.submit(write, faulty.path, {"part": b"again"})
        with contextlib.suppress(TimeoutError):
            again.result(0.3)  # lets the open arrive; a later one must succeed too
        faulty.inject("fail", "fsync", "/spool$", 1)
        again.result()
    write(faulty.path, {"_SUCCESS": b""})
    stagefs("sync", faulty.path)
    assert published(faulty.store) == {"part": b"again", "_SUCCESS": b""}


def test_all_who_have_opened_a_file_while_it_was_being_lost_hear_of_it(faulty):
    faulty.inject("stall", "fdatasync", "/spool/")
    write(faulty.path, {"part": b"n" * MIB})
    wait_until(faulty.calls)
    with open(faulty.path / "part", "r+b", 0) as one, open(one.name, "r+b", 0) as other:
        faulty.inject("fail", "fsync", "/spool$", 1)
        # An open with O_TRUNC does the same, but no test can tell when that has begun to wait.
        assert [errno_of(file.truncate, 0) for file in (one, other)] == [errno.ESTALE] * 2
        assert [errno_of(file.write, b"again") for file in (one, other)] == [errno.EIO] * 2


@pytest.mark.parametrize("flags", [os.O_PATH, os.O_RDONLY], ids=["closed", "open"])
def test_the_name_of_a_file_that_was_replaced_outside_takes_no_write(new_mount, store, flags):
    store.put("log", b"old")
    mount = new_mount("refresh=0.1").start()
    with stale_name(mount.path / "log", flags) as name:
        store.put("log", b"theirs")
        wait_until(lambda: (mount.path / "log").stat().st_size == len(b"theirs"))
        assert errno_of(os.open, name, os.O_WRONLY | os.O_APPEND) == errno.ESTALE
        if flags == os.O_PATH:
            assert errnos_of_changes(name) == {errno.ESTALE}
        else:
            os.fchmod(int(name.name), 0o600)


def test_an_open_file_that_a_program_has_deleted_takes_changes(mount):
    write(mount.path, {"scratch": b"old"})
    with stale_name(mount.path / "scratch", os.O_RDONLY) as name:
        os.unlink(mount.path / "scratch")
        assert errnos_of_changes(name) == {0}
        assert name.read_bytes() == b"again"
