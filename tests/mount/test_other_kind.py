"""A commit that was interrupted on one kind of store is finished on a copy of the other kind."""

import contextlib
import itertools
import os

import pytest

from mounts import hidden, published, read, stagefs, wait_until, write
from test_fault_sweep import OPERATIONS, OPTIONS, STRIDE, prefixes, prepare


def copy_of(store, running):
    copy = running("dir" if store.has_objects else "s3").fresh()
    for key in store.keys():
        copy.put(key, store.get(key))
    return copy


def record_changes(mount):
    """Makes all changes one commit, and holds the writer just before that has its record."""
    (mount.path / "found/unread").read_bytes()  # only a hash tells it on a copy
    with open(mount.path / "held", "rb"):
        for operation in OPERATIONS:
            operation(mount.path)
        stall_record(mount)


def stall_record(mount):
    mount.inject("stall", "put" if mount.store.has_objects else "rename", "log/")
    mount.let_go()
    wait_until(mount.calls)


def die_at(mount, nth):
    """Returns whether the commit had that many calls left."""
    mount.inject("die", nth=nth)
    stagefs("sync", mount.path)
    fired = len(mount.calls()) >= nth
    mount.kill()
    mount.heal()
    mount.forget()
    return fired


def check_finished(mount, files):
    mount.start("takeover").sync()
    assert published(mount.store) == read(mount.path) == files
    assert mount.status()["notices"] == []
    assert stagefs("verify", mount.path, "--deep").returncode == 0
    assert stagefs("gc", mount.path).returncode == 0
    assert hidden(mount.store, "attic") == []
    assert read(mount.cold().path) == files
    mount.stop()


@pytest.mark.stores("dir", "s3")
def test_from_every_call_of_the_commit(new_mount, store, running, tmp_path):
    mount, files = new_mount(*OPTIONS, faulty=True), prefixes(tmp_path / "local")[-1]
    for nth in itertools.count(1, 3 * STRIDE):
        prepare(mount)
        record_changes(mount)
        fired = die_at(mount, nth)
        check_finished(new_mount(*OPTIONS, on=copy_of(store, running)), files)
        if not fired:
            break
    assert nth > 20


@pytest.mark.stores("dir", "s3")
def test_although_the_copy_is_interrupted_too(new_mount, store, running, tmp_path):
    mount, files = new_mount(*OPTIONS, faulty=True), prefixes(tmp_path / "local")[-1]
    prepare(mount)
    record_changes(mount)
    die_at(mount, 1)
    for nth in itertools.count(1, 9 * STRIDE):
        heir = new_mount(*OPTIONS, on=copy_of(store, running), faulty=True)
        heir.inject("die", nth=nth)
        with contextlib.suppress(AssertionError):
            heir.start("takeover")
        fired = len(heir.calls()) >= nth
        heir.kill()
        heir.heal()
        heir.forget()
        check_finished(heir, files)
        if not fired:
            break
    assert nth > 40


@pytest.mark.stores("dir", "s3")
def test_what_others_wrote_to_the_copy_is_kept(new_mount, store, running):
    mount = new_mount(*OPTIONS, faulty=True).start()
    write(mount.path, {"from/a": b"a", "from/b": b"b"})
    mount.hold()
    os.rename(mount.path / "from", mount.path / "to")
    write(mount.path, {"new": b"ours"})
    stall_record(mount)
    die_at(mount, 1)
    copy = copy_of(store, running)
    theirs = {"new": b"their new", "to/a": b"their a", "from/b": b"their b"}
    for key, data in theirs.items():
        copy.put(key, data)
    heir = new_mount(*OPTIONS, on=copy).start("takeover")
    done = stagefs("sync", heir.path)
    verdict = "but the losses above" if heir.notices("lost") else "were also changed there"
    assert done.returncode == 3 and verdict in done.stderr
    found = published(copy)
    assert (found["new"], found["to/a"]) == (b"ours", b"a")
    assert set(theirs.values()) <= set(found.values())
