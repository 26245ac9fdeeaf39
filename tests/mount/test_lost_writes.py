"""The state disk loses a file after its close: nothing may then say that its directory is done."""

import ctypes
import errno
import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from mounts import MIB, errno_of, published, read, stagefs, wait_until, write

pytestmark = pytest.mark.stores("dir")


def lose(mount, path):
    mount.inject("fail", "fdatasync", "/spool/")
    with open(path, "wb") as file:
        file.write(b"n" * MIB)
    mount.await_releases()
    mount.heal()


@pytest.mark.parametrize("way_out", ["write", "rename", "rewrite", "delete", "rmdir"])
def test_no_marker_is_made_above_a_lost_file(faulty, way_out):
    out, part = faulty.path / "out", faulty.path / "out/day/part"
    write(faulty.path, {"out/day/other": b"1", "out/note": b"", "elsewhere/a": b"2"})
    if way_out in ("rewrite", "delete"):
        part.write_bytes(b"old")
    lose(faulty, part)
    done = stagefs("sync", faulty.path)
    assert done.returncode == 3 and "but the losses above" in done.stderr
    faulty.stop()
    faulty.start()
    assert "markers above it fail" in faulty.notices("lost")[0]["detail"]
    assert errno_of((out / "_SUCCESS").touch) == errno.EIO
    assert errno_of(os.rename, out / "note", out / "all.done") == errno.EIO
    assert errno_of(os.link, out / "note", out / "all.done") == errno.EIO
    assert errno_of(os.rename, out, faulty.path / "final") == errno.EIO
    write(faulty.path, {"out/more": b"3", "elsewhere/_SUCCESS": b""})
    if way_out == "rename":
        os.rename(out / "more", part)
    elif way_out == "delete":
        part.unlink()
    elif way_out == "rmdir":
        shutil.rmtree(part.parent)
    else:
        part.write_bytes(b"again")
    (out / "_SUCCESS").touch()
    faulty.sync()
    assert published(faulty.store) == read(faulty.path)


@pytest.mark.parametrize("closed", ["before", "after"])
def test_a_marker_that_was_open_already_is_set_aside(faulty, closed):
    with open(faulty.path / "_SUCCESS", "wb", 0) as marker:
        marker.write(b"1 file")
        faulty.inject("stall", "fdatasync", "/spool/")
        write(faulty.path, {"part": b"n" * MIB})
        wait_until(faulty.calls)
        if closed == "before":
            marker.close()
            write(faulty.path, {"later": b"1"})  # a creation waits until the marker is pending
        faulty.inject("fail", "fsync", "/spool$")
        faulty.await_releases()
    assert stagefs("sync", faulty.path).returncode != 0
    assert {notice["path"] for notice in faulty.notices("lost")} == {"/part", "/_SUCCESS"}
    assert published(faulty.store) == ({"later": b"1"} if closed == "before" else {})
    assert sorted(read(faulty.state / "set-aside").values()) == [b"1 file", b"n" * MIB]


def test_a_run_whose_output_was_lost_fails(faulty):
    write(faulty.path, {"out/old": b"1"})
    faulty.sync()
    faulty.inject("fail", "fdatasync", "/spool/")
    script = f"head -c {MIB} /dev/zero >part; rm old"
    done = stagefs("run", faulty.path / "out", "--", "sh", "-c", script)
    faulty.heal()
    assert done.returncode != 0 and "was lost" in done.stderr
    (faulty.path / "_SUCCESS").touch()
    stagefs("sync", faulty.path)
    assert published(faulty.store) == {"out/old": b"1", "_SUCCESS": b""}


def test_a_run_brings_a_marker_only_with_the_lost_file(faulty):
    write(faulty.path, {"out/old": b"1"})
    lose(faulty, faulty.path / "out/part")
    run = ["run", faulty.path / "out", "--", "sh", "-c"]
    assert "was lost" in stagefs(*run, "touch _SUCCESS").stderr
    assert read(faulty.path) == {"out/old": b"1"}
    assert stagefs(*run, "printf 2 >part; touch _SUCCESS").returncode == 0
    assert published(faulty.store) == {"out/old": b"1", "out/part": b"2", "out/_SUCCESS": b""}


def test_a_run_that_a_loss_holds_back_is_kept(faulty):
    write(faulty.path, {"out/old": b"1"})
    lose(faulty, faulty.path / "out/part")
    done = stagefs("run", faulty.path / "out", "--", "sh", "-c", "printf 2 >work; touch _SUCCESS")
    assert done.returncode == 3 and "was lost" in done.stderr
    write(faulty.path, {"out/part": b"3"})
    assert stagefs("tx", "commit", re.search("is kept in (.*?): ", done.stderr)[1]).returncode == 0
    assert read(faulty.path / "out") == {"old": b"1", "work": b"2", "part": b"3", "_SUCCESS": b""}


def test_a_run_ends_a_loss_with_its_directory_but_not_by_a_rename(faulty):
    write(faulty.path, {"out/day/old": b"1"})
    lose(faulty, faulty.path / "out/day/old")
    lose(faulty, faulty.path / "out/day/new")
    run = ["run", faulty.path / "out", "--", "sh", "-c"]
    assert "was lost" in stagefs(*run, "mv day/old final").stderr
    assert stagefs(*run, "rm -r day; touch _SUCCESS").returncode == 0


def exchange(one, other):
    assert ctypes.CDLL(None).renameat2(-100, bytes(one), -100, bytes(other), 2) == 0


