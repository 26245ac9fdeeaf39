"""The mount makes a change, and before that is published, an outside writer gets in its way."""

import re
import shutil

from mounts import published, read

from . import posix, tree
from .checks import Broken, require, require_one_of
from .commands import apply
from .outcomes import LATER
from .outsiders import act_outside, await_files, need_unshared_file, their_content
from .table import Dice, need, need_place, operation
from .tree import DIRECTORY, files_of, has_drafts, is_within, join, view_of

OUR_MOVES = {
    "write": lambda world, path, other, blob: posix.write(world, path, blob),
    "append": lambda world, path, other, blob: posix.append(world, path, (blob[0], blob[1] + 1)),
    "delete": lambda world, path, other, blob: posix.delete(world, path),
    "rename": lambda world, path, other, blob: posix.rename(world, path, other, 0),
    "link": lambda world, path, other, blob: posix.link(world, path, other),
    "copy": lambda world, path, other, blob: posix.shared_copy(world, path, other, True),
    "apply": lambda world, path, other, blob: apply(world, [("copy", path, other)], None, False),
}


def _results_of_race(ours, move, path, other, theirs):
    """The sets of files that the manual permits. `ours` are those that the mount has made."""
    their_name = {path: theirs} if theirs else {}
    theirs_win = {name: data for name, data in ours.items() if name != path} | their_name
    both = ours | ({f"{path}.conflict": theirs} if theirs else {})
    if move == "write":
        return [both]
    if move == "append":  # the rest of the file may not have been cached
        return [both, theirs_win]
    if move in ("rename", "link", "apply"):  # likewise
        return [theirs_win, {name: data for name, data in theirs_win.items() if name != other}]
    return [theirs_win]


def _hold_back_commits(world):
    world.settle()
    world.trouble = "refusal"
    world.mount.inject("fail", "*", ".stagefs/log")


def _publish(world, fatal_call):
    """Returns whether the user is told of a conflict. A loss may be told apart from its cause."""
    world.answers = [answer for answer in world.answers if answer.status != LATER]  # may be lost
    told = len(world.mount.status()["notices"])
    if fatal_call:
        world.mount.inject("die", nth=fatal_call)
        world.sync()
        world.kill()
        world.start(world.mount, "G3")
    world.end_trouble()
    for turn in range(3):
        done = world.sync()
        if done.returncode == 0:
            return len(world.mount.status()["notices"]) > told if fatal_call else turn > 0
        require(done.returncode == 3, "G6", f"sync exits with {done.returncode}: {done.stderr}")
    raise Broken("G6", f"the conflicts do not end: {done.stderr}")


def _accept(world, permitted):
    """Takes the store's files into the model. Returns them, with NAME.conflict for such copies."""
    files = published(world.store)
    found = {re.sub(r"\.conflict-[^/]*$", ".conflict", key): data for key, data in files.items()}
    require_one_of(permitted, found, "G6", "the store's files are no permitted result")
    await_files(world, files)
    for name in files.keys() - found.keys():  # it has the time in it, so no step could name it
        require((world.mount.path / name).read_bytes() == files[name], "G6", f"{name} differs")
        posix.delete(world, name)
    world.settle()
    return found


def _fatal_call(dice):
    return dice.choice([0, dice.randint(1, 25)])


@operation(
    3,
    "G6",
    ["write", *OUR_MOVES],
    Dice.file,
    Dice.name,
    Dice.blob,
    [True, True, False],
    _fatal_call,
)
def race(world, move, path, other, blob, they_write, fatal_call):
    """They write or delete the same file."""
    node = need_unshared_file(world, path)
    need_place(world, other)
    need(path != other and not world.node(other))
    need(len(view_of(world.model.tree)[path].names) == 1 if node else move == "write")
    old = node and node.data
    _hold_back_commits(world)
    OUR_MOVES[move](world, path, other, blob)
    ours = files_of(view_of(world.model.tree))
    theirs = their_content(blob, old, ours.get(path)) if they_write else None
    act_outside(world, path, theirs)
    told = _publish(world, fatal_call)
    found = _accept(world, _results_of_race(ours, move, path, other, theirs))
    changed = path if move in ("write", "append") else other
    if found.get(changed) != ours.get(changed):
        require(told, "G10", f"nothing is said of the change to {changed} that is lost")
    if move == "append" and found.get(path) != ours[path]:
        aside = read(world.mount.state / "set-aside").values()
        kept = any(data.endswith(ours[path][len(old) :]) for data in aside)
        require(kept, "G6", "the appended bytes are not set aside")


@operation(
    1.5, "G6", Dice.directory, lambda dice: dice.choice([None, dice.name()]), Dice.blob, _fatal_call
)
def race_directory(world, path, new_path, blob, fatal_call):
    """They put a new file into a directory that the mount renames, or else deletes."""
    node = need(path and world.node(path))
    need(node.kind == DIRECTORY and not has_drafts(node) and "late" not in node.children)
    if new_path:
        need_place(world, new_path)
        need(not world.node(new_path) and not is_within(new_path, path))
    _hold_back_commits(world)
    if new_path:
        posix.rename(world, path, new_path, 0)
    else:
        shutil.rmtree(world.mount.path / path)
        tree.remove(world.model.tree, path, recursive=True)
    ours, theirs = files_of(view_of(world.model.tree)), their_content(blob)
    act_outside(world, join(path, "late"), theirs)
    _publish(world, fatal_call)
    _accept(world, [ours | {join(top, "late"): theirs} for top in (path, new_path or path)])
