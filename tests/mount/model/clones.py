"""The model of a transaction: a private copy of a directory, and how it is merged back."""

import errno

from .tree import DIRECTORY, FILE, copy_of, find, join, refuse, walk


def _entries(root):
    nodes = [root, *dict(walk(root)).values()]
    return {(node, name, child) for node in nodes for name, child in node.children.items()}


def _facts(node):
    return {"access": node.access, "notes": node.notes, "seals": node.seals}


def _conflict():
    refuse(errno.EEXIST)


class Clone:
    def __init__(self, tree, path):
        copies = {}
        self.root = copy_of(find(tree, path), copies)
        self.origins = {copy: original for original, copy in copies.items()}
        self.first_entries = _entries(self.root)
        self.first_paths = {node: join(path, below) for below, node in walk(self.root)}
        self.first_paths[self.root] = path
        self.first_facts = {node: _facts(node) for pair in copies.items() for node in pair}
        self.first_contents = {node.data for node in copies if node.kind == FILE}
        self.first_edits = {original: original.edits for original in copies}

    def _is_in_place(self, tree, node):
        return node not in self.origins or find(tree, self.first_paths[node]) is self.origins[node]

    def _changes(self, node):
        return {key for key, first in self.first_facts[node].items() if _facts(node)[key] != first}

    def _counterpart(self, node):
        """A file with new content gets a new inode."""
        return self.origins[node] if node in self.origins and not node.seals else node

    def may_conflict(self, tree):
        """Whether both sides have touched one inode, if only to put it back as it was."""
        return any(
            not self._is_in_place(tree, node)
            or original.is_held
            or (node.kind != DIRECTORY and original.edits != self.first_edits[original])
            or (self._changes(node) and self._changes(original))
            for node, original in self.origins.items()
            if node.edits
        )

    def merge(self, tree):
        """Refuses if a change from outside would be undone, and may then have done a part."""
        entries = _entries(self.root)
        kept = {entry for entry in entries & self.first_entries if not entry[2].seals}
        lost, gained = self.first_entries - kept, entries - kept
        if not all(self._is_in_place(tree, parent) for parent, _, _ in lost | gained):
            _conflict()
        if any(self._is_changed_outside(node) for _, _, node in lost):
            _conflict()
        alive = {self.root, *(node for _, _, node in entries)}
        for node in alive & self.origins.keys():
            if node.is_held and not node.seals:
                _conflict()
            self._merge_attributes(tree, node)
        for entry in lost:
            self._take_name(*entry)
        if any(self.origins[node].children for _, _, node in lost if node not in alive):
            _conflict()
        for node in alive - self.origins.keys():
            node.children = {}
        for entry in gained:
            self._give_name(*entry)

    def _merge_attributes(self, tree, node):
        original, changes = self.origins[node], self._changes(node)
        if node.seals or not changes:
            return
        if changes & self._changes(original) or original not in [tree, *dict(walk(tree)).values()]:
            _conflict()
        for key in changes:
            setattr(original, key, _facts(node)[key])
        original.edits += 1

    def _is_changed_outside(self, node):
        """To be asked before the clone's own attributes reach the original."""
        original = self.origins[node]
        return node.kind != DIRECTORY and (original.draft is not None or self._changes(original))

    def _take_name(self, parent, name, node):
        original = self.origins[node]
        if self.origins[parent].children.pop(name, None) is not original:
            _conflict()
        original.edits += 1

    def _give_name(self, parent, name, node):
        parent, node = self._counterpart(parent), self._counterpart(node)
        if name in parent.children:
            _conflict()
        parent.children[name] = node
        node.edits += 1
