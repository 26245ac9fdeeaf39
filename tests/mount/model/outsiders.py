"""Others who use the store: direct readers and writers, and followers."""

import contextlib
import errno
import os

from mounts import published, stagefs

from . import tree
from .checks import brief, observe, require, require_same
from .table import THEIRS, Dice, content, need, need_place, operation
from .tree import FILE, Node, files_of, view_of
from .world import eventually


@operation(4, "G4")
def read_store(world):
    need(world.trouble != "outage")
    world.check_store()


def need_unshared_file(world, path):
    """An open file or a transaction loses what an outside writer destroys, which is no fault."""
    need_place(world, path)
    node = world.node(path)
    shared = {held.data for _, held in world.held.values()}
    for clone in world.model.clones.values():
        need(node not in clone.origins.values())
        shared |= clone.first_contents
    need(not node or (node.kind == FILE and node.data not in shared))
    # On S3, a directory that an outside writer has made goes with its last file.
    parent = tree.parent_of(path)
    beside = files_of(view_of(world.node(parent))).keys() - {path.rpartition("/")[2]}
    need(beside or not parent or not world.has_found_directories)
    return node


def their_content(blob, old=None, ours=None):
    """Every other one keeps the size of the old content, so that only stamp and hash can tell."""
    data = THEIRS + content(blob)
    if old and len(old) > len(THEIRS) and len(data) % 2:
        data = data[: len(old)].ljust(len(old), b"+")
    while data in (old, ours):
        data += b"+"
    return data


def _take_directories(world, path, found):
    """One that the mount has deleted, and their file has kept, has its old mode on the store."""
    if world.node(path):
        return
    _take_directories(world, tree.parent_of(path), found)
    tree.make_directories(world.model.tree, path)
    directory = world.node(path)
    directory.mode, directory.xattrs = found[path].mode, found[path].xattrs
    world.has_found_directories = True


def await_files(world, files):
    """Takes the files that differ into the model, once the mount shows them."""
    root = world.model.tree
    ours = files_of(view_of(root))
    drafts = {path: node.draft for path, node in tree.walk(root) if node.draft is not None}

    def check():
        found = files_of(observe(world.mount.path, contents=False))
        sizes = {path: len(data) for path, data in (files | drafts).items()}
        require_same(sizes, found, "G6", "the mount does not show the store's files; by size")
        for path, data in files.items():
            if data != ours.get(path, data) and len(data) == len(ours[path]) and path not in drafts:
                shown = observe(world.mount.path)[path].data
                require(shown == data, "G6", f"the mount does not show the store's {path}")

    eventually(check)
    found = observe(world.mount.path, contents=False)
    for path in ours.keys() | files.keys():
        if ours.get(path) == files.get(path):
            continue
        if path in ours:
            tree.remove(root, path)
        if path in files:  # the manual leaves its mode and attributes open
            _take_directories(world, tree.parent_of(path), found)
            tree.add(root, path, Node(FILE, found[path].mode, files[path], found[path].xattrs))


def act_outside(world, path, data):
    world.destroyed.add(world.store.get(path))
    for answer in world.answers:
        answer.target_may_be_spoiled |= world.store.get(path) is not None
    world.store.delete(path) if data is None else world.store.put(path, data)


@operation(3, "G6", Dice.target, lambda dice: dice.choice([dice.blob(), dice.blob(), None]))
def change_outside(world, path, blob):
    """Writes straight to the store. None deletes."""
    node = need_unshared_file(world, path)
    need(node or blob)
    # The writer would take the deletion for a late one of its own, and undo it.
    need(blob or not (world.store.has_objects and world.may_doubt))
    world.settle()
    act_outside(world, path, blob and their_content(blob, node and node.data))
    await_files(world, published(world.store))
    world.settle()


@operation(2, "G6", lambda dice: f"found-{dice.randrange(100)}", Dice.blob)
def drop_in(world, name, blob):
    """A new file arrives while the mount is in the middle of its own work."""
    need(not world.trouble and not world.node(name))
    need(not any(name in view for view in world.history))
    data = their_content(blob)
    world.store.put(name, data)
    await_files(world, files_of(view_of(world.model.tree)) | {name: data})
    entry = view_of(world.model.tree)[name]
    world.history = [view | {name: entry} for view in world.history]


@operation(1, "G9")
def follow(world):
    """From now on, this follower must catch up whenever the store has everything."""
    need(not world.follower and not world.trouble)
    world.follower = world.start(world.new_mount("ro"), "G9")


@operation(0.7, "G8", Dice.file)
def rot(world, path):
    """A bit flips on the store's disk, which leaves the stamp as it was. Then it flips back."""
    node = need(world.node(path))
    need(node.kind == FILE and node.data and not node.data.startswith(THEIRS))
    need(hasattr(world.store, "root") and len(view_of(world.model.tree)[path].names) == 1)
    need(not getattr(world.store, "leaves_stamps_unproven", False))  # it would pass for an edit
    world.settle()
    with _flipped(world.store.root / path), world.visitor() as mount:
        found = observe(mount.path)[path].data
        failed = isinstance(found, OSError) and found.errno == errno.EIO
        require(failed or found == node.data, "G8", f"damaged bytes are read: {brief(found)}")
        done = stagefs("verify", mount.path, "--deep")
        require(done.returncode == 3, "G10", f"verify passes a damaged file: {done.stdout}")


@contextlib.contextmanager
def _flipped(path):
    def flip():
        with open(path, "r+b") as file:
            first = file.read(1)[0]
            os.pwrite(file.fileno(), bytes([first ^ 1]), 0)
        os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))

    info = path.stat()
    flip()
    yield
    flip()
