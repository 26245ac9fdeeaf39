"""A directory that moves on an object store in several commits, and is halted on its way."""

import os
import shutil

import pytest

from mounts import hidden, published, wait_until, write
from test_other_kind import check_finished, copy_of

pytestmark = pytest.mark.stores("s3")

NAMES = ["a", "s/0", "s/1", "s/2", "s/_SUCCESS", "t/0", "t/u/0", "z"]


def files_in(directory):
    return {f"{directory}/{name}": name.encode() for name in NAMES}


@pytest.fixture
def mount(new_mount):
    mount = new_mount("commit_size=2", "lease=1", faulty=True).start()
    write(mount.path, files_in("old"))
    mount.sync()
    return mount


def move_half(mount, call="copy", key="new/s/2"):
    mount.inject("stall", call, key)
    os.rename(mount.path / "old", mount.path / "new")
    wait_until(mount.calls)


def test_a_journal_that_has_lost_its_commits_finishes_it(mount, store, tmp_path):
    mount.kill()
    shutil.copytree(mount.state, tmp_path / "earlier")
    move_half(mount.start())
    mount.kill()
    mount.heal()
    mount.forget()
    shutil.move(tmp_path / "earlier", mount.state)
    mount.start().sync()
    assert published(store) == files_in("new")


@pytest.mark.parametrize("call, key", [("copy", "new/s/1"), ("remove_many", "old/s/2")])
def test_it_is_finished_on_a_copy_of_the_other_kind(mount, new_mount, store, running, call, key):
    move_half(mount, call, key)
    mount.kill()
    check_finished(new_mount(on=copy_of(store, running)), files_in("new"))


def test_status_says_since_when_it_waits(mount):
    move_half(mount)
    status = mount.status()
    assert not status["published"] and status["backlog"]["since"]


def test_a_tree_that_was_never_listed_moves_in_small_commits(new_mount, store):
    names = [f"{folder}/deep/{number}" for folder in "ab" for number in range(12)]
    for name in names:
        store.put(f"old/{name}", b"1")
    mount = new_mount("commit_size=4").start()
    os.rename(mount.path / "old", mount.path / "new")
    mount.sync()
    assert set(published(store)) == {f"new/{name}" for name in names}
    steps = [store.get(key).count(b'{"step":') for key in hidden(store, "log")]
    assert sum(steps) >= 2 * len(names) and max(steps) < len(names)
