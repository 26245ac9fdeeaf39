"""Transactions and promotions."""

import copy
import errno
import hashlib
import json
import os
import shlex
from pathlib import Path

from mounts import EXCHANGE, errno_of, read, stagefs
from mounts import write as write_files

from . import tree
from .checks import require, require_same
from .clones import Clone
from .outcomes import DONE, LATER, ask, carry_out
from .table import NAMES, Dice, content, need, need_place, operation
from .tree import DIRECTORY, FILE, Node, find, has_drafts, is_within, parent_of, refuse

CLONES = ["T1", "T2"]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@operation(5, "G1", CLONES, Dice.directory)
def begin(world, name, path):
    need(name not in world.model.clones and need(world.node(path)).kind == DIRECTORY)
    need(world.trouble != "outage")
    done = stagefs("tx", "begin", world.mount.path / path)
    require(done.returncode == 0, "G1", f"tx begin fails: {done.stderr}")
    world.clone_paths[name] = Path(done.stdout.rstrip("\n"))
    world.model.clones[name] = Clone(world.model.tree, path)


def _open_clone(dice):
    return dice.choice(sorted(dice.world.model.clones) or CLONES)


@operation(5, "G1", _open_clone)
def commit(world, name):
    clone = need(world.model.clones.get(name))
    words = ["tx", "commit", world.clone_paths[name]]
    may_refuse = clone.may_conflict(world.model.tree)
    answer = carry_out(world, words, lambda m: m.clones.pop(name).merge(m.tree), may_refuse)
    if not answer.applied and answer in world.answers:
        world.answers.remove(answer)  # the transaction stays open under its id


@operation(1, "G1", _open_clone)
def abort(world, name):
    need(world.model.clones.pop(name, None))
    done = stagefs("tx", "abort", world.clone_paths[name])
    require(done.returncode == 0, "G1", f"tx abort fails: {done.stderr}")


def _script(dice):
    def line():
        verb = dice.choice(["write", "write", "mv", "ln", "rm", "mkdir"])
        return verb, dice.choice(NAMES), dice.blob() if verb == "write" else dice.choice(NAMES)

    return [line() for _ in range(dice.randint(1, 5))]


def _script_line(world, root, verb, name, other):
    """Does a line to the model, and returns it for the shell."""
    node = find(root, name)
    if verb == "write" and (not node or node.kind == FILE):
        node = node or tree.create(root, name, FILE)
        node.draft = content(other)
        node.seal()
        source = world.work / f"input-{other[0]}-{other[1]}"
        source.write_bytes(node.data)
        return f"cat {shlex.quote(str(source))} >{shlex.quote(name)}"
    if verb == "mkdir" and not node:
        tree.create(root, name, DIRECTORY)
        return shlex.join(["mkdir", name])
    if verb == "rm" and node:
        tree.remove(root, name, recursive=True)
        return shlex.join(["rm", "-r", name])
    if verb == "ln" and node and node.kind == FILE and not errno_of(tree.add, root, other, node):
        return shlex.join(["ln", name, other])
    if verb == "mv" and node is not find(root, other):
        return (
            ":"
            if errno_of(tree.rename, root, name, other)
            else shlex.join(["mv", "-T", name, other])
        )
    return ":"


@operation(3, "G1", Dice.directory, _script, [True, True, True, False])
def run(world, path, script, succeeds):
    need(need(world.node(path)).kind == DIRECTORY and world.trouble != "outage")

    def play(model):
        clone = Clone(model.tree, path)
        return clone, [_script_line(world, clone.root, *line) for line in script]

    trial = copy.deepcopy(world.model)
    clone, lines = play(trial)
    real = world.mount.path / path
    text = "\n".join([f"cd {shlex.quote(str(real))}", *lines, f"exit {0 if succeeds else 9}"])
    command = ["--", "sh", "-ec", text]
    if not succeeds:
        answer = ask(world, "run", real, command=command)
        require(answer.status == 9 and not answer.applied, "G10", f"run says {answer.text}")
        return
    answer = carry_out(
        world,
        ["run", real],
        lambda model: play(model)[0].merge(model.tree),
        clone.may_conflict(trial.tree),
        command=command,
    )
    if answer.outcome == "conflict" and answer.id:
        world.answers.remove(answer)
        stagefs("tx", "abort", world.mount.path, answer.id)


