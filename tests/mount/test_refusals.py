"""What the store refuses holds up nothing else, and can be deleted or renamed."""

import os
import random
import shutil
import subprocess

import pytest

from mounts import MIB, hidden, published, read, stagefs, write
from test_transactions import expect, expect_applied, lines, on_dir


def descend(top, names, make=False):
    """A descriptor of a directory whose path may be too long for one system call."""
    fd = os.open(top, os.O_RDONLY)
    for name in names:
        if make:
            os.mkdir(name, dir_fd=fd)
        inner = os.open(name, os.O_RDONLY, dir_fd=fd)
        os.close(fd)
        fd = inner
    return fd


def open_below(top, names, mode):
    fd = descend(top, names, make="w" in mode)
    try:
        return open("far", mode, opener=lambda name, flags: os.open(name, flags, 0o644, dir_fd=fd))
    finally:
        os.close(fd)


def passes(mount, store, name):
    write(mount.path, {name: b"passes"})
    assert stagefs("sync", mount.path, "--timeout", 100).returncode in (0, 1)
    assert store.get(name) == b"passes"


@pytest.mark.stores("ftp", "s3")
@pytest.mark.parametrize("way_out", ["delete", "rename"])
def test_a_path_that_is_too_long_holds_up_nothing(mount, store, way_out):
    names = ["top", *["d" * 250] * 18]
    with open_below(mount.path, names, "wb") as file:
        file.write(b"far")
    passes(mount, store, "beside")
    if way_out == "rename":
        fd = descend(mount.path, names)
        os.rename("far", mount.path / "near", src_dir_fd=fd)
        os.close(fd)
    shutil.rmtree(mount.path / "top")
    mount.sync()
    assert published(store) == read(mount.path)


@pytest.mark.stores("ftp", "s3", "webdav")
def test_a_rename_that_makes_paths_too_long_loses_nothing(new_mount, store):
    mount = new_mount("refresh=0").start()
    names = ["d" * 200] * (4 if store.has_objects else 18)
    with open_below(mount.path, ["top", *names], "wb") as file:
        file.write(b"far")
    passes(mount, store, "beside")
    longer = ["a" * 200, "b" * 200, "c" * 200]
    os.makedirs(mount.path.joinpath(*longer[:-1]))
    os.rename(mount.path / "top", mount.path.joinpath(*longer))
    passes(mount, store, "after")
    with open_below(mount.path, [*longer, *names], "rb") as file:
        assert file.read() == b"far"
    shutil.rmtree(mount.path / longer[0])
    mount.sync()
    assert published(store) == read(mount.path)


@pytest.mark.only("dir")
def test_a_transaction_gives_back_the_room_that_it_cannot_use(disk, new_mount, store):
    disk(store.root, "16M")
    (store.root / "lost+found").rmdir()
    mount = new_mount().start()
    write(mount.path, {"job/old": b"1", "ballast": random.randbytes(6 * MIB)})
    mount.sync()
    script = "rm old; for n in $(seq 9); do head -c 1M /dev/urandom >$n; done"
    report = expect_applied("run", mount.path / "job", "--", "sh", "-ec", script, cause="/job/")
    assert hidden(store, "stage") == []
    mount.kill()
    write(mount.start().path, {"unrelated": random.randbytes(2 * MIB)})
    expect_applied("wait", mount.path, report["id"], cause="No space")
    assert set(published(store)) == {"job/old", "ballast", "unrelated"}
    os.unlink(mount.path / "ballast")
    expect(0, "done", "wait", mount.path, report["id"])
    assert published(store) == read(mount.path)


@on_dir
@pytest.mark.parametrize("fate", ["lost", "published"])
def test_the_key_of_a_batch_counts_on_the_store_only_with_the_batch(faulty, store, fate):
    write(faulty.path, {"a": b"1", "b": b"2"})
    faulty.sync()
    batch = lines(dict(op="copy", path="a", to="c#"), dict(op="remove", path="b"))
    words = ["apply", faulty.path, "--key", "k"]
    faulty.inject("refuse", "stat", "c#")
    number = expect_applied(*words, input=batch, cause="550")["id"]
    assert expect_applied(*words, input=batch, cause="550")["id"] == number
    assert published(store) == {"a": b"1", "b": b"2"}
    if fate == "published":
        faulty.heal()
        assert expect(0, "done", *words, input=batch)["id"] == number
    faulty.kill()
    faulty.heal()
    faulty.forget()
    assert "apply-waits" in stagefs("log", faulty.start("takeover").path).stdout
    expect(0, "done", *words, input=batch)
    assert published(store) == {"a": b"1", "c#": b"1"}
    assert stagefs("verify", faulty.path).returncode == 0


@pytest.mark.stores("s3")
def test_a_directory_that_cannot_be_listed_keeps_its_name_on_the_store(new_mount, store):
    files = {"top/open": b"1", "top/closed/file": b"2"}
    for name, data in files.items():
        store.put(name, data)
    mount = new_mount(faulty=True)
    mount.inject("refuse", "list", "closed")
    os.rename(mount.start().path / "top", mount.path / "moved")
    passes(mount, store, "beside")
    assert published(store) == {**files, "beside": b"passes"}
    assert mount.status()["parked"][0]["path"] == "/moved/closed"
    os.rename(mount.path / "moved", mount.path / "top")
    mount.sync()
    os.rename(mount.path / "top", mount.path / "moved")
    mount.heal()
    mount.sync()
    assert set(published(store)) == {"moved/open", "moved/closed/file", "beside"}


@pytest.mark.only("dir", "ftp", "sftp")  # which tell modes
def test_a_transaction_waits_whole_for_a_closed_directory(root, disk, new_mount, store):
    disk(store.root, "16M")  # one that has chattr
    (store.root / "lost+found").rmdir()
    store.root.chmod(0o777)
    mount = new_mount().start()
    files = {"job/closed/kept": b"1", "job/old": b"2"}
    write(mount.path, files)
    mount.sync()
    closed = store.root / "job/closed"
    closed.chmod(0o555)
    subprocess.run(["chattr", "+i", closed], check=True)  # a mode does not stop root
    try:
        script = "rm old; echo >new; echo >closed/new"
        expect_applied("run", mount.path / "job", "--", "sh", "-ec", script, cause="/job/closed")
        passes(mount, store, "beside")
        assert published(store) == {**files, "beside": b"passes"}
        os.unlink(mount.path / "job/closed/new")
        mount.sync()
        assert published(store) == read(mount.path)
    finally:
        subprocess.run(["chattr", "-i", closed], check=True)
