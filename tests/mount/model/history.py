"""Snapshots, restoring, gc, and what the history says."""

import errno
import json
import os

from mounts import stagefs

from . import tree
from .checks import observe, require, require_same
from .commands import sha256
from .outcomes import DONE, LATER, ask, carry_out, check_answers, check_form
from .table import THEIRS, need, operation
from .tree import files_of, find, has_drafts, parent_of, refuse, tree_of, view_of
from .world import eventually

SNAPSHOTS = ["S1", "S2"]


def check_snapshots(world, guarantee, contents=True):
    folder = world.mount.path / ".stagefs" / "snapshots"
    names = sorted(os.listdir(folder)) if folder.exists() else []
    require(names == sorted(world.snapshots), guarantee, f"the snapshots are {names}")
    for name, view in world.snapshots.items():
        found = observe(folder / name, contents)
        require_same(view, found, guarantee, f"snapshot {name} differs", world.destroyed)


def _check_snapshot_on_store(world, name):
    """The content of a parked file may lie under another name, where a new mount finds it."""
    what = "the snapshot is done, but the store lacks a part of it"
    if not world.may_have_parked:
        return world.check_published("G10", what)
    with world.visitor(f"at={name}") as mount:
        eventually(lambda: require_same(world.snapshots[name], observe(mount.path), "G10", what))


@operation(3, "G10", SNAPSHOTS)
def snapshot(world, name):
    """Creates it, or deletes it if it exists."""
    verb = "delete" if name in world.snapshots else "create"
    answer = ask(world, "snapshot", verb, world.mount.path, name)
    check_form(world, answer)
    require(answer.applied or world.trouble, "G10", f"refused for no reason: {answer.text}")
    if answer.applied and verb == "create":
        world.snapshots[name] = view_of(world.model.tree)
    elif answer.applied:
        del world.snapshots[name]
    if answer.status == LATER:  # it is the tree of a later commit, so nothing may change till then
        world.settle()
    if answer.status == DONE and verb == "create" and world.trouble != "outage":
        _check_snapshot_on_store(world, name)


@operation(2, "G7")
def read_snapshots(world):
    need(world.snapshots and world.trouble != "outage")
    check_snapshots(world, "G7")


def _moment(dice):
    """A snapshot's name, or how many of the known commits to go back."""
    return dice.choice([*sorted(dice.world.snapshots) * 2, 1, 2, 4])


def _past(world, moment):
    """The moment's name for the command, and its view."""
    if isinstance(moment, str):
        need(moment in world.snapshots)
        return moment, world.snapshots[moment]
    need(moment <= len(world.commits))
    return world.commits[-moment]


def _is_kept(world, node):
    """Whether the manual promises that all content below the node is still there."""
    wanted = {each.data for _, each in [("", node), *tree.walk(node)] if each.kind == tree.FILE}
    held = {data for view in world.snapshots.values() for data in files_of(view).values()}
    keeps = any(option.startswith("keep=") for option in world.options)
    return not wanted & world.destroyed and (keeps or wanted <= held | {b""})


@operation(
    4,
    "G1",
    _moment,
    lambda dice: dice.choice([dice.directory, dice.target])(),
    lambda dice: dice.choice([None, dice.name()]),
)
def restore(world, moment, path, to):
    name, view = _past(world, moment)
    past, target = find(tree_of(view), path), path if to is None else to
    need(world.trouble != "outage")
    for place in (path, target):
        above = world.node(parent_of(place))
        need(above and above.kind == tree.DIRECTORY)

    def change(model):
        restored = tree.copy_of(past or refuse(errno.ENOENT))
        if not target:
            for child in list(model.tree.children):
                tree.remove(model.tree, child, recursive=True)
            model.tree.children = restored.children
            return
        if to is None and find(model.tree, target):
            tree.remove(model.tree, target, recursive=True)
        tree.add(model.tree, target, restored)

    words = ["restore", world.mount.path / path, "--at", name]
    words += ["--to", world.mount.path / to] if to else []
    may_refuse = has_drafts(world.node(target)) or not past or not _is_kept(world, past)
    carry_out(world, words, change, may_refuse)


@operation(2, "G7", [[], ["--any-writer"], ["--checkpoint"], ["--history", "0"]])
def gc(world, options):
    if "--history" in options:
        world.drop_follower()  # one that is behind would need a new state directory
    if options:
        world.end_trouble()
    done = stagefs("gc", world.mount.path, *options)
    require(done.returncode == 0 or world.trouble, "G7", f"gc fails: {done.stderr}")
    if "--history" in options:
        world.settle()
        world.commits, world.logged = [], set()


def _check_verify(world):
    done = stagefs("verify", world.mount.path, "--deep")
    needed = {data for view in world.snapshots.values() for data in files_of(view).values()}
    permitted = (0, 3) if needed & world.destroyed else (0,)
    require(done.returncode in permitted, "G8", f"verify says: {done.stdout}{done.stderr}")
    if done.returncode == 0 and needed & world.destroyed:
        for name, view in world.snapshots.items():
            found = observe(world.mount.path / ".stagefs" / "snapshots" / name)
            require_same(view, found, "G10", f"verify passes, but snapshot {name} is not whole")


def _check_log(world):
    lines = stagefs("log", world.mount.path, "--json").stdout.splitlines()
    named = {json.loads(line).get("sha256") for line in lines}
    ours = [data for data in world.logged if not data.startswith(THEIRS)]  # theirs may be unread
    missing = set(map(sha256, ours)) - named
    require(not missing, "G8", f"no event names the content {missing}")


def _check_manifest(world):
    done = stagefs("manifest", world.mount.path)
    found = {line[66:]: line[:64] for line in done.stdout.splitlines()}
    expected = {path: sha256(data) for path, data in files_of(world.history[0]).items()}
    for path in expected.keys() - found.keys():
        if has_drafts(world.node(path)):  # its sealed content was not read, and may have no hash
            del expected[path]
    require_same(expected, found, "G8", f"the manifest differs {done.stderr}")


@operation(1, "G8")
def audit(world):
    world.settle()
    world.check_mount("G8", "a read gives other content", contents=True)
    check_snapshots(world, "G7")
    check_answers(world)
    _check_verify(world)
    _check_log(world)
    _check_manifest(world)
