"""Compares the modes on a store with the model's, once the store has everything."""

import stat
import struct

import acls

from .checks import require
from .table import THEIRS
from .tree import DIRECTORY, FILE


def _is_theirs(world, entry):
    """What an outside writer has made keeps that writer's mode."""
    return entry.data.startswith(THEIRS) if entry.kind == FILE else world.has_found_directories


def _rights_of_named_users(acl):
    """Those that each of them has. On the store they count as others."""
    common = 7
    for tag, rights, _ in struct.iter_unpack("<HHI", acl[4:]):
        common &= rights if tag == 2 else 7
    return common


def check_store_modes(world, view):
    if not world.store.url.startswith(("/", "sftp:")) or hasattr(world.store, "lacks_modes"):
        return
    meta = (world.store.root / ".stagefs").stat().st_mode
    require(not meta & 0o077, "privacy", f".stagefs has the mode {meta:o}")
    for path, entry in view.items():
        if entry.kind not in (FILE, DIRECTORY) or _is_theirs(world, entry):
            continue
        mode = stat.S_IMODE((world.store.root / path).lstat().st_mode)
        acl = entry.xattrs.get(acls.ACCESS)
        what = f"{path} has the mode {mode:o} on the store, and {entry.mode:o} on the mount"
        require(not mode & ~entry.mode & 0o6077, "privacy", what)
        if acl:
            require(not mode & 0o007 & ~_rights_of_named_users(acl), "privacy", what)
        else:
            require(entry.mode & 0o044 != 0o044 or mode & 0o044 == 0o044, "privacy", what)
