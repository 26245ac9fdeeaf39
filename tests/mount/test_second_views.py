"""promote and remove never take a file for its own copy."""

import os
import signal
import subprocess

import pytest

from mounts import published, read, stagefs, write
from test_transactions import expect, expect_applied, on_dir
from views import BIND, PLAIN_SHARE, READ_ONLY, SHARE, cached_view, view

FILES = {"d/f": b"1", "d/sub/f": b"1", "d/sub/sub/f": b"1"}


def filled(mount):
    write(mount.path, FILES)
    mount.sync()
    return mount.path


def refuses_each_overlap(source, target):
    """Both show the directory d."""
    for words in (
        ["promote", source / "f", target / "f"],
        ["remove", source / "f", "--after", target / "f"],
        ["promote", source / "sub", target / "sub"],
        ["remove", source / "sub", "--after", target / "sub"],
        ["promote", source / "sub", target, "--replace"],
        ["promote", source / "sub", target, "--replace", "--keep-source"],
        ["promote", source / "sub", target / "sub/sub/new"],
        ["promote", source / "sub/f", target / "sub", "--replace"],
        ["promote", source / "f", target / "new", "--after", target / "f"],
    ):
        expect(2, "failed", *words, "--timeout", 30)


@pytest.mark.stores("dir", "ftp", "sftp", "webdav")
@pytest.mark.parametrize("command", [BIND, SHARE], ids=["bind", "share"])
def test_a_view_of_the_store(root, mount, store, tmp_path, command):
    top = filled(mount)
    with view(command, store.root / "d", tmp_path / "view") as other:
        refuses_each_overlap(other, top / "d")
        assert published(store) == read(top) == FILES
        expect(0, "done", "remove", other / "sub/f", "--after", top / "d/f")
        expect(0, "done", "promote", other / "f", top / "d/F")
    assert published(store) == {"d/F": b"1", "d/sub/sub/f": b"1"}


@pytest.mark.only("s3")
def test_a_view_of_the_bucket_that_holds_writes_back(mount, store, tmp_path):
    top = filled(mount)
    with cached_view(store, tmp_path / "view") as other:
        refuses_each_overlap(other / "d", top / "d")
        assert published(store) == FILES
        expect(0, "done", "remove", other / "d/sub/f", "--after", top / "d/f")
        expect(0, "done", "promote", other / "d/sub", top / "e")
    assert published(store) == {"d/f": b"1", "e/sub/f": b"1"}


@pytest.mark.stores("dir", "ftp")
def test_a_symbolic_link_does_not_replace_what_it_leads_to(mount, store, tmp_path):
    top = filled(mount)
    for link, end, target in (
        (top / "latest", "d/f", "d/f"),
        (tmp_path / "file", top / "d/f", "d/f"),
        (tmp_path / "below", top / "d/sub/f", "d"),
        (tmp_path / "stored", store.root / "d/f", "d/f"),
        (tmp_path / "stored below", store.root / "d/sub/f", "d"),
        (top / "stored directory", store.root / "d", "d"),
    ):
        link.symlink_to(end)
        expect(2, "failed", "promote", link, top / target, "--replace", cause="symbolic link")
    expect(0, "done", "promote", tmp_path / "file", top / "d/link")
    assert published(store) == FILES and os.readlink(top / "d/link") == str(top / "d/f")


def test_the_search_for_a_second_view_lists_no_directory(mount, tmp_path):
    write(tmp_path / "tree", {f"d{number}/f": b"1" for number in range(20)})
    mount.sync()
    before = mount.status()["requests"]["list"]
    expect(0, "done", "promote", tmp_path / "tree", mount.path / "tree")
    assert mount.status()["requests"]["list"] - before < 10


@pytest.mark.stores("dir", "s3")
@pytest.mark.parametrize("command", [BIND, SHARE, PLAIN_SHARE], ids=["bind", "share", "plain"])
def test_a_view_of_the_mount(root, mount, store, tmp_path, command):
    top = filled(mount)
    with view(command, top / "d", tmp_path / "view") as other:
        refuses_each_overlap(other, top / "d")
    mount.sync()
    assert published(store) == FILES


@on_dir
def test_a_share_asks_no_other_volume(root, mount, new_mount, tmp_path):
    top = filled(mount)
    silent = new_mount("ro").start()
    silent.daemon.send_signal(signal.SIGSTOP)
    try:
        with view(SHARE, top / "d", tmp_path / "view") as other:
            expect(0, "done", "promote", other / "f", other / "moved")
    finally:
        silent.daemon.send_signal(signal.SIGCONT)


@pytest.mark.only("dir")
def test_a_mount_point_within_the_source(root, mount, store, tmp_path):
    top, source = filled(mount), tmp_path / "source"
    write(source, {"f": b"1"})
    with view(BIND, store.root / "d/sub", source / "sub"):
        expect(2, "failed", "remove", source, "--after", top / "d")
    with view(BIND, store.root / "d/f", tmp_path / "one") as one:
        expect(2, "failed", "promote", one, top / "d/f")
    assert published(store) == FILES and read(source) == {"f": b"1"}


