"""The model of a tree. A function that refuses raises OSError, as the real call does."""

import errno
import itertools
import os
from dataclasses import dataclass, field

import acls
from mounts import EXCHANGE, NOREPLACE

FILE, DIRECTORY, SYMLINK = "file", "directory", "symlink"
ACL_NAMES = {acls.ACCESS, acls.DEFAULT}


@dataclass(eq=False)
class Node:
    kind: str
    mode: int
    data: bytes = b""  # the sealed content or a link's target; None until a new file is sealed
    xattrs: dict = field(default_factory=dict)
    children: dict = field(default_factory=dict)
    draft: bytes = None  # the content while the file is being written
    is_held: bool = False  # open for writing, across steps
    seals: int = 0
    edits: int = 0  # grows whenever a ctime would
    identity: int = field(default_factory=itertools.count().__next__)

    @property
    def visible(self):
        return self.data if self.draft is None else self.draft

    @property
    def access(self):
        """The mode and the ACLs, which change together."""
        return self.mode, {name: self.xattrs[name] for name in self.xattrs.keys() & ACL_NAMES}

    @access.setter
    def access(self, access):
        self.mode, self.xattrs = access[0], self.notes | access[1]

    @property
    def notes(self):
        """The other extended attributes."""
        return {name: self.xattrs[name] for name in self.xattrs.keys() - ACL_NAMES}

    @notes.setter
    def notes(self, notes):
        self.xattrs = self.access[1] | notes

    def chmod(self, mode):
        self.mode = mode
        if acls.ACCESS in self.xattrs:
            self.xattrs[acls.ACCESS] = acls.with_mode(self.xattrs[acls.ACCESS], mode)

    def set_access_acl(self, acl):
        self.mode = acls.mode_of(acl)
        self.xattrs.pop(acls.ACCESS, None)
        if acls.is_extended(acl):
            self.xattrs[acls.ACCESS] = acl

    def seal(self):
        if self.draft is not None:
            self.data, self.draft = self.draft, None
            self.seals += 1
            self.edits += 1


@dataclass(frozen=True)
class Entry:
    """What a path shows. A view is a dict of these by path, from the model or from a mount."""

    kind: str
    mode: int
    data: object  # bytes; from a mount also the size alone, or the OSError of the read
    xattrs: dict
    names: tuple  # all paths of its inode
    identity: int = field(default=0, compare=False)
    seals: int = field(default=0, compare=False)


def refuse(number):
    raise OSError(number, os.strerror(number))


def join(*parts):
    return "/".join(part for part in parts if part)


def parent_of(path):
    return path.rpartition("/")[0]


def is_within(path, top):
    return not top or path == top or path.startswith(top + "/")


def find(root, path):
    for name in filter(None, path.split("/")):
        root = root and root.children.get(name)
    return root


def walk(node, path=""):
    """All paths below the node, with their nodes. A directory comes before what it holds."""
    for name, child in sorted(node.children.items()):
        yield join(path, name), child
        yield from walk(child, join(path, name))


def has_drafts(node):
    return bool(node) and (node.draft is not None or any(map(has_drafts, node.children.values())))


def view_of(root, drafts=False):
    """Without drafts it is what a crash would leave."""
    nodes = {path: node for path, node in walk(root) if drafts or node.data is not None}
    return {
        path: Entry(
            node.kind,
            node.mode,
            node.visible if drafts else node.data,
            dict(node.xattrs),
            tuple(sorted(name for name in nodes if nodes[name] is node)),
            node.identity,
            node.seals,
        )
        for path, node in nodes.items()
    }


def tree_of(view):
    root = Node(DIRECTORY, 0o755)
    for path, entry in sorted(view.items()):
        twin = find(root, entry.names[0])
        add(root, path, twin or Node(entry.kind, entry.mode, entry.data, dict(entry.xattrs)))
    return root


def files_of(view):
    return {path: entry.data for path, entry in view.items() if entry.kind == FILE}


def copy_of(node, copies=None):
    """Takes sealed content, and keeps the links within. `copies` gets each node's copy."""
    copies = {} if copies is None else copies
    if node not in copies:
        children = {
            name: copy_of(child, copies)
            for name, child in node.children.items()
            if child.data is not None
        }
        copies[node] = Node(node.kind, node.mode, node.data, dict(node.xattrs), children)
    return copies[node]


def _place(root, path):
    parent = find(root, parent_of(path)) or refuse(errno.ENOENT)
    if parent.kind != DIRECTORY:
        refuse(errno.ENOTDIR)
    return parent, path.rpartition("/")[2]


def add(root, path, node):
    parent, name = _place(root, path)
    if name in parent.children:
        refuse(errno.EEXIST)
    parent.children[name] = node
    parent.edits += 1
    node.edits += 1
    return node


def create(root, path, kind, **content):
    """Adds a new file or directory, under the parent's default ACL or else the umask 022."""
    asked = 0o777 if kind == DIRECTORY else 0o666
    node = Node(kind, asked & ~0o022, **content)
    inherited = _place(root, path)[0].xattrs.get(acls.DEFAULT)
    if inherited:
        node.set_access_acl(inherited)
        node.chmod(node.mode & asked)
        if kind == DIRECTORY:
            node.xattrs[acls.DEFAULT] = inherited
    return add(root, path, node)


def remove(root, path, recursive=False):
    parent, name = _place(root, path)
    node = parent.children.get(name) or refuse(errno.ENOENT)
    if node.children and not recursive:
        refuse(errno.ENOTEMPTY)
    for each in (parent, node, *dict(walk(node)).values()):
        each.edits += 1
    return parent.children.pop(name)


def make_directories(root, path):
    if not find(root, path):
        make_directories(root, parent_of(path))
        create(root, path, DIRECTORY)
    if find(root, path).kind != DIRECTORY:
        refuse(errno.ENOTDIR)


def _check_rename(source, target, old, new, flags):
    if not source or (flags == EXCHANGE and not target):
        refuse(errno.ENOENT)
    if flags == NOREPLACE and target:
        refuse(errno.EEXIST)
    if old != new and is_within(new, old):
        refuse(errno.EINVAL)
    if old != new and is_within(old, new):
        refuse(errno.EINVAL if flags == EXCHANGE else errno.ENOTEMPTY)
    if target and flags != EXCHANGE and (source.kind == DIRECTORY) != (target.kind == DIRECTORY):
        refuse(errno.ENOTDIR if source.kind == DIRECTORY else errno.EISDIR)


def rename(root, old, new, flags=0):
    (old_parent, old_name), (new_parent, new_name) = _place(root, old), _place(root, new)
    source, target = find(root, old), find(root, new)
    _check_rename(source, target, old, new, flags)
    if source is target:
        return
    if target and flags != EXCHANGE:
        remove(root, new)
    del old_parent.children[old_name]
    new_parent.children[new_name] = source
    if flags == EXCHANGE:
        old_parent.children[old_name] = target
        target.edits += 1
    for each in (old_parent, new_parent, source):
        each.edits += 1
