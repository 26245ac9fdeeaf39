"""Calls on the mount, in transactions too."""

import contextlib
import errno
import os

import acls
from mounts import EXCHANGE, NOREPLACE, errno_of, renameat2

from . import tree
from .checks import require
from .table import Dice, content, need, need_place, operation
from .tree import DIRECTORY, FILE, SYMLINK, Node

HANDLES = ["F1", "F2"]


def _both(model_error, real_error):
    names = [errno.errorcode.get(number, "success") for number in (model_error, real_error)]
    require(model_error == real_error, "POSIX", "expected {}, found {}".format(*names))


def _open(world, path, flags):
    """Returns the descriptor and the node."""
    need_place(world, path)
    root, below, real = world.locate(path)
    node = world.node(path)
    need(node.kind == FILE and not node.is_held if node else flags & os.O_CREAT)
    fd = os.open(real, os.O_RDWR | flags, 0o666)
    node = node or tree.create(root, below, FILE, data=None, draft=b"")
    if flags & os.O_TRUNC:
        node.draft = b""
    return fd, node


@contextlib.contextmanager
def _opened(world, path, flags=0):
    fd, node = _open(world, path, flags)
    try:
        yield fd, node
    finally:
        os.close(fd)
    node.seal()


def _write_at(fd, node, offset, data):
    if data:
        require(os.pwrite(fd, data, offset) == len(data), "POSIX", "a write is short")
        node.draft = (
            node.visible[:offset].ljust(offset, b"\0") + data + (node.visible[offset + len(data) :])
        )


def _resize(fd, node, size):
    if size != len(node.visible):
        os.ftruncate(fd, size)
        node.draft = node.visible[:size].ljust(size, b"\0")


def _seal(world, *nodes):
    """A crash may come between this and the rename or link that causes it."""
    for node in nodes:
        node.seal()
        world.note()


@operation(14, "POSIX", Dice.name, Dice.blob)
def write(world, path, blob):
    with _opened(world, path, os.O_CREAT | os.O_TRUNC) as (fd, node):
        _write_at(fd, node, 0, content(blob))


@operation(3, "POSIX", Dice.file, Dice.offset, Dice.blob)
def overwrite(world, path, offset, blob):
    with _opened(world, path) as (fd, node):
        _write_at(fd, node, offset, content(blob))


@operation(3, "POSIX", Dice.file, Dice.blob)
def append(world, path, blob):
    with _opened(world, path, os.O_APPEND) as (fd, node):
        _write_at(fd, node, len(node.visible), content(blob))


@operation(2, "POSIX", Dice.file, Dice.offset)
def truncate(world, path, size):
    with _opened(world, path) as (fd, node):
        _resize(fd, node, size)


@operation(4, "POSIX", Dice.file, Dice.name, [False, True])
def shared_copy(world, source, target, fsync):
    original = need(world.node(source))
    need(original.kind == FILE and world.node(target) is not original and world.trouble != "outage")
    with open(world.locate(source)[2], "rb") as file:
        with _opened(world, target, os.O_CREAT | os.O_TRUNC) as (fd, node):
            while os.copy_file_range(file.fileno(), fd, 1 << 30):
                pass
            node.draft = original.visible
            if fsync:
                os.fsync(fd)


def _open_handle(dice):
    return dice.choice(sorted(dice.world.held) or HANDLES)


@operation(5, "G2", HANDLES, Dice.target, [False, False, True])
def hold(world, handle, path, emptied):
    need(handle not in world.held)
    fd, node = _open(world, path, os.O_CREAT | (os.O_TRUNC if emptied else 0))
    world.held[handle], node.is_held = (fd, node), True


@operation(8, "G2", _open_handle, Dice.offset, Dice.blob)
def write_held(world, handle, offset, blob):
    _write_at(*need(world.held.get(handle)), offset, content(blob))


@operation(1, "G2", _open_handle, Dice.offset)
def truncate_held(world, handle, size):
    _resize(*need(world.held.get(handle)), size)


@operation(2, "G2", _open_handle)
def fsync(world, handle):
    fd, node = need(world.held.get(handle))
    os.fsync(fd)
    node.seal()


@operation(3, "G2", _open_handle)
def close(world, handle):
    need(handle in world.held)
    world.close_file(handle)


@operation(6, "POSIX", Dice.name)
def mkdir(world, path):
    need_place(world, path)
    root, below, real = world.locate(path)
    _both(errno_of(tree.create, root, below, DIRECTORY), errno_of(os.mkdir, real))


@operation(1, "POSIX", Dice.name)
def symlink(world, path):
    need_place(world, path)
    root, below, real = world.locate(path)
    node = Node(SYMLINK, 0o777, b"no/where")
    _both(errno_of(tree.add, root, below, node), errno_of(os.symlink, node.data, real))


@operation(5, "POSIX", Dice.file, Dice.name)
def link(world, source, target):
    node = need(world.node(source))
    need_place(world, target)
    need(node.kind == FILE and not world.node(target))
    root, below, real = world.locate(target)
    os.link(world.locate(source)[2], real)
    _seal(world, node)
    tree.add(root, below, node)


@operation(9, "POSIX", Dice.existing, Dice.target, [0, 0, 0, NOREPLACE, EXCHANGE, EXCHANGE])
def rename(world, source, target, flags):
    need_place(world, source)
    need_place(world, target)
    (root, old, real_old), (_, new, real_new) = world.locate(source), world.locate(target)
    moved, other = world.node(source), world.node(target)
    error = errno_of(renameat2, real_old, real_new, flags)
    if not error and moved and moved is not other:
        _seal(world, moved, *([other] if other and flags == EXCHANGE else []))
    _both(errno_of(tree.rename, root, old, new, flags), error)


@operation(4, "POSIX", Dice.existing)
def delete(world, path):
    """Is rmdir or unlink."""
    call = os.rmdir if need(world.node(path)).kind == DIRECTORY else os.unlink
    root, below, real = world.locate(path)
    _both(errno_of(tree.remove, root, below), errno_of(call, real))


@operation(2, "POSIX", Dice.existing, [0o700, 0o750, 0o755])
def chmod(world, path, mode):
    node = need(world.node(path))
    need(node.kind != SYMLINK)
    os.chmod(world.locate(path)[2], mode)
    node.chmod(mode)
    node.edits += 1


@operation(2, "POSIX", Dice.existing, ["user.one", "user.two"], [b"", b"x", b"\0\xff", None])
def xattr(world, path, name, value):
    """None removes it."""
    node = need(world.node(path))
    need(node.kind != SYMLINK and (value is not None or name in node.xattrs))
    if value is None:
        os.removexattr(world.locate(path)[2], name)
        del node.xattrs[name]
    else:
        os.setxattr(world.locate(path)[2], name, value)
        node.xattrs[name] = value
    node.edits += 1


@operation(4, "POSIX", Dice.existing, [acls.ACCESS, acls.DEFAULT], [*acls.SAMPLES, None])
def set_acl(world, path, name, rules):
    """None removes it."""
    node, real = need(world.node(path)), world.locate(path)[2]
    need(node.kind == DIRECTORY or (node.kind == FILE and name == acls.ACCESS))
    if not rules:
        os.removexattr(real, name)
        node.xattrs.pop(name, None)
    else:
        os.setxattr(real, name, acls.encode(rules))
        if name == acls.ACCESS:
            node.set_access_acl(acls.encode(rules))
        else:
            node.xattrs[name] = acls.encode(rules)
    node.edits += 1


@operation(2, "G8")
def read_everything(world):
    world.check_mount("G8", "a read gives other content", contents=True)