@pytest.mark.stores("dir", "ftp")
def test_a_directory_that_the_store_shows_twice(root, new_mount, store):
    store.put("d/f", b"1")
    with view(BIND, store.root / "d", store.root / "again"):
        top = new_mount().start().path
        expect(2, "failed", "remove", top / "d/f", "--after", top / "again/f")
        expect(2, "failed", "promote", top / "again", top / "d")
    assert published(store) == {"d/f": b"1"}


def test_another_mount_of_the_volume(mount, new_mount, store):
    top = filled(mount)
    follower = new_mount("ro").start().path
    past = new_mount(f"at={mount.status()['commit']}").start().path
    for other in (follower, past):
        expect(2, "failed", "remove", top / "d/f", "--after", other / "d/f")
        expect(2, "failed", "promote", top / "d", other / "d")
        expect(2, "failed", "promote", other / "d/f", top / "d/f")
    os.rename(top / "d/f", top / "d/g")
    mount.sync()
    expect(3, "conflict", "remove", top / "d/g", "--after", past / "d/f", cause="no longer")
    expect(0, "done", "remove", top / "d/sub/f", "--after", follower / "d/sub/sub/f")
    assert published(store) == {"d/g": b"1", "d/sub/sub/f": b"1"}


@on_dir
def test_a_follower_that_lags_behind_its_writer(faulty, new_mount, store):
    top = filled(faulty)
    follower = new_mount("ro").start().path
    faulty.inject("stall", "put", "stage/")
    os.rename(top / "d/f", top / "e")
    expect(2, "failed", "remove", top / "e", "--after", follower / "d/f")
    os.unlink(top / "d/sub/f")
    expect(3, "conflict", "remove", top / "e", "--after", follower / "d/sub/f", "--timeout", 30)


@on_dir
def test_a_view_of_the_one_stored_link(root, new_mount, store, tmp_path):
    mount = new_mount("links=record").start()
    os.link(filled(mount) / "d/f", mount.path / "link")
    mount.sync()
    with view(SHARE, store.root, tmp_path / "view") as other:
        expect(2, "failed", "remove", other / "d/f", "--after", mount.path / "link")
    assert published(store) == FILES


def test_a_volume_within_the_store(mount, new_mount, store):
    outer, inner = filled(mount), new_mount()
    inner.url = f"{store.url.rstrip('/')}/d"
    inner = inner.start().path
    for source, target in ((inner, outer / "d"), (outer / "d", inner)):
        for name in ("f", "sub"):
            expect(2, "failed", "promote", source / name, target / name)
            expect(2, "failed", "remove", source / name, "--after", target / name)
    assert {key: store.get(key) for key in FILES} == FILES
    expect(0, "done", "promote", inner / "f", outer / "f")
    assert (store.get("d/f"), store.get("f")) == (None, b"1")


@on_dir
def test_a_clone_or_a_snapshot_is_no_copy(mount, store):
    top = filled(mount)
    assert stagefs("snapshot", "create", top, "s").returncode == 0
    clone = top / stagefs("tx", "begin", top).stdout.strip()
    for other in (clone, top / ".stagefs/snapshots/s"):
        expect(2, "failed", "remove", top / "d/f", "--after", other / "d/f")
        expect(2, "failed", "promote", top / "d/f", other / "d/f")
    expect(2, "failed", "remove", clone / "d/f", "--after", top / "d/f")
    expect(0, "done", "promote", top / ".stagefs/snapshots/s/d/f", top / "g", "--keep-source")
    assert published(store) == FILES | {"g": b"1"} and read(clone) == FILES


def test_awkward_sources_are_still_promoted(disk, mount, store, tmp_path):
    disk(tmp_path / "full", "4M")
    write(tmp_path, {"full/a": b"1", "fixed/tree/b": b"2"})
    subprocess.run(["dd", "if=/dev/zero", f"of={tmp_path}/full/rest", "bs=1k"], capture_output=True)
    with pytest.raises(OSError):
        for number in range(10000):
            (tmp_path / f"full/{number}").mkdir()
    expect(0, "done", "promote", tmp_path / "full/a", mount.path / "a")
    assert not (tmp_path / "full/a").exists()
    with view(READ_ONLY, tmp_path / "fixed", tmp_path / "view") as fixed:
        expect(0, "done", "promote", fixed / "tree", mount.path / "kept", "--keep-source")
        expect_applied("promote", fixed / "tree", mount.path / "tree", cause="Read-only")
    assert published(store) == {"a": b"1", "kept/b": b"2", "tree/b": b"2"}


@pytest.mark.stores("dir", "s3")
@pytest.mark.parametrize("loses_state", [False, True])
def test_a_scratch_entry_does_not_outlive_a_crash(faulty, store, loses_state):
    if loses_state and "STAGEFS_TEST_NO_DOTS" in store.env:
        pytest.skip("only a listing could tell the successor of it")
    write(faulty.path, FILES)
    faulty.sync()
    faulty.inject("die", "put", ".stagefs-scratch-")
    stagefs("remove", faulty.path / "d/f", "--after", faulty.path / "d/sub/f")
    assert faulty.daemon.wait(60) < 0 and published(store) != FILES
    faulty.kill()
    faulty.heal()
    if loses_state:
        faulty.forget()
    faulty.start(*["takeover"] * loses_state).sync()
    assert read(faulty.path) == published(store) == FILES
    assert sorted(os.listdir(faulty.path / "d")) == ["f", "sub"]
