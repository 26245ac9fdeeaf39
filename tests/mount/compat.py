"""The fixtures in tests/compat: a store, a state directory, and what a mount must show of them."""

import hashlib
import json
import os
import shutil
import stat
import subprocess

from mounts import ROOT, walk, write

FIXTURES = ROOT / "tests" / "compat"


def describe(root):
    """All that a volume keeps of its files, in a form that JSON keeps too."""

    def facts(path):
        info = path.lstat()
        found = {"mode": f"{info.st_mode:o}", "inode": info.st_ino, "mtime": info.st_mtime_ns}
        found["owner"] = f"{info.st_uid}:{info.st_gid}"
        if stat.S_ISLNK(info.st_mode):
            return {**found, "target": os.readlink(path)}
        found["xattrs"] = {name: os.getxattr(path, name).hex() for name in os.listxattr(path)}
        if stat.S_ISREG(info.st_mode):
            found.update(links=info.st_nlink, sha256=hashlib.sha256(path.read_bytes()).hexdigest())
        return found

    return {str(path.relative_to(root)): facts(path) for path in walk(root)}


def pack(stem, mount, expected, work):
    """GNU tar's POSIX format keeps the nanoseconds, which are part of a file's stamp."""
    shutil.copytree(mount.state, work / "state")
    if mount.store.has_objects:
        write(work / "store", {key: mount.store.get(key) for key in mount.store.keys()})
    else:
        shutil.copytree(mount.store.root, work / "store")
    archive = ["--format=posix", "--numeric-owner", "-I", "zstd -19", "-cf", f"{stem}.tar.zst"]
    subprocess.run(["tar", *archive, "-C", work, "state", "store"], check=True)
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    stem.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def unpack(stem, store, work):
    """Fills an empty store. Returns the state directory and the expectations."""
    work.mkdir()
    subprocess.run(["tar", "--no-same-owner", "-xpf", f"{stem}.tar.zst", "-C", work], check=True)
    if store.has_objects:
        for path in filter(os.path.isfile, walk(work / "store")):
            store.put(str(path.relative_to(work / "store")), path.read_bytes())
            store.client.close()  # MinIO stalls the request that follows an empty upload
    else:
        shutil.copytree(work / "store", store.root, dirs_exist_ok=True)
    return work / "state", json.loads(stem.with_suffix(".json").read_text())