@pytest.mark.parametrize("move", [os.rename, os.link, exchange, lambda a, b: exchange(b, a)])
def test_a_loss_follows_the_old_content(faulty, move):
    source, target = faulty.path / "in/part", faulty.path / "out/part"
    write(faulty.path, {"in/part": b"old", "out/part": b"other"})
    if move is os.link:
        target.unlink()
    lose(faulty, source)
    faulty.stop()
    faulty.start()
    move(source, target)
    assert errno_of((faulty.path / "out/_SUCCESS").touch) == errno.EIO
    assert errno_of(os.rename, target, faulty.path / "out/part.done") == errno.EIO
    target.write_bytes(b"again")
    (faulty.path / "_SUCCESS").touch()


def test_no_batch_moves_or_copies_a_loss(faulty):
    write(faulty.path, {"in/part": b"old", "other": b"1"})
    lose(faulty, faulty.path / "in/part")
    for op, path, to in [
        ("copy", "in", "out"),
        ("copy", "in/part", "out"),
        ("rename", "in/part", "out"),
        ("exchange", "other", "in/part"),
    ]:
        batch = json.dumps(dict(op=op, path=path, to=to))
        assert "was lost" in stagefs("apply", faulty.path, input=batch).stderr
    done = stagefs("promote", "--keep-source", faulty.path / "in", faulty.path / "out")
    assert "was lost" in done.stderr
    wait_until(lambda: read(faulty.path) == {"in/part": b"old", "other": b"1"})


def test_a_marker_of_an_earlier_run_is_not_renewed(faulty):
    marker = faulty.path / "_SUCCESS"
    marker.write_bytes(b"run 1")
    lose(faulty, faulty.path / "part")
    assert errno_of(marker.write_bytes, b"run 2") == errno.EIO
    assert errno_of(os.utime, marker) == errno.EIO
    assert marker.read_bytes() == b"run 1"


def test_lost_markers_do_not_hold_each_other_back(faulty):
    with open(faulty.path / "a.done", "wb"), open(faulty.path / "b.done", "wb"):
        with open(faulty.path / "_SUCCESS", "wb"):
            lose(faulty, faulty.path / "part")
    write(faulty.path, {"part": b"again", "a.done": b""})
    assert errno_of((faulty.path / "_SUCCESS").touch) == errno.EIO
    write(faulty.path, {"b.done": b"", "_SUCCESS": b""})
    stagefs("sync", faulty.path)
    assert set(published(faulty.store)) == {"part", "a.done", "b.done", "_SUCCESS"}


def test_a_restore_of_the_root_ends_its_losses(faulty):
    write(faulty.path, {"_SUCCESS": b"", "old": b"1"})
    assert stagefs("snapshot", "create", faulty.path, "good").returncode == 0
    lose(faulty, faulty.path / "part")
    stagefs("sync", faulty.path)
    assert stagefs("restore", faulty.path, "--at", "good").returncode == 0
    (faulty.path / "_DONE").touch()


def test_nothing_is_appended_to_bytes_that_were_lost(faulty):
    write(faulty.path, {"log": b"old"})
    with open(faulty.path / "log", "r+b", 0) as later:
        lose(faulty, faulty.path / "log")
        assert errno_of(os.pwrite, later.fileno(), b"more", MIB) == errno.EIO
    wait_until(lambda: read(faulty.path) == {"log": b"old"})


def test_a_small_file_that_cannot_be_read_holds_nothing_up(faulty):
    write(faulty.path, {"f": b"old"})
    faulty.sync()
    faulty.inject("fail", "read", "/spool/")
    write(faulty.path, {"f": b"new"})
    os.mkdir(faulty.path / "later")
    faulty.heal()
    assert stagefs("sync", faulty.path).returncode != 0
    assert published(faulty.store) == {"f": b"old"}
    assert list(read(faulty.state / "set-aside").values()) == [b"new"]


def test_one_failed_read_loses_no_small_file(faulty):
    faulty.inject("fail", "read", "/spool/", 1)
    write(faulty.path, {"f": b"new"})
    faulty.sync()
    assert faulty.calls() and published(faulty.store) == {"f": b"new"}


def test_a_slot_that_cannot_be_written_is_not_lent_again(faulty):
    faulty.inject("fail", "write", "/spool/slot-0")
    assert errno_of(write, faulty.path, {"f": b"1"}) == errno.EIO
    faulty.await_releases()
    assert not (faulty.state / "spool/slot-0").exists()


MAPPER = """import ctypes, mmap, os, sys
libc, size, fd = ctypes.CDLL(None), ctypes.c_size_t(3 << 20), os.open(sys.argv[1], os.O_RDWR)
libc.mmap.restype = ctypes.c_void_p
address = ctypes.c_void_p(libc.mmap(None, size, 3, mmap.MAP_SHARED, fd, ctypes.c_long(0)))
os.close(fd)
ctypes.memset(address, ord("n"), size.value)
sys.exit(libc.munmap(address, size))"""


def test_a_mapped_page_that_finds_no_room_is_a_lost_write(new_mount, store):
    """A program that has closed the file before it unmaps it hears of no failure."""
    mount = new_mount("cache_size=4M", "timeout=0.3", faulty=True).start()
    write(mount.path, {"part": b"o" * 3 * MIB})
    mount.sync()
    mount.inject("fail", "put")
    subprocess.run([sys.executable, "-c", MAPPER, mount.path / "part"], check=True)
    mount.heal()
    assert errno_of((mount.path / "_SUCCESS").touch) == errno.EIO
    assert stagefs("sync", mount.path).returncode != 0
    assert read(mount.path) == published(store) == {"part": b"o" * 3 * MIB}