def _batch(dice):
    def line():
        verb = dice.choice(["rename", "copy", "copy", "exchange", "remove", "mkdir", "condition"])
        if verb == "condition":
            return dice.choice([("absent", dice.name()), ("present", dice.existing())])
        if verb in ("remove", "mkdir"):
            return verb, dice.existing() if verb == "remove" else dice.name()
        return verb, dice.existing(), dice.existing() if verb == "exchange" else dice.name()

    return [line() for _ in range(dice.choice([1, 1, 2, 3]))]


def _copy(root, source, target):
    node, replaced = find(root, source) or refuse(errno.ENOENT), find(root, target)
    if is_within(target, source):
        refuse(errno.EINVAL)
    copied = tree.copy_of(node)
    if replaced and DIRECTORY not in (node.kind, replaced.kind):
        tree.remove(root, target)
    tree.add(root, target, copied)


def _move(root, source, target):
    """Unlike rename(2), this takes the old name away if the new one is a link to the same file."""
    if source != target and find(root, source) and find(root, source) is find(root, target):
        tree.remove(root, source)
    else:
        tree.rename(root, source, target)


BATCH_VERBS = {
    "absent": lambda root, path: find(root, path) and refuse(errno.EEXIST),
    "present": lambda root, path: find(root, path) or refuse(errno.ENOENT),
    "rename": _move,
    "exchange": lambda root, path, to: tree.rename(root, path, to, EXCHANGE),
    "copy": _copy,
    "mkdir": tree.make_directories,
    "remove": lambda root, path: tree.remove(root, path, recursive=True),
}


def _hash_condition(world, path, which):
    """The hash that a step wants a file to have, "right" or "wrong", if it is a file."""
    node = world.node(path)
    if which and node and node.kind == FILE and node.data is not None:
        return sha256(node.data + (b"" if which == "right" else b"?"))


HASHES = [None, None, "right", "right", "wrong"]


def _batch_text(batch, first_hash):
    lines = [dict(zip(["op", "path", "to"], line)) for line in batch]
    for line in lines:
        line.update({"recursive": True} if line["op"] == "remove" else {})
    lines[0].update({"sha256": first_hash} if first_hash else {})
    return "".join(json.dumps(line) + "\n" for line in lines)


@operation(5, "G1", _batch, HASHES, [False, False, True])
def apply(world, batch, which_hash, twice):
    """The hash is a condition of the first line. A second time, its key must make it do nothing."""
    verb, path, *_ = batch[0]
    wanted = verb not in ("mkdir", "absent") and _hash_condition(world, path, which_hash)

    def change(model):
        if wanted and which_hash == "wrong":
            refuse(errno.ESTALE)
        for verb, *paths in batch:
            BATCH_VERBS[verb](model.tree, *paths)

    busy = any(has_drafts(world.node(path)) for _, *paths in batch for path in paths)
    words = ["apply", world.mount.path, "--key", next(world.numbers)]
    text = _batch_text(batch, wanted)
    if carry_out(world, words, change, busy, input=text).applied and twice:
        carry_out(world, words, lambda model: None, input=text)


def _substance(node):
    """What a promotion compares."""
    return node and [(path, n.kind, n.data) for path, n in [("", node), *tree.walk(node)]]


def _make_way(root, target, replace):
    if find(root, target):
        tree.remove(root, target, recursive=True) if replace else refuse(errno.EEXIST)
    tree.make_directories(root, parent_of(target))


def _need_apart(world, source, target):
    need_place(world, target)
    need(world.node(source) and not is_within(source, target) and not is_within(target, source))
    need(not has_drafts(world.node(source)) and not has_drafts(world.node(target)))


def _is_open(node):
    return any(each.is_held for each in [node, *dict(tree.walk(node)).values()])


def _require_on_store(world, path, node):
    wanted = {
        tree.join(path, below): n.data
        for below, n in [("", node), *tree.walk(node)]
        if n.kind == FILE
    }
    found = {key: world.store.get(key) for key in wanted}
    require_same(wanted, found, "G4", "the source is gone before the store has the target")


