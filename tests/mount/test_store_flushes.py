"""A directory store may be a share, where only fsync reaches the disk."""

import os

import pytest

from mounts import published, stagefs, write

pytestmark = pytest.mark.only("dir")


def flushed(mount, store):
    paths = (call.split()[1] for call in mount.calls())
    return [os.path.relpath(path, store.root) for path in paths]


def test_each_file_and_each_changed_directory_is_flushed(held, store):
    write(held.path, {"from/moved": b"1", "emptied/gone": b"2", "untouched/f": b"3"})
    held.sync()
    held.inject("none", "fsync", str(store.root))
    write(held.path, {"new/inner/f": b"4"})
    os.rename(held.path / "from/moved", held.path / "new/moved")
    os.unlink(held.path / "emptied/gone")
    held.sync()
    seen = flushed(held, store)
    assert {".", "from", "emptied", "new", "new/inner", ".stagefs/log"} <= set(seen)
    assert "untouched" not in seen
    staged = [path for path in seen if path.startswith(".stagefs/stage/") and "record" not in path]
    assert staged and seen.index(staged[0]) < seen.index(".stagefs/log")


def test_a_file_whose_flush_failed_is_written_again(held, store):
    held.inject("fail", "fsync", "/stage/", 1)
    write(held.path, {"f": b"content"})
    held.sync()
    assert published(store) == {"f": b"content"}
    assert held.status()["bytes_sent"] == 2 * len(b"content")


def test_a_failed_flush_of_a_directory_is_not_forgotten(faulty, store):
    faulty.inject("fail", "fsync", f"{store.root}/d", 1)
    write(faulty.path, {"d/f": b"content"})
    for _ in range(2):
        done = stagefs("sync", faulty.path, "--timeout", 20)
        assert done.returncode != 0 and "mount again" in done.stderr
    faulty.kill()
    faulty.inject("none", "fsync", f"{store.root}/d")
    faulty.start().sync()
    assert published(store) == {"d/f": b"content"} and "d" in flushed(faulty, store)


def test_a_failed_flush_of_the_whole_filesystem_is_not_forgotten(root, new_mount, store, tmp_path):
    store.put("d/old", b"1")
    mount, program = new_mount(faulty=True), tmp_path / "held-to-modes"
    rights = "setpriv --bounding-set=-dac_override,-dac_read_search"
    program.write_text(f'#!/bin/sh\nexec {rights} {mount.program} "$@"\n')
    program.chmod(0o755)
    mount.program = program
    write(mount.start().hold().path, {"d/f": b"content"})
    (store.root / "d").chmod(0o300)
    mount.inject("fail", "syncfs", "*", 1)
    for _ in range(2):
        done = stagefs("sync", mount.path, "--timeout", 20)
        assert done.returncode != 0 and "mount again" in done.stderr
