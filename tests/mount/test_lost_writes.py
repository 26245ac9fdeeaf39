"""The state disk loses a file after its close: nothing may then say that its directory is done."""

import errno
import os
import shutil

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
    assert stagefs("sync", faulty.path).returncode != 0
    faulty.stop()
    faulty.start()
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
