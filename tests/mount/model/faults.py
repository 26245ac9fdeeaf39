"""Outages, refusals, kills, and mounts that have nothing but the store."""

import shutil

from mounts import read, stagefs

from .checks import observe, require, require_one_of, require_same, stamps
from .history import check_snapshots
from .table import REFUSED_NAME, THEIRS, need, operation
from .tree import files_of, tree_of
from .world import PATIENCE

CALLS = [0, 0, *range(1, 30)]


@operation(5, "G3")
def sync(world):
    if not world.trouble:
        world.settle()
    elif world.sync(0.4).returncode == 0:
        world.end_trouble()
        world.check_published("G10", "sync succeeds, but the store differs")


@operation(1.5, "G3", ["requests", "requests", "server"])
def outage(world, of):
    need(not world.trouble)
    world.trouble, world.may_doubt = "outage", True
    world.store.stop() if of == "server" else world.mount.inject("fail")


@operation(2, "G3", ["name", "name", "staging", "room"])
def refusal(world, of):
    """The store refuses files under one name, or new content, so that they are parked."""
    need(not world.trouble)
    world.trouble, world.may_have_parked = "refusal", True
    if of == "name":
        world.mount.inject("refuse", "put" if world.store.has_objects else "rename", REFUSED_NAME)
    else:
        world.mount.inject("full" if of == "room" else "refuse", "put", ".stagefs/stage/")


@operation(6, "G3")
def mend(world):
    need(world.trouble)
    world.end_trouble()


@operation(1.5, "G1", CALLS[2:])
def doom_next_command(world, nth):
    world.fatal_call = nth


def _kill_at(world, nth):
    """Kills the daemon at once, or at the nth store call of the commit that is due."""
    if nth and not world.trouble:
        world.mount.inject("die", nth=nth)
        if world.sync().returncode == 0:
            world.check_published("G10", "sync succeeds, but the store differs")
    drafts = world.kill()
    world.end_trouble()
    world.check_store()
    return drafts


@operation(2.5, "G3", CALLS)
def kill(world, nth):
    """The state directory survives, and with it every finished operation."""
    drafts = _kill_at(world, nth)
    world.start(world.mount, "G3")
    sealed = files_of(world.history[-1])  # a truncation alone leaves no bytes to set aside
    if not all(sealed.get(p, b"").startswith(draft.rstrip(b"\0")) for p, draft in drafts.items()):
        require(world.mount.notices("set-aside"), "G2", f"nothing is set aside of {list(drafts)}")


def _unmount(world):
    world.close_files()
    world.end_trouble()
    done = stagefs("unmount", world.mount.path, "--timeout", PATIENCE)
    require(done.returncode == 0, "G3", f"unmount exits with {done.returncode}: {done.stderr}")
    world.mount.daemon.wait(PATIENCE)
    world.check_published("G3", "after unmount, the store differs")


def _hash_found_files(world):
    """One that was never read has no hash, and so counts as changed on a copy of the store."""
    if any(data.startswith(THEIRS) for view in world.history for data in files_of(view).values()):
        world.close_files()
        world.end_trouble()
        read(world.mount.path)
        world.settle()


def _copy_store(world):
    """Moves on to a copy that has the same bytes under new stamps."""
    world.drop_follower()
    store = world.store
    if store.has_objects:
        objects = {key: store.get(key) for key in store.keys()}
        store.fresh()
        for key, data in objects.items():
            store.put(key, data)
        return
    old = store.root
    store.fresh()
    for path in sorted(old.rglob("*")):
        copy = store.root / path.relative_to(old)
        copy.mkdir() if path.is_dir() else shutil.copyfile(path, copy)
        store._hand_over(copy)


@operation(2.5, "G7", ["state", "store", "store", "copy"])
def remount(world, with_only):
    """After a clean unmount, mounts with the old state, with the store alone, or with its copy."""
    world.close_files()
    if with_only == "copy":
        _hash_found_files(world)
    before = stamps(world.mount.path)
    _unmount(world)
    if with_only == "copy":
        _copy_store(world)
    world.start(world.mount, "G3") if with_only == "state" else world.move_to_new_machine()
    require_same(before, stamps(world.mount.path), "G7", "inodes, link counts or times differ")
    check_snapshots(world, "G7", world.reads_everything)


def _take_over(world):
    """The new writer must show a prefix of what was done, which the model then goes on with."""
    world.move_to_new_machine("takeover")
    done = world.sync()
    require(done.returncode == 0, "G7", f"sync exits with {done.returncode}: {done.stderr}")
    found = observe(world.mount.path)
    view = require_one_of(world.history, found, "G1", "the store holds no prefix of what was done")
    world.model.tree = tree_of(view)
    world.settle()
    check_snapshots(world, "G7")


@operation(1.5, "G7", CALLS, [False, False, False, True])
def lose_machine(world, nth, copied):
    need(not world.may_have_parked)  # tests/core knows what the store may hold then
    if copied:
        _hash_found_files(world)
    _kill_at(world, nth)
    if copied:
        _copy_store(world)
    _take_over(world)
