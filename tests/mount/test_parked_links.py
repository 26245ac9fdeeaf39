"""What a new machine finds of a file with several names whose new content was parked."""

import os
import shutil

import pytest

from mounts import published, read, stagefs, wait_until, write


def take_over(mount):
    mount.kill()
    mount.heal()
    mount.forget()
    mount.start("takeover").sync()


@pytest.mark.stores("s3")
@pytest.mark.parametrize("kept, replaced", ["ab", "ba"])
def test_a_parked_link_over_another_file(faulty, store, kept, replaced):
    before = {kept: b"its own", replaced: b"another file's"}
    write(faulty.path, before)
    faulty.sync()
    faulty.inject("refuse", "put", ".stagefs/stage/")
    write(faulty.path, {kept: b"parked"})
    os.link(faulty.path / kept, faulty.path / "link")
    os.rename(faulty.path / "link", faulty.path / replaced)
    assert stagefs("sync", faulty.path).returncode == 1
    take_over(faulty)
    assert read(faulty.path) == published(store) == before


@pytest.mark.stores("dir")
def test_a_link_that_was_left_behind_catches_up(new_mount, store):
    faulty = new_mount("lease=1", faulty=True).start()
    write(faulty.path, {"a": b"old"})
    os.link(faulty.path / "a", faulty.path / "b")
    faulty.sync()
    faulty.inject("refuse", "put", ".stagefs/stage/", nth=1)
    write(faulty.path, {"a": b"new"})
    wait_until(lambda: b"new" in (store.get("a"), store.get("b")))  # sync would try again
    assert sorted(published(store).values()) == [b"new", b"old"]
    take_over(faulty)
    assert read(faulty.path) == published(store) == {"a": b"new", "b": b"new"}


@pytest.mark.stores("dir")
def test_a_journal_that_was_put_back_finishes_a_parked_link(faulty, store, tmp_path):
    write(faulty.path, {"a": b"old"})
    os.link(faulty.path / "a", faulty.path / "b")
    faulty.sync()
    faulty.kill()
    shutil.copytree(faulty.state, tmp_path / "earlier")
    faulty.start().inject("refuse", "put", ".stagefs/stage/", nth=1)
    write(faulty.path, {"a": b"new"})
    wait_until(lambda: b"new" in (store.get("a"), store.get("b")))
    faulty.kill()
    faulty.heal()
    faulty.forget()
    shutil.move(tmp_path / "earlier", faulty.state)
    faulty.start().sync()
    assert read(faulty.path) == published(store) == {"a": b"new", "b": b"new"}


@pytest.mark.stores("s3")
@pytest.mark.parametrize("linked", ["marker", "part"])
def test_a_marker_waits_where_links_are_only_recorded(new_mount, store, linked):
    writer = new_mount("links=record", faulty=True).start()
    write(writer.path, {"token": b"done", "original": b"old"})
    writer.sync()
    os.mkdir(writer.path / "job")
    if linked == "part":
        os.link(writer.path / "original", writer.path / "job/part")
    writer.sync()
    writer.inject("refuse", "put", ".stagefs/stage/")
    write(writer.path, {"job/part": b"new"})
    (os.link if linked == "marker" else os.rename)(
        writer.path / "token", writer.path / "job/_SUCCESS"
    )
    assert stagefs("sync", writer.path).returncode == 1
    follower = new_mount("ro").start()
    assert "_SUCCESS" not in os.listdir(follower.path / "job")
    assert "job/_SUCCESS" not in published(store)
    writer.heal()
    writer.sync()
    follower.stop()
    assert read(follower.start().path / "job") == {"part": b"new", "_SUCCESS": b"done"}
