"""Looks at a mount or at a store, and compares what is there with the model's views."""

import os
import stat

from mounts import walk

from .tree import DIRECTORY, FILE, SYMLINK, Entry, files_of, is_within, parent_of

MARKER = "_SUCCESS"


class Broken(AssertionError):
    """The product has broken a guarantee of docs/semantics.md."""

    def __init__(self, guarantee, what):
        super().__init__(f"{guarantee}: {what}")
        self.guarantee = guarantee


def require(condition, guarantee, what):
    if not condition:
        raise Broken(guarantee, what)


def _entry(path, info, names, contents):
    if stat.S_ISLNK(info.st_mode):
        return Entry(SYMLINK, 0o777, os.fsencode(os.readlink(path)), {}, names)
    mode, xattrs = stat.S_IMODE(info.st_mode), {n: os.getxattr(path, n) for n in os.listxattr(path)}
    if stat.S_ISDIR(info.st_mode):
        return Entry(DIRECTORY, mode, b"", xattrs, names)
    try:
        return Entry(FILE, mode, path.read_bytes() if contents else info.st_size, xattrs, names)
    except OSError as error:
        return Entry(FILE, mode, error, xattrs, names)


def observe(root, contents=True):
    """The view of a real directory. Without contents it leaves the cache as it is."""
    infos = {str(path.relative_to(root)): path.lstat() for path in walk(root)}
    view = {}
    for path, info in infos.items():
        names = tuple(sorted(name for name in infos if infos[name].st_ino == info.st_ino))
        view[path] = _entry(root / path, info, names, contents)
    return view


def stamps(root):
    """What the model does not predict, but a new mount must keep."""
    infos = {str(path.relative_to(root)): path.lstat() for path in walk(root)}
    return {path: (info.st_ino, info.st_nlink, info.st_mtime_ns) for path, info in infos.items()}


def brief(value):
    if isinstance(value, Entry):
        links = f" linked as {value.names}" if len(value.names) > 1 else ""
        return f"{value.kind} {value.mode:o} {brief(value.data)} {value.xattrs or ''}{links}"
    if isinstance(value, bytes):
        return f"<{len(value)} bytes {value[:4].hex()}..{value[-4:].hex()}>"
    return "nothing" if value is None else repr(value)


def _agree(expected, found, destroyed):
    if not isinstance(expected, Entry) or not found:
        return expected == found
    if isinstance(found.data, OSError):
        same_data = expected.data in destroyed
    else:
        same_data = found.data in (expected.data, len(expected.data))
    keys = ("kind", "mode", "xattrs", "names")
    return same_data and all(getattr(expected, key) == getattr(found, key) for key in keys)


def differences(expected, found, destroyed=()):
    """Of two views, or two dicts of plain values. Destroyed contents may fail to be read."""
    return [
        f"{path}: expected {brief(expected.get(path))}, found {brief(found.get(path))}"
        for path in sorted(expected.keys() | found.keys())
        if not _agree(expected.get(path), found.get(path), destroyed)
    ]


def require_same(expected, found, guarantee, what, destroyed=()):
    wrong = differences(expected, found, destroyed)
    require(not wrong, guarantee, "\n    ".join([what, *wrong]))


def require_one_of(permitted, found, guarantee, what, destroyed=()):
    """Returns the last of the permitted views that fits."""
    nearest = min(reversed(permitted), key=lambda view: len(differences(view, found, destroyed)))
    require_same(nearest, found, guarantee, f"{what}; the nearest differs in", destroyed)
    return nearest


def read_directly(store):
    """Reads markers first, as a careful reader of a changing store does."""
    keys = [key for key in store.keys() if not key.startswith(".stagefs/")]
    found = {key: store.get(key) for key in sorted(keys, key=lambda key: not key.endswith(MARKER))}
    return {key: data for key, data in found.items() if data is not None}


def _stays(path, views):
    """Whether the path and all above it are the same inodes, with the same names, throughout.

    A marker that is written again has a new turn, even with the same bytes.
    """
    first = views[0].get(path)
    return not path or (
        all(path in view and view[path].identity == first.identity for view in views)
        and all((view[path].data, view[path].names) == (first.data, first.names) for view in views)
        and not (path.endswith(MARKER) and any(view[path].seals != first.seals for view in views))
        and _stays(parent_of(path), views)
    )


def _require_lasting_files(store, views, top, guarantee, what):
    for path, data in files_of(views[0]).items():
        if is_within(path, top) and _stays(path, views):
            require_same({path: data}, {path: store.get(path)}, guarantee, what)


def check_direct_reader(store, history):
    """Holds at any moment. `history` has the views since the store last had everything."""
    found = read_directly(store)
    whole = {data for view in history for data in files_of(view).values()}
    for path, data in found.items():
        require(data in whole, "G4", f"{path} on the store is no whole file: {brief(data)}")
    _require_lasting_files(store, history, "", "G3", "a published file has left the store")
    for path in filter(lambda path: path.endswith(MARKER), found):
        since = [n for n, view in enumerate(history) if files_of(view).get(path) == found[path]]
        if since:
            what = f"{path} is on the store before an earlier file"
            _require_lasting_files(store, history[since[0] :], parent_of(path), "G5", what)