@operation(4, "G4", Dice.existing, Dice.target, [False, True], [False, False, True], HASHES)
def promote(world, source, target, replace, keep, which_hash):
    _need_apart(world, source, target)
    wanted = _hash_condition(world, source, which_hash)
    is_there = _substance(world.node(source)) == _substance(world.node(target))
    if is_there:  # only the source's deletion is left, and that waits for the store
        need(keep or not _is_open(world.node(source)))
        world.end_trouble()
        world.fatal_call = 0

    def change(model):
        if wanted and which_hash == "wrong":
            refuse(errno.ESTALE)
        if not is_there:
            _make_way(model.tree, target, replace)
            (_copy if keep else tree.rename)(model.tree, source, target)
        elif not keep:
            tree.remove(model.tree, source, recursive=True)

    options = (
        ["--replace"] * replace + ["--keep-source"] * keep + ["--sha256", wanted] * bool(wanted)
    )
    words = ["promote", world.mount.path / source, world.mount.path / target, *options]
    if carry_out(world, words, change).status == DONE:
        _require_on_store(world, target, world.node(target))


def _local_files(dice):
    """One file, or a tree of them."""
    return {name: dice.blob() for name in dice.choice([[""], [""], ["a", "b/c", "_SUCCESS"]])}


@operation(3, "G4", _local_files, Dice.target, [False, True])
def promote_local(world, files, target, replace):
    need_place(world, target)
    need(not has_drafts(world.node(target)))
    local = world.work / f"local-{next(world.numbers)}"
    written = {tree.join("source", name): content(blob) for name, blob in files.items()}
    write_files(local, written)
    scratch = Node(DIRECTORY, 0o755)
    for path, data in written.items():
        tree.make_directories(scratch, parent_of(path))
        tree.add(scratch, path, Node(FILE, 0o644, data))
    source = find(scratch, "source")

    def change(model):
        if _substance(source) != _substance(find(model.tree, target)):
            _make_way(model.tree, target, replace)
            tree.add(model.tree, target, tree.copy_of(source))

    words = ["promote", local / "source", world.mount.path / target, *["--replace"] * replace]
    answer = carry_out(world, words, change)
    if answer.status == DONE:
        require(os.listdir(local) == [], "G10", "it says done, but the source is still there")

    def check_source():
        if read(local) != written:
            require(answer.applied, "G10", f"the source has changed after: {answer.text}")
            _require_on_store(world, target, source)

    check_source()
    if read(local) == written:
        answer.after_waiting = check_source


@operation(1, "G4", Dice.blob, Dice.target)
def promote_open(world, blob, target):
    """A local source that is still open for writing is refused, and nothing changes."""
    need_place(world, target)
    need(not world.node(target))
    source = world.work / f"open-{next(world.numbers)}"
    source.write_bytes(content(blob))
    with open(source, "ab"):
        answer = ask(world, "promote", source, world.mount.path / target)
    stays = answer.status and not answer.applied and source.exists()
    require(stays, "G4", f"an open source goes: {answer.text}")


def _file_and_twin(dice):
    """Two files, with the same content if there are such."""
    files = tree.files_of(tree.view_of(dice.world.model.tree))
    twins = [(a, b) for a in files for b in files if a != b and files[a] == files[b]]
    return dice.choice(twins) if twins and dice.random() < 0.8 else (dice.file(), dice.file())


@operation(2, "G4", _file_and_twin)
def remove_after(world, paths):
    path, proof = paths
    _need_apart(world, path, proof)
    words = ["remove", world.mount.path / path, "--after", world.mount.path / proof]
    if _substance(world.node(path)) != _substance(world.node(proof)):
        done = stagefs(*words, "--timeout", 0.1)
        require(done.returncode == LATER, "G4", f"without a copy, it exits with {done.returncode}")
    elif _is_open(world.node(path)):
        answer = ask(world, *words)
        require(answer.status and not answer.applied, "G4", f"an open file goes: {answer.text}")
    elif carry_out(world, words, lambda m: tree.remove(m.tree, path, recursive=True)).applied:
        if world.trouble != "outage":
            _require_on_store(world, proof, world.node(proof))


@operation(3, "G10")
def wait(world):
    """Sees through what was applied, but not done. It changes nothing more in the volume."""
    pending = need([each for each in world.answers if each.status == LATER and each.applied])
    world.settle()
    for answer in pending:
        now = ask(world, "wait", world.mount.path, answer.id)
        if answer.target_may_be_spoiled and now.status == LATER and "has changed: exp" in now.text:
            require(now.applied, "G10", f"{answer.text} ends as {now.text}")
            continue
        require(now.status == DONE and now.applied, "G10", f"{answer.text} ends as {now.text}")
        world.answers[world.answers.index(answer)] = now
        answer.after_waiting()
