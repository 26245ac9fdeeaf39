"""File handles and directory offsets, used as an NFS server uses them."""

import contextlib
import ctypes
import errno
import os
import struct

import pytest

from mounts import errno_of, wait_until, write

pytestmark = [pytest.mark.stores("dir"), pytest.mark.usefixtures("root")]
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def handle_of(path):
    handle, mount_id = ctypes.create_string_buffer(struct.pack("I", 128), 136), ctypes.c_int()
    checked(libc.name_to_handle_at(-100, os.fsencode(path), handle, ctypes.byref(mount_id), 0))
    return handle


@contextlib.contextmanager
def closing(fd):
    try:
        yield fd
    finally:
        os.close(fd)


def opened(mount, handle):
    with closing(os.open(mount.path, os.O_RDONLY)) as top:
        return closing(checked(libc.open_by_handle_at(top, handle, os.O_RDONLY)))


def content(mount, handle):
    with opened(mount, handle) as fd:
        return os.read(fd, 100)


def test_a_handle_outlives_the_daemon_and_a_rename(mount, store):
    store.put("found/file", b"found")
    write(mount.path, {"a/b/file": b"made", "gone": b"1"})
    mount.stop()
    mount.start()
    made, found, directory, gone = (
        handle_of(mount.path / name) for name in ("a/b/file", "found/file", "a/b", "gone")
    )
    os.rename(mount.path / "a", mount.path / "c")
    os.unlink(mount.path / "gone")
    write(mount.path, {"gone": b"2"})
    mount.kill()
    mount.start()
    assert [content(mount, made), content(mount, found)] == [b"made", b"found"]
    with opened(mount, directory) as fd:
        assert os.readlink(f"/proc/self/fd/{fd}") == str(mount.path / "c/b")
    assert errno_of(content, mount, gone) == errno.ESTALE


def test_a_handle_never_leads_to_the_heir_of_a_lost_number(held):
    write(held.path, {"lost": b"1"})
    handle = bytearray(handle_of(held.path / "lost").raw)
    held.kill()
    held.forget()
    held.start("takeover", "lease=1")
    write(held.path, {"other": b"2"})
    struct.pack_into("I", handle, 12, (held.path / "other").stat().st_ino)  # in case it differs
    assert errno_of(content, held, bytes(handle)) == errno.ESTALE


def test_a_follower_gives_no_handle_two_contents(mount, new_mount):
    write(mount.path, {"f": b"old"})
    mount.sync()
    follower = new_mount("ro", "refresh=0.1").start()
    handle = handle_of(follower.path / "f")
    with opened(follower, handle) as fd:
        assert os.read(fd, 100) == b"old"
        write(mount.path, {"f": b"newer"})
        mount.sync()
        wait_until(lambda: (follower.path / "f").read_bytes() == b"newer")
        assert content(follower, handle) == b"old"
    assert content(follower, handle_of(follower.path / "f")) == b"newer"


def read_piece(directory, offset):
    """Some names from that offset on, and the offset after them."""
    buffer, names, at = ctypes.create_string_buffer(2000), [], 0
    with closing(os.open(directory, os.O_RDONLY)) as fd:
        os.lseek(fd, offset, os.SEEK_SET)
        size = checked(libc.getdents64(fd, buffer, len(buffer)))
    while at < size:
        _, offset, length = struct.unpack_from("QqH", buffer, at)
        names.append(buffer[at + 19 : at + length].split(b"\0")[0].decode())
        at += length
    return names, offset


def test_a_listing_goes_on_in_a_new_open(mount):
    files = {f"{number:03}": b"" for number in range(200)}
    write(mount.path, files)
    seen, (names, offset) = [], read_piece(mount.path, 0)
    while names:
        seen += names
        names, offset = read_piece(mount.path, offset)
    assert seen == [".", "..", *files]
    assert read_piece(mount.path, 1 << 40)[0] == []
